"""The parts of a model's page that say whom it covers, and when it warns."""

import math
from collections.abc import Iterator

from cds.core.markdown import blocks, bullets, escape, listed
from cds.models.definition import Exclusion, Notice
from cds.models.findings import Finding
from cds.models.model import Model


def finding_text(model: Model, finding: Finding) -> str:
    return finding.text(model.terminology, model.definition.anchor.label)


def _any_of(model: Model, findings: list[Finding]) -> str:
    return listed([finding_text(model, finding) for finding in findings], "or")


def _rule_text(model: Model, rule: Exclusion | Notice) -> str:
    unless = f", unless there is {_any_of(model, rule.unless)}" if rule.unless else ""
    return finding_text(model, rule) + unless


def _labels(model: Model, actions: list[str]) -> str:
    labels = {action.id: action.label for action in model.definition.actions}
    return listed([f'"{escape(labels[name])}"' for name in actions])


def _exclusion(model: Model, exclusion: Exclusion) -> str:
    text = f"{escape(exclusion.reason)} Shown by {_rule_text(model, exclusion)}"
    if exclusion in model.outcomes and exclusion.concept in model.slots:
        text += ", or at baseline"
    if model.may_repeat(exclusion):
        text += (
            ". One with no onset, coded for an Encounter that began before day 0, only repeats the "
            "same diagnosis from before day 0, if there is one"
        )
    return f"{text}."


def _notice(model: Model, notice: Notice) -> str:
    sentences = [f'With {_rule_text(model, notice)}: "{escape(notice.note)}"']
    if notice.lead:
        sentences.append("This leads the summary.")
    if notice.unreadable_lead:
        sentences.append("So does a result that cannot be interpreted.")
    if not notice.firm:
        sentences.append("A high tier is then not firm.")
    if notice.withdraws:
        sentences.append(f"The card does not suggest {_labels(model, notice.withdraws)}.")
    if notice.suggests:
        sentences.append(f"It suggests {_labels(model, notice.suggests)}.")
    return " ".join(sentences)


def _anchor_rules(model: Model) -> Iterator[str]:
    yield from model.definition.anchor.page_paragraphs(model)
    for name, specimens in model.definition.specimens.items():
        title, wanted = (model.concept(each).entry.title for each in (name, specimens))
        yield escape(f"{title} counts only in {wanted.lower()}, or where no specimen is stated.")


def population_section(model: Model) -> str:
    definition = model.definition
    last_day = definition.population.last_day
    shown = "" if math.isinf(last_day) else f" Cards are shown until day {last_day:g}."
    outside = [escape(source.outside) for source in model.inputs.values() if source.outside]
    outside += [_exclusion(model, exclusion) for exclusion in definition.exclusions]
    notices = [_notice(model, notice) for notice in definition.notices]
    if model.stages:
        notices.append("With a result from after the reported stage. This leads the summary.")
    return blocks(
        escape(definition.population.description) + shown,
        definition.anchor.description,
        *_anchor_rules(model),
        "The model does not apply when:",
        bullets(["The patient has died.", *outside]),
        "The card adds a note:" if notices else "",
        bullets(notices),
    )


def warning_section(model: Model) -> str:
    definition, rules = model.definition, []
    if math.isfinite(definition.firm_until):
        rules.append(
            f"A {model.top_tier} tier is firm only to day {definition.firm_until:g}, while it can "
            "change a decision. Later cards say that the figure applied at day 0."
        )
    if question := definition.question:
        rules.append(f"Models of the question `{question.id}` share one card and one alert.")
        if other := question.muted_by:
            rules.append(
                f"While `{other.model}` says {listed(other.tiers, 'or')}, this model's "
                f"{model.top_tier} tier neither warns on that card nor alerts."
            )
    if model.outcomes:
        after = definition.after_outcome
        suggests = f" It suggests {_labels(model, after.suggests)}." if after.suggests else ""
        rules.append(
            f"For {after.shown_for} days after a result shows the predicted event, a warning gives "
            f'that result, and says: "{escape(after.advice)}"{suggests}'
        )
    return bullets(rules)
