"""Applies a table of genetic risk to a patient's results, and words the working."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cds.chart.dates import When
from cds.chart.timeline import Timeline
from cds.models.derivations.derivation import Clues, Derived
from cds.models.derivations.risk_groups.diagnosis_window import Diagnosed
from cds.models.derivations.risk_groups.genetic_reports import (
    KARYOTYPE,
    GeneticReport,
    chromosome_presence,
    fusion_reports,
    gene_presence,
    gene_reports,
    karyotype_reports,
    observed_variants,
    ratio_in,
)
from cds.models.derivations.risk_groups.genetic_risk import GeneticRisk, Lesions, RiskRule, listed
from cds.models.derivations.risk_groups.lesions import Presence
from cds.models.findings import UnusableResult
from cds.models.phrases import number_text

_MOST_SET_ASIDE = 3


class _Path(NamedTuple):
    """The rules that may give a patient's group."""

    possible: list[RiskRule]
    met: RiskRule | None
    tied: list[RiskRule]


def derive_group(table: GeneticRisk, clues: Clues) -> Derived:
    timeline = clues.timeline
    reports = [r for r in _reports(table, timeline) if timeline.calendar.has_come(r.result.when)]
    if not reports:
        return Derived()
    abnormal = [r.result.when for r in reports if r.result.when and _shows_disease(table, r)]
    diagnosed = table.diagnosis.around_diagnosis(timeline, clues.diagnoses, abnormal)
    used, unusable = _from_diagnosis(table, timeline, reports, diagnosed)
    if not (used and diagnosed):
        return Derived(unusable=unusable)
    lesions = _lesions(table, used)
    groups, working = _classify(table, timeline.concept(clues.input).answers, lesions, used)
    dated_by = f", dated by {diagnosed.dated_by}" if diagnosed.dated_by else ""
    times = [report.result.when for report in used if report.result.when]
    return Derived(
        groups,
        sorted({report.result.source for report in used}),
        min(times, key=timeline.days),
        f"at diagnosis{dated_by}, by {table.classification}: {working}",
        unusable if len(groups) != 1 else (),
    )


def _reports(table: GeneticRisk, timeline: Timeline) -> list[GeneticReport]:
    observed = observed_variants(timeline)
    return [
        *karyotype_reports(timeline, table.karyotype),
        *fusion_reports(timeline, table.chromosomes, observed),
        *gene_reports(timeline, table.genes, observed, table.chromosomes),
    ]


def _shows_disease(table: GeneticRisk, report: GeneticReport) -> bool:
    gene = table.genes.get(report.about)
    return report.answer == "yes" and not (gene and gene.persists)


def _lesions(table: GeneticRisk, reports: Sequence[GeneticReport]) -> dict[str, Presence]:
    karyotypes = [report.karyotype for report in reports if report.karyotype]
    return {
        name: chromosome_presence(lesion, karyotypes, _about(name, reports))
        for name, lesion in table.chromosomes.items()
    } | {name: gene_presence(each, _about(name, reports)) for name, each in table.genes.items()}


def _path(table: GeneticRisk, lesions: Lesions) -> _Path:
    possible: list[RiskRule] = []
    met = None
    for rule in table.rules.values():
        is_met = rule.is_met(lesions) if rule.group else False
        if is_met:
            met = rule
            break
        if is_met is None:
            possible.append(rule)
    # Whether the last of them are met makes no difference, if they give the same group.
    reached = [*possible, *([met] if met else [])]
    while possible and possible[-1].group == (met.group if met else table.otherwise):
        possible.pop()
    tied = [
        other
        for name, other in table.rules.items()
        if other not in reached and other.is_reported(lesions)
        if any(name in r.ties_with or r in map(table.rules.get, other.ties_with) for r in reached)
    ]
    return _Path(possible, met, tied)


def _classify(
    table: GeneticRisk,
    answers: Mapping[str, str],
    lesions: Lesions,
    reports: Sequence[GeneticReport],
) -> tuple[tuple[str, ...], str]:
    """The groups that remain possible, and the working."""
    for rule in table.rules.values():
        if not rule.group and rule.is_reported(lesions, Presence.SUSPECTED):
            named = max(rule.any, key=lesions.__getitem__)
            doubt = "" if lesions[named] is Presence.PRESENT else "possible "
            return (), f"{doubt}{named} has no group"
    path = _path(table, lesions)
    possible = {rule.group for rule in (*path.possible, *path.tied)}
    possible.add(path.met.group if path.met else table.otherwise)
    groups = tuple(answer for answer in answers if answer in possible)
    found = _findings(table, lesions, reports, path.met)
    if len(groups) > 1:
        found += _doubts(table, lesions, reports, path)
    return groups if len(groups) < len(answers) else (), "; ".join(found)


def _findings(
    table: GeneticRisk, lesions: Lesions, reports: Sequence[GeneticReport], met: RiskRule | None
) -> list[str]:
    """What was found, with whatever decides the group first."""
    present = [name for name in lesions if lesions[name] is Presence.PRESENT]
    present.sort(key=lambda name: not (met and name in met.any))
    found = [", ".join(present)] if present else []
    found += _clear_karyotype(table, lesions, reports)
    for name, gene in table.genes.items():
        low, high = ratio_in(_about(name, reports))
        if gene.ratio and low == high > 0:
            found.append(f"{gene.gene.upper()} allelic ratio {_ratio_text(low, gene.ratio_from)}")
    relevant = [*met.without] if met else list(table.genes)
    if absent := [name for name in relevant if lesions[name] is Presence.ABSENT]:
        found.append(f"no {listed(absent, 'or')}")
    return found


def _clear_karyotype(
    table: GeneticRisk, lesions: Lesions, reports: Sequence[GeneticReport]
) -> list[str]:
    if any(lesions[name] is not Presence.ABSENT for name in table.chromosomes):
        return []
    is_abnormal = any(report.karyotype and report.karyotype.clones for report in reports)
    return ["no listed lesion in the karyotype" if is_abnormal else "normal karyotype"]


def _doubts(
    table: GeneticRisk, lesions: Lesions, reports: Sequence[GeneticReport], path: _Path
) -> list[str]:
    """Why more than one group remains, and what would settle it."""
    tests = dict.fromkeys(
        _test_for(table, name, lesions[name], _about(name, reports))
        for rule in (*path.possible, *path.tied)
        if rule.is_met(lesions) is None
        for name in rule.any + rule.without
        if lesions[name] not in (Presence.PRESENT, Presence.ABSENT)
    )
    doubts = [f"it needs {listed(list(tests), 'and')}"] if tests else []
    if any(rule.is_met(lesions) for rule in path.tied):
        doubts.append("the table does not rank these findings, so state the group")
    return doubts


def _test_for(
    table: GeneticRisk, name: str, presence: Presence, reports: Sequence[GeneticReport]
) -> str:
    """The test that would settle whether a lesion is there."""
    if name in table.chromosomes:
        if presence is Presence.SUSPECTED or any(r.answer == "unclear" for r in reports):
            return f"confirmation of {name}"
        return "a readable karyotype" if presence is Presence.UNREADABLE else "a full karyotype"
    gene, answers = table.genes[name], {report.answer for report in reports}
    symbol = gene.gene.upper()
    if presence is Presence.UNTESTED:
        return f"{symbol} testing"
    if "yes" in answers and "no" not in answers:
        return f"the {symbol} allelic ratio" if gene.ratio else f"the number of {symbol} variants"
    return f"a clear {symbol} result"


def _about(name: str, reports: Sequence[GeneticReport]) -> list[GeneticReport]:
    return [report for report in reports if report.about == name]


def _ratio_text(ratio: float, limit: float) -> str:
    """Two decimals, unless they would round it up to the limit."""
    return number_text(ratio if ratio < limit <= round(ratio, 2) else round(ratio, 2))


def _from_diagnosis(
    table: GeneticRisk,
    timeline: Timeline,
    reports: Sequence[GeneticReport],
    diagnosed: Diagnosed | None,
) -> tuple[list[GeneticReport], list[UnusableResult]]:
    """The reports that count, and why there is none for a test that has only other results."""
    inside: list[tuple[GeneticReport, When]] = []
    set_aside: dict[str, UnusableResult] = {}
    for report in sorted(reports, key=lambda report: report.result.source):
        when = report.result.when
        why: str | None = "is not known to be from diagnosis"
        if report.karyotype and report.karyotype.reach == "failed":
            why = "shows no cells of the patient's own"
        elif diagnosed:
            why = diagnosed.why_not(timeline, when, is_normal=_reassures(report))
        if why:
            gene = table.genes.get(report.about)
            reason = f"this {gene.gene.upper() if gene else report.about} result {why}"
            set_aside.setdefault(report.about, UnusableResult(report.result, reason))
        elif when:
            inside.append((report, when))
    tested = {report.about for report, _ in inside}
    lacking = sorted(set_aside.keys() - tested, key=lambda about: (about != KARYOTYPE, about))
    return _before_response(timeline, inside), [set_aside[a] for a in lacking[:_MOST_SET_ASIDE]]


def _before_response(
    timeline: Timeline, inside: Sequence[tuple[GeneticReport, When]]
) -> list[GeneticReport]:
    """A normal result that follows an abnormal one of the same test shows only a response."""
    shown: dict[str, int] = {}
    for report, when in inside:
        if not report.is_normal:
            day = timeline.days(when)[1]
            shown[report.about] = min(day, shown.get(report.about, day))
    return [
        report
        for report, when in inside
        if not (
            report.is_normal and timeline.days(when)[0] > shown.get(report.about, timeline.today)
        )
    ]


def _reassures(report: GeneticReport) -> bool:
    """Treatment lowers a ratio as well, so a late one is no more use than a late normal result."""
    return report.is_normal or bool(report.stated_ratio or report.variant.is_duplication)
