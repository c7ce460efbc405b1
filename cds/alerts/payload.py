"""What an alert says. It is fixed when the alert is stored, so that every retry is the same."""

from typing import Literal, TypeAlias

from msgspec import Struct

from cds.assessment.result import Assessment

Kind: TypeAlias = Literal["alert", "outcome", "correction", "end", "resume"]


class Payload(Struct, omit_defaults=True):
    type: Kind
    """An `end` takes down the EHR's Flag, and a `resume` puts it back. No webhook gets either."""
    ehr: str
    created: str
    summary: str
    assessment: Assessment
    corrects: str | None = None
    """The key of the alert that this takes back, ends or resumes."""
    assessments: list[Assessment] = []
    """Those of all the models that share the alert."""
    server: str | None = None
    """The FHIR server on which the patient has this id."""
