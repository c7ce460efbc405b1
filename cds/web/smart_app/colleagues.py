"""What to call the users who made entries, withdrawals, rejections and overrides."""

import time

import msgspec
from msgspec import Struct

from cds.advice.wording import UNNAMED_USER
from cds.chart.bundles import decoded
from cds.chart.references import relative
from cds.fhir.client import Client, FhirServer
from cds.fhir.http import Budget, FetchError
from cds.models.phrases import quote
from cds.store.audit import Visit
from cds.store.database import Store
from cds.store.user_names import known_user, remember_name
from cds.web.smart_app.app_session import is_clinician
from cds.web.smart_app.banner import NamedPatient

# All times are in seconds.
_PATIENCE = 2  # for all of a page's names together, since it is as useful without them
_NAME_LASTS = 86_400
_ASK_AGAIN_AFTER = 3600
_ASK_FOR_OWN_AFTER = 30


class _PractitionerLink(Struct):
    reference: str = ""
    display: str = ""


class _RoleHolder(Struct):
    practitioner: _PractitionerLink | None = None


# A Practitioner's names have the same form as a Patient's.
_decode_person = msgspec.json.Decoder(NamedPatient).decode
_decode_role = msgspec.json.Decoder(_RoleHolder).decode


class Colleagues:
    """Asks the EHR with this user's token, unless the store has a recent answer."""

    def __init__(self, store: Store, visit: Visit, server: FhirServer, token: str) -> None:
        self._store, self._visit, self._server, self._token = store, visit, server, token
        self._names: dict[str, str] = {}
        self._budget: Budget | None = None

    def of(self, user: str | None) -> str:
        return self._name(user or "") or UNNAMED_USER

    def own(self) -> str | None:
        return self._name(self._visit.user or "") or None

    def _name(self, user: str) -> str:
        if user not in self._names:
            self._names[user] = self._look_up(user) if is_clinician(user) else ""
        return self._names[user]

    def _look_up(self, user: str) -> str:
        keys = self._visit.server_keys
        name, checked = known_user(self._store, keys, user) or ("", 0)
        # A user can often read their own name when a colleague could not.
        retry = _ASK_FOR_OWN_AFTER if user == self._visit.user else _ASK_AGAIN_AFTER
        if time.time() - checked < (_NAME_LASTS if name else retry):
            return name
        try:
            fresh = quote(self._read(user))
        except FetchError:
            fresh = ""
        remember_name(self._store, keys, user, fresh)
        return fresh or name

    def _read(self, user: str) -> str:
        self._budget = self._budget or Budget(_PATIENCE)
        kind, _, user_id = user.partition("/")
        client = Client(self._server, lambda _: self._token, self._budget)
        body = client.read_whole(kind, user_id)
        if kind == "Practitioner":
            person = decoded(_decode_person, body)
            return person.full_name() if person and person.id == user_id else ""
        role = decoded(_decode_role, body)
        link = (role and role.practitioner) or _PractitionerLink()
        holder = relative(link.reference)
        return link.display or (self._name(holder) if holder.startswith("Practitioner/") else "")
