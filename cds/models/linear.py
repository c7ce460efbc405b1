# SHIM
from collections.abc import Callable
from typing import Any

from cds.models.scores import linear
from cds.models.scores.terms import Formula, Term


def coefficient(term: Term) -> float:
    return term.weight


class Linear(linear.Linear):
    def __init__(self, formula: Formula, inputs: Any, slot_of: Callable[[str], str] = str) -> None:
        super().__init__(formula.terms, inputs, slot_of, formula.intercept)
