"""The audit trail knows about patients; the logs do not."""

import json

import requests

from tests.support.audit_trail import trail
from tests.support.hooks import TODAY, Service, assessments, call, demo, is_unreadable
from tests.support.processes import cds, running
from tests.support.tokens import PUBLIC_URL, Issuer


def test_who_asked_about_whom_and_what_was_answered_survives_a_kill(database, ehr, tmp_path):
    issuer, story = Issuer(), demo("transplant-high")
    ehr.resources = story.resources
    ehr.intercept = lambda seen: (500, b"") if "24114-1" in seen.target else None
    arguments = ["serve", "--database", database, "--as-of", TODAY, "--fhir-server", ehr.url]
    arguments += ["--public-url", PUBLIC_URL, "--timezone", "UTC"]
    arguments += ["--trust", f"{issuer.name}={issuer.key_file(tmp_path)}"]
    body = call(story.id, fhirServer=ehr.url, fhirAuthorization={"access_token": "s3cret"})
    headers = issuer.headers()
    with running(*arguments) as server:
        reply = requests.post(f"{server.url}/cds-services/all-models", json=body, headers=headers)
        server.kill()
        log = server.output()

    printed = cds("audit", "--database", database, "--patient", story.id).stdout
    (row,) = map(json.loads, printed.splitlines())
    said = assessments(reply.json()["cards"])["aml-relapse"]
    assert (row["ehr"], row["caller"], row["user"]) == ("default", issuer.name, "Practitioner/u1")
    assert (row["patient"], row["hook_instance"]) == (story.id, body["hookInstance"])
    assert (row["shown"], row["unread"]) == (["aml-relapse"], ["ebv-reactivation"])
    assert row["mappings_version"] == said["mappings_version"]
    recorded = next(a for a in row["assessments"] if a["model"] == "aml-relapse")
    assert (recorded["tier"], recorded["model_version"]) == ("high", said["model_version"])

    assert "HTTP 500" in log
    assert story.id not in log
    for secret in ("s3cret", headers["Authorization"][-30:]):
        assert secret not in log + printed


def test_a_call_that_gets_no_card_is_recorded_too(database):
    service = Service(database=database, as_of=TODAY)
    service.cards_for(demo("not-covered"))
    assert [(row["patient"], row["shown"]) for row in trail(service.runtime.store)] == [
        ("not-covered", [])
    ]


def test_no_tier_is_given_that_the_trail_does_not_hold(database, caplog):
    service = Service(database=database, as_of=TODAY)
    with service.runtime.store.writing() as connection:
        connection.exec_driver_sql("DROP TABLE audit")
    (card,) = service.cards_for(demo("ebola-high"))
    assert is_unreadable(card)
    assert "audit" in caplog.text
    assert "ebola-high" not in caplog.text
