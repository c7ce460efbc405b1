"""The ward list, from each system's own way of naming a ward's patients."""

import pytest

from tests.app.smart import NO_PATIENT, Tab, tier
from tests.app.ward import Sheet
from tests.systems.epic import PATIENT_LIST
from tests.systems.hospital import PUBLIC_URL, case, on
from tests.systems.server import GROUP

PATIENT = "lymphoma-gaps-tier-open"


@pytest.fixture(autouse=True)
def patient(system):
    resources = case(PATIENT)
    (person,) = (resource for resource in resources if resource["resourceType"] == "Patient")
    person["name"] = [{"family": "Demo"}]
    person["identifier"] = [{"type": {"text": "MRN"}, "value": "203713"}]
    stay = {"resourceType": "Encounter", "id": "stay", "status": "in-progress"}
    stay |= {"subject": {"reference": f"Patient/{PATIENT}"}, "period": {"start": "2026-06-14"}}
    system.chart([*resources, stay | {"location": [{"location": {"display": "7 West"}}]}])


def check_the_list(hospital, path="/app/ward/launch", **query):
    http = hospital.service.http
    url = hospital.follow_launch(path, **query).location
    sheet = Sheet(http.get(PUBLIC_URL + url))
    assert (sheet.names, sheet.is_incomplete) == (["Demo"], False)
    row = sheet.rows["Demo"]
    assert row.patient.startswith("Demo 7 West MRN 203713")
    assert "Ki-67" in row.awaiting
    page = http.get(PUBLIC_URL + row.link).location.partition("?")[0]
    tab = Tab(http, f"{PUBLIC_URL}{page}?model=mcl-emipi")
    tab.save({"ki67": "45"})
    assert tier(tab.reply) == "high"


@on("epic")
@pytest.mark.parametrize("name", [GROUP, PATIENT_LIST])
def test_a_list_by_id_or_by_identifier(hospital, name):
    hospital.set(patient_list=name)
    check_the_list(hospital, launch=NO_PATIENT)


@on("epic")
def test_the_watcher_takes_a_lists_identifier_too(hospital):
    hospital.set(patient_list=PATIENT_LIST)
    done, _ = hospital.watch()
    assert done.returncode == 0, done.stderr
    hospital.set(patient_list=None)
    check_the_list(hospital)


@on("epic", "oracle")
@pytest.mark.parametrize("launch", [{}, {"path": "/app/launch", "launch": NO_PATIENT}])
def test_a_group_that_can_only_be_exported_is_known_from_the_watcher(hospital, launch):
    hospital.set(patient_list=None, group=GROUP)
    hospital.watch()
    check_the_list(hospital, **launch)


@on("epic", "oracle")
def test_such_a_group_with_no_watcher_is_not_shown_as_empty(hospital):
    hospital.set(patient_list=None, group=GROUP)
    url = hospital.follow_launch("/app/ward/launch").location
    assert Sheet(hospital.service.http.get(PUBLIC_URL + url)).is_incomplete
