"""Writes a definition as a file that `--models` loads."""

from pathlib import Path
from tempfile import TemporaryDirectory

import tomli_w

from cds.core.errors import UserError
from cds.models.definition import Definition
from cds.models.loader import bind_model, read_definition
from cds.study.output import write_whole
from cds.terminology.index import Terminology
from cds.terminology.loader import load_terminology


def write_definition(
    definition: Definition, path: Path, terminology: Terminology | None = None
) -> None:
    """Give the site's `terminology` if the definition may name the site's own concepts."""
    concepts = terminology or load_terminology([])

    def check(draft: Path) -> None:
        try:
            loaded = read_definition(draft, concepts)
            bind_model(draft, loaded, concepts, {})
        except UserError as error:
            cause = str(error).removeprefix(f"{draft}: ")
            raise UserError(f"{path}: not written, as it would not load: {cause}") from error
        if loaded != definition or list(loaded.tiers) != list(definition.tiers):
            raise UserError(f"{path}: not written, as it would load as a different model")

    text = tomli_w.dumps(definition.model_dump(exclude_defaults=True))
    with TemporaryDirectory() as folder:
        write_whole(Path(folder, path.name), text)
        check(Path(folder, path.name))
    write_whole(path, text)
