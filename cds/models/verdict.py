# SHIM
from cds.models.scores.verdict import Driver as Driver
from cds.models.scores.verdict import Slot as Slot
from cds.models.scores.verdict import StageResult as StageResult
from cds.models.scores.verdict import Uncovered as Uncovered
from cds.models.scores.verdict import Verdict as Verdict
