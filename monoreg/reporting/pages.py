"""Filling in a report's template."""

import math
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader


def render_page(package: str, template: str, /, **values: Any) -> str:
    """The HTML of a template that lies in `package`. All text in `values` is escaped.

    The template may extend "page.html.jinja", whose blocks are `title`, `style` and `body`, and
    import `table` and `picture` from "macros.html.jinja". The filter `number` is `format_number`.
    """
    loader = ChoiceLoader([PackageLoader(package, ""), PackageLoader("monoreg.reporting", "")])
    templates = Environment(loader=loader, autoescape=True)
    templates.filters["number"] = format_number
    return templates.get_template(template).render(**values)


def format_number(value: float) -> str:
    """Four significant digits, or a whole number from 1,000 on.

    >>> [format_number(each) for each in (0.123456, 1234.5, 123456.0, math.nan)]
    ['0.1235', '1234', '123,456', 'n/a']
    """
    if not math.isfinite(value):
        return "n/a"
    if 1e3 <= abs(value) < 1e4:  # with no comma, as it may be a year
        return f"{value:.0f}"
    if 1e4 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:.4g}"
