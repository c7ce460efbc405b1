"""A command that is connected to a real EHR does not start without the hospital's time zone."""

import json

import pytest
import requests

from tests.support.processes import cds, free_port, running
from tests.support.tokens import PUBLIC_URL, Issuer

ISSUER = Issuer()
either_place = pytest.mark.parametrize("table", ["", "[ehr.north]"], ids=["default", "named"])


def settings_file(folder, *lines):
    path = folder / "cds.toml"
    path.write_text("\n".join([f'database = "sqlite:///{folder}/store.db"', *lines]))
    return path


def assert_asks_for_the_zone(done):
    (message,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert "--timezone" in message
    assert "EHRs stamp times in UTC" in message


@either_place
def test_a_service_that_trusts_an_ehr_needs_the_zone(tmp_path, table):
    trust = f'trust = ["{ISSUER.name}={ISSUER.key_file(tmp_path)}"]'
    serve = "serve", "--public-url", PUBLIC_URL, "--config", settings_file(tmp_path, table, trust)
    assert_asks_for_the_zone(cds(*serve, "--port", free_port()))
    with running(*serve, "--timezone", "America/Chicago") as server:
        headers = ISSUER.headers("/cds-services")
        assert requests.get(f"{server.url}/cds-services", headers=headers).status_code == 200


@either_place
def test_a_watcher_with_credentials_needs_the_zone(ehr, tmp_path, table):
    ehr.intercept = lambda seen: (200, {"access_token": "t"}) if seen.kind == "token" else None
    key = tmp_path / "key.json"
    key.write_text(json.dumps(ISSUER.jwk(private=True)))
    server = f'fhir_server = "{ehr.url}"', f'token_url = "{ehr.url}/token"'
    config = settings_file(tmp_path, table, *server, 'client_id = "us"', f'client_key = "{key}"')
    watch = "watch", "--once", "--webhook", f"{ehr.origin}/hook", "--config", config
    assert_asks_for_the_zone(cds(*watch))
    assert ehr.seen == []
    assert cds(*watch, "--timezone", "America/Chicago").returncode == 0
    assert ehr.seen[-1].headers["Authorization"] == "Bearer t"
