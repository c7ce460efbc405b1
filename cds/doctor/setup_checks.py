"""Checks a site's models, store and keys, and then each of its FHIR servers."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from sqlalchemy import URL

from cds.advice.orders import check_orders
from cds.auth.ehrs import LinkedEhr
from cds.auth.jwks import KeySet
from cds.core.errors import UserError
from cds.doctor.check_results import CheckResult, check
from cds.doctor.server_checks import check_server
from cds.models.loader import ALL_MODELS, ORDER_REVIEW, shadowing_copies
from cds.runtime import check_silent
from cds.settings import Ehr, Settings
from cds.site import Site
from cds.store.database import NoStore, required_store, store_url
from cds.store.outbox import backlog
from cds.store.server_keys import KeyDirectory, advice_on, is_name, stored_keys
from cds.web.hooks.audiences import Audiences
from cds.web.hooks.discovery import discovery_document, prefetch_of, services_of


def examine(settings: Settings) -> Iterator[CheckResult]:
    """Runs every check. One that fails does not stop the rest, so one run shows every failure."""
    site, fix = None, "Correct that file or setting."
    try:
        site = Site(settings)
    except UserError as error:
        yield CheckResult("models", str(error), fix)
    else:
        yield check("models", partial(_models, settings, site), fix)
        for warning in shadowing_copies(site.models.values()):
            yield CheckResult("models", warning, is_advice=True)
        yield check("services", partial(_services, settings, site), fix)
    yield check("callers", partial(_callers, settings), "Change those settings.")
    fix = "Check --database, that its server is up, and that this user may write to it."
    yield check("store", partial(_store, settings), fix)
    yield from _unclaimed_rows(settings)
    if any(ehr.trust or ehr.signs_in() for ehr in settings.ehrs().values()):
        yield check("timezone", partial(_timezone, settings), "Add that setting.")
    if settings.as_of:
        fix = "Remove as_of, which is for tests."
        yield CheckResult("clock", f"fixed at {settings.as_of}", fix)
    for name, ehr in settings.ehrs().items():
        yield from _ehr(name, ehr, settings, site)


def _models(settings: Settings, site: Site) -> str:
    check_silent(settings, site)
    check_orders(site.models.values())
    return f"{', '.join(site.models)}; mappings {site.terminology.version}"


def _services(settings: Settings, site: Site) -> str:
    models = site.models.values()
    services = services_of(models)
    discovery_document(services, settings)
    queries = len(prefetch_of(services[ALL_MODELS], settings))
    Audiences(settings, models)
    at_signing = ", ".join(model.id for model in models if model.definition.started_by)
    limited = f"; cards are limited for {', '.join(settings.show)}" if settings.show else ""
    return (
        f"{ALL_MODELS} asks the EHR for {queries} prefetch queries; "
        f"{ORDER_REVIEW} answers for {at_signing or 'no model'}{limited}"
    )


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


def _unclaimed_rows(settings: Settings) -> Iterator[CheckResult]:
    """Tells of stored rows that no EHR in the settings reads.

    Those of a server are only a note, since it may have been dropped on purpose. Those under an
    EHR's bare name are a failure, since they belong to some server that is still in use.
    """
    with suppress(UserError), closing(required_store(settings)) as store:
        for key in KeyDirectory(settings.ehrs(), stored_keys(store)).unclaimed:
            fix = "The manual's page on feedback says whose rows they are."
            yield CheckResult("store", advice_on(key), fix, is_advice=not is_name(key))


def _store_to_come(url: URL) -> str:
    """Checks that a store which does not exist yet could be created."""
    if url.get_backend_name() == "sqlite":
        path = Path(url.database or "").absolute()
        folder = next(parent for parent in path.parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            raise UserError(f"{path} cannot be created: {folder} is not a writable folder")
    return f"there is none at {url.database}, so an empty one will be created by `cds serve`"


def _ehr(name: str, ehr: Ehr, settings: Settings, site: Site | None) -> Iterator[CheckResult]:
    for issuer, source in ehr.trust.items():
        fix = "Give the issuer's JWKS, as a URL that this machine can reach or as a file."
        yield check(f"{name}: keys of {issuer}", partial(_keys, ehr, source), fix)
    try:
        linked = LinkedEhr(name, ehr)
    except UserError as error:
        yield CheckResult(f"{name}: our key", str(error), "Check client_key and client_key_id.")
        return
    if not ehr.fhir_server:
        yield CheckResult(f"{name}: FHIR", "no server is listed, so only prefetch is read")
    for server in filter(None, map(linked.server, ehr.fhir_server)):
        for result in check_server(linked, server, settings, site):
            yield result._replace(subject=f"{name}: {result.subject}")


def _keys(ehr: Ehr, source: str) -> str:
    if not (found := KeySet(ehr, source).read()):
        raise UserError("there is no RSA or EC signing key with a kid")
    return ", ".join(map(str, found))
