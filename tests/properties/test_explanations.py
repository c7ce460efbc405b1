"""An explanation against brute force: charting a value that it names must give the tier it says.

Each patient is assessed afresh from a new chart, which shares nothing with the explanation's
shortcuts. `test_scores.py` checks those assessments against independent formulas.
"""

import random

import pytest

from cds.assessment.assess import assess
from cds.assessment.explanation import Explanation
from cds.assessment.stated import StatedCharts
from cds.chart.stated_values import Stated
from cds.core.values import ends, extent
from cds.models.scores.bands import bands_of, limits_of
from tests.properties.cases import site_with_dosimetry
from tests.support import default_site
from tests.support.stories import site_with

PATIENTS = 40
UPPER_LIMIT = 250
RATIOS = 0.2, 40  # Beyond these, an LDH is not plausible.

OWN = """
extend = "mcl-mipi"
id = "{id}"
remove = ["question", "tiers", "evidence.figures", "actions"]
tiers.low = {{ headline = "Low" }}
tiers.middle = {{ headline = "Middle" }}
tiers.high = {{ headline = "High" }}
"""
ECOG = '{inputs=["ecog"], coefficient=0.7, codes={"under 2"=0, "2 or more"=1}}'
STAGE = """
[[score.stages]]
id = "{0}"
label = "{0}"
days = {1}
needs_one_of = ["wbc"]
bands = [{{name="low", up_to=0.3}}, {{name="middle", up_to=0.6}}, {{name="high"}}]
meaning = {{ low = "", middle = "", high = "" }}
"""
SITES_OWN = {
    "points": """
[inputs.age]
bands = [{name="0", below=50}, {name="1", below=60}, {name="2"}]
typical = "0"
[inputs.wbc]
bands = [{name="odd", below=4}, {name="usual", up_to=11}, {name="odd"}]
typical = "usual"
[score]
kind = "sum"
bands = [{name="low", up_to=0.1}, {name="middle", up_to=0.3}, {name="high"}]
terms = [
  {inputs=["age"], coefficient=0.1, codes={0=0, 1=1, 2=2}},
  {inputs=["wbc", "ki67"], coefficient=0.1, codes={odd={low=1, high=3}, usual={low=0, high=2}}},
]
""",
    "cox": f"""
[inputs.wbc]
range = [1, 30]
[score]
kind = "sum"
baseline = {{ survival = 0.7, center = 3 }}
bands = [{{name="low", below=0.2}}, {{name="middle", below=0.4}}, {{name="high"}}]
terms = [
  {{inputs=["age"], coefficient=0.03}},
  {{inputs=["wbc"], coefficient=0.08, center=7.5, transform="absolute"}},
  {ECOG},
]
""",
    "calibrated": f"""
[inputs.wbc]
range = [1, 30]
[score]
kind = "logistic"
intercept = -1
calibration = {{ patients = 100, events = 20, intercept = -0.4, slope = 1.3 }}
bands = [{{name="low", below=0.2}}, {{name="middle", below=0.5}}, {{name="high"}}]
terms = [
  {{inputs=["age"], coefficient=0.04, center=60, transform="absolute"}},
  {{inputs=["age"], coefficient=-1e-5, center=70, transform="positive-cube"}},
  {{inputs=["wbc"], coefficient=-0.9, transform="log10"}},
  {ECOG},
]
""",
    # The age is in both stages, and the second counts the first against the patient.
    "stages": f"""
[inputs.wbc]
range = [1, 30]
[score]
kind = "staged"
{STAGE.format("early", [-5, 2])}
intercept = -3
terms = [{{inputs=["age"], coefficient=0.03}}, {{inputs=["wbc"], coefficient=0.06}}]
{STAGE.format("late", [3, 6])}
intercept = -3.5
previous = -0.5
terms = [{{inputs=["age"], coefficient=0.035}}, {{inputs=["wbc"], coefficient=0.05}}, {ECOG}]
""",
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, score in SITES_OWN.items():
        (folder / f"{name}.toml").write_text(OWN.format(id=name) + score)
    scaled = site_with_dosimetry().models["rt-lymphopenia"]
    return dict(site_with(models=[folder]).models, dosimetry=scaled)


class Patient:
    """Stated values by slot. An input that is over its upper limit is held as that ratio."""

    def __init__(self, model, rng):
        self.model, self.rng, self.charts = model, rng, StatedCharts(model)
        self.values = {}
        stages = [None, *model.stages][: rng.randint(2, len(model.stages) + 2)]
        share_missing = rng.choice([0, 0, 0.1, 0.25])
        for name, slot in model.slots.items():
            is_needed = model.inputs[slot.input].outside or name == "leukemia-type"
            if is_needed or (slot.stage in stages and rng.random() >= share_missing):
                self.values |= self.with_followers(name, self.any_value(name))

    def source(self, name):
        return self.model.inputs[self.model.slots[name].input]

    def is_count(self, name):
        return self.model.concept(self.model.slots[name].input).entry.kind == "count"

    def any_value(self, name):
        """From the range that a missing value is given, and most often near what is usual."""
        source, possible = self.source(name), self.model.when_missing[self.model.slots[name].input]
        if isinstance(possible[0], str):
            return self.rng.choice(possible)
        low, high = RATIOS if source.over_upper_limit else extent(possible)
        low = max(low, source.covers_range[0]) if source.covers_range else low
        usual = limits_of(source.bands) if source.bands else [source.typical or high / 2]
        near = self.rng.choice(usual) * self.rng.choice([1, self.rng.uniform(0.4, 1.8)])
        number = self.rng.choice([near, near, self.rng.uniform(low, high)])
        number = min(max(number, low), high)
        return float(round(number) if self.is_count(name) else f"{number:.4g}")

    def with_followers(self, name, value):
        """A donor who is the mother is female."""
        follows = {n: each.follows for n, each in self.model.inputs.items() if each.follows}
        implied = {n: f.values.get(value) for n, f in follows.items() if f.input == name}
        own = follows.get(name)
        value = (own and own.values.get(self.values.get(own.input))) or value
        return {name: value} | {n: answer for n, answer in implied.items() if answer}

    def assessed(self, changes=()):
        stated = {name: self.stated(name, x) for name, x in (self.values | dict(changes)).items()}
        return assess(self.model, self.charts.chart("p", stated), self.charts.as_of)

    def stated(self, name, value):
        if isinstance(value, Stated):
            return value
        if self.source(name).over_upper_limit:
            return Stated(value * UPPER_LIMIT, upper_limit=UPPER_LIMIT)
        return Stated(value)

    def examples(self, name, option):
        """Values that an option stands for: every answer, or a stretch's ends and one between."""
        if bands := self.source(name).bands:
            tried = [self.any_value(name) for _ in range(12)]
            return list({x for x in tried if bands_of((x,), bands)[0] in option.values})[:3]
        if isinstance(option.values[0], str):
            return option.values
        low, high = ends(option.values[0])
        inside = self.rng.uniform(low, high)
        numbers = {low, high, float(round(inside) if self.is_count(name) else inside)}
        least, most = RATIOS if self.source(name).over_upper_limit else (low, high)
        return [x for x in numbers if least <= x <= most]


def said_by(tiers):
    return "not-applicable" if not tiers else tiers[0] if len(tiers) == 1 else "incomplete"


def patients(model):
    rng = random.Random(model.id)
    for _ in range(PATIENTS):
        patient = Patient(model, rng)
        numbers = [n for n, x in patient.values.items() if isinstance(x, float)]
        name = rng.choice(numbers)
        if rng.random() < 0.25 and not (patient.is_count(name) or name.startswith("ldh")):
            patient.values[name] = Stated(patient.values[name], comparator=rng.choice("<>"))
        found = patient.assessed()
        if found.status != "not-applicable":
            yield patient, found, Explanation(model, found)


every_model = pytest.mark.parametrize("name", [*default_site().models, "dosimetry", *SITES_OWN])


@every_model
def test_each_value_gives_the_tier_that_its_option_names(models, name):
    model, seen = models[name], set()
    for patient, found, explanation in patients(model):
        assert said_by(explanation.tiers) == (found.tier or found.status)
        for slot in [*found.deciding, *found.later_missing, *explanation.deciding()]:
            for option in explanation.options(slot):
                for value in patient.examples(slot, option):
                    after = patient.assessed(patient.with_followers(slot, value))
                    if not after.outcome:
                        said = said_by(option.tiers)
                        assert (after.tier or after.status) == said, (patient.values, slot, value)
                        seen.add(said)
    assert seen >= {"incomplete", *model.definition.tiers}, "the patients are too much alike"


@every_model
def test_no_value_of_any_other_input_changes_the_tier(models, name):
    model, tried = models[name], 0
    for patient, found, explanation in patients(model):
        idle = model.scored & explanation.recorded.keys() - {*explanation.deciding()}
        for slot in sorted(idle) if found.tier else ():
            for value in {patient.any_value(slot) for _ in range(4)}:
                after = patient.assessed(patient.with_followers(slot, value))
                if after.status != "not-applicable":
                    assert after.tier == found.tier, (patient.values, slot, value)
                    tried += 1
    assert tried


@every_model
def test_an_incomplete_assessments_range_holds_every_completion(models, name):
    for patient, found, explanation in patients(models[name]):
        if found.status == "incomplete" and not found.narrowed:
            after = patient.assessed({slot: patient.any_value(slot) for slot in found.missing})
            if after.tier and after.stage == found.stage:
                assert after.tier in explanation.tiers
            if after.score is not None and after.stage == found.stage:
                low, high = explanation.scores
                assert low - 1e-6 <= after.score <= high + 1e-6


@every_model
def test_inputs_that_the_tier_cannot_turn_on_may_all_change_at_once(models, name):
    model = models[name]
    for patient, found, explanation in patients(model):
        recorded = sorted(model.scored & explanation.recorded.keys())
        slots = patient.rng.sample(recorded, min(2, len(recorded)))
        if not explanation.could_turn_on(slots):
            after = patient.assessed({slot: patient.any_value(slot) for slot in slots})
            assert after.tier == found.tier or after.status == "not-applicable"
