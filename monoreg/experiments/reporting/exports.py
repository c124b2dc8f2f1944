"""The report's tables as LaTeX and its figures as SVG, in the folder `report/`."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from monoreg.data.io.writing import write_table
from monoreg.experiments.reporting.summary import Difference, Section
from monoreg.experiments.reporting.tables import TextTable, difference_table, main_table
from monoreg.experiments.storing.written import WrittenFiles
from monoreg.reporting.figures import svg_text

_FOLDER, _TABLES, _DIFFERENCES = "report", "results.tex", "differences.csv"
_FIRST_LINE = r"% Written by monoreg, and replaced with each report. Needs \usepackage{booktabs}."
_LONGEST_STEM = 120  # File systems allow 255 bytes, and a scratch file adds to the name.
_ESCAPES = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "\n": " "}
)


class Exports:
    """Collects a report's figures, and then writes them with its tables."""

    def __init__(self, files: WrittenFiles) -> None:
        self.files = files
        self.contents: dict[str, bytes] = {}

    def add_figure(self, title: str, figure: Figure) -> str:
        """Keep the figure under a file name made of its title, and return its SVG."""
        stem = re.sub(r"\W+", "-", title, flags=re.ASCII).strip("-").lower()[:_LONGEST_STEM]
        while f"{stem}.svg" in self.contents:
            stem += "_"
        svg = svg_text(figure)
        self.contents[f"{stem}.svg"] = svg.encode()
        return svg

    def finish(self, sections: Sequence[Section], baseline: str | None) -> Path:
        """Write the folder, and remove the figures that this report no longer has."""
        lines = [_FIRST_LINE]
        for section in sections:
            headline, further = _narrowed(main_table(section), len(section.further_metrics))
            lines += _latex(headline, f"{section.title}. ± is a 95% interval over seeds.")
            lines += _latex(further, f"{section.title}: further figures, as means over seeds.")
            if differences := difference_table(section, baseline):
                lines += _latex(differences, f"{section.title}: differences, paired by seed.")
        rows = [
            (section.title, section.metric, *each)
            for section in sections
            for each in section.differences(baseline)
        ]
        paired = pd.DataFrame(rows, columns=["data", "metric", *Difference._fields])
        tables = {_TABLES: ("\n".join(lines) + "\n").encode(), _DIFFERENCES: csv_bytes(paired)}
        contents = {f"{_FOLDER}/{name}": each for name, each in (self.contents | tables).items()}
        for name, content in contents.items():
            self.files.write(name, content)
        self.files.remove_others(_FOLDER, keep=contents)
        return self.files.root / _FOLDER


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """The frame as CSV in which no text reads as a formula."""
    with tempfile.TemporaryDirectory() as folder:
        write_table([frame], Path(folder, "table.csv"))
        return Path(folder, "table.csv").read_bytes()


def _narrowed(table: TextTable, further_scores: int) -> tuple[TextTable, TextTable]:
    """The main table as two that fit a paper's page: the score against the rates, and the rest."""
    first_further, first_cost = 3, table[0].index("parameters")
    first_rate = first_further + further_scores
    headline = [row[:first_further] + row[first_rate:first_cost] for row in table]
    further = [row[:1] + row[first_further:first_rate] + row[first_cost:] for row in table]
    return headline, [row for row in further if any(row[1:])]


def _latex(rows: TextTable, caption: str) -> list[str]:
    header, *body = (" & ".join(map(_escaped, row)) + r" \\" for row in rows)
    return [
        "",
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{_escaped(caption)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]


def _escaped(text: str) -> str:
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", text.translate(_ESCAPES))
