"""What `cds mappings gaps` prints, as lines of plain text."""

from collections.abc import Iterator, Mapping, Sequence

from cds.exports.coverage import Coverage
from cds.exports.faults import Fault
from cds.exports.proposals import Suggestion
from cds.exports.suggestions import Sightings
from cds.site import Site


def fault_lines(faults: Sequence[Fault]) -> Iterator[str]:
    if faults:
        count = sum(fault.size for fault in faults)
        yield f"Files, lines or entries not read, so the counts may be wrong: {count:,}"
        yield from (f"  {fault}" for fault in faults)


def coverage_lines(site: Site, found: Mapping[str, Coverage]) -> Iterator[str]:
    for name, model in site.models.items():
        count = found[name].statuses
        tiers = count["scored"] + count["bounded"]
        yield (
            f"{name}: {tiers:,} of {tiers + count['incomplete']:,} covered patients can be scored "
            f"({count['bounded']:,} despite missing inputs); "
            f"{count['not-applicable']:,} not covered"
        )
        for blocker, patients in found[name].blockers.most_common():
            yield f"  {patients:,} blocked by {blocker} ({model.label(blocker)})"


def suggestion_lines(found: Mapping[Suggestion, Sightings]) -> Iterator[str]:
    yield "Not mapped, but they look like:" if found else "Nothing unmapped looks like an input."
    for suggestion, seen in sorted(found.items()):
        code = f"{suggestion.system}|{suggestion.code}" if suggestion.code else ""
        what = code or suggestion.unit or suggestion.word or "absent, so it cannot be mapped"
        units = "".join(f", {unit}" for unit in sorted(seen.units) if unit)
        yield (
            f"  {suggestion.concept}: {suggestion.kind} {what} "
            f'"{seen.display}" (seen: {seen.results:,}{units})'
        )
