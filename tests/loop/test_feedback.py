"""Overrides hide a card until there is news, and only for those whom they concern."""

import json
from functools import cache

import pytest

from cds.store import card_overrides, tables
from cds.store.retention import purge
from tests.support.audit_trail import trail
from tests.support.databases import new_database
from tests.support.hooks import TODAY, Service, assessments, call, demo, is_unreadable
from tests.support.processes import cds
from tests.support.tokens import PUBLIC_URL, Issuer

MODEL = "mcl-emipi"
FEEDBACK = f"/cds-services/{MODEL}/feedback"


class Ward:
    """One patient's chart, opened by one user or another."""

    def __init__(self, database, **settings):
        self.service = Service(database=database, as_of=TODAY, **settings)
        self.store = self.service.runtime.store
        self.story = demo("lymphoma-high")

    def open(self, user="u1", headers=None):
        context = {"userId": f"Practitioner/{user}", "patientId": self.story.id}
        body = call(self.story.id, context=context, prefetch=self.prefetch())
        return self.service.post(body, MODEL, headers=headers).json["cards"]

    def prefetch(self):
        return plain_service().prefetch(self.story, MODEL)

    def send(self, *items, headers=None):
        return self.service.http.post(
            FEEDBACK, json={"feedback": items}, headers=headers
        ).status_code

    def dismiss(self, code):
        (card,) = self.open()
        assert self.send(overridden(card, code)) == 200
        return card

    def set_ki67(self, percent):
        result = next(r for r in self.story.resources if "29593-1" in json.dumps(r))
        result["valueQuantity"]["value"] = percent

    def let_days_pass(self, days):
        with self.store.writing() as connection:
            for table, names in (
                (tables.overrides, ["ends"]),
                (tables.cards, ["at"]),
                (tables.audit, ["at"]),
            ):
                connection.execute(
                    table.update().values({n: table.c[n] - days * 86_400 for n in names})
                )


@cache
def plain_service():
    return Service(as_of=TODAY)


def item(card, outcome, **fields):
    return {
        "card": card["uuid"],
        "outcome": outcome,
        "outcomeTimestamp": "2026-06-15T10:00:00Z",
    } | fields


def overridden(card, code):
    reason = next(reason for reason in card["overrideReasons"] if reason["code"] == code)
    return item(card, "overridden", overrideReason={"reason": reason})


def accepted(card):
    return item(card, "accepted", acceptedSuggestions=[{"id": card["suggestions"][0]["uuid"]}])


@pytest.fixture
def ward(database):
    return Ward(database)


def test_the_first_reason_is_a_personal_snooze_of_at_most_a_day(ward):
    (card,) = ward.open()
    assert all(reason.keys() == {"system", "code", "display"} for reason in card["overrideReasons"])
    ward.dismiss(card["overrideReasons"][0]["code"])
    assert (len(ward.open()), len(ward.open("u2"))) == (0, 1)
    ward.let_days_pass(3.9 / 24)
    assert ward.open() == []
    ward.let_days_pass(21.2 / 24)  # A day on which the clocks go back has 25 hours.
    assert len(ward.open()) == 1


@pytest.mark.parametrize("code", ["acknowledged", "does-not-apply"])
def test_two_reasons_reach_the_team_for_the_episode(ward, code):
    ward.dismiss(code)
    ward.let_days_pass(400)
    assert ward.open("u2") == []
    ward.story = demo("lymphoma-settled")
    assert len(ward.open("u2")) == 1


@pytest.mark.parametrize("code", ["snooze", "acknowledged"])
def test_a_change_of_tier_ends_an_override_for_good(ward, code):
    ward.dismiss(code)
    ward.set_ki67(10)
    assert assessments(ward.open())[MODEL]["tier"] == "intermediate"
    ward.set_ki67(45)
    assert assessments(ward.open())[MODEL]["tier"] == "high"


def test_a_new_stage_or_transplant_is_news(database):
    service = Service(database=database, as_of=TODAY)

    def shown_after(story, model, change):
        (card,) = service.cards_for(story, model)
        service.http.post(FEEDBACK, json={"feedback": [overridden(card, "acknowledged")]})
        assert service.cards_for(story, model) == []
        change()
        return assessments(service.cards_for(story, model))[model]

    ebola, transplant = demo("ebola-high"), demo("transplant-high")
    later, ebola.resources = ebola.resources[-4:], ebola.resources[:-4]
    assert (
        shown_after(ebola, "ebola-mortality", lambda: ebola.resources.extend(later))["stage"]
        == "days-3-4"
    )
    second = shown_after(
        transplant,
        "aml-relapse",
        lambda: transplant.resources[2].update(performedDateTime=transplant.time(8)),
    )
    assert (second["tier"], second["firm"]) == ("high", True)


def test_an_undone_override_is_not_revived_by_a_repeat(ward):
    card = ward.dismiss("acknowledged")
    visit = ward.service.visit(ward.story.id, "Practitioner/u2")
    assert not card_overrides.undo(ward.store, visit._replace(patient="another"), 1)
    assert card_overrides.undo(ward.store, visit, 1)
    assert ward.send(overridden(card, "acknowledged")) == 200
    assert len(ward.open()) == 1


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"overrideReason": {"userComment": "seen"}},
        {"overrideReasons": {"reason": {"code": "snooze"}}},
        {"overrideReasons": {"extension": {"com.epic.reason": "42"}}},
        {"overrideReasons": [{"reason": {"system": "urn:oid:1.2", "code": 17}}]},
    ],
    ids=str,
)
def test_any_spelling_of_an_override_hides_the_card_from_its_user(fields):
    ward = Ward(new_database())
    assert ward.send(item(ward.open()[0], "overridden", **fields)) == 200
    assert (len(ward.open()), len(ward.open("u2"))) == (0, 1)


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"feedback": [{}]},
        {"feedback": [item({"uuid": "c"}, "ignored")]},
        {"feedback": [item({"uuid": "c"}, "accepted")]},
    ],
)
def test_malformed_feedback_is_400(service, body):
    assert service.http.post(FEEDBACK, json=body).status_code == 400


def test_feedback_counts_only_from_the_ehr_that_got_the_card(database, tmp_path):
    north, south = Issuer("https://north.example"), Issuer("https://south.example")
    ehrs = {i.name[8:13]: {"trust": {i.name: i.key_file(tmp_path)}} for i in (north, south)}
    ward = Ward(database, no_auth=False, public_url=PUBLIC_URL, ehr=ehrs)

    def opened(issuer):
        return ward.open(headers=issuer.headers(f"/cds-services/{MODEL}"))

    dismissal = overridden(opened(north)[0], "acknowledged")
    assert ward.send(dismissal, headers=south.headers(FEEDBACK)) == 200
    assert len(opened(north)) == 1
    assert ward.send(dismissal, headers=north.headers(FEEDBACK)) == 200
    assert (len(opened(north)), len(opened(south))) == (0, 1)


def test_an_open_server_neither_makes_nor_applies_overrides(ward, database):
    exposed = Ward(database, host="0.0.0.0")
    exposed.dismiss("acknowledged")
    ward.dismiss("acknowledged")
    assert (len(ward.open()), len(exposed.open())) == (0, 1)


def test_no_override_hides_a_failure_to_read(ward):
    ward.dismiss("acknowledged")
    (card,) = ward.service.cards(ward.story.id, MODEL)
    assert is_unreadable(card)


def test_feedback_that_cannot_be_stored_is_not_acknowledged(ward):
    (card,) = ward.open()
    with ward.store.writing() as connection:
        connection.exec_driver_sql("DROP TABLE feedback")
    assert ward.send(accepted(card)) == 503


def test_silent_mode_records_and_shows_nothing(database):
    ward = Ward(database, silent=[MODEL])
    assert ward.open() == ward.service.cards("unreachable", MODEL) == []
    assert next(trail(ward.store))["assessments"][0]["tier"] == "high"


def test_the_report_counts_batched_and_repeated_feedback_once(ward, database):
    first, second = ward.open()[0], ward.open("u2")[0]
    batch = (
        accepted(first),
        overridden(second, "snooze"),
        accepted(first),
        accepted({**first, "uuid": "unknown"}),
    )
    assert [ward.send(*batch), ward.send(*batch)] == [200, 200]
    ward.open("u2")
    ward.story = demo("lymphoma-incomplete")
    ward.open()
    assert json.loads(cds("report", "--database", database, "--json").stdout)[MODEL] == {
        "shown": 3, "hidden": 1, "withheld": 0, "silent": 0, "accepted": 1, "overridden": 1,
        "suggestions": {"tp53": 1}, "reasons": {"snooze": 1},
        "tiers": {"high": 1, "incomplete": 1}, "missing": {"ki67": 1},
    }  # fmt: skip
    assert "snooze 1" in cds("report", "--database", database).stdout


def test_the_report_prints_comments_only_when_asked_and_as_plain_text(ward, database):
    (card,) = ward.open()
    comment = "Mrs Ng: \x1b[2Jwrong\r\nbiopsy \u202e, café"
    why = {"reason": {"code": "data-wrong"}, "userComment": comment}
    ward.send(item(card, "overridden", overrideReason=why))

    def report(*flags):
        return cds("report", "--database", database, *flags).stdout

    plain = report()
    assert "override comments   1 (--comments prints them" in plain
    assert "Ng" not in plain + report("--json")
    last_line = report("--comments", "--timezone", "Asia/Tokyo").splitlines()[-1]
    assert last_line.endswith(" JST (data-wrong, high): Mrs Ng: [2Jwrong biopsy , café")
    (listed,) = json.loads(report("--comments", "--json"))[MODEL]["comments"]
    assert (listed["text"], listed["reason"], listed["tier"]) == (comment, "data-wrong", "high")


def test_retention_deletes_old_records_but_no_override_in_force(ward):
    ward.dismiss("acknowledged")
    ward.let_days_pass(31)
    ward.open("u2")
    purge(ward.store, days=30)
    assert [row["user"] for row in trail(ward.store)] == ["Practitioner/u2"]
    assert ward.open() == []


def test_purging_goes_through_every_batch_and_keeps_what_is_recent(database, monkeypatch):
    monkeypatch.setattr("cds.store.retention._BATCH", 2)
    ward = Ward(database)
    for user in range(5):
        (card,) = ward.open(f"u{user}")
        ward.send(overridden(card, "snooze"))
    ward.let_days_pass(40)
    (recent,) = ward.open()
    ward.send(overridden(recent, "snooze"))
    purge(ward.store, 30)
    with ward.store.reading() as connection:
        left = [connection.execute(t.select()).all() for t in (tables.cards, tables.feedback)]
    assert [[row[0] for row in rows] for rows in left] == [[recent["uuid"]]] * 2
