"""The kinds of score that a definition's `[score]` table can have, one to a file.

`base.py` says what a kind must provide, and `AnyScore` below is the one place where a kind is
registered. The kinds share `bands.py` (cutting a number into tiers), `terms.py` (a formula's
terms), `linear.py` (a formula's exact range when inputs are missing), `verdict.py` (what a score
is given, and what it answers) and `what_if.py` (the tiers that other values would give).
"""

from typing import Annotated, TypeAlias

from pydantic import Field

from cds.models.scores.logistic import Logistic
from cds.models.scores.odds import Odds
from cds.models.scores.rules import Rules
from cds.models.scores.staged import Staged
from cds.models.scores.sum import Sum

AnyScore: TypeAlias = Annotated[Logistic | Odds | Staged | Rules | Sum, Field(discriminator="kind")]
