"""The ways of finding day 0. Each is a small function that a definition names by its `kind`."""

from collections.abc import Sequence

from cds.assessment.anchors.admission import admission
from cds.assessment.anchors.course import course
from cds.assessment.anchors.dating import Anchor, Dating
from cds.assessment.anchors.diagnosis import diagnosis
from cds.assessment.anchors.transplant import transplant
from cds.chart.facts import Fact
from cds.models import definition as spec


def find_anchor(anchor: spec.Anchor, dating: Dating, diagnoses: Sequence[Fact]) -> Anchor:
    """Raises NotApplicable when the record has nothing to anchor on."""
    match anchor:
        case spec.TransplantAnchor():
            return transplant(anchor, dating)
        case spec.AdmissionAnchor():
            return admission(anchor, dating, diagnoses)
        case spec.DiagnosisAnchor():
            return diagnosis(anchor, dating, diagnoses)
        case spec.CourseAnchor():
            return course(anchor, dating)


def distances(anchor: spec.Anchor) -> tuple[list[int], list[int]]:
    """The numbers of days that finding day 0 turns on: between two records, and before today."""
    match anchor:
        case spec.TransplantAnchor():
            return [anchor.same_within], []
        case spec.AdmissionAnchor():
            lasts, near = anchor.unended_lasts, anchor.diagnosis_within
            between = [0, anchor.same_within, anchor.late_diagnosis_after, near]
            return [*between, lasts, lasts + anchor.same_within], [lasts, near]
        case spec.DiagnosisAnchor():
            return [0], []
        case spec.CourseAnchor():
            gaps = [
                anchor.same_within,
                anchor.unended_lasts,
                anchor.unended_lasts + anchor.same_within,
            ]
            return [*gaps, 0], [*gaps, anchor.plan_lasts]
