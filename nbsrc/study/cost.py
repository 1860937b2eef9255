"""What a sweep will cost, from a short timing on this machine."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import pandas as pd

from nbsrc.meta.methods import METHODS
from nbsrc.runs.recipe import Recipe
from nbsrc.study.grid import Plan


def _seconds(work: Callable[[], object]) -> float:
    """The time of a warm call: the last of as many as fit in a fifth of a second."""
    deadline = time.perf_counter() + 0.2
    while True:
        began = time.perf_counter()
        work()
        if (now := time.perf_counter()) > deadline:
            return now - began


@cache
def _rates(recipe: Recipe) -> tuple[float, float]:
    """Seconds a sample on one core, in training and in evaluation."""
    learner = recipe.learner()
    few: dict[str, Any] = {
        "split": "train",
        "updates": 1,
        "tasks": 1,
        "alpha": recipe.settings.alpha,
    }
    few["episodes"] = min(recipe.settings.episodes or 2, recipe.settings.M)
    with learner.working(1, "auto"):
        params = learner.state["parameters"]
        learner.step(1)  # Builds whatever is built once.
        testing = _seconds(lambda: learner.evaluate(params, lambda *_: None, **few))
        training = _seconds(lambda: learner.step(1))
    return training / learner.samples_per_iteration, testing / learner.evaluation_samples(**few)


def estimate(plan: Plan) -> pd.DataFrame:
    """Runs, jobs, samples and core-hours for each problem and method, as if none were done yet.

    RL is timed on two tasks' simulators with an untrained policy, and scaled by the steps.
    """
    rows = []
    probes: dict[object, Recipe] = {}  # One timing serves all runs of a shape.
    for recipe, evaluations in plan.items():
        s, learner = recipe.settings, recipe.learner()
        small = s if METHODS[recipe.method].outer == "adam" else replace(s, M=min(s.M, 2))
        key = (recipe.problem, recipe.method, small.M, s.N, getattr(s, "ways", None))
        training, testing = _rates(probes.setdefault(key, replace(recipe, settings=small)))
        tests = [e.arguments for e in evaluations for _ in e.checkpoints(recipe)]
        train_samples = s.iterations * learner.samples_per_iteration
        default: dict[str, Any] = {"updates": getattr(s, "inner_steps", 1), "tasks": None}
        test_samples = sum(learner.evaluation_samples(**default | arguments) for arguments in tests)
        hours = (training * train_samples + testing * test_samples) / 3600
        rows.append(
            (recipe.problem, recipe.method, 1, 1 + len(tests), train_samples, test_samples, hours)
        )
    columns = ["problem", "method", "runs", "jobs", "train_samples", "test_samples", "core_hours"]
    return (
        pd.DataFrame(rows, columns=columns).groupby(columns[:2], sort=False, as_index=False).sum()
    )
