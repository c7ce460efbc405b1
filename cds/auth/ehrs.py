"""The EHRs in the settings: their FHIR servers, and which credentials a call to one may use."""

from cds.auth.credentials import BackendClient, BackendCredentials, PasswordClient
from cds.fhir.addresses import parse_address
from cds.fhir.client import Client, FhirServer
from cds.fhir.http import Budget
from cds.settings import DEFAULT_EHR, Ehr, Settings


class LinkedEhr:
    """One EHR, with a pool of connections and our own credentials for each of its servers."""

    def __init__(self, name: str, settings: Ehr) -> None:
        self.name = name
        self.settings = settings
        self._servers = {parse_address(url): FhirServer(url) for url in settings.fhir_server}
        self._credentials = {
            server: BackendCredentials(settings, server.connection.base)
            for server in self._servers.values()
            if settings.client_id
        }

    def server(self, url: str | None) -> FhirServer | None:
        """Returns the server at `url`, or None if the settings do not list it for this EHR."""
        return self._servers.get(parse_address(url)) if url else None

    def own_client(self, server: FhirServer, budget: Budget) -> Client:
        """Returns a client that signs in as the service, or an anonymous one if it cannot."""
        if credentials := self._credentials.get(server):
            return BackendClient(server, credentials.token, budget, credentials)
        username, password = self.settings.username, self.settings.password
        if username and password:
            return PasswordClient(server, lambda _: None, budget, username, password)
        return Client(server, lambda _: None, budget)

    def client_for_call(
        self, url: str | None, token: str | None, budget: Budget, *, authenticated: bool
    ) -> Client | str:
        """Returns a client for a hook call, or else the reason why nothing can be fetched.

        `url` and `token` are the call's `fhirServer` and `fhirAuthorization`. `authenticated` says
        whether the caller's JWT was verified.
        """
        server = self.server(url)
        if not url and authenticated and self.settings.signs_in() and len(self._servers) == 1:
            (server,) = self._servers.values()
        if server is None:
            return "its FHIR server is not listed" if url else "the call names no FHIR server"
        # Our credentials reach every patient, so we use them only for a verified caller.
        if token is None and authenticated:
            return self.own_client(server, budget)
        return Client(server, lambda _: token, budget)


class Ehrs:
    """Every EHR in the settings."""

    def __init__(self, settings: Settings) -> None:
        self.by_name = {name: LinkedEhr(name, ehr) for name, ehr in settings.ehrs().items()}
        only = next(iter(self.by_name.values())) if len(self.by_name) == 1 else None
        self._fallback = only or self.by_name.get(DEFAULT_EHR) or LinkedEhr(DEFAULT_EHR, Ehr())

    def owner_of(self, url: str | None) -> LinkedEhr:
        """Returns the EHR that lists this server, for when no verified token names the EHR.

        An unlisted server is taken to belong to the only EHR, or else to the one named `default`.
        """
        return next((ehr for ehr in self.by_name.values() if ehr.server(url)), self._fallback)
