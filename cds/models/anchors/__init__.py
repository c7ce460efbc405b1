"""The ways of finding day 0. Each is a small function that a definition names by its `kind`."""

from collections.abc import Sequence

from cds.chart.items import Item
from cds.models import definition as spec
from cds.models.anchors.admission import admission
from cds.models.anchors.course import course
from cds.models.anchors.dating import Anchor, Dating
from cds.models.anchors.diagnosis import diagnosis
from cds.models.anchors.transplant import transplant


def find_anchor(anchor: spec.Anchor, dating: Dating, diagnoses: Sequence[Item]) -> Anchor:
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
