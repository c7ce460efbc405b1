# SHIM
from cds.models.scores.rules import Rules

factors_of = Rules.factors
