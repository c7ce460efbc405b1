"""Demo patients padded out with results of the size that real servers send, about 900 bytes."""

import random
from datetime import UTC, datetime, time, timedelta

from cds.demo.patients import PATIENTS
from cds.fhir.stories import LOINC, quantity
from tests.support.hooks import TODAY

# For each model: a patient, the days that its padding spans, and labs that the model reads.
_CHEMISTRY = [("3094-0", "mg/dL", 10, 90), ("2823-3", "mmol/L", 3, 6), ("1742-6", "U/L", 30, 900)]
_COUNTS = [("731-0", "10*3/uL", 1.1, 3), ("718-7", "g/dL", 9, 13)]
SUBJECTS = {
    "mcl-emipi": (
        "lymphoma-high",
        (-400, 23),
        [
            ("1751-7", "g/dL", 3.5, 5),
            ("14804-9", "U/L", 150, 400),
            ("777-3", "10*3/uL", 160, 400),
            _COUNTS[0],
        ],
    ),
    "ebola-mortality": ("ebola-high", (0, 4), _CHEMISTRY),
    "rt-lymphopenia": ("radiotherapy-high", (-400, 8), _COUNTS),
    "ebv-reactivation": ("transplant-high", (-60, 40), [("43730-1", "[IU]/mL", 0, 300)]),
    "aml-relapse": ("transplant-high", (-400, 40), [("883-9", None, 0, 0)]),
}


def padded(model, results, seed, patient=None):
    """A patient of the model with this many Observations in all."""
    name, (first, last), labs = SUBJECTS[model]
    story = PATIENTS[patient or name].story(f"patient-{seed}", TODAY)
    rng = random.Random(seed)
    midnight = datetime.combine(story.day_zero, time(), UTC)
    for _ in range(results - sum(r["resourceType"] == "Observation" for r in story.resources)):
        code, unit, low, high = rng.choice(labs)
        moment = (
            midnight + timedelta(seconds=rng.randrange(first * 86400, last * 86400))
        ).isoformat()
        value = (
            round(rng.uniform(low, high), 1) if unit else ("http://snomed.info/sct", "112144000")
        )
        fields = as_hospitals_send(moment, low, high * 0.7, unit or "1", rng)
        story.result((LOINC, code), moment, value, unit, **fields)
    return story


def as_hospitals_send(moment, low, high, unit, rng):
    """The fields that a real result has beside its code, time and value."""
    return {
        "meta": {"versionId": "1", "lastUpdated": moment},
        "identifier": [{"system": "urn:example:lab", "value": f"{rng.getrandbits(48):x}"}],
        "encounter": {"reference": f"Encounter/{rng.getrandbits(32):x}"},
        "issued": moment,
        "referenceRange": [{"low": quantity(low, unit), "high": quantity(high, unit)}],
    }
