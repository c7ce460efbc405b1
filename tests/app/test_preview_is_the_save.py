"""Two users with stale pages change one patient's entries, in any order.

Whatever they do, a change is the one that its page showed, or it is refused and nothing changes.
The outcome is read from the store and from a hook call, and never from the app.
"""

import re
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from cds.store.clinician_entries import saved_entries
from cds.store.tables import entries as entries_table
from tests.app.form_user import FormUser, controls, texts
from tests.app.smart import Clinic
from tests.app.test_donor_comparison import with_candidates
from tests.support.hooks import assessments
from tests.support.stories import EBOLA, EBV, MCL, MILD, ebola, lymphoma, record, transplant

RISKS = {
    "AML relapse": "aml-relapse",
    "EBV reactivation": "ebv-reactivation",
    "Ebola mortality": "ebola-mortality",
    "eMIPI": "mcl-emipi",
    "MIPI-c": "mcl-mipi",
}


class Scenario(NamedTuple):
    story: object
    model: str
    day: int
    values: list[dict]
    """What a user may type in one go."""
    charted: tuple
    """A result that may reach the record meanwhile."""


def each_of(**choices):
    named = ((name.replace("_", "-"), texts) for name, texts in choices.items())
    return [{name: text} for name, texts in named for text in texts]


def scenario(name):
    if name == "ebola":
        cts = [{"ebola-ct@admission": ct} for ct in ("15", "18", "30", "35")]
        values = [*cts, {"bun@days-1-2": "90", "ebola-ct@admission": "22"}]
        story = ebola(**MILD | {"ebola_ct": None})
        return Scenario(story, EBOLA, 1, values, ("ebola-ct", 1, 16.0))
    if name == "lymphoma":
        values = each_of(ki67=["5", "45", "60"], b_symptoms=["yes"], diagnosis_date=["2026-03-12"])
        return Scenario(lymphoma(ki67=None), MCL, 10, values, ("albumin", 0, 2.0))
    values = each_of(hla_mismatches=["0", "3"], donor_type=["haploidentical", "matched-related"])
    if name == "transplant":
        values += each_of(transplant_date=["2026-03-01", "2026-03-19"])
        return Scenario(transplant(hla_mismatches=None), EBV, 10, values, ("donor-ebv", -1, False))
    values += each_of(donor_identity=["RelatedPerson/son", "RelatedPerson/sister"])
    values += each_of(transplant_date=["2026-05-01"])
    return Scenario(with_candidates("son", "sister"), EBV, 10, values, ("mrd", 5, 2.0))


ACTIONS = [*["enter", "preview", "correct", "withdraw", "save"] * 2, "type", "open", "chart"]
USERS, PICKS, CLICKS = st.integers(0, 1), st.integers(0, 11), st.integers(1, 2)
STEPS = st.tuples(st.sampled_from(ACTIONS), USERS, PICKS, CLICKS)


class Shift:
    def __init__(self, clinic, case, users):
        self.clinic, self.case, self.users = clinic, case, users
        self.changes = self.refusals = 0

    def in_force(self):
        saved = saved_entries(self.clinic.store, [self.clinic.ehr.url], "p")
        return {entry.id: entry for entry in saved if not entry.withdrawn}

    def by_hook(self):

        return assessments(self.clinic.service.cards_for(self.case.story))

    def step(self, action, who, pick, clicks):
        user, values = self.users[who], self.case.values[pick % len(self.case.values)]
        if action == "enter":
            self.save(user.preview(values), clicks)
        elif action == "save":
            self.save(user, clicks)
        elif action == "withdraw" and (buttons := user.buttons("withdraw")):
            self.withdraw(user, buttons[pick % len(buttons)], clicks)
        else:
            self.look_around(user, action, pick, values)

    def look_around(self, user, action, pick, values):
        before = self.in_force()
        if action == "correct" and (links := user.corrections()):
            user.go(links[pick % len(links)]).preview(values)
        elif action == "preview":
            user.preview(values)
        elif action == "type":
            user.type(values)
        elif action == "chart":
            record(self.case.story, *self.case.charted)
            self.clinic.ehr.resources[:] = self.case.story.resources
        else:
            user.go()
        assert self.in_force() == before

    def save(self, user, clicks):
        before, sent, page, tier = self.in_force(), user.values, user.page, user.tier
        follows = user.read("#will-follow")
        user.save(clicks)
        after = self.in_force()
        if not user.reply.history:
            self.refusals += 1
            assert after == before
            assert "Nothing was saved" in user.read("main")
            typed = {name for values in self.case.values for name in values if sent.get(name)}
            assert {name: user.values[name] for name in typed} == {
                name: sent[name] for name in typed
            }
        elif after != before:
            self.changes += 1
            assert user.tier == tier
            self.check_outcome(follows)
            stored = texts(page, "#will-store li")
            self.check_list(stored, after, before)
            self.check_list(texts(page, "#will-withdraw li"), before, after)
            promised = sum("not used" not in line for line in stored)
            assert len(texts(user.page, "#now-used strong")) >= promised
            assert user.read("#news").count("but not used") >= len(stored) - promised

    def withdraw(self, user, button, clicks):
        before, entry = self.in_force(), controls(button)["entry"]
        user.press(button, clicks)
        after, news = self.in_force(), user.read("#news")
        if after == before:
            self.refusals += 1
            assert "Nothing was withdrawn" in news or ("Withdrawn:" in news and entry not in after)
        else:
            self.changes += 1
            assert (before.keys() - after.keys(), after.keys() - before.keys()) == ({entry}, set())
            assert "Withdrawn:" in news
            self.check_outcome(" ".join(texts(button, "small")))

    def check_list(self, shown, having, lacking):
        model = self.clinic.service.site.models[self.case.model]
        changed = [entry for entry in having.values() if entry.id not in lacking]
        assert len(shown) == len(changed)
        for entry in changed:
            number = f"{entry.value:g}" if isinstance(entry.value, float) else ""
            assert any(line.startswith(f"{model.label(entry.input)}: {number}") for line in shown)

    def check_outcome(self, follows):
        """Each model has the tier that the page promised or, if that named none, has none."""
        found, named = self.by_hook(), set()
        for line in follows.partition(": ")[2].removesuffix(".").split(". "):
            risk, _, change = line.partition(" risk ")
            tier = re.match(r"(?:stays|changes from \S+ to|is assessed as) ([\w-]+)", change)
            promised = tier[1] if tier and tier[1] != "unknown" else None
            assert found.get(RISKS[risk], {}).get("tier") == promised, line
            named.add(RISKS[risk])
        assert self.case.model in named


@pytest.mark.parametrize("name", ["ebola", "transplant", "planned transplant", "lymphoma"])
def test_each_change_is_the_one_previewed_or_is_refused_whole(authority, name):
    case = scenario(name)
    clinic = Clinic(authority, case.story, as_of=case.story.date(case.day))
    users = [FormUser(clinic, case.model, f"Practitioner/u{number}") for number in (1, 2)]
    shift, charted = Shift(clinic, case, users), list(case.story.resources)

    @settings(max_examples=6, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(st.lists(STEPS, min_size=10, max_size=14))
    def run(steps):
        with clinic.store.writing() as connection:
            connection.execute(entries_table.delete())
        clinic.ehr.resources[:] = case.story.resources[:] = charted
        for user in users:
            user.go()
        for step in steps:
            shift.step(*step)

    run()
    assert shift.changes >= 5
    assert shift.refusals >= 1
