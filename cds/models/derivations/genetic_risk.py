"""A risk group from the karyotype, fusions and mutations at diagnosis, by a table of rules.

The first rule that is met gives the group. A rule that may be met, because a gene is untested or
a clone unreadable, adds its group to those that remain possible.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from pydantic import Field

from cds.chart.dates import When
from cds.chart.timeline import Timeline
from cds.chart.variants import GENE, VARIANT
from cds.core.toml_files import Strict
from cds.models.derivations.derivation import Clues, Derivation, Derived
from cds.models.derivations.diagnosis_window import Diagnosed, DiagnosisWindow
from cds.models.derivations.genetic_reports import (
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
from cds.models.derivations.lesions import ChromosomeLesion, GeneLesion, Presence
from cds.models.findings import UnusableResult
from cds.models.phrases import number_text
from cds.terminology.index import Terminology

if TYPE_CHECKING:
    from cds.models.model import Model

Lesions = Mapping[str, Presence]
_MOST_SET_ASIDE = 3


class RiskRule(Strict):
    any: list[str] = Field(min_length=1)
    without: list[str] = []
    group: str | None = None
    """With none, the table does not classify such a patient."""
    ties_with: list[str] = []
    """Rules that the table does not rank against this one. If both are met, both groups remain."""

    def is_met(self, lesions: Lesions) -> bool | None:
        """None if it may be."""
        wanted = {lesions[name] for name in self.any}
        unwanted = {lesions[name] for name in self.without}
        if wanted == {Presence.ABSENT} or Presence.PRESENT in unwanted:
            return False
        return True if Presence.PRESENT in wanted and unwanted <= {Presence.ABSENT} else None

    def is_reported(self, lesions: Lesions, least: Presence = Presence.UNREADABLE) -> bool:
        """Whether some result points to it. A test that was never done does not."""
        return (
            self.is_met(lesions) is not False and max(map(lesions.__getitem__, self.any)) >= least
        )


class _Path(NamedTuple):
    """The rules that may give a patient's group."""

    possible: list[RiskRule]
    met: RiskRule | None
    tied: list[RiskRule]


class GeneticRisk(Derivation):
    kind: Literal["genetic-risk"]
    classification: str
    """The table's name and edition, for the card."""
    karyotype: str
    diagnosis: DiagnosisWindow
    chromosomes: dict[str, ChromosomeLesion]
    genes: dict[str, GeneLesion]
    rules: dict[str, RiskRule]
    otherwise: str

    def concepts(self) -> list[str]:
        return [*self._kinds(), VARIANT]

    def _kinds(self) -> dict[str, str]:
        """The kind that each concept must have."""
        genes = self.genes.values()
        plain = [each.result for each in self.chromosomes.values()]
        plain += [name for each in genes for name in (each.result, each.biallelic)]
        return (
            {self.karyotype: "text"}
            | dict.fromkeys((self.diagnosis.relapse, self.diagnosis.remission), "condition")
            | {name: "yes-no" for name in plain if name}
            | {each.ratio: "quantity" for each in genes if each.ratio}
        )

    def mistakes(self, name: str, terminology: Terminology) -> Iterator[str]:
        place, rules = f"inputs.{name}.derived", self.rules.values()
        for concept, kind in self._kinds().items():
            if terminology.concepts[concept].entry.kind != kind:
                yield f"{place}: '{concept}' must be a concept of kind {kind}"
        genes = terminology.concepts[terminology.built_in(GENE)].answers
        groups = [self.otherwise, *(rule.group for rule in rules if rule.group)]
        for what, used, known in (
            ("group", groups, terminology.concepts[name].answers.keys()),
            ("gene", [each.gene for each in self.genes.values()], genes.keys()),
            ("rule", [tie for rule in rules for tie in rule.ties_with], self.rules.keys()),
            (
                "lesion",
                [n for r in rules for n in r.any + r.without],
                {*self.chromosomes, *self.genes},
            ),
        ):
            yield from (f"{place}: there is no {what} '{n}'" for n in used if n not in known)
        for both in sorted(self.chromosomes.keys() & self.genes.keys()):
            yield f"{place}: '{both}' names two lesions"

    def derive(self, clues: Clues) -> Derived:
        timeline = clues.timeline
        reports = [r for r in self._reports(timeline) if timeline.calendar.has_come(r.result.when)]
        if not reports:
            return Derived()
        abnormal = [r.result.when for r in reports if r.result.when and self._shows_disease(r)]
        diagnosed = self.diagnosis.around_diagnosis(timeline, clues.diagnoses, abnormal)
        used, unusable = _from_diagnosis(timeline, reports, diagnosed)
        if not (used and diagnosed):
            return Derived(unusable=unusable)
        lesions = self._lesions(used)
        groups, working = self._classify(timeline.concept(clues.input).answers, lesions, used)
        dated_by = f", dated by {diagnosed.dated_by}" if diagnosed.dated_by else ""
        times = [report.result.when for report in used if report.result.when]
        return Derived(
            groups,
            sorted({report.result.source for report in used}),
            min(times, key=timeline.days),
            f"by {self.classification} at diagnosis{dated_by}: {working}",
            unusable,
        )

    def _reports(self, timeline: Timeline) -> list[GeneticReport]:
        observed = observed_variants(timeline)
        return [
            *karyotype_reports(timeline, self.karyotype),
            *fusion_reports(timeline, self.chromosomes, observed),
            *gene_reports(timeline, self.genes, observed, self.chromosomes),
        ]

    def _shows_disease(self, report: GeneticReport) -> bool:
        gene = self.genes.get(report.about)
        return report.answer == "yes" and not (gene and gene.persists)

    def _lesions(self, reports: Sequence[GeneticReport]) -> dict[str, Presence]:
        karyotypes = [report.karyotype for report in reports if report.karyotype]
        return {
            name: chromosome_presence(lesion, karyotypes, _about(name, reports))
            for name, lesion in self.chromosomes.items()
        } | {name: gene_presence(each, _about(name, reports)) for name, each in self.genes.items()}

    def _path(self, lesions: Lesions) -> _Path:
        possible: list[RiskRule] = []
        met = None
        for rule in self.rules.values():
            is_met = rule.is_met(lesions) if rule.group else False
            if is_met:
                met = rule
                break
            if is_met is None:
                possible.append(rule)
        # Whether the last of them are met makes no difference, if they give the same group.
        reached = [*possible, *([met] if met else [])]
        while possible and possible[-1].group == (met.group if met else self.otherwise):
            possible.pop()
        tied = [
            other
            for name, other in self.rules.items()
            if other not in reached and other.is_reported(lesions)
            if any(
                name in r.ties_with or r in map(self.rules.get, other.ties_with) for r in reached
            )
        ]
        return _Path(possible, met, tied)

    def _classify(
        self, answers: Mapping[str, str], lesions: Lesions, reports: Sequence[GeneticReport]
    ) -> tuple[tuple[str, ...], str]:
        """The groups that remain possible, and the working."""
        for rule in self.rules.values():
            if not rule.group and rule.is_reported(lesions, Presence.SUSPECTED):
                named = max(rule.any, key=lesions.__getitem__)
                doubt = "" if lesions[named] is Presence.PRESENT else "possible "
                return (), f"{doubt}{named} has no group"
        path = self._path(lesions)
        possible = {rule.group for rule in (*path.possible, *path.tied)}
        possible.add(path.met.group if path.met else self.otherwise)
        groups = tuple(answer for answer in answers if answer in possible)
        found = self._findings(lesions, reports, path.met)
        if len(groups) > 1:
            found += self._doubts(lesions, reports, path)
        return groups if len(groups) < len(answers) else (), "; ".join(found)

    def _findings(
        self, lesions: Lesions, reports: Sequence[GeneticReport], met: RiskRule | None
    ) -> list[str]:
        """What was found, with whatever decides the group first."""
        present = [name for name in lesions if lesions[name] is Presence.PRESENT]
        present.sort(key=lambda name: not (met and name in met.any))
        found = [", ".join(present)] if present else []
        found += self._clear_karyotype(lesions, reports)
        for name, gene in self.genes.items():
            low, high = ratio_in(_about(name, reports))
            if gene.ratio and low == high > 0:
                found.append(
                    f"{gene.gene.upper()} allelic ratio {_ratio_text(low, gene.ratio_from)}"
                )
        relevant = [*met.without] if met else list(self.genes)
        if absent := [name for name in relevant if lesions[name] is Presence.ABSENT]:
            found.append(f"no {_listed(absent, 'or')}")
        return found

    def _clear_karyotype(self, lesions: Lesions, reports: Sequence[GeneticReport]) -> list[str]:
        if any(lesions[name] is not Presence.ABSENT for name in self.chromosomes):
            return []
        is_abnormal = any(report.karyotype and report.karyotype.clones for report in reports)
        return ["no listed lesion in the karyotype" if is_abnormal else "normal karyotype"]

    def _doubts(self, lesions: Lesions, reports: Sequence[GeneticReport], path: _Path) -> list[str]:
        """Why more than one group remains, and what would settle it."""
        tests = dict.fromkeys(
            self._test_for(name, lesions[name], _about(name, reports))
            for rule in (*path.possible, *path.tied)
            if rule.is_met(lesions) is None
            for name in rule.any + rule.without
            if lesions[name] not in (Presence.PRESENT, Presence.ABSENT)
        )
        doubts = [f"it needs {_listed(list(tests), 'and')}"] if tests else []
        if any(rule.is_met(lesions) for rule in path.tied):
            doubts.append("the table does not rank these findings, so state the group")
        return doubts

    def _test_for(self, name: str, presence: Presence, reports: Sequence[GeneticReport]) -> str:
        """The test that would settle whether a lesion is there."""
        if name in self.chromosomes:
            if presence is Presence.SUSPECTED or any(r.answer == "unclear" for r in reports):
                return f"confirmation of {name}"
            return "a readable karyotype" if presence is Presence.UNREADABLE else "a full karyotype"
        gene, answers = self.genes[name], {report.answer for report in reports}
        symbol = gene.gene.upper()
        if presence is Presence.UNTESTED:
            return f"{symbol} testing"
        if "yes" in answers and "no" not in answers:
            return (
                f"the {symbol} allelic ratio" if gene.ratio else f"the number of {symbol} variants"
            )
        return f"a clear {symbol} result"

    def page_text(self, model: "Model") -> str:
        steps = []
        for rule in self.rules.values():
            without = f" without {_listed(rule.without, 'or')}" if rule.without else ""
            steps.append(f"{_listed(rule.any, 'or')}{without}: {rule.group or 'no group'}")
        window = self.diagnosis
        return (
            f"the karyotype, fusions and mutations from {window.days_before} days before diagnosis "
            f"to {window.days_after} after it ({window.normal_days_after} for a normal result), by "
            f"{self.classification}. The first of these counts. {'. '.join(steps)}. Otherwise: "
            f"{self.otherwise}. An untested gene, an unreadable clone or findings that the table "
            "does not rank leave every group that is still possible"
        )


def _about(name: str, reports: Sequence[GeneticReport]) -> list[GeneticReport]:
    return [report for report in reports if report.about == name]


def _listed(names: Sequence[str], joint: str) -> str:
    return f" {joint} ".join([", ".join(names[:-1]), names[-1]]) if len(names) > 1 else names[0]


def _ratio_text(ratio: float, limit: float) -> str:
    """Two decimals, unless they would round it up to the limit."""
    return number_text(ratio if ratio < limit <= round(ratio, 2) else round(ratio, 2))


def _from_diagnosis(
    timeline: Timeline, reports: Sequence[GeneticReport], diagnosed: Diagnosed | None
) -> tuple[list[GeneticReport], list[UnusableResult]]:
    """The reports that count, and why there is none for a test that has only other results.

    A normal result that follows an abnormal one of the same test shows a response to treatment.
    """
    inside: list[tuple[GeneticReport, When]] = []
    set_aside: dict[str, UnusableResult] = {}
    for report in sorted(reports, key=lambda report: report.result.source):
        when = report.result.when
        why: str | None = "nothing shows that it is from diagnosis"
        if report.karyotype and report.karyotype.reach == "failed":
            why = "it gives no karyotype of the patient's own"
        elif diagnosed:
            why = diagnosed.why_not(timeline, when, is_normal=_reassures(report))
        if why:
            set_aside.setdefault(report.about, UnusableResult(report.result, why))
        elif when:
            inside.append((report, when))
    shown: dict[str, int] = {}
    for report, when in inside:
        set_aside.pop(report.about, None)
        if not report.is_normal:
            day = timeline.days(when)[1]
            shown[report.about] = min(day, shown.get(report.about, day))
    used = [
        report
        for report, when in inside
        if not (
            report.is_normal and timeline.days(when)[0] > shown.get(report.about, timeline.today)
        )
    ]
    first_karyotype = sorted(set_aside, key=lambda about: about != KARYOTYPE)
    return used, [set_aside[about] for about in first_karyotype[:_MOST_SET_ASIDE]]


def _reassures(report: GeneticReport) -> bool:
    """Treatment lowers a ratio as well, so a late one is no more use than a late normal result."""
    return report.is_normal or bool(report.stated_ratio or report.variant.is_duplication)
