"""Reads a karyotype written in ISCN, such as `45,XY,-7[12]/46,XY[8]`.

Slashes separate clones. A clone has its number of chromosomes, its sex chromosomes, its
abnormalities and, in brackets, its number of cells. What cannot be read is never taken as normal.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from cds.chart.genetics.abnormalities import (
    OPERATIONS,
    Abnormality,
    Breakpoint,
    Rearrangement,
    Written,
    doubted,
    read_abnormality,
)
from cds.chart.genetics.genetic_terms import WHOLE_CHROMOSOME

LONGEST_TEXT = 10_000
MOST_CLONES = 50
FEWEST_NORMAL_CELLS = 5
"""A normal result from fewer cells than this rules nothing out."""
_CELLS_IN_A_CLONE, _CELLS_FOR_A_LOSS = 2, 3
_NORMAL_COUNT = 46

_PLAIN = str.maketrans("\u2010\u2011\u2012\u2013\u2014\u2212\u223c\u00d7{}", "------~x[]")
_START = re.compile(
    r"(?<![\d.])\d{2,3} ?(?:[~-] ?\d{2,3} ?)?(?:< ?\d ?n ?> ?)?[,.]? ?(?:[xy]|idem|sd?l)"
)
_FRAGMENT = re.compile(rf"(?:{OPERATIONS}) ?\(|[+-] ?\d")
_WORD = re.compile(r"(?<=[ .(;\]])[a-z]{2,}")
_ISCN_WORD = re.compile(
    rf"(?:{OPERATIONS}|psu|idem|sd?l|mar|dmin|inc|cp|or|[pq]ter|cen|mat|pat|dn|[xy]+)[xc]?"
)
_OPENS_PROSE = re.compile(
    r"(?:(?:ab)?normal|(?:fe)?male|karyotype|f?ish|nuc|arr|no|see|in|with|by|consistent|positive"
    r"|present|detected|comments?|note|interpretation)\b"
)
_CELLS = re.compile(r"(?:\[|(?:(?<=[\dxy)])|(?<=mar))\()(cp)?(\d{1,3})(?:cells)?[\])]$")
_COUNT = re.compile(r"(\d{2,3})(?:[~-](\d{2,3}))?(?:<(\d)n[+-]?>)?[,.]?")
_SEX = re.compile(r"[xy]{1,8}\??c?\??")
_REFERENCE = re.compile(r"(idem|sl|sdl)(\d?)(x\d)?")
_NEXT_CLONE = re.compile(r"/|(?<=\])[,;.]?(?=\d\d)")
_NEXT_ABNORMALITY = re.compile(r",|(?<=[)xy])(?=[+-][\dmxy])")
_NORMAL = re.compile(
    r"(?:karyotype:? )?(?:an? |apparently )?normal(?: (?:male|female|diploid))?"
    r"(?: (?:karyotype|cytogenetics|chromosomes?(?: analysis| complement)?))?\.?"
)
_FAILED = re.compile(
    r"\b(?:fail|unsuccessful|insufficient|inadequate|cancel|pending"
    r"|not (?:done|performed|available)"
    r"|no (?:\w{1,12} )?(?:growth|metaphase|mitos|mitotic|dividing|result))"
)
_OTHER_METHOD = re.compile(r"\b(?:nuc ?ish|f?ish|arr)\b")
# A clone's FISH comes before or after its number of cells, and more clones may follow.
_FISH_IN_A_CLONE = re.compile(
    r"(?:(?<=\]) ?\. ?ish[^/]{0,300}|\. ?ish[^/\[]{0,300})(?=(?:\[\w{1,5}\] ?)?/ ?\d\d[ ,~-])"
)
_SECOND_CLONE = re.compile(r"[\[\]]|,.*,x[xy]*(?:,|$)")
_STRAY_CLONE = re.compile(r"\[ ?(?:cp)? ?\d{1,3} ?\]|, ?(?:x[xy]?|idem|sd?l) ?,|/ ?$")
_NORMAL_PROBES = re.compile(r"\((?:[\w' -]{1,20}x2,?){1,8}\)|\([\w', -]{1,80}\)x2")
_DENIAL = re.compile(r"\b(?:no|not|negative|normal|without)\b")
_ASSERTION = re.compile(r"\b(?:positive|abnormal|but|however|except|con|sep|cannot|excluded?)\b")
_MENTION = re.compile(
    rf"\b(?:{OPERATIONS}) ?\([\dxy; ]{{1,12}}\)(?: ?\([pq\d.; ]{{1,30}}\))?"
    rf"|(?:monosomy |(?<![\w)])-)({WHOLE_CHROMOSOME})\b"
    rf"|\b({WHOLE_CHROMOSOME})([pq])"
)

Reach: TypeAlias = Literal["whole", "incomplete", "unreadable", "failed"]


class Karyotype(NamedTuple):
    reach: Reach
    """Only a `whole` karyotype shows that an abnormality is absent."""
    clones: tuple[frozenset[Abnormality], ...] = ()
    """Each clone's acquired abnormalities, with those that it inherits, if seen in enough cells."""
    remarks: str = ""
    """Whatever FISH or prose beside the karyotype says, apart from what it calls normal."""

    @property
    def abnormalities(self) -> frozenset[Abnormality]:
        return frozenset().union(*self.clones)


class _Clone(NamedTuple):
    written: Sequence[Written] = ()
    cells: int | None = None
    """None if they are not counted, or are a composite, whose abnormalities are all clonal."""
    parent: str = ""
    """The clone that it builds on, such as `sl` or `sdl2`."""
    reach: Reach = "whole"


def read_karyotype(text: str) -> Karyotype:
    if len(text) > LONGEST_TEXT:
        return Karyotype("unreadable")
    text = " ".join(unicodedata.normalize("NFKC", text).lower().translate(_PLAIN).split())
    if _NORMAL.fullmatch(text):
        return Karyotype("whole")
    if "//" in text.replace(" ", ""):
        # ISCN puts a donor's cells after two slashes, so this is not the patient's own karyotype.
        return Karyotype("failed")
    start = _FRAGMENT.match(text) or _START.search(text)
    if not start:
        return Karyotype("failed" if _FAILED.search(text) or not text else "unreadable")
    before, text = text[: start.start()], text[start.start() :].replace(".ish", ".ish ")
    probes = [match[0] for match in _FISH_IN_A_CLONE.finditer(text)]
    iscn, after = _split_off_prose(_FISH_IN_A_CLONE.sub("", text))
    if before.endswith(("[", "(", '"')):
        iscn = iscn.removesuffix({"[": "]", "(": ")", '"': '"'}[before[-1]])
    pieces = _NEXT_CLONE.split(iscn)
    if len(pieces) > MOST_CLONES:
        return Karyotype("unreadable")
    clones = _with_breakpoints_repeated([_read_clone(piece) for piece in pieces])
    return _with_prose(_of_clones(clones), before, " ".join([after, *probes]))


def _split_off_prose(text: str) -> tuple[str, str]:
    """The ISCN, without its spaces, and whatever follows it."""
    words = (word for word in _WORD.finditer(text) if not _ISCN_WORD.fullmatch(word[0]))
    end = next((word.start() for word in words if word[0] != "cells"), len(text))
    lead, after = text[:end].replace(" ", ""), text[end:]
    iscn = lead.rstrip(".(;:-")
    if after and not _has_ended(iscn, lead, after):
        return text.replace(" ", ""), ""
    # A comma that leads to anything but a summary may be where the list was cut off.
    if iscn.endswith("],") or after.startswith(("normal", "male", "female")):
        iscn = iscn.rstrip(",")
    return iscn.replace("])", "]"), after


def _has_ended(iscn: str, lead: str, after: str) -> bool:
    """Whether the words that come `after` are prose, and not damage in the middle of a clone.

    `lead` is the ISCN with the punctuation that follows it.
    """
    if _CELLS.search(iscn.rstrip(",)")) or _CELLS.search(iscn):
        return True
    is_closed = iscn.count("(") <= iscn.count(")")
    return is_closed and bool(lead.endswith((".", ";", ":")) or _OPENS_PROSE.match(after))


def _read_clone(text: str) -> _Clone:
    has_own_count = _has_own_count(text)
    text, cells = _without_cells(text)
    count = _COUNT.match(text)
    tokens = _tokens(text[count.end() :] if count else text)
    sex = tokens.pop(0) if _SEX.fullmatch(tokens[0]) else ""
    parent = _REFERENCE.fullmatch(tokens[0]) if tokens else None
    written, reach = _read_list(tokens[bool(parent) :])
    if reach == "unreadable" and not has_own_count:
        # Its number of cells may be what was lost, so it may not be a clone at all.
        written = [Written(sign, doubted(found)) for sign, found in written]
    if parent:
        return _Clone(written, cells, parent[1] + parent[2], reach)
    if not count:
        return _Clone(
            written, cells, "", "incomplete" if reach == "whole" and written else "unreadable"
        )
    unlisted = _unlisted(count, sex, tokens)
    is_explained = tokens or unlisted or _is_normal(count, sex)
    return _Clone(
        [*written, Written("", unlisted)], cells, "", reach if is_explained else "unreadable"
    )


def _has_own_count(text: str) -> bool:
    """Damage may join two clones, and then the number of cells is only the second one's."""
    counted = _CELLS.search(text)
    return counted is not None and not _SECOND_CLONE.search(text[: counted.start()])


def _without_cells(text: str) -> tuple[str, int | None]:
    counted = _CELLS.search(text)
    if not counted:
        return text, None
    return text[: counted.start()], None if counted[1] else int(counted[2])


def _read_list(tokens: Sequence[str]) -> tuple[list[Written], Reach]:
    read = [read_abnormality(token) for token in tokens if token != "inc"]
    reach: Reach = "incomplete" if "inc" in tokens else "whole"
    return [each for each in read if each], reach if all(read) else "unreadable"


def _is_normal(count: re.Match[str], sex: str) -> bool:
    """Whether a clone that lists nothing has the chromosomes that it should. `47,XXYc` does."""
    return bool(sex) and int(count[1]) == _NORMAL_COUNT + len(sex.rstrip("c?")) - 2


def _tokens(text: str) -> list[str]:
    """A comma inside brackets is a slip for a full stop, as in `p13,1`, or for a semicolon."""
    text = re.sub(r"(?<=[pq]\d\d),(?=\d\d?[pq;)])", ".", text)
    text = re.sub(r"\([\dpqxy.,;]{1,40}\)", lambda group: group[0].replace(",", ";"), text)
    return _NEXT_ABNORMALITY.split(text)


def _unlisted(count: re.Match[str], sex: str, tokens: Sequence[str]) -> tuple[Abnormality, ...]:
    """What only the count or the sex chromosomes show, as in `92,XXYY` or `45,X`."""
    sets = int(count[3] or round(int(count[1]) / 23))
    if sets != 2:
        is_accounted_for = tokens or int(count[1]) == sets * 23
        is_doubtful = bool(tokens) and not count[3]
        return (Abnormality("ploidy", is_doubtful=is_doubtful),) if is_accounted_for else ()
    if "c" in sex or not sex or any(re.search(r"[(;+-][xy]", token) for token in tokens):
        return ()
    extra = len(sex.rstrip("?")) - 2
    if not extra or not (tokens or int(count[1]) == _NORMAL_COUNT + extra):
        return ()
    return (Abnormality("gain" if extra > 0 else "loss", "x", is_doubtful=True),)


def _with_breakpoints_repeated(clones: list[_Clone]) -> list[_Clone]:
    """ISCN gives a rearrangement's breakpoints only once, however many clones have it."""
    found = [a for clone in clones for each in clone.written for a in each.abnormalities]
    known: dict[tuple[str, tuple[str, ...]], set[Rearrangement]] = {}
    for part in (part for each in found for part in each.rearrangements if part.breakpoints):
        known.setdefault(part[:2], set()).add(part)

    def in_full(part: Rearrangement) -> Rearrangement:
        same = known.get(part[:2], ())
        if part.breakpoints or not same:
            return part
        vague = part._replace(breakpoints=tuple(map(Breakpoint, part.chromosomes)))
        return min(same) if len(same) == 1 else vague

    def completed(written: Written) -> Written:
        abnormalities = (
            each._replace(rearrangements=tuple(map(in_full, each.rearrangements)))
            for each in written.abnormalities
        )
        return Written(written.sign, tuple(abnormalities))

    return [clone._replace(written=list(map(completed, clone.written))) for clone in clones]


def _of_clones(clones: list[_Clone]) -> Karyotype:
    contents = _with_inheritance(clones)
    cells: Counter[Abnormality] = Counter()
    for clone, content in zip(clones, contents, strict=True):
        cells.update(dict.fromkeys(content or (), clone.cells or _CELLS_FOR_A_LOSS))
    clonal = tuple(found for each in contents if (found := _clonal(each or frozenset(), cells)))
    reaches = {clone.reach for clone in clones}
    if "unreadable" in reaches or None in contents:
        return Karyotype("unreadable", clonal)
    examined = sum(FEWEST_NORMAL_CELLS if c.cells is None else c.cells for c in clones)
    is_too_few = examined < FEWEST_NORMAL_CELLS and not clonal
    return Karyotype("incomplete" if is_too_few or "incomplete" in reaches else "whole", clonal)


def _with_inheritance(clones: list[_Clone]) -> list[frozenset[Abnormality] | None]:
    """Each clone's abnormalities. None for a clone whose stemline or sideline is not there."""
    own = [_changed(frozenset(), clone.written) for clone in clones]
    stemlines = [found for c, found in zip(clones, own, strict=True) if found and not c.parent]
    sidelines: list[frozenset[Abnormality]] = []
    contents: list[frozenset[Abnormality] | None] = []
    for clone, found in zip(clones, own, strict=True):
        if not clone.parent:
            contents.append(found)
            continue
        inherited = _parent(clone.parent, stemlines, sidelines)
        if inherited is None and any(not other.parent for other in clones):
            inherited = next(iter(stemlines), frozenset())
        contents.append(None if inherited is None else _changed(inherited, clone.written))
        sidelines.append(contents[-1] or frozenset())
    return contents


def _parent(
    name: str, stemlines: list[frozenset[Abnormality]], sidelines: list[frozenset[Abnormality]]
) -> frozenset[Abnormality] | None:
    """`idem` and `sl` are the stemline, `sdl1` the first sideline, and `sdl` the latest one."""
    lines = sidelines if name.startswith("sdl") else stemlines
    number = int(name[-1]) if name[-1].isdigit() else len(lines) if name == "sdl" else 1
    return lines[number - 1] if 0 < number <= len(lines) else None


def _changed(
    inherited: frozenset[Abnormality], changes: Sequence[Written]
) -> frozenset[Abnormality]:
    """In a subclone, `-8` undoes the stemline's `+8`, and `-del(5)(q13)` takes that one away."""
    found = set(inherited)
    opposites: dict[str, Literal["gain", "loss"]] = {"gain": "loss", "loss": "gain"}
    for sign, abnormalities in changes:
        for each in abnormalities:
            undone = each._replace(kind=opposites.get(each.kind, each.kind))
            if each.kind in opposites and undone in inherited and undone in found:
                found.remove(undone)
            elif sign == "-" and each.kind != "loss":
                found.discard(each)
            else:
                found.add(each)
    # Older reports write a chromosome that is rearranged, not lost, as `-7,+der(7)`.
    added = (a for sign, each in changes if sign == "+" for a in each if a.rearrangements)
    replaced = {Abnormality("loss", c) for a in added for c in a.rearrangements[0].chromosomes}
    return frozenset(a._replace(is_doubtful=True) if a in replaced else a for a in found)


def _clonal(found: frozenset[Abnormality], cells: Counter[Abnormality]) -> frozenset[Abnormality]:
    """A clone needs two cells, or three for a loss. A loss in a clone of two is in doubt."""
    seen_twice = {each for each in found if cells[each] >= _CELLS_IN_A_CLONE}
    weak = {a for a in seen_twice if a.kind == "loss" and cells[a] < _CELLS_FOR_A_LOSS}
    sure = seen_twice - weak
    return frozenset(sure | {a._replace(is_doubtful=True) for a in weak if sure})


def _with_prose(karyotype: Karyotype, before: str, after: str) -> Karyotype:
    """Prose and FISH are not read in full, so an abnormality that they name is only in doubt."""
    prose = _OTHER_METHOD.split(after, maxsplit=1)[0]
    clauses = re.split(r"\. |; ", _NORMAL_PROBES.sub("", f"{before}. {after}"))
    remarks = " ".join(c for c in clauses if _ASSERTION.search(c) or not _DENIAL.search(c)).strip()
    reach, clones = karyotype.reach, karyotype.clones
    is_contradicted = not clones and re.search(r"\babnormal\b|x[013-9]\b|\b(?:con|se?p)\b", remarks)
    if _STRAY_CLONE.search(before) or _STRAY_CLONE.search(prose) or is_contradicted:
        reach = "unreadable"
    elif reach == "whole" and not clones and _FAILED.search(f"{before} {prose}"):
        reach = "incomplete"
    mentioned = frozenset(_mentioned(remarks, karyotype.abnormalities))
    return Karyotype(reach, (*clones, mentioned) if mentioned else clones, remarks)


def _mentioned(remarks: str, listed: frozenset[Abnormality]) -> Iterator[Abnormality]:
    """The abnormalities that the remarks name, and the karyotype does not."""
    parts = {part[:2] for each in listed for part in each.rearrangements}
    broken = {chromosome for _, chromosomes in parts for chromosome in chromosomes}
    for match in _MENTION.finditer(remarks):
        if match[2] in broken:
            continue
        as_iscn = f"-{match[1]}" if match[1] else match[0].replace(" ", "")
        written = read_abnormality(f"del({match[2]})({match[3]})" if match[2] else as_iscn)
        for each in written.abnormalities if written else ():
            if each not in listed and parts.isdisjoint(p[:2] for p in each.rearrangements):
                yield each._replace(is_doubtful=True)
