"""A run's files, written so that a kill at any moment leaves a run that resumes.

state.pt is the one point of commitment. It is replaced whole, and it says how many bytes of each
table belong to it; a resume cuts off whatever was appended later. It also holds a checksum of every
other file, except in format 1. A .pt file is a zip archive, which has checksums of its own.
"""

import io
import json
import os
import platform
import shutil
import subprocess
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any
from zlib import crc32

import pandas as pd
import torch
from filelock import FileLock, Timeout

from nbsrc.files import DRAFTS, reading, write_whole, writing
from nbsrc.locations import PACKAGE
from nbsrc.machine import hardware
from nbsrc.parameters import BadInput, check_all
from nbsrc.settings import SETTINGS

FORMAT = 2
HISTORY_COLUMNS = ["iteration", "samples", "before", "after"]
CHANGED = "it is not as the run wrote it"

State = dict[str, Any]


@cache  # Reading a package's metadata takes longer than a small run's step.
def _version(package: str) -> str | None:
    """None if it is not installed. Images need no simulator, and a clone runs as it is."""
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def provenance() -> dict[str, Any]:
    """What made a result: package versions, commit and hardware."""
    commit = None
    if (PACKAGE.parent / ".git").exists() and shutil.which("git"):
        command = ["git", "-C", str(PACKAGE.parent), "describe", "--always", "--dirty"]
        commit = subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    packages = {name: _version(name) for name in ("nbsrc", "torch", "numpy", "mujoco", "gymnasium")}
    return {
        "packages": {"python": platform.python_version()} | packages,
        "commit": commit,
        "hardware": hardware(),
    }


def checkpoint_iterations(iterations: int, count: int) -> list[int]:
    """`count` evenly spaced iterations, from the untrained start to the end."""
    return sorted({iterations * k // (count - 1) for k in range(count)})


def _checkpoint_name(iteration: int) -> str:
    return f"checkpoints/{iteration:08d}.pt"


def _checksum(record: dict[str, Any]) -> int:
    """That of run.json's values, however the file is laid out."""
    return crc32(json.dumps(record, sort_keys=True).encode())


def _upgraded(record: dict[str, Any], state: State) -> dict[str, Any]:
    """A run.json of format 1, checked as far as it can be, with the keys of the current format."""
    settings = record["settings"]
    if missing := {"method", "data", "name", "model"} - set(record):
        raise KeyError(min(missing))
    try:
        check_all({"seed": record["seed"]} | settings, dict.fromkeys(["seed", *SETTINGS]))
    except BadInput as error:
        raise ValueError(error) from None
    planned = checkpoint_iterations(settings["iterations"], settings["checkpoints"])
    if planned[: len(state["checkpoints"])] != state["checkpoints"]:
        raise ValueError("its iterations are not those of state.pt")
    # Format 1 had only built-in methods, and knew our code by a number.
    return record | {
        "own_problem": record["problem"] in ("Table", "ImageFolder", "EnvFamily"),
        "adapts": "second_order" in settings,
        "code": {"core": record["method_version"], "user": None},
        "tuned": {"alpha": record["tuned_alpha"]} if "tuned_alpha" in record else {},
    }


class Folder:
    """Reads and writes one run. Each file is checked as it is read, and a damaged one is named."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def started(self) -> bool:
        """Whether there is a state to resume from."""
        return (self.path / "state.pt").exists()

    @contextmanager
    def locked(self, while_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Keep other writers out. `while_waiting` is called twice a second, and may raise."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / "lock")
        while not lock.is_locked:
            with suppress(Timeout):
                lock.acquire(timeout=0.5)
            if not lock.is_locked:
                while_waiting()
        try:
            for draft in [*self.path.glob(DRAFTS), *self.path.glob(f"checkpoints/{DRAFTS}")]:
                draft.unlink()  # A killed writer left it.
            yield
        finally:
            lock.release()

    def create(self, identity: dict[str, Any]) -> State:
        """Write run.json, and return a state that knows of no other file yet."""
        (self.path / "checkpoints").mkdir(exist_ok=True)
        state: State = {
            "checkpoints": [],
            "lengths": {"history": 0, "task_weights": 0},
            "checksums": {},
        }
        self._save_record({"format": FORMAT} | identity | provenance(), state)
        return state

    def tuned(self, how: dict[str, Any]) -> Path:
        """A copy of this finished run, beside it, that by default adapts as `how` says."""
        copy = self.path.with_name(f"{self.path.name}-tuned{_checksum(how):08x}")
        if copy.exists():
            return copy
        with self.locked():
            if not copy.exists():
                record, state = self.open()
                draft = Folder(copy.with_name(f"{copy.name}.partial"))
                skipped = shutil.ignore_patterns("lock", "evaluations")
                shutil.copytree(self.path, draft.path, ignore=skipped, dirs_exist_ok=True)
                draft._save_record(record | {"tuned": how}, state)
                draft.commit(state)
                draft.path.rename(copy)
        return copy

    def save_checkpoint(self, iteration: int, tensors: dict[str, Any], state: State) -> None:
        """Write a checkpoint, and note it in `state`."""
        name = _checkpoint_name(iteration)
        state["checksums"][name] = self._save(name, tensors)
        state["checkpoints"].append(iteration)

    def append(self, table: str, rows: pd.DataFrame, state: State) -> None:
        """Write rows after those of a table that `state` knows of, and note them in it."""
        name, length = f"{table}.csv", state["lengths"][table]
        content = rows.to_csv(index=False, header=not length, lineterminator="\n").encode()
        with writing(self.path / name), (self.path / name).open("ab") as file:
            file.truncate(length)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        state["lengths"][table] += len(content)
        state["checksums"][name] = crc32(content, state["checksums"].get(name, 0))

    def commit(self, state: State) -> None:
        """Write state.pt, which makes all that it notes part of the run."""
        self._save("state.pt", state)

    def _save_record(self, record: dict[str, Any], state: State) -> None:
        write_whole(self.path / "run.json", text := json.dumps(record, indent=1))
        state["checksums"]["run.json"] = _checksum(json.loads(text))

    def _save(self, name: str, value: dict[str, Any]) -> int:
        torch.save(value, buffer := io.BytesIO())
        write_whole(self.path / name, content := buffer.getvalue())
        return crc32(content)

    def open(self) -> tuple[dict[str, Any], State]:
        """Read run.json and state.pt."""
        if not self.started and not (self.path / "run.json").exists():
            raise FileNotFoundError(f"{self.path} is not a run's folder: it has no state.pt.")
        with self._reading("run.json"):
            record = json.loads((self.path / "run.json").read_bytes())
            if record["format"] > FORMAT:
                raise BadInput(
                    f"{self.path / 'run.json'} has format {record['format']}: upgrade nbsrc to "
                    "read it."
                )
        with self._reading("state.pt"):
            state = self._tensors("state.pt", {})
            if missing := {"status", "iteration", "checkpoints", "lengths", "learner"} - set(state):
                raise KeyError(min(missing))
        with self._reading("run.json"):
            if record["format"] == 1 and "checksums" not in state:
                return _upgraded(record, state), state
            if _checksum(record) != state.get("checksums", {}).get("run.json"):
                raise ValueError(f"{CHANGED}, or state.pt is another run's")
        return record, state

    def checkpoint(self, iteration: int, state: State) -> dict[str, Any]:
        """The parameters and task weights after that many iterations."""
        with self._reading(name := _checkpoint_name(iteration)):
            kept = self._tensors(name, state)
            return {key: kept[key] for key in ("parameters", "task_weights")}

    def history(self, state: State) -> pd.DataFrame:
        """The rows of history.csv that belong to `state`."""
        if not (content := self.check_table("history", state)):
            return pd.DataFrame(columns=HISTORY_COLUMNS)
        with self._reading("history.csv"):  # These checks are all that format 1 has.
            rows = pd.read_csv(io.BytesIO(content))
            counted = rows[HISTORY_COLUMNS].astype(float)["iteration"].tolist()
            if counted != list(range(1, max(len(rows), state["iteration"]) + 1)):
                raise ValueError("its iterations do not count up from 1 to the last")
            return rows

    def check_table(self, table: str, state: State) -> bytes:
        """The bytes of a table that belong to `state`, if they are intact."""
        if not (length := state["lengths"][table]):
            return b""
        with self._reading(name := f"{table}.csv"):
            content = self._intact(name, state, length)
            if len(content) < length or not content.endswith(b"\n") or b"\0" * 8 in content:
                raise ValueError(CHANGED)
            return content

    def check(self, state: State) -> None:
        """Refuse a run with any damaged table or checkpoint."""
        for table in state["lengths"]:
            self.check_table(table, state)
        for iteration in state["checkpoints"]:
            self.checkpoint(iteration, state)

    def _reading(self, name: str) -> AbstractContextManager[None]:
        remedy = "Restore it from a copy, or delete the run's folder to train it again."
        return reading(self.path / name, remedy)

    def _intact(self, name: str, state: State, length: int | None = None) -> bytes:
        content = (self.path / name).read_bytes()[:length]
        if "checksums" in state and state["checksums"][name] != crc32(content):
            raise ValueError(CHANGED)
        return content

    def _tensors(self, name: str, state: State) -> dict[str, Any]:
        """A .pt file's tensors and plain values. No code is run."""
        content = self._intact(name, state)
        with zipfile.ZipFile(io.BytesIO(content)) as archive:  # torch itself checks no checksum.
            # An entry with attributes may pass for a folder, which torch fills with any bytes.
            if archive.testzip() or any(entry.external_attr for entry in archive.infolist()):
                raise ValueError(CHANGED)
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
