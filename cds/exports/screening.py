"""Assesses a cohort, and keeps count of what was found and what could not be ruled out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from cds.assessment.result import Assessment
from cds.chart.chart import Chart
from cds.exports.faults import Fault
from cds.site import Site

_FAULTS_SHOWN = 20


class Screening:
    def __init__(self, site: Site, faults: Sequence[Fault]) -> None:
        self._site, self.faults = site, faults
        self.counts: Counter[tuple[str, str, str]] = Counter()
        self.with_gaps = 0
        self.doubtful: list[Assessment] = []
        """Not applicable, but only as far as the record could be read."""

    def assess(self, charts: Iterable[Chart]) -> Iterator[Assessment]:
        for chart in charts:
            for _, model in sorted(self._site.models.items()):
                found = self._site.assess(model, chart)
                if found.status != "not-applicable":
                    self.counts[found.model, found.status, found.tier or "-"] += 1
                    self.with_gaps += bool(found.gaps)
                    yield found
                elif found.gaps or (found.absent_types and self.faults):
                    self.doubtful.append(found)

    def summary(self) -> Iterator[str]:
        width = max(map(len, ["Model", *self._site.models]))
        yield f"{'Model':{width}}  {'Status':10}  {'Tier':17}  Patients"
        for model in sorted(self._site.models):
            rows = sorted((key[1:], n) for key, n in self.counts.items() if key[0] == model)
            for (status, tier), patients in rows or [(("-", "-"), 0)]:
                yield f"{model:{width}}  {status:10}  {tier:17}  {patients:8,}"
        if self.with_gaps:
            yield f"Assessments that rest on a record with gaps: {self.with_gaps:,}."

    def warnings(self) -> Iterator[str]:
        """Places and counts, fit for a log."""
        if self.faults:
            yield f"Faults in the export: {sum(fault.size for fault in self.faults):,}"
            yield from (f"  {fault}" for fault in self.faults[:_FAULTS_SHOWN])
            if len(self.faults) > _FAULTS_SHOWN:
                yield "  ..."
        if any(fault.is_anyones for fault in self.faults):
            yield "What was lost may hold a diagnosis, so patients may be missing from the output."
        if self.doubtful:
            yield f"Left out as not applicable, but with gaps: {len(self.doubtful):,}"

    def details(self) -> Iterator[str]:
        """Every fault and doubt, with the patients' ids."""
        for fault in self.faults:
            yield f"{fault} (Patient/{fault.patient})" if fault.patient else str(fault)
        for found in self.doubtful:
            gaps = " ".join(found.gaps or found.notes)
            yield f"Patient/{found.patient}: {found.model}: {found.reason} But: {gaps}"
