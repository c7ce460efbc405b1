"""The kinds of derivation, which work an input out from other things in the record.

A definition names one with `derived = { kind = "..." }` on an input. `derivation.py` says what
every kind provides, and each kind is one file, listed below.
"""

from typing import TypeAlias

from cds.models.derivations.genetic_risk import GeneticRisk

AnyDerivation: TypeAlias = GeneticRisk
