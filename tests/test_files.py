import errno
import os

import pytest

from nbsrc.files import write_together, write_whole


def test_a_full_disk_replaces_no_file_leaves_no_draft_and_names_the_file(tmp_path, monkeypatch):
    first, second = tmp_path / "a.txt", tmp_path / "b.txt"
    write_together({first: "old é", second: b"old"})
    room = iter([True, False])

    def sync(_):
        if not next(room):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(OSError, match=r"No space left.*b\.txt"):
        write_together({first: "new", second: "new"})
    found = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert found == {"a.txt": b"old \xc3\xa9", "b.txt": b"old"}


def test_a_link_is_written_through(tmp_path):
    (link := tmp_path / "link").symlink_to(tmp_path / "file")
    write_whole(link, "new")
    assert link.is_symlink()
    assert (tmp_path / "file").read_text() == "new"
