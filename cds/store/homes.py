"""Says under which key the store files a patient's rows.

A patient id means something only on the FHIR server that gave it out, so rows are filed under that
server's address. The EHR's name, which an operator may change, is used only where no listed server
is known:

    https://ehr.example/fhir         a listed server
    main https://ehr.example/other   a server that a call from the EHR `main` named, but is unlisted
    main                             no server was named, or the row is from before revision 0006
    main *                           such an old row, of an EHR that lists several servers
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from cds.fhir.addresses import parse_address
from cds.settings import DEFAULT_EHR, Ehr

_LONGEST_ADDRESS = 512
_UNKNOWN_SERVER = "?"
_SEVERAL_SERVERS = "*"


class Home(NamedTuple):
    """Where one server's rows are."""

    key: str
    """New rows are filed under this."""
    former: tuple[str, ...] = ()
    """Other keys under which this server's rows may have been filed."""
    doubtful: tuple[str, ...] = ()
    """Keys that may or may not be this server's. Their rows are never applied."""

    @property
    def keys(self) -> tuple[str, ...]:
        return *self.former, self.key


def server_key(url: str) -> str:
    """One spelling for each address: `HTTPS://ehr.example:443/r4/` is `https://ehr.example/r4`."""
    address = parse_address(url)
    key = address.origin + address.path if address else _UNKNOWN_SERVER
    return key if key.isprintable() and len(key.encode()) <= _LONGEST_ADDRESS else _UNKNOWN_SERVER


def of_several(name: str) -> str:
    """The key for a name's rows once it is known that they may be of any of several servers."""
    return f"{name} {_SEVERAL_SERVERS}"


def is_name(key: str) -> bool:
    """Whether the key is only an EHR's name, which does not say which server was meant."""
    return "://" not in key and key.partition(" ")[2] in ("", _SEVERAL_SERVERS)


class _OneEhr:
    def __init__(
        self, name: str, ehr: Ehr, is_only_ehr: bool, in_use: Collection[str] | None
    ) -> None:
        """Former keys that are not `in_use` are left out, to save looking. None leaves none out."""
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

    def home(self, address: str | None) -> Home:
        first = self.servers[0]
        if address in (first, *self.aliases) or (address is None and len(self.servers) == 1):
            addresses = [first, *self.aliases]
            former = [*self.aliases, *self._named_keys(self._first_servers_names, addresses)]
            return Home(first, _other_than(first, former))
        if address in self.servers:
            return Home(address, _other_than(address, self._named_keys([], [address])))
        address = address or _UNKNOWN_SERVER
        key = f"{self.name} {address}"
        if self.lists_a_server:
            return Home(key, _other_than(key, self._named_keys([], [address])))
        return Home(key, _other_than(key, [self.name, *self._named_keys(self.names, [address])]))

    def _named_keys(self, bare_names: list[str], addresses: list[str]) -> list[str]:
        unlisted = [f"{name} {address}" for name in self.names for address in addresses]
        keys = [*bare_names, *unlisted]
        return keys if self._in_use is None else [key for key in keys if key in self._in_use]

    def owns(self, key: str) -> bool:
        is_unlisted_server = not is_name(key) and key.partition(" ")[0] in self.names
        return is_unlisted_server or any(key in self.home(server).keys for server in self.servers)


def _other_than(key: str, keys: Iterable[str]) -> tuple[str, ...]:
    return tuple(other for other in dict.fromkeys(keys) if other != key)


class Homes:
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
        self._ehrs = {name: _OneEhr(name, e, len(ehrs) == 1, in_use) for name, e in ehrs.items()}
        self.stranded = tuple(
            key
            for key in sorted(stored)
            if (self._knows_every_server or is_name(key))
            and not any(ehr.owns(key) for ehr in self._ehrs.values())
        )
        """The stored keys that no EHR of these settings reads."""

    def of(self, ehr: str, url: str | None) -> Home:
        """The home of the patients on the server that one of this EHR's calls names."""
        own = self._ehrs.get(ehr) or _OneEhr(ehr, Ehr(), False, ())
        home = own.home(server_key(url) if url else None)
        # Two addresses that one EHR uses may be one server, which the site has not said.
        siblings = own.servers if own.lists_a_server and self._knows_every_server else []
        doubtful = _other_than(home.key, [*siblings, *self.stranded, *self._yet_to_strand(own)])
        doubtful = tuple(key for key in doubtful if key not in home.former)
        return Home(home.key, home.former, doubtful) if doubtful else home

    def _yet_to_strand(self, ehr: _OneEhr) -> list[str]:
        """`serve` marks a name's rows when it starts, which may be after these keys were read."""
        names = ehr.names if self._is_partial else self.unplaced_names()
        return list(map(of_several, names))

    def of_each_server(self, ehr: str) -> list[Home]:
        own = self._ehrs.get(ehr)
        return [own.home(server) for server in own.servers] if own else []

    def unplaced_names(self) -> list[str]:
        """The stranded bare names of the EHRs that list several servers."""
        names = (name for ehr in self._ehrs.values() for name in ehr.unplaced_names)
        return [name for name in names if name in self.stranded]

    def keys_of(self, url: str) -> set[str]:
        """Every key of the server at this address, whichever EHR lists it."""
        address = server_key(url)
        listing = (e for e in self._ehrs.values() if address in (*e.servers, *e.aliases))
        return {address, *(key for ehr in listing for key in ehr.home(address).keys)}


def advice_on(stranded_key: str) -> str:
    """What to tell an operator."""
    name_or_address = stranded_key.partition(" ")[0]
    return (
        f"the store holds rows under '{stranded_key}', which is no listed server, so they are not "
        f'applied. If they are of the first server of an EHR, add "{name_or_address}" '
        "to that EHR's also_known_as"
    )
