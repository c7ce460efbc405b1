"""A model's facts page, generated from its definition so that the two cannot disagree."""

from cds.advice.day_spans import on_days
from cds.advice.population_page import finding_text, population_section, warning_section
from cds.advice.score_page import score_section
from cds.advice.wording import band_starts, inline
from cds.assessment.describing import with_unit
from cds.core.markdown import blocks, bullets, escape, listed, table
from cds.models.definition import Action, Input
from cds.models.model import Model
from cds.models.site import setting_names

DISCLAIMER = (
    "Research-grade. This software is not a cleared medical device, and no clinician has reviewed "
    "it. No study tested acting on this score: a low tier never reduces standard care."
)
_PICKS = {
    "fact": "a fact: the latest statement up to day 0, else the earliest after",
    "age": "completed years at day 0",
    "farthest": "farthest from {center:g}",
}


def model_page(model: Model) -> str:
    """Markdown."""
    definition, evidence = model.definition, model.definition.evidence
    settings = [f"`{name}`" for name in setting_names(definition)]
    sections = {
        "Population": population_section(model),
        "Inputs": table(
            ("Input", "Id", "Values", "Taken from"),
            (_input(model, name, source) for name, source in model.inputs.items()),
        ),
        "Score": score_section(model),
        "Warnings": warning_section(model),
        "Suggestions": table(
            ("Suggestion", "When", "Basis"),
            ((escape(a.label), _when(model, a), escape(a.basis)) for a in definition.actions),
        )
        if definition.actions
        else "",
        "Site settings": f"Under `[site.{model.id}]`: {listed(settings)}." if settings else "",
        "Evidence": blocks(
            f"{escape(evidence.citation)} <{evidence.url}>",
            bullets(map(escape, evidence.details)),
            _figures(model),
        ),
        "Limits": bullets(map(escape, evidence.limits)),
        "Where we depart from the paper": bullets(map(escape, evidence.departures)),
    }
    return (
        blocks(
            f"# {escape(definition.title)}",
            f"`{model.id}`, version {escape(definition.version)}. {escape(definition.use)}",
            f"> {DISCLAIMER}",
            *(f"## {title}\n\n{body}" for title, body in sections.items() if body),
        )
        + "\n"
    )


def _input(model: Model, name: str, source: Input) -> tuple[str, ...]:
    concept = model.concept(name)
    if concept.entry.plausible is None:
        values = ", ".join(f"`{answer}`" for answer in concept.answers)
    else:
        low, high = concept.entry.plausible
        values = escape(with_unit(f"{low:,g} to {high:,g}", concept))
        if source.over_upper_limit:
            values += ", divided by the result's own upper limit"
        if source.range:
            use = "held within, and " if source.held else ""
            use += "when missing" if name in {s.input for s in model.evaluator.slots} else "studied"
            values += f"; {use} {source.range[0]:,g} to {source.range[1]:,g}"
        if source.bands:
            values += f"; {source.bands[0].name}, then {band_starts(source.bands)}"
    taken, days = (
        _PICKS.get(source.pick, source.pick).format(center=source.center),
        on_days(source.days),
    )
    taken += f", counting only those{days}" if days and source.pick == "fact" else days
    if model.stages and source.pick not in ("fact", "age"):
        taken += " in the stage's window"
    others = [finding_text(model, implied) for implied in source.implied]
    if source.follows:
        others.append(f"implied by {inline(model.label(source.follows.input))}")
    if source.patient_gender:
        others.append("the Patient's gender")
    taken += f"; else {listed(others, 'or')}" if others else ""
    for answer in dict.fromkeys(finding.value for finding in source.ruled_out):
        signs = [finding_text(model, f) for f in source.ruled_out if f.value == answer]
        taken += f". Never `{answer}`, unless entered, after {listed(signs, 'or')}"
    return escape(model.label(name)), f"`{name}`", values, taken


def _figures(model: Model) -> str:
    evidence = model.definition.evidence
    rows = []
    for found in evidence.figures:
        named = {
            "AUC": found.auc,
            "C-index": found.c_index,
            "sensitivity": found.sensitivity,
            "specificity": found.specificity,
            "Hosmer-Lemeshow p": found.hosmer_lemeshow,
        }
        parts = [f"{name} {value:g}" for name, value in named.items() if value is not None]
        parts += [f"{rate:.1%} at {tier} risk" for tier, rate in found.rates.items()]
        parts += [f"hazard ratio {x:g} on entering {t}" for t, x in found.hazard_ratios.items()]
        stage = f", {model.stages[found.stage].label}" if found.stage else ""
        rows.append((escape(found.cohort + stage), str(found.patients or ""), "; ".join(parts)))
    title = f"Figures for {escape(evidence.outcome)}" if evidence.outcome else "Figures"
    return table(("The paper's cohort", "Patients", title), rows) if rows else ""


def _when(model: Model, action: Action) -> str:
    text = f"{listed(action.tiers, 'or')} tier" if action.tiers else "any tier"
    text = "only as said above" if action.tiers == [] else text + on_days(action.days)
    if action.when:
        limit = with_unit(f"{action.when.below:g}", model.concept(action.when.input))
        text += f", with {inline(model.label(action.when.input))} under {limit}"
    if action.measures:
        return text + ", if the next stage lacks it and it is not on order"
    recently = f"in the last {action.fresh_days} days" if action.fresh_days else "already"
    recently = "today" if action.fresh_days == 1 else recently
    return f"{text}, unless on order or done {recently}"
