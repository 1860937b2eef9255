"""A damaged file is named, and a folder that is read-only, busy or full loses nothing."""

import errno
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock

import nbsrc

FORMAT_1 = Path(__file__).with_name("format1") / "sinusoid"
FILES = ["run.json", "state.pt", "history.csv", "task_weights.csv", "checkpoints/00000020.pt"]


class Stop(Exception):
    pass


def train(out, **more):
    return nbsrc.train("sinusoid", "tr-maml", preset="smoke", checkpoints=2, out=out, **more)


def stop(done, total):
    if done >= 5:
        raise Stop


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    return {1: FORMAT_1, 2: train(tmp_path_factory.mktemp("runs"), iterations=20).path}


def read_all(path):
    run = nbsrc.load(path)
    last = run._at(20)
    tensors = [value.numpy().tobytes() for value in (*run.parameters.values(), *last.values())]
    return run.record, run.history.to_csv(), run.weight_history.to_csv(), tensors


DAMAGE = {
    "missing": Path.unlink,
    "empty": lambda file: file.write_bytes(b""),
    "halved": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "another kind": lambda file: torch.save([1], file),
    "a list": lambda file: file.write_text("[]"),
}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_named(intact, tmp_path, version, name):
    for kind, damage in DAMAGE.items():
        damage((path := shutil.copytree(intact[version], tmp_path / kind)) / name)
        with pytest.raises(nbsrc.BadInput, match=re.escape(f"{path / name} is ")):
            read_all(path)


@pytest.mark.parametrize(
    ("version", "name"), [*((2, name) for name in FILES), (1, FILES[1]), (1, FILES[4])]
)
def test_no_flipped_bit_changes_what_is_read(intact, tmp_path, version, name):
    path, expected = shutil.copytree(intact[version], tmp_path / "run"), read_all(intact[version])
    content, rng, noticed = (path / name).read_bytes(), np.random.default_rng(0), 0
    for at in rng.integers(len(content), size=20):
        flipped = bytearray(content)
        flipped[at] ^= 1 << rng.integers(8)
        (path / name).write_bytes(flipped)
        try:
            assert read_all(path) == expected  # An archive's padding means nothing.
        except nbsrc.BadInput as error:
            noticed += 1
            assert name in str(error)
    assert noticed > 10


@pytest.mark.parametrize("order", [[0, 1, 2, 2, *range(3, 21)], [0, 2, 1, *range(3, 21)], range(8)])
def test_a_released_history_with_rows_repeated_swapped_or_lost_is_named(tmp_path, order):
    file = shutil.copytree(FORMAT_1, tmp_path / "run") / "history.csv"
    lines = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join(lines[k] for k in order))
    with pytest.raises(nbsrc.BadInput, match=r"history\.csv is damaged"):
        read_all(file.parent)


@pytest.mark.parametrize("change", [{"alpha": "fast"}, {"iterations": 21}, {"alhpa": 1}])
def test_impossible_settings_of_a_released_run_are_named(tmp_path, change):
    file = shutil.copytree(FORMAT_1, tmp_path / "run") / "run.json"
    record = json.loads(file.read_bytes())
    file.write_text(json.dumps(record | {"settings": record["settings"] | change}))
    with pytest.raises(nbsrc.BadInput, match=r"run\.json is damaged"):
        nbsrc.load(file.parent)


@pytest.mark.parametrize("name", FILES)
def test_another_runs_file_is_named(intact, tmp_path, name):
    path = train(tmp_path, iterations=20, seed=1).path
    shutil.copy(intact[2] / name, path / name)
    with pytest.raises(nbsrc.BadInput, match=re.escape(name)):
        read_all(path)


@pytest.mark.parametrize("name", ["history.csv", "task_weights.csv", "checkpoints/00000000.pt"])
def test_a_damaged_run_is_not_resumed(tmp_path, name):
    with pytest.raises(Stop):
        train(tmp_path, progress=stop)
    DAMAGE["halved"](file := next(tmp_path.iterdir()) / name)
    left = file.read_bytes()
    with pytest.raises(nbsrc.BadInput, match=re.escape(name)):
        train(tmp_path)
    assert file.read_bytes() == left


def test_a_full_disk_is_named_and_the_run_resumes(intact, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*history\.csv"):
        train(tmp_path, iterations=20, progress=lambda *_: patch.setattr(os, "fsync", full))
    assert read_all(train(tmp_path, iterations=20).path)[1:] == read_all(intact[2])[1:]


def test_a_finished_run_is_returned_with_no_lock_and_no_write(intact, monkeypatch):
    monkeypatch.setattr("nbsrc.runs.folder.FileLock", None)
    times = {file: file.stat().st_mtime_ns for file in intact[2].parent.rglob("*")}
    assert train(intact[2].parent, iterations=20).path == intact[2]
    assert times == {file: file.stat().st_mtime_ns for file in intact[2].parent.rglob("*")}


def test_progress_can_stop_a_call_that_waits_for_the_lock(tmp_path):
    with pytest.raises(Stop):
        train(tmp_path, progress=stop)
    with FileLock(next(tmp_path.iterdir()) / "lock"), pytest.raises(Stop):
        train(tmp_path, progress=stop)
    assert len(nbsrc.load(next(tmp_path.iterdir())).history) == 5


def test_training_needs_no_git(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert train(tmp_path).record["commit"] is None


def test_damaged_scores_are_named_and_computed_again(tmp_path):
    grid = {"problem": "sinusoid", "method": "maml", "preset": "smoke"}
    grid["evaluate"] = {"tasks": 2, "at": "last"}
    expected = nbsrc.sweep(grid, workers=1, out=tmp_path)
    [file] = tmp_path.glob("*/evaluations/*.json")
    file.write_text(file.read_text().replace('"score": [', '"score": [1'))
    with pytest.warns(UserWarning, match=re.escape(f"{file.name} is damaged")):
        assert nbsrc.sweep(grid, workers=1, out=tmp_path).equals(expected)
