"""Reading a radiotherapy plan from the patient's page, and confirming what it proposes."""

import gzip
import io
import re
from unittest.mock import patch

import pytest
from fhir.resources.R4B.observation import Observation
from markdown_it import MarkdownIt

from cds.fhir.http import FetchError
from cds.store.clinician_entries import saved_entries
from cds.store.tables import metadata
from tests.app.smart import USER, Clinic, tier, words
from tests.app.test_copies import Writes
from tests.app.test_donor_and_merges import by_hook
from tests.dosimetry.plans import PELVIS, comparison, dose, export, pelvis
from tests.support.stories import MCL, RT, lymphoma, radiotherapy

SCALES = {
    "body-volume-mean": 24_000, "body-volume-sd": 3000,
    "gtv-n-volume-mean": 12, "gtv-n-volume-sd": 5,
    "ptv-5500-dmax-mean": 58, "ptv-5500-dmax-sd": 1,
}  # fmt: skip
# The patient is typical but for the plan. So the odds are 0.56^0.10 x 1.16^0.08 x 1.58^-0.09 = 0.92
# with the usual plan, and 1.58^2.09 = 2.6 times that with the hot one.
HOT = export(PELVIS | {"PTV_5500": (61.0, "60.000")})


def patient():
    story = radiotherapy(lymphocytes=1.74, hemoglobin=118)
    story.patient |= {
        "identifier": [{"type": {"coding": [{"code": "MR"}]}, "value": "0012345"}],
        "name": [{"family": "Demo", "given": ["Plan"]}],
        "birthDate": "1975-12-01",
    }
    return story


@pytest.fixture
def clinic(authority):
    return Clinic(authority, patient(), site={RT: SCALES})


def upload(tab, *contents):
    raw = (each.encode() if isinstance(each, str) else each for each in contents)
    return tab.post({"files": [(io.BytesIO(each), "plan.dat") for each in raw]}, "plan")


def confirm(tab, shown, plan=0):
    form = dict(re.findall(r'name="(upload|key)" value="(.*?)"', shown.text))
    basis = re.findall(r'name="basis" value="(.*?)"', shown.text)[plan]
    return tab.post(form | {"basis": basis, "plan": plan}, "plan/confirm")


def in_force(clinic):
    server = clinic.service.runtime.visit("default", clinic.ehr.url, "p", USER, None).server
    return {e.input: e.value for e in saved_entries(clinic.store, [server], "p") if not e.withdrawn}


@pytest.mark.parametrize(
    ("text", "expected"), [(export(), "low"), (HOT, "high")], ids=["low", "high"]
)
def test_nothing_counts_until_it_is_confirmed_and_then_the_tier_is_the_one_shown(
    clinic, text, expected
):
    tab = clinic.open(RT)
    shown = upload(tab, text)
    assert "record number and name agree" in words(shown)
    assert "Body volume: 24,310.5 cm3 From the structure Body." in words(shown)
    assert f"lymphopenia risk changes from unknown to {expected}" in words(shown)
    assert (in_force(clinic), tier(tab.reload())) == ({}, "incomplete")

    saved = confirm(tab, shown)
    assert tier(saved) == by_hook(clinic, "p", RT)["tier"] == expected
    origin = f"confirmed by {USER} from the structure GTVn of the radiotherapy plan “Pelvis”"
    nodes = by_hook(clinic, "p", RT)["inputs"]["gtv-n-volume"]
    assert (nodes["value"], nodes["derived"]) == (12.4, origin)
    assert [source.partition("/")[0] for source in nodes["sources"]] == ["Entry"]
    assert words(saved).count("Withdraw") == 3


def test_a_plans_name_stays_text_on_the_page_and_the_card(clinic):
    tab = clinic.open(RT)
    shown = upload(tab, HOT.replace("Pelvis", "<i>[a](http://b.example)|"))
    assert "<i>" not in shown.text + confirm(tab, shown).text
    clinic.authority.tokens["hook"] = "p"
    fields = {"fhirServer": clinic.ehr.url, "fhirAuthorization": {"access_token": "hook"}}
    (card,) = clinic.service.cards("p", RT, **fields)
    assert "60 Gy" in card["detail"]
    assert not re.search("<i>|<a ", MarkdownIt().render(card["detail"]))


def test_dicom_is_taken_too_and_may_be_larger_than_a_form(clinic):
    tab, (structures, grid) = clinic.open(RT), pelvis()
    assert len(grid) > 64 * 2**10
    shown = upload(tab, gzip.compress(structures), grid)
    assert "record number, name and birth date agree" in words(shown)
    confirm(tab, shown)
    assert in_force(clinic) == {"body-volume": 1200, "gtv-n-volume": 1.2, "ptv-5500-dmax": 54.4}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([export(patient="777", name="Stranger, Sam")], "record number and name differ"),
        (pelvis(PatientBirthDate="19751202"), "birth date differs"),
        (pelvis(PatientID=""), "does not say whose it is"),
        ([pelvis(PatientID="")[0], dose()], "does not say whose it is"),
        ([pelvis()[0], dose(DoseSummationType="BEAM")], "plan.dat: it is a single beam's dose"),
        (["Dear colleague"], "neither an Eclipse DVH export nor DICOM"),
        ([], "No file was chosen"),
    ],
    ids=range(7),
)
def test_a_refusal_says_why_and_shows_nothing_from_the_plan(clinic, caplog, files, cause):
    shown = upload(clinic.open(RT), *files)
    assert shown.status_code == 422
    assert cause in words(shown)
    assert not re.search("Stranger|cm3|Confirm", words(shown) + caplog.text)
    assert 'type="file"' in shown.text


def test_a_plan_is_refused_if_the_ehr_does_not_say_who_the_patient_is(clinic):
    tab = clinic.open(RT)
    with patch("cds.web.smart_app.plan_review.read_patient", side_effect=FetchError("down")):
        shown = upload(tab, export())
    assert (shown.status_code, "did not say who" in words(shown)) == (422, True)


def test_a_site_that_has_not_calibrated_is_told_that_the_values_do_not_count(authority):
    tab = Clinic(authority, patient()).open(RT)
    assert "will not count" in words(tab.reply)
    shown = words(upload(tab, export()))
    assert "24,310.5 cm3" in shown
    assert "do not count, and cannot be saved" in shown
    assert "onfirm" not in shown


def test_a_model_that_takes_nothing_from_a_plan_does_not_ask_for_one(authority):
    assert 'type="file"' not in Clinic(authority, lymphoma()).open(MCL).reply.text


def test_a_plan_with_no_nodes_proposes_only_the_body(clinic):
    tab = clinic.open(RT)
    shown = upload(tab, export({"Body": PELVIS["Body"], "<b>GTVp": (30, "46.0")}))
    assert "It is not taken as 0" in words(shown)
    assert "&lt;b&gt;GTVp" in shown.text
    assert "If confirmed: Grade 4 lymphopenia risk stays unknown" in words(shown)
    confirm(tab, shown)
    assert in_force(clinic) == {"body-volume": 24310.5}


def test_each_plan_of_a_comparison_has_its_own_tier_and_button(clinic):
    tab = clinic.open(RT)
    shown = upload(tab, comparison())
    assert re.findall(r"changes from unknown to (\w+)", words(shown)) == ["high", "low"]
    assert tier(confirm(tab, shown, plan=1)) == "low"


def test_a_new_plan_says_what_it_replaces_and_a_double_click_saves_once(clinic):
    tab = clinic.open(RT)
    confirm(tab, upload(tab, export()))
    shown = upload(tab, HOT)
    assert "It replaces 57.91 Gy" in words(shown)
    assert "risk changes from low to high" in words(shown)
    assert tier(confirm(tab, shown)) == tier(confirm(tab, shown)) == "high"
    assert in_force(clinic)["ptv-5500-dmax"] == 60
    assert words(tab.reload()).count("Withdrawn by") == 3


@pytest.mark.parametrize("typed", [{"gtv-n-volume": "12"}, {"concurrent-chemotherapy": "no"}])
def test_a_change_since_the_preview_is_shown_and_not_overwritten(clinic, typed):
    tab = clinic.open(RT)
    shown = upload(tab, HOT)
    clinic.open(RT).save(typed)
    again = confirm(tab, shown)
    assert (again.status_code, list(in_force(clinic))) == (409, list(typed))
    promised = re.search(r"If confirmed: .*? (?:stays|to) (\w+)", words(again))[1]
    assert tier(confirm(tab, again)) == promised


def test_an_upload_is_confirmed_only_in_its_own_session_and_within_the_hour(clinic):
    tab = clinic.open(RT)
    shown = upload(tab, export())
    assert confirm(clinic.open(RT), shown).status_code == 410
    assert tab.post({"upload": "\0", "plan": 0}, "plan/confirm").status_code == 410
    with patch("cds.web.smart_app.plan_routes._KEPT_SECONDS", -1):
        assert confirm(tab, upload(tab, export())).status_code == 410
    assert in_force(clinic) == {}


def test_someone_who_may_not_save_sees_the_values_but_cannot_confirm(clinic):
    clinic.authority.claims = {}
    tab = clinic.open(RT)
    assert "Only a practitioner" in words(upload(tab, export()))
    assert tab.post({"plan": 0}, "plan/confirm").status_code == 403


def test_files_past_the_limit_are_refused(clinic):
    with patch("cds.web.smart_app.plan_routes._LARGEST_UPLOAD", 10_000):
        shown = upload(clinic.open(RT), *pelvis())
    assert (shown.status_code, "choose only the DVH export" in words(shown)) == (413, True)


def test_the_store_keeps_nothing_else_from_the_files(clinic):
    tab = clinic.open(RT)
    confirm(tab, upload(tab, export(PELVIS | {"Bladder": (301.7, "48.0")})))
    with clinic.store.reading() as connection:
        stored = repr([connection.execute(t.select()).all() for t in metadata.sorted_tables])
    assert "24310.5" in stored
    assert not re.search("Bladder|Demo, Plan", stored)


def test_the_copy_in_the_ehr_names_the_plan(authority):
    clinic = Clinic(authority, patient(), site={RT: SCALES}, write_entries=True)
    authority.intercept = writes = Writes(authority.ehr)
    tab = clinic.open(RT)
    confirm(tab, upload(tab, export({"Body": PELVIS["Body"]})))
    (sent,) = writes.kept
    Observation.model_validate(sent)
    assert sent["derivedFrom"] == [{"display": "structure Body of the radiotherapy plan “Pelvis”"}]
