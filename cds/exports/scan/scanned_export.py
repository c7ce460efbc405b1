"""The charts of the patients in an export whom a model may cover, and why others have none."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from cds.chart.gaps import Gap, Place
from cds.chart.persons import broken_merge
from cds.chart.resource_types import types_holding
from cds.core.errors import UserError
from cds.core.limits import MIB
from cds.exports.charts import ChartBuilder
from cds.exports.datasets import Dataset, missing_types
from cds.exports.file_records import in_order
from cds.exports.manifests import LeftOutType
from cds.exports.progress import Progress, no_progress
from cds.exports.scan.criteria import Criteria
from cds.exports.scan.executors import Map
from cds.exports.scan.record_index import RecordIndex
from cds.exports.scan.record_keys import NOBODY, PATIENT, id_in
from cds.exports.scan.selection import MOST_FOR_A_PATIENT, Selection, patients_named, select
from cds.models.model import Model
from cds.terminology.index import PATIENT as PATIENT_CONCEPT
from cds.terminology.index import Terminology

Probe: TypeAlias = Callable[[str, Sequence[str]], LeftOutType | None]
"""Asks the exporting server whether these patients truly have no resource of a type."""

_OVERSIZED = f"take more than {MOST_FOR_A_PATIENT // MIB} MiB of memory"


def scan_export(
    path: Path,
    terminology: Terminology,
    models: Collection[Model],
    *,
    also: Collection[str] = (),
    run: Map = map,
    progress: Progress = no_progress,
    probe: Probe | None = None,
) -> "ScannedExport":
    """Reads a file or a folder. Iterate over the result for the charts, and report its `gaps`.

    There is a chart, in order of patient id, for each person with a record that could qualify
    for one of `models` on any date, and for each whose id, in use or retired, is in `also`.
    """
    criteria = Criteria(terminology, models)
    with closing(RecordIndex(path, run, progress)) as index:
        index.survey(criteria)
        if not (index.candidates or any(index.patient_ids()) or index.inventory.is_empty_export()):
            raise UserError(f"{path}: {index.inventory.why_no_patients()}")
        selection = select(index, terminology, also)
    if not all(patients_named(name, selection.subjects) for name in selection.oversized):
        raise UserError(f"{path}: the records that name no patient {_OVERSIZED}")

    roster = Roster(index, selection, dict.fromkeys(also, Place(path.name)))
    builder = ChartBuilder(selection.people, terminology)

    def ask_server(kind: str) -> LeftOutType | None:
        assert probe
        # A record of a qualifying type could have made a candidate of anyone.
        others = roster.everyone.difference(roster.ids) if kind in criteria.types else ()
        return probe(kind, [*roster.ids, *sorted(others)])

    # The folder that a server's export was downloaded to is temporary, and means nothing to users.
    name, short_name = ("the export", "the export") if probe else (str(path), path.name)
    missing = missing_types(
        name, index.inventory, selection.people, _types_read(models), ask_server if probe else None
    )
    gaps = {
        *index.inventory.gaps(),
        *_gaps_of_unknown_owner(builder, selection, path.name),
        *roster.gaps(criteria, also),
    }
    listed = [*in_order(gaps), *missing.gaps(short_name)]
    return ScannedExport(name, index.inventory, builder, roster.ids, listed, missing, index, roster)


class Roster:
    """Who the patient ids in an export are, and which of those who were wanted get a chart."""

    def __init__(self, index: RecordIndex, selection: Selection, also: dict[str, Place]) -> None:
        self._index, self._people, self._subjects = index, selection.people, selection.subjects
        self._oversized = {id_ for name in selection.oversized for id_ in self._ids_named(name)}
        self._places = dict(also)
        """For each wanted id, the record that makes it so."""
        for name, place in index.candidates.items():
            self._places |= dict.fromkeys(self._ids_named(name), place)

        self.merged: dict[str, str] = {}
        """For each retired id in the export, the id in use."""
        self.conflicts: dict[str, str] = {}
        """The ids that have no chart although their Patient is there, and why."""
        self._obstacles: dict[str, str] = {}
        """For each id that has no chart, why a record of theirs was not assessed."""
        for patient_id in self._places.keys() | map(id_in, selection.linked):
            self._identify(patient_id)
        self.deleted = (
            set(map(id_in, index.mentions.deleted_patients)) - self._people.patients.keys()
        )
        self.ids = sorted({self.merged.get(n, n) for n in self._places if n not in self._obstacles})
        """The id in use of each person who gets a chart."""

    @cached_property
    def everyone(self) -> set[str]:
        """The id in use of everyone in the export, covered or not. This grows with the export."""
        return set(self._index.patient_ids()).difference(self.merged, self.deleted)

    def subject_addresses(self) -> dict[str, str]:
        """The address that each deferred name stands for, where it has only one."""
        settled = {
            name: address
            for name in self._subjects.disputed
            if (address := self._people.aliases.get(name.removeprefix(NOBODY)))
        }
        return self._subjects.sure | settled

    def gaps(self, criteria: Criteria, also: Collection[str]) -> Iterator[Gap]:
        """A gap for each wanted patient who has no chart, unless it has stopped mattering."""
        unassessed = (self._places.keys() & self._obstacles.keys()) - self.deleted
        if not unassessed:
            return
        # The record that made someone a candidate may since have been deleted or corrected.
        still_candidates = {
            name.removeprefix(PATIENT)
            for position, page in enumerate(self._people.pages)
            for name in criteria.candidates(page, self._people.aliases_in(position))
        }
        asked_for = self.conflicts.keys() & also
        for patient_id in unassessed & (still_candidates | asked_for | self._oversized):
            cause = f"a record that may qualify was not assessed: {self._obstacles[patient_id]}"
            yield Gap(cause, place=self._places[patient_id], patient=patient_id)

    def _ids_named(self, name: str) -> Iterator[str]:
        return map(id_in, patients_named(name, self._subjects))

    def _identify(self, patient_id: str) -> None:
        """Records whom an id belongs to, and why they can have no chart, if that is so."""
        people = self._people
        person = people.person(patient_id)
        if person is None:
            self.conflicts[patient_id] = broken_merge(patient_id, people.merges.person(patient_id))
            cause = "its Patient was merged, and the record in use is absent or unknown"
            self._obstacles[patient_id] = cause
        elif not self._oversized.isdisjoint(person.ids):
            self.conflicts[person.id] = f"their records {_OVERSIZED}"
            self._obstacles[patient_id] = f"its patient's records {_OVERSIZED}"
        elif person.id not in people.patients:
            self._obstacles[patient_id] = "its Patient is absent"
        else:
            if person.id != patient_id:
                self.merged[patient_id] = person.id
            if any(map(people.namesakes, person.ids)):
                self.conflicts[person.id] = (
                    "Patient resources with different birth dates or genders"
                )
                self._obstacles[patient_id] = "different Patients share its subject's id"


@dataclass
class ScannedExport(Dataset):
    index: RecordIndex
    roster: Roster


def _types_read(models: Iterable[Model]) -> set[str]:
    concepts = (m.concept(name) for m in models for name in m.all_concepts - {PATIENT_CONCEPT})
    return {kind for concept in concepts for kind in types_holding(concept)}


def _gaps_of_unknown_owner(
    builder: ChartBuilder, selection: Selection, export_name: str
) -> Iterator[Gap]:
    """Each chart reports these itself, but they may also be the only record of someone else."""
    for resource in builder.unowned_loose_resources():
        if place := selection.unowned.get(id(resource)):
            yield Gap("it does not say whose it is", place=place)
    for gap in builder.gaps_in_shared_bundles():
        yield Gap(f"a Bundle without a Patient is incomplete: {gap.text}", place=Place(export_name))
