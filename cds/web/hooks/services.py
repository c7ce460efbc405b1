"""What the CDS services answer: discovery, the hooks, and feedback."""

import logging
from wsgiref.types import WSGIEnvironment

from werkzeug.exceptions import ServiceUnavailable

from cds.chart.references import relative
from cds.core.limits import TooLarge
from cds.core.turns import in_turn
from cds.fhir.client import Client
from cds.fhir.draft_review import started_by_drafts
from cds.fhir.fetch import AssessedRecord
from cds.fhir.http import Budget
from cds.fhir.viewer import VIEWER_KEYS, Viewer, read_viewer
from cds.runtime import Runtime
from cds.settings import DEFAULT_EHR
from cds.store.database import StoreError
from cds.store.issued_cards import respond
from cds.web.bodies import read_body, report_too_large
from cds.web.hooks.answers import STORE_IS_DOWN, Cards, HookAnswers
from cds.web.hooks.calls import read_call, read_feedback
from cds.web.hooks.discovery import Service, discovery_document, services_of
from cds.web.hooks.guard import Sender
from cds.web.monitoring import ServiceMetrics

log = logging.getLogger(__name__)

_USERS_WITHOUT_CARDS = ("Patient/", "RelatedPerson/")
# The cards are ready by then, and are better shown to too many than late.
_SECONDS_FOR_THE_VIEWER = 1


class HookRoutes:
    def __init__(self, runtime: Runtime, metrics: ServiceMetrics) -> None:
        self._runtime = runtime
        self.services = services_of(runtime.site.models.values())
        self.discovery = discovery_document(self.services, runtime.settings)
        self._answers = HookAnswers(runtime, metrics)

    def hook(self, service: Service, environ: WSGIEnvironment, sender: Sender) -> Cards:
        try:
            body = self._body(environ)
            with in_turn():
                return self._assess(service, body, sender)
        except TooLarge as error:
            cause = report_too_large(error)
            return self._answers.not_assessed(service.plan.models, cause, error_text=cause)

    def _body(self, environ: WSGIEnvironment) -> bytes:
        return read_body(environ, self._runtime.settings.deadline)

    def _assess(self, service: Service, body: bytes, sender: Sender) -> Cards:
        call, prefetch, drafts = read_call(body, service.hook)
        if sender.may_be_replayed:
            models = service.plan.models
            if drafts is not None:
                chart = self._runtime.new_chart(call.context.patient_id, drafts)
                models = started_by_drafts(models, chart).models
            return self._answers.not_assessed(models, STORE_IS_DOWN)

        runtime, caller = self._runtime, sender.caller
        if caller:
            ehr, issuer = runtime.ehrs.by_name[caller.ehr], caller.issuer
        else:
            ehr, issuer = runtime.ehrs.owner_of(call.fhir_server), None
        user = relative(call.context.user_id)
        visit = runtime.visit(ehr.name, call.fhir_server, call.context.patient_id, user, issuer)

        def client_for(seconds: float) -> Client | str:
            server, token = call.fhir_server, call.access_token()
            return ehr.client_for_call(server, token, Budget(seconds), authenticated=bool(caller))

        def viewer(needs_user: bool, needs_encounter: bool) -> Viewer:
            encounter = call.context.encounter_id if needs_encounter else None
            client = client_for(min(runtime.settings.deadline, _SECONDS_FOR_THE_VIEWER))
            today = runtime.site.as_of()
            return read_viewer(user if needs_user else None, encounter, prefetch, client, today)

        if user.startswith(_USERS_WITHOUT_CARDS):
            return self._answers.assessed(service.id, call, visit, AssessedRecord(), viewer)
        results = runtime.assess(
            service.plan,
            visit,
            client_for(runtime.settings.deadline),
            {key: raw for key, raw in prefetch.items() if key not in VIEWER_KEYS},
            use_saved=runtime.knows_its_callers,
            reads="reports",
            drafts=drafts,
        )
        return self._answers.assessed(service.id, call, visit.of(results.person), results, viewer)

    def feedback(self, environ: WSGIEnvironment, sender: Sender) -> dict[str, object]:
        if sender.may_be_replayed:
            raise ServiceUnavailable("The token cannot be checked just now.")
        runtime, caller = self._runtime, sender.caller
        responses = read_feedback(self._body(environ))
        if caller:
            ehrs, issuer = [caller.ehr], caller.issuer
        else:
            ehrs, issuer = [*runtime.ehrs.by_name, DEFAULT_EHR], None
        models, may_hide = runtime.site.models, runtime.knows_its_callers
        zone = runtime.settings.timezone
        try:
            respond(runtime.store, ehrs, issuer, responses, models, hide=may_hide, zone=zone)
        except StoreError as error:
            log.error("could not record feedback: %s", error)
            raise ServiceUnavailable("The feedback could not be recorded.") from None
        return {}
