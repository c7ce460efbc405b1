"""A call with no memory for its body is answered like one whose record cannot be fetched."""

import pytest

from cds.core.limits import TooLarge
from tests.support.hooks import Service, call


@pytest.fixture(params=["no record", "no memory"])
def unread_call(request, monkeypatch):
    def too_large(*_):
        raise TooLarge("it is too large")

    if request.param == "no memory":
        monkeypatch.setattr("cds.web.hooks.services.read_body", too_large)
    return call("p")


def test_a_silent_model_gives_no_card_or_error_but_is_counted(unread_call):
    service = Service(silent=["mcl-emipi"], unreadable="412")
    assert service.post(unread_call, "mcl-emipi").json == {"cards": []}
    counted = 'cds_assessments_total{model="mcl-emipi",status="unread",tier=""} 1.0'
    assert counted in service.http.get("/metrics").text


def test_other_models_get_one_card_or_the_412_that_the_site_chose(unread_call):
    (card,) = Service().post(unread_call).json["cards"]
    assert "could not be read" in card["summary"]
    assert Service(unreadable="412").post(unread_call).status_code == 412
