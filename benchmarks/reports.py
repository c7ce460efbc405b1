"""Median milliseconds for a hook call that reads reports from a FHIR server on loopback."""

from benchmarks.timing import bodies_for, median_ms, print_row, serving, templates_of
from tests.support.documents import PATHOLOGY, SENTENCE, drawn, pdf, without_ki67
from tests.support.ehr import Ehr
from tests.support.hooks import demo

_FILLER = "Sections show a diffuse infiltrate of small lymphoid cells with irregular nuclei. " * 30


def with_reports(count, content=None, content_type="text/plain"):
    story = without_ki67()
    for number in range(count):
        if content:
            attachment = story.attachment(content, content_type)
            story.report(PATHOLOGY, -number % 20, None, presentedForm=[attachment])
        else:
            story.report(PATHOLOGY, -number % 20, _FILLER + SENTENCE)
    return story


def main():
    html = f"<p>{_FILLER}</p><p>{SENTENCE}</p>".encode()
    cases = {
        "Not covered": (demo("not-covered"), b"[]"),
        "Covered, nothing missing": (demo("lymphoma-high"), b"scored"),
        "Ki-67 missing, no reports": (with_reports(0), b"incomplete"),
        "1 conclusion of 2,500 characters": (with_reports(1), b"proposed"),
        "20 such conclusions": (with_reports(20), b"proposed"),
        "20 HTML Binaries": (with_reports(20, html, "text/html"), b"proposed"),
        "1 PDF Binary": (with_reports(1, pdf(drawn(SENTENCE)), "application/pdf"), b"proposed"),
    }
    print_row("Patient", "Median ms", "FHIR requests")
    print_row("---", "---", "---")
    with Ehr() as ehr, serving("--fhir-server", ehr.url, "--full-prefetch") as service:
        templates = templates_of(service)["all-models"]
        url = f"{service.url}/cds-services/all-models"
        named = b'{"fhirServer":"%s",' % ehr.url.encode()
        for label, (story, expect) in cases.items():
            ehr.resources, calls = story.resources, []
            ehr.seen.clear()
            (body,) = bodies_for(templates, [story])

            def counted(calls=calls):
                calls.append(1)
                return {}

            taken = median_ms(url, [named + body[1:]], headers=counted, expect=expect)
            print_row(label, f"{taken:.1f}", round(len(ehr.seen) / len(calls)))


if __name__ == "__main__":
    main()
