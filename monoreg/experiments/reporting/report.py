"""Writing `report.html`, which needs no other file, and `results.csv`."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import matplotlib
from filelock import FileLock
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from monoreg.atomic import replacing
from monoreg.data.io.spreadsheet import write_csv
from monoreg.experiments.reporting import charts
from monoreg.experiments.reporting.summary import Section, flat, results, sections
from monoreg.experiments.running.store import REPORT, RESULTS, Run, Store

_MOST_CURVES = 12


def write_report(store: Store) -> None:
    """Cover every run in the store, whichever command made it."""
    templates = Environment(loader=PackageLoader(__package__, ""), autoescape=True)
    # Column names are text: a dollar sign in one must not start a formula.
    with FileLock(store.work / "report.lock"), matplotlib.rc_context({"text.parse_math": False}):
        runs = store.runs()
        if any(run.tabular for run in runs):
            write_csv([results(runs)], store.root / RESULTS)
        tables = sections(runs)
        page = templates.get_template("report.html.jinja").render(
            failed=[run for run in runs if run.error is not None],
            trends=_trends(tables),
            sections=[_section(section) for section in tables],
            reviews=[_review(store, run) for run in runs if run.figures],
        )
        with replacing(store.root / REPORT) as scratch:
            scratch.write_text(page, encoding="utf-8")


def _section(section: Section) -> dict[str, Any]:
    curves = section.first.details["curves"]
    return {
        "title": section.title,
        "table": section.table(),
        "groups": section.groups,
        "trade_off": _drawn(charts.trade_off(section)) if len(section.groups) > 1 else None,
        "curves": [
            (curve, _drawn(charts.responses(section.groups, place)))
            for place, curve in enumerate(curves[:_MOST_CURVES])
        ],
        "not_drawn": [curve["feature"] for curve in curves[_MOST_CURVES:]],
    }


def _review(store: Store, run: Run) -> dict[str, Any]:
    own = {name: value for name, value in run.metrics.items() if name != "control"}
    beside = {"control, with no penalty": run.metrics["control"]} if own != run.metrics else {}
    scores = run.details["scores"] if run.tabular else {"this model": own, **beside}
    return {
        "run": run,
        "scores": {column: flat(figures) for column, figures in scores.items()},
        "figures": {
            text: _embedded(path.read_bytes())
            for text, path in store.figures(run).items()
            if path.exists()
        },
    }


def _trends(tables: Sequence[Section]) -> dict[str, str]:
    """A picture for each data set whose sections differ in one number of its config."""
    found = {}
    for name in dict.fromkeys(section.first.labels["data"] for section in tables):
        family = [section for section in tables if section.first.labels["data"] == name]
        configs = [section.first.config["data"] for section in family]
        varied = [key for key in configs[0] if any(c.get(key) != configs[0][key] for c in configs)]
        if len(varied) == 1 and all(isinstance(c.get(varied[0]), int | float) for c in configs):
            found[f"{name}, by {varied[0]}"] = _drawn(charts.trend(family, varied[0]))
    return found


def _drawn(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return _embedded(buffer.getvalue())


def _embedded(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
