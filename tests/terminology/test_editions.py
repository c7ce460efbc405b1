"""National editions of ICD-10 share WHO's codes, and none of the US edition's own."""

import pytest

from tests.support import default_site
from tests.terminology.reading import meanings

SID = "http://hl7.org/fhir/sid/icd-10"
GM = "http://fhir.de/CodeSystem/bfarm/icd-10-gm"
BRAZIL = "http://www.saude.gov.br/fhir/r4/CodeSystem/BRCID10"
DENMARK = "urn:oid:1.2.208.176.2.4.12"
EDITIONS = [
    GM,
    "http://fhir.de/CodeSystem/dimdi/icd-10-gm",
    "https://smt.esante.gouv.fr/terminologie-cim-10",
    "https://fhir.infoway-inforoute.ca/CodeSystem/icd10ca",
    "http://www.hl7korea.or.kr/CodeSystem/kostat-kcd-8",
    "urn:oid:2.16.840.1.113883.6.135",
    "urn:oid:1.2.752.116.1.1.1",
    "1.2.246.537.6.1.1999",
    *(
        f"{SID}-{edition}"
        for edition in ["am", "ca", "cn", "de", "fr", "nl", "no", "se", "tm", "uk"]
    ),
]


@pytest.mark.parametrize("system", EDITIONS)
def test_an_edition_has_each_of_the_who_codes(system):
    entries = default_site().terminology.file.concepts.values()
    codes = {code for entry in entries for code in entry.codes.get("icd-10", ())}
    assert {"C83.1", "C92.0", "A98.4", "B24"} <= codes
    assert {c: meanings(system, c) for c in codes} == {c: meanings(SID, c) for c in codes}


@pytest.mark.parametrize("system", EDITIONS)
def test_an_edition_never_takes_a_meaning_from_the_us_edition(system):
    assert meanings(system, "C92.02") == {"aml"}
    assert meanings(system, "C91.02") == {"all"}
    assert meanings(system, "Z92.21") == meanings(system, "Z94.84") == set()


READINGS = [
    (GM, "C92.00", "aml"),
    (GM, "C92.01", "aml"),
    (GM, "C92.81", "aml"),
    (GM, "c9101", "all"),
    (GM, "C92.0-", "aml"),
    (GM, "C53.-", "cervical-cancer rt-purposes"),
    (GM, "C83.1\u2020", "mcl"),
    (GM, "C83.1+", "mcl"),
    (GM, "B20*", "hiv"),
    (GM, "Z94.80", "transplant-status"),
    (GM, "Z94.81!", "transplant-status"),
    (GM, "C83.1 G", "mcl"),
    (f"{SID}-am", "C92.80", "aml"),
    (f"{SID}-cn", "C92.001", "aml"),
    (f"{SID}-cn", "B24.x00", "hiv"),
    (f"{SID}-uk", "B24X", "hiv"),
    (DENMARK, "DC831", "mcl"),
    (BRAZIL, "C920", "aml"),
    (f"{SID}-us", "C92.02", "aml aml-relapse"),
]


@pytest.mark.parametrize(("system", "code", "expected"), READINGS)
def test_subdivisions_and_marks_are_read(system, code, expected):
    assert meanings(system, code) == set(expected.split())


@pytest.mark.parametrize(
    ("system", "code"),
    [
        pytest.param(GM, "C83.1 V", id="suspected"),
        pytest.param(GM, "C83.1A", id="ruled out"),
        pytest.param(GM, "C83.1 Z", id="past"),
        pytest.param(GM, "C92.10", id="chronic leukemia"),
        pytest.param(GM, "C92.-", id="any myeloid leukemia"),
        pytest.param(GM, "Z94.88", id="another organ"),
        pytest.param(f"{SID}-am", "Z94.81", id="a subdivision of other editions"),
        pytest.param(BRAZIL, "C83.1", id="small cleaved cell lymphoma"),
        pytest.param(BRAZIL, "C831", id="the same without its dot"),
        pytest.param("https://lab.example/codes", "C92.00", id="not ICD-10"),
        pytest.param(None, "C92.00", id="no system"),
        pytest.param(GM, None, id="no code"),
    ],
)
def test_a_neighbouring_code_means_nothing(system, code):
    assert meanings(system, code) == set()


def test_the_quick_test_passes_every_code_that_is_read():
    table = default_site().terminology.tables["condition"]
    assert [code for _, code, _ in READINGS if code not in table] == []
    assert "E11.9" not in table
