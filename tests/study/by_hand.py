"""A reader with a pocket calculator, who has the score section of a model's page and no more."""

import math
import random
import re

import pytest

from cds.advice.model_page import model_page
from cds.web.smart_app.calculator import calculate

FUNCTIONS = {"exp": math.exp, "log10": math.log10, "abs": abs, "max": max}
UPPER_LIMIT = 240


def arithmetic(text, **names):
    return eval(text.replace("^", "**"), {"__builtins__": FUNCTIONS}, names)


def rows(text, heading):
    """The rows of the table whose first column has this heading, as dicts."""
    for block in text.split("\n\n"):
        if block.startswith(f"| {heading} |"):
            header, _, *body = (
                [cell.strip().replace("\\", "") for cell in line.split("|")[1:-1]]
                for line in block.splitlines()
            )
            return [dict(zip(header, row, strict=True)) for row in body]
    return []


def band(number, text):
    found = re.search("`(.+?)`, then", text)[1]
    for name, word, limit in re.findall(r"`([^`]+)` (from|above) (-?[\d.]*\d(?:e[-+]\d+)?)", text):
        if number > float(limit) or (word == "from" and number == float(limit)):
            found = name
    return found


def coded(coding, values):
    if coding.startswith("`"):
        return float(dict(re.findall("(`.+?`) = ([^,]+)", coding))[" with ".join(values)])
    return arithmetic(coding.partition(", by the site's")[0], x=float(values[0]))


class Reader:
    def __init__(self, page, patient):
        self.text = page.partition("\n## Score\n\n")[2].partition("\n## ")[0]
        self.patient = patient
        self.ids = {row["Input"]: row["Id"].strip("`") for row in rows(page, "Input")}
        self.taken = {row["Id"].strip("`"): row["Taken"] for row in rows(self.text, "Number")}

    def value(self, name, stage=None):
        """Categories come in backquotes, as the page has them."""
        value = self.patient.get(f"{name}@{stage}", self.patient.get(name))
        for step in self.taken.get(name, "").split("; "):
            if held := re.fullmatch("held within (.+) to (.+)", step):
                value = min(max(value, float(held[1])), float(held[2]))
            elif step.startswith("divided by"):
                value /= UPPER_LIMIT
            elif step.startswith("as a band"):
                value = band(value, step)
        return f"`{value}`" if isinstance(value, str) else value

    def term(self, row, stage=None):
        labels = [row["Term"]] if row["Term"] in self.ids else row["Term"].split(" and ")
        return coded(row["Coding"], [self.value(self.ids[label], stage) for label in labels])

    def odds(self):
        power = re.search("take `(.+?)`. Multiply", self.text)[1]
        return math.prod(
            arithmetic(
                power,
                ratio=arithmetic(row["Odds ratio"]),
                coded=self.term(row),
                typical=coded(row["Coding"], row["Typical value"].split(" with ")),
            )
            for row in rows(self.text, "Term")
        )

    def answer(self):
        """The score, if there is one, and the tier: the last stage's, if there are stages."""
        score = tier = total = None
        for text in self.text.split("### Stage ")[1:] or [self.text]:
            stage = text.split("`")[1] if text.startswith("`") else None
            if "| Odds ratio |" in text:
                score = self.odds()
            elif terms := rows(text, "Term"):
                known = {"Intercept": 1, "The stage before": total}
                total = sum(
                    float(row["Coefficient"])
                    * (known[row["Term"]] if row["Term"] in known else self.term(row, stage))
                    for row in terms
                )
                score = arithmetic(re.search("The score is[^`\n]*`(.+?)`", text)[1], sum=total)
            if score is not None:
                decimals = re.search(r"rounded to (\d+) decimals for its band", text)
                limits = re.search("Bands: .*", text)[0]
                tier = band(round(score, int(decimals[1])) if decimals else score, limits)
        return score, self.by_rules(tier) if rows(self.text, "Tier") else tier

    def by_rules(self, own_band):
        index = re.search("call its band `(.+?)`", self.text)
        for row in rows(self.text, "Tier"):
            if all(
                level == (own_band if index and name == index[1] else self.value(name).strip("`"))
                for name, level in re.findall("`(.+?)` ([^,]+)", row["When"])
            ):
                return row["Tier"]
        raise AssertionError("the rules give no tier")


def draw_patient(model, rng):
    """Every input, mostly within what the model covers. Held inputs go beyond their limits."""
    patient = _draw_each_input(model, rng)
    while any(_means_death(model, *stated) for stated in patient.items()):
        patient = _draw_each_input(model, rng)
    for name, source in model.inputs.items():
        if source.follows:
            patient[name] = source.follows.values.get(patient[source.follows.input], patient[name])
    return patient


def _means_death(model, slot, value):
    code = value if isinstance(value, str) else f"{value:g}"
    answer = model.concept(model.slots[slot].input).entry.answers.get(code)
    return answer and answer.means_death


def calculate_sure_of_units(model, form):
    """As a user who confirms each unusual number that the calculator asks about."""
    asked = calculate(model, form).typed.questions
    return calculate(model, form | {f"{name}.sure": each.amount for name, each in asked.items()})


def _draw_each_input(model, rng):
    patient = {}
    for slot in model.slots.values():
        source, concept = model.inputs[slot.input], model.concept(slot.input)
        if concept.entry.plausible is None:
            patient[slot.name] = rng.choice(source.covers or list(concept.answers))
            continue
        low, high = source.range or concept.entry.plausible
        if source.over_upper_limit:
            low, high = UPPER_LIMIT / 2, UPPER_LIMIT * 2
        elif source.held:
            high *= 1.1
        elif source.bands and not source.range and concept.entry.kind != "count":
            high = 2 * (source.bands[-2].below or source.bands[-2].up_to)
        floor, ceiling = concept.entry.plausible
        number = rng.uniform(max(low, floor), min(high, ceiling))
        patient[slot.name] = round(number, 0 if concept.entry.kind == "count" else 2)
    return patient


def check_page(model, patients=25):
    """Asserts that the page and the product agree on this many scored patients."""
    page, rng = model_page(model), random.Random(1)
    for _ in range(patients * 20):
        patient = draw_patient(model, rng)
        form = {name: str(value) for name, value in patient.items()}
        form |= {f"{name}.limit": str(UPPER_LIMIT) for name in patient}
        found = calculate_sure_of_units(model, form).found
        if found and found.status == "scored":
            score, tier = Reader(page, patient).answer()
            assert tier == found.tier
            assert (score is None) == (found.score is None)
            assert (score or 0) == pytest.approx(found.score or 0, abs=1e-6, rel=1e-7)
            if not (patients := patients - 1):
                return
    raise AssertionError("too few of the patients were scored")
