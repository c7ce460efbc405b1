"""Every plain acceptance case on one ward. The list must give each the case's own answer."""

import re

from tests.app.ward import Ward, patient_list
from tests.support.hooks import TODAY
from tests.systems.hospital import EXPECTED, case


def test_a_ward_of_the_acceptance_cases(authority):
    ward = Ward(authority, as_of=TODAY, disable=["mcl-mipi"], deadline=60)
    for name in EXPECTED:
        for resource in case(name):
            is_patient = resource["resourceType"] == "Patient"
            ward.ehr.resources.append(resource | ({"name": [{"text": name}]} if is_patient else {}))
    ward.list.update(patient_list(*EXPECTED))
    sheet = ward.sheet()
    shown = {
        (row["patient"], each["model"]): (each["status"], each.get("tier"))
        for row in ward.audited()
        for each in row["assessments"]
        if each["status"] != "not-applicable"
    }
    assert shown == {
        (name, model): (fields["status"], fields.get("tier"))
        for name, by_model in EXPECTED.items()
        for model, fields in by_model.items()
        if fields["status"] != "not-applicable"
    }
    assert {name for name, _ in shown} <= set(sheet.names)
    assert not re.search(r"could not|[A-Z][a-z]+/\w|@", sheet.text)
