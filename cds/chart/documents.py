"""A patient's documents: reports, notes, and Observations that hold prose.

A document counts only if it is the patient's own, is its latest version, and is neither void nor
replaced. Nothing here fetches or converts an attachment.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import asdict

from cds.chart import resources as fhir
from cds.chart.bundles import Page, SetAside, contained, decoded
from cds.chart.chart import Chart
from cds.chart.dates import Calendar, When, iso, parse_when
from cds.chart.persons import Person
from cds.chart.readers import plain_status, result_time
from cds.chart.references import contained_results, resolve
from cds.chart.resource_types import is_void
from cds.chart.values.measurements import as_recorded
from cds.chart.versions import latest_versions
from cds.terminology.index import Concept, Terminology, plain_words
from cds.text.attachments import AttachedFile

_Written: TypeAlias = fhir.Observation | fhir.DiagnosticReport | fhir.DocumentReference

NARRATIVE_RESULT = "narrative-result"
# The concepts that name a kind of document, with the most particular first.
_KINDS = ("flow-report", "marrow-report", "cell-product-report", "pathology-report")
_UNFINISHED = ("preliminary", "partial")
# A value up to this long, such as "45%", means nothing without the name of its test.
_LONGEST_BARE_VALUE = 40
# A note whose period has no end is taken to be from an ongoing stay for this many days.
_LONGEST_OPEN_STAY = 60


class _Annotation(fhir.Element):
    text: str = ""


class _Narrative(fhir.Element):
    status: str = ""
    div: str = ""


class _NoteHead(fhir.Element):
    subject: fhir.Reference | None = None
    status: str | None = None
    date: str | None = None


_note_head = Decoder(_NoteHead).decode
_note = Decoder(fhir.DocumentReference).decode
_narrative = Decoder(_Narrative).decode
_binary = Decoder(fhir.Binary).decode
_string = Decoder(str).decode
_concepts = Decoder(list[fhir.CodeableConcept] | fhir.CodeableConcept).decode
_attachments = Decoder(list[fhir.Attachment]).decode
_references = Decoder(list[fhir.Reference]).decode
_annotations = Decoder(list[_Annotation]).decode


class Document(Struct, frozen=True):
    address: str
    name: str
    """What kind of document it is, in our own words, such as `pathology report`."""
    title: str
    """What the record calls it, which tells what its sentences are about. It is never shown."""
    day: int
    """The first day that it may describe, as an ordinal. It is 0 if the document has no date."""
    is_of_known_kind: bool
    texts: Sequence[str] = ()
    attachments: Sequence[fhir.Attachment] = ()
    unseen_results: Sequence[str] = ()
    """The addresses of a report's results that are on none of the pages."""
    further_days: int = 0
    """How many days after `day` it may describe instead, if it is not dated to one."""
    month: str = ""
    """Its date, such as `2026-04`, if that gives only a month or a year."""

    @property
    def last_day(self) -> int:
        return self.day + self.further_days

    @property
    def date(self) -> str:
        return self.month or iso(self.day)


def decode_note(note: SetAside) -> fhir.DocumentReference | None:
    """One that is malformed or modified gets an empty attachment, which counts as unreadable."""
    found = decoded(_note, note.json)
    if found is None or found.is_modified():
        if (head := decoded(_note_head, note.json)) is None:
            return None
        found = fhir.DocumentReference(note.id, content=(fhir.NoteContent(),), **asdict(head))
    found.id = found.id or (note.full_url or "").replace(":", "/").rpartition("/")[2]
    return found


def decode_binary(json: bytes | Raw) -> fhir.Binary | None:
    return decoded(_binary, json)


def file_in(binary: fhir.Binary, person: Person) -> AttachedFile | None:
    """None if it has no usable data, or says that it is another patient's."""
    kind, _, owner = (resolve(binary.security_context, {}) or "").partition("/")
    if not binary.data or (kind == "Patient" and owner not in person.ids):
        return None
    return AttachedFile.from_base64(binary.content_type, binary.data)


def with_notes(page: Page) -> Page:
    """A page of the same resources and deletions, with its notes decoded."""
    notes = (decode_note(r) for r in page.set_aside if r.resource_type == "DocumentReference")
    return Page("Bundle", [*page.resources, *filter(None, notes)], deletions=page.deletions)


def _latest(pages: Sequence[Page]) -> list[_Written]:
    resources = (resource for page in latest_versions(pages) for resource in page.resources)
    return [resource for resource in resources if isinstance(resource, _Written)]


def _is_void(resource: _Written) -> bool:
    if isinstance(resource, fhir.DocumentReference):
        return "entered-in-error" in map(plain_status, (resource.status, resource.doc_status))
    return is_void(resource)


def void_addresses(pages: Sequence[Page]) -> set[str]:
    """The documents whose latest version says that they were entered in error or cancelled."""
    return {fhir.address(resource) for resource in _latest(pages) if _is_void(resource)}


def documents_of(chart: Chart, pages: Sequence[Page], calendar: Calendar) -> list[Document]:
    """The documents on the chart and on further `pages`, as they stood on the calendar's today."""
    own = {f"Patient/{patient_id}" for patient_id in chart.person.ids}
    latest = _latest([*chart.pages(), *pages])
    written = [r for r in latest if r.id and _is_about(chart, r, own)]
    reports = {
        result: report
        for report in written
        if isinstance(report, fhir.DiagnosticReport)
        for result in _results_of(chart, report)
    }
    dropped = {a for resource in written for a in _withdrawn_by(chart, resource, calendar)}
    unseen = reports.keys() - set(map(fhir.address, latest))
    documents = []
    for resource in written:
        address = fhir.address(resource)
        report = reports.get(address)
        if address not in dropped and not (report and fhir.address(report) in dropped):
            documents.append(_document(chart, resource, report, calendar, unseen.__contains__))
    return list(filter(None, documents))


def _is_about(chart: Chart, resource: _Written, own: set[str]) -> bool:
    """A result whose `focus` is someone else, such as a donor, does not describe the patient."""
    focus = resource.focus if isinstance(resource, fhir.Observation) else ()
    about = (chart.address_of(reference) or "" for reference in focus)
    people = {name for name in about if not name or name.startswith(("Patient", "RelatedPerson"))}
    return chart.address_of(resource.subject) in own and people <= own


def _withdrawn_by(chart: Chart, resource: _Written, calendar: Calendar) -> Iterator[str | None]:
    """Its own address if it does not count, or else those of the notes that it replaces."""
    if isinstance(resource, fhir.DocumentReference):
        issued = next(iter(_times_written(resource)), None)
    else:
        issued = parse_when(resource.issued)
    is_superseded = plain_status(resource.status) == "superseded"
    if _is_void(resource) or is_superseded or not calendar.has_come(issued):
        yield fhir.address(resource)
    elif isinstance(resource, fhir.DocumentReference):
        yield from (chart.address_of(r.target) for r in resource.relates_to if r.code == "replaces")


def _results_of(chart: Chart, report: fhir.DiagnosticReport) -> list[str]:
    addresses = map(chart.address_of, decoded(_references, report.result) or ())
    return [address for address in addresses if address and address.startswith("Observation/")]


def _document(
    chart: Chart,
    resource: _Written,
    report: fhir.DiagnosticReport | None,
    calendar: Calendar,
    is_unseen: Callable[[str], bool],
) -> Document | None:
    """`report` is the one that lists this Observation among its results."""
    texts = list(filter(None, _texts(chart, resource, is_in_report=report is not None)))
    if not texts and isinstance(resource, fhir.Observation):
        return None
    first, last, month = _dated(resource, report, calendar)
    if first > calendar.today:
        return None
    codes = [*(_codes(report) if report else ()), *_codes(resource)]
    kind = _kind(chart.terminology, codes)
    results = _results_of(chart, resource) if isinstance(resource, fhir.DiagnosticReport) else []
    attachments = [_completed(resource, attachment) for attachment in attachments_of(resource)]
    if isinstance(resource, fhir.DiagnosticReport):
        texts += _narratives(resource, is_bare=not (texts or attachments or results))
    return Document(
        fhir.address(resource),
        _name(report or resource, kind),
        _title(codes, kind),
        first,
        kind is not None,
        texts,
        attachments,
        list(filter(is_unseen, results)),
        min(last, calendar.today) - first,
        month,
    )


def _narratives(report: fhir.DiagnosticReport, *, is_bare: bool) -> list[str]:
    """Its `text.div`, unless that only repeats what is read from its other fields."""
    found = decoded(_narrative, report.narrative) or _Narrative()
    is_news = found.status == "additional" or (is_bare and found.status != "empty")
    return [found.div] if found.div and is_news else []


def _dated(
    resource: _Written, report: fhir.DiagnosticReport | None, calendar: Calendar
) -> tuple[int, int, str]:
    """The first and last day that it may describe and, if they differ, its month or year."""
    when = _when(resource, calendar) or (_when(report, calendar) if report else None)
    if when is None:
        return 0, calendar.today, ""
    first, last = calendar.days(when)
    return first, last, "" if first == last else calendar.label(when)


def _when(resource: _Written, calendar: Calendar) -> When | None:
    """A report is dated by its sample."""
    if isinstance(resource, fhir.Observation):
        return result_time(resource)
    if isinstance(resource, fhir.DocumentReference):
        return _time_of_note(resource, calendar)
    period = resource.effective_period or fhir.Period()
    times = [resource.effective_date_time, period.start, period.end, resource.issued]
    return next(filter(None, map(parse_when, times)), None)


def _times_written(note: fhir.DocumentReference) -> list[When]:
    created = [note.created, *(part.attachment.creation for part in note.content)]
    return list(filter(None, map(parse_when, [note.date, *created, note.indexed])))


def _time_of_note(note: fhir.DocumentReference, calendar: Calendar) -> When | None:
    """When it was written, unless that is after the care that it describes.

    Its period may be a whole stay, so a time within that is the more exact. A later time tells only
    when it was filed, which may be years afterwards.
    """
    period = (note.context and note.context.period) or fhir.Period()
    end, written = parse_when(period.end), _times_written(note)
    if latest := end or parse_when(period.start):
        last = calendar.days(latest)[1] + (0 if end else _LONGEST_OPEN_STAY)
        written = [time for time in written if calendar.days(time)[0] <= last]
    return next(iter(written), latest)


def _codes(resource: _Written) -> list[fhir.CodeableConcept]:
    """What it is, and then its categories. Only their codes count: `Laboratory` is no title."""
    if isinstance(resource, fhir.Observation):
        return [resource.code]
    if isinstance(resource, fhir.DocumentReference):
        titles = [resource.description, *(part.attachment.title for part in resource.content)]
        named = [resource.type, *(fhir.CodeableConcept(text=title) for title in titles)]
        categories = list(resource.category)
    else:
        named, categories = _as_concepts(resource.code), _as_concepts(resource.category)
    bare = tuple(fhir.Coding(c.system, c.code) for each in categories for c in each.coding)
    return [*named, fhir.CodeableConcept(bare)]


def _as_concepts(raw: Raw) -> list[fhir.CodeableConcept]:
    found = decoded(_concepts, raw) or []
    return found if isinstance(found, list) else [found]


def _kind(terminology: Terminology, codes: Sequence[fhir.CodeableConcept]) -> Concept | None:
    listed = terminology.tables["list"].find([c for code in codes for c in code.coding])
    wording = " ; ".join(plain_words(text[:200]) for code in codes for text in code.wording())
    for kind in map(terminology.concepts.__getitem__, _KINDS):
        if kind.id in listed or any(f" {words} " in f" {wording} " for words in kind.entry.words):
            return kind
    return None


def _title(codes: Sequence[fhir.CodeableConcept], kind: Concept | None) -> str:
    """The kind's title is added because a code may come with no words."""
    titles = [text for code in codes for text in code.wording()]
    return "; ".join(dict.fromkeys([*titles, kind.entry.title] if kind else titles))


def _name(resource: _Written, kind: Concept | None) -> str:
    is_note = isinstance(resource, fhir.DocumentReference)
    name = "note" if is_note else "result" if isinstance(resource, fhir.Observation) else "report"
    if kind:
        name = kind.entry.title.lower()
    status = getattr(resource, "doc_status", resource.status)
    return f"preliminary {name}" if plain_status(status) in _UNFINISHED else name


def _texts(chart: Chart, resource: _Written, *, is_in_report: bool) -> Iterator[str | None]:
    if isinstance(resource, fhir.Observation):
        yield from _prose(chart.terminology, resource, is_in_report=is_in_report)
    elif isinstance(resource, fhir.DiagnosticReport):
        yield decoded(_string, resource.conclusion)
        own = {f"Patient/{patient_id}" for patient_id in chart.person.ids}
        for inner in _latest([contained_results(resource)]):
            if not _is_void(inner) and _is_about(chart, inner, own):
                yield from _texts(chart, inner, is_in_report=True)


def _prose(
    terminology: Terminology, result: fhir.Observation, *, is_in_report: bool
) -> Iterable[str]:
    """In a report a number or an answer is written out too, as in `Ki-67: 45 %`."""
    for part in (result, *result.component):
        value = part.value_string or (as_recorded(part) if is_in_report else "")
        if len(value) > _LONGEST_BARE_VALUE:
            yield value
        elif value:
            meant = terminology.tables["result"].find(part.code.coding)
            names = [*part.code.wording(), *(terminology.concepts[c].entry.title for c in meant)]
            yield f"{names[0]}: {value}" if names else value
    if result.note is not fhir.ABSENT:
        yield from (note.text for note in decoded(_annotations, result.note) or ())


def attachments_of(resource: fhir.Known) -> list[fhir.Attachment]:
    if isinstance(resource, fhir.DocumentReference):
        return [part.attachment for part in resource.content]
    if not isinstance(resource, fhir.DiagnosticReport) or resource.presented_form == fhir.ABSENT:
        return []
    # One that is malformed becomes an empty attachment, which then counts as unreadable.
    found = decoded(_attachments, resource.presented_form)
    return [fhir.Attachment()] if found is None else found


def _completed(holder: _Written, attachment: fhir.Attachment) -> fhir.Attachment:
    """Takes the data from a Binary inside the resource, if the attachment points to one."""
    if attachment.url and attachment.url.startswith("#"):
        inside = (r for r in contained(holder.contained).set_aside if f"#{r.id}" == attachment.url)
        for binary in filter(None, (decode_binary(each.json) for each in inside)):
            return fhir.Attachment(binary.content_type or attachment.content_type, binary.data)
    return attachment
