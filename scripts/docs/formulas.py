"""A MkDocs hook that turns each formula between lines of `$$` into MathML.

Browsers draw MathML themselves, so the site loads no script from another host.
"""

import re

from latex2mathml.converter import convert

FORMULA = re.compile(r"^\$\$\n(.*?)\n\$\$$", re.MULTILINE | re.DOTALL)


def on_page_markdown(markdown: str, **_: object) -> str:
    return FORMULA.sub(lambda found: f"<div>{convert(found[1], display='block')}</div>", markdown)
