"""The kinds of anchor, which are the ways of finding day 0. A definition names one by `kind`.

`anchor.py` says what every kind provides, and `history.py` is the record as a kind sees it. Each
kind is one file, listed below. `stays.py` and `clearance.py` are parts of the admission kind,
and `plan_records.py` and `transplant_plans.py` of the transplant kind.
"""

from typing import Annotated, TypeAlias

from pydantic import Field

from cds.models.anchors.admission import AdmissionAnchor
from cds.models.anchors.course import CourseAnchor
from cds.models.anchors.diagnosis import DiagnosisAnchor
from cds.models.anchors.transplant import TransplantAnchor

AnyAnchor: TypeAlias = Annotated[
    TransplantAnchor | AdmissionAnchor | DiagnosisAnchor | CourseAnchor,
    Field(discriminator="kind"),
]
