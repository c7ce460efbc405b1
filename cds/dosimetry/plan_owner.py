"""Says whether a plan's files are all one patient's, and whether that is a given patient."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import combinations
from typing import NamedTuple

from cds.core.markdown import listed
from cds.dosimetry.plan_files import PlanFile
from cds.dosimetry.treatment_plan import PlanError, PlanPatient


class KnownName(NamedTuple):
    """One of a patient's names in the EHR. `text` is used only if it has no parts."""

    family: str
    given: Sequence[str]
    text: str


class KnownPatient(NamedTuple):
    """Who the EHR says that a patient is."""

    ids: Collection[str]
    names: Sequence[KnownName]
    birth_date: str
    """An ISO date, which may be only a year or a month, or empty."""


def _words(name: str) -> list[str]:
    """`O'Neill^Zoë` gives `oneill`, `zoe`."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    kept = (c for c in letters if not unicodedata.combining(c) and c not in "'\u2019")
    return re.findall(r"[^\W_]+", "".join(kept))


def _plain_id(number: str) -> str:
    """Systems pad a record number with zeros, and punctuate it, in their own ways."""
    return "".join(_words(number)).lstrip("0")


def difference(one: PlanPatient, other: PlanPatient) -> str:
    """What shows that they are two people, such as `ids`. It is empty if nothing does."""
    pairs = {
        "ids": (_plain_id(one.id), _plain_id(other.id)),
        "names": (_words(one.name), _words(other.name)),
        "birth dates": (one.birth_date, other.birth_date),
    }
    return next((what for what, (a, b) in pairs.items() if a and b and a != b), "")


def common_patient(claims: Sequence[tuple[PlanFile, PlanPatient]]) -> PlanPatient:
    """Refuses files that name different patients. Returns what every one of them says."""
    first_to_name = {patient: file for file, patient in reversed(claims)}
    for (one, file), (other, other_file) in combinations(first_to_name.items(), 2):
        if what := difference(one, other):
            names = f"{other_file.name} and {file.name}"
            raise PlanError(f"{names}: they are of different patients, as their {what} differ")
    patients = list(first_to_name)
    return PlanPatient(
        patients[0].id if all(patient.id for patient in patients) else "",
        max((patient.name for patient in patients), key=lambda name: len(_words(name))),
        max(patient.birth_date for patient in patients),
    )


def check_owner(plan: PlanPatient, known: KnownPatient) -> list[str]:
    """Returns which details agree. Raises `PlanError` unless the plan is this patient's.

    It takes the id and one more detail, as an id alone may be another hospital's, and none may
    disagree. Messages do not quote the plan's details, which may be someone else's.
    """
    if not _plain_id(plan.id):
        raise PlanError("The plan does not say whose it is: it has no patient id.")
    agrees = {"record number": _plain_id(plan.id) in map(_plain_id, known.ids)}
    if _words(plan.name) and known.names:
        agrees["name"] = any(_is_same_name(plan.name, name) for name in known.names)
    if plan.birth_date and known.birth_date:
        ours, theirs = (re.sub(r"\D", "", day) for day in (known.birth_date, plan.birth_date))
        if len(ours) == len("YYYYMMDD") or not theirs.startswith(ours):
            agrees["birth date"] = theirs == ours
    if differing := [detail for detail, is_same in agrees.items() if not is_same]:
        verb = "differ" if len(differing) > 1 else "differs"
        raise PlanError(
            f"The plan is not shown to be this patient's: its {listed(differing)} {verb} from the "
            "EHR's."
        )
    if len(agrees) < 2:
        raise PlanError(
            "The plan does not say clearly whose it is: its record number agrees, but it has no "
            "name or birth date that can be checked against the EHR's."
        )
    return list(agrees)


def _is_same_name(written: str, known: KnownName) -> bool:
    """The family name and the first given name must be there. Order and middle names are free."""
    family, given = _words(known.family), _words(" ".join(known.given))
    needed = [*family, *given[:1]] or _words(known.text)
    words = _words(written)
    # Some scripts put no space between names, and some systems drop a hyphen.
    whole = ("".join(family + given), "".join(given + family))
    return bool(needed) and (set(needed) <= set(words) or "".join(words) in whole)
