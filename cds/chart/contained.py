"""Resources that live inside another one, such as the results within a panel or a report."""

from dataclasses import replace

from msgspec.structs import asdict

from cds.chart import resources as fhir
from cds.chart.events import is_void, result_time
from cds.chart.pages import Page, contained


def contained_resource(
    holder: fhir.Observation | fhir.Resource, reference: str
) -> fhir.Known | None:
    """What `#id` refers to, if it is sound and of a type that we read."""
    found = (r for r in contained(holder.contained).resources if r.id)
    return next((r for r in found if f"#{str(r.id).lstrip('#')}" == reference), None)


def contained_results(holder: fhir.Observation | fhir.Clinical) -> Page:
    """Its Observations, each completed from the holder where it leaves something unsaid."""
    inside, page = contained(holder.contained), Page("Bundle")
    if is_void(holder):
        return page
    for resource in inside.resources:
        if isinstance(resource, fhir.Observation):
            page.resources.append(_completed(resource, holder))
    for entry in inside.damaged:
        if isinstance(entry.remains, fhir.Observation):
            remains = _completed(entry.remains, holder)
            page.damaged.append(replace(entry, remains=remains))
    return page


def _completed(
    inner: fhir.Observation, holder: fhir.Observation | fhir.Clinical
) -> fhir.Observation:
    result = fhir.ContainedObservation(**asdict(inner), container=fhir.address(holder))
    result.id = (inner.id or "").lstrip("#")
    # Its own `#id` references point into the holder's list.
    result.contained = holder.contained
    result.subject = inner.subject or holder.subject
    if isinstance(holder, fhir.Observation | fhir.DiagnosticReport) and not result_time(inner):
        result.effective_date_time = holder.effective_date_time
        result.effective_period, result.issued = holder.effective_period, holder.issued
    if isinstance(holder, fhir.Observation):
        result.focus = inner.focus or holder.focus
        result.specimen = inner.specimen or holder.specimen
        if not result_time(inner):
            result.effective_instant = holder.effective_instant
    elif isinstance(holder, fhir.DiagnosticReport) and len(holder.specimen) == 1:
        result.specimen = inner.specimen or holder.specimen[0]
    return result
