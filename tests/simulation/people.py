"""Invented patients whose records change at random, and what is true of each of them.

Nothing here calls the product. Tiers follow from the papers' formulas, with values far from any
threshold. At age 40, the Ebola admission logit is -1.275 + 1.256 - 0.06 - 0.8694 (Ct - 21.75)/6.64:
+0.8 (high) at Ct 15 and -1.4 (low) at Ct 32. The chemistry of days 1-2 gives 4.5 (severe) or -2.0
(mild), plus 0.44 times the admission's. The transplant is high for EBV with 3 HLA mismatches, and
low with 1.
"""

from typing import NamedTuple

from cds.fhir.stories import LOINC, Story, coded, quantity
from tests.support import stories
from tests.support.stories import DAY_ZERO, EBV_LOAD, MEASURED, MILD, SEVERE

LOCAL_SYSTEM = "https://lab.example/codes"
MAPPINGS = f"concept,system,code\nebola-ct,{LOCAL_SYSTEM},CT\nhla-mismatches,{LOCAL_SYSTEM},HLA\n"


class Truth(NamedTuple):
    true: frozenset
    """The claims that the record bears out, for today or for their own day."""
    present: str | None
    """The one of them that describes the patient today."""
    has_died: bool
    may_go_uncorrected: bool
    """After a death or the predicted event, a result that was only superseded corrects nothing."""


class Person:
    """The `deciding` result sets the first tier. The `later` adds a stage, or shows the event."""

    def __init__(self, name, chance):
        self.story = Story(name, DAY_ZERO, self.AGE, "male")
        self.chance, self.name, self.ids = chance, name, [name]
        self.has_local_code = chance.random() < 0.5
        self.diagnosis = self.deciding = self.later = None
        self.is_high = self.is_later_high = self.has_died = self.was_superseded = False
        self.superseded = []
        self.admit()
        self.diagnose()

    def change(self, day, *, may_supersede):
        """Makes one of the changes that are possible now, and gives its name."""
        possible = {
            self.diagnose: not self.diagnosis,
            self.report: not self.deciding,
            self.report_later: self.deciding and not self.later and day >= 2,
            self.correct: self.deciding,
            self.correct_later: self.later,
            self.supersede: self.deciding and may_supersede and self.CAN_BE_SUPERSEDED,
            self.retract: self.deciding and not self.later,
            self.retract_later: self.later,
            self.retract_diagnosis: self.diagnosis and self.chance.random() < 0.3,
            self.merge: len(self.ids) < 3 and self.chance.random() < 0.4,
            self.die: day >= 2 and not self.has_died and self.chance.random() < 0.2,
        }
        change = self.chance.choice([change for change, can in possible.items() if can])
        change()
        return change.__name__

    def report(self):
        self.is_high = self.chance.random() < 0.7
        self.deciding = self.deciding_result()
        if self.has_local_code:
            self.deciding["code"] = coded((LOCAL_SYSTEM, self.LOCAL_CODE))
        self.set_deciding_value()

    def correct(self):
        self.is_high = not self.is_high
        self.deciding["status"] = "corrected"
        self.set_deciding_value()

    def supersede(self):
        self.superseded.append(self.deciding)
        self.was_superseded = True
        self.report()

    def retract(self):
        for result in (self.deciding, *self.superseded):
            self.remove(result)
        self.deciding, self.superseded = None, []

    def correct_later(self):
        self.is_later_high = not self.is_later_high
        self.later["status"] = "corrected"
        self.set_later_value()

    def retract_later(self):
        self.remove(self.later)
        self.later = None

    def retract_diagnosis(self):
        self.remove(self.diagnosis)
        self.diagnosis = None

    def remove(self, resource):
        if self.chance.random() < 0.5:
            self.story.resources.remove(resource)
        elif resource["resourceType"] == "Condition":
            resource["verificationStatus"] = stories.status_code("ver", "entered-in-error")
        else:
            resource["status"] = "entered-in-error"

    def die(self):
        self.has_died = self.story.patient["deceasedBoolean"] = True

    def merge(self):
        """A new record replaces the one in use. Any of its resources may move with it."""
        story, old = self.story, self.story.patient
        story.id = f"{self.name}.{len(self.ids)}"
        story.patient = {key: old[key] for key in old.keys() - {"link"}} | {"id": story.id}
        story.resources.append(story.patient)
        self.ids.append(story.id)
        sides = ((old, story.patient, "replaced-by"), (story.patient, old, "replaces"))
        for holder, other, kind in self.chance.choice([sides, sides[:1]]):
            link = {"other": {"reference": f"Patient/{other['id']}"}, "type": kind}
            holder.setdefault("link", []).append(link)
        share_moved = self.chance.choice([0, 0.5, 1])
        for resource in story.resources:
            if "subject" in resource and self.chance.random() < share_moved:
                resource["subject"] = {"reference": f"Patient/{story.id}"}


class EbolaPatient(Person):
    AGE, LOCAL_CODE, CAN_BE_SUPERSEDED = 40, "CT", False

    def admit(self):
        self.story.stay(0)

    def diagnose(self):
        self.diagnosis = self.story.condition(stories.EBOLA_DISEASE, 0)

    def deciding_result(self):
        return self.story.state("ebola-ct", 1, None)

    def set_deciding_value(self):
        self.deciding["valueQuantity"] = {"value": 15.0 if self.is_high else 32.0}

    def report_later(self):
        self.is_later_high = self.chance.random() < 0.6
        self.later = self.story.result((LOINC, MEASURED["bun"][0]), 2, None)
        self.set_later_value()

    def set_later_value(self):
        """One Observation holds the whole panel, so that it changes all at once."""
        values = SEVERE if self.is_later_high else MILD
        self.later["valueQuantity"] = quantity(values["bun"], MEASURED["bun"][1])
        self.later["component"] = [
            {"code": coded((LOINC, code)), "valueQuantity": quantity(values[name], unit)}
            for name in ("alt", "ast", "creatine_kinase", "albumin", "potassium")
            for code, unit in [MEASURED[name.replace("_", "-")]]
        ]

    def retract_diagnosis(self):
        """A valid Ct would qualify the patient by itself, so it goes too."""
        super().retract_diagnosis()
        if self.later:
            self.retract_later()
        if self.deciding:
            self.retract()

    def change(self, day, *, may_supersede):
        if not self.diagnosis:
            self.diagnose()
            return "diagnose"
        return super().change(day, may_supersede=may_supersede)

    def truth(self):
        holds = {
            "admission": self.deciding and self.is_high,
            "days-1-2": self.later and self.is_later_high,
        }
        true = frozenset(claim for claim, is_true in holds.items() if is_true)
        stage = "days-1-2" if self.later else "admission"
        return Truth(
            true, stage if stage in true and not self.has_died else None, self.has_died, False
        )


class TransplantPatient(Person):
    AGE, LOCAL_CODE, CAN_BE_SUPERSEDED = 50, "HLA", True

    def admit(self):
        self.story.procedure(stories.ALLOGENEIC, 0)
        stories.record_all(self.story, -10, stories.TRANSPLANT | {"hla_mismatches": None})
        self.typings = 0

    def diagnose(self):
        self.diagnosis = self.story.condition(stories.MYELOID, -170)

    def deciding_result(self):
        self.typings += 1
        return self.story.state("hla-mismatches", self.typings - 40, None)

    def set_deciding_value(self):
        self.deciding["valueInteger"] = 3 if self.is_high else 1

    def report_later(self):
        self.is_later_high = True
        self.later = self.story.result(EBV_LOAD, 2, None)
        self.set_later_value()

    def set_later_value(self):
        self.later["valueQuantity"] = quantity(9000 if self.is_later_high else 0, "{copies}/mL")

    def change(self, day, *, may_supersede):
        if self.later and not self.diagnosis:
            return None
        return super().change(day, may_supersede=may_supersede)

    def retract_diagnosis(self):
        """The event's result is true whatever the diagnosis, so that is not retracted after it."""
        if not self.later:
            super().retract_diagnosis()

    def truth(self):
        holds = {
            "tier": self.diagnosis and self.deciding and self.is_high,
            "outcome": self.diagnosis and self.later and self.is_later_high,
        }
        true = frozenset(claim for claim, is_true in holds.items() if is_true)
        is_over = (self.has_died or "outcome" in true) and self.was_superseded
        latest = "outcome" if "outcome" in true else "tier"
        return Truth(
            true, latest if latest in true and not self.has_died else None, self.has_died, is_over
        )
