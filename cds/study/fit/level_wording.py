"""Words an input's categories for someone who has a patient's results and not the definition."""

from cds.models.model import Model
from cds.models.phrases import inline, with_unit
from cds.models.scores.bands import PAGE_DIGITS, Band


def level_text(model: Model, name: str, level: str) -> str:
    """An answer by its title, or a band with its limits, such as `low (0.01 to <0.1%)`."""
    bands, concept = model.inputs[name].bands, model.concept(name)
    if not bands:
        return inline(concept.answers.get(level, level))
    edges = zip([None, *bands], bands, strict=False)
    limits = " or ".join(_limits(before, band) for before, band in edges if band.name == level)
    return f"{level} ({in_unit(model, name, limits)})"


def in_unit(model: Model, name: str, text: str) -> str:
    """Adds the unit in which the model sees the input."""
    if model.inputs[name].over_upper_limit:
        return f"{text} x upper limit"
    return with_unit(text, model.concept(name))


def _limits(before: Band | None, band: Band) -> str:
    """A limit with no sign before it is included."""
    if before is None:
        return ("≤" if band.below is None else "<") + _limit(band)
    if band.limit is None:
        return (">" if before.below is None else "≥") + _limit(before)
    above, under = ">" if before.below is None else "", "" if band.below is None else "<"
    return f"{above}{_limit(before)} to {under}{_limit(band)}"


def _limit(band: Band) -> str:
    return f"{band.limit:,.{PAGE_DIGITS}g}"
