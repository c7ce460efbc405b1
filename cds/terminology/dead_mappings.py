"""Refuses a site's mapping that could never match a record, since it would fail in silence.

Each check raises a `ValueError` that gives the cause. Servers do send malformed codes and systems,
so a mapping that needs one is refused only until the site says that its server is such a server.
"""

import json
import re
from difflib import SequenceMatcher
from functools import lru_cache

from cds.terminology.code_forms import malformation
from cds.terminology.index import (
    ANY_ENCOUNTER,
    FLAG,
    LONGEST_NAME,
    OWN_SYSTEMS,
    STRUCTURE_SYSTEM,
    YES_NO,
    Concept,
    Terminology,
    plain_system,
    plain_words,
)

_WEB_ADDRESS = re.compile(r"https?://[^/:]\S*")
_MEANT_AS_A_WEB_ADDRESS = re.compile(r"h[htps]{2,5}:|www\.")
_STRAY_MARK = re.compile(r"""^["'<(]|[,;"'>]$|[\u200b-\u200f\ufeff]""")
_SCHEME_AND_DOMAIN_ENDING = re.compile(r"^http://(www\.)?|\.(org|com|net|info|gov)\b")
_MORE_THAN_ONE_CODE = re.compile(r"[\s,;|%]|\*$|\.[xX]$")
_BOUND = re.compile(r"\s*(?:[<>\u2264\u2265]|=[<>]|-\d)")
_LONGEST_UNIT = 200
_NO_URI = (
    "the system {!r} is neither a URI, such as urn:oid:1.2.3 or https://lab.example/codes, "
    "nor a listed short name, such as loinc"
)
_WAY_OUT = "If your server really sends it, put this line at the top of a .toml mapping file:"

# For the systems that code one sort of thing: that sort, and the kinds that cannot have its codes.
_MEASURES = ("quantity", "count")
_NEVER_CODED_IN = {
    "rxnorm": ("drugs", (*_MEASURES, "condition", "procedure", "encounter")),
    "atc": ("drugs", (*_MEASURES, "condition", "encounter")),
    "icd-10": ("diagnoses", (*_MEASURES, "drug")),
    "icd-10-cm": ("diagnoses", (*_MEASURES, "drug")),
    "icd-10-pcs": ("procedures", (*_MEASURES, "drug", "encounter")),
    "act": ("classes of encounter", (*_MEASURES, "drug", "condition")),
}
_SINGLE_CODE_SYSTEMS = ("loinc", "rxnorm", "atc", "cpt", "icd-10", "icd-10-cm", "icd-10-pcs")


def check_code(known: Terminology, system: str, code: str, *, is_seen: bool = False) -> None:
    """`system` is a URI. `is_seen` says that a record had this code, so that it can match."""
    if not code:
        raise ValueError("the code is empty")
    if not system:
        raise ValueError(_NO_URI.format(system))
    if is_seen:
        return
    if cause := _system_fault(known, system):
        name = plain_words(system).replace(" ", "-")
        line = f"systems.{json.dumps(name)}.uri = {json.dumps(system, ensure_ascii=False)}"
        raise ValueError(f"{cause}. {_WAY_OUT} {line}")
    # athenahealth sends its own numbers as if they were LOINC's, and sites have mapped them.
    if not (system == known.systems.uri("loinc") and code.isdecimal()):
        _refuse_unless_sent(known, system, code, code_fault(known, system, code))


def code_fault(known: Terminology, system: str, code: str) -> str:
    """Why only a server that breaks the rules would send this code. It is empty if any might."""
    if not code.isprintable():
        return f"the code {code!r} holds an invisible character"
    if code.lower().startswith(f"{system.lower()}|"):
        return f"the code {code!r} starts with its system: give only what follows the |"
    if system in map(known.systems.uri, _SINGLE_CODE_SYSTEMS) and _MORE_THAN_ONE_CODE.search(code):
        return f"{code!r} is not one code: give each code in full, and on its own"
    return malformation(known.systems, system, code)


def _refuse_unless_sent(known: Terminology, system: str, code: str, cause: str) -> None:
    """Raises the cause, if there is one and the code is not among its system's `sends`."""
    if not cause:
        return
    listed = ((name, e.sends) for name, e in known.file.systems.items() if e.uri == system)
    name, sent = next(listed, (plain_words(system).replace(" ", "-"), []))
    if code not in sent:
        uri, codes = (json.dumps(each, ensure_ascii=False) for each in (system, [*sent, code]))
        line = f"systems.{json.dumps(name)} = {{ uri = {uri}, sends = {codes} }}"
        raise ValueError(f"{cause}. {_WAY_OUT} {line}")


def _system_fault(known: Terminology, system: str) -> str:
    """A system that a TOML file lists under `systems` is taken as it is written."""
    entries, plain = known.file.systems.values(), plain_system(system)
    if system in OWN_SYSTEMS or any(system == entry.uri for entry in entries):
        return ""
    if ":" not in system or len(system.split()) > 1:
        return _NO_URI.format(system)
    if _is_malformed(plain):
        return f"the system {system!r} is not a well-formed URI"
    for uri in (*(entry.uri for entry in entries if not entry.local), *OWN_SYSTEMS):
        if _is_misspelling(plain, plain_system(uri)):
            return f"the system {system!r} looks like a misspelling of {uri}"
    return ""


def _is_malformed(system: str) -> bool:
    if system.startswith("urn:oid:"):
        # Some servers put a name where the OID belongs, so only a broken number is refused.
        return bool(re.fullmatch(r"\.?|[\d.,]*(\.\.|,)[\d.,]*|[\d.]+\.", system[len("urn:oid:") :]))
    is_broken = _MEANT_AS_A_WEB_ADDRESS.match(system) and not _WEB_ADDRESS.fullmatch(system)
    return bool(is_broken or _STRAY_MARK.search(system) or system.endswith(":"))


@lru_cache(4096)  # Each of a site's codes asks again about the same few systems.
def _is_misspelling(system: str, standard: str) -> bool:
    """An edition or version of a standard, and its neighbour at the same publisher, are not."""
    if system.startswith((f"{standard}/", f"{standard}|", f"{standard}-")):
        return False
    is_hl7s = "hl7." in standard and system.rpartition("/")[0] == standard.rpartition("/")[0]
    if is_hl7s:
        return re.sub(r"\W", "", system) == re.sub(r"\W", "", standard)
    if standard.startswith("urn:oid:") or re.findall(r"\d", system) != re.findall(r"\d", standard):
        return False
    ours, theirs = (_SCHEME_AND_DOMAIN_ENDING.sub("", uri) for uri in (standard, system))
    # The longer a URI, the more of it is shared with other systems, so the edits are counted too.
    same = sum(block.size for block in SequenceMatcher(None, ours, theirs).get_matching_blocks())
    return max(len(ours), len(theirs)) - same <= (1 if len(ours) < len("snomed/sct") else 2)


def check_targets(known: Terminology, system: str, code: str, names: list[str]) -> None:
    """Refuses a code for a concept that is never looked for under such a code."""
    for name in names:
        _check_target(known, system, code, name)


def _check_target(known: Terminology, system: str, code: str, name: str) -> None:
    concept = known.concepts[name]
    if name in (YES_NO, FLAG):
        answers = ", ".join(concept.answers)
        raise ValueError(f"{name} only holds answers, so its code needs one of them: {answers}")
    if name == known.built_in(ANY_ENCOUNTER):
        raise ValueError(f"every Encounter is {name}, whatever its code, so it takes no codes")
    if system == STRUCTURE_SYSTEM and concept.entry.kind != "structure":
        source = concept.entry.from_plan
        instead = f": map it to {source.structure}" if source else ""
        raise ValueError(f"{code!r} is a structure's name, and {name} is not a structure{instead}")
    for short_name, (coded, kinds) in _NEVER_CODED_IN.items():
        if system == known.systems.uri(short_name) and concept.entry.kind in kinds:
            cause = f"{short_name} codes {coded}, but {name} is of kind {concept.entry.kind}"
            _refuse_unless_sent(known, system, code, cause)


def check_word(concept: Concept, answer: str | None, word: str) -> None:
    if answer and _BOUND.match(word):
        raise ValueError(
            f"{word!r} is read as a number or a bound and never as a word, "
            f"so it would only make {plain_words(word)!r} mean {answer}"
        )
    if not answer and concept.entry.kind in (*_MEASURES, "choice", "date", "structure"):
        raise ValueError(f"{concept.id} is found by its codes, and only an answer can have words")


def check_names(names: list[str], filler: list[str]) -> None:
    """Checks the whole texts that mean a concept, and the words that may stand beside them."""
    for word in filler:
        if len(plain_words(word).split()) != 1:
            raise ValueError(f"the filler {word!r} is not one word: give each word on its own")
    left_out = set(map(plain_words, filler))
    for name in names:
        if left_out.issuperset(plain_words(name).split()):
            raise ValueError(f"the name {name!r} has no word that is not filler")
        if len(name) >= LONGEST_NAME:
            raise ValueError(f"the name {name[:40]!r} has {LONGEST_NAME} characters or more")


def check_unit(unit: str) -> None:
    if not unit.strip() or not unit.isprintable() or len(unit) >= _LONGEST_UNIT:
        raise ValueError(f"the unit {unit[:40]!r} is empty, too long or not all printable")
