"""A stored run: its tables, its parameters, and what can be done with them."""

import copy
import warnings
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from nbsrc.code_digest import digest_if_readable
from nbsrc.learners.learner import Learner
from nbsrc.machine import cores
from nbsrc.methods.inner_step import gradient_step
from nbsrc.methods.method import METHODS, Method
from nbsrc.parameters import BadInput, check, check_all
from nbsrc.problems.catalog import PROBLEMS
from nbsrc.problems.problem import Problem
from nbsrc.runs.folder import Folder
from nbsrc.runs.progress import Report, reporter
from nbsrc.runs.recipe import Recipe, outline
from nbsrc.settings import Settings, unrecorded
from nbsrc.tensors import Overflow, Params


class Run:
    """A run as it stood when it was opened. Nothing here writes to its folder."""

    def __init__(
        self,
        path: Path,
        problem: Problem | None = None,
        model: nn.Module | None = None,
        method: Method | None = None,
    ) -> None:
        self.path, self._folder = path, Folder(path)
        self._problem, self._model, self._method = problem, model, method
        self.record, self._state = self._folder.open()
        self.problem: str = self.record["problem"]
        self.method: str = self.record["method"]
        self.seed: int = self.record["seed"]
        self.settings: dict[str, Any] = self.record["settings"]
        self.status: str = self._state["status"]  # finished, unfinished or diverged
        self.seconds: float = self._state["seconds"]
        self.checkpoints: list[int] = self._state["checkpoints"]
        self.parameters: Params = self._state["learner"]["parameters"]

    def __repr__(self) -> str:
        return f"<Run {self.path.name}: {self.status} at iteration {self._state['iteration']}>"

    @cached_property
    def history(self) -> pd.DataFrame:
        """A row for each iteration: iteration, samples, before, after, then diagnostics."""
        history = self._folder.history(self._state)
        if "success" in history and history["success"].isna().all():  # No environment told of it.
            return history.drop(columns="success")
        return history.fillna({"success": 0.0})

    @cached_property
    def weight_history(self) -> pd.DataFrame:
        """The task weights at each checkpoint: iteration, task, weight."""
        self._folder.check_table("task_weights", self._state)
        names, frames = self._state["task_names"], []
        for iteration in self.checkpoints if names else []:
            weights = self._folder.checkpoint(iteration, self._state)["task_weights"].numpy()
            frames.append(pd.DataFrame({"iteration": iteration, "task": names, "weight": weights}))
        empty = pd.DataFrame(columns=["iteration", "task", "weight"])
        return pd.concat(frames or [empty], ignore_index=True)

    @property
    def task_weights(self) -> pd.Series | None:
        """The latest p by task, or None where the tasks fall into no groups."""
        if not (names := self._state["task_names"]):
            return None
        weights = self._state["learner"]["task_weights"].numpy()
        return pd.Series(weights, pd.Index(names, name="task"), name="weight")

    @cached_property
    def learner(self) -> Learner:
        """The problem and method that made this run, rebuilt from its record."""
        if (self.record["model"] is None) != (self._model is None):
            needs = (
                "your own model: pass it to load as model="
                if self._model is None
                else "the built-in model: pass no model="
            )
            raise BadInput(f"This run trained {needs}.")
        problem, method = self._given_problem(), self._given_method()
        traits = problem.traits | method.traits(rl="rl" in problem.traits)
        format1 = {"format1": self.record["format"] == 1}
        settings = Settings(unrecorded(traits) | self.settings | format1)
        learner = Recipe(problem, method, self.seed, settings, self._model).learner()
        if self._problem and learner.problem.digest() != self.record["data"]:
            raise BadInput(f"problem differs from the {self.problem} that this run trained on.")
        if self._model is not None and (given := outline(learner)) != self.record["model"]:
            raise BadInput(f"model has the tensors {given}, but this run {self.record['model']}.")
        return learner

    def _given_problem(self) -> Problem:
        own = self.record["own_problem"]
        problem = PROBLEMS.get(self.problem) if self._problem is None and not own else self._problem
        if not isinstance(problem, Problem) or problem.name != self.problem:
            how = f"your {self.problem} as problem=" if own else "no problem="
            raise BadInput(f"This run trained on {self.problem}: pass load {how}.")
        return problem

    def _given_method(self) -> Method:
        """Evaluating needs only how the method adapts, so the user's is needed only for that."""
        given, adapts = self._method, self.record["adapts"]
        if given is None and adapts != "own":
            stand_in = Method(self.method, adapt=gradient_step if adapts else None)
            return METHODS.get(self.method, stand_in)
        if not isinstance(given, Method) or given.name != self.method:
            raise BadInput(
                f"This run trained your method {self.method}: pass it to load as method=."
            )
        if self.record["code"].get("adapt") not in (None, digest_if_readable(given.adapt)):
            warnings.warn(
                f"The adapt of {given.name} has changed since this run trained.", stacklevel=4
            )
        return given

    def _at(self, checkpoint: int | None) -> Params:
        if checkpoint is None:
            return self.parameters
        if isinstance(checkpoint, bool) or checkpoint not in self.checkpoints:
            raise BadInput(
                f"checkpoint must be one of the iterations {self.checkpoints}, not {checkpoint!r}."
            )
        return self._folder.checkpoint(int(checkpoint), self._state)["parameters"]

    def _adaptation(self, updates: int | None, alpha: float | None) -> dict[str, Any]:
        rate = self.record.get("tuned_alpha", self.settings["alpha"])
        trained = {"updates": self.settings.get("inner_steps", 1), "alpha": rate}
        return trained | check_all({"updates": updates, "alpha": alpha}, trained)

    def evaluate(
        self,
        split: str = "test",
        updates: int | None = None,
        *,
        tasks: int | Iterable[Any] | None = None,
        checkpoint: int | None = None,
        alpha: float | None = None,
        seed: int | None = None,
        workers: int | None = None,
        device: str = "auto",
        progress: bool | Report = True,
        **options: Any,
    ) -> pd.DataFrame:
        """Score tasks after 0 to `updates` adaptation steps: a row of task, updates, score each.

        `tasks` is a number of tasks or a list of them. `checkpoint` is one of `self.checkpoints`;
        0 is the untrained start. `updates` and `alpha` default to the run's own. Options are
        `episodes`, the fresh attempts that a task's score averages, and in RL `optimizer="adam"`.
        Runs meet the same tasks and episodes under one `seed`, which defaults to their own.
        """
        options = check_all(options, dict.fromkeys(self.learner.problem.evaluation_options))
        if isinstance(tasks, Iterable) and not isinstance(tasks, str):
            if not (tasks := list(tasks)):
                raise BadInput(
                    "tasks must be a number of tasks or a list of them, not an empty list."
                )
        elif tasks is not None:
            tasks = check("tasks", tasks)
        options |= {"split": check("split", split), "tasks": tasks} | self._adaptation(
            updates, alpha
        )
        params, learner = self._at(checkpoint), copy.copy(self.learner)
        learner.seed = self.seed if seed is None else check("seed", seed)
        with (
            learner.working(worker_count(workers), check("device", device)),
            learner.seeded_adaptation(0),
            reporter(progress, "Evaluating") as report,
        ):
            scores = learner.evaluate(params, report, **options)
        if faulty := scores["task"][~np.isfinite(scores["score"])].unique().tolist():
            raise Overflow(
                f"Adapting at alpha={options['alpha']:g} overflowed on the {split} tasks "
                f"{faulty[:10]}. Lower it, or look there for values far beyond the training tasks'."
            )
        return scores

    def adapt(
        self,
        examples_or_task: Any,
        updates: int | None = None,
        *,
        checkpoint: int | None = None,
        alpha: float | None = None,
    ) -> Any:
        """Adapt to one new task. The result has `.predict(x)`, or in RL `.act(observation)`."""
        params, how = self._at(checkpoint), self._adaptation(updates, alpha)
        with self.learner.working(1, "cpu"), self.learner.seeded_adaptation(0):
            return self.learner.adapt(params, examples_or_task, **how)


def worker_count(workers: int | None) -> int:
    """The number given, or every core."""
    return cores() if workers is None else check("workers", workers)


def load(
    path: str | Path,
    *,
    problem: Problem | None = None,
    model: nn.Module | None = None,
    method: Method | None = None,
) -> Run:
    """Open a stored run, finished or not, of any release. No code is run from its files.

    Its history, settings and parameters need nothing more. To evaluate or adapt, it needs whichever
    of these were your own.

    Args:
        path: The run's folder, `run.path`.
        problem: Your table, images, environments or other problem.
        model: Your `nn.Module`.
        method: Your `Method`, if it has its own way to adapt.

    Raises:
        BadInput: If a file is damaged. Each is checked when it is first read.

    Example:
        >>> nbsrc.load(run.path).evaluate(updates=1)
    """
    return Run(Path(path).expanduser().resolve(), problem, model, method)
