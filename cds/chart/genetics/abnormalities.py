"""One abnormality of a karyotype, such as `+8` or `der(7)t(3;7)(q11.2;q21)`, as ISCN writes it.

The text that is read here is in lower case and has no spaces.
"""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from cds.chart.genetics.genetic_terms import WHOLE_CHROMOSOME

OPERATIONS = (
    "add|del|der|dic|dup|fis|hsr|ider|idic|ins|inv|psudic|psuidic|qdp|rob|tas|trc|trp|i|r|t"
)
_CHROMOSOME = rf"(?:\??(?:{WHOLE_CHROMOSOME})\??|\?)"
_HEAD = re.compile(rf"(\??)({OPERATIONS})(\??)\(({_CHROMOSOME}(?:[;:]{_CHROMOSOME}){{0,7}})\)")
_BAND = r"(?:\??[pq](?:ter|[\d?]{0,3}(?:\.[\d?]{1,3})?(?:[~-][pq]?[\d.?]{1,5})?)|\?)"
_BANDS = re.compile(rf"\(((?:{_BAND}[;:]?){{1,8}}+)\)")
_ONE_BAND = re.compile(_BAND)
_BAND_NUMBERS = re.compile(r"([pq])(\d\d?)?(?:\.\d*)?(?:[~-](?:\1?([1-4]\d))?[\d.]*)?")
# Mistyped bands, or ISCN's long form, which cannot be hiding a second abnormality.
_ODD_BANDS = re.compile(r"(?:[\d.;:?>~(\[-]|[pq](?:ter)?|cen|hsr){1,200}+\)")
_ONLY_BANDS = re.compile(r"(?:[\d.;:?>~()x-]|[pq](?:ter)?|cen){1,200}+")
_ENDING = re.compile(r"(?:x\d\d?(?:[~-]\d\d?)?)?(\??c|mat|pat|dn)?(?:x\d\d?)?(\??)$")
_WHOLE = re.compile(rf"(\??)({WHOLE_CHROMOSOME})")
_MARKERS = re.compile(r"\??(?:(\d{1,3})(?:[~-](\d{1,3}))?)?(mar|r|dmin|ace|min)(\d{0,2})")
_HARMLESS = re.compile(
    rf"(?:{WHOLE_CHROMOSOME})(?:qh|ph|ps|pss|pstk|cenh)[+-]?|inv\(9\)\(p1[123](?:\.\d)?q(?:1[23]|21)\)"
)
_MOST_MARKERS = 10
_FIRST_BAND, _LAST_BAND = 10, 49


class Breakpoint(NamedTuple):
    """A stretch of bands on one arm: `q22` is ("q", 22, 22), and `q2?` is ("q", 20, 29)."""

    chromosome: str
    arm: str = ""
    """Empty if not even the arm is known."""
    first: int = _FIRST_BAND
    last: int = _LAST_BAND

    def lies_in(self, region: "Breakpoint") -> bool | None:
        """None if it is too vague to tell."""
        if self.chromosome != region.chromosome:
            return False
        if not self.arm:
            return None
        if self.arm != region.arm or self.last < region.first or self.first > region.last:
            return False
        return True if region.first <= self.first and self.last <= region.last else None


class Rearrangement(NamedTuple):
    operation: str
    """ISCN's word for it, such as `t` or `del`."""
    chromosomes: tuple[str, ...]
    breakpoints: tuple[Breakpoint, ...] = ()
    """Empty if none is written, as in `inv(16)`."""


class Abnormality(NamedTuple):
    kind: Literal["gain", "loss", "structural", "marker", "ploidy"]
    name: str = ""
    """The chromosome that is gained or lost, or what tells one marker from another."""
    rearrangements: tuple[Rearrangement, ...] = ()
    """A derivative chromosome comes first, and then whatever made it."""
    is_doubtful: bool = False


class Written(NamedTuple):
    """What stands between two commas. Something inborn or harmless has no abnormalities."""

    sign: str
    abnormalities: tuple[Abnormality, ...]


def read_abnormality(text: str) -> Written | None:
    """None if it cannot be read."""
    if "or" in text:
        return _any_of(text.split("or"))
    is_doubtful = text.startswith("?")
    text = text.removeprefix("?")
    sign = text[:1] if text.startswith(("+", "-")) else ""
    text = text[len(sign) :]
    if _HARMLESS.fullmatch(text):
        return Written("", ())
    body, origin, query = _without_ending(text)
    found = _numerical(sign, body) or _markers(body) or _structural(body)
    if not found:
        return _mistyped(sign, text)
    if origin and "?" not in origin:
        return Written("", ())
    return Written(sign, doubted(found) if is_doubtful or origin or query else tuple(found))


def _any_of(alternatives: list[str]) -> Written | None:
    either = [read_abnormality(each) for each in alternatives]
    found = [each for written in either if written for each in written.abnormalities]
    return Written("", doubted(found)) if all(either) else None


def _mistyped(sign: str, text: str) -> Written | None:
    """With a bracket too many or too few, the chromosomes may still be plain, though not the bands.

    `ins(3)(3;?)(p21;?)` cannot be a lesion of any chromosome but 3.
    """
    heads = list(_HEAD.finditer(text))
    rest = _HEAD.sub("", text)
    if not (heads and _ONLY_BANDS.fullmatch(rest) and text.count(")") >= len(heads) + 1):
        return None
    named = re.findall(rf"(?<![\d.pq])({WHOLE_CHROMOSOME})(?=[pq;)])", rest)
    parts = []
    for head in heads:
        chromosomes = tuple(name.strip("?") or "?" for name in re.split("[;:]", head[4]))
        parts.append(
            Rearrangement(head[2], chromosomes, tuple(map(Breakpoint, [*chromosomes, *named])))
        )
    return Written(sign, (Abnormality("structural", "", tuple(parts), is_doubtful=True),))


def _without_ending(text: str) -> tuple[str, str, str]:
    """Takes off a number of copies (`x2`), a mark of being inborn (`c`) and a question mark."""
    ending = _ENDING.search(text, max(1, len(text) - 16))
    return (text[: ending.start()], ending[1] or "", ending[2]) if ending else (text, "", "")


def doubted(found: Iterable[Abnormality]) -> tuple[Abnormality, ...]:
    return tuple(each._replace(is_doubtful=True) for each in found)


def _numerical(sign: str, text: str) -> list[Abnormality]:
    match = _WHOLE.fullmatch(text)
    if not (sign and match):
        return []
    return [Abnormality("gain" if sign == "+" else "loss", match[2], is_doubtful=bool(match[1]))]


def _markers(text: str) -> list[Abnormality]:
    """`+1~3mar` is one marker for certain, and two in doubt. Double minutes count once."""
    match = _MARKERS.fullmatch(text)
    if not match:
        return []
    fewest = int(match[1] or 1)
    most = int(match[2] or fewest) if match[3] in ("mar", "r") else 1
    first = int(match[4] or 1)
    return [
        Abnormality("marker", f"{match[3]}{first + n}", is_doubtful=n >= fewest or "?" in text)
        for n in range(min(most, _MOST_MARKERS))
    ]


def _structural(text: str) -> list[Abnormality]:
    """Several rearrangements in a row are one derivative chromosome, or else lack their commas."""
    parts: list[Rearrangement] = []
    is_doubtful, at = False, 0
    while at < len(text):
        head = _HEAD.match(text, at)
        if not head:
            return []
        named = re.split("[;:]", head[4])
        is_doubtful |= bool(head[1] or head[3]) or any("?" in c and c != "?" for c in named)
        chromosomes = tuple(name.strip("?") or "?" for name in named)
        breakpoints, at = _breakpoints(text, head.end(), chromosomes)
        parts.append(Rearrangement(head[2], chromosomes, breakpoints))
    if parts and parts[0].operation in ("der", "ider"):
        return [Abnormality("structural", "", tuple(parts), is_doubtful)]
    return [Abnormality("structural", "", (part,), is_doubtful) for part in parts]


def _breakpoints(
    text: str, at: int, chromosomes: tuple[str, ...]
) -> tuple[tuple[Breakpoint, ...], int]:
    """The breakpoints that are written at a place in the text, and where they end."""
    unknown = tuple(map(Breakpoint, chromosomes))
    bands = _BANDS.match(text, at)
    if not bands:
        odd = _ODD_BANDS.match(text, at)
        # The long form can bring in pieces of chromosomes that the head does not name.
        named = re.findall(rf"(?<![\d.pq])({WHOLE_CHROMOSOME})[pq]", odd[0]) if odd else []
        return (unknown + tuple(map(Breakpoint, named)), odd.end()) if odd else ((), at)
    groups = [_ONE_BAND.findall(group) for group in re.split("[;:]", bands[1])]
    if len(chromosomes) == 1:
        groups = [[band for group in groups for band in group]]
    elif len(groups) == 1:
        groups = [[band] for band in groups[0]]
    if len(groups) != len(chromosomes) or not all(groups):
        return unknown, bands.end()
    pairs = zip(chromosomes, groups, strict=True)
    return tuple(read_band(name, band) for name, group in pairs for band in group), bands.end()


def read_band(chromosome: str, band: str) -> Breakpoint:
    """Sub-bands are dropped. A question mark leaves open every digit that follows it."""
    match = _BAND_NUMBERS.match(band)
    if not match:
        return Breakpoint(chromosome)
    arm, number, up_to = match.groups()
    if not number:
        return Breakpoint(chromosome, arm)
    if len(number) == 1:
        return Breakpoint(chromosome, arm, int(number) * 10, int(number) * 10 + 9)
    first, last = sorted((int(number), int(up_to or number)))
    return Breakpoint(chromosome, arm, first, last)
