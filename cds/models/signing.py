"""The `[signing]` table of a definition: which draft orders the model answers for."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cds.core.toml_files import Strict
from cds.models.mistakes import unknown
from cds.terminology.index import Terminology

if TYPE_CHECKING:
    from cds.models.definition import Definition


class Signing(Strict):
    started_by: list[str]
    """Concepts of kind `order` or `drug`."""


def signing_mistakes(definition: "Definition", terminology: Terminology) -> Iterator[str]:
    place, names = "signing.started_by", definition.started_by
    yield from unknown(place, "mapped concept", names, terminology.concepts)
    for name in names:
        if terminology.concepts[name].entry.kind not in ("order", "drug"):
            yield f"{place}: '{name}' is not an order or a drug"
    for action in definition.actions:
        place = f"action '{action.id}'"
        yield from unknown(place, "input", action.baseline, definition.inputs)
        if action.baseline and action.measures:
            yield f"{place}: give either `baseline` or `measures`"
