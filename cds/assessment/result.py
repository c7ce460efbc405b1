# SHIM
from cds.assessment.assessment import AnchorDate as AnchorDate
from cds.assessment.assessment import Assessment as Assessment
from cds.assessment.assessment import Diagnosis as Diagnosis
from cds.assessment.assessment import Due as Due
from cds.assessment.assessment import InputValue as InputValue
from cds.assessment.assessment import PredictedEvent as PredictedEvent
from cds.assessment.assessment import Rejection as Rejection
from cds.assessment.assessment import Status as Status
