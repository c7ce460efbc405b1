"""The calculator. Expected scores are worked out here from the published coefficients."""

import logging
import math

import pytest
from sqlalchemy import func, select

from cds.store.tables import metadata
from tests.app.smart import asked_for, tier, words
from tests.support import ROOT
from tests.support.hooks import Service
from tests.support.stories import AML, EBOLA, EBV, MCL, RT, logistic

RELAPSE = {
    "donor-type": "haploidentical", "leukemia-type": "aml", "age": "40", "eln-risk": "adverse",
    "induction-courses": "2", "remission-status": "cr1", "mrd-flow": "<0.01",
    "recipient-abo": "a", "donor-abo": "o",
}  # fmt: skip
LYMPHOMA = {
    "age": "60", "albumin": "42", "albumin.unit": "g/L", "ki67": "10", "ldh": "180",
    "ldh.limit": "250", "lymphocytes": "2", "platelets": "220", "b-symptoms": "no",
}  # fmt: skip


def calculate(service, model, form):
    return service.http.post(f"/app/calculator/{model}", data=form)


def test_every_model_has_a_page_and_a_form_and_guesses_nothing(service):
    for name, model in service.site.models.items():
        assert name in service.http.get("/app/calculator").text
        assert "<table>" in service.http.get(f"/app/models/{name}").text
        blank = service.http.get(f"/app/calculator/{name}")
        assert set(asked_for(blank)) >= set(model.slots)
        assert tier(blank) in (None, "incomplete")


def test_aml(service):
    score = logistic(-2.9641 + 0.5677 * 2 + 0.0690 * 2 + 0.4583 - 0.1623)
    assert f"Score {score:.4f}" in words(calculate(service, AML, RELAPSE))
    assert tier(calculate(service, AML, RELAPSE | {"donor-type": "unrelated"})) == "not-applicable"


def test_the_leukemia_is_asked_for_and_never_assumed(service):
    assert "Choose the leukemia" in words(calculate(service, EBV, {"age": "40"}))
    assert tier(calculate(service, EBV, {"leukemia-type": "all"})) == "incomplete"


def test_ebola_is_staged_shows_no_date_and_offers_treatment(service):
    spline = 3e-5 * 35**3 - 6e-5 * 10**3
    score = logistic(0.86215 - 0.05343 * 40 + spline - 0.8694 * (18 - 21.747231) / 6.643112)
    text = words(calculate(service, EBOLA, {"age": "40", "ebola-ct@admission": "18"}))
    assert f"Score {score:.4f}" in text
    assert "Jan 2000" not in text
    assert "Zaire" in text.partition("To consider")[2]


def test_radiotherapy(service):
    form = {"age": "50", "ecog": "1", "lymphocytes": "1", "hemoglobin": "118"}
    reply = calculate(service, RT, form | {"concurrent-chemotherapy": "yes"})
    assert f"Score {3.01e-4 ** math.log10(2 / 2.74):.2f}" in words(reply)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, "low"),
        ({"albumin": "33"}, "high"),
        ({"ldh": "250"}, "intermediate"),
        ({"age": "17"}, "not-applicable"),
        ({"age": "60.5"}, None),
    ],
)
def test_emipi(service, change, expected):
    assert tier(calculate(service, MCL, LYMPHOMA | change)) == expected


def test_a_sites_own_model_works_and_nothing_is_kept(tmp_path, caplog):
    definition = (ROOT / "cds/models/definitions/mcl-emipi.toml").read_text()
    (tmp_path / "ours.toml").write_text(definition.replace('id = "mcl-emipi"', 'id = "ours"'))
    service = Service(models=[tmp_path])
    caplog.set_level(logging.DEBUG)
    caplog.clear()
    reply = calculate(service, "ours", LYMPHOMA | {"platelets": "223.4567891"})
    assert (tier(reply), reply.headers.get("Set-Cookie")) == ("low", None)
    logged = str(list(map(vars, caplog.records)))
    assert "223.4567891" not in logged
    assert "'low'" not in logged
    with service.runtime.store.reading() as connection:
        for table in metadata.tables.values():
            assert connection.scalar(select(func.count()).select_from(table)) == 0
