"""A what-if reuses its page's record for a minute. Nothing else does."""

import time
from unittest.mock import patch

import pytest

from cds.web.smart_app import recent_replies
from tests.app.form_user import FormUser
from tests.app.smart import Clinic
from tests.app.test_patient import entries
from tests.support.ehr import outcome
from tests.support.stories import MCL, lymphoma, record

LOW_KI67 = {"ki67": "10"}


@pytest.fixture
def story():
    return lymphoma(ki67=None, albumin=None)


@pytest.fixture
def clinic(authority, story):
    record(story, "albumin", -5, 4.2)
    return Clinic(authority, story)


def chart_low_albumin(clinic, story):
    """It makes the tier high, whatever the Ki-67."""
    clinic.ehr.resources.append(record(story, "albumin", 0, 2.8))


def previewed(user):
    user.preview(LOW_KI67)
    return user.tier


def test_a_what_if_asks_the_server_for_nothing(clinic):
    user = FormUser(clinic, MCL)
    user.go()
    clinic.ehr.seen.clear()
    assert previewed(user) == "low"
    assert clinic.ehr.seen == []


def test_a_save_reads_afresh_and_stores_nothing_if_the_tier_has_moved(clinic, story):
    user = FormUser(clinic, MCL)
    chart_low_albumin(clinic, story)
    assert previewed(user) == "low"
    user.save()
    assert (user.tier, entries(clinic)) == ("high", [])
    assert previewed(user) == "high"
    user.save()
    assert len(entries(clinic)) == 1


def test_loading_the_page_reads_afresh(clinic, story):
    user = FormUser(clinic, MCL)
    chart_low_albumin(clinic, story)
    user.go()
    assert previewed(user) == "high"


def test_a_what_if_is_never_older_than_a_page_from_another_worker(clinic, story):
    user = FormUser(clinic, MCL)
    chart_low_albumin(clinic, story)
    with patch.object(recent_replies.RecentReplies, "keep"):
        user.go()
    assert previewed(user) == "high"


def test_typing_does_not_keep_the_record_beyond_its_minute(authority, story):
    record(story, "albumin", -5, 4.2)
    real, ahead = time.time, [0]
    with patch("time.time", lambda: real() + ahead[0]):
        clinic = Clinic(authority, story, deadline=60)
        user = FormUser(clinic, MCL)
        chart_low_albumin(clinic, story)
        ahead[0] = 30
        assert previewed(user) == "low"
        ahead[0] = 61
        assert previewed(user) == "high"


def test_each_session_has_its_own(clinic, story):
    first = FormUser(clinic, MCL)
    chart_low_albumin(clinic, story)
    second = FormUser(clinic, MCL, "Practitioner/u2")
    assert (previewed(first), previewed(second)) == ("low", "high")


def test_a_reading_with_a_failed_part_is_not_kept(clinic, story):
    user, usual = FormUser(clinic, MCL), clinic.ehr.intercept
    clinic.ehr.intercept = lambda s: (500, outcome()) if s.kind == "ServiceRequest" else usual(s)
    user.go()
    clinic.ehr.intercept = usual
    chart_low_albumin(clinic, story)
    assert previewed(user) == "high"


def test_a_record_beyond_the_limit_is_read_each_time(clinic, story, monkeypatch):
    monkeypatch.setattr(recent_replies, "MOST_FOR_A_SESSION", 1000)
    user = FormUser(clinic, MCL)
    chart_low_albumin(clinic, story)
    assert previewed(user) == "high"
