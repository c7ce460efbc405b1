"""How well a site's mappings serve an export: who can be scored, and what looks unmapped."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cds.assessment.assessment import Status
from cds.exports.file_records import lines_with
from cds.exports.progress import Progress, tracked
from cds.exports.scan.scanned_export import scan_export
from cds.exports.unmapped.suggester import Suggestion
from cds.exports.unmapped.suggestions import Sightings, Suggestions
from cds.models.model import Model
from cds.site import Site


@dataclass(slots=True)
class _ModelCoverage:
    statuses: Counter[Status] = field(default_factory=Counter)
    blockers: Counter[str] = field(default_factory=Counter)
    """For each input, how many patients have no tier for want of it."""


class MappingCoverage:
    """Reads the export at `path` twice: for the covered patients' charts, then for every code."""

    def __init__(self, site: Site, path: Path, progress: Progress) -> None:
        export = scan_export(path, site.terminology, site.models.values(), progress=progress)
        self._export = export
        self._by_model = {model: _ModelCoverage() for model in site.models.values()}
        for chart in tracked(export, "Assessing", len(export.ids), progress):
            for model, counts in self._by_model.items():
                assessment = site.assess(model, chart)
                counts.statuses[assessment.status] += 1
                if assessment.status == "incomplete":
                    counts.blockers.update(assessment.deciding)
        self.suggestions = Suggestions(site)
        subjects = export.roster.subject_addresses()
        for page in export.index.every_page("Looking at every code"):
            self.suggestions.scan(page, subjects)

    def warnings(self) -> Iterator[str]:
        if gaps := self._export.gaps:
            count = lines_with(gaps)
            yield f"Files, lines or entries not read, so the counts may be wrong: {count:,}"
            yield from (f"  {gap}" for gap in gaps)

    def report(self) -> Iterator[str]:
        """Lines of plain text, which may quote the records."""
        roster = self._export.roster
        yield f"Files: {len(self._export.inventory.files):,}. Patients: {len(roster.everyone):,}."
        known = {f"Patient/{name}" for name in (*roster.everyone, *roster.merged, *roster.deleted)}
        if absent := self.suggestions.subjects - known:
            yield f"Not assessed, for want of a Patient resource: {len(absent):,}."
        yield ""
        for model, counts in self._by_model.items():
            yield from _coverage_lines(model, counts, len(roster.everyone))
        yield ""
        yield from _suggestion_lines(self.suggestions)
        yield from self.suggestions.withheld()
        yield from self.suggestions.misplaced()
        yield from self.suggestions.irregular.unseen()


def _coverage_lines(model: Model, counts: _ModelCoverage, patients: int) -> Iterator[str]:
    statuses = counts.statuses
    with_a_tier = statuses["scored"] + statuses["bounded"]
    covered = with_a_tier + statuses["incomplete"]
    yield (
        f"{model.id}: {with_a_tier:,} of {covered:,} covered patients can be scored "
        f"({statuses['bounded']:,} despite missing inputs); {patients - covered:,} not covered"
    )
    for blocker, blocked in counts.blockers.most_common():
        yield f"  {blocked:,} blocked by {blocker} ({model.label(blocker)})"


def _suggestion_lines(suggestions: Suggestions) -> Iterator[str]:
    found = suggestions.found
    if not found:
        yield "Nothing unmapped looks like an input."
    for heading, is_in_doubt in (("Not mapped, but they look like:", False), ("To decide:", True)):
        rows = [row for row in found.items() if bool(row[1].doubt) == is_in_doubt]
        if rows:
            yield heading
        for suggestion, seen in rows:
            yield from _lines_of(suggestion, seen)


def _lines_of(suggestion: Suggestion, seen: Sightings) -> Iterator[str]:
    code = f"{suggestion.system}|{suggestion.code}" if suggestion.code else ""
    what = code or suggestion.unit or suggestion.word or "absent, so it cannot be mapped"
    units = "".join(f", {unit}" for unit in sorted(seen.units) if unit)
    yield (
        f"  {suggestion.concept}: {suggestion.kind} {what} "
        f'"{seen.display}" (seen: {seen.results:,}{units})'
    )
    details = {
        "values": seen.samples(),
        "unit, from its name": seen.named_unit(),
        "answer": suggestion.answer,
        "why": seen.doubt,
    }
    yield from (f"      {label}: {text}" for label, text in details.items() if text)
