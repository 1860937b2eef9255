"""Scores a supervised problem's tasks. Every method meets the same episodes under one seed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nbsrc.determinism import Mapper, generator
from nbsrc.learners.learner import Learner
from nbsrc.learners.probe import check_episodes
from nbsrc.problems.metrics import Metric
from nbsrc.problems.problem import choose_tasks
from nbsrc.problems.supervised import Examples, Halves


def _together(parts: list[Halves]) -> Halves:
    if len(parts) == 1:
        return parts[0]
    support, query = (
        Examples(*map(torch.cat, zip(*halves, strict=True))) for halves in zip(*parts, strict=True)
    )
    return support, query


def task_scores(
    learner: Learner,
    score: Callable[[Halves], Tensor],
    report: Callable[[int, int], None],
    *,
    split: str,
    updates: list[int],
    tasks: int | Sequence[Any] | None,
    metric: Metric | None,
    at_once: int,
    episodes: int | None = None,
    parallel_map: Mapper = map,
) -> pd.DataFrame:
    """Each task's mean score over equally many episodes: a row for each task and number of updates.

    `score` gives the scores of some episodes, as [updates, episode]. It gets several tasks'
    episodes together, as long as they are at most `at_once`. A task for which the metric is
    undefined in all episodes has no rows.
    """
    problem, s = learner.problem, learner.settings
    names, episodes = problem.tasks(split), episodes or s.episodes
    chosen = choose_tasks(names, tasks, split)
    size = max(1, at_once // min(s.M, episodes))
    groups = [chosen[start : start + size] for start in range(0, len(chosen), size)]

    def draw(rng: np.random.Generator, task: int, count: int) -> Halves:
        halves = problem.episodes(rng, split, np.full(count, task), s.N, s.test_queries)
        if problem.is_subclassed:
            check_episodes(problem, halves, count, problem.outputs)
        return halves

    def totals(group: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The sums of the scores as [task, updates], and each task's episodes in them."""
        streams = [(generator(learner.seed, split, task), task) for task in group]
        sums, counts = np.zeros((len(group), len(updates))), np.zeros(len(group))
        for start in range(0, episodes, s.M):
            halves = _together([draw(*stream, min(s.M, episodes - start)) for stream in streams])
            y, scores = halves[1].y.numpy(), score(halves).double().cpu().numpy()
            counted = np.ptp(y, 1) > 0 if metric and metric.needs_two_classes else np.ones(len(y))
            sums += (scores * counted).reshape(len(updates), len(group), -1).sum(2).T
            counts += counted.reshape(len(group), -1).sum(1)
        return sums, counts

    rows, done = [], 0
    for group, (sums, counts) in zip(groups, parallel_map(totals, groups), strict=True):
        for task, own, count in zip(group, sums.tolist(), counts.tolist(), strict=True):
            if count:
                rows += [(names[task], k, v / count) for k, v in zip(updates, own, strict=True)]
        report(done := done + len(group), len(chosen))
    return pd.DataFrame(rows, columns=["task", "updates", "score"])
