import io
from xml.etree import ElementTree

from monoreg.reporting import text_figure
from monoreg.reporting.figures import new_figure, svg_text


def titled(title):
    figure = new_figure(2, 1, layout=None)
    figure.suptitle(title)
    return figure


def test_svg_keeps_any_text_as_text_and_is_repeatable(tmp_path):
    svg = svg_text(titled("収入 <b>\x02"))
    assert "収入 <b>" in "".join(ElementTree.fromstring(svg).itertext())
    assert svg == svg_text(titled("収入 <b>\x02"))
    titled("収入").savefig(tmp_path / "own.svg")
    assert "収入</text>" in (tmp_path / "own.svg").read_text("utf-8")


def test_a_png_borrows_missing_glyphs_from_installed_fonts(monkeypatch, recwarn):
    # Of the fonts that come with matplotlib, only STIX has this hiragana.
    monkeypatch.setattr(text_figure, "_CJK_FONTS", ("No such font", "STIXGeneral"))
    titled("の").savefig(io.BytesIO(), format="png")
    assert not recwarn
