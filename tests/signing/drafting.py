"""Invented patients who are about to start a treatment, and the orders written for them."""

from datetime import timedelta

from cds.demo.patients import CODES
from cds.fhir.stories import LOINC, RXNORM, SNOMED, Story, coded
from tests.support.hooks import TODAY, call

SERVICE = "order-review"
RADIOTHERAPY, TRANSPLANT = CODES["radiotherapy"], CODES["allogeneic-transplant"]
CISPLATIN, BENDAMUSTINE = (RXNORM, "2555"), (RXNORM, "134547")
BLOOD_COUNT, METABOLIC_PANEL = (LOINC, "57021-8"), (LOINC, "24323-8")
CHEMOTHERAPY = (SNOMED, "367336001")


def in_days(days):
    return (TODAY + timedelta(days)).isoformat()


def cervical(*, counts=True):
    """Day 0 of each story is today."""
    story = Story("p", TODAY)
    story.condition(CODES["cervical-cancer"], -30)
    story.result(CODES["ecog"], -3, 1)
    if counts:
        story.result(CODES["lymphocytes"], -3, 1.2, "10*9/L")
        story.result(CODES["hemoglobin"], -3, 100, "g/L")
    return story


def lymphoma(diagnosed=-10):
    story = Story("p", TODAY, age=60)
    story.condition(CODES["mantle-cell-lymphoma"], diagnosed)
    return story


def leukemia():
    story = Story("p", TODAY, age=40)
    story.condition(CODES["aml"], -150)
    story.state("donor-type", -5, "haploidentical")
    return story


def draft(code, /, **changes):
    """A MedicationRequest for an RxNorm code, and otherwise a ServiceRequest."""
    is_drug = code[0] == RXNORM
    order = {
        "resourceType": "MedicationRequest" if is_drug else "ServiceRequest",
        "status": "draft",
        "intent": "order",
        "subject": {"reference": "Patient/p"},
        "medicationCodeableConcept" if is_drug else "code": coded(code),
    }
    return {name: value for name, value in (order | changes).items() if value is not None}


def by_reference(reference, **changes):
    named = {"medicationCodeableConcept": None, "medicationReference": {"reference": reference}}
    return draft(CISPLATIN, **named, **changes)


def medication(code, name="m1"):
    return {"resourceType": "Medication", "id": name, "code": coded(code)}


def signing(*drafts, **fields):
    """The call. Each draft is a resource, or a whole Bundle entry."""
    entries = [d if "resource" in d else {"resource": d} for d in drafts]
    body = call("p", hook="order-sign", **fields)
    body["context"]["draftOrders"] = {"resourceType": "Bundle", "entry": entries}
    return body


def cards_of(reply):
    assert reply.status_code == 200, reply.text
    return reply.json["cards"]


def review(service, story, *drafts):
    """The cards, with everything prefetched."""
    body = signing(*drafts, prefetch=service.prefetch(story, SERVICE))
    return cards_of(service.post(body, SERVICE))


def suggested(cards):
    """The orders, in the cards' own order."""
    suggestions = (s for card in cards for s in card.get("suggestions", ()))
    return [suggestion["actions"][0]["resource"] for suggestion in suggestions]


def suggested_codes(cards):
    return [order["code"]["coding"][0]["code"] for order in suggested(cards)]
