"""`train`: find a run's folder, and bring it to its last iteration from wherever it stands."""

import io
import pickle
import sys
import textwrap
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import nn

from nbsrc.files import as_text
from nbsrc.learners.learner import Learner
from nbsrc.methods.method import Method
from nbsrc.parameters import BadInput, check
from nbsrc.problems.problem import Problem
from nbsrc.runs.folder import Folder, checkpoint_iterations
from nbsrc.runs.progress import Report, reporter
from nbsrc.runs.recipe import Recipe, resolve, run_name
from nbsrc.runs.run import Run, worker_count
from nbsrc.settings import SETTINGS
from nbsrc.tensors import Overflow

SAVE_EVERY = 20  # Seconds.


class Diverged(ArithmeticError):
    """Training overflowed. `path` holds the run, with its last good checkpoint."""

    def __init__(self, message: str, path: Path) -> None:
        super().__init__(message, path)
        self.path = path

    def __str__(self) -> str:
        return self.args[0]


def train(
    problem: str | Problem,
    method: str | Method,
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
    """Train a method on a problem, in a folder of its own under `out`.

    The same call again returns the finished run, or resumes the unfinished one. A change to the
    settings, the data or the code, ours or yours, starts a new one.

    Args:
        problem: A built-in problem's name, or your own, such as a `Table` or an `EnvFamily`.
        method: A built-in method's name, such as "maml" or "promp", or a `Method`.
        preset: "smoke", "quick", "study" or "paper". It fills in the settings that are not given.
        seed: Decides every random number.
        out: The folder that holds runs.
        model: Your own `nn.Module`, for a supervised problem. It is copied.
        name: A label. Runs with different names are kept apart.
        workers: Threads or processes, by default one for each core. They never change the numbers.
        device: "auto", "cpu" or "cuda".
        progress: Whether to show a bar, or a function `(done, total)`, which may raise to stop.
            It is also called twice a second while another process is training the same run.
        **settings: Any of those below, or the method's own. None stands for the default.

    Returns:
        The run, with `history`, `parameters`, `evaluate` and `adapt`.

    Raises:
        BadInput: If an argument is wrong.
        Diverged: If training overflows.

    Example:
        >>> run = nbsrc.train("sinusoid", "tr-maml", N=10)
        >>> run.evaluate(updates=1)

    Settings:
    """
    recipe = resolve(problem, method, preset, seed, model=model, name=name, **settings)
    root = Path(check("out", out)).resolve()
    path = complete(recipe, root, worker_count(workers), check("device", device), progress)
    return Run(path, recipe.problem, model, recipe.method)


train.__doc__ = (train.__doc__ or "").rstrip() + "".join(
    "\n"
    + textwrap.fill(
        f"{name}: {setting.meaning}.", 96, initial_indent=" " * 8, subsequent_indent=" " * 12
    )
    for name, setting in SETTINGS.items()
)


def complete(
    recipe: Recipe,
    out: Path,
    workers: int,
    device: str,
    progress: bool | Report = False,
    until: int | None = None,
) -> Path:
    """Train to the end or to the checkpoint `until`, and return the folder. Raises Diverged."""
    learner, problem, method = recipe.learner(), recipe.problem.name, recipe.method.name
    identity, title = recipe.identity(learner), f"{method} on {problem}"
    folder = Folder(out / run_name(identity))
    state: dict[str, Any] = (
        folder.open()[1] if folder.started else {"status": "unfinished", "iteration": 0}
    )
    if until is not None and until in state.get("checkpoints", []):
        return folder.path
    if state["status"] == "unfinished":  # Any other run needs no lock, so it may be read-only.
        with folder.locked(_waiting(folder, progress, state["iteration"], recipe)):
            trainer = Trainer(folder, learner, identity)
            if (state := trainer.state)["status"] == "unfinished":
                with (
                    learner.working(workers, device),
                    reporter(progress, title, trainer.iteration) as report,
                ):
                    trainer.finish(report, until)
    if state["status"] == "diverged":
        raise Diverged(
            f"{title} diverged at {state['cause']}. Try lower rates. "
            f"The last good checkpoint, of iteration {state['iteration']}, is in {folder.path}",
            folder.path,
        )
    return folder.path


def _waiting(
    folder: Folder, progress: bool | Report, done: int, recipe: Recipe
) -> Callable[[], None]:
    """What to do again and again while another process trains the run: report, or say so once."""
    if callable(progress):
        return partial(progress, done, recipe.settings.iterations)
    text = f"Waiting for the process that is training {folder.path.name}."
    return cache(lambda: print(text, file=sys.stderr) if progress else None)


def _check_memory(method: str, state: dict[str, Any]) -> None:
    """Refuse to store what could not be read back, since a stored run may run no code."""
    try:
        torch.save(state, buffer := io.BytesIO())
        torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise BadInput(
            f"{method} put something in batch.memory that cannot be stored. It takes tensors, "
            "Python's own numbers and text, and lists or dicts of those."
        ) from error


class Trainer:
    """Steps a learner, and keeps its folder able to resume."""

    def __init__(self, folder: Folder, learner: Learner, identity: dict[str, Any]) -> None:
        self.folder, self.learner, self.saved_at = folder, learner, time.monotonic()
        self.rows: list[dict[str, Any]] = []
        self.kept = set(
            checkpoint_iterations(learner.settings.iterations, learner.settings.checkpoints)
        )
        if folder.started:
            _, self.state = folder.open()
            folder.check(self.state)  # Before any time is spent on a run that cannot be read.
            self.iteration, learner.state = self.state["iteration"], self.state["learner"]
        else:
            self.iteration, self.state = 0, folder.create(identity)
            self.state |= {"seconds": 0.0, "task_names": list(learner.task_names)}
            self.save()

    def finish(self, report: Report, until: int | None = None) -> None:
        """Train to the end or to the checkpoint `until`, unless the numbers overflow."""
        total = self.learner.settings.iterations if until is None else until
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
        if not rows:
            return
        frame = pd.DataFrame(rows)
        columns = self.state.setdefault("columns", {}).setdefault(table, list(rows[0]))
        if late := [name for name in frame if name not in columns]:
            raise BadInput(f"The diagnostics {late} must be recorded in the first iteration too.")
        self.folder.append(table, frame.reindex(columns=columns), self.state)

    def save(self) -> None:
        """Write the tables and any checkpoint that is due, and then commit them."""
        state, learned, at = self.state, self.learner.state, self.iteration
        if self.learner.own_parts:
            _check_memory(self.learner.method.name, learned)
        self._append("history", self.rows)
        if at in self.kept:
            kept = {"parameters": learned["parameters"], "task_weights": learned["task_weights"]}
            self.folder.save_checkpoint(at, kept, state)
            weights = zip(state["task_names"], kept["task_weights"], strict=False)
            self._append(
                "task_weights",
                [
                    {"iteration": at, "task": as_text(task), "weight": float(p)}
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
        self.folder.commit(state)
        self.rows, self.saved_at = [], now

    def _give_up(self, cause: str) -> None:
        """Go back to the last checkpoint that a step succeeded from; keep the history since."""
        good = [at for at in self.state["checkpoints"] if at < self.iteration] or [0]
        learned = self.folder.checkpoint(good[-1], self.state)
        self.state.update(
            status="diverged", cause=cause, iteration=good[-1], checkpoints=good, learner=learned
        )
        self._append("history", self.rows)
        self.folder.commit(self.state)
