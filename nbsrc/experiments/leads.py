"""By how much one method leads another, with intervals that cover tasks as well as seeds.

The scores form a table of *rounds* by tasks. In a round every task is tested once: by one run, or
by one run for each fold. Every run has a seed of its own, which all methods share.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from nbsrc.experiments.statistics import CONFIDENCE, Interval, mean_interval, worst_score

RESAMPLES = 400
_COLUMNS = ("a", "b", "worst_a", "worst_b", "seed", "frequency")


class UncertainMean(NamedTuple):
    """A mean, and the parts of its 95% margin that more tasks, and more seeds, would shrink.

    Each part is a standard error times Student's quantile for its own degrees of freedom, and they
    add in squares. A part that cannot be told, as from one seed, is NaN.
    """

    mean: float
    from_tasks: float
    from_seeds: float
    task_error: float = 0  # The standard error that is due to the choice of tasks,
    luck_error: float = 0  # and the one that only more seeds would shrink.

    @property
    def margin(self) -> float:
        """Half the interval's width."""
        return math.hypot(self.from_tasks, self.from_seeds)

    def interval(self) -> Interval:
        """The 95% interval."""
        return Interval(self.mean, self.mean - self.margin, self.mean + self.margin)


def _margin(values: np.ndarray) -> float:
    """Half the width of Student's interval for the mean of independent values."""
    mean, _, high = mean_interval(values)
    return high - mean


def _error(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else math.nan


def over_seeds(values: np.ndarray) -> UncertainMean:
    """The mean of one independent value for each seed."""
    return UncertainMean(mean_interval(values).estimate, 0, _margin(values), 0, _error(values))


def over_tasks_and_seeds(values: np.ndarray, seeds: np.ndarray) -> UncertainMean:
    """The mean of values[round, task], where `seeds` says which run gave each.

    A run's luck is shared by all the tasks that it is tested on, so it does not average out over
    them. So there are two margins: from the spread of the tasks' means, and of the runs' means.
    Where runs share tasks, they add. In one round of folds they share none. The runs' spread then
    includes that of the tasks, but rests on few values, so the wider margin holds.
    """
    if values.shape[1] < 2:
        return over_seeds(values[:, 0])
    run = np.unique(seeds.ravel(), return_inverse=True)[1]
    run_means = np.bincount(run, values.ravel()) / np.bincount(run)
    from_tasks, from_runs = _margin(values.mean(0)), _margin(run_means)
    if len(values) == 1 < len(run_means):
        from_runs = math.sqrt(max(from_runs**2 - from_tasks**2, 0))
    task_error, luck_error = _error(values.mean(0)), _error(run_means)
    if len(run_means) > len(values):  # Folds differ by their tasks too. 2.4 allows for chance.
        luck_error = math.sqrt(max(luck_error**2 - 2.4 * task_error**2 / len(values), 0))
    return UncertainMean(float(values.mean()), from_tasks, from_runs, task_error, luck_error)


@dataclass(frozen=True)
class Standings:
    """The methods' scores at one budget.

    `rows` has method, round, seed, task, frequency, two independent scores a and b, and two more,
    worst_a and worst_b, that serve to find the worst task. If
    `tasks_are_a_sample`, they stand for others like them. Else they are all that there is to know.
    """

    rows: pd.DataFrame
    higher_is_better: bool
    tasks_are_a_sample: bool

    @cached_property
    def methods(self) -> list[str]:
        """In the order of their entry."""
        return list(self.rows["method"].unique())

    @cached_property
    def tasks(self) -> pd.Index:
        """The test tasks."""
        return pd.Index(self.rows["task"].unique())

    @cached_property
    def _tables(self) -> dict[str, dict[str, np.ndarray]]:
        """Each method's columns as [round, task]. A round that diverged is NaN."""
        tables, shape = {}, (self.rows["round"].max() + 1, len(self.tasks))
        for method, own in self.rows.groupby("method", sort=False):
            tables[method] = {name: np.full(shape, np.nan) for name in _COLUMNS}
            for name, table in tables[method].items():
                table[own["round"], self.tasks.get_indexer(own["task"])] = own[name]
        return tables

    @property
    def sign(self) -> int:
        """Turns a score into something of which more is better."""
        return 1 if self.higher_is_better else -1

    def scores(self, method: str) -> np.ndarray:
        """As [round, task]."""
        return (self._tables[method]["a"] + self._tables[method]["b"]) / 2

    def _mean_of(self, values: np.ndarray, method: str) -> UncertainMean:
        """Over the rounds that are whole."""
        whole, table = ~np.isnan(values).any(1), self._tables[method]
        if self.tasks_are_a_sample and whole.any():
            return over_tasks_and_seeds(values[whole], table["seed"][whole])
        return over_seeds((values * table["frequency"])[whole].sum(1))

    def mean(self, method: str) -> UncertainMean:
        """A method's mean score."""
        return self._mean_of(self.scores(method), method)

    def leads_by_task(self, method: str, other: str) -> np.ndarray:
        """How much better `method` does than `other`, as [round, task]."""
        return self.sign * (self.scores(method) - self.scores(other))

    def lead(self, method: str, other: str) -> UncertainMean:
        """The mean of that. It depends on these two methods alone."""
        return self._mean_of(self.leads_by_task(method, other), method)

    def worst(self, method: str, other: str | None = None) -> UncertainMean:
        """The score of a method's worst task, or how much better that is than the other's worst.

        For a sample of tasks, its variance comes from resampling the tasks and the rounds.
        """

        def by_round(tasks: np.ndarray) -> np.ndarray:
            found = []
            for name in [method] if other is None else [method, other]:
                a, b = (self._tables[name][f"worst_{half}"][:, tasks] for half in "ab")
                worst = worst_score(a, b, self.higher_is_better)
                found.append(worst + 0 * (a + b).sum(-1))  # NaN stays NaN.
            return found[0] if other is None else self.sign * (found[0] - found[1])

        count, values = len(self.tasks), by_round(np.arange(len(self.tasks)))
        whole = ~np.isnan(values)
        seeds = over_seeds(values[whole])
        if not self.tasks_are_a_sample or count < 2 or not whole.any():
            return seeds
        resampled = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
        error = by_round(resampled)[whole].mean(0).std()
        from_tasks = float(error * special.stdtrit(count - 1, (1 + CONFIDENCE) / 2))
        in_folds = self.rows["seed"].nunique() > len(values)  # Then resampling mixes the seeds too.
        return UncertainMean(
            seeds.mean, from_tasks, 0 if in_folds and whole.sum() < 2 else seeds.margin
        )

    def worst_task(self, method: str) -> object:
        """Its name."""
        table = self._tables[method]
        return self.tasks[
            np.argmin(self.sign * np.nanmean(table["worst_a"] + table["worst_b"], axis=0))
        ]

    def ranked(self, methods: list[str]) -> list[str]:
        """From the best mean down."""
        return sorted(methods, key=lambda method: -self.sign * self.mean(method).mean)

    def rivals(self, methods: list[str], leader: str | None = None) -> list[str]:
        """Those of some methods that `leader`, by default the best one, is not surely ahead of.

        If there are none, it is the sure winner. Among equal methods that happens at most 5% of
        the time, however many there are, because it must clear them all.
        """
        leader = leader or self.ranked(methods)[0]
        others = [method for method in self.ranked(methods) if method != leader]
        return [other for other in others if self.lead(leader, other).interval().sign < 1]

    def summary(self, methods: list[str]) -> pd.DataFrame:
        """Each method's mean and worst task, with their 95% intervals."""
        rows = {m: [*self.mean(m).interval(), *self.worst(m).interval()] for m in methods}
        columns = [name + end for name in ("mean", "worst") for end in ("", "_low", "_high")]
        table = pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("method")
        is_error = not self.higher_is_better and self.rows[["a", "b"]].min(axis=None) >= 0
        return table.clip(lower=0) if is_error else table

    def pairs(self) -> pd.DataFrame:
        """For every two methods, the better one's lead, its 95% interval, and the tasks it wins."""
        rows = [
            (better, other, *self.lead(better, other).interval(), self.wins(better, other))
            for better, other in combinations(self.ranked(self.methods), 2)
        ]
        return pd.DataFrame(rows, columns=["method", "other", "lead", "low", "high", "tasks_won"])

    def task_leads(self, method: str, other: str) -> np.ndarray:
        """The lead on each task, over the rounds that both finished."""
        leads = self.leads_by_task(method, other)
        whole = leads[~np.isnan(leads).any(1)]
        return whole.sum(0) / max(len(whole), 1)

    def wins(self, method: str, other: str) -> int:
        """On how many tasks `method` does better."""
        return int((self.task_leads(method, other) > 0).sum())
