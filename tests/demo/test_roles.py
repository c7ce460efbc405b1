"""The demo's two users have roles, so a visitor can try the `show` setting."""

from tests.demo.clinician import Clinician
from tests.support.hooks import TODAY
from tests.support.processes import running


def test_a_card_for_doctors_is_withheld_from_the_pharmacist(tmp_path):
    (config := tmp_path / "cds.toml").write_text('show.aml-relapse.roles = ["doctor"]')
    with running("demo", "--config", config, env={"CDS_AS_OF": str(TODAY)}) as demo:
        user = Clinician(demo.url)
        with user.http:
            assert len(user.chart("transplant-high").assessments()) == 2
            assert list(user.press("Clinical pharmacist").assessments()) == ["ebv-reactivation"]
