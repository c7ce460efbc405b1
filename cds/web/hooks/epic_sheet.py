"""The set-up sheet for Epic analysts, who enter by hand what other EHRs read from discovery."""

from collections.abc import Iterator, Sequence

from cds.advice.orders import order_coding
from cds.advice.override_reasons import OVERRIDE_REASONS, OVERRIDE_SYSTEM
from cds.advice.written_resources import TOPIC_SYSTEM
from cds.chart.resource_types import FETCHED_TYPES, TEXT_TYPES
from cds.core.markdown import blocks, bullets, escape, table
from cds.fhir.server_library import report_prefetch
from cds.models.loader import ALL_MODELS, ORDER_REVIEW
from cds.models.model import Model
from cds.settings import Settings
from cds.web.hooks.audiences import viewer_prefetch
from cds.web.hooks.discovery import Service, can_call_every_ehr, prefetch_of, services_of

_EPIC_ORDERS = "urn:com.epic.cdshooks.action.code.system"
_ON_LIMITS = (
    "This site limits cards by user or encounter, so also allow PractitionerRole (read and search) "
    "and Encounter (read). Without them every user gets every card."
)


def epic_sheet(models: Sequence[Model], settings: Settings) -> str:
    """Returns the sheet as Markdown."""
    base = settings.public_url or "https://YOUR-HOST"
    offered = services_of(models)
    services = {ALL_MODELS: offered[ALL_MODELS]} | offered
    return (
        blocks(
            "# Setting up riskhooks in Epic",
            f"For mappings version `{models[0].terminology.version}`. Epic does not read a "
            "service's discovery document, so each item below is entered by hand. This sheet "
            "follows Epic's CDS Hooks documentation and has not been tried on a live system.",
            "## Services",
            f"Enter either `{ALL_MODELS}` or the single models that you want: both would show each "
            "card twice. Give the service's operator the JWT's issuer "
            "and key set URL, and the FHIR base URL. The JWT's audience is the service's URL, "
            "for its feedback too.",
            table(
                ("Service", "URL", "Hook"),
                ((n, _code(f"{base}/cds-services/{n}"), s.hook) for n, s in services.items()),
            ),
            ""
            if settings.public_url
            else "Replace `YOUR-HOST`, or generate the sheet with `--public-url`.",
            "## Authorising the client",
            f"Allow every sub-type of these resource types: {', '.join(FETCHED_TYPES)}. Epic "
            "says when it withholds a sub-type, and a diagnosis could be in it, so until then "
            "**every** chart gets the could-not-read card. `cds doctor --patient ID` names what "
            "is withheld. To accept an omission, add its name to `harmless-omissions`.",
            f"To have missing inputs proposed from text, also allow {', '.join(TEXT_TYPES)}, each "
            "for Labs and for Clinical Notes where Epic offers both. Without them cards still "
            "come, with a note that reports could not be read.",
            _ON_LIMITS if viewer_prefetch(settings, models) else "",
            *_signing(services.get(ORDER_REVIEW)),
            *_smart_app(base),
            "## Topic codes",
            f"Epic remembers overrides against a card's topic. The system is `{TOPIC_SYSTEM}`.",
            table(
                ("Topic code", "Model", "Version"),
                (
                    (_code(m.id.replace("-", "")), escape(m.definition.title), _code(m.version))
                    for m in models
                ),
            ),
            "## Override reasons",
            f"Map each to an acknowledge reason. The system is `{OVERRIDE_SYSTEM}`.",
            table(("Code", "Text"), ((_code(r.code), escape(r.display)) for r in OVERRIDE_REASONS)),
            "## Order codes",
            bullets(
                [
                    "Epic needs its own code for each order. Add a row for each to a CSV in the "
                    "`--mappings` folder: `kind` is `order`, `concept` is the id below, and "
                    f"`system` is `{_EPIC_ORDERS}.preference-list-item` or "
                    f"`{_EPIC_ORDERS}.orderset-item`.",
                    "Epic ignores a suggestion's dose, route and frequency. Set them as the "
                    "item's defaults.",
                    "Leave the service's `selection_behavior` at `any`, which Epic requires.",
                ]
            ),
            table(("Id", "Suggestion", "Model", "System sent", "Code sent"), _orders(models)),
            "## Prefetch",
            _what_prefetch_is_for(settings),
            "Enter each key and query exactly. **A key changes when its codes do**, so generate "
            "this sheet again after an upgrade or a change of mappings or models. The service "
            "ignores a key that it does not know and fetches the data itself, which is slower; if "
            "it cannot, a card says that the record could not be read. Never put an old query "
            "under a new key: results with the new codes would look absent.",
            *(part for service in services.values() for part in _prefetch(service, settings)),
            *_optional_prefetch(models),
        )
        + "\n"
    )


def _code(text: str) -> str:
    """Returns a Markdown code span that is safe in a table's cell."""
    return "`" + text.replace("|", "\\|") + "`"


def _orders(models: Sequence[Model]) -> Iterator[tuple[str, ...]]:
    for model in models:
        for action in model.definition.actions:
            coding = order_coding(model, action)
            sent = _code(coding["system"]), _code(coding["code"])
            yield _code(action.order), escape(action.label), model.id, *sent


def _smart_app(base: str) -> Iterator[str]:
    yield "## The SMART app"
    yield (
        f"Register it with the redirect URI {_code(f'{base}/app/callback')}, and the resource "
        "types above. Give the service's operator its client id."
    )
    launches = (
        ("From a card or a chart", _code(f"{base}/app/launch"), _code("patient/")),
        (
            "A ward list, with no chart",
            _code(f"{base}/app/ward/launch"),
            _code("user/") + ", with List",
        ),
    )
    yield table(("Launch", "URL", "Scopes"), launches)


def _signing(service: Service | None) -> Iterator[str]:
    if service is None:
        return
    yield "## At signing"
    yield bullets(
        [
            f"Enter `{ORDER_REVIEW}` beside your choice above, with the hook `order-sign`. Give "
            "its advisory the trigger for signing orders (23), not for entering them (18).",
            "Allow the client the Unsigned Order APIs for ServiceRequest, MedicationRequest and "
            "Medication. **Without them Epic leaves the drafts out of the call, and no card "
            "comes.** Check by signing one of the orders below for a test patient.",
            "Any other order is answered at once, with no card and no search.",
            "An order is recognised by its code. If yours carry only Epic's own codes, map each "
            "to its id below, in a CSV in the `--mappings` folder, with `code` as the `kind`.",
        ]
    )
    starters = [(m, name) for m in service.plan.models for name in m.definition.started_by]
    rows = ((_code(name), escape(m.concept(name).entry.title), m.id) for m, name in starters)
    yield table(("Id", "Draft order", "Starts"), rows)


def _what_prefetch_is_for(settings: Settings) -> str:
    if not can_call_every_ehr(settings):
        return (
            "No FHIR server is listed, so these queries hold the whole record, and Epic runs them "
            "for every chart. If the service may call your server, generate the sheet with "
            "`--fhir-server`: only a few are needed then."
        )
    if settings.full_prefetch:
        return "`full_prefetch` is set, so Epic runs all of these queries for every chart."
    return (
        "These queries only show whether a patient has a diagnosis that a model covers. For the "
        "few who have, the service fetches the rest, so **each call must carry `fhirServer` and "
        "`fhirAuthorization`**, unless the service has credentials of its own. Delete any other "
        "key that an earlier sheet had you enter: Epic would run its query for every chart."
    )


def _prefetch(service: Service, settings: Settings) -> Iterator[str]:
    yield f"### {service.id}"
    templates = prefetch_of(service, settings)
    if not templates:
        yield "None. The service fetches the record itself, for the few orders that need it."
    # In a table each `|` would be escaped, and an analyst would copy the backslash too.
    for key, query in templates.items():
        yield f"`{key}`\n\n```\n{query}\n```"


def _optional_prefetch(models: Sequence[Model]) -> Iterator[str]:
    for key in report_prefetch(models):
        yield "## Reports"
        yield (
            f"The prefetch key {_code(key)} is needed only if the service may not call your FHIR "
            "server. Otherwise leave it out: Epic would send every patient's reports, where the "
            "service fetches those of a few."
        )
