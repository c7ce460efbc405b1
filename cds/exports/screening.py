"""`cds screen`: assesses every covered patient in an export, and writes the results to a file.

Beside the results goes a report of the gaps, if there are any. What the user sees calls them
*faults*. Only that report has patients' ids in it, so the summary and warnings are fit for a log.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.json import encode
from msgspec.structs import asdict

from cds.assessment.assessment import Assessment
from cds.chart.chart import Chart
from cds.core.csv_files import csv_line
from cds.core.errors import UserError
from cds.core.file_io import atomic_write, printable
from cds.exports.datasets import EMPTY
from cds.exports.file_records import lines_with
from cds.exports.progress import Progress, tracked
from cds.exports.scan.executors import Map
from cds.exports.scan.scanned_export import ScannedExport, scan_export
from cds.site import Site
from cds.store.default_file import may_have_store

if TYPE_CHECKING:
    from cds.exports.entry_matcher import EntryMatcher

_GAPS_SHOWN = 20
_SUFFIXES = (".csv", ".ndjson", ".jsonl")
_COLUMNS = (
    "patient", "model", "status", "tier", "score", "score_low", "score_high", "firm", "borderline",
    "stage", "missing", "deciding", "gaps", "notes", "anchor_date", "day", "as_of",
    "model_version", "mappings_version",
)  # fmt: skip


def checked_output(out: Path | None, export: Path | None) -> Path:
    """Returns `out` if the results of screening `export` may be written there."""
    if out is None or out.suffix.lower() not in _SUFFIXES:
        raise UserError("name a .csv or .ndjson file to write with --out")
    if export and out.resolve().is_relative_to(export.resolve()):
        raise UserError(f"{out}: it would become part of the export; write it somewhere else")
    return out


def screen(
    site: Site,
    path: Path | None,
    out: Path,
    *,
    group: str | None,
    run: Map,
    progress: Progress,
    warn: Callable[[str], None],
) -> "Screening":
    """Screens the export at `path` or, if that is None, a new export from the site's server."""
    with ExitStack() as stack:
        # This comes first, so that an output that cannot be written fails before a long export.
        file = stack.enter_context(atomic_write(out, private=True))
        probe, exported_by = None, None
        if path is None:
            from cds.exports.bulk.download import BulkExport, chosen_server

            ehr, server = chosen_server(site.settings)
            group = group or site.settings.group or ehr.settings.group
            bulk = BulkExport(ehr, server, group, progress, warn)
            path = stack.enter_context(bulk.saved())
            probe, exported_by = bulk.left_out, server.connection.base
        entries = _entry_matcher(site)
        export = scan_export(
            path,
            site.terminology,
            site.models.values(),
            # An entry, such as the disease's subtype, can itself qualify a patient.
            also=entries.patients if entries else (),
            run=run,
            progress=progress,
            probe=probe,
        )
        exported_by = exported_by or export.exporting_server()
        charts = entries.with_entries(export, exported_by) if entries else export
        screening = Screening(site, export, entries, out)
        file.writelines(_lines(screening.assess(charts, progress), out.suffix.lower()))
        screening.write_report()
    return screening


def _entry_matcher(site: Site) -> "EntryMatcher | None":
    if not may_have_store(site.settings):
        return None
    # SQLAlchemy is slow to import. The worker processes, which are forked first, lack it too.
    from cds.exports.entry_matcher import EntryMatcher

    return EntryMatcher(site.settings)


class Screening:
    """Keeps count of what was found, and of what could not be ruled out."""

    def __init__(
        self, site: Site, export: ScannedExport, entries: "EntryMatcher | None", out: Path
    ) -> None:
        self._site, self._export, self._entries, self._out = site, export, entries, out
        self._report = out.with_name(f"{out.name}.faults.txt")
        self._counts: Counter[tuple[str, str, str]] = Counter()
        self._with_gaps = 0
        self._doubtful: list[Assessment] = []
        """Those that are not applicable, but only as far as the record could be read."""

    @property
    def is_complete(self) -> bool:
        """Whether all of the export could be used."""
        return not (self._export.gaps or self._doubtful)

    def assess(self, charts: Iterable[Chart], progress: Progress) -> Iterator[Assessment]:
        """Yields the assessments of covered patients, by patient and then by model."""
        for chart in tracked(charts, "Assessing", len(self._export.ids), progress):
            for _, model in sorted(self._site.models.items()):
                found = self._site.assess(model, chart)
                if found.status != "not-applicable":
                    self._counts[found.model, found.status, found.tier or "-"] += 1
                    self._with_gaps += bool(found.gaps)
                    yield found
                elif found.gaps or (found.absent_types and self._export.gaps):
                    self._doubtful.append(found)

    def write_report(self) -> None:
        """Lists every gap and doubt with the patient's id, or removes an earlier run's list."""
        if self.is_complete:
            self._report.unlink(missing_ok=True)
            return
        with atomic_write(self._report, private=True) as file:
            file.writelines(f"{printable(line)}\n" for line in self._report_lines())

    def _report_lines(self) -> Iterator[str]:
        for gap in self._export.gaps:
            yield f"{gap} (Patient/{gap.patient})" if gap.patient else str(gap)
        for found in self._doubtful:
            gaps = " ".join(found.gaps or found.notes)
            yield f"Patient/{found.patient}: {found.model}: {found.reason} But: {gaps}"

    def summary(self) -> Iterator[str]:
        inventory = self._export.inventory
        yield f"Files: {len(inventory.files):,}. Records: {self._export.index.records:,}."
        if inventory.is_empty_export():
            yield EMPTY
        if self._entries and self._entries.charts_joined:
            yield f"Patients with saved entries: {self._entries.charts_joined:,}."
        width = max(map(len, ["Model", *self._site.models]))
        yield f"{'Model':{width}}  {'Status':10}  {'Tier':17}  Patients"
        for model in sorted(self._site.models):
            rows = [
                (status, tier, n) for (m, status, tier), n in self._counts.items() if m == model
            ]
            for status, tier, patients in sorted(rows) or [("-", "-", 0)]:
                yield f"{model:{width}}  {status:10}  {tier:17}  {patients:8,}"
        if self._with_gaps:
            yield f"Assessments that rest on a record with gaps: {self._with_gaps:,}."
        yield f"Wrote {self._out}."

    def warnings(self) -> Iterator[str]:
        if self._entries:
            yield from self._entries.warnings()
        yield from self._type_warnings()
        if gaps := self._export.gaps:
            yield f"Faults in the export: {lines_with(gaps):,}"
            yield from (f"  {gap}" for gap in gaps[:_GAPS_SHOWN])
            if len(gaps) > _GAPS_SHOWN:
                yield "  ..."
        if any(gap.is_anyones for gap in gaps):
            yield "What was lost may hold a diagnosis, so patients may be missing from the output."
        if self._doubtful:
            yield f"Left out as not applicable, but with gaps: {len(self._doubtful):,}"
        if not self.is_complete:
            yield f"Each is listed in {self._report}."

    def _type_warnings(self) -> Iterator[str]:
        left_out = self._export.missing.left_out
        for found in left_out:
            if not found.is_gap:
                yield (
                    f"{self._export.name}: {found}. If there truly are none, add an empty "
                    f"{found.resource_type}.ndjson."
                )
        if left_out:
            yield (
                "Assessments that would have read a type that was left out say so. "
                "Patients who qualify only by such a record are missing."
            )


def _lines(assessments: Iterable[Assessment], suffix: str) -> Iterator[str]:
    if suffix == ".csv":
        yield csv_line(_COLUMNS)
        yield from map(_csv_row, assessments)
    else:
        yield from (encode(found).decode() + "\n" for found in assessments)


def _csv_row(found: Assessment) -> str:
    low, high = found.score_range or (None, None)
    cells = asdict(found) | {"score_low": low, "score_high": high}
    if found.anchor:
        cells |= {"anchor_date": found.anchor.date, "day": found.anchor.day}
    for name, value in cells.items():
        if isinstance(value, bool):
            cells[name] = "yes" if value else "no"
        elif isinstance(value, list) and name in _COLUMNS:
            cells[name] = " ".join(value)
    return csv_line(cells.get(name) for name in _COLUMNS)
