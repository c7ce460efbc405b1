"""The lesions that a table of genetic risk names."""

import re
from enum import IntEnum
from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from cds.chart.genetics.genetic_terms import WHOLE_CHROMOSOME
from cds.core.toml_files import Strict

Chromosome = Annotated[str, StringConstraints(pattern=rf"^(?:{WHOLE_CHROMOSOME})$")]
Arm = Annotated[str, StringConstraints(pattern=rf"^(?:{WHOLE_CHROMOSOME})[pq]$")]
Bands = Annotated[str, StringConstraints(pattern=rf"^(?:{WHOLE_CHROMOSOME})[pq]\d\d(?:-\d\d)?$")]


class Presence(IntEnum):
    """Of several results for one lesion, the one that comes last here decides."""

    UNTESTED = 0
    ABSENT = 1
    UNREADABLE = 2
    SUSPECTED = 3
    PRESENT = 4


class ChromosomeLesion(Strict):
    """It has one of the keys from `joins` to `monosomal`."""

    joins: list[Bands] = Field([], max_length=2)
    """The bands that it brings together. With one, the partner can be any."""
    lost: Chromosome | None = None
    deleted: Arm | None = None
    altered: Arm | None = None
    abnormalities: int | None = Field(None, ge=1)
    """The karyotype has at least this many."""
    monosomal: bool = False
    fusion: list[list[str]] = Field([], max_length=2)
    """For each gene of the fusion that it makes, the symbols that reports use."""
    result: str | None = None
    """The yes-no concept of a test for that fusion."""

    @model_validator(mode="after")
    def _has_one_meaning(self) -> Self:
        keys = ("joins", "lost", "deleted", "altered", "abnormalities", "monosomal")
        if sum(bool(getattr(self, key)) for key in keys) != 1:
            raise ValueError(f"a lesion needs exactly one of {', '.join(keys)}")
        return self

    def is_named_in(self, text: str) -> bool:
        """Whether the text has a symbol for each gene of the fusion."""
        words = set(re.findall(r"[A-Z0-9]+", text.upper()))
        return bool(self.fusion) and all(words.intersection(gene) for gene in self.fusion)


class GeneLesion(Strict):
    gene: str
    """An answer of the concept `gene-studied`."""
    result: str
    """The yes-no concept of a plain result for it."""
    biallelic: str | None = None
    """If both alleles must be mutated, the yes-no concept of a result that says so."""
    ratio: str | None = None
    """For a tandem duplication that counts from `ratio_from` up, the concept of its ratio."""
    ratio_from: float = Field(0, ge=0)
    persists: bool = False
    """Whether it often remains in remission, so that it does not show active disease."""
