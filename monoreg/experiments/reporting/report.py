"""Writing `report.html`, which needs no other file, and `results.csv`."""

import base64
import io
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
from filelock import FileLock
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from monoreg.experiments.reporting import charts
from monoreg.experiments.reporting.exports import Exports, csv_bytes
from monoreg.experiments.reporting.summary import Section, flat, results, sections
from monoreg.experiments.reporting.swept import sweeps
from monoreg.experiments.storing.record import Run
from monoreg.experiments.storing.store import REPORT, RESULTS, VALIDATION, Store

_MUST = {1: "must not fall", -1: "must not rise", "valley": "a valley", "peak": "a peak"}


def write_report(store: Store, baseline: str | None = None, export: bool = True) -> Path | None:
    """Cover every run in the store, whichever command made it. Returns the exports' folder."""
    templates = Environment(loader=PackageLoader(__package__, ""), autoescape=True)
    store.work.mkdir(parents=True, exist_ok=True)
    # Column names are text: a dollar sign in one must not start a formula.
    with FileLock(store.work / "report.lock"), matplotlib.rc_context({"text.parse_math": False}):
        runs = store.runs()
        if any(run.supervised for run in runs):
            store.files.write(RESULTS, csv_bytes(results(runs)))
        tables = sections(runs)
        exports = Exports(store.files) if export and tables else None
        draw = partial(_drawn, exports)
        page = templates.get_template("report.html.jinja").render(
            failed=[run for run in runs if run.error is not None],
            trends={text: draw(text, figure) for text, figure in _across_runs(tables)},
            sections=[_section(section, baseline, draw) for section in tables],
            reviews=[_review(store, run) for run in runs if run.figures],
        )
        store.files.write(REPORT, page.encode())
        return None if exports is None else exports.finish(tables, baseline)


def _section(
    section: Section, baseline: str | None, draw: Callable[[str, Figure], str]
) -> dict[str, Any]:
    details, title = section.first.details, section.title
    curves, compared = details["curves"], len(section.groups) > 1
    return {
        "title": title,
        "table": section.table(),
        "differences": section.difference_table(baseline),
        "groups": section.groups,
        "trade_off": compared and draw(f"{title} trade-off", charts.trade_off(section)),
        "curves": {
            f"{name}: {_MUST[curve.get('shape') or curve['direction']]}": draw(
                f"{title} curves {name}", charts.responses(section.groups, name)
            )
            for curve in curves
            for name in [curve["feature"]]
        },
        "not_drawn": details["not_drawn"],
    }


def _review(store: Store, run: Run) -> dict[str, Any]:
    own = {name: value for name, value in run.metrics.items() if name != "control"}
    beside = {"control, with no penalty": run.metrics["control"]} if own != run.metrics else {}
    scores = run.details["scores"] if run.supervised else {"this model": own, **beside}
    return {
        "run": run,
        "validation": _validation(store.file(run, VALIDATION)),
        "scores": {column: flat(figures) for column, figures in scores.items()},
        "figures": {
            text: _embedded(path.read_bytes())
            for text, name in run.figures.items()
            if (path := store.file(run, name)).exists()
        },
    }


def _validation(path: Path) -> dict[str, str] | None:
    """The style and the body of a run's validation report."""
    page = path.read_text("utf-8", "replace") if path.exists() else ""
    found = re.search("<style>(?P<style>.*?)</style>.*?<body>(?P<body>.*)</body>", page, re.DOTALL)
    return found and found.groupdict()


def _across_runs(tables: Sequence[Section]) -> Iterator[tuple[str, Figure]]:
    """Pictures of swept keys, and of data sets whose sections differ in one number."""
    for name in dict.fromkeys(section.first.labels["data"] for section in tables):
        family = [section for section in tables if section.first.labels["data"] == name]
        configs = [section.first.config["data"] for section in family]
        varied = [key for key in configs[0] if any(c.get(key) != configs[0][key] for c in configs)]
        if len(varied) == 1 and all(isinstance(c.get(varied[0]), int | float) for c in configs):
            yield f"{name}, by {varied[0]}", charts.trend(family, varied[0])
    for sweep in sweeps(tables):
        yield (
            f"{sweep.title}: score against violation rate, by {sweep.key}",
            charts.along_key(sweep),
        )


def _drawn(exports: Exports | None, name: str, figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    if exports is not None:
        figure.set_layout_engine("none")  # it is laid out already
        exports.add_figure(name, figure)
    return _embedded(buffer.getvalue())


def _embedded(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
