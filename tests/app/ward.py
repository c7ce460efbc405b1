"""A ward on the stand-in EHR, and its list as a clinician reads it."""

import json
from typing import NamedTuple

from lxml import html

from tests.app.smart import NO_PATIENT, Clinic, Tab, sign_in
from tests.support.audit_trail import trail

LIST = "west"


def named(story, name, family=None):
    """The story under another id. Its patient's name and record number are made from that."""
    text = json.dumps(story.resources).replace('"p"', f'"{name}"')
    for start in ('"', "/"):
        text = text.replace(f"{start}p-", f"{start}{name}-")
    story.resources = json.loads(text.replace('Patient/p"', f'Patient/{name}"'))
    story.id, story.patient = name, story.resources[0]
    story.patient["name"] = [{"family": family or name.upper()}]
    number = {"type": {"coding": [{"code": "MR"}]}, "value": f"{name.upper()}-77"}
    story.patient["identifier"] = [number]
    return story


def patient_list(*patients, **fields):
    entries = [{"item": {"reference": f"Patient/{patient}"}} for patient in patients]
    return {"resourceType": "List", "id": LIST, "title": "7 West", "entry": entries} | fields


def text_of(element):
    return " ".join(" ".join(element.itertext()).split())


class Row(NamedTuple):
    """Each cell of a patient's first line, and then the whole row."""

    patient: str
    risk: str
    day: str
    since: str
    due: str
    awaiting: str
    text: str
    link: str


class Sheet:
    """The finished list."""

    def __init__(self, reply):
        self.reply, self.source = reply, reply.text
        assert reply.status_code == 200, self.source
        (finished,) = html.fromstring(self.source).xpath("//*[@id='finished']")
        self.text = text_of(finished)
        self.rows = {}
        for body in finished.xpath(".//tbody"):
            cells, link = body.xpath("tr[1]/*"), body.xpath(".//a")[0]
            assert link.text not in self.rows
            self.rows[link.text] = Row(*map(text_of, cells), text_of(body), link.get("href"))
        self.names = list(self.rows)
        self.is_incomplete = "Incomplete" in self.text


class Ward(Clinic):
    """Every story is on the List, which the settings name unless they say otherwise."""

    def __init__(self, authority, *stories, **settings):
        super().__init__(authority, *stories, **{"patient_list": LIST} | settings)
        self.list = patient_list(*(story.id for story in stories))
        self.ehr.resources.append(self.list)
        self.url = None

    def launch(self, path="/app/ward/launch", launch=NO_PATIENT, **query):
        """Returns the answer to the last callback."""
        query |= {"iss": self.ehr.url} | ({"launch": launch} if launch else {})
        reply = self.http.get(path, query_string=query)
        while (reply.location or "").startswith(self.ehr.origin):
            reply = self.http.get(sign_in(reply))
        self.url = reply.location
        return reply

    def sheet(self, query=""):
        if self.url is None:
            self.launch()
        return Sheet(self.http.get(self.url + query))

    def follow(self, row):
        return Tab(self.http, self.http.get(row.link).location)

    def answer(self, answers):
        """Answers each request whose target holds one of the keys."""
        self.authority.intercept = lambda seen: next(
            (answer for part, answer in answers.items() if part in seen.target), None
        )

    def audited(self):
        return [row for row in trail(self.store) if row["action"] == "ward-view"]
