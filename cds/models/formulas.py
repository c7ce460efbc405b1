# SHIM
from cds.models.scores import AnyScore as Score
from cds.models.scores.bands import Band as Band
from cds.models.scores.bands import Bands as Bands
from cds.models.scores.bands import bands_of as bands_of
from cds.models.scores.base import Calibration as Calibration
from cds.models.scores.logistic import Logistic as Logistic
from cds.models.scores.odds import Odds as Odds
from cds.models.scores.rules import Rule as Rule
from cds.models.scores.rules import Rules as Rules
from cds.models.scores.staged import Stage as Stage
from cds.models.scores.staged import Staged as Staged
from cds.models.scores.terms import Formula as Formula
from cds.models.scores.terms import Term as Term
from cds.models.spans import ALWAYS as ALWAYS
from cds.models.spans import Span as Span

__all__ = [
    "ALWAYS",
    "Band",
    "Bands",
    "Calibration",
    "Formula",
    "Logistic",
    "Odds",
    "Rule",
    "Rules",
    "Score",
    "Span",
    "Stage",
    "Staged",
    "Term",
    "bands_of",
]
