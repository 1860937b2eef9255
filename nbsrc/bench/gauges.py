"""Time and memory, here or in a fresh process."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import psutil

from nbsrc.machine import processes
from nbsrc.rl.family import Episodes
from nbsrc.rl.learner import PolicyLearner


def seconds(work: Callable[..., object], *arguments: Any, **options: Any) -> float:
    """The wall-clock time of one call."""
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


def megabytes(work: Callable[[], object]) -> tuple[float, float]:
    """This process's resident memory before a call, and at its peak, polled every 5 ms."""
    process = psutil.Process()
    before = peak = process.memory_info().rss
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(work)
        while wait([job], 0.005).not_done:
            peak = max(peak, process.memory_info().rss)
        job.result()
    return before / 1e6, peak / 1e6


def afresh(work: Callable[..., Any], *arguments: Any) -> Any:
    """The result of a call in a new process, which has imported and allocated nothing yet."""
    with processes(1) as pool:
        return pool.submit(work, *arguments).result()


class Sampled(NamedTuple):
    """One call of a sampler."""

    tasks: list[Any]
    episodes: Episodes
    seconds: float


def watched_iteration(learner: PolicyLearner, iteration: int = 1) -> tuple[float, list[Sampled]]:
    """The seconds that a working learner's iteration takes, and the batches that it samples."""
    sample, batches = learner.sample, []

    def watched(params: Any, tasks: list[Any], *how: Any) -> Episodes:
        began = time.perf_counter()
        episodes = sample(params, tasks, *how)
        batches.append(Sampled(tasks, episodes, time.perf_counter() - began))
        return episodes

    learner.sample = watched
    total = seconds(learner.step, iteration)
    learner.sample = sample
    return total, batches
