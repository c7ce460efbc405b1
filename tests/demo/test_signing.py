"""Writing, reviewing and signing orders in the mock EHR."""

from datetime import timedelta

from tests.signing.drafting import cervical, leukemia
from tests.support.hooks import TODAY


def write(doctor, order, **fields):
    return doctor.press("Review and sign", order=order, **fields)


def orders(doctor):
    return doctor.texts('[aria-label="Orders"] tr')


def test_an_order_is_signed_with_the_test_that_was_suggested(doctor):
    write(doctor.upload(cervical(counts=False).bundle()), "radiotherapy")
    assert doctor.message("request")["hook"] == "order-sign"
    assert list(doctor.assessments()) == ["rt-lymphopenia"]

    doctor.press("Accept: Baseline blood count")
    assert doctor.texts(".drafts li") == ["Pelvic radiotherapy", "Blood count with differential"]
    assert not any("lood count" in text for text in doctor.texts(".suggestions li"))

    doctor.press("Sign")
    assert doctor.texts("[role=status]") == ["2 orders signed."]
    assert len(orders(doctor)) == 2
    assert doctor.assessments()["rt-lymphopenia"]["anchor"]["planned"]
    assert [sent["outcome"] for sent in doctor.feedback()] == ["accepted"]


def test_a_second_click_changes_nothing(doctor):
    write(doctor.chart("not-covered"), "unrelated")
    assert doctor.cards == []
    signing_page = doctor.reply
    said = {"Order signed": "Sign", "Not done twice": "Sign", "Nothing was cancelled": "Cancel"}
    for message, label in said.items():
        doctor._show(signing_page).press(label)
        assert (doctor.news or doctor.alert).startswith(message)
        assert orders(doctor) == ["Basic metabolic panel 15 Jun 2026 Active"]


def test_a_cancelled_order_leaves_no_trace(doctor):
    write(doctor.chart("lymphoma-incomplete"), "lymphoma-therapy")
    assert len(doctor.cards) == 1
    assert orders(doctor.press("Cancel")) == []


def test_an_override_returns_to_the_orders(doctor):
    write(doctor.chart("radiotherapy-high"), "cisplatin").press("Override this card")
    assert (doctor.cards, doctor.texts(".drafts li")) == ([], ["Cisplatin"])


def test_mistakes_are_refused(doctor):
    doctor.chart("not-covered")
    assert "choose an order" in write(doctor, "").alert
    assert "YYYY-MM-DD" in write(doctor, "transplant", planned_for="soon").alert
    assert "past" in write(doctor, "transplant", planned_for="2020-01-01").alert
    address = write(doctor.chart("not-covered"), "unrelated").reply.url
    assert doctor.press("Clinical pharmacist").open(address).reply.status_code == 400
    assert doctor.open().press("Reset").open(address).reply.status_code == 404


def test_a_signed_transplant_is_performed_and_its_graft_is_filed(doctor):
    doctor.upload(leukemia().bundle())
    write(doctor, "transplant", planned_for=str(TODAY + timedelta(14))).press("Sign")
    doctor.press("Give antithymocyte globulin")
    planned = doctor.reply
    for _ in range(2):
        doctor._show(planned).press("Record the transplant")
    assert len(doctor.texts('[aria-label="Procedures and stays"] tr')) == 1

    assert "as a number" in doctor.press("File", **{"cd34-dose": "4", "mnc-dose": "x"}).alert
    assert "cd34-dose" in doctor.assessments()["ebv-reactivation"]["missing"]
    found = doctor.press("File", **{"cd34-dose": "4", "mnc-dose": "9"}).assessments()
    ebv = found["ebv-reactivation"]
    assert (ebv["anchor"]["day"], ebv["anchor"].get("planned")) == (0, None)
    assert [ebv["inputs"][name]["value"] for name in ("cd34-dose", "mnc-dose")] == [4, 9]
    assert "atg" in ebv["inputs"]
