"""Words a span of days for a model's page."""

import math

from cds.models.formulas import ALWAYS


def on_days(days: tuple[float, float]) -> str:
    """Such as ` on days 3 to 4`, to end a phrase with; nothing if every day counts."""
    low, high = days
    if days == ALWAYS:
        return ""
    if math.isinf(low):
        return f" up to day {high:g}"
    if low == high:
        return f" on day {low:g}"
    return f" from day {low:g}" if math.isinf(high) else f" on days {low:g} to {high:g}"
