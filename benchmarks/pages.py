"""Times the pages of the mock EHR and the SMART app, by their own links and forms in `cds demo`.

The usual size is 200 results in each record, and 20 further patients on the list. The ward list
has a benchmark of its own. "Send to the EHR" is left out, since the demo writes no entries there.
"""

import json
import statistics
from collections import defaultdict
from urllib.parse import urlencode, urljoin

from benchmarks.records import padded
from benchmarks.timing import print_row
from tests.app.form_user import controls
from tests.demo.clinician import Clinician
from tests.dosimetry.plans import export
from tests.support.hooks import TODAY, demo
from tests.support.processes import running

SCALES, WALKS = (1, 10), 3
# A plan's values can be confirmed only where the site has scaled them.
DOSIMETRY = {
    "body-volume-mean": 24_000, "body-volume-sd": 3000,
    "gtv-n-volume-mean": 12, "gtv-n-volume-sd": 5,
    "ptv-5500-dmax-mean": 58, "ptv-5500-dmax-sd": 1,
}  # fmt: skip


class TimedClinician(Clinician):
    def follow(self, selector):
        found = self.page.select_one(selector)
        return self.open(urljoin(self.reply.url, found.get("href") or found["src"]))

    def send(self, form, button="[name=absent]", headers=None, files=None, **fields):
        """Sends one of the app's forms as a browser would, perhaps by a `button` with a name."""
        form = self.page.select_one(form)
        pressed = form.select_one(f"button{button}") or {}
        target = urljoin(self.reply.url, pressed.get("formaction", form["action"]))
        named = {pressed["name"]: pressed.get("value", "")} if pressed else {}
        data = controls(form) | named | fields
        return self._show(self.http.post(target, data, headers=headers, files=files))

    def open_app(self, model):
        return self.open(f"/ehr/patients/{self.patient_id}/app?model={model}").follow("iframe")

    @property
    def milliseconds(self):
        """The last step's requests, with their redirects, and without reading the page."""
        return sum(r.elapsed.total_seconds() for r in [*self.reply.history, self.reply]) * 1000


def in_the_ehr(user, scale):
    """Each of these walks yields a step's name, and words that its page must have."""
    others = [demo_patient(number) for number in range(20 * scale)]
    user.upload({"resourceType": "Bundle", "entry": [{"resource": r} for r in others]})
    user.open()
    yield "EHR: patient list", f"other-{20 * scale - 1}"
    user.open(f"/app/launch?{urlencode({'iss': f'{user.url}/fhir'})}")
    yield "EHR: patient picker", f"other-{20 * scale - 1}"
    user.upload(padded("rt-lymphopenia", 200 * scale, 0).bundle())
    yield "EHR: upload a record", "Loaded 1 patient"
    patient = user.patient_id

    plan = export(patient=patient, name="Demo, patient-0").encode()
    user.open_app("rt-lymphopenia").send("form[action*='/plan?']", files={"files": ("p.txt", plan)})
    yield "App: read a plan", "PTV_5500"
    user.send("form[action*='/plan/confirm']", "[name]")
    yield "App: confirm a plan", "Saved"

    user.chart(patient)
    yield "EHR: chart", "Override this card"
    user.press("Call again", service="all-models")
    yield "EHR: call again", "Override this card"
    user.press("Clinical pharmacist")
    yield "EHR: switch user", "Clinical pharmacist"
    call = user.press("Attending physician").link("Request and response")
    user.open(call)
    yield "EHR: one call", "patient-view"
    user.open(f"{call}/request.json")
    yield "EHR: a call's JSON", "hookInstance"
    user.open("/ehr/calls")
    yield "EHR: calls", "all-models"
    user.open("/ehr/alerts")
    yield "EHR: alerts", "Alerts"
    user.chart(patient).press("Accept")
    yield "EHR: accept a suggestion", "Order signed"
    user.press("Override this", reason="acknowledged")
    yield "EHR: override a card", "Card overridden"
    user.open_app("rt-lymphopenia").send("form[action*='/undo?']")
    yield "App: undo an override", "Undone"
    user.chart(patient).press("Review and sign", order="unrelated")
    yield "EHR: review an order", "Sign"
    user.press("Cancel")
    yield "EHR: cancel an order", "Order cancelled"
    user.press("Review and sign", order="unrelated").press("Sign")
    yield "EHR: sign", "Order signed"
    user.press("Add result", test="lymphocytes", value="0.9")
    yield "EHR: add a result", "Result added"
    user.withdraw("0.9")
    yield "EHR: withdraw a result", "entered in error"


def demo_patient(number):
    return demo("not-covered").resources[0] | {"id": f"other-{number}"}


def in_the_app(user, scale):
    user.upload(padded("mcl-emipi", 200 * scale, 1, "lymphoma-as-charted").bundle())
    user.open_app("mcl-emipi")
    yield "App: launch, to the patient's page", "Confirm"
    page = user.reply.url
    user.open(page)
    yield "App: patient's page", "Confirm"
    user.send("form[action*='/reject?']", "[name]")
    yield "App: reject a proposal", "rejected"
    user.send("form[action*='/restore?']", "[name]")
    yield "App: restore a proposal", "undone"
    user.send("form[action*='/confirm?']", "[name]")
    yield "App: confirm a proposal", "Saved"
    user.send("form[action*='/withdraw?']", "[name]")
    yield "App: withdraw an entry", "ithdrawn"
    user.open(page).send("#values", headers={"X-Live": "1"}, ki67="12")
    yield "App: what-if", "data-tier"
    user.open(page).send("#values", ki67="12").send("#values", "[name=save]")
    yield "App: save", "Saved"
    user.follow("a[href*='/about']")
    yield "App: about the model", "eMIPI"

    user.upload(padded("aml-relapse", 200 * scale, 2, "transplant-planned").bundle())
    planned = user.patient_id
    user.open_app("aml-relapse").follow("a[href*='/donors']")
    yield "App: compare donors", "Anna"
    user.chart(planned).press("Review and sign", order="transplant", planned_for="2026-07-01")
    user.press("Sign").press("Give antithymocyte")
    yield "EHR: give a drug", "Given:"
    user.press("Record the transplant")
    yield "EHR: record a transplant", "recorded for today"
    user.press("File the cell doses", **{"cd34-dose": "4", "mnc-dose": "9"})
    yield "EHR: file cell doses", "doses are filed"

    in_words = padded("mcl-emipi", 200 * scale, 3, "lymphoma-low")
    for resource in in_words.resources:
        if resource["resourceType"] == "Condition":
            resource["code"] = {"text": "Mantle cell lymphoma"}
    user.upload(in_words.bundle())
    user.open_app("mcl-emipi").send("form[action*='/answer?']", "[name]")
    yield "App: confirm a diagnosis", "Saved"


def without_a_patient(user, scale):
    user.open("/app/")
    yield "App: start page", "alculator"
    user.open("/app/calculator")
    yield "App: calculators", "eMIPI"
    user.open("/app/models/mcl-emipi")
    yield "App: a model's page", "eMIPI"
    user.open("/app/calculator/mcl-emipi")
    yield "App: a calculator", "Calculate"
    user.send("#values", age="60", ki67="40")
    yield "App: calculate", "eMIPI"
    for path, expected in ("healthz", "ok"), ("readyz", "ok"), ("metrics", "# HELP"):
        user.open(f"/{path}")
        yield f"Service: `/{path}`", expected
    user.open().press("Reset")
    yield "EHR: reset", "as it started"


def main():
    times = defaultdict(lambda: defaultdict(list))
    settings = {"CDS_AS_OF": str(TODAY), "CDS_SITE": json.dumps({"rt-lymphopenia": DOSIMETRY})}
    with running("demo", env=settings) as service:
        user = TimedClinician(service.url)
        for scale in SCALES * WALKS:
            for walk in (in_the_ehr, in_the_app, without_a_patient):
                for name, expected in walk(user, scale):
                    assert user.reply.ok, (name, user.alert)
                    assert expected in user.reply.text, (name, user.alert, user.news)
                    times[name][scale].append(user.milliseconds)
    print_row("Page", "Usual size", "At ten times")
    print_row("---", "---", "---")
    for name in sorted(times, key=lambda name: name.partition(":")[0]):
        print_row(name, *(f"{statistics.median(each):.0f} ms" for each in times[name].values()))


if __name__ == "__main__":
    main()
