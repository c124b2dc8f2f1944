"""The report's tables as LaTeX and its figures as SVG, in the folder `report/`."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from monoreg.atomic import replacing
from monoreg.data.io.spreadsheet import write_csv
from monoreg.experiments.reporting.summary import Difference, Section

_FOLDER, _TABLES, _DIFFERENCES = "report", "results.tex", "differences.csv"
_FIRST_LINE = r"% Written by monoreg, and replaced with each report. Needs \usepackage{booktabs}."
_FIGURE_LINE = "% Figure: "
_ESCAPES = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "\n": " "}
)


class Exports:
    """The folder's files. `results.tex` lists the figures, so that old ones can be removed."""

    def __init__(self, folder: Path, earlier: list[str]) -> None:
        self.folder, self.earlier = folder, earlier
        self.figures: list[str] = []

    @classmethod
    def opened(cls, root: Path) -> "Exports | None":
        """None, with a warning, if the folder is someone else's."""
        folder = root / _FOLDER
        tables = folder / _TABLES
        lines = tables.read_text("utf-8", "replace").splitlines() if tables.is_file() else []
        if lines[:1] == [_FIRST_LINE]:
            listed = (line for line in lines if line.startswith(_FIGURE_LINE))
            return cls(folder, [line.removeprefix(_FIGURE_LINE) for line in listed])
        if folder.is_file() or (folder.exists() and any(folder.iterdir())):
            message = f"{folder} is not monoreg's, so no LaTeX or SVG is written. Move it."
            warnings.warn(message, stacklevel=2)
            return None
        with replacing(tables) as scratch:
            scratch.write_text(_FIRST_LINE + "\n", encoding="utf-8")
        return cls(folder, [])

    def add_figure(self, title: str, figure: Figure) -> None:
        stem = re.sub(r"\W+", "-", title, flags=re.ASCII).strip("-").lower()[:120]
        while f"{stem}.svg" in self.figures:
            stem += "_"
        self.figures.append(f"{stem}.svg")
        # With a fixed salt and no date, the same runs give the same file.
        fixed = matplotlib.rc_context({"svg.hashsalt": "monoreg"})
        with fixed, replacing(self.folder / self.figures[-1]) as scratch:
            figure.savefig(scratch, format="svg", metadata={"Date": None})

    def finish(self, sections: Sequence[Section], baseline: str | None) -> Path:
        """Write the tables, and remove the figures that this report no longer has."""
        lines = [_FIRST_LINE, *(_FIGURE_LINE + name for name in self.figures)]
        for section in sections:
            lines += _latex(section.table(), f"{section.title}. ± is a 95% interval over seeds.")
            if differences := section.difference_table(baseline):
                lines += _latex(differences, f"{section.title}: differences, paired by seed.")
        with replacing(self.folder / _TABLES) as scratch:
            scratch.write_text("\n".join(lines) + "\n", encoding="utf-8")
        rows = [
            (section.title, section.first.metrics["metric"], *each)
            for section in sections
            for each in section.differences(baseline)
        ]
        names = ["data", "metric", *Difference._fields]
        write_csv([pd.DataFrame(rows, columns=names)], self.folder / _DIFFERENCES)
        for path in self.folder.glob("*.svg"):
            if path.name in self.earlier and path.name not in self.figures:
                path.unlink()
        return self.folder


def _latex(rows: list[list[str]], caption: str) -> list[str]:
    header, *body = (" & ".join(map(_escaped, row)) + r" \\" for row in rows)
    return [
        "",
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{_escaped(caption)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]


def _escaped(text: str) -> str:
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", text.translate(_ESCAPES))
