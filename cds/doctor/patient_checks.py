"""Checks that a test patient's record can be read whole, and fits the site's time zone."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from cds.chart.bundles import Page
from cds.chart.chart import Chart
from cds.chart.documents import attachments_of, with_notes
from cds.chart.readers import result_time
from cds.chart.resource_types import as_event, concepts_in
from cds.chart.resources import Clinical, Known, Observation
from cds.chart.searchsets import count_matches, gaps_in_search
from cds.core.allowance import one_allowance
from cds.doctor.check_results import CheckResult
from cds.doctor.search_comparison import Comparison, Discrepancy
from cds.fhir.answer_checks import AnotherPatient, check_subjects
from cds.fhir.client import Client
from cds.fhir.http import FetchError
from cds.fhir.search_forms import TypeAbsent, search_patient
from cds.fhir.searches import Plan, Search
from cds.fhir.server_library import NOTES, REPORTS, is_binary_url, report_prefetch


def check_patient(
    new_client: Callable[[], Client], plan: Plan, patient_id: str, zone: ZoneInfo | None
) -> Iterator[CheckResult]:
    # All the answers are kept for comparing, so they share one call's memory.
    with one_allowance():
        yield from _check_searches(new_client, plan, patient_id, zone)
    for search in (REPORTS, NOTES) if report_prefetch(plan.models) else ():
        with one_allowance():
            yield _check_text(new_client(), search, patient_id)


def _check_searches(
    new_client: Callable[[], Client], plan: Plan, patient_id: str, zone: ZoneInfo | None
) -> Iterator[CheckResult]:
    by_type: dict[str, list[Search]] = {}
    for search in plan.searches.values():
        by_type.setdefault(search.resource_type, []).append(search)
    record: list[Known] = []
    for kind, searches in by_type.items():
        try:
            answers = [_search(new_client(), plan, search, patient_id) for search in searches]
        except TypeAbsent as absent:
            yield absent_type_advice(kind, str(absent), plan)
            continue
        yield from (result for result, _ in answers)
        if kind == "Patient":
            continue
        has_failed = any(pages is None for _, pages in answers)
        usual = None if has_failed else [page for _, pages in answers for page in pages or ()]
        comparison = Comparison(new_client(), plan, kind, patient_id, usual)
        yield from _compared(comparison, kind, has_failed=has_failed)
        record += comparison.seen.values()
    if zone:
        yield _offsets(record, zone)


def _check_text(client: Client, search: Search, patient_id: str) -> CheckResult:
    """Searches for reports or notes, and reads the first Binary that one of them points to."""
    kind = search.resource_type
    try:
        pages = search_patient(client, search, patient_id)
        found = f"{count_matches(pages, kind)} found"
        resources = (resource for page in pages for resource in with_notes(page).resources)
        urls = (file.url for resource in resources for file in attachments_of(resource))
        if url := next((url for url in urls if url and is_binary_url(url)), None):
            kind = "Binary"
            client.send("GET", url)
            found += ", and an attachment can be read"
    except FetchError as error:
        return text_advice(kind, str(error))
    return CheckResult(search.resource_type, found)


def text_advice(kind: str, text: str) -> CheckResult:
    advice = f"No tier rests on it. To have inputs proposed from text, let clients read {kind}."
    return CheckResult(kind, text, advice, is_advice=True)


def absent_type_advice(kind: str, text: str, plan: Plan) -> CheckResult:
    """Says which models are weakened by the server's lack of a resource type."""
    concepts = concepts_in(plan.terminology, kind)
    weakened = [model.id for model in plan.models if not concepts.isdisjoint(model.tier_concepts)]
    advice = "Cards will say so, and no tier rests on it."
    if weakened:
        advice = (
            f"Cards will say so. These models cannot give a firm tier here, and may miss patients: "
            f"{', '.join(weakened)}. To turn them off, list them under disable."
        )
    return CheckResult(kind, text, advice, is_advice=True)


def _search(
    client: Client, plan: Plan, search: Search, patient_id: str
) -> tuple[CheckResult, list[Page] | None]:
    """Makes one of the service's own searches. Returns its pages too, unless it failed."""
    kind, terminology = search.resource_type, plan.terminology
    fix = f"Let this client read every kind of {kind}."
    try:
        pages = search_patient(client, search, patient_id)
        if check_subjects(pages, kind, Chart(terminology, patient_id), []):
            raise AnotherPatient("the answer also holds another patient's resources")
    except TypeAbsent:
        raise
    except AnotherPatient as error:
        fix = "The server must filter by patient. If this patient was merged, try another."
        return CheckResult(search.key, str(error), fix), None
    except FetchError as error:
        if kind == "Patient":
            fix = "Give --patient the FHIR id of a patient whom this client may read."
        return CheckResult(search.key, str(error), fix), None
    gaps = [gap for page in pages for gap in gaps_in_search(page, terminology)]
    if not gaps:
        return CheckResult(search.key, f"{count_matches(pages, kind)} found"), pages
    if any(page.search_gaps for page in pages):
        fix = f"Cards will show this gap until the server answers a plain search of {kind} in full."
    return CheckResult(search.key, " ".join(dict.fromkeys(map(str, gaps))), fix), pages


def _compared(comparison: Comparison, kind: str, *, has_failed: bool) -> Iterator[CheckResult]:
    subject = f"{kind} search forms"
    try:
        discrepancies = comparison.run()
    except FetchError as error:
        if not has_failed:
            fix = (
                "Run this again. If it lasts, the server's plain search or its paging is at fault."
            )
            yield CheckResult(subject, f"by patient alone, {error}", fix)
        return
    yield from (CheckResult(subject, found.text, _remedy(found)) for found in discrepancies)
    if discrepancies or has_failed:
        return
    if len(comparison.seen) > 1:
        yield CheckResult(subject, f"they agree on {len(comparison.seen)} resources")
    elif kind == "Observation":
        advice = "Run this again with a patient who has several laboratory results."
        yield CheckResult(subject, "there are too few to compare", advice, is_advice=True)


def _remedy(found: Discrepancy) -> str:
    if found.parameter is None:
        return "No setting makes up for this: the server must give a total or a next link."
    return (
        f'In a .toml file in your --mappings folder, under [searches], set without = ["'
        f'{found.parameter}"].'
    )


def _offsets(record: Iterable[Known], zone: ZoneInfo) -> CheckResult:
    """Compares the record's offsets with the zone. Many servers use UTC, which says nothing."""
    subject = "timezone of the record"
    whens = (
        result_time(resource) if isinstance(resource, Observation) else as_event(resource, ()).when
        for resource in record
        if isinstance(resource, Observation | Clinical)
    )
    times = [when for when in whens if isinstance(when, datetime) and when.utcoffset()]
    if not times:
        return CheckResult(subject, f"its times have no offset but UTC's, so cannot confirm {zone}")
    others = Counter(f"{t:%z}" for t in times if t.utcoffset() != t.astimezone(zone).utcoffset())
    # A few results may have come from a laboratory elsewhere.
    if others.total() * 2 <= len(times):
        return CheckResult(subject, f"its offsets fit {zone}")
    ((offset, _),) = others.most_common(1)
    text = f"{others.total()} of its {len(times)} times do not fit {zone}"
    fix = f"Set timezone to the hospital's zone: the record has UTC{offset[:3]}:{offset[3:]}."
    return CheckResult(subject, text, fix)
