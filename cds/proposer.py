"""Reads a patient's documents for the inputs that their assessments lack, and adds proposals.

Nothing that goes wrong here costs an assessment. It comes back as it was, with a note.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import tzinfo
from functools import partial
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from cds.assessment.assessment import Assessment
from cds.assessment.claims import Claim, claim_of, claims_of_events
from cds.assessment.proposals import Offer, Wants, propose, with_entries
from cds.chart.chart import Chart, Unread
from cds.chart.documents import Document, documents_of
from cds.chart.entries import Entry
from cds.chart.library import Library
from cds.chart.resources import Attachment
from cds.core.limits import MIB
from cds.core.logs import log_fault
from cds.models.model import Model
from cds.text.attachments import AttachedFile, format_of
from cds.text.mentions import find_mentions

T = TypeVar("T")

MOST_DOCUMENTS = 500
MOST_ATTACHED = 20 * MIB
"""The most bytes of text and attachments that are read for one patient."""
_SECONDS_TO_WEIGH = 0.2  # What was found may be tried for this long after reading has to stop.
# A search cannot be stopped, so it starts only if it would end in time on the densest text.
_SECONDS_FOR_A_CHARACTER = 1.2e-5
_FAILED = "Reports and notes could not be searched for what is missing."


class Proposed(NamedTuple):
    assessments: dict[Model, Assessment]
    """Those that lack an input, with their proposals and any note on what could not be read."""
    offers: dict[Model, list[Offer]]


class _Reading(NamedTuple):
    claims: list[Claim]
    unread: list[Document]
    """The documents of which some part could not be read."""
    failures: Sequence[str]
    vague: Sequence[Document] = ()
    """The documents that hold prose and are not dated to a day."""


class Proposer:
    def __init__(
        self,
        chart: Chart,
        library: Library,
        assess: Callable[[Model, Chart], Assessment],
        zone: tzinfo | None,
    ) -> None:
        self._chart, self._library, self._assess, self._zone = chart, library, assess, zone
        self._ends = time.monotonic() + library.seconds_left()

    def _seconds_left(self) -> float:
        return self._ends - time.monotonic()

    def propose(self, found: Mapping[Model, Assessment]) -> Proposed:
        """The documents are read once, for all the models together."""
        lacking = {model: a for model, a in found.items() if a.lacks_inputs}
        try:
            wants = [Wants(model, self._chart, a, self._zone) for model, a in lacking.items()]
            readers = [each for each in wants if each.inputs]
            reading = self._read(readers) if readers else _Reading([], [], ())
            answers = {each.model: self._answer(each, reading) for each in wants}
        except Exception as error:
            log_fault("reading text", error)
            answers = {model: _failed(assessment) for model, assessment in lacking.items()}
        return Proposed(
            {model: answer for model, (answer, _) in answers.items()},
            {model: offers for model, (_, offers) in answers.items()},
        )

    def _answer(self, wants: Wants, reading: _Reading) -> tuple[Assessment, list[Offer]]:
        try:
            of_events = partial(
                claims_of_events, wants.model, wants.timeline, wants.found, wants.lacking
            )
            claims = [*self._fetching(of_events), *reading.claims]
            answer, offers = propose(wants, claims, partial(self._trial, wants.model))
        except Exception as error:  # One model's failure must not cost another its proposals.
            log_fault("trying proposals", error)
            return _failed(wants.found)
        notes = list(reading.failures) if wants.inputs else []
        if count := len(list(filter(wants.inputs_for, reading.unread))):
            which = "1 report or note" if count == 1 else f"{count} reports or notes"
            notes.append(f"{which} could not be read in full, and may say what is missing.")
        if count := len(list(filter(wants.is_too_vague, reading.vague))):
            which = "1 report or note was" if count == 1 else f"{count} reports or notes were"
            notes.append(f"{which} not read for want of an exact date.")
        return replace(answer, notes=[*answer.notes, *notes]), offers

    def _trial(self, model: Model, entries: Sequence[Entry]) -> Assessment:
        return self._fetching(lambda: self._assess(model, with_entries(self._chart, entries)))

    def _fetching(self, step: Callable[[], T]) -> T:
        """Takes a step that may read a part of the record which the assessment had no use for."""
        while self._seconds_left() > -_SECONDS_TO_WEIGH:
            try:
                return step()
            except Unread as unread:
                if not self._library.fetch(unread.parts):
                    raise
        raise TimeoutError

    def _read(self, wants: Sequence[Wants]) -> _Reading:
        pages, failures = self._library.holdings()
        calendar = max((each.timeline.calendar for each in wants), key=lambda c: c.today)
        held = documents_of(self._chart, pages, calendar)
        documents = _in_windows(wants, held)
        references = dict.fromkeys(r for d in documents[:MOST_DOCUMENTS] for r in _references(d))
        followed = self._library.follow(list(references)[: self._library.most_followed])
        if followed.pages:
            held = documents_of(self._chart, [*pages, *followed.pages], calendar)
            documents = _in_windows(wants, held)

        texts, unread = self._texts(documents[:MOST_DOCUMENTS], followed.files)
        claims, unsearched = self._claims(wants, documents, texts)
        unread |= unsearched
        # A routine panel lists dozens of results that no model reads, and they are no loss.
        unread.update(d.address for d in documents if d.is_of_known_kind and d.unseen_results)
        unread.update(document.address for document in documents[MOST_DOCUMENTS:])
        vague = [d for d in held if d.further_days and _holds_prose(d)]
        return _Reading(claims, [d for d in documents if d.address in unread], failures, vague)

    def _claims(
        self, wants: Sequence[Wants], documents: Sequence[Document], texts: Mapping[str, list[str]]
    ) -> tuple[list[Claim], set[str]]:
        """What the texts say, and the addresses of the documents that there was no time for."""
        unsearched = set()
        claims: list[Claim] = []
        for document in documents:
            inputs = set().union(*(each.inputs_for(document) for each in wants))
            for text in texts[document.address]:
                if self._seconds_left() <= len(text) * _SECONDS_FOR_A_CHARACTER:
                    unsearched.add(document.address)
                    continue
                found = find_mentions(self._chart.terminology, text, inputs, document.title)
                claims += (claim_of(wants[0].model, document, text, m) for m in found)
        return claims, unsearched

    def _texts(
        self, documents: Sequence[Document], downloads: Mapping[str, AttachedFile]
    ) -> tuple[dict[str, list[str]], set[str]]:
        """Each document's texts by its address, and the addresses of those with a part unread."""
        files: list[tuple[str, AttachedFile]] = []
        unread, room = set(), MOST_ATTACHED
        for document in documents:
            for file in _files(document, downloads):
                if file is None or len(file.content) > room:
                    unread.add(document.address)
                else:
                    room -= len(file.content)
                    files.append((document.address, file))
        # Some time is kept for searching the texts, in case a file takes all that it is given.
        converted = self._library.texts([file for _, file in files], self._seconds_left() * 0.8)
        texts: dict[str, list[str]] = defaultdict(list)
        for (address, _), text in zip(files, converted, strict=True):
            if text is None:
                unread.add(address)
            elif text not in texts[address]:
                texts[address].append(text)
        return texts, unread


def _in_windows(wants: Sequence[Wants], documents: Sequence[Document]) -> list[Document]:
    """Those in some input's window, with the likeliest to help first."""
    ranked = []
    for document in documents:
        if distances := [each.distance(document) for each in wants if each.inputs_for(document)]:
            is_panel = bool(document.unseen_results)
            rank = not document.is_of_known_kind, is_panel, min(distances), document.address
            ranked.append((rank, document))
    return [document for _, document in sorted(ranked, key=lambda pair: pair[0])]


def _holds_prose(document: Document) -> bool:
    """An ordinary result whose value is a word, such as `negative`, is no report."""
    is_result = document.address.startswith("Observation/") and not document.is_of_known_kind
    return bool(document.texts or document.attachments) and not is_result


def _failed(found: Assessment) -> tuple[Assessment, list[Offer]]:
    return replace(found, notes=[*found.notes, _FAILED]), []


def _chosen(document: Document) -> Sequence[Attachment]:
    """Leaves out pictures beside text, and the RTF that Epic sends beside the same in HTML."""
    formats = {format_of(attachment.content_type) for attachment in document.attachments}
    wanted = formats - {None, "rtf" if "html" in formats else None}
    return [a for a in document.attachments if not wanted or format_of(a.content_type) in wanted]


def _references(document: Document) -> list[str]:
    readable = (a for a in _chosen(document) if format_of(a.content_type) and not a.data)
    return [*(a.url for a in readable if a.url), *document.unseen_results]


def _files(
    document: Document, downloads: Mapping[str, AttachedFile]
) -> Iterator[AttachedFile | None]:
    """None stands for an attachment that could not be had."""
    yield from (AttachedFile("text/plain", text) for text in document.texts if text.strip())
    for attachment in _chosen(document):
        if attachment.data:
            yield AttachedFile.from_base64(attachment.content_type, attachment.data)
        elif (file := downloads.get(attachment.url or "")) is None:
            yield None
        else:
            # A server that sends the bare content may not say what type it is, or may say wrongly.
            is_typed = (
                format_of(file.content_type) not in (None, "plain") or "=" in file.content_type
            )
            yield (
                file
                if is_typed
                else file._replace(content_type=attachment.content_type or file.content_type)
            )
