import os
import stat
from contextlib import suppress

import pytest

from cds.core.errors import UserError
from cds.core.file_io import atomic_write, write_file


def permissions(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_an_interrupted_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "out.csv"
    write_file(path, "old\r\n")
    with suppress(KeyboardInterrupt), atomic_write(path) as file:
        file.write("new")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old\r\n"
    assert list(tmp_path.iterdir()) == [path]


def test_a_private_file_is_never_readable_by_others(tmp_path):
    path = tmp_path / "out.csv"
    path.touch(0o644)
    with atomic_write(path, private=True):
        (draft,) = set(tmp_path.iterdir()) - {path}
        assert permissions(draft) == 0o600
    assert permissions(path) == 0o600


def test_another_file_has_the_usual_permissions_or_those_that_it_was_given(tmp_path):
    path, usual = tmp_path / "report.html", tmp_path / "usual"
    usual.touch()
    write_file(path, "first")
    assert permissions(path) == permissions(usual)
    path.chmod(0o640)
    write_file(path, "second")
    assert (path.read_text(), permissions(path)) == ("second", 0o640)


def test_links_and_pipes_are_written_through(tmp_path):
    (tmp_path / "link").symlink_to("real")
    write_file(tmp_path / "link", "text")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "text"

    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        write_file(tmp_path / "pipe", "text")
        assert pipe.read() == "text"


@pytest.mark.parametrize(("name", "cause"), [("absent/a", "No such file"), (".", "Is a directory")])
def test_an_error_names_the_file(tmp_path, name, cause):
    with pytest.raises(UserError, match=f"{tmp_path / name}: {cause}"):
        write_file(tmp_path / name, "text")
