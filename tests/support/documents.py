"""Patients who lack an input, and the files that reports are sent as."""

import base64
import json
import zlib

import cds
from tests.support import default_site
from tests.support.hooks import TODAY, demo

PATHOLOGY = ("http://loinc.org", "11529-5")
FINAL_DIAGNOSIS = ("http://loinc.org", "22637-3")
KI67 = "29593-1"
SENTENCE = "Ki-67 proliferation index 45% in the zebra node."
"""No sentence of ours has the word `zebra`, so it shows where a quote has gone."""


def without(name, *codes):
    """A demo patient, less the resources that have any of the codes."""
    story = demo(name)
    story.resources = [
        r for r in story.resources if not any(f'"{c}"' in json.dumps(r) for c in codes)
    ]
    return story


def without_ki67():
    """MIPI-c and eMIPI both need it. With the 45% that the demo has, eMIPI's tier is high."""
    return without("lymphoma-high", KI67)


def scored(*sources, model="mcl-emipi", as_of=TODAY):
    """The first patient's assessment, as `cds score --json` prints it."""
    site = default_site()
    chart = next(cds.read_charts(site, *sources))
    return json.loads(cds.to_json(cds.assess(site, chart, model, as_of=as_of)))


def values(assessment):
    return [(each["input"], each.get("value")) for each in assessment.get("proposed", ())]


def inline(content, content_type="text/plain"):
    return {"contentType": content_type, "data": base64.b64encode(content).decode()}


def pdf(drawing, pages=1):
    """A PDF whose pages all have this compressed content stream."""
    stream = zlib.compress(drawing)
    kids = b" ".join(b"%d 0 R" % (5 + n) for n in range(pages))
    page = (
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents 4 0 R"
        b"/Resources<</Font<</F1 3 0 R>>>>>>"
    )
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[%s]/Count %d>>" % (kids, pages),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
        b"<</Length %d/Filter/FlateDecode>>stream\n%s\nendstream" % (len(stream), stream),
        *[page] * pages,
    ]
    body, table = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, content in enumerate(objects, start=1):
        table += b"%010d 00000 n \n" % len(body)
        body += b"%d 0 obj\n%s\nendobj\n" % (number, content)
    trailer = b"trailer<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF" % (
        len(objects) + 1,
        len(body),
    )
    return body + table + trailer


def drawn(text):
    return b"BT /F1 12 Tf 72 700 Td (%s) Tj ET\n" % text.encode()
