"""Says under which key the store files a patient's rows, and moves rows when that key changes.

A patient id means something only on the FHIR server that gave it out, so rows are filed under that
server's address. The EHR's name, which an operator may change, is used only where no listed server
is known:

    https://ehr.example/fhir         a listed server
    main https://ehr.example/other   a server that a call from the EHR `main` named, but is unlisted
    main                             no server was named, or the row is from before revision 0006
    main *                           such an old row, of an EHR that lists several servers

The last two kinds are *bare names*. A stored key that no EHR in the settings reads is *unclaimed*.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, Table, exists, select, union

from cds.fhir.addresses import parse_address
from cds.settings import DEFAULT_EHR, Ehr
from cds.store.database import Store
from cds.store.tables import (
    cards,
    entries,
    highs,
    merges,
    outbox,
    overrides,
    people,
    rejections,
    watched,
    watches,
)

_LONGEST_ADDRESS = 512
_UNKNOWN_SERVER = "?"
_SEVERAL_SERVERS = "*"


class ServerKeys(NamedTuple):
    """The keys under which one FHIR server's rows are filed."""

    key: str
    """New rows are filed under this."""
    former: tuple[str, ...] = ()
    """Other keys under which this server's rows may have been filed."""
    doubtful: tuple[str, ...] = ()
    """Keys that may or may not be this server's. Their rows are never applied."""

    @property
    def all(self) -> tuple[str, ...]:
        """The keys to read from."""
        return *self.former, self.key


def server_key(url: str) -> str:
    """Spells an address one way: `HTTPS://ehr.example:443/r4/` is `https://ehr.example/r4`."""
    address = parse_address(url)
    key = address.origin + address.path if address else _UNKNOWN_SERVER
    return key if key.isprintable() and len(key.encode()) <= _LONGEST_ADDRESS else _UNKNOWN_SERVER


def of_several(name: str) -> str:
    """Returns the key for rows under an EHR's name that may be from any of its several servers."""
    return f"{name} {_SEVERAL_SERVERS}"


def is_name(key: str) -> bool:
    """Whether the key is only an EHR's name, which does not say which server was meant."""
    return "://" not in key and key.partition(" ")[2] in ("", _SEVERAL_SERVERS)


class _EhrKeys:
    """The servers, other addresses and names of one EHR, and the keys that follow from them."""

    def __init__(
        self, name: str, ehr: Ehr, is_only_ehr: bool, in_use: Collection[str] | None
    ) -> None:
        """If `in_use` is given, former keys that are not in it are left out, to save queries."""
        self.name, self._in_use = name, in_use
        self.aliases = [server_key(url) for url in ehr.also_known_as if not is_name(url)]
        first, *others = [server_key(url) for url in ehr.fhir_server] or [name]
        self.servers = list(dict.fromkeys([first, *(s for s in others if s not in self.aliases)]))
        self.lists_a_server = bool(ehr.fhir_server)
        declared = [former for former in ehr.also_known_as if is_name(former)]
        # Flags that were moved into a table of the settings file still describe the same EHR.
        own = [name, DEFAULT_EHR] if is_only_ehr else [name]
        self.names = list(dict.fromkeys([*own, *declared]))
        # With several servers, only the site can say which of them a bare name meant.
        placed = self.names if len(self.servers) == 1 else declared
        self._first_servers_names = [*placed, *map(of_several, declared)]
        self.unplaced_names = [name for name in self.names if name not in placed]

    def keys_at(self, address: str | None) -> ServerKeys:
        """Returns the keys of a server that a call names. None means that it named no server."""
        first = self.servers[0]
        # `also_known_as` and bare names can only ever mean the EHR's first server.
        if address in (first, *self.aliases) or (address is None and len(self.servers) == 1):
            addresses = [first, *self.aliases]
            former = [*self.aliases, *self._named_keys(self._first_servers_names, addresses)]
            return ServerKeys(first, _other_than(first, former))
        if address in self.servers:
            return ServerKeys(address, _other_than(address, self._named_keys([], [address])))
        # An unlisted server's key includes the EHR's name, so no other EHR can reach its rows.
        address = address or _UNKNOWN_SERVER
        key = f"{self.name} {address}"
        if self.lists_a_server:
            return ServerKeys(key, _other_than(key, self._named_keys([], [address])))
        former = [self.name, *self._named_keys(self.names, [address])]
        return ServerKeys(key, _other_than(key, former))

    def _named_keys(self, bare_names: list[str], addresses: list[str]) -> list[str]:
        unlisted = [f"{name} {address}" for name in self.names for address in addresses]
        keys = [*bare_names, *unlisted]
        return keys if self._in_use is None else [key for key in keys if key in self._in_use]

    def owns(self, key: str) -> bool:
        is_unlisted_server = not is_name(key) and key.partition(" ")[0] in self.names
        return is_unlisted_server or any(key in self.keys_at(server).all for server in self.servers)


def _other_than(key: str, keys: Iterable[str]) -> tuple[str, ...]:
    return tuple(other for other in dict.fromkeys(keys) if other != key)


class KeyDirectory:
    """Finds the keys of any server that the settings list or that a call names."""

    def __init__(
        self, ehrs: Mapping[str, Ehr], stored: Collection[str], *, is_partial: bool = False
    ) -> None:
        """`stored` are the keys in the store.

        `is_partial` says that the service which shares the store may list other servers than
        `ehrs` do. That is so for a watcher, which is often told of just one.
        """
        self._is_partial = is_partial
        self._knows_every_server = not is_partial and any(e.fhir_server for e in ehrs.values())
        # A service that lists no server may begin to file rows under a name at any time.
        in_use = None if is_partial else stored
        self._ehrs = {name: _EhrKeys(name, e, len(ehrs) == 1, in_use) for name, e in ehrs.items()}
        self.unclaimed = tuple(
            key
            for key in sorted(stored)
            if (self._knows_every_server or is_name(key))
            and not any(ehr.owns(key) for ehr in self._ehrs.values())
        )
        """The stored keys that no EHR of these settings reads."""

    def of(self, ehr: str, url: str | None) -> ServerKeys:
        """Returns the keys of the server at `url`, which one of this EHR's calls named."""
        own = self._ehrs.get(ehr) or _EhrKeys(ehr, Ehr(), False, ())
        keys = own.keys_at(server_key(url) if url else None)
        # Two addresses that one EHR uses may be one server, which the site has not said.
        siblings = own.servers if own.lists_a_server and self._knows_every_server else []
        doubtful = _other_than(keys.key, [*siblings, *self.unclaimed, *self._soon_unclaimed(own)])
        doubtful = tuple(key for key in doubtful if key not in keys.former)
        return keys._replace(doubtful=doubtful) if doubtful else keys

    def _soon_unclaimed(self, ehr: _EhrKeys) -> list[str]:
        """Returns the `NAME *` keys that `serve` may yet create, since it may start after us."""
        names = ehr.names if self._is_partial else self.unplaced_names()
        return list(map(of_several, names))

    def of_each_server(self, ehr: str) -> list[ServerKeys]:
        own = self._ehrs.get(ehr)
        return [own.keys_at(server) for server in own.servers] if own else []

    def unplaced_names(self) -> list[str]:
        """Returns the unclaimed bare names of the EHRs that list several servers."""
        names = (name for ehr in self._ehrs.values() for name in ehr.unplaced_names)
        return [name for name in names if name in self.unclaimed]

    def keys_of(self, url: str) -> set[str]:
        """Returns every key of the server at this address, whichever EHR lists it."""
        address = server_key(url)
        listing = (e for e in self._ehrs.values() if address in (*e.servers, *e.aliases))
        return {address, *(key for ehr in listing for key in ehr.keys_at(address).all)}


def advice_on(unclaimed_key: str) -> str:
    """Tells an operator what to do about the rows under an unclaimed key."""
    name_or_address = unclaimed_key.partition(" ")[0]
    return (
        f"the store holds rows under '{unclaimed_key}', which is no listed server, so they are not "
        f'applied. If they are of the first server of an EHR, add "{name_or_address}" '
        "to that EHR's also_known_as"
    )


WATCHERS_TABLES = (watches, watched, highs, outbox)
SERVICES_TABLES = (entries, rejections, overrides, cards, merges, people)


def stored_keys(store: Store) -> set[str]:
    """Returns the server keys of all the rows that can still change a card or an alert."""
    undelivered = select(outbox.c.server).where(outbox.c.delivered.is_(None))
    tables = entries, rejections, overrides, merges, watches, highs
    others = (select(table.c.server) for table in tables)
    with store.reading() as connection, store.without_time_limit(connection):
        return set(connection.scalars(union(undelivered, *others)))


def refile(store: Store, key: str, former: Sequence[str], tables: Sequence[Table]) -> None:
    """Moves rows to a server's own key, where they are safe from any later change of name."""
    with store.writing(durable=True) as connection, store.without_time_limit(connection):
        store.lock(connection, "refiling")
        for old in former:
            if highs in tables:
                _join_alerts(connection, old, key)
            for table in tables:
                _move(connection, table, old, key)


def _move(connection: Connection, table: Table, old: str, new: str) -> None:
    if table.c.server.primary_key:
        # Where both keys have the same row, the one under the new key is the later.
        later = table.alias()
        same = [later.c[c.name] == c for c in table.primary_key if c.name != "server"]
        is_repeated = exists().where(later.c.server == new, *same)
        connection.execute(table.delete().where(table.c.server == old, is_repeated))
    connection.execute(table.update().where(table.c.server == old).values(server=new))


def _join_alerts(connection: Connection, old: str, new: str) -> None:
    """A patient who was alerted on under both keys keeps both alerts. Each row is a JSON list."""
    for row in connection.execute(select(highs).filter_by(server=old)).all():
        key = {"server": new, "patient": row.patient, "model": row.model}
        if later := connection.execute(select(highs).filter_by(**key)).first():
            both = f"{later.content.removesuffix(']')},{row.content.removeprefix('[')}"
            joined = {"content": both, "open_until": max(later.open_until, row.open_until)}
            connection.execute(highs.update().filter_by(**key).values(joined))
