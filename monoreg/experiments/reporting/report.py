"""Writing `report.html`, which needs no other file, and `results.csv`."""

import base64
import mimetypes
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from filelock import FileLock
from matplotlib.figure import Figure

from monoreg.experiments.reporting import charts
from monoreg.experiments.reporting.exports import Exports, csv_bytes
from monoreg.experiments.reporting.summary import (
    Group,
    Section,
    View,
    results,
    sections,
    with_headlines,
)
from monoreg.experiments.reporting.swept import sweeps
from monoreg.experiments.reporting.tables import difference_table, flat, main_table
from monoreg.experiments.storing.record import Run
from monoreg.experiments.storing.store import REPORT, RESULTS, VALIDATION, Store
from monoreg.reporting.figures import data_url
from monoreg.reporting.metrics import describe_metric
from monoreg.reporting.pages import render_page

_DIRECTIONS = {1: "must not fall", -1: "must not rise"}
_SHAPES = {"valley": "a valley", "peak": "a peak", "convex": "convex", "concave": "concave"}


def write_report(store: Store, view: View, export: bool = True) -> Path | None:
    """Cover every run in the store, whichever command made it. Returns the exports' folder."""
    store.work.mkdir(parents=True, exist_ok=True)
    # Column names are text: a dollar sign in one must not start a formula.
    with FileLock(store.work / "report.lock"), matplotlib.rc_context({"text.parse_math": False}):
        runs = with_headlines(store.runs(), view.metric)
        if any(run.supervised for run in runs):
            store.files.write(RESULTS, csv_bytes(results(runs)))
        found, exports = sections(runs), Exports(store.files)
        page = render_page(
            __package__,
            "report.html.jinja",
            failed=[run for run in runs if run.error is not None],
            trends={text: _drawn(exports, text, figure) for text, figure in _across_runs(found)},
            sections=[_section(section, view.baseline, exports) for section in found],
            reviews=[_review(store, run) for run in runs if run.figures],
        )
        store.files.write(REPORT, page.encode())
        return exports.finish(found, view.baseline) if export and found else None


def _section(section: Section, baseline: str | None, exports: Exports) -> dict[str, Any]:
    details, title = section.first.details, section.title
    trade_off = None
    if len(section.groups) > 1 and charts.has_violations(section.groups):
        trade_off = _drawn(exports, f"{title} trade-off", charts.trade_off(section))
    curves = {}
    for curve in details["curves"]:
        figure = charts.responses(section.groups, curve["feature"])
        curves[_caption(curve)] = _drawn(exports, f"{title} curves {curve['feature']}", figure)
    return {
        "title": title,
        "table": main_table(section),
        "has_constant": bool(section.constant),
        "differences": difference_table(section, baseline),
        "verdicts": [_verdict(group) for group in section.groups],
        "trade_off": trade_off,
        "curves": curves,
        "not_drawn": details["not_drawn"],
    }


def _caption(curve: dict[str, Any]) -> str:
    demands = [_DIRECTIONS.get(curve["direction"]), _SHAPES.get(curve.get("shape") or "")]
    return f"{curve['feature']}: {', '.join(filter(None, demands))}"


def _verdict(group: Group) -> dict[str, str]:
    """A row of the table of verdicts. It speaks of the seed with the weakest one."""
    weakest_first = ("refuted", "unknown", "proved")
    run = min(
        group.runs,
        key=lambda run: (
            weakest_first.index(run.metrics["status"]),
            -max((each["drop"] for each in run.details["worst"]), default=0),
        ),
    )
    text = run.details["verdict"]
    finding = run.details["worst"][0]["text"] if run.details["worst"] else text.partition(":")[0]
    if run.metrics["status"] == "unknown":
        finding = "No violation was found, and no proof."
    if repair := run.details.get("repair"):
        moved = f"The repair moved the output by {repair['change']:.1%} of its deviation."
        finding = f"{finding.rstrip('.')}. {moved}"
    row = {"method": group.label, "status": group.status, "seed": run.labels["seed"]}
    return row | {"finding": finding, "text": text}


def _review(store: Store, run: Run) -> dict[str, Any]:
    if run.supervised:
        columns = {
            split: {describe_metric(name).label: value for name, value in scores.items()}
            for split, scores in run.details["scores"].items()
        }
    else:
        columns = {"this model": {k: v for k, v in run.metrics.items() if k != "control"}}
        if "control" in run.metrics:
            columns["control, with no penalty"] = run.metrics["control"]
    shown = [flat(figures) for figures in columns.values()]
    rows = [[name, *(column.get(name, "") for column in shown)] for name in shown[0]]
    pictures = {caption: store.file(run, name) for caption, name in run.figures.items()}
    has_page = store.file(run, VALIDATION).exists()
    return {
        "run": run,
        "validation": f"runs/{run.name}/{VALIDATION}" if has_page else None,
        "scores": [["metric", *columns], *rows],
        "figures": {text: _embedded(path) for text, path in pictures.items() if path.exists()},
    }


def _across_runs(found: Sequence[Section]) -> Iterator[tuple[str, Figure]]:
    """Pictures of swept keys, and of data sets whose sections differ in one number."""
    for name in dict.fromkeys(section.first.labels["data"] for section in found):
        family = [section for section in found if section.first.labels["data"] == name]
        configs = [section.first.config["data"] for section in family]
        varied = [key for key in configs[0] if any(c.get(key) != configs[0][key] for c in configs)]
        if len(varied) == 1 and all(isinstance(c.get(varied[0]), int | float) for c in configs):
            yield f"{name}, by {varied[0]}", charts.trend(family, varied[0])
    for sweep in sweeps(found):
        if charts.has_violations([group for line in sweep.lines.values() for _, group in line]):
            caption = f"{sweep.title}: score against violation rate, by {sweep.key}"
            yield caption, charts.along_key(sweep)


def _drawn(exports: Exports, title: str, figure: Figure) -> str:
    return data_url(exports.add_figure(title, figure))


def _embedded(picture: Path) -> str:
    content = base64.b64encode(picture.read_bytes()).decode()
    return f"data:{mimetypes.types_map[picture.suffix]};base64,{content}"
