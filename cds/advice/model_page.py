"""A model's page, in Markdown. It is generated from the definition, so the two cannot disagree.

`population_page.py` writes the sections on whom the model covers and when it warns. The score
writes its own working.
"""

from cds.advice.population_page import finding_text, population_section, warning_section
from cds.core.markdown import blocks, bullets, escape, listed, table
from cds.models.definition import Action, Input
from cds.models.examples import ExampleValue, answer_text
from cds.models.model import Model
from cds.models.phrases import inline, on_days, with_unit
from cds.models.scores.bands import band_starts, bands_in_full
from cds.models.scores.terms import in_full
from cds.models.site_settings import setting_names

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
    definition, evidence = model.definition, model.definition.evidence
    settings = [f"`{name}`" for name in setting_names(definition)]
    sections = {
        "Changes at this site": _extension(model),
        "Population": population_section(model),
        "Inputs": _inputs(model),
        "Score": _score(model),
        "Worked examples": _examples(model),
        "Warnings": warning_section(model),
        "Suggestions": _suggestions(model),
        "Site settings": f"Under `[site.{model.id}]`: {listed(settings)}." if settings else "",
        "Evidence": blocks(
            f"{escape(evidence.citation)} <{evidence.url}>",
            bullets(map(escape, evidence.details)),
            _figures(model),
        ),
        "Limits": bullets(map(escape, evidence.limits)),
        "Where we depart from the paper": bullets(map(escape, evidence.departures)),
    }
    page = blocks(
        f"# {escape(definition.title)}",
        f"`{model.id}`, version {escape(definition.version)}. {escape(definition.use)}",
        f"> {DISCLAIMER}",
        *(f"## {title}\n\n{body}" for title, body in sections.items() if body),
    )
    return f"{page}\n"


def _extension(model: Model) -> str:
    extension = model.extension
    if extension is None:
        return ""
    sentences = [f"This model extends the built-in `{extension.of}`."]
    for verb, keys in (("sets", extension.changed), ("removes", extension.removed)):
        if keys:
            sentences.append(f"The site's file {verb} {listed([escape(key) for key in keys])}.")
    if extension.changes_score:
        sentences.append(
            "**The score or its inputs differ from the built-in model's**, so its worked examples "
            "and its tiers' meanings are left out, and the paper's figures may not hold."
        )
    return " ".join(sentences)


def _inputs(model: Model) -> str:
    rows = (
        (escape(model.label(name)), f"`{name}`", _values(model, name), _taken_from(model, source))
        for name, source in model.inputs.items()
    )
    return table(("Input", "Id", "Values", "Taken from"), rows)


def _is_scored(model: Model, name: str) -> bool:
    return any(slot.input == name for slot in model.evaluator.slots)


def _values(model: Model, name: str) -> str:
    source, concept = model.inputs[name], model.concept(name)
    if concept.entry.plausible is None:
        return ", ".join(f"`{answer}`" for answer in concept.answers)
    low, high = concept.entry.plausible
    text = escape(with_unit(f"{low:,g} to {high:,g}", concept))
    if source.over_upper_limit:
        text += ", divided by the result's own upper limit"
    if source.range:
        held = "held within, and " if source.held else ""
        use = "when missing" if _is_scored(model, name) else "studied"
        low, high = source.range
        text += f"; {held}{use} {low:,g} to {high:,g}"
    if source.bands:
        text += f"; {source.bands[0].name}, then {band_starts(source.bands)}"
    return text


def _taken_from(model: Model, source: Input) -> str:
    text = _PICKS.get(source.pick, source.pick).format(center=source.center)
    days = on_days(source.days)
    text += f", counting only those{days}" if days and source.pick == "fact" else days
    if model.stages and source.has_window:
        text += " in the stage's window"
    if fallbacks := _fallbacks(model, source):
        text += f"; else {listed(fallbacks, 'or')}"
    for answer in dict.fromkeys(finding.value for finding in source.ruled_out):
        signs = [finding_text(model, f) for f in source.ruled_out if f.value == answer]
        text += f". Never `{answer}`, unless entered, after {listed(signs, 'or')}"
    return text


def _fallbacks(model: Model, source: Input) -> list[str]:
    """What gives the input its value when the record has no result for it."""
    fallbacks = [finding_text(model, implied) for implied in source.implied]
    if source.derived:
        fallbacks.insert(0, f"derived from {source.derived.page_text(model)}")
    if source.follows:
        fallbacks.append(f"implied by {inline(model.label(source.follows.input))}")
    if source.patient_gender:
        fallbacks.append("the Patient's gender")
    return fallbacks


def _score(model: Model) -> str:
    """All that a reader needs to work out the score for themselves."""
    definition = model.definition
    tiers = [f"{t.headline}: {t.meaning}." for t in definition.tiers.values() if t.meaning]
    working = definition.score.page_section(model)
    return blocks(_numbers_used(model), working, bullets(map(escape, tiers)))


def _numbers_used(model: Model) -> str:
    """What is done to each numeric input, in order, before the score sees it."""
    rows = []
    for name, source in model.inputs.items():
        concept = model.concept(name)
        if concept.entry.plausible is None or not _is_scored(model, name):
            continue
        unit = with_unit("", concept).strip()
        steps = [f"in {escape(unit)}" if unit else "as recorded"]
        if source.held and source.range:
            steps.append("held within {} to {}".format(*map(in_full, source.range)))
        if source.over_upper_limit:
            steps.append("divided by the result's own upper limit")
        if source.bands:
            steps.append(f"as a band: {bands_in_full(source.bands)}")
        rows.append((escape(model.label(name)), f"`{name}`", "; ".join(steps)))
    if not rows:
        return ""
    has_x = any(not term.codes for term in model.definition.score.all_terms())
    intro = "Numbers are taken as follows" + (", and called x in a coding." if has_x else ".")
    return blocks(intro, table(("Number", "Id", "Taken"), rows))


def _examples(model: Model) -> str:
    """A numbered list of the examples, and a table of their inputs with a column for each."""
    model, examples = model.as_written, model.definition.examples
    if not examples:
        return ""
    described = []
    for number, example in enumerate(examples, 1):
        expected = answer_text(example.tier or example.status, example.stage, example.scores)
        source = escape(example.source.rstrip("."))
        described.append(f"{number}. {escape(example.name)}: **{escape(expected)}**. {source}.")
    rows = []
    for name, slot in model.slots.items():
        given = [example.inputs.get(name) for example in examples]
        if any(given):
            unit = with_unit("", model.concept(slot.input)).strip()
            label = f"{model.label(name)} ({unit})" if unit else model.label(name)
            rows.append([escape(label), *map(_example_value, given)])
    header = ["Input", *(f"Example {number}" for number in range(1, len(examples) + 1))]
    return blocks(
        "`cds models --test` checks these, without any site settings. A dash is a missing input.",
        "\n".join(described),
        table(header, rows),
    )


def _example_value(given: ExampleValue | None) -> str:
    if given is None:
        return "-"
    limit = f" (upper limit {given.upper_limit:g})" if given.upper_limit else ""
    return escape(given.text) + limit


def _suggestions(model: Model) -> str:
    rows = [(escape(a.label), _when(model, a), escape(a.basis)) for a in model.definition.actions]
    return blocks(table(("Suggestion", "When", "Basis"), rows) if rows else "", _signing(model))


def _signing(model: Model) -> str:
    titles = [inline(model.concept(name).entry.title) for name in model.definition.started_by]
    text = f"The model also answers when an order is signed for {listed(titles, 'or')}."
    return escape(text) if titles else ""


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
    if action.baseline:
        inputs = listed([inline(model.label(name)) for name in action.baseline], "or")
        return f"at signing, while {escape(inputs)} is missing, unless on order"
    if action.tiers is None:
        text = f"any tier{on_days(action.days)}"
    elif action.tiers:
        text = f"{listed(action.tiers, 'or')} tier{on_days(action.days)}"
    else:
        text = "only as said above"
    if action.when:
        limit = with_unit(f"{action.when.below:g}", model.concept(action.when.input))
        text += f", with {inline(model.label(action.when.input))} under {limit}"
    if action.measures:
        return text + ", if the next stage lacks it and it is not on order"
    return f"{text}, unless on order or done {_recently(action.fresh_days)}"


def _recently(fresh_days: int | None) -> str:
    if not fresh_days:
        return "already"
    return "today" if fresh_days == 1 else f"in the last {fresh_days} days"
