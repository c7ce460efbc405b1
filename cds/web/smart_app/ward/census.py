"""Finds who is on a ward. Whatever may have left someone out is said, and never passed over."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from cds.alerts.patient_lists import can_be_stored
from cds.auth.app_launch import WardChoice
from cds.fhir.client import Client
from cds.fhir.http import FetchError
from cds.fhir.rosters import read_roster
from cds.models.phrases import quote
from cds.store.watchlist import Known

MOST_PATIENTS = 1000
WATCHED = "All watched patients"
_UNTITLED = "Patient list"
_WATCHER_IS_LATE = 3600  # seconds


class WardMember(NamedTuple):
    id: str
    listed_as: str | None = None
    """What to call them if their record cannot be read.

    Only a roster gives this, since the user's own token has read it. That the watcher knows a
    patient is not for the user to learn, until the EHR has let them read the record.
    """


@dataclass
class Census:
    title: str
    members: list[WardMember] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """A sentence for each reason why there may be other patients."""
    is_from_watcher: bool = False


def take_census(client: Client, ward: WardChoice, known: Known | None) -> Census:
    """`known` are the watcher's patients, if they may stand in for a roster that gives nobody.

    Raises FetchError if the EHR no longer accepts the token.
    """
    census = _from_rosters(client, ward) if ward.rosters() else None
    # Some servers will export a Group, but refuse to read it or show it empty.
    is_exported = bool(known and known.is_from_export and not ward.patient_list)
    if census is None or (is_exported and not census.members):
        census = _from_watcher(known)
    elif known and census.problems and not census.members:
        problems = [*census.problems, "The patients whom the watcher knows are shown instead."]
        census = _from_watcher(known)
        census.problems[:0] = problems
    if len(census.members) > MOST_PATIENTS:
        census.problems.append(
            f"There are {len(census.members):,} patients, and only the first {MOST_PATIENTS:,} "
            "were read. Use a List or Group for each ward."
        )
        del census.members[MOST_PATIENTS:]
    return census


def _from_rosters(client: Client, ward: WardChoice) -> Census:
    titles, problems = [], []
    names: dict[str, str | None] = {}
    for kind, name in ward.rosters().items():
        try:
            roster = read_roster(client, kind, name)
        except FetchError as error:
            if error.status == 401:
                raise
            problems.append(f"The EHR's list of patients could not be read: {error}.")
            continue
        titles.append(quote(roster.title or "") or _UNTITLED)
        names |= roster.members
        problems += [f"The EHR's list may lack patients: {doubt}." for doubt in roster.doubts]
        if not (roster.members or roster.doubts) and kind == "Group":
            problems.append("The EHR's list names nobody. Some EHRs do not show a Group's members.")
    if not all(map(can_be_stored, names)):
        problems.append("The EHR's list has a patient whose id is too long to be used.")
    members = [
        WardMember(patient, quote(name or "") or f"Patient {place} on the EHR's list")
        for place, (patient, name) in enumerate(names.items(), 1)
        if can_be_stored(patient)
    ]
    return Census(" and ".join(dict.fromkeys(titles)) or _UNTITLED, members, problems)


def _from_watcher(known: Known | None) -> Census:
    if known is None:
        unset = (
            "There is no list of patients to show. Whoever runs this service must name a List "
            "or a Group in its settings, or run the watcher."
        )
        return Census(_UNTITLED, problems=[unset])
    # Those whom no model covered at the last pass may be covered by now, so they are read too.
    others = known.others[: max(MOST_PATIENTS - len(known.likely), 0)]
    census = Census(WATCHED, list(map(WardMember, known.likely + others)), is_from_watcher=True)
    if known.has_failed:
        census.problems.append("The watcher's last search for patients failed, at least in part.")
    elif time.time() - known.searched > _WATCHER_IS_LATE:
        census.problems.append("The watcher has not looked for new patients in the last hour.")
    return census
