"""The values that clinicians saved, and what is remembered of whose they are.

A correction never deletes an entry: the old one is marked as withdrawn.

Two things are remembered about patients. Their *traits*, such as the birth date, tell them from
someone else with the same id. Their *merges* are kept because an EHR may put the link on only one
of two Patients. A remembered merge only says where to look: the links decide, each time.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Select,
    Text,
    bindparam,
    literal_column,
    select,
    union_all,
)

from cds.chart.entries import Entry, after_retraction
from cds.chart.persons import Person, Traits
from cds.chart.rejected_proposals import RejectedProposal
from cds.store import audit
from cds.store.audit import Visit
from cds.store.card_overrides import NOT_ENDED
from cds.store.database import Store
from cds.store.prepared import Prepared
from cds.store.rejections import decode_rejection
from cds.store.tables import entries, merges, overrides, people, rejections

_BY_AGE = attrgetter("made", "id")
_decode = msgspec.json.Decoder(Entry).decode
_decode_traits = msgspec.json.Decoder(Traits).decode


class EntryConflict(Exception):
    """The patient's entries have changed since they were read."""


class SavedDecisions(NamedTuple):
    """What clinicians have saved about a patient, with all that was withdrawn or undone."""

    entries: list[Entry]
    rejections: list[RejectedProposal]


class Saved(NamedTuple):
    """What is stored under one patient id."""

    decisions: SavedDecisions
    linked: list[str]
    """The ids that were last seen merged into this one, or that it was merged into."""
    traits: Traits | None
    """Who the patient was when last read, if they have entries or rejections."""
    has_overrides: bool
    """Whether any is in force. Few patients have one, so the others need no query for them."""


@cache
def _saved_query(how_many_servers: int) -> Prepared:
    """Builds one query for all of `Saved`, since every hook runs it. Each row names its kind."""
    servers = [bindparam(f"server{n}", type_=Text) for n in range(how_many_servers)]
    patient = bindparam("patient", type_=Text)

    def rows_of(kind: str, value: Column[str], owner: Column[str]) -> Select[str, str]:
        is_theirs = owner.table.c.server.in_(servers) & (owner == patient)
        return select(literal_column(f"'{kind}'"), value).where(is_theirs)

    return Prepared(
        union_all(
            rows_of("entry", entries.c.content, entries.c.patient),
            rows_of("rejection", rejections.c.content, rejections.c.patient),
            rows_of("linked", merges.c.retired, merges.c.patient),
            rows_of("linked", merges.c.patient, merges.c.retired),
            rows_of("traits", people.c.traits, people.c.patient),
            rows_of("override", overrides.c.model, overrides.c.patient).where(NOT_ENDED),
        )
    )


def saved_under(store: Store, servers: Sequence[str], patient: str) -> Saved:
    given = {f"server{n}": server for n, server in enumerate(servers)}
    found, linked, traits, has_overrides = SavedDecisions([], []), [], None, False
    query = _saved_query(len(servers))
    with store.reading() as connection:
        for kind, value in query.rows(
            connection, {**given, "patient": patient, "now": time.time()}
        ):
            if kind == "entry":
                found.entries.append(_decode(value))
            elif kind == "rejection":
                found.rejections.append(decode_rejection(value))
            elif kind == "linked":
                linked.append(value)
            elif kind == "traits":
                traits = _decode_traits(value)
            else:
                has_overrides = True
    return Saved(found, linked, traits, has_overrides)


def saved_decisions(store: Store, servers: Sequence[str], *patients: str) -> SavedDecisions:
    """Returns what is under any of a person's ids, oldest first."""
    found = [saved_under(store, servers, id_).decisions for id_ in patients]
    return SavedDecisions(
        sorted((entry for one in found for entry in one.entries), key=_BY_AGE),
        sorted((rejection for one in found for rejection in one.rejections), key=_BY_AGE),
    )


def saved_entries(store: Store, servers: Sequence[str], *patients: str) -> list[Entry]:
    return saved_decisions(store, servers, *patients).entries


def remember_traits(store: Store, server: str, patient: str, traits: Traits) -> None:
    key, content = {"server": server, "patient": patient}, msgspec.json.encode(traits).decode()
    with store.writing() as connection:
        connection.execute(people.delete().filter_by(**key))
        connection.execute(store.insert_new(people), key | {"traits": content})


def patients_with_entries(store: Store, servers: Sequence[str]) -> set[str]:
    query = select(entries.c.patient).where(entries.c.server.in_(servers))
    with store.reading() as connection:
        return set(connection.scalars(query))


def where_entries_are(store: Store) -> dict[str, dict[str, str]]:
    """Returns `{patient id: {server key: EHR name}}` for every place with entries or rejections."""
    places = (select(t.c.patient, t.c.server, t.c.ehr, t.c.made) for t in (entries, rejections))
    query = union_all(*places).order_by("made")
    found: dict[str, dict[str, str]] = defaultdict(dict)
    with store.reading() as connection, store.without_time_limit(connection):
        for patient, server, ehr, _ in connection.execute(query):
            found[patient][server] = ehr
    return dict(found)


def save_entries(
    store: Store,
    visit: Visit,
    new: Sequence[Entry],
    withdraw: Collection[str] = (),
    *,
    holder: str | None = None,
    expected: Iterable[Entry] | None = None,
    makes_copies: bool = False,
) -> list[Entry]:
    """Saves and withdraws in one transaction; a correction does both. Returns the withdrawn.

    `expected` are all of the patient's entries, as the caller read them. If any has been added or
    withdrawn since, on whichever worker, nothing is changed and `EntryConflict` is raised.

    New entries are filed under `holder`, if it is given. For a merged person, that is the id of
    the record that holds the episode, so the entries stay with it if the merge is undone.
    """
    now = time.time()
    with store.writing(durable=True) as connection:
        store.lock(connection, "entries", visit.server, visit.patient)
        own = select(entries.c.content).where(_own(visit)).order_by(entries.c.made)
        old = {e.id: e for e in map(_decode, connection.scalars(own.with_for_update()))}
        if expected is not None and _standing(expected) != _standing(old.values()):
            raise EntryConflict
        unsaved = [entry for entry in new if entry.id not in old]
        withdrawn = [
            replace(entry, is_replaced=bool(new)).as_withdrawn(
                now, visit.user, may_have_copy=makes_copies
            )
            for entry in old.values()
            if entry.id in withdraw and not entry.withdrawn
        ]
        for entry in withdrawn:
            _update(connection, visit, entry)
        owner = {"ehr": visit.ehr, "server": visit.server, "patient": holder or visit.patient}
        for entry in unsaved:
            row = {"id": entry.id, "made": entry.made, "content": _encode(entry)}
            connection.execute(store.insert_new(entries), owner | row)
        audit.record(connection, visit, "entries", _audit_detail(new, withdrawn))
    return withdrawn


def _standing(saved: Iterable[Entry]) -> dict[str, float | None]:
    return {entry.id: entry.withdrawn for entry in saved}


def _audit_detail(new: Sequence[Entry], withdrawn: Sequence[Entry]) -> dict[str, list[str]]:
    detail = {"saved": [e.id for e in new], "withdrawn": [e.id for e in withdrawn]}
    documents = [address for entry in new for address in entry.documents]
    return detail | {"confirmed_from": documents} if documents else detail


def withdraw_retracted(store: Store, visit: Visit, documents: Collection[str]) -> None:
    """Withdraws the entries that were confirmed from these documents, which have been retracted."""
    with store.writing(durable=True) as connection:
        own = select(entries.c.content).where(_own(visit), entries.c.withdrawn.is_(None))
        for old in map(_decode, connection.scalars(own.with_for_update()).all()):
            if (entry := after_retraction(old, documents, time.time())).withdrawn:
                _update(connection, visit, entry)
                detail = {"withdrawn": [entry.id], "documents": entry.documents}
                audit.record(connection, visit, "document-retracted", detail)


def note_copy(store: Store, visit: Visit, entry_id: str, address: str) -> None:
    """Remembers the address of the Observation that was written to the EHR for an entry."""
    with store.writing(durable=True) as connection:
        if entry := _find(connection, visit, entry_id):
            # Someone may have withdrawn the entry while its copy was on the way.
            is_stale = True if entry.withdrawn else None
            _update(connection, visit, replace(entry, copy=address, has_stale_copy=is_stale))


def note_copy_withdrawn(store: Store, visit: Visit, entry_id: str) -> None:
    with store.writing(durable=True) as connection:
        if entry := _find(connection, visit, entry_id):
            _update(connection, visit, replace(entry, has_stale_copy=False))


def _encode(entry: Entry) -> str:
    return msgspec.json.encode(entry).decode()


def _own(visit: Visit) -> ColumnElement[bool]:
    return entries.c.server.in_(visit.server_keys.all) & entries.c.patient.in_(visit.patients)


def _find(connection: Connection, visit: Visit, entry_id: str) -> Entry | None:
    query = select(entries.c.content).where(_own(visit), entries.c.id == entry_id)
    content = connection.scalar(query.with_for_update())
    return _decode(content) if content else None


def _update(connection: Connection, visit: Visit, entry: Entry) -> None:
    change = entries.update().where(_own(visit), entries.c.id == entry.id)
    connection.execute(change.values(content=_encode(entry), withdrawn=entry.withdrawn))


def remember_merges(store: Store, server: str, person: Person) -> None:
    """Replaces whatever merges were remembered for any of the person's ids."""
    names_them = merges.c.patient.in_(person.ids) | merges.c.retired.in_(person.ids)
    own = merges.delete().where(merges.c.server == server, names_them)
    with store.writing() as connection:
        connection.execute(own)
        if rows := [{"server": server, "patient": person.id, "retired": r} for r in person.retired]:
            connection.execute(store.insert_new(merges), rows)


def last_seen_as(connection: Connection, server: str, patient: str) -> Person:
    """Returns the person whom this id belonged to when their record was last read."""
    replacement = select(merges.c.patient).filter_by(server=server, retired=patient)
    in_use = connection.scalar(replacement) or patient
    retired = connection.scalars(select(merges.c.retired).filter_by(server=server, patient=in_use))
    return Person(in_use, tuple(sorted(retired)))
