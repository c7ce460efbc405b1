"""Joins what the record states of an input with what its derivation works out.

A stated value beats a derived one. A stated set, such as the counts that "8/10" allows, is narrowed
by the derivation if the two overlap. Statements that conflict are left for a clinician to settle.
"""

from msgspec.structs import replace

from cds.assessment.readings import Reading
from cds.chart.chart import Unread
from cds.models.derivations.derivation import Clues, Derivation, Derived


def derive(derivation: Derivation, clues: Clues) -> Derived:
    """Evidence that cannot be fetched leaves the input missing, which is safe, and a gap."""
    try:
        return derivation.derive(clues)
    except Unread as unread:
        if not unread.parts <= clues.timeline.chart.failed.keys():
            raise
        title = clues.timeline.concept(clues.input).entry.title
        return Derived(gaps=(f"{title}: the records to work it out from could not be read.",))


def with_derived(stated: Reading, derived: Derived) -> Reading:
    """For a `stated` reading that is missing or not exact."""
    stated = replace(
        stated, unusable=[*stated.unusable, *derived.unusable], gaps=stated.gaps + derived.gaps
    )
    values = tuple(v for v in derived.values if not stated.values or v in stated.values)
    if not values or values == stated.values or len(stated.sources) > 1:
        return stated
    return replace(
        stated,
        values=values,
        sources=list(dict.fromkeys([*stated.sources, *derived.sources])),
        when=stated.when or derived.when,
        derived="; ".join(filter(None, [stated.derived, derived.working])),
        is_from_derivation=True,
    )


def disagrees(stated: Reading, derived: Derived) -> bool:
    return bool(stated.values and derived.values) and set(stated.values).isdisjoint(derived.values)
