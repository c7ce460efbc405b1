"""Signing an order, with the record fetched from each system."""

from tests.signing.drafting import BENDAMUSTINE, SERVICE, by_reference, cards_of, medication
from tests.support.hooks import assessments
from tests.systems.hospital import PUBLIC_URL, check, on


@on("epic", "oracle", "hapi")
def test_a_draft_gets_the_tier_that_the_record_gives(system, hospital):
    hospital.admit("lymphoma-high")
    body = system.hook_call("lymphoma-high") | {"hook": "order-sign"}
    subject = {"reference": f"{system.url}/Patient/{body['context']['patientId']}"}
    drafts = by_reference("Medication/m1", subject=subject), medication(BENDAMUSTINE)
    entries = [{"resource": resource} for resource in drafts]
    body["context"]["draftOrders"] = {"resourceType": "Bundle", "entry": entries}
    headers = system.hook_headers(f"{PUBLIC_URL}/cds-services/{SERVICE}")
    cards = cards_of(hospital.service.post(body, SERVICE, headers=headers))
    check("lymphoma-high", assessments(cards))
