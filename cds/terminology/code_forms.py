"""The forms that the codes of the standard systems take, with their check digits."""

import re

from cds.terminology.index import Systems

_ICD_10 = r"(?i)[A-Z]\d[\dA-Z]\.?[\dA-Z]{0,4}"
_FORMS = {
    "loinc": (r"(L[AGLP])?\d{1,7}-\d", "LOINC", "1751-7"),
    # A concept's id may be followed by the rest of an expression.
    "snomed": (r"[1-9]\d{5,17}( *[:+|].+)?", "SNOMED CT", "91861009"),
    "rxnorm": (r"[1-9]\d{0,7}", "RxNorm", "121191"),
    "atc": (r"[A-Z](\d\d([A-Z]([A-Z](\d\d)?)?)?)?", "ATC", "L01XA01"),
    "cpt": (r"\d{4}[\dA-Z]", "CPT", "38240"),
    "icd-10": (_ICD_10, "ICD-10", "C83.1"),
    "icd-10-cm": (_ICD_10, "ICD-10-CM", "C83.10"),
}
_VERHOEFF_STEP = (1, 5, 7, 6, 2, 8, 3, 0, 9, 4)


def malformation(systems: Systems, system: str, code: str) -> str:
    """Why the standard with this URI cannot have issued the code. It is empty if it may have."""
    name = next((name for name in _FORMS if systems.uri(name) == system), None)
    if name is None:
        return ""
    form, title, example = _FORMS[name]
    if not re.fullmatch(form, code, re.ASCII):
        return f"{code!r} does not have the form of a code in {title}, such as {example}"
    is_mistyped = (name == "loinc" and code[0].isdigit() and not _passes_luhn(code)) or (
        name == "snomed" and code.isdigit() and not _passes_verhoeff(code)
    )
    return f"{code!r} has the wrong check digit for {title}" if is_mistyped else ""


def _passes_luhn(code: str) -> bool:
    """LOINC's check: every second digit from the right is doubled, and all the digits are added."""
    digits = map(int, reversed(code.replace("-", "")))
    weighted = (digit * (1 + place % 2) for place, digit in enumerate(digits))
    return sum(number // 10 + number % 10 for number in weighted) % 10 == 0


def _passes_verhoeff(code: str) -> bool:
    """SNOMED CT's check. Digits 0 to 4 stand for a pentagon's turns, and 5 to 9 for its flips."""
    product = 0
    for place, digit in enumerate(map(int, reversed(code))):
        moved = digit
        for _ in range(place % 8):
            moved = _VERHOEFF_STEP[moved]
        turn = (product + moved if product < 5 else product - moved) % 5
        product = turn + 5 * ((product < 5) != (moved < 5))
    return product == 0
