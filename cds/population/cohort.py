"""The charts of the patients in an export whom a model may cover."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from msgspec import Raw
from msgspec.json import encode

from cds.chart import resources as fhir
from cds.chart.chart import Chart
from cds.chart.facts import Gap
from cds.chart.files import charts_of
from cds.chart.pages import Page
from cds.chart.references import aliases_of
from cds.errors import UserError
from cds.models.model import Model
from cds.population.criteria import Criteria
from cds.population.faults import Fault, Place
from cds.population.index import Index, Map, Progress
from cds.population.owners import NOBODY, name_of, owner_of, references_in
from cds.population.records import contents
from cds.population.sources import Export
from cds.terminology.index import Terminology

_PATIENT = "Patient/"
_STRANGER = "(anyone)"
_OFTEN_UNDECODED = ("reference_range", "interpretation", "identifier", "contained")
_MOST_SHARED_GAPS = 50


def charts_in(
    path: Path,
    terminology: Terminology,
    models: Iterable[Model],
    *,
    also: Collection[str] = (),
    run: Map = map,
    progress: Progress = lambda *_: None,
) -> "Cohort":
    """Iterate over the result for the charts, in order of patient id, and report its `faults`.

    It has each patient with a record that could qualify for one of `models`, on any date, and
    those whose ids are in `also`.
    """
    export = Export(path)
    index = Index(export, Criteria(terminology, models), run, progress)
    if index.is_empty():
        causes = [f" ({fault})" for fault in index.faults[:1]]
        raise UserError(f"{path}: it holds no FHIR record that could be read{''.join(causes)}")
    return Cohort(export, index, terminology, also)


class Cohort:
    def __init__(
        self, export: Export, index: Index, terminology: Terminology, also: Collection[str]
    ) -> None:
        self.export, self.index, self._terminology = export, index, terminology
        self.subjects = index.explain(index.deferred)
        """The address that each indirectly named subject stands for."""
        self._bundles: list[Page] = []
        self._own: dict[str, Page] = defaultdict(lambda: Page("Bundle"))
        self._copies: dict[str, list[fhir.Patient]] = defaultdict(list)
        self._mentions: dict[str, set[str]] = defaultdict(set)
        self._anyones_gaps: list[Gap] = []
        self._faults: list[Fault] = []
        self.conflicts: list[str] = []
        """The ids that have no chart because different Patients share them."""

        places = {self.subjects.get(name, name): at for name, at in index.candidates.items()}
        self._wanted = {name for name in places if name.startswith(_PATIENT)}
        self._wanted.update(_PATIENT + patient_id for patient_id in also)
        indirect = (name for name in index.deferred if self._is_kept(self.subjects.get(name, name)))
        for place, page in index.pages_of([*self._wanted, *indirect], "Collecting"):
            self._take(place, page)
        self._follow_references()
        self.ids = [
            address.removeprefix(_PATIENT)
            for address in sorted(self._wanted)
            if self._is_one_person(address, places.get(address))
        ]
        self._find_anyones_gaps()
        self.faults = sorted({*index.faults, *self._faults})

    def __iter__(self) -> Iterator[Chart]:
        pages = [*self._bundles, *(self._own[_PATIENT + name] for name in self.ids)]
        for chart in charts_of(pages, self.ids, self._terminology):
            chart.gaps += self._anyones_gaps
            yield chart

    def _is_kept(self, owner: str) -> bool:
        return owner in self._wanted or owner.startswith(NOBODY)

    def _take(self, place: Place, page: Page) -> None:
        aliases, is_bundle = aliases_of(page), page.resource_type == "Bundle"
        owner, unwanted = NOBODY, set()
        for resource in contents(page):
            owner = owner_of(resource, aliases)
            owner = self.subjects.get(owner, owner)
            if not isinstance(resource, fhir.Observation | fhir.Clinical):
                if isinstance(resource, fhir.Patient) and owner in self._wanted:
                    self._copies[owner].append(resource)
            elif self._is_kept(owner):
                # Settled here, where it is known whether an alias means two patients.
                resource.subject = fhir.Reference(owner) if owner in self._wanted else None
                self._mentions[owner].update(name_of(r, aliases) for r in references_in(resource))
                _detach(resource)
            else:
                unwanted.add(id(resource))
        if is_bundle:
            kept = [resource for resource in page.resources if id(resource) not in unwanted]
            self._bundles.append(replace(page, resources=kept))
        elif owner in self._wanted:
            self._own[owner].resources += page.resources
            self._own[owner].damaged += page.damaged
        elif owner.startswith(NOBODY) and (gaps := self._gaps_for_a_stranger([page])):
            self._anyones_gaps += gaps
            if not page.damaged:
                self._faults.append(Fault(place, "it does not say whose it is"))

    def _follow_references(self) -> None:
        """Gives each patient the aliases and Medications that their resources refer to."""
        mentioned = set().union(*self._mentions.values())
        targets = self.index.explain({name for name in mentioned if name.startswith(NOBODY)})
        addresses = {targets.get(name, name) for name in mentioned}
        wanted = {address for address in addresses if address.startswith("Medication/")}
        drugs: dict[str, list[fhir.Known]] = defaultdict(list)
        for _, page in self.index.pages_of(wanted, "Naming drugs"):
            for resource in page.resources:
                if fhir.address(resource) in wanted:
                    drugs[fhir.address(resource)].append(resource)
        for owner, names in self._mentions.items():
            for name in sorted(names):
                self._own[owner].resources += drugs.get(targets.get(name, name), ())
                if name in targets:
                    self._own[owner].aliases[name.removeprefix(NOBODY)] = targets[name]

    def _is_one_person(self, address: str, diagnosed_at: Place | None) -> bool:
        copies, place = self._copies[address], diagnosed_at or Place(self.export.path.name)
        people = {(patient.birth_date, patient.gender) for patient in copies}
        if len(people) == 1:
            # Where copies of a resource tie, the files' order must not choose between them.
            self._own[address].resources.sort(key=encode)
            # The last Patient counts, so it is one that has them alive, if there is one.
            self._own[address].resources.append(min(copies, key=_death))
        elif people or diagnosed_at:
            why = "different Patients share its subject's id" if people else "its Patient is absent"
            cause = f"a record that may qualify was not assessed: {why}"
            self._faults.append(Fault(place, cause, patient=address.removeprefix(_PATIENT)))
        if len(people) > 1:
            self.conflicts.append(address.removeprefix(_PATIENT))
        return len(people) == 1

    def _gaps_for_a_stranger(self, pages: list[Page]) -> list[Gap]:
        return next(charts_of(pages, [_STRANGER], self._terminology)).gaps

    def _find_anyones_gaps(self) -> None:
        # Bundles give these gaps to each chart themselves, but most patients have no chart.
        for gap in self._gaps_for_a_stranger(self._bundles):
            cause = f"a Bundle without a Patient is incomplete: {gap.text}"
            self._faults.append(Fault(Place(self.export.path.name), cause))
        if len(gaps := self._anyones_gaps) > _MOST_SHARED_GAPS:
            text = f"{len(gaps):,} records that may be this patient's were not used."
            self._anyones_gaps = [Gap(text, frozenset().union(*(gap.concepts for gap in gaps)))]
        if lost := sorted({fault for fault in self.index.faults if fault.is_anyones}):
            others = sum(fault.size for fault in lost[1:])
            where = f"{lost[0].place}, and {others:,} more" if others else lost[0].place
            text = f"Part of the export could not be read, and may be this patient's ({where})."
            self._anyones_gaps.append(Gap(text, frozenset(self._terminology.concepts)))


def _death(patient: fhir.Patient) -> tuple[bool, str]:
    return bool(patient.deceased_boolean), patient.deceased_date_time or ""


def _detach(resource: fhir.Known) -> None:
    """An undecoded field is a view that would keep its whole record in memory."""
    for name in _OFTEN_UNDECODED:
        if isinstance(raw := getattr(resource, name, None), Raw):
            setattr(resource, name, raw.copy())
