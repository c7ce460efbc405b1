"""Checks a site's set-up. Each check says what it found and, if that is a fault, what to fix."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from sqlalchemy import URL

from cds.advice.orders import check_orders
from cds.auth.ehrs import LinkedEhr
from cds.auth.jwks import KeySet
from cds.checks.findings import Finding, check
from cds.checks.server import check_server
from cds.core.errors import UserError
from cds.runtime import check_silent
from cds.settings import Ehr, Settings
from cds.site import Site
from cds.store.database import NoStore, required_store, store_url
from cds.store.outbox import backlog
from cds.store.server_keys import KeyDirectory, advice_on, is_name, stored_keys


def examine(settings: Settings) -> Iterator[Finding]:
    sites: list[Site] = []

    def load() -> str:
        sites.append(Site(settings))
        check_silent(settings, sites[0])
        check_orders(sites[0].models.values())
        return f"{', '.join(sites[0].models)}; mappings {sites[0].terminology.version}"

    yield check("models", load, "Correct that file or setting.")
    yield check("callers", partial(_callers, settings), "Change those settings.")
    fix = "Check --database, that its server is up, and that this user may write to it."
    yield check("store", partial(_store, settings), fix)
    yield from _stranded_rows(settings)
    if any(ehr.trust or ehr.signs_in() for ehr in settings.ehrs().values()):
        yield check("timezone", partial(_timezone, settings), "Add that setting.")
    if settings.as_of:
        yield Finding("clock", f"fixed at {settings.as_of}", "Remove as_of, which is for tests.")
    for name, ehr in settings.ehrs().items():
        yield from _ehr(name, ehr, settings, sites[0] if sites else None)


def _callers(settings: Settings) -> str:
    settings.check_authentication()
    return "not authenticated" if settings.no_auth else f"tokens for {settings.public_url}"


def _timezone(settings: Settings) -> str:
    settings.require_timezone()
    return f"days are counted in {settings.timezone}"


def _store(settings: Settings) -> str:
    try:
        store = required_store(settings)
    except NoStore:
        return _store_to_come(store_url(settings))
    with closing(store):
        store.ping()
        return f"{store.name} is writable; {backlog(store).messages} alerts are undelivered"


def _stranded_rows(settings: Settings) -> Iterator[Finding]:
    """A server may have been dropped on purpose, but rows under a bare name are someone's."""
    with suppress(UserError), closing(required_store(settings)) as store:
        for key in KeyDirectory(settings.ehrs(), stored_keys(store)).unclaimed:
            fix = "The manual's page on feedback says whose rows they are."
            yield Finding("store", advice_on(key), fix, is_advice=not is_name(key))


def _store_to_come(url: URL) -> str:
    if url.get_backend_name() == "sqlite":
        path = Path(url.database or "").absolute()
        folder = next(parent for parent in path.parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            raise UserError(f"{path} cannot be created: {folder} is not a writable folder")
    return f"there is none at {url.database}, so an empty one will be created by `cds serve`"


def _ehr(name: str, ehr: Ehr, settings: Settings, site: Site | None) -> Iterator[Finding]:
    for issuer, source in ehr.trust.items():
        fix = "Give the issuer's JWKS, as a URL that this machine can reach or as a file."
        yield check(f"{name}: keys of {issuer}", partial(_keys, ehr, source), fix)
    try:
        linked = LinkedEhr(name, ehr)
    except UserError as error:
        yield Finding(f"{name}: our key", str(error), "Check client_key and client_key_id.")
        return
    if not ehr.fhir_server:
        yield Finding(f"{name}: FHIR", "no server is listed, so only prefetch is read")
    for server in filter(None, map(linked.server, ehr.fhir_server)):
        for finding in check_server(linked, server, settings, site):
            yield finding._replace(subject=f"{name}: {finding.subject}")


def _keys(ehr: Ehr, source: str) -> str:
    if not (found := KeySet(ehr, source).read()):
        raise UserError("there is no RSA or EC signing key with a kid")
    return ", ".join(map(str, found))
