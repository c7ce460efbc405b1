import json

from tests.support import default_site
from tests.support.processes import cds

LAB = "https://lab.example/codes"
ROWS = f"concept,system,code,unit,answer\nalbumin,{LAB},ALB,g/L\nb-symptoms,{LAB},J,,yes"


def test_every_concept_is_listed_with_the_sites_codes_marked(folder):
    site = folder(csv=ROWS)
    text = cds("mappings", "list", "--mappings", site).stdout
    assert all(f"\n{name}: " in f"\n{text}" for name in default_site().terminology.concepts)
    assert f"{LAB}|ALB [in g/L if it has no unit] [site]" in text
    assert f"{LAB}|J [site]" in text

    listed = json.loads(cds("mappings", "list", "--json", "--mappings", site).stdout)
    albumin = next(concept for concept in listed if concept["id"] == "albumin")
    assert (albumin["unit"], albumin["models"]) == ("g/dL", ["ebola-mortality", "mcl-emipi"])
    own = {code["code"]: code["site"] for code in albumin["codes"]}
    assert (own["ALB"], own["1751-7"]) == (True, False)


def test_one_concept():
    assert "http://loinc.org|1751-7 Albumin" in cds("mappings", "list", "albumin").stdout
    done = cds("mappings", "list", "albumen")
    assert done.returncode == 1
    assert "did you mean 'albumin'" in done.stderr
