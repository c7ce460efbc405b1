"""Reads patients' charts from FHIR JSON files."""

import gzip
import re
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cds.chart import resources as fhir
from cds.chart.chart import Chart
from cds.chart.facts import Gap
from cds.chart.merges import Merges, Person, broken_merge, replacements
from cds.chart.pages import NotFhir, Page, read_lines, read_page
from cds.chart.references import aliases_of, resolve
from cds.chart.versions import latest_versions
from cds.errors import UserError
from cds.terminology.index import Terminology

NDJSON_SUFFIXES = (".ndjson", ".jsonl")
_OTHER_FORMATS = {".csv": "CSV", ".fsh": "FHIR Shorthand", ".xml": "XML"}
_SEARCHED = re.compile(r"\b(\w{1,40})(?:/_search)?/?\?")


def read_file(path: Path) -> Page:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _OTHER_FORMATS:
        raise UserError(f"{path}: it is {_OTHER_FORMATS[suffix]}; only FHIR JSON or NDJSON is read")
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        content = content.decode("utf-8-sig").encode()
        page = read_lines(content) if suffix in NDJSON_SUFFIXES else read_page(content)
    except UnicodeDecodeError as error:
        raise UserError(
            f"{path}: it is not UTF-8 text (byte {error.start}); save it as UTF-8"
        ) from error
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    except NotFhir as error:
        raise UserError(f"{path}: {error}") from error
    if page.failed:
        raise UserError(f"{path}: it holds a server's error (an OperationOutcome), not a record")
    return page


def read_charts(paths: Sequence[Path], terminology: Terminology) -> Iterator[Chart]:
    """One chart for each person. A record may be spread over several files."""
    pages = dict(zip(paths, current_pages(list(map(read_file, paths))), strict=True))
    patients: dict[str | None, tuple[Path, fhir.Patient]] = {}
    for path, page in pages.items():
        for patient in page.patients():
            first_path, first = patients.setdefault(patient.id, (path, patient))
            if (first.birth_date, first.gender) != (patient.birth_date, patient.gender):
                raise UserError(f"{path}: a different patient in {first_path} has the same id")
    if None in patients:
        raise UserError(f"{patients[None][0]}: a Patient has no id, so nothing can refer to it")
    if not patients:
        raise UserError(f"{paths[0]}: it holds no Patient resource")
    return charts_of(list(pages.values()), map(str, patients), terminology)


def _aliases(pages: Sequence[Page]) -> dict[str, str]:
    return {name: target for page in pages for name, target in aliases_of(page).items()}


def current_pages(pages: Sequence[Page]) -> list[Page]:
    """The pages without what is deleted or superseded anywhere in them."""
    aliases = _aliases(pages)

    def owner(resource: fhir.Known, page: Page) -> Hashable:
        if isinstance(resource, fhir.Patient):
            return None
        # A Medication names no patient, and two patients' own Bundles may each have its id.
        return resolve(fhir.subject_of(resource), aliases) or id(page)

    return [replace(page, deletions=[]) for page in latest_versions(pages, owner)]


def charts_of(
    pages: Sequence[Page], ids: Iterable[str], terminology: Terminology
) -> Iterator[Chart]:
    """One chart for each person among `ids`. A retired id gives the chart that replaced it."""
    aliases, pages = _aliases(pages), current_pages(pages)
    # For each patient, and for None (Medications, and whatever names nobody): resources by page.
    own: dict[str | None, dict[int, list[fhir.Known]]] = defaultdict(lambda: defaultdict(list))
    anyones = set()
    patients: list[fhir.Patient] = []
    for position, page in enumerate(pages):
        for resource in page.resources:
            if not isinstance(resource, fhir.Patient):
                own[resolve(fhir.subject_of(resource), aliases)][position].append(resource)
        for damaged in page.damaged:
            # So that the page is among its patient's, who then gets the gap.
            subject = fhir.subject_of(damaged.remains) if damaged.remains else None
            own[resolve(subject, aliases)].setdefault(position, [])
        sound, named = set(map(id, page.resources)), page.patients()
        for patient in named:
            own[fhir.address(patient)][position] += [patient] if id(patient) in sound else []
        patients += named
        if not named:
            anyones.add(position)
    merges = Merges(pair for patient in patients for pair in replacements(patient, aliases))
    recorded = {patient.id for patient in patients}
    holds = [_searched_for(page, terminology) for page in pages]
    cut_short = _cut_short(pages)

    def chart_of(person: Person) -> Chart:
        chart = _final_chart(terminology, person, aliases)
        owners = [own[f"Patient/{name}"] for name in person.ids]
        positions = sorted(anyones.union(*owners))
        resources = (
            [r for owner in (*owners, own[None]) for r in owner.get(p, ())] for p in positions
        )
        chart.add(
            [
                (replace(pages[position], resources=found, aliases={}), holds[position])
                for position, found in zip(positions, resources, strict=True)
            ]
        )
        for position in cut_short.intersection(positions):
            chart.gaps.append(Gap("A search has more pages than were given.", holds[position]))
        return chart

    done = set()
    for patient_id in ids:
        person = merges.person(patient_id)
        if person is None or (person.id != patient_id and person.id not in recorded):
            blank = _final_chart(terminology, Person(patient_id), {})
            blank.gaps.append(
                Gap(broken_merge(patient_id, person), frozenset(terminology.concepts))
            )
            yield blank
        elif person.id not in done:
            done.add(person.id)
            yield chart_of(person)


def _final_chart(terminology: Terminology, person: Person, aliases: dict[str, str]) -> Chart:
    chart = Chart(terminology, person.id, aliases)
    chart.identify(person)
    chart.is_final = True
    return chart


def _cut_short(pages: Sequence[Page]) -> set[int]:
    """The positions of the saved searches whose later pages are not among these."""
    followed = {page.links.get("self") for page in pages}
    continued = {page.links["next"] for page in pages if "next" in page.links}

    def is_cut_short(page: Page) -> bool:
        if link := page.links.get("next"):
            return link not in followed
        return page.size < (page.total or 0) and page.links.get("self") not in continued

    return {position for position, page in enumerate(pages) if is_cut_short(page)}


def _searched_for(page: Page, terminology: Terminology) -> frozenset[str]:
    """The concepts that a saved search could hold, going by its own link."""
    match = _SEARCHED.search(page.links.get("self", ""))
    found = terminology.concepts_in.get(match[1]) if match else None
    return found or frozenset(terminology.concepts)
