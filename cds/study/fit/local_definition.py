"""Builds the definition of a fitted model.

The population, anchor, exclusions and actions come from the starting model. The score, the tiers
and the evidence are new. The starting model's worked examples no longer apply, so it has none.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median, mode
from typing import Any

from cds.models.definition import Action, Definition, Evidence, Input, Notice, Tier
from cds.models.phrases import inline
from cds.models.scores import AnyScore
from cds.study.fit.design import Design

# The name of a published index at the end of a title, in brackets.
_INDEX_NAME = re.compile(r"\s*\([^()]*\)$")


@dataclass(frozen=True)
class FitWording:
    """What cards and the model's page say of the fit."""

    method: str
    line: str
    """The line at the foot of every card."""
    meanings: Mapping[str, str]
    """What each tier means, from the lowest risk up."""
    firm: bool
    details: Sequence[str]
    limits: Sequence[str]
    scale: str = ""


def local_definition(
    design: Design, score: AnyScore, used: Iterable[str], wording: FitWording
) -> Definition:
    """`used` names the inputs of `score`."""
    base = design.model.unbound
    subject = _INDEX_NAME.sub("", base.short_title)
    inputs = _inputs(design, set(used))
    tiers = {
        name: Tier(headline=f"{name.capitalize()} {inline(subject)} (local fit)", meaning=meaning)
        for name, meaning in wording.meanings.items()
    }
    anchor = base.anchor.model_copy(
        update={"also_ask": [name for name in base.anchor.also_ask if name in inputs]}
    )
    kept = _actions(base, inputs, list(tiers))
    question = base.question and base.question.model_copy(
        update={"name": f"the local fit of {base.question.name}", "muted_by": None}
    )
    suggests = _among(kept, base.after_outcome.suggests)
    return Definition(
        id=base.id,
        version=f"{base.version.removesuffix('-fit')}-fit",
        title=f"{_INDEX_NAME.sub('', base.title)} (local fit)",
        short_title=f"{subject} (local fit)",
        use=f"Sorts patients into tiers of {inline(subject)}, learnt from this site's outcomes.",
        firm=wording.firm,
        firm_until=base.firm_until,
        question=question,
        specimens=base.specimens,
        population=base.population,
        anchor=anchor,
        signing=base.signing,
        inputs=inputs,
        exclusions=base.exclusions,
        notices=_notices(base, kept),
        after_outcome=base.after_outcome.model_copy(update={"suggests": suggests}),
        score=score,
        tiers=tiers,
        actions=kept,
        evidence=_evidence(design, wording),
    )


def _inputs(design: Design, used: set[str]) -> dict[str, Input]:
    """Keeps only the inputs that something still needs, so that no card asks for the others."""
    base = design.model.unbound
    needed = used | {name for name, s in base.inputs.items() if s.outside or s.if_unknown == "ask"}
    needed |= {action.when.input for action in base.actions if action.when}
    needed.update(base.anchor.needed_inputs())
    for name, source in reversed(base.inputs.items()):
        if name in needed and source.follows:
            needed.add(source.follows.input)
    return {
        name: source.model_copy(update=_local_figures(design, name, is_scored=name in used))
        for name, source in base.inputs.items()
        if name in needed
    }


def _local_figures(design: Design, name: str, *, is_scored: bool) -> dict[str, Any]:
    """Returns an input's `typical` value and `range`, as these patients show them.

    The range of a scored input is only ever widened. A missing input is taken to lie within it,
    so too narrow a range would make a tier look certain when it is not.
    """
    source = design.model.unbound.inputs[name]
    slots = [slot.name for slot in design.model.slots.values() if slot.input == name]
    values = [patient.values.get(slot) for patient in design.patients for slot in slots]
    numbers = [value for value in values if isinstance(value, float)]
    if not is_scored:
        return {"range": (min(numbers), max(numbers))} if numbers and source.range else {}
    if numbers:
        ends = [*numbers, *(source.range or ())]
        return {"typical": float(f"{median(numbers):.6g}"), "range": (min(ends), max(ends))}
    known = [value for value in values if value is not None]
    return {"typical": source.typical or mode(known)}


def _actions(base: Definition, inputs: Mapping[str, Input], tiers: Sequence[str]) -> list[Action]:
    """Gives the new top and bottom tiers the actions of the old ones, whatever their names."""
    old = list(base.tiers)
    renamed = {**{name: name for name in tiers}, old[0]: tiers[0], old[-1]: tiers[-1]}
    kept = []
    for action in base.actions:
        measures = [name for name in action.measures if name in inputs]
        baseline = [name for name in action.baseline if name in inputs]
        offered = action.tiers and [renamed[name] for name in action.tiers if name in renamed]
        if (action.measures and not measures) or (action.tiers and not offered):
            continue
        if action.baseline and not baseline:
            continue
        basis = "An input of the local fit's next stage." if measures else action.basis
        basis = "An input of the local fit." if baseline else basis
        changes = {"measures": measures, "baseline": baseline, "tiers": offered, "basis": basis}
        kept.append(action.model_copy(update=changes))
    return kept


def _among(actions: Sequence[Action], names: Iterable[str]) -> list[str]:
    return [name for name in names if any(action.id == name for action in actions)]


def _notices(base: Definition, actions: Sequence[Action]) -> list[Notice]:
    """Keeps the notices, but names the paper in them: "the study" would now mean the local one."""
    return [
        notice.model_copy(
            update={
                "note": notice.note.replace("the study", base.evidence.source),
                "withdraws": _among(actions, notice.withdraws),
                "suggests": _among(actions, notice.suggests),
            }
        )
        for notice in base.notices
    ]


def _evidence(design: Design, wording: FitWording) -> Evidence:
    base = design.model.unbound.evidence
    left_out = len(design.left_out)
    # A sentence with no figure is about how a score may be used, which no refit changes.
    sentences = re.split(r"(?<=\.)\s+", base.calibrated_line)
    standing = [text for text in sentences if text and not re.search(r"\d", text)]
    return Evidence(
        source="Local fit",
        citation=f"Fitted on this site's own patients by {wording.method}. Only the population, "
        f"the candidate inputs, their codings and the suggested actions come from {base.source}, "
        "to which the link leads.",
        url=base.url,
        line=" ".join([wording.line, *standing]),
        calibrated_line=" ".join([f"Fitted on {len(design.patients):,} patients.", *standing]),
        horizon=base.horizon,
        scale=wording.scale,
        details=[
            f"{len(design.patients):,} patients were used, and {left_out:,} left out. "
            "Nothing was imputed.",
            *wording.details,
        ],
        limits=[
            "It was validated only by resampling the patients it was fitted on.",
            *wording.limits,
            *design.warnings,
        ],
    )
