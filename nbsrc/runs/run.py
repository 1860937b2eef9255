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

from nbsrc.baselines.models import estimator_method, estimator_text, is_estimator
from nbsrc.code_digest import digest_if_readable
from nbsrc.learners.learner import Learner
from nbsrc.machine import cores
from nbsrc.methods.inner_step import gradient_step
from nbsrc.methods.method import Method
from nbsrc.parameters import BadInput, check, check_all
from nbsrc.problems.catalog import PROBLEMS
from nbsrc.problems.metrics import find_metric
from nbsrc.problems.problem import Problem, choose_tasks
from nbsrc.problems.supervised import SupervisedProblem
from nbsrc.problems.table import Table
from nbsrc.runs.folder import Folder
from nbsrc.runs.progress import Report, reporter
from nbsrc.runs.recipe import BUILT_IN, Recipe, outline
from nbsrc.settings import Settings, unrecorded
from nbsrc.tensors import Overflow, Params


class Run:
    """A run as it stood when it was opened. Nothing here writes to its folder."""

    def __init__(
        self,
        path: Path,
        problem: Problem | None = None,
        model: nn.Module | None = None,
        method: Any = None,
    ) -> None:
        self.path, self._folder = path, Folder(path)
        self._problem, self._model = problem, model
        self._method = estimator_method(method) if is_estimator(method) else method
        self.record, self._state = self._folder.open()
        self.problem: str = self.record["problem"]
        self.tuned: dict[str, Any] = self.record.get("tuned", {})  # What `compare` picked.
        self.method: str = self.tuned.get("label", self.record["method"])
        self.seed: int = self.record["seed"]
        self.settings: dict[str, Any] = self.record["settings"]
        self.status: str = self._state["status"]  # finished, unfinished or diverged
        self.seconds: float = self._state["seconds"]
        self.checkpoints: list[int] = self._state["checkpoints"]
        self.parameters: Params = self._state["learner"]["parameters"]
        self.parameters = self._at(self.tuned.get("checkpoint"))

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
        trained = {kind: _plain_names(part) for kind, part in (self.record["model"] or {}).items()}
        if self._model is not None and (given := outline(learner)) != trained:
            raise BadInput(f"model has the tensors {given}, but this run {trained}.")
        return learner

    def _given_problem(self) -> Problem:
        """With the split that the run had, if the user fixed none."""
        own, splits = self.record["own_problem"], self.record.get("splits")
        if self._problem is None and "table" in self.record:
            return Table.without_rows(self.record["table"], self.record["splits"])
        problem = PROBLEMS.get(self.problem) if self._problem is None and not own else self._problem
        if not isinstance(problem, Problem) or problem.name != self.problem:
            how = f"your {self.problem} as problem=" if own else "no problem="
            raise BadInput(f"This run trained on {self.problem}: pass load {how}.")
        if not splits or set(problem.unsplit_tasks()) != set().union(*splits.values()):
            return problem
        same = all(list(problem.tasks(split)) == names for split, names in splits.items())
        return problem if same else problem.resplit(splits)

    def _given_method(self) -> Method:
        """Evaluating needs only how the method adapts, so the user's is needed only for that."""
        given, adapts, name = self._method, self.record["adapts"], self.record["method"]
        if given is None and adapts != "own":
            return BUILT_IN.get(name, Method(name, adapt=gradient_step if adapts else None))
        if not isinstance(given, Method) or given.name != name:
            raise BadInput(f"This run trained your method {name}: pass it to load as method=.")
        if (stored := self.record["code"].get("estimator")) != estimator_text(given):
            raise BadInput(f"This run fitted {stored}, not {estimator_text(given)}.")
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

    def _adaptation(self, updates: Any, alpha: float | None, guard: bool | None) -> dict[str, Any]:
        """How to adapt: as given, or else as tuned, or else as trained."""
        how = {"updates": self.settings.get("inner_steps", 1), "alpha": self.settings["alpha"]}
        if isinstance(problem := self.learner.problem, SupervisedProblem):
            how["guard"] = problem.guard and self.record["format"] > 1
        tuned = {k: v for k, v in self.tuned.items() if k in ("updates", "alpha", "guard", "head")}
        given = {"updates": updates, "alpha": alpha, "guard": guard}
        return how | tuned | check_all({k: v for k, v in given.items() if v is not None}, how)

    def evaluate(
        self,
        split: str = "test",
        updates: int | Iterable[int] | None = None,
        *,
        tasks: int | Iterable[Any] | None = None,
        checkpoint: int | None = None,
        alpha: float | None = None,
        seed: int | None = None,
        metric: str | None = None,
        guard: bool | None = None,
        workers: int | None = None,
        device: str = "auto",
        progress: bool | Report = True,
        **options: Any,
    ) -> pd.DataFrame:
        """Score tasks before and after they adapt.

        Args:
            split: "train", "validation" or "test".
            updates: Tasks are scored after 0 to this many steps, or after each number in a list.
                Like `alpha`, it defaults to the run's own.
            tasks: A number of tasks, or a list of them.
            checkpoint: One of `self.checkpoints`. 0 is the untrained start.
            seed: Runs meet the same tasks and episodes under one seed. It defaults to their own.
            metric: For a supervised problem, another measure than its own, as in `compare`.
            guard: Whether a step that raises the support's loss is shortened. For a table it is.
            **options: `episodes`, the fresh attempts that a task's score averages, and in RL
                `optimizer`, which is "sgd", "adam" or "carried-adam".

        Returns:
            A row of task, updates and score for each pair.

        Example:
            >>> run.evaluate(updates=5).groupby("updates")["score"].mean()
        """
        if tasks is not None:
            tasks = _listed("tasks", tasks) if _is_list(tasks) else check("tasks", tasks)
        if self.tuned.get("held_out") and check("split", split) != "train":
            options |= {"checkpoint": checkpoint, "alpha": alpha, "seed": seed, "metric": metric}
            options |= {"guard": guard, "workers": workers, "device": device, "progress": progress}
            updates = self.tuned["updates"] if updates is None else updates
            parts = [
                run.evaluate(split, updates, tasks=own, **options)
                for run, own in self._folds(split, tasks)
            ]
            return pd.concat(parts, ignore_index=True)
        problem = self.learner.problem
        known = [*problem.evaluation_options, *["head"] * ("images" in problem.traits)]
        options = self._adaptation(None, alpha, guard) | check_all(options, dict.fromkeys(known))
        counts = options["updates"] if updates is None else updates
        if _is_list(counts):
            options["updates"] = sorted({check("updates", k) for k in _listed("updates", counts)})
        else:
            options["updates"] = list(range(check("updates", counts) + 1))
        if metric := metric or self.tuned.get("metric"):
            options["metric"] = find_metric(metric, problem)
        options |= {"split": check("split", split), "tasks": tasks}
        params, learner = _plain_names(self._at(checkpoint)), copy.copy(self.learner)
        learner.seed = self.seed if seed is None else check("seed", seed)
        with (
            learner.working(worker_count(workers), check("device", device)),
            learner.seeded_adaptation(0),
            reporter(progress, "Evaluating") as report,
        ):
            scores = learner.evaluate(params, report, **options)
        if faulty := scores["task"][~np.isfinite(scores["score"].astype(float))].unique().tolist():
            raise Overflow(
                f"Adapting at alpha={options['alpha']:g} overflowed on the {split} tasks "
                f"{faulty[:10]}. Lower it, or look there for values far beyond the training tasks'."
            )
        return scores

    def _folds(self, split: str, tasks: Any) -> list[tuple["Run", list[Any]]]:
        """The runs that `compare` tested before it fitted this one, each with its share of `tasks`.

        They lie beside it.
        """
        paths = [self.path.with_name(name) for name in self.tuned["held_out"]]
        if missing := [path for path in paths if not path.exists()]:
            raise BadInput(
                f"This run was fitted on all tasks, so its test scores come from {missing[0]}, "
                "which is missing."
            )
        names = self.record["splits"]["train"]
        chosen = {names[k] for k in choose_tasks(names, tasks, split)}
        runs = [Run(path, self._problem, self._model, self._method) for path in paths]
        shares = [[name for name in run.record["splits"][split] if name in chosen] for run in runs]
        return [(run, own) for run, own in zip(runs, shares, strict=True) if own]

    def adapt(
        self,
        examples_or_task: Any,
        updates: int | None = None,
        *,
        checkpoint: int | None = None,
        alpha: float | None = None,
        guard: bool | None = None,
    ) -> Any:
        """Adapt to one new task. The other arguments are as in `evaluate`.

        Returns:
            A model with `predict(x)`, for classes `predict_proba(x)`, and for a table
            `export(path)`. In RL, a policy with `act(observation)`.

        Example:
            >>> run.adapt(labelled_rows).predict(other_rows)
        """
        params, how = _plain_names(self._at(checkpoint)), self._adaptation(updates, alpha, guard)
        with self.learner.working(1, "cpu"), self.learner.seeded_adaptation(0):
            return self.learner.adapt(params, examples_or_task, **how)


def _plain_names(tensors: dict[str, Any]) -> dict[str, Any]:
    """Format 1 stored a compiled model's tensors under the names that torch.compile gave them."""
    return {name.replace("_orig_mod.", ""): value for name, value in tensors.items()}


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _listed(name: str, values: Any) -> list[Any]:
    if not (listed := list(values)):
        raise BadInput(f"{name} must be a number of {name} or a list of them, not an empty list.")
    return listed


def worker_count(workers: int | None) -> int:
    """The number given, or every core."""
    return cores() if workers is None else check("workers", workers)


def load(
    path: str | Path,
    *,
    problem: Problem | None = None,
    model: nn.Module | None = None,
    method: Any = None,
) -> Run:
    """Open a stored run, finished or not, of any release. No code is run from its files.

    Its history, settings and parameters need nothing more. To evaluate or adapt, it needs whichever
    of these were your own. A table's run adapts and predicts without its table.

    Args:
        path: The run's folder, `run.path`.
        problem: Your table, images, environments or other problem.
        model: Your `nn.Module`.
        method: Your `Method`, if it has its own way to adapt, or your scikit-learn estimator.

    Raises:
        BadInput: If a file is damaged. Each is checked when it is first read.

    Example:
        >>> nbsrc.load(run.path).evaluate(updates=1)
    """
    return Run(Path(path).expanduser().resolve(), problem, model, method)
