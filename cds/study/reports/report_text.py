"""Writes statistics as text, and fills in a report's template."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from cds.advice.model_page import DISCLAIMER
from cds.study.validation.discrimination import Estimate

_UNDEFINED = "not estimable"


def figure(
    value: Estimate | float | None, form: str = ".2f", interval: tuple[float, float] | None = None
) -> str:
    """Writes a number with its interval, as in `0.73 (0.69 to 0.77)`. `form` is a format spec."""
    if value is None:
        return _UNDEFINED
    if isinstance(value, Estimate):
        return figure(value.value, form, value.interval)
    if interval is None:
        return f"{value:{form}}"
    low, high = interval
    return f"{value:{form}} ({low:{form}} to {high:{form}})"


def _p_value(p: float | None) -> str:
    if p is None:
        return _UNDEFINED
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def render_report(template: str, **context: object) -> str:
    environment = Environment(
        loader=PackageLoader("cds.study.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "figure": figure,
        "percent": lambda value: figure(value, ".0%"),
        "thousands": "{:,.0f}".format,
        "p": _p_value,
    }
    return environment.get_template(template).render(disclaimer=DISCLAIMER, **context)
