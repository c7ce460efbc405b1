"""When "Remind me tomorrow" ends."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cds.advice.override_reasons import reason_for
from tests.support.hooks import TODAY, Service, demo

CHICAGO = ZoneInfo("America/Chicago")
SNOOZE = reason_for("snooze")


def moment(text, zone=CHICAGO):
    return datetime.fromisoformat(text).replace(tzinfo=zone).timestamp()


@pytest.mark.parametrize(
    ("made", "ends"),
    [
        ("2026-06-15 09:00", "2026-06-16 05:00"),
        ("2026-06-15 18:00", "2026-06-16 05:00"),
        ("2026-06-15 23:50", "2026-06-16 05:00"),
        ("2026-06-16 02:00", "2026-06-16 06:00"),
        ("2026-06-16 04:55", "2026-06-16 08:55"),
        ("2026-06-16 05:00", "2026-06-17 05:00"),
        ("2026-03-07 18:00", "2026-03-08 05:00"),  # The clocks go forward that night.
        ("2026-10-31 18:00", "2026-11-01 05:00"),  # And back.
    ],
)
def test_a_snooze_ends_in_the_morning_and_lasts_at_least_four_hours(made, ends):
    assert SNOOZE.ends(moment(made), CHICAGO) == moment(ends)


@settings(derandomize=True, max_examples=200)
@given(st.integers(1_700_000_000, 1_900_000_000), st.timezones())
def test_a_snooze_ends_in_the_morning_in_every_zone(made, zone):
    ends = SNOOZE.ends(made, zone)
    assert 4 <= (ends - made) / 3600 <= 26
    assert 5 <= datetime.fromtimestamp(ends, zone).hour <= 10


def test_with_no_zone_the_machines_clock_is_used():
    assert SNOOZE.ends(moment("2026-06-15 18:00", None), None) == moment("2026-06-16 05:00", None)


def test_the_other_reasons_last_whole_days_or_the_episode():
    codes = ("data-wrong", "not-my-role", "acknowledged")
    ends = [reason_for(code).ends(0, CHICAGO) for code in codes]
    assert ends == [7 * 86_400, 30 * 86_400, None]


@pytest.mark.parametrize("reason", ["snooze", "an-unknown-code"])
def test_a_card_snoozed_in_the_evening_is_back_for_the_sites_morning(monkeypatch, reason):
    sydney = ZoneInfo("Australia/Sydney")
    service, story = Service(as_of=TODAY, timezone=sydney.key), demo("lymphoma-high")

    def cards_at(time):
        monkeypatch.setattr("time.time", lambda: moment(time, sydney))
        return service.cards_for(story)

    service.dismiss(*cards_at("2026-08-03 18:00"), reason)
    assert cards_at("2026-08-04 00:30") == []
    assert len(cards_at("2026-08-04 07:00")) == 1
