"""Lists the files in a folder that a user named, so that none is passed over unnoticed."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cds.core.errors import UserError

_NOT_DATA = (".", "~$", "__macosx", "readme", "license", "licence", "thumbs.db", "desktop.ini")


def files_under(folder: Path) -> Iterator[Path]:
    """Every file, in a fixed order, except for notes and what editors and systems leave behind."""
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise UserError(f"{folder}: cannot be read as a folder: {error.strerror}") from error
    for path in paths:
        if not path.name.lower().startswith(_NOT_DATA) and path.suffix.lower() != ".md":
            yield from files_under(path) if path.is_dir() else [path]


def site_files(folders: Iterable[Path], suffixes: Sequence[str]) -> list[Path]:
    """A site's mapping or model files. An empty one, or one of another type, is an error."""
    found: dict[Path, Path] = {}
    expected = ", ".join(suffixes)
    for folder in folders:
        paths = list(files_under(folder))
        if not paths:
            raise UserError(f"{folder}: the folder holds no file to read ({expected})")
        for path in paths:
            if path.suffix.lower() not in suffixes:
                raise UserError(f"{path}: not a kind of file that is read here ({expected})")
            if path.is_file() and not path.stat().st_size:
                raise UserError(f"{path}: the file is empty")
            found.setdefault(path.resolve(), path)
    return list(found.values())
