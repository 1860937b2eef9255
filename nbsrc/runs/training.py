"""`train`: find a run's folder, and bring it to its last iteration from wherever it stands."""

import sys
import time
import uuid
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import nn

from nbsrc.meta.inner import Overflow
from nbsrc.meta.problem import BaseProblem
from nbsrc.parameters import check
from nbsrc.runs.folder import Folder, checkpoint_name
from nbsrc.runs.progress import Report, reporter
from nbsrc.runs.recipe import Learner, fingerprint, resolve
from nbsrc.runs.run import Run, worker_count

SAVE_EVERY = 20  # Seconds.


class Diverged(ArithmeticError):
    """Training overflowed. `path` holds the run, with its last good checkpoint."""

    def __init__(self, message: str, path: Path) -> None:
        super().__init__(message, path)
        self.path = path

    def __str__(self) -> str:
        return self.args[0]


def checkpoint_iterations(iterations: int, count: int) -> list[int]:
    """`count` evenly spaced iterations, from the untrained start to the end."""
    return sorted({iterations * k // (count - 1) for k in range(count)})


def _as_text(name: Any) -> Any:
    """A task's name as a CSV cell that no spreadsheet takes for a formula."""
    return f"'{name}" if isinstance(name, str) and name.startswith(tuple("=+-@\t\r")) else name


def train(
    problem: str | BaseProblem,
    method: str,
    *,
    preset: str = "quick",
    seed: int = 0,
    out: str | Path = "runs",
    model: nn.Module | None = None,
    name: str | None = None,
    workers: int | None = None,
    device: str = "auto",
    progress: bool | Report = True,
    **settings: Any,
) -> Run:
    """Train `method` on `problem`, in a folder of its own under `out`.

    The preset fills in the settings that are not given, or are None. The same call again returns
    the finished run, or resumes the unfinished one. Your own model or environment is code, which
    cannot be digested, so its run is reused only under a `name`. `workers` share the work and never
    change the numbers. Raises Diverged if training overflows.
    """
    recipe = resolve(problem, method, preset, seed, **settings)
    workers, root = worker_count(workers), Path(check("out", out)).resolve()
    device = check("device", device)
    name = name if name is None else check("name", name)
    learner = recipe.learner(model)
    identity = recipe.identity(learner, name, own_model=model is not None)
    unknowable = name is None and (model is not None or recipe.source.is_code)
    key, title = (
        fingerprint(uuid.uuid4().hex if unknowable else identity),
        f"{method} on {recipe.problem}",
    )
    folder = Folder(root / f"{recipe.problem}-{method}-seed{recipe.seed}-{key}")
    folder.path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.path / "lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        if progress is True:
            print(f"Waiting for the process that is training {folder.path.name}.", file=sys.stderr)
        lock.acquire()
    try:
        if not folder.started:
            folder.create(identity)
        trainer = Trainer(folder, learner)
        if trainer.state["status"] == "unfinished":
            with (
                learner.working(workers, device),
                reporter(progress, title, trainer.iteration) as report,
            ):
                trainer.finish(report)
    finally:
        lock.release()
    if trainer.state["status"] == "diverged":
        raise Diverged(
            f"{title} diverged at {trainer.state['cause']}. Try lower rates. "
            f"The last good checkpoint, of iteration {trainer.state['iteration']}, is in "
            f"{folder.path}",
            folder.path,
        )
    return Run(folder.path, recipe.source, model)


class Trainer:
    """Steps a learner, and keeps its folder able to resume."""

    def __init__(self, folder: Folder, learner: Learner) -> None:
        self.folder, self.learner, self.saved_at = folder, learner, time.monotonic()
        self.rows: list[dict[str, Any]] = []
        self.kept = set(
            checkpoint_iterations(learner.settings.iterations, learner.settings.checkpoints)
        )
        if folder.started:
            self.state = folder.load("state")
            self.iteration, learner.state = self.state["iteration"], self.state["learner"]
        else:
            self.iteration = 0
            self.state = {
                "seconds": 0.0,
                "checkpoints": [],
                "lengths": {"history": 0, "task_weights": 0},
                "task_names": list(learner.task_names),
            }
            self.save()

    def finish(self, report: Report) -> None:
        """Train to the end, or until the numbers overflow."""
        total = self.learner.settings.iterations
        while self.iteration < total:
            try:
                diagnostics = self.learner.step(self.iteration + 1)
            except Overflow as error:
                return self._give_up(f"iteration {self.iteration + 1}: {error}")
            self.iteration += 1
            samples = self.iteration * self.learner.samples_per_iteration
            self.rows.append({"iteration": self.iteration, "samples": samples} | diagnostics)
            if self.iteration in self.kept or time.monotonic() - self.saved_at > SAVE_EVERY:
                self.save()
            try:
                report(self.iteration, total)
            except BaseException:  # Stopped between two steps, so nothing need be lost.
                if self.rows:
                    self.save()
                raise

    def _append(self, table: str, rows: list[dict[str, Any]]) -> None:
        lengths = self.state["lengths"]
        if rows:
            lengths[table] = self.folder.append(table, rows, lengths[table])

    def save(self) -> None:
        """Write the tables and any checkpoint that is due, and then commit them."""
        state, learned, at = self.state, self.learner.state, self.iteration
        self._append("history", self.rows)
        if at in self.kept:
            kept = {"parameters": learned["parameters"], "task_weights": learned["task_weights"]}
            self.folder.save(checkpoint_name(at), kept)
            state["checkpoints"].append(at)
            weights = zip(state["task_names"], kept["task_weights"], strict=False)
            self._append(
                "task_weights",
                [
                    {"iteration": at, "task": _as_text(task), "weight": float(p)}
                    for task, p in weights
                ],
            )
        now = time.monotonic()
        state.update(
            iteration=at,
            status="finished" if at == self.learner.settings.iterations else "unfinished",
            seconds=state["seconds"] + now - self.saved_at,
            learner=learned,
        )
        self.folder.save("state", state)
        self.rows, self.saved_at = [], now

    def _give_up(self, cause: str) -> None:
        """Go back to the last checkpoint that a step succeeded from; keep the history since."""
        good = [at for at in self.state["checkpoints"] if at < self.iteration] or [0]
        learned = self.folder.load(checkpoint_name(good[-1]))
        self.state.update(
            status="diverged", cause=cause, iteration=good[-1], checkpoints=good, learner=learned
        )
        self._append("history", self.rows)
        self.folder.save("state", self.state)
