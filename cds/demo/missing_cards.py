"""Why a chart has no cards, as far as an EHR can tell.

The service answers an empty list whatever the cause. But an EHR has the record, and whoever
connected it knows whom each model is for and how the site limits cards. Nothing is assessed here,
so where several causes remain, the page names them all and the app says which it is.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from cds.assessment.plans import LAST_DAY_OF_ASKING
from cds.chart.dates import Calendar
from cds.chart.resources import Coding
from cds.demo.chart_view import is_in_error, time_of
from cds.demo.patients import ROLES
from cds.demo.resource_store import each
from cds.fhir.stories import Json
from cds.models.model import Model
from cds.settings import CardLimit


class PossibleCauses(NamedTuple):
    models: list[Model]
    """Those whose diagnosis the record has. With none, no model covers the patient."""
    limits: list[tuple[Model, str]]
    """Those of them whose cards this user may not be shown, and how they are limited."""
    asking_ends: int | None
    """The last day on which a card asks for inputs, if the record is old enough to be past it."""


def possible_causes(
    models: Iterable[Model],
    limits: Mapping[str, CardLimit],
    user: str,
    record: list[Json],
    calendar: Calendar,
) -> PossibleCauses:
    standing = [resource for resource in record if not is_in_error(resource)]
    diagnosed = [model for model in models if _has_a_diagnosis(model, standing)]
    worded = ((m, _limit_on(user, limits[m.id])) for m in diagnosed if m.id in limits)
    times = filter(None, map(time_of, standing))
    has_old_days = any(calendar.today - calendar.days(t)[0] > LAST_DAY_OF_ASKING for t in times)
    # An old day 0 may also be the value of a recent result, or of an entry in the app.
    is_old = has_old_days or any("valueDateTime" in resource for resource in standing)
    asks_late = any(m.definition.population.last_day > LAST_DAY_OF_ASKING for m in diagnosed)
    return PossibleCauses(
        diagnosed,
        [(model, limit) for model, limit in worded if limit],
        LAST_DAY_OF_ASKING if is_old and asks_late else None,
    )


def _has_a_diagnosis(model: Model, record: list[Json]) -> bool:
    """Whether a problem, or a test whose result could be the diagnosis, is one of the model's."""
    population, terminology = model.definition.population, model.terminology
    wanted = {finding.concept for finding in (*population.diagnoses, *population.unconfirmed)}
    for resource in record:
        category = {"Condition": "condition", "Observation": "result"}.get(resource["resourceType"])
        if category is None or not isinstance(code := resource.get("code"), dict):
            continue
        listed = each(code, "coding")
        codings = [Coding(system=str(c.get("system")), code=str(c.get("code"))) for c in listed]
        texts = [str(code.get("text")), *(str(coding.get("display")) for coding in listed)]
        found = terminology.tables[category].find(codings)
        if wanted.intersection(found or terminology.named(category, codings, texts)):
            return True
    return False


def _limit_on(user: str, limit: CardLimit) -> str:
    """The mock gives the service a user's role, but no specialty or encounter to be limited by."""
    roles = [role.rpartition("|")[2].strip() for role in limit.roles]
    if roles and not limit.specialties and ROLES.get(user) not in roles:
        return f"only to these roles: {', '.join(roles)}"
    return "only when they are warnings" if limit.warnings_only else ""
