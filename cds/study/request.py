"""What every study command must be told, checked before any slow import or slow work."""

from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from cds.core.errors import UserError
from cds.models.model import Model
from cds.settings import Settings
from cds.site import Site

LIBRARIES = (
    "lifelines", "matplotlib", "numpy", "pandas", "scipy", "sklearn", "statsmodels", "tomli_w",
)  # fmt: skip
"""The modules that the extra `study` installs. The service itself does without them."""


class StudyRequest(NamedTuple):
    site: Site
    model: Model
    outcomes: Path
    out: Path
    """The folder to write to."""


def study_request(settings: Settings, model_id: str) -> StudyRequest:
    """Raises `UserError` if the extra is not installed, or an option is missing or wrong."""
    if not all(map(find_spec, LIBRARIES)):
        raise UserError("this command needs the extra `study`. In a clone: pip install '.[study]'")
    site, outcomes, out = Site(settings), settings.outcomes, settings.out
    if model_id not in site.models:
        raise UserError(f"there is no model '{model_id}' (there are: {', '.join(site.models)})")
    if outcomes is None:
        raise UserError("give --outcomes, a CSV with the columns patient and outcome")
    if out is None:
        raise UserError("give --out, the folder to write to")
    if out.is_file():
        raise UserError(f"{out}: it is a file, and --out names a folder")
    return StudyRequest(site, site.models[model_id], outcomes, out)
