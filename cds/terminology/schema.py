"""The format of a mapping file. docs/mappings.md explains each key."""

import re
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from cds.core.toml_files import Strict

Codes: TypeAlias = dict[str, dict[str, str]]
"""Each code's display, by system and then by code. A system is a URI or a short name."""

Kind: TypeAlias = Literal[
    "quantity", "count", "choice", "yes-no", "date", "text", "panel",
    "condition", "procedure", "drug", "order", "encounter", "list", "structure",
]  # fmt: skip

Category: TypeAlias = Literal[
    "result", "condition", "procedure", "drug", "order", "encounter", "list", "structure"
]
"""A concept's kind, except that all the kinds that have a value are one category, `result`."""

Factor: TypeAlias = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class AnswerEntry(Strict):
    title: str = ""
    codes: Codes = {}
    words: list[str] = []
    labels: list[str] = []
    """For a step of a scale, phrases that are in its description and in no other step's."""
    means_death: bool = False
    """No model applies to a patient who has died, so a form refuses this answer."""


class Share(Strict):
    """A quantity that can also be had as a percentage of a total from the same sample."""

    percent: str
    of: str


class FromPlan(Strict):
    """A quantity that a radiotherapy plan gives, as a measure of one of its structures."""

    structure: str
    measure: Literal["volume", "dmax"]
    if_absent: str = ""
    """What to tell a clinician whose plan has no such structure."""

    @property
    def unit(self) -> str:
        return "cm3" if self.measure == "volume" else "Gy"


class ConceptEntry(Strict):
    kind: Kind
    title: str
    codes: Codes = {}
    includes: list[str] = []
    words: list[str] = []
    panels: list[str] = []
    names: list[str] = []
    filler: list[str] = []

    unit: str | None = None
    units: dict[str, Factor] = {}
    cased_units: dict[str, Factor] = {}
    code_units: Codes = {}
    """The unit of a code's results that state none, by system and then by code."""
    log_units: list[str] = []
    unit_optional: bool = False
    whole_numbers: bool = False
    plausible: tuple[float, float] | None = None
    usual: tuple[float, float] | None = None
    """A form questions a number outside this range that would be inside it in another unit."""
    detection_limit: float | None = None
    also: list[str] = []
    share: Share | None = None
    from_plan: FromPlan | None = None

    answers: dict[str, AnswerEntry] = {}
    answers_from: str | None = None
    amount_means_yes: bool = False
    yes_prevails: bool = False
    serology: bool = False
    """It is an antibody test, whose number is positive above its negative range."""
    match_grades: bool = False
    """It is a count of mismatches that may be charted as a grade, such as `5/10`."""

    about_donor: bool = False
    donor_results: list[str] = []

    order_as: tuple[str, str] | None = None

    @model_validator(mode="after")
    def _check_keys_for_kind(self) -> Self:
        if self.kind in ("quantity", "count") and self.plausible is None:
            raise ValueError("a number needs its `plausible` range")
        if self.plausible and not self.plausible[0] < self.plausible[1]:
            raise ValueError("`plausible` runs from its lowest value to its highest")
        low, high = self.plausible or (0, 0)
        if self.usual and not low <= self.usual[0] < self.usual[1] <= high:
            raise ValueError("`usual` runs from low to high, within `plausible`")
        if self.kind == "quantity" and self.unit is None:
            raise ValueError("a quantity needs a `unit`")
        if self.kind != "quantity" and (self.units or (self.code_units and not self.match_grades)):
            raise ValueError("only a quantity has units")
        if self.from_plan and (self.kind, self.unit) != ("quantity", self.from_plan.unit):
            raise ValueError(f"with this `from_plan`, it is a quantity in {self.from_plan.unit}")
        if self.kind == "choice" and not (self.answers or self.answers_from):
            raise ValueError("a choice needs `answers`")
        return self


class Edition(Strict):
    """A national edition of ICD-10, which keeps another system's codes and subdivides them."""

    of: str
    prefix: str = ""
    """What comes before every code."""
    subdivision: re.Pattern[str] = re.compile(r"\d*")
    """What may follow the other system's code, in upper case and without punctuation."""
    differs: list[str] = []
    """The other system's codes that mean something else here."""


class SystemEntry(Strict):
    uri: str
    aliases: list[str] = []
    searched_as: list[str] = []
    """Other names to send in searches, for servers on which a bare code finds nothing."""
    sends: list[str] = []
    """Codes that the standard cannot have issued, but that a site's server sends under it."""
    family: str | None = None
    edition: Edition | None = None
    local: bool = False


class Searches(Strict):
    without: list[Literal["code", "_count", "date"]] = []
    """The search parameters that a site's server mishandles, which are then never sent."""


class MappingFile(Strict):
    searches: Searches = Field(default_factory=Searches)
    systems: dict[str, SystemEntry] = {}
    unit_words: dict[str, str] = {}
    concepts: dict[str, ConceptEntry] = {}
