"""Reads a text file that a user supplies, and writes a file whole or not at all."""

import io
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from cds.core.errors import UserError, file_errors
from cds.core.limits import MIB, TooLarge, weight

_LARGEST_TEXT = 32 * MIB
# Checking a parsed file against its schema takes several times the memory that parsing does.
_HEAVIEST_SETTINGS = 40 * MIB
_PER_TOML_KEY = 128
_OWNER_ONLY, _USUAL_PERMISSIONS = 0o600, 0o666


def _check_settings(content: bytes) -> None:
    if weight(content) + content.count(b"=") * _PER_TOML_KEY > _HEAVIEST_SETTINGS:
        raise TooLarge("it is too large to read; split it into several files")


def read_text(path: Path, check: Callable[[bytes], None] = _check_settings) -> str:
    """Returns the text of a UTF-8 file, without a byte order mark and with `\\n` ending each line.

    `check` raises `TooLarge` for content that would take too much memory to parse. The default
    suits TOML and JSON.
    """
    try:
        with file_errors(path), path.open("rb") as file:
            content = file.read(_LARGEST_TEXT + 1)
        if len(content) > _LARGEST_TEXT:
            raise TooLarge(f"it is larger than {_LARGEST_TEXT // MIB} MiB")
        check(content)
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except TooLarge as error:
        raise UserError(f"{path}: {error}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def printable(line: str) -> str:
    """Drops control characters, so that text from a chart cannot command a terminal."""
    return "".join(filter(str.isprintable, line))


def make_folder(folder: Path) -> None:
    """Creates the folder and its parents, unless they exist."""
    with file_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)


def write_file(path: Path, text: str, *, private: bool = False) -> None:
    """Writes `text` to `path` as `atomic_write` does."""
    with atomic_write(path, private=private) as file:
        file.write(text)


@contextmanager
def atomic_write(path: Path, *, private: bool = False) -> Iterator[IO[str]]:
    """Opens a UTF-8 draft that replaces `path` only if the block ends without an error.

    The folder must exist. A `private` file can be read by its owner alone; any other keeps the
    permissions of the file that it replaces. An error from the operating system becomes a
    `UserError` that names `path`.
    """
    with file_errors(path):
        if path.exists() and not path.is_file():
            # A pipe or a device, such as /dev/stdout, must be written to and not replaced.
            with _open_text(path, "w") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))  # A symbolic link stays a link.
        draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}")
        try:
            with _open_text(draft, "x", _OWNER_ONLY if private else _USUAL_PERMISSIONS) as file:
                if not private and target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _open_text(path: Path, mode: str, permissions: int = _USUAL_PERMISSIONS) -> IO[str]:
    """Line endings are written as they are given, which the `csv` module needs."""

    def opener(name: str, flags: int) -> int:
        return os.open(name, flags, permissions)

    return open(path, mode, encoding="utf-8", errors="replace", newline="", opener=opener)
