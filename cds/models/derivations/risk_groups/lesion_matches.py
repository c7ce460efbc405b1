"""Whether a karyotype has a lesion that a table of genetic risk names."""

import re
from collections.abc import Iterable, Iterator
from itertools import permutations

from cds.chart.genetics.abnormalities import Abnormality, Breakpoint, Rearrangement, read_band
from cds.chart.genetics.karyotypes import Karyotype
from cds.models.derivations.risk_groups.lesions import ChromosomeLesion, Presence

_JOINING = ("t", "ins", "inv")
_WHOLE_ARM = ("i", "ider", "der", "rob")
_UNBALANCED = ("add", "dic", "psudic", "trc", "r")
_CENTROMERE = 10


def presence_in(lesion: ChromosomeLesion, karyotype: Karyotype) -> Presence:
    seen = max(_sightings(lesion, karyotype), default=Presence.ABSENT)
    if seen > Presence.ABSENT:
        return seen
    if lesion.is_named_in(karyotype.remarks):
        return Presence.SUSPECTED
    unseen = {"whole": Presence.ABSENT, "unreadable": Presence.UNREADABLE}
    return unseen.get(karyotype.reach, Presence.UNTESTED)


def _sightings(lesion: ChromosomeLesion, karyotype: Karyotype) -> Iterator[Presence]:
    if lesion.abnormalities:
        fewest, most = _count(karyotype.abnormalities)
        yield _between(fewest >= lesion.abnormalities, most >= lesion.abnormalities)
    elif lesion.monosomal:
        yield from map(_monosomal, karyotype.clones)
    else:
        for each in karyotype.abnormalities:
            fits = _fits(lesion, each)
            yield _between(bool(fits) and not each.is_doubtful, fits is not False)


def _fits(lesion: ChromosomeLesion, abnormality: Abnormality) -> bool | None:
    """None if the abnormality may be this lesion."""
    if lesion.lost:
        return abnormality.kind == "loss" and abnormality.name == lesion.lost
    parts = abnormality.rearrangements
    if lesion.joins:
        return _any(_joins(part, list(map(_region, lesion.joins))) for part in parts)
    if lesion.altered:
        return _any(_alters(part, _region(lesion.altered)) for part in parts)
    return _deletes(parts, _region(lesion.deleted or ""))


def _region(text: str) -> Breakpoint:
    chromosome = re.split("[pq]", text)[0]
    return read_band(chromosome, text.removeprefix(chromosome))


def _between(surely: bool, possibly: bool) -> Presence:
    return Presence.PRESENT if surely else Presence.SUSPECTED if possibly else Presence.ABSENT


def _any(answers: Iterable[bool | None]) -> bool | None:
    given = set(answers)
    return True if True in given else None if None in given else False


def _points(part: Rearrangement) -> tuple[Breakpoint, ...]:
    """Its breakpoints, with a vague one for each that is not written."""
    points = part.breakpoints or tuple(map(Breakpoint, part.chromosomes))
    lacks_one = part.operation == "inv" and [p[0] for p in points].count(points[0][0]) == 1
    return (*points, Breakpoint(points[0].chromosome)) if lacks_one else points


def _joins(part: Rearrangement, regions: list[Breakpoint]) -> bool | None:
    """`t(8;21)` with no bands is how people name the usual one, so it counts."""
    if part.operation not in _JOINING:
        return False
    points = _points(part)
    if not part.breakpoints and sorted(p[0] for p in points) == sorted(r[0] for r in regions):
        return True
    fits = (
        {point.lies_in(region) for point, region in zip(chosen, regions, strict=True)}
        for chosen in permutations(points[:16], len(regions))
    )
    return _any(False if False in fit else None if None in fit else True for fit in fits)


def _alters(part: Rearrangement, arm: Breakpoint) -> bool | None:
    """A break in the arm alters it, and so does keeping only the other, as in `i(17)(q10)`."""
    if part.operation == "der" and not part.breakpoints:
        return False
    points = [point for point in _points(part) if point.chromosome == arm.chromosome]
    if points and part.operation in ("r", "i", "ider"):
        return True
    return _any(point.last == _CENTROMERE or point.lies_in(arm) for point in points)


def _deletes(parts: tuple[Rearrangement, ...], arm: Breakpoint) -> bool | None:
    """Only `del` is certain. An unbalanced change, such as `add(5)(q13)`, may lose as much."""
    derived_from = parts[0].chromosomes if parts and parts[0].operation == "der" else ()

    def deletes(part: Rearrangement) -> bool | None:
        points = [point for point in _points(part) if point.chromosome == arm.chromosome]
        inside = _any(point.lies_in(arm) for point in points)
        if part.operation == "del":
            return inside
        if part.operation in _WHOLE_ARM:
            return None if any(point.arm not in ("", arm.arm) for point in points) else False
        is_one_half = part.operation == "t" and arm.chromosome in derived_from
        is_unbalanced = is_one_half or part.operation in _UNBALANCED
        return None if is_unbalanced and inside is not False else False

    return _any(map(deletes, parts))


def _count(abnormalities: frozenset[Abnormality]) -> tuple[int, int]:
    """The fewest and the most unrelated abnormalities.

    The two derivatives of one translocation are one abnormality. A derivative that took several
    rearrangements to make is counted as one by some laboratories, and as several by others.
    """
    sure: list[set[object]] = []
    possible: set[object] = set()
    for each in abnormalities:
        steps: set[object] = {p for p in each.rearrangements if p.operation != "der"}
        steps = steps or {each._replace(is_doubtful=False)}
        possible |= steps
        if not each.is_doubtful:
            related = [group for group in sure if group & steps]
            sure = [group for group in sure if not group & steps] + [steps.union(*related)]
    return len(sure), len(possible)


def _monosomal(clone: frozenset[Abnormality]) -> Presence:
    """An autosome is lost, beside another loss or a structural abnormality, in one clone.

    Sources differ on whether the second loss may be of a sex chromosome, so that is a doubt.
    """

    def is_met(found: Iterable[Abnormality], second_losses: tuple[str, ...]) -> bool:
        losses = {each.name for each in found if each.kind == "loss"}
        autosomes = losses - {"x", "y"}
        is_structural = any(each.kind in ("structural", "marker") for each in found)
        has_second = len(autosomes) > 1 or is_structural or not losses.isdisjoint(second_losses)
        return bool(autosomes) and has_second

    sure = [each for each in clone if not each.is_doubtful]
    return _between(is_met(sure, ()), is_met(clone, ("x", "y")))
