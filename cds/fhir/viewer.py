"""Reads who is looking at a chart, and in what kind of encounter, for a site that limits cards.

Nothing here raises. Whatever cannot be read is unknown, and an unknown viewer is shown the card.
"""

import logging
from collections.abc import Mapping
from concurrent.futures import Future
from datetime import date
from typing import NamedTuple, TypeAlias
from urllib.parse import quote

import msgspec
from msgspec import Raw

from cds.chart import resources as fhir
from cds.chart.bundles import decoded
from cds.chart.dates import Calendar, parse_when
from cds.chart.references import relative
from cds.fhir.client import Client
from cds.fhir.http import TOO_LATE, FetchError, Reply

log = logging.getLogger(__name__)

USER_KEY, ROLES_KEY, ENCOUNTER_KEY = "user", "userRoles", "encounter"
USER_TEMPLATES = {
    USER_KEY: "{{context.userId}}",
    ROLES_KEY: "PractitionerRole?practitioner={{userPractitionerId}}",
}
ENCOUNTER_TEMPLATES = {ENCOUNTER_KEY: "Encounter/{{context.encounterId}}"}
VIEWER_KEYS = (USER_KEY, ROLES_KEY, ENCOUNTER_KEY)
_LARGEST_ANSWER = 2**20

Codings: TypeAlias = tuple[fhir.Coding, ...]


class Post(NamedTuple):
    """One of the user's PractitionerRoles. With no codings, that much of it is unknown."""

    roles: Codings = ()
    specialties: Codings = ()


class Viewer(NamedTuple):
    posts: tuple[Post, ...] = (Post(),)
    encounter_class: Codings = ()


class _Entry(fhir.Element):
    resource: "_Answer | None" = None


class _PageLink(fhir.Element):
    relation: str = ""


class _Answer(fhir.Element):
    """A PractitionerRole, an Encounter, or a Bundle of either."""

    resource_type: str = ""
    id: str | None = None
    entry: tuple[_Entry, ...] = ()
    link: tuple[_PageLink, ...] = ()
    total: int = 0
    issue: tuple[fhir.Issue, ...] = ()
    active: bool = True
    period: fhir.Period | None = None
    practitioner: fhir.Reference | None = None
    code: tuple[fhir.CodeableConcept, ...] = ()
    specialty: tuple[fhir.CodeableConcept, ...] = ()
    class_: fhir.Coding | None = msgspec.field(default=None, name="class")

    def all_of(self, resource_type: str) -> list["_Answer"]:
        held = (self, *(entry.resource for entry in self.entry))
        return [each for each in held if each and each.resource_type == resource_type]

    @property
    def is_partial(self) -> bool:
        issues = (issue for outcome in self.all_of("OperationOutcome") for issue in outcome.issue)
        has_more = self.total > len(self.entry) or any(x.relation == "next" for x in self.link)
        return has_more or any(issue.severity != "information" for issue in issues)


_decode = msgspec.json.Decoder(_Answer).decode


def read_viewer(
    user: str | None,
    encounter: str | None,
    prefetch: Mapping[str, Raw],
    client: Client | str,
    today: date,
) -> Viewer:
    """`user` is an address and `encounter` an id. One that is None is not read."""
    kind, _, user_id = (user or "").partition("/")
    paths = {}
    if kind == "PractitionerRole":
        paths[USER_KEY] = f"PractitionerRole/{quote(user_id, safe='')}"
    elif kind == "Practitioner":
        paths[ROLES_KEY] = f"PractitionerRole?practitioner={quote(user_id, safe='')}"
    if encounter:
        paths[ENCOUNTER_KEY] = f"Encounter/{quote(encounter, safe='')}"
    answers = _answers(paths, prefetch, client)
    posts = _posts(answers.get(USER_KEY) or answers.get(ROLES_KEY) or _Answer(), user, today)
    visits = answers.get(ENCOUNTER_KEY, _Answer()).all_of("Encounter")
    return Viewer(posts, tuple(v.class_ for v in visits if v.id == encounter and v.class_))


def _posts(answer: _Answer, user: str | None, today: date) -> tuple[Post, ...]:
    """A server that ignores the search's parameter sends other people's roles too."""
    calendar = Calendar(today, None)

    def is_held(role: _Answer) -> bool:
        if user == f"PractitionerRole/{role.id}":
            return True
        holder = role.practitioner and relative(role.practitioner.reference or "")
        ended = role.period and parse_when(role.period.end)
        is_over = ended and calendar.days(ended)[1] < calendar.today
        return holder == user and role.active and not is_over

    held = filter(is_held, answer.all_of("PractitionerRole"))
    posts = [Post(_codings(role.code), _codings(role.specialty)) for role in held]
    return (*posts, Post()) if answer.is_partial or not posts else tuple(posts)


def _codings(concepts: tuple[fhir.CodeableConcept, ...]) -> Codings:
    return tuple(coding for concept in concepts for coding in concept.coding)


def _answers(
    paths: Mapping[str, str], prefetch: Mapping[str, Raw], client: Client | str
) -> dict[str, _Answer]:
    """By key, those that could be had. All that was not prefetched is fetched at once."""
    sent: dict[str, bytes | Raw] = {key: prefetch[key] for key in paths if key in prefetch}
    wanted = {key: path for key, path in paths.items() if key not in sent}
    if wanted and isinstance(client, Client):
        submit = client.server.pool.submit
        futures = {key: submit(client.send, "GET", path) for key, path in wanted.items()}
        for key, future in futures.items():
            try:
                sent[key] = _body(future, client)
            except FetchError as error:
                log.warning("could not read the %s, so its cards are not limited: %s", key, error)
        client.budget.end()
    answers = {
        key: decoded(_decode, raw) for key, raw in sent.items() if len(raw) <= _LARGEST_ANSWER
    }
    return {key: answer for key, answer in answers.items() if answer}


def _body(future: Future[Reply], client: Client) -> bytes:
    try:
        return future.result(0 if future.done() else client.budget.seconds_left()).body
    except TimeoutError:
        raise FetchError(TOO_LATE) from None
    finally:
        future.cancel()
