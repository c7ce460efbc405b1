"""What the study commands all need to be told, checked before any slow work."""

from pathlib import Path

from cds.core.errors import UserError
from cds.models.model import Model
from cds.settings import Settings
from cds.site import Site
from cds.study.extra import require_extra


def requested(settings: Settings, model: str) -> tuple[Site, Model, Path, Path]:
    """The site, its model, the outcomes file and the folder to write to."""
    require_extra()
    site, outcomes, out = Site(settings), settings.outcomes, settings.out
    if model not in site.models:
        raise UserError(f"there is no model '{model}' (there are: {', '.join(site.models)})")
    if outcomes is None:
        raise UserError("give --outcomes, a CSV with the columns patient and outcome")
    if out is None:
        raise UserError("give --out, the folder to write to")
    if out.is_file():
        raise UserError(f"{out}: it is a file, and --out names a folder")
    return site, site.models[model], outcomes, out
