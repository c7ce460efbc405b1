"""Writes the files that the study commands produce, each of them whole or not at all."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import tomli_w

from cds.core.csv_files import csv_line
from cds.core.errors import UserError
from cds.core.file_io import make_folder, write_file
from cds.models.definition import Definition
from cds.models.loader import bind_model, read_definition
from cds.study.cohort.members import LeftOut
from cds.terminology.index import Terminology
from cds.terminology.mapping_files import load_terminology


def write_report(out: Path, metrics: object, html: str, exclusions: Iterable[LeftOut]) -> None:
    """Writes the three files that a validation and a fit have in common."""
    files = {
        "metrics.json": msgspec.json.format(msgspec.json.encode(metrics)).decode() + "\n",
        "report.html": html,
        "exclusions.csv": "".join(map(csv_line, [LeftOut._fields, *exclusions])),
    }
    make_folder(out)
    for name, text in files.items():
        write_file(out / name, text)


def write_definition(
    definition: Definition, path: Path, terminology: Terminology | None = None
) -> None:
    """Writes a model file, but only after checking that `--models` would load it unchanged.

    Give the site's `terminology` if the definition may name the site's own concepts.
    """
    concepts = terminology or load_terminology([])
    text = tomli_w.dumps(definition.model_dump(exclude_defaults=True))
    with TemporaryDirectory() as folder:
        trial = Path(folder, path.name)
        write_file(trial, text)
        try:
            loaded = read_definition(trial, concepts)
            bind_model(trial, loaded, concepts, {})
        except UserError as error:
            cause = str(error).removeprefix(f"{trial}: ")
            raise UserError(f"{path}: not written, as it would not load: {cause}") from error
    if loaded != definition or list(loaded.tiers) != list(definition.tiers):
        raise UserError(f"{path}: not written, as it would load as a different model")
    make_folder(path.parent)
    write_file(path, text)
