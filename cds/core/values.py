"""What an input could be: one value when it is known, and several or a stretch when it is not.

A known albumin is `(3.1,)`, an unknown sex is `("female", "male")`, and a result of `<5` is a tuple
that holds one `Interval`. An empty tuple means that nothing is possible, or that nothing was read.
"""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias


class Interval(NamedTuple):
    """Every number from `low` to `high`, both included."""

    low: float
    high: float


Value: TypeAlias = str | float | Interval
"""A choice (yes/no and ISO dates included), an exact number, or a stretch of numbers."""

Values: TypeAlias = tuple[Value, ...]


def ends(value: Value) -> tuple[float, float]:
    """The lowest and highest number of a value that is not a choice."""
    if isinstance(value, Interval):
        return value
    assert not isinstance(value, str)
    return value, value


def between(low: float, high: float) -> Values:
    """Every number from `low` to `high`. It is exact if they are equal."""
    if low > high:
        return ()
    return (low,) if low == high else (Interval(low, high),)


def within(values: Values, low: float, high: float) -> Values:
    """The part of `values` that lies from `low` to `high`."""
    return union(between(max(a, low), min(b, high)) for a, b in map(ends, values))


def held(values: Values, low: float, high: float) -> Values:
    """`values`, with whatever lies beyond a limit moved onto it."""
    if len(values) == 1 and type(number := values[0]) is float:
        return values if low <= number <= high else (min(max(number, low), high),)
    return union(
        between(min(max(a, low), high), min(max(b, low), high)) for a, b in map(ends, values)
    )


def extent(values: Values) -> tuple[float, float]:
    """The lowest and highest number among the values."""
    if len(values) == 1:
        return ends(values[0])
    lows, highs = zip(*map(ends, values), strict=True)
    return min(lows), max(highs)


def union(groups: Iterable[Values]) -> Values:
    """The distinct values, sorted so that the order of a record's resources makes no difference."""
    distinct = {value for group in groups for value in group}
    if len(distinct) < 2:
        return tuple(distinct)
    return tuple(sorted(distinct, key=lambda v: v if isinstance(v, str) else ends(v)))


def is_exact(values: Values) -> bool:
    return len(values) == 1 and not isinstance(values[0], Interval)


def tidy(number: float) -> float:
    """Rounds off floating-point error: 54 g/L must be 5.4 g/dL, not a hair over that limit."""
    return float(f"{number:.9g}")
