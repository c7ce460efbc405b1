"""The kinds of derivation, which work an input out from other things in the record.

A definition names one with `derived = { kind = "..." }` on an input. `derivation.py` says what
every kind provides, and each kind is one file, imported below.

The donor's kinds share `kinship`, which reads a RelatedPerson, and three steps for HLA:
`hla_results` finds the typings, `hla_notation` parses them, and `hla_comparison` compares them.

`genetic_risk` and `lesions` are the schema of a table of genetic risk, and `genetic_groups` applies
it: `genetic_reports` sorts the results, `diagnosis_window` keeps those from diagnosis, and
`lesion_matches` finds lesions in a karyotype.
"""

from typing import Annotated, TypeAlias

from pydantic import Field

from cds.models.derivations.donor_relation import DonorRelation
from cds.models.derivations.donor_sex import DonorSex
from cds.models.derivations.donor_type import DonorType
from cds.models.derivations.genetic_risk import GeneticRisk
from cds.models.derivations.mismatch_count import MismatchCount

AnyDerivation: TypeAlias = Annotated[
    DonorRelation | DonorSex | DonorType | GeneticRisk | MismatchCount, Field(discriminator="kind")
]
