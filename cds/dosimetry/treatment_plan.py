"""What is read from a plan's files, whatever their format."""

from collections.abc import Callable
from typing import TypeAlias

from msgspec import Struct

from cds.core.errors import UserError

Wanted: TypeAlias = Callable[[str], bool]
"""Says by its name whether a structure is to be measured."""

MOST_STRUCTURES = 2000


class PlanError(UserError):
    """The files cannot be trusted to give a plan's figures. The message names the file."""


class PlanPatient(Struct, frozen=True):
    """Whose plan a file says that it is. What it does not say is empty."""

    id: str = ""
    name: str = ""
    birth_date: str = ""
    """As DICOM writes it, YYYYMMDD."""


class Structure(Struct, frozen=True):
    name: str
    volume_cm3: float | None
    dmax_gy: float | None
    dmax_at_least_gy: float | None = None
    """The most in the part that has a dose, given only if another part has none."""
    note: str = ""
    """Why a figure is missing or is only a bound, as a clause."""


class TreatmentPlan(Struct, frozen=True):
    name: str
    """It is empty if the files give none."""
    patient: PlanPatient
    structures: list[Structure]
    empty: list[str]
    """The names of points of interest, and of structures that were never outlined."""
    notes: list[str]
    """Sentences on what to bear in mind about all of its figures."""


def every_structure(name: str) -> bool:
    return True
