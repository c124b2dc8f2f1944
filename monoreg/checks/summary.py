"""The layout of a printed result: as text in a terminal, and as HTML in a notebook."""

from dataclasses import dataclass
from html import escape


@dataclass(frozen=True)
class Summary:
    """One line of result, a small table, what else the reader should know, and what to do next.

    Attributes:
        table: Rows of cells, of which the first is the header. It may have no rows at all.
        remarks, next_steps: Whole sentences.
    """

    headline: str
    table: tuple[tuple[str, ...], ...]
    remarks: tuple[str, ...]
    next_steps: tuple[str, ...]

    def text(self) -> str:
        """The parts with a blank line between them, and the table's columns aligned."""
        widths = [max(map(len, column)) for column in zip(*self.table, strict=True)]
        rows = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in self.table]
        parts = [self.headline, "\n".join(rows), "\n".join(self.remarks), self._next_line()]
        return "\n\n".join(part for part in parts if part)

    def html(self) -> str:
        """The same as HTML. The names of features and levels stay text."""
        rows = [_html_row(row, "td" if place else "th") for place, row in enumerate(self.table)]
        remarks = "".join(f"<li>{escape(remark)}</li>" for remark in self.remarks)
        parts = [f"<p><strong>{escape(self.headline)}</strong></p>"]
        if rows:
            parts.append(f"<table>{''.join(rows)}</table>")
        if remarks:
            parts.append(f"<ul>{remarks}</ul>")
        if self.next_steps:
            parts.append(f"<p>{escape(self._next_line())}</p>")
        # Jupyter would otherwise typeset the text between two dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def _next_line(self) -> str:
        return f"Next step: {' '.join(self.next_steps)}" if self.next_steps else ""


def _html_row(cells: tuple[str, ...], tag: str) -> str:
    inner = "".join(f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in cells)
    return f"<tr>{inner}</tr>"
