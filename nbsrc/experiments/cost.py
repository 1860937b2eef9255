"""What a sweep will cost, from a short timing on this machine."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import pandas as pd

from nbsrc.experiments.plan import Plan
from nbsrc.runs.recipe import Recipe


def _seconds(work: Callable[[], object]) -> float:
    """The time of a warm call: the last of as many as fit in a fifth of a second."""
    deadline = time.perf_counter() + 0.2
    while True:
        began = time.perf_counter()
        work()
        if (now := time.perf_counter()) > deadline:
            return now - began


@cache
def _training_rate(recipe: Recipe) -> float:
    """Seconds a sample on one core."""
    learner = recipe.learner()
    with learner.working(1, "auto"):
        learner.step(1)  # Builds whatever is built once.
        return _seconds(lambda: learner.step(1)) / learner.samples_per_iteration


@cache
def _testing_rate(recipe: Recipe, physics: str | None) -> float:
    """The same in an evaluation, which may have a physics of its own."""
    learner, s = recipe.learner(), recipe.settings
    few: dict[str, Any] = {"split": "train", "tasks": 1, "alpha": s.alpha}
    few |= {"episodes": min(s.episodes or 2, s.M)} | ({"physics": physics} if physics else {})
    with learner.working(1, "auto"):
        work = partial(
            learner.evaluate, learner.state["parameters"], lambda *_: None, updates=[0, 1], **few
        )
        work()
        return _seconds(work) / learner.evaluation_samples(updates=1, **few)


def estimate(plan: Plan) -> pd.DataFrame:
    """Runs, jobs, samples, core-hours and the longest job, for each problem and method.

    It counts finished jobs too. RL is timed on two tasks' simulators with an untrained policy, and
    scaled by the steps.
    """
    rows = []
    probes: dict[object, Recipe] = {}  # One timing serves all runs of a shape.
    for recipe, evaluations in plan.items():
        s, learner = recipe.settings, recipe.learner()
        small = s.replace(M=min(s.M, 2)) if "rl" in recipe.problem.traits else s
        shape = [small.get(name) for name in ("M", "N", "ways", "physics", "kernels")]
        key = (id(recipe.problem), recipe.method, id(recipe.model), *shape)
        probe = probes.setdefault(key, replace(recipe, settings=small))
        tests = [e.arguments for e in evaluations for _ in e.checkpoints(recipe)]
        train_samples = s.iterations * learner.samples_per_iteration
        default: dict[str, Any] = {"updates": s.inner_steps or 1, "tasks": None}
        test_samples = [learner.evaluation_samples(**default | arguments) for arguments in tests]
        seconds = [_training_rate(probe) * train_samples] + [
            _testing_rate(probe, arguments.get("physics")) * samples
            for arguments, samples in zip(tests, test_samples, strict=True)
        ]
        names = {"problem": recipe.problem.name, "method": recipe.method.name}
        rows.append(
            names
            | {"runs": 1, "jobs": len(seconds)}
            | {"train_samples": train_samples, "test_samples": sum(test_samples)}
            | {"core_hours": sum(seconds) / 3600, "longest_job_hours": max(seconds) / 3600}
        )
    groups = pd.DataFrame(rows).groupby(["problem", "method"], sort=False)
    return groups.sum().assign(longest_job_hours=groups["longest_job_hours"].max()).reset_index()
