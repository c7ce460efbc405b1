"""A span: the first and last of a run of days or numbers, as a definition file writes it."""

import math
from typing import Annotated, TypeAlias

from pydantic import AfterValidator


def _in_order(pair: tuple[float, float]) -> tuple[float, float]:
    if not pair[0] <= pair[1]:
        raise ValueError("the first number must not be above the second")
    return pair


Span: TypeAlias = Annotated[tuple[float, float], AfterValidator(_in_order)]
"""Two numbers, both included. `inf` leaves an end open."""

ALWAYS = (-math.inf, math.inf)
