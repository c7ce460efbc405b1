"""HTTP Basic, which OpenMRS needs and a proxy in front of HAPI may."""

import tomllib

import pytest

from cds.settings import Ehr
from tests.support.hooks import TODAY, Service, assessments, is_unreadable
from tests.systems.hospital import on

PATIENT = "ebola-day-5-high"


@on("openmrs")
def test_it_is_not_lent_to_a_caller_who_is_not_known(system, hospital):
    hospital.admit(PATIENT)
    hospital.set(trust=None)
    service = Service(**tomllib.loads(hospital.settings), as_of=TODAY, deadline=60)
    (card,) = service.cards(system.id_of(PATIENT), fhirServer=system.url)
    assert is_unreadable(card)
    assert {request.authorization for request in system.seen} == {None}


@on("openmrs")
def test_a_known_caller_need_not_name_the_only_server(hospital):
    hospital.admit(PATIENT)
    assert "ebola-mortality" in assessments(hospital.cards(PATIENT, fhirServer=None))


@on("hapi")
def test_an_exports_files_are_fetched_with_it(system, hospital):
    hospital.admit(PATIENT)
    hospital.set(username="José", password="a:b")
    assert hospital.screen()[1].keys() == {system.id_of(PATIENT)}
    assert any("/Binary/" in request.path for request in system.seen)
    sent = {request.headers.get("Authorization") for request in system.seen}
    assert sent == {"Basic Sm9zw6k6YTpi"}  # RFC 7617: the UTF-8 of José:a:b


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"username": "u"}, "go together"),
        ({"password": "p"}, "go together"),
        ({"username": "u", "password": "p", "client_id": "c", "client_key": "k"}, "not both"),
        ({"username": "u:v", "password": "p"}, "username"),
    ],
)
def test_settings_that_cannot_sign_in_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Ehr(**settings)
