"""Nothing is done twice by two open charts or a double click, and a mistake can be withdrawn."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.hooks import demo

PLANNED = "transplant-planned"


def at_once(doctor, action):
    """Does the same from four tabs of the open page, as nearly together as can be."""
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(action, [doctor.second_tab() for _ in range(4)]))


def statuses(doctor, kind, patient):
    return [found["status"] for found in doctor.stored(f"{kind}?patient={patient}")]


def ki67s(doctor):
    found = doctor.stored("Observation?patient=lymphoma-incomplete&code=29593-1")
    return [result["valueQuantity"]["value"] for result in found]


def test_a_result_sent_several_times_at_once_is_filed_once(doctor):
    doctor.chart("lymphoma-incomplete")
    at_once(doctor, lambda tab: tab.press("Add result", test="ki67", value="45"))
    assert "Not done twice" in doctor.press("Add result", test="ki67", value="45.0").news
    assert ki67s(doctor) == [45]


def test_a_value_that_returns_after_another_or_on_another_day_is_a_new_result(doctor):
    doctor.chart("lymphoma-incomplete")
    for value in ("45", "20", "45"):
        doctor.press("Add result", test="ki67", value=value)
    doctor.press("Add result", test="ki67", value="45", day="2026-06-14")
    assert ki67s(doctor) == [45, 20, 45, 45]


def test_a_file_is_loaded_once_until_a_reset(doctor):
    content = json.dumps(demo("lymphoma-high").bundle()).encode()
    at_once(doctor, lambda tab: tab.upload(content))
    assert "already loaded" in doctor.upload(content).news
    assert len([p for p in doctor.stored("Patient") if p["id"].startswith("upload")]) == 1
    assert "Loaded 1 patient" in doctor.open().press("Reset").upload(content).news


def test_the_colleagues_open_chart_does_not_sign_the_order_again(doctor, colleague):
    colleague.chart("radiotherapy-high")
    doctor.chart("radiotherapy-high").press("Accept")
    assert "already on order" in colleague.press("Accept").news
    assert statuses(doctor, "ServiceRequest", "radiotherapy-high") == ["active"]
    assert len(doctor.feedback()) == 1


@pytest.mark.parametrize(
    ("order", "kind"), [("cisplatin", "MedicationRequest"), ("unrelated", "ServiceRequest")]
)
def test_an_order_written_in_two_charts_is_signed_once(doctor, order, kind):
    other = doctor.chart("not-covered").second_tab().press("Review and sign", order=order)
    assert doctor.press("Review and sign", order=order).press("Sign").news == "Order signed."
    assert other.press("Sign").news.startswith("Not done twice: this is already on order")
    assert "already on order" in doctor.press("Review and sign", order=order).alert
    assert statuses(doctor, kind, "not-covered") == ["active"]


def test_signing_orders_that_were_cancelled_says_that_nothing_was_signed(doctor):
    other = doctor.chart("not-covered").press("Review and sign", order="unrelated").second_tab()
    doctor.press("Cancel")
    assert other.press("Sign").alert == "Nothing was signed: those orders were already cancelled."
    assert doctor.stored("ServiceRequest") == []


def test_a_suggestion_joins_the_unsigned_orders_once(doctor):
    doctor.chart("lymphoma-incomplete").press("Review and sign", order="lymphoma-therapy")
    at_once(doctor, lambda tab: tab.press("Accept"))
    assert doctor.press("Sign").news.endswith("2 orders signed.")


def test_a_planned_date_is_never_dropped_unsaid(doctor):
    doctor.chart("not-covered").press("Review and", order="cisplatin", planned_for="2026-07-01")
    assert "takes no planned date" in doctor.alert


def test_a_card_is_overridden_once_from_two_charts(doctor):
    other = doctor.chart("radiotherapy-high").second_tab().chart("radiotherapy-high")
    at_once(doctor, lambda tab: tab.press("Override this", reason="snooze"))
    assert "already overridden" in other.press("Override this", reason="snooze").news
    assert len(doctor.feedback()) == 1


def test_a_colleagues_snooze_does_not_stop_ones_own(doctor, colleague):
    colleague.chart("radiotherapy-high")
    doctor.chart("radiotherapy-high").press("Override this", reason="snooze")
    assert "Card overridden" in colleague.press("Override this", reason="snooze").news


def test_the_transplant_unit_records_each_step_once(doctor):
    doctor.chart(PLANNED).press("Review and sign", order="transplant").press("Sign")
    at_once(doctor, lambda tab: tab.press("Give"))
    at_once(doctor, lambda tab: tab.press("Record the transplant"))
    doctor.chart(PLANNED)
    at_once(doctor, lambda tab: tab.press("File the", **{"cd34-dose": "4"}))
    assert "withdraw it first" in doctor.press("File the", **{"cd34-dose": "5"}).alert
    assert "x10^8/kg. Possible" in doctor.press("File the", **{"mnc-dose": "99999"}).alert
    assert statuses(doctor, "MedicationAdministration", PLANNED) == ["completed"]
    assert statuses(doctor, "Procedure", PLANNED) == ["completed"]
    (dose,) = doctor.stored(f"Observation?patient={PLANNED}&code=78002-3")
    assert dose["valueQuantity"]["value"] == 4


def test_a_withdrawn_transplant_is_planned_again(doctor):
    doctor.chart(PLANNED).press("Review and sign", order="transplant").press("Sign")
    doctor.press("Record the transplant")
    (procedure,) = doctor.stored(f"Procedure?patient={PLANNED}")
    doctor.press("Withdraw", item=f"Procedure/{procedure['id']}")
    assert statuses(doctor, "ServiceRequest", PLANNED) == ["active"]
    assert "provisional" in doctor.cards[0]
    doctor.press("Record the transplant")
    assert statuses(doctor, "Procedure", PLANNED) == ["entered-in-error", "completed"]


def test_a_withdrawn_order_is_suggested_again_and_can_be_signed_again(doctor):
    suggested = doctor.chart("radiotherapy-high").texts(".suggestions strong")
    other = doctor.press("Accept").second_tab()
    assert doctor.withdraw("Active").texts(".suggestions strong") == suggested
    assert "already withdrawn" in other.withdraw("Active").news
    doctor.press("Accept")
    assert statuses(doctor, "ServiceRequest", "radiotherapy-high") == ["entered-in-error", "active"]


@pytest.mark.parametrize("item", ["", "Patient/not-covered", "Observation/ebola-high-3"])
def test_only_an_item_of_the_open_chart_can_be_withdrawn(doctor, item):
    assert "Nothing was withdrawn" in doctor.chart("not-covered").press("Withdraw", item=item).alert
    assert all(r["status"] == "final" for r in doctor.stored("Observation"))
