"""Uses the mock EHR's pages over plain HTTP, by their own links and forms."""

import json
from copy import copy
from urllib.parse import urljoin

import requests
from bs4 import BeautifulSoup


class Clinician:
    def __init__(self, url):
        self.url, self.http = url, requests.Session()

    def _show(self, reply):
        self.reply, self.page = reply, BeautifulSoup(reply.text, "html.parser")
        return self

    def open(self, path="/"):
        return self._show(self.http.get(urljoin(self.url, path)))

    def chart(self, patient_id):
        return self.open(f"/ehr/patients/{patient_id}")

    def button(self, label):
        buttons = self.page.select("button")
        return next(b for b in buttons if b.get("aria-label", b.text).startswith(label))

    def press(self, label, files=None, headers=None, follow=True, **fields):
        button = self.button(label)
        form = button.find_parent("form")
        filled = [*form.select("input[type=hidden], input[type=date], input[checked]"), button]
        data = {f["name"]: f.get("value", "on") for f in filled if f.has_attr("name")} | fields
        target = urljoin(self.reply.url, form.get("action", ""))
        options = {"files": files, "headers": headers, "allow_redirects": follow}
        return self._show(self.http.post(target, data, **options))

    def upload(self, content, name="record.json"):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        return self.open().press("Upload", files={"bundle": (name, content)})

    def second_tab(self):
        """Another tab of the same browser, which stays on this page while the first moves on."""
        return copy(self)

    def withdraw(self, name):
        options = self.page.select("[name=item] option")
        return self.press("Withdraw", item=next(o["value"] for o in options if name in o.text))

    def stored(self, query):
        found = requests.get(f"{self.url}/fhir/{query}").json()
        return [entry["resource"] for entry in found.get("entry", ())]

    def link(self, text):
        return urljoin(self.url, self.page.find("a", string=text)["href"])

    def texts(self, selector):
        return [found.get_text(" ", strip=True) for found in self.page.select(selector)]

    @property
    def patient_id(self):
        return self.texts(".banner code")[0]

    @property
    def cards(self):
        return self.texts(".card h3")

    @property
    def alert(self):
        return " ".join(self.texts("[role=alert]"))

    @property
    def news(self):
        return " ".join(self.texts("[role=status]"))

    def message(self, side, call=None):
        """The request or response of a call: by default, the open chart's."""
        return self.http.get(f"{call or self.link('Request and response')}/{side}.json").json()

    def assessments(self):
        found = (c["extension"]["riskhooks.assessment"] for c in self.message("response")["cards"])
        return {assessment["model"]: assessment for assessment in found}

    def feedback(self):
        """What was sent, the newest first."""
        links = [a for a in self.open("/ehr/calls").page.select(".calls a") if "feedback" in a.text]
        return [self.message("request", urljoin(self.url, a["href"]))["feedback"][0] for a in links]
