"""Transplant patients whose ELN group is not stated, with genetics in either form."""

from cds.fhir.stories import LOINC, coded
from tests.support import answer
from tests.support.stories import AML, transplant

DIAGNOSIS = -170
F, I, A = "favorable", "intermediate", "adverse"  # noqa: E741
KARYOTYPE, RATIO = (LOINC, "33893-9"), (LOINC, "92844-0")
PRESENT, ABSENT = (LOINC, "LA9633-4"), (LOINC, "LA9634-2")
GENES = {
    "npm1": ("54448-6", "HGNC:7910"),
    "flt3": ("79210-1", "HGNC:3765"),
    "cebpa": ("64012-8", "HGNC:1833"),
    "runx1": ("105939-3", "HGNC:10471"),
    "asxl1": ("107251-1", "HGNC:18318"),
    "tp53": ("21739-8", "HGNC:11998"),
}
FUSIONS = {
    "RUNX1-RUNX1T1": "21819-8",
    "CBFB-MYH11": "70291-0",
    "BCR-ABL1": "21821-4",
    "PML-RARA": "21551-7",
}


def patient(**changes):
    return transplant(**{"eln_risk": None} | changes)


def plain(story, karyotype="46,XX[20]", day=DIAGNOSIS, ratio=None, **genes):
    """A gene that is not named is negative, and one that is None is untested."""
    if karyotype:
        story.result(KARYOTYPE, day, None, valueString=karyotype)
    for gene, text in (dict.fromkeys(GENES, "Negative") | genes).items():
        if text:
            story.result((LOINC, GENES[gene][0]), day, None, valueString=text)
    if ratio is not None:
        story.result(RATIO, day, float(ratio))
    return story


def component(code, **value):
    return {"code": coded((LOINC, code))} | value


def variant(story, genes, value=PRESENT, change=None, more=(), day=DIAGNOSIS):
    """A gene in lower case is coded, and any other is given as text."""
    named = [
        coded(("http://www.genenames.org", GENES[gene][1])) if gene in GENES else {"text": gene}
        for gene in genes.split()
    ]
    parts = [component("48018-6", valueCodeableConcept=gene) for gene in named]
    if change:
        parts.append(component("48005-3", valueCodeableConcept={"text": change}))
    return story.result((LOINC, "69548-6"), day, value, component=[*parts, *more])


def fraction(number, unit=None):
    return component("81258-6", valueQuantity={"value": number} | ({"unit": unit} if unit else {}))


def derived(story):
    """What the assessment holds for the input, whether it is settled or only narrowed."""
    found = answer(story, AML, 10)
    return found["inputs"].get("eln-risk") or found.get("narrowed", {}).get("eln-risk")


def groups(story):
    """The groups that remain possible."""
    found = derived(story)
    return set(found["text"].lower().split(" or ")) if found else {F, I, A}
