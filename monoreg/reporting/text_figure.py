"""A matplotlib figure that can show names in any script. matplotlib's own font has no CJK."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

# The fonts that Linux, macOS and Windows ship for Chinese, Japanese and Korean.
_CJK_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    *("Arial Unicode MS", "Hiragino Sans", "PingFang SC", "Apple SD Gothic Neo"),
    *("Microsoft YaHei", "Yu Gothic", "Malgun Gothic"),
)


class TextFigure(Figure):
    """In SVG, the viewer sets its text. In other formats, installed fonts fill in for CJK."""

    def savefig(self, fname: Any, **options: Any) -> None:
        if options.get("format") == "svg" or str(fname).lower().endswith((".svg", ".svgz")):
            with text_as_text():
                super().savefig(fname, **options)
        else:
            self._add_cjk_fonts()
            super().savefig(fname, **options)

    def _add_cjk_fonts(self) -> None:
        installed = font_manager.get_font_names()
        fonts = [name for name in _CJK_FONTS if name in installed]
        for text in self.findobj(Text):
            if not text.get_text().isascii():
                text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *fonts])))


@contextmanager
def text_as_text() -> Iterator[None]:
    """Within the block, SVG holds characters and not their outlines, and its ids are fixed."""
    settings = matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "monoreg"})
    with settings, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The viewer has fonts of its own.
        yield
