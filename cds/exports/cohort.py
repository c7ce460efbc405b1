"""The charts of the patients in an export whom a model may cover."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import starmap
from pathlib import Path
from typing import TypeAlias

from cds.chart.chart import Chart
from cds.chart.charting import Charting
from cds.chart.export_types import LeftOut, check_usable, coverage_of, left_out_of_files
from cds.chart.items import Gap
from cds.chart.merges import broken_merge
from cds.chart.people import People
from cds.core.errors import UserError
from cds.core.limits import MIB
from cds.exports.criteria import Criteria
from cds.exports.faults import Fault, Place
from cds.exports.gathering import MOST_FOR_A_PATIENT, Gathering
from cds.exports.index import Index, Map, Progress
from cds.exports.owners import NOBODY, PATIENT, id_in
from cds.exports.sources import Export
from cds.models.model import Model
from cds.terminology.index import PATIENT as PATIENT_CONCEPT
from cds.terminology.index import Terminology

Probe: TypeAlias = Callable[[str, Sequence[str]], LeftOut | None]
"""Asks the exporting server whether these patients truly have no resource of a type."""

_NAMESAKES = "Patient resources with different birth dates or genders"
_OVERSIZED = f"take more than {MOST_FOR_A_PATIENT // MIB} MiB of memory"


def charts_in(
    path: Path,
    terminology: Terminology,
    models: Iterable[Model],
    *,
    also: Collection[str] = (),
    run: Map = map,
    progress: Progress = lambda *_: None,
    probe: Probe | None = None,
) -> "Cohort":
    """Iterate over the result for the charts, in order of patient id, and report its `faults`.

    It has each person with a record that could qualify for one of `models`, on any date, and
    those who have an id, in use or retired, in `also`.
    """
    models = list(models)
    export, criteria = Export(path), Criteria(terminology, models)
    with closing(Index(export, run, progress)) as index:
        index.survey(criteria)
        if not (index.candidates or any(index.patients()) or index.is_empty()):
            causes = [f" ({fault})" for fault in index.faults[:1]]
            what = "Patient" if index.has_records() else "FHIR record"
            raise UserError(f"{path}: it holds no {what} that could be read{''.join(causes)}")
        cohort = Cohort(export, index, terminology, criteria, also)
    if index.has_records():
        concepts = (m.concept(name) for m in models for name in m.all_concepts - {PATIENT_CONCEPT})
        read = {kind for concept in concepts for kind in concept.resource_types}
        cohort.account_for(read - index.types(), criteria, probe)
    return cohort


class Cohort:
    def __init__(
        self,
        export: Export,
        index: Index,
        terminology: Terminology,
        criteria: Criteria,
        also: Collection[str],
    ) -> None:
        self.export, self.index, self._terminology = export, index, terminology
        gathering = Gathering(index, terminology, also)
        people = gathering.people()
        if not all(map(gathering.addresses, gathering.oversized)):
            raise UserError(f"{export.path}: the records that name no patient {_OVERSIZED}")
        self._oversized = {id_in(a) for n in gathering.oversized for a in gathering.addresses(n)}
        self._charting = Charting(people, terminology)
        self.subjects = gathering.subjects.sure
        """The address that each indirectly named subject stands for."""
        for name in gathering.subjects.disputed:
            if address := people.aliases.get(name.removeprefix(NOBODY)):
                self.subjects[name] = address
        self.left_out: list[LeftOut] = []
        """The resource types that the export lacks, and that the patients may yet have."""
        self._unexported = gathering.unexported
        self.merged: dict[str, str] = {}
        """For each retired id in the export, the id in use."""
        self.conflicts: dict[str, str] = {}
        """The ids that have no chart because it is not known who they are, and why."""
        self.deleted = set(map(id_in, index.deleted_patients)).difference(people.patients)

        places = {patient_id: Place(export.path.name) for patient_id in also}
        for name, place in index.candidates.items():
            places |= dict.fromkeys(map(id_in, gathering.addresses(name)), place)
        obstacles = {name: self._identify(name, people) for name in places}
        for address in gathering.linked:
            self._identify(id_in(address), people)
        self.ids = sorted({self.merged.get(n, n) for n, why in obstacles.items() if not why})
        """The ids in use of those who have a chart."""

        asked_for = self.conflicts.keys() & also | self._oversized
        faults = [*index.faults, *self._anyones_faults(gathering.strays)]
        if unassessed := {name for name in places if obstacles[name]} - self.deleted:
            for name in unassessed & _still_qualifying(people, criteria).union(asked_for):
                cause = f"a record that may qualify was not assessed: {obstacles[name]}"
                faults.append(Fault(places[name], cause, patient=name))
        self.faults = sorted(set(faults))

    def account_for(self, lacking: set[str], criteria: Criteria, probe: Probe | None) -> None:
        """Finds which of these types were left out. Files with no manifest are taken as whole."""
        if probe:
            # A record of some types could have qualified anyone.
            everyone = [*self.ids, *sorted(self.patients().difference(self.ids))]
            asked = ((k, everyone if k in criteria.kinds else self.ids) for k in sorted(lacking))
            self.left_out = list(filter(None, starmap(probe, asked)))
        elif coverage := coverage_of(self.index.papers()):
            blank, records = self.index.blank_files(), self.index.records
            self.left_out = list(left_out_of_files(coverage, lacking, blank, records))
        else:
            return
        check_usable("the export" if probe else self.export.path, self.left_out)
        referred_to = sorted({address.partition("/")[0] for address in self._unexported})
        self.left_out += [LeftOut(kind, "though its records refer to some") for kind in referred_to]
        place = Place("the export" if probe else self.export.path.name)
        self.faults += [Fault(place, str(found)) for found in self.left_out if found.is_fault]

    def __iter__(self) -> Iterator[Chart]:
        losses, absent = self._losses(), {found.resource_type for found in self.left_out}
        unread = dict.fromkeys(self._unexported if absent else (), "It was not exported.")
        for chart in self._charting.charts(self.ids):
            chart.gaps += losses
            chart.absent_types, chart.failed = absent, unread
            yield chart

    def type_warnings(self) -> Iterator[str]:
        for found in self.left_out:
            if not found.is_fault:
                yield (
                    f"{self.export.path}: {found}. If there truly are none, add an empty "
                    f"{found.resource_type}.ndjson."
                )
        if self.left_out:
            yield (
                "Assessments that would have read a type that was left out say so. "
                "Patients who qualify only by such a record are missing."
            )

    def patients(self) -> set[str]:
        """The id in use of everyone in the export, covered or not. This grows with the export."""
        return set(self.index.patients()).difference(self.merged, self.deleted)

    def _identify(self, patient_id: str, people: People) -> str | None:
        """Notes who the id is, and returns why they can have no chart, if so."""
        person = people.person(patient_id)
        if person is None:
            self.conflicts[patient_id] = broken_merge(patient_id, people.merges.person(patient_id))
            return "its Patient was merged, and the record in use is absent or unknown"
        if not self._oversized.isdisjoint(person.ids):
            self.conflicts[person.id] = f"their records {_OVERSIZED}"
            return f"its patient's records {_OVERSIZED}"
        if person.id not in people.patients:
            return "its Patient is absent"
        if person.id != patient_id:
            self.merged[patient_id] = person.id
        if any(map(people.namesakes, person.ids)):
            self.conflicts[person.id] = _NAMESAKES
            return "different Patients share its subject's id"
        return None

    def _anyones_faults(self, strays: dict[int, Place]) -> Iterator[Fault]:
        for resource in self._charting.unowned_resources():
            if place := strays.get(id(resource)):
                yield Fault(place, "it does not say whose it is")
        # Bundles give these gaps to each chart themselves, but most patients have no chart.
        for gap in self._charting.gaps_in_shared_bundles():
            cause = f"a Bundle without a Patient is incomplete: {gap.text}"
            yield Fault(Place(self.export.path.name), cause)

    def _losses(self) -> list[Gap]:
        if not (lost := [fault for fault in self.faults if fault.is_anyones]):
            return []
        others = sum(fault.size for fault in lost[1:])
        where = f"{lost[0].place}, and {others:,} more" if others else lost[0].place
        text = f"Part of the export could not be read, and may be this patient's ({where})."
        return [Gap(text, frozenset(self._terminology.concepts))]


def _still_qualifying(people: People, criteria: Criteria) -> set[str]:
    """The ids with a record that may qualify, now that versions and deletions have been applied."""
    return {
        name.removeprefix(PATIENT)
        for position, page in enumerate(people.pages)
        for name in criteria.candidates(page, people.aliases_in(position))
    }
