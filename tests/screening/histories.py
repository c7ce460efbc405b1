"""Gives the demo patients seeded histories: older versions, merges and indirect references."""

import copy
import uuid

from tests.screening import link, version
from tests.support.hooks import demo

NAMES = ["transplant-high", "ebola-high", "lymphoma-high", "lymphoma-low", "radiotherapy-high"]


def stories(rng):
    return [copy.deepcopy(demo(name)) for name in (*rng.sample(NAMES, 3), "not-covered")]


def resources_of(people):
    return [resource for story in people for resource in story.resources]


def mistaken(rng, resource, people):
    """What an earlier version may have said."""
    if resource["resourceType"] == "Patient":
        return rng.choice([{"birthDate": "1930-01-01"}, {"link": [link("replaced-by", "x")]}])
    mistakes = [
        {"subject": {"reference": f"Patient/{rng.choice(people).id}"}},
        {"subject": None},
        {"status": "entered-in-error"},
        {"code": {"coding": [{"system": "http://loinc.org", "code": "0000-0"}]}},
        {"valueQuantity": {"value": 1, "unit": "U/L"}},
        {"modifierExtension": [{"url": "urn:example:doubt"}]},
    ]
    return rng.choice(mistakes)


def with_history(rng, resources, people):
    old = [version(r, 1, **mistaken(rng, r, people)) for r in resources if rng.random() < 0.5]
    return [*old, *(version(resource, 2) for resource in resources)]


def split(rng, story):
    """Moves any of its resources to a chain of retired ids, which either side may tell of."""
    chain = [story.patient]
    for number in range(rng.randint(1, 3)):
        newer, older = rng.choice(chain), story.patient | {"id": f"{story.id}-was{number}"}
        older["link"] = []
        sides = rng.choice(["older", "newer", "both"])
        if sides != "newer":
            older["link"].append(link("replaced-by", newer["id"]))
        if sides != "older":
            newer["link"] = [*newer.get("link", ()), link("replaces", older["id"])]
        chain.append(older)
    for resource in story.resources[1:]:
        resource["subject"] = {"reference": f"Patient/{rng.choice(chain)['id']}"}
    story.resources += chain[1:]


def compounded(rng, resources):
    """Names each drug through a Medication and its ingredient, by any form of reference."""
    added = []

    def refer(kind, **fields):
        name = str(uuid.UUID(int=rng.getrandbits(128)))
        added.append({"resourceType": kind, "id": name, **fields})
        forms = [f"{kind}/{name}", f"https://ehr.example/r4/{kind}/{name}", f"urn:uuid:{name}"]
        return {"reference": rng.choice(forms)}

    for resource in resources:
        if code := resource.pop("medicationCodeableConcept", None):
            inner = refer(
                "Medication", ingredient=[{"itemReference": refer("Substance", code=code)}]
            )
            resource["medicationReference"] = refer(
                "Medication", ingredient=[{"itemReference": inner}]
            )
    return [*resources, *added]
