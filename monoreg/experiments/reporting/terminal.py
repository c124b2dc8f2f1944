"""What a command prints about its runs."""

from collections.abc import Sequence

from monoreg.experiments.reporting.summary import View, sections, with_headlines
from monoreg.experiments.reporting.tables import TextTable, difference_table, flat, main_table
from monoreg.experiments.storing.record import Run

_LEGEND = "± is a 95% interval over seeds; rho is the share of points that go the wrong way."


def describe(runs: Sequence[Run], view: View) -> str:
    """A table for each data set, with its verdicts, and then the runs that have no row in one."""
    blocks = []
    found = sections(with_headlines(runs, view.metric))
    for section in found:
        blocks.append(f"{section.title}\n{_aligned(main_table(section))}")
        if view.baseline is not None and (rows := difference_table(section, view.baseline)):
            blocks.append(_aligned(rows))
        worst = [f"  {group.label}, {group.worst}" for group in section.groups if group.worst]
        if len(runs) == 1:
            blocks.append(section.first.details["verdict"])
        elif worst:
            blocks.append("\n".join(["Worst counterexamples", *worst]))
    if any(len(group.runs) > 1 for section in found for group in section.groups):
        blocks.append(_LEGEND)
    for run in runs:
        if run.error is not None:
            blocks.append(f"{run.name} failed: {run.error}")
        elif not run.supervised:
            figures = [list(pair) for pair in flat(run.metrics).items()]
            blocks.append(f"{run.name}\n{_aligned(figures)}")
    return "\n\n".join(blocks)


def _aligned(rows: TextTable) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    )
