"""One run of `compare`: tune a method on validation tasks, and only then test it.

The search takes one setting at a time, which needs a tenth of the evaluations of the whole grid.
Each evaluation tries all numbers of updates, since the fewer come free with the most.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from statistics import median_high
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from nbsrc.determinism import generator
from nbsrc.experiments.jobs import scores_of, training_job
from nbsrc.experiments.plan import LAST, Evaluation
from nbsrc.parameters import BadInput
from nbsrc.problems.problem import Problem
from nbsrc.problems.rl import RLProblem
from nbsrc.problems.table import Table
from nbsrc.runs.recipe import Recipe
from nbsrc.runs.run import Run
from nbsrc.runs.training import Diverged
from nbsrc.tensors import Overflow

TWIN = " (uniform)"
# A split's tasks share about this many tasks' worth of episodes, so that more tasks cost no more.
VALIDATION_EFFORT, TEST_EFFORT = 4, 6
WORST_CANDIDATES = 3


@dataclass(frozen=True)
class Entrant:
    """A method, with the candidates for each of its settings. The first of each is the default."""

    recipe: Recipe
    searched: str | None  # The setting that takes a training run for each value, such as lr,
    values: tuple[Any, ...]  # and those values.
    stops: tuple[int, ...]  # Iterations at which it may stop, from the last one down.
    alphas: tuple[float, ...]
    updates: tuple[int, ...]
    budgets: dict[int, int]  # For each number of samples that is reported, its iteration.
    higher_is_better: bool
    is_baseline: bool = False
    episodes_are_given: bool = False
    options: dict[str, Any] = field(default_factory=dict)  # For every evaluation.

    def on(self, problem: Problem, seed: int) -> Self:
        """The same entrant, in one fold and with one seed."""
        return replace(self, recipe=replace(self.recipe, problem=problem, seed=seed))

    def recipe_with(self, value: Any) -> Recipe:
        """The run that has this value of the searched setting."""
        changes = {self.searched: value} if self.searched else {}
        return replace(self.recipe, settings=self.recipe.settings.replace(**changes))


class Pick(NamedTuple):
    """One candidate for each setting."""

    value: Any
    stop: int
    alpha: float
    updates: int


class TestedRun(NamedTuple):
    """A run with its pick, the pick's mean on validation tasks, and its scores on test tasks."""

    path: Path
    pick: Pick
    validation: float
    # samples, task, frequency, before, two independent scores a and b, and worst_a and worst_b.
    tasks: pd.DataFrame


def _common_tasks(entrant: Entrant, split: str) -> dict[str, Any]:
    """`evaluate`'s arguments under which all entrants meet the same tasks, and not too often."""
    problem, s = entrant.recipe.problem, entrant.recipe.settings
    if isinstance(problem, RLProblem):
        if groups := len(problem.tasks(split)):
            return {"episodes": s.episodes or -(-s.tasks // groups)}
        return {"tasks": problem.draw(generator(0, split), s.tasks, split)}
    if entrant.episodes_are_given or (split == "test" and not isinstance(problem, Table)):
        return {}
    count = len(problem.prepared(s, entrant.recipe.seed).tasks(split))
    effort = s.episodes * (TEST_EFFORT if split == "test" else VALIDATION_EFFORT)
    episodes = min(s.episodes, -(-effort // count))
    return {"episodes": episodes} | ({} if split == "test" else {"tasks": min(count, 2 * effort)})


def _frequencies(problem: Problem, split: str, count: int) -> np.ndarray:
    """What each task counts for in a mean: in RL a group by its frequency, and else all alike."""
    if isinstance(problem, RLProblem) and problem.tasks(split):
        return problem.frequencies(split)
    return np.ones(count) / count


class _Contest:
    """An entrant's runs, by their value of the searched setting, and the picks that were tried."""

    def __init__(self, entrant: Entrant, out: Path, device: str) -> None:
        self.entrant, self.out, self.device = entrant, out, device
        self.runs: dict[Any, Run] = {}
        self.failure: Diverged | None = None
        self.tasks = cache(partial(_common_tasks, entrant))
        self.tried: dict[Pick, float] = {}

    def train(self, value: Any, until: int | None = None) -> bool:
        """Bring a run to an iteration, or to its end. One that diverges is dropped."""
        recipe = self.entrant.recipe_with(value)
        try:
            path = training_job(recipe, self.out, self.device, until)
        except Diverged as failure:
            self.failure = self.failure or failure
            self.tried = {pick: mean for pick, mean in self.tried.items() if pick.value != value}
            return False
        self.runs[value] = Run(path, recipe.problem, recipe.model, recipe.method)
        return True

    def scores(self, pick: Pick, split: str, updates: Iterable[int], **more: Any) -> pd.DataFrame:
        """Scores by task (rows) and number of updates (columns)."""
        arguments = {"split": split, "alpha": pick.alpha, "updates": sorted(set(updates))}
        evaluation = Evaluation(
            split, LAST, arguments | self.tasks(split) | self.entrant.options | more
        )
        rows = scores_of(self.runs[pick.value], evaluation, pick.stop, self.device)
        if rows.empty and split == "validation":  # AUC is undefined for all of its tasks.
            return self.scores(pick, "train", updates)
        table = rows.pivot(index="task", columns="updates", values="score")
        return table.reindex(
            pd.Index(rows["task"].unique(), name="task"), columns=arguments["updates"]
        )

    def attempt(self, value: Any, stop: int, alpha: float) -> None:
        """Note the mean on validation tasks, after each number of updates."""
        try:
            table = self.scores(Pick(value, stop, alpha, 0), "validation", self.entrant.updates)
        except Overflow:  # A rate that overflows is simply not the best.
            return
        if table.empty:
            raise BadInput("AUC needs both classes within a task, which too few tasks have.")
        means = _frequencies(self.entrant.recipe.problem, "validation", len(table)) @ table
        self.tried |= {Pick(value, stop, alpha, k): mean for k, mean in means.items()}

    def best(self, picks: Iterable[Pick]) -> Pick:
        """Of equally good picks, the first that was tried."""
        if not (picks := list(picks)):
            raise self.failure or Overflow(
                "adapting overflowed on the validation tasks at every rate"
            )
        return (max if self.entrant.higher_is_better else min)(picks, key=self.tried.__getitem__)

    def tune(self) -> Pick:
        """Search the rate of adaptation, then the setting that needs training, then the stop.

        Rival values of that setting train for half the budget, and only the best one goes on.
        """
        entrant, alphas = self.entrant, self.entrant.alphas
        last = entrant.stops[0]
        halfway = last // 2 or last if len(entrant.values) > 1 else last
        for value in entrant.values:
            for alpha in alphas if self.train(value, halfway) else ():
                self.attempt(value, halfway, alpha)
            if adapting := [pick for pick in self.tried if pick.updates]:
                alphas = (self.best(adapting).alpha,)
        while not self.train(value := self.best(self.tried).value):
            pass
        for stop in [stop for stop in entrant.stops if stop != halfway]:
            self.attempt(value, stop, alphas[0])
        return self.best(p for p in self.tried if p.value == value and p.stop in entrant.stops)

    def test(self, final: Pick, samples: int) -> pd.DataFrame:
        """The scores of the run's best pick within a budget."""
        most, recipe = self.entrant.budgets[samples], self.entrant.recipe
        within = [pick for pick in self.tried if pick.value == final.value and pick.stop <= most]
        pick = final
        if final.stop > most:
            pick = self.best(within) if within else final._replace(stop=most)
        a = self.scores(pick, "test", [0, pick.updates])
        b = self.scores(pick, "test", [0, pick.updates], seed=recipe.seed ^ 2**31)
        tasks = pd.DataFrame({"a": a[pick.updates], "b": b[pick.updates]}).dropna()
        tasks = tasks.loc[[task for task in a.index if task in tasks.index]]
        frequency = _frequencies(recipe.problem, "test", len(tasks))
        tasks = tasks.join(self._worst_candidates(pick, tasks).add_prefix("worst_"))
        before = (a[0] + b[0]) / 2
        return tasks.assign(before=before, frequency=frequency, samples=samples).reset_index()

    def _worst_candidates(self, pick: Pick, tasks: pd.DataFrame) -> pd.DataFrame:
        """The two scores by which the worst task is picked and scored.

        Where a table's many tasks had few episodes each, one unlucky episode could pass for the
        worst task. So the few worst are scored afresh, in full, and the others count as their
        better score.
        """
        recipe, sign = self.entrant.recipe, 1 if self.entrant.higher_is_better else -1
        full = recipe.settings.episodes
        if (
            not isinstance(recipe.problem, Table)
            or self.tasks("test").get("episodes", full) == full
        ):
            return tasks
        better = sign * (sign * tasks).max(axis=1)
        few = (sign * tasks.sum(axis=1)).sort_values().index[:WORST_CANDIDATES].tolist()
        found = pd.DataFrame({"a": better, "b": better})
        for k, half in enumerate("ab" if few else "", 1):
            how = {"tasks": few, "episodes": full, "seed": recipe.seed ^ k * 2**29}
            found.update(
                self.scores(pick, "test", [pick.updates], **how)[pick.updates].rename(half)
            )
        return found


def tune_and_test(entrant: Entrant, out: Path, device: str) -> TestedRun:
    """Train an entrant's runs, pick its settings, and test it. Raises Diverged."""
    contest, recipe = _Contest(entrant, out, device), entrant.recipe
    try:
        pick = contest.tune()
        tasks = pd.concat([contest.test(pick, samples) for samples in entrant.budgets])
    except Overflow as error:
        path = next(iter(contest.runs.values())).path
        raise Diverged(f"{recipe.method.name} with seed {recipe.seed}: {error}", path) from None
    return TestedRun(contest.runs[pick.value].path, pick, contest.tried[pick], tasks)


def usual_pick(entrant: Entrant, runs: Iterable[TestedRun]) -> Pick:
    """Each setting's median over several runs' picks."""
    values, *others = zip(*(run.pick for run in runs), strict=True)
    # A baseline lists its choices from the simplest model up.
    choices = getattr(entrant.recipe.method.outer, "choices", ()) or sorted(entrant.values)
    choices = choices if len(entrant.values) > 1 else entrant.values
    return Pick(choices[median_high(map(choices.index, values))], *map(median_high, others))
