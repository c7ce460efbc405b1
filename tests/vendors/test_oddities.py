"""What real records hold, each read to the right value."""

import pytest

from cds.fhir.stories import LOINC, RXNORM, SNOMED, coded, quantity
from tests.support.stories import (
    CISPLATIN,
    EBOLA,
    MANTLE_CELL,
    MEASURED,
    MILD,
    RT,
    ebola,
    lymphoma,
    radiotherapy,
    record,
    status_code,
)

ALBUMIN = (LOINC, "1751-7")


def with_result(name, **fields):
    """A story whose only result for the input has these fields, and the model that reads it."""
    code = LOINC, MEASURED[name][0]
    if name in ("hemoglobin", "ecog"):
        story, model = radiotherapy(**{name: None}), (RT,)
    elif name in ("bun", "potassium", "alt"):
        story, model = ebola(**MILD | {name: None}), (EBOLA,)
    else:
        story, model = lymphoma(**{name: None}), ()
    story.result(code, 0, None, **fields)
    return story, *model


def entry(found, name):
    return next((v for k, v in found["inputs"].items() if k.partition("@")[0] == name), None)


def amount(value, unit=None, **more):
    return {"valueQuantity": {"value": value} | ({"unit": unit} if unit else {}) | more}


COUNTS = [
    "10*3/uL", "10*9/L", "x10*9/L", "x10e3/uL", "X 10E9/L", "K/uL", "K/mm^3", "10^3/\u00b5L",
    "10^3/\u03bcL", "billion per liter", "thousand per microliter",
]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "fields", "expected"),
    [
        *[("platelets", amount(210, unit), 210) for unit in COUNTS],
        ("platelets", amount(210_000, "/uL"), 210),
        ("platelets", amount(210, code="10*9/L"), 210),
        ("platelets", amount("210", "K/uL"), 210),
        ("platelets", {"valueString": "210 K/uL"}, 210),
        ("platelets", {"valueString": "210,000 /uL"}, 210),
        ("platelets", {"valueString": "210", "valueQuantity": {"unit": "K/uL"}}, 210),
        ("platelets", {"dataAbsentReason": {"text": "210.00000 K/mm^3"}}, 210),
        ("albumin", amount(41, "g/L"), 4.1),
        ("albumin", amount(4.1, "gram per deciliter", code="g/dL"), 4.1),
        ("albumin", amount(4.1, "G/DL", comparator=None), 4.1),
        ("albumin", {"valueString": "4,1 g/dL"}, 4.1),
        ("albumin", amount(600, "umol/L"), 600e-6 * 66_500 / 10),
        ("hemoglobin", amount(10.5, "g/dl"), 105),
        ("hemoglobin", amount(7, "mmol/L"), 7 * 16.11),
        ("alt", amount(80, "IU/L"), 80),
        ("potassium", amount(4.4, "mEq/L"), 4.4),
        ("bun", amount(5, "mmol/L"), 5 * 28.014 / 10),
        ("bun", amount(60, "mg/dl") | {"code": coded((LOINC, "3091-6"))}, 60 * 28.014 / 60.056),
        ("ecog", {"valueString": "2"}, 2),
        ("ecog", {"valueCodeableConcept": {"text": "ECOG 2"}}, 2),
    ],
)
def test_values(read, name, fields, expected):
    fields = dict(fields)
    code = fields.pop("code", None)
    story, *model = with_result(name, **fields)
    if code:
        story.resources[-1]["code"] = code
    assert entry(read(story, *model), name)["value"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("hemoglobin", {"valueString": "10"}),
        ("platelets", amount(210)),
        ("platelets", amount(210, "mg/dL")),
        ("platelets", amount(210, "\u03bcg")),
        ("platelets", amount(210, "K/uL", code="/uL")),
        ("platelets", amount(1e308, "10*4/uL")),
        ("ki67", amount("40-20", "%")),
        *[("ki67", {"valueString": text}) for text in ("0-1", "+1", "np", "20/40%")],
        *[("ecog", {"valueString": text}) for text in ("1/2", "-1", "1 or more", "1+")],
        ("albumin", {"valueRatio": {"numerator": {"value": 4}}}),
        ("albumin", {"valueAttachment": {"title": "report"}}),
        ("albumin", {"valueCodeableConcept": {"text": "see note"}}),
        ("albumin", amount(4, "g/dL") | {"effectiveDateTime": "<dateTime>"}),
        ("albumin", amount(4, "g/dL") | {"effectiveDateTime": None}),
        ("albumin", amount(4, "g/dL") | {"effectiveDateTime": "2026"}),
        ("ldh", amount(300, "U/L")),
    ],
)
def test_what_cannot_be_used_is_visibly_rejected(read, name, fields):
    found = read(*with_result(name, **fields))
    assert name in found["missing"]
    assert [rejected["input"] for rejected in found["rejected"]] == [name]


@pytest.mark.parametrize(
    ("fields", "tier"),
    [
        ({"valueString": "<10 %"}, "low"),
        (amount(40, "%", comparator=">"), "high"),
        (amount(20, "%", comparator=">"), None),
        ({"valueString": "<50%"}, None),
        ({"valueCodeableConcept": {"text": "GT 45 %"}}, "high"),
        ({"valueRange": {"low": quantity(20, "%"), "high": quantity(40, "%")}}, None),
    ],
)
def test_a_bound_is_used_only_when_all_of_it_agrees(read, fields, tier):
    assert read(*with_result("ki67", **fields)).get("tier") == tier


@pytest.mark.parametrize("text", ["<2", "< 2", "\u22641"])
def test_a_bound_is_not_taken_for_the_answer_that_it_names(read, text):
    below_two = read(*with_result("ecog", valueString=text))
    score = read(radiotherapy(ecog=1), RT)["score"]
    assert below_two.get("score_range", [below_two.get("score")])[0] == score


@pytest.mark.parametrize(
    ("fields", "tier"),
    [
        ({"referenceRange": [{"text": "120-250"}]}, "intermediate"),
        ({"referenceRange": [{"text": "120 - 350 U/L"}]}, "low"),
        ({"referenceRange": [{"text": "<=350 IntlUnit/L"}]}, "low"),
        ({"referenceRange": [{"high": {"value": 300}}]}, "intermediate"),
        ({"referenceRange": [{"low": {"value": 120}}]}, None),
        ({"referenceRange": "120-250"}, None),
        ({"interpretation": {"text": "High"}}, "intermediate"),
        (
            {
                "interpretation": [
                    {"coding": [{"system": "http://hl7.org/fhir/v2/0078", "code": "N"}]}
                ]
            },
            "low",
        ),
    ],
)
def test_reference_ranges_and_flags(read, fields, tier):
    assert read(*with_result("ldh", **amount(300, "U/L"), **fields)).get("tier") == tier


def low_albumin(**changes):
    """Normal a week before diagnosis; low on the day, and so high risk, if that result counts."""
    story = lymphoma(albumin=None)
    record(story, "albumin", -7, 4.2)
    result = record(story, "albumin", 0, 2.5)
    result.update(changes)
    for name in [name for name in changes if changes[name] is None]:
        del result[name]
    return story


def codings(*pairs):
    return {"code": {"coding": [{"system": system, "code": code} for system, code in pairs]}}


def dated(**fields):
    return {"effectiveDateTime": None} | fields


NOON = "2026-03-10T12:00:00Z"


@pytest.mark.parametrize(
    "changes",
    [
        *[{"status": s} for s in ("amended", "corrected", "preliminary", "unknown", None)],
        codings(("urn:oid:1.2.840.114350.1.13.0.1.7.5.737384.600012", "ALB"), ALBUMIN),
        codings((LOINC, "7941"), ALBUMIN),
        codings(("urn:oid:2.16.840.1.113883.6.1", "1751-7")),
        codings((LOINC, "61151-7")),
        {"code": {"coding": [{"system": LOINC, "code": "1751-7", "display": None}], "text": None}},
        {"component": [{"code": {"coding": None}}], "focus": [], "context": {"reference": "x"}},
        codings((LOINC, "24323-8"))
        | {"valueQuantity": None, "component": [{"code": coded(ALBUMIN)} | amount(25, "g/L")]},
        dated(effectiveInstant=NOON),
        dated(effectivePeriod={"start": NOON}),
        dated(effectivePeriod={"end": NOON, "stop": NOON}),
        dated(effectiveTiming={"event": [NOON]}),
        dated(issued=NOON),
        {"issued": "2027-01-01T00:00:00Z"},
        *[
            {"effectiveDateTime": "2026-03-10" + time}
            for time in ("", "T12:00:00.1234567+05:30", "T12:00:00.5Z", "T02: 19: 13", "T12:00:00")
        ],
        *[
            {"subject": {"reference": reference}}
            for reference in (
                "https://ehr.example/fhir/Patient/p",
                "Patient/p/_history/2",
                "urn:uuid:p",
                "Patient?identifier=urn:mrn|7",
            )
        ],
        {"subject": {"identifier": {"system": "urn:mrn", "value": "7"}}},
        {"id": "e" * 200},
    ],
)
def test_a_result_that_counts(read, changes):
    story = low_albumin(**changes)
    story.patient["identifier"] = [{"system": "urn:mrn", "value": "7"}]
    found = read(story)
    assert (found["tier"], found["inputs"]["albumin"]["value"]) == ("high", 2.5)
    assert "gaps" not in found


@pytest.mark.parametrize(
    "changes",
    [
        *[{"status": s} for s in ("entered-in-error", "entered-in-error ", "cancelled")],
        {"valueQuantity": None},
        {"valueQuantity": None, "dataAbsentReason": {"text": "Hemolyzed"}},
        codings((LOINC, "7941")),
        codings(("urn:oid:1.2.840.114350.1.13.0.1.7.5.737384.600012", "1751-7")),
        {"code": {"text": "Albumin, urine"}},
        {"subject": {"reference": "Patient/p2"}},
        {
            "focus": [{"reference": "#d"}],
            "contained": [{"resourceType": "RelatedPerson", "id": "d"}],
        },
    ],
)
def test_a_result_that_does_not_count(read, changes):
    found = read(low_albumin(**changes))
    assert (found["tier"], found["inputs"]["albumin"]["value"]) == ("low", 4.2)


def test_a_measured_value_beats_a_derived_one_which_is_labelled(read):
    story = lymphoma(lymphocytes=None)
    story.result((LOINC, "736-9"), 0, 25, "%")
    story.result((LOINC, "6690-2"), 0, 8000, "/uL")
    derived = read(story)["inputs"]["lymphocytes"]
    assert derived["value"] == 2
    assert derived["derived"]
    record(story, "lymphocytes", 0, 2.2)
    assert read(story)["inputs"]["lymphocytes"]["value"] == 2.2


@pytest.mark.parametrize(
    "changes",
    [
        {"clinicalStatus": None},
        {"clinicalStatus": "active"},
        {"clinicalStatus": {"coding": [{"display": "Active"}]}},
        {"clinicalStatus": {"extension": [{"url": "data-absent-reason", "valueCode": "unknown"}]}},
        {"onsetDateTime": None, "onsetString": "2026-03-10"},
        {"onsetDateTime": None, "onsetString": "last spring", "recordedDate": "2026-03-10"},
        {"onsetDateTime": None, "onsetPeriod": {"start": NOON}},
        {"onsetDateTime": "2026-03"},
        codings(("http: //snomed.info/sct", MANTLE_CELL[1])),
        codings(("urn:oid:2.16.840.1.113883.6.96", MANTLE_CELL[1])),
    ],
)
def test_a_diagnosis_that_counts(read, changes):
    story = lymphoma(albumin=2.5)
    story.resources[1].update(changes)
    assert read(story)["tier"] == "high"


@pytest.mark.parametrize("status", ["entered-in-error", "refuted"])
def test_a_voided_diagnosis_with_no_clinical_status(read, status):
    story = lymphoma(diagnosed=False)
    story.condition(
        MANTLE_CELL, 0, clinicalStatus=None, verificationStatus=status_code("ver", status)
    )
    assert read(story) == "silence"


@pytest.mark.parametrize(
    ("born", "expected"),
    [
        (None, "incomplete"),
        ("2008-03-11", "silence"),
        ("2008-03-10", "scored"),
        ("2008", "incomplete"),
        ("1960", "scored"),
    ],
)
def test_birth_dates(read, born, expected):
    story = lymphoma()
    story.patient.update(birthDate=born, gender=None)
    found = read(story)
    assert (found if isinstance(found, str) else found["status"]) == expected


def test_days_are_counted_in_the_anchors_offset(read):
    story = lymphoma(diagnosed="2026-03-10T23:00:00-08:00", albumin=None)
    # 9 January is day -60. In the anchor's offset this one is still 8 January.
    record(story, "albumin", "2026-01-09T07:00:00Z", 2.5)
    assert "albumin" in read(story)["missing"]
    record(story, "albumin", "2026-01-09", 4.0)
    assert read(story)["tier"] == "low"


@pytest.mark.parametrize("status", ["unknown", "stopped", "in-progress", None])
def test_procedures_with_a_period_and_any_live_status(read, status):
    story = radiotherapy(fractions=())
    period = {"start": NOON, "end": "2026-03-18"}
    story.procedure((SNOMED, "33195004"), None, status=status, performedPeriod=period)
    assert read(story, RT)["anchor"]["date"] == "2026-03-10"


@pytest.mark.parametrize("reference", ["#m", "Medication/m", "https://ehr.example/Medication/m"])
def test_contained_and_referenced_medications(read, reference):
    story = radiotherapy(concurrent_chemotherapy=None)
    drug = {"resourceType": "Medication", "id": "m", "code": coded(CISPLATIN)}
    order = story.prescribed(
        CISPLATIN, 1, medicationCodeableConcept=None, medicationReference={"reference": reference}
    )
    if reference == "#m":
        order["contained"] = [{"resourceType": 7}, drug]
    else:
        story.resources.append(drug)
    assert read(story, RT)["inputs"]["concurrent-chemotherapy"]["value"] is True


@pytest.mark.parametrize("reference", ["#gone", "Medication/gone", "patient", "conditions"])
def test_a_drug_that_cannot_be_named_is_never_passed_over(read, reference):
    story = radiotherapy(concurrent_chemotherapy=None)
    named = {"medicationCodeableConcept": None, "medicationReference": {"reference": reference}}
    story.prescribed((RXNORM, "309311"), 1, **named)
    found = read(story, RT)
    assert found == "unread" or found["gaps"]
