"""The kinds of derivation, which work an input out from other things in the record.

A definition names one with `derived = { kind = "..." }` on an input. `derivation.py` says what
every kind provides, and each kind is one file, imported below.

`donors/` has the kinds about a donor, and `risk_groups/` the one for genetic risk.
"""

from typing import Annotated, TypeAlias

from pydantic import Field

from cds.models.derivations.donors.donor_relation import DonorRelation
from cds.models.derivations.donors.donor_sex import DonorSex
from cds.models.derivations.donors.donor_type import DonorType
from cds.models.derivations.donors.mismatch_count import MismatchCount
from cds.models.derivations.risk_groups.genetic_risk import GeneticRisk

AnyDerivation: TypeAlias = Annotated[
    DonorRelation | DonorSex | DonorType | GeneticRisk | MismatchCount, Field(discriminator="kind")
]
