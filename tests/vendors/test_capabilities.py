"""Reading a server's CapabilityStatement."""

import json
import threading

import pytest

from cds.fhir import capabilities
from cds.fhir.capabilities import parse_capabilities
from cds.fhir.client import Client, FhirServer
from cds.fhir.http import Budget, FetchError


def statement(mode="server", **types):
    resources = [
        {"type": kind, "interaction": [{"code": code} for code in codes]}
        for kind, codes in types.items()
    ]
    rest = [{"mode": mode, "resource": resources}]
    return {"resourceType": "CapabilityStatement", "fhirVersion": "4.0.1", "rest": rest}


def parsed(document):
    return parse_capabilities(json.dumps(document).encode())


def test_what_a_statement_says():
    found = parsed(statement(Observation=["read", "create"], Encounter=[]))
    assert found.supports("Observation", "create") is True
    assert found.supports("Observation", "update") is False
    assert found.supports("Flag", "create") is False
    assert found.supports("Encounter", "read") is None
    assert found.may_be_absent("Procedure")
    assert not any(map(found.may_be_absent, ["Encounter", "Patient", "Condition"]))


@pytest.mark.parametrize("document", [statement(), statement("client", Patient=["read"])])
def test_a_statement_that_lists_nothing_served_rules_nothing_out(document):
    assert not parsed(document).may_be_absent("Procedure")
    assert parsed(document).supports("Flag", "create") is None


def test_it_is_kept_for_a_while_and_a_failure_is_not(ehr, monkeypatch):
    client = Client(FhirServer(ehr.url), lambda _: None, Budget(60))
    with pytest.raises(FetchError, match="not a CapabilityStatement"):
        client.capabilities()
    ehr.intercept = lambda _: (200, statement(Patient=["read"]))
    monkeypatch.setattr(capabilities, "KEPT_SECONDS", 0)
    assert client.capabilities().omits("Procedure")
    ehr.intercept = lambda _: (200, statement(Procedure=["read"]))
    monkeypatch.undo()
    assert not client.capabilities().omits("Procedure")
    client.capabilities()
    assert len(ehr.seen) == 3


def test_one_that_comes_too_late_for_a_call_is_there_for_the_next(ehr):
    server, may_answer = FhirServer(ehr.url), threading.Event()
    ehr.intercept = lambda _: may_answer.wait(60) and (200, statement(Patient=["read"]))
    with pytest.raises(FetchError, match="in time"):
        Client(server, lambda _: None, Budget(0.05)).capabilities()
    may_answer.set()
    assert Client(server, lambda _: None, Budget(60)).capabilities().omits("Procedure")
    assert len(ehr.seen) == 1
