"""The survey gives each line the key of its own subject, however its neighbours name theirs."""

import pickle
import random
import zlib

import pytest

from cds.exports.scan.criteria import Criteria
from cds.exports.scan.survey import survey
from cds.exports.sources import shard_of
from cds.settings import Settings
from cds.site import Site
from tests.screening import ndjson

PLAIN = {"Patient/a": "Patient/a", "Patient/b.2-c": "Patient/b.2-c"}
OWNER_NAMES = PLAIN | {
    "https://ehr.example/fhir/Patient/a": "Patient/a",
    "Patient/a/_history/2": "Patient/a",
    "urn:uuid:7": "?urn:uuid:7",
}


@pytest.fixture(scope="module")
def criteria():
    site = Site(Settings())
    return Criteria(site.terminology, site.models.values())


def stay(reference):
    return {"resourceType": "Encounter", "id": "e", "subject": {"reference": reference}}


def keys_of(criteria, resources):
    (pack,) = survey(criteria, shard_of(ndjson(resources), "all.ndjson")).packed_keys
    return list(pickle.loads(pack).owners.single)


@pytest.mark.parametrize("names", [PLAIN, OWNER_NAMES], ids=["plain", "mixed"])
@pytest.mark.parametrize("seed", range(5))
def test_keys_keep_the_order_of_the_lines(criteria, names, seed):
    owned = [(stay(reference), name) for reference, name in names.items()]
    owned.append(({"resourceType": "Patient", "id": "z"}, "Patient/z"))
    owned.append(({"resourceType": "Location", "id": "ward"}, ""))
    lines = random.Random(seed).choices(owned, k=60)
    expected = [zlib.crc32(name.encode()) for _, name in lines]
    assert keys_of(criteria, [resource for resource, _ in lines]) == expected


def test_two_addresses_in_one_reference_do_not_pass_for_plain_ones(criteria):
    odd = stay("Patient/a\nPatient/b")
    among_plain, among_others = (
        keys_of(criteria, [odd, stay(neighbour)])[0] for neighbour in ("Patient/a", "urn:uuid:7")
    )
    assert among_plain == among_others
