"""`cds watch --once`, against each system."""

import json

from tests.systems.hospital import case, on
from tests.systems.server import GROUP


def admit_with_ebola(system, name):
    """Aged 66, with a Ct of 16 and no other result.

    By the admission model, age gives a logit of 1.36. A Ct of 16 adds 0.75, which is high risk,
    and a Ct of 40 takes away 2.39, which is low.
    """
    text = json.dumps(case("ebola-day-5-high")[:4]).replace("ebola-day-5-high", name)
    system.chart(json.loads(text))
    return system.id_of(name)


def test_a_high_tier_is_alerted_once_and_corrected_when_the_record_is(system, hospital):
    names = ("stands", "misdiagnosed", "mistyped", "mislabelled")
    ids = {name: admit_with_ebola(system, name) for name in names}
    hospital.admit("ebola-day-3-low")
    done, sent = hospital.watch()
    assert (done.returncode, sent) == (0, sorted(("alert", i) for i in ids.values())), done.stderr

    system.retract("misdiagnosed-1")
    system.correct("mistyped-3", 40)
    system.retract("mislabelled-3")
    done, sent = hospital.watch()
    corrections = sorted(("correction", ids[name]) for name in names[1:])
    assert (done.returncode, sent) == (0, corrections), done.stderr


@on("hapi")
def test_alerts_are_written_and_taken_back(system, hospital):
    hospital.set(write_alerts=True)
    patient = admit_with_ebola(system, "p")

    def statuses():
        return [r["status"] for kind in ("RiskAssessment", "Flag") for r in system.all(kind)]

    done, sent = hospital.watch()
    assert (sent, statuses()) == ([("alert", patient)], ["final", "active"]), done.stderr
    system.retract("p-3")
    done, sent = hospital.watch()
    assert (sent, statuses()) == ([("correction", patient)], ["entered-in-error"] * 2), done.stderr


@on("epic", "oracle", "openmrs")
def test_write_alerts_is_refused_plainly_where_nothing_can_be_written(system, hospital):
    hospital.set(write_alerts=True)
    patient = admit_with_ebola(system, "p")
    done, sent = hospital.watch()
    assert (done.returncode, sent) == (1, [("alert", patient)])
    assert "write_alerts cannot work" in done.stderr


@on("epic", "oracle")
def test_a_server_that_cannot_be_searched_for_patients_says_what_to_set(system, hospital):
    hospital.set(group=None, patient_list=None)
    admit_with_ebola(system, "p")
    done, sent = hospital.watch()
    assert (done.returncode, sent) == (1, [])
    assert "Group" in done.stderr


@on("oracle")
def test_a_patient_whom_a_hook_found_covered_is_watched(system, hospital):
    hospital.set(group=None)
    patient = admit_with_ebola(system, "p")
    hospital.cards("p")
    assert hospital.watch()[1] == [("alert", patient)]


@on("epic")
def test_a_group_that_may_be_exported_once_a_day_is_watched_all_day(system, hospital):
    hospital.set(patient_list=None, group=GROUP)
    patient = admit_with_ebola(system, "p")
    system.correct("p-3", 40)
    done, sent = hospital.watch()
    assert (done.returncode, sent) == (0, []), done.stderr
    system.correct("p-3", 16)
    done, sent = hospital.watch()
    assert (done.returncode, sent) == (0, [("alert", patient)]), done.stderr


@on("epic")
def test_a_group_whose_export_was_refused_is_not_taken_for_empty(system, hospital):
    hospital.set(patient_list=None, group=GROUP)
    admit_with_ebola(system, "p")
    system.has_exported = True
    done, sent = hospital.watch()
    assert (done.returncode, sent) == (1, [])
    assert "too recently" in done.stderr
