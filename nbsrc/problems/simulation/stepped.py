"""Collects episodes from environments that step in Python, over worker processes."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from loky import BrokenProcessPool

from nbsrc.code_digest import is_the_same_in
from nbsrc.machine import processes
from nbsrc.methods.episodes import Episodes
from nbsrc.methods.policy import standard_deviation
from nbsrc.problems.rl import RLProblem, Sampler
from nbsrc.problems.simulation.play import Assignment, Player, Stream, install, play
from nbsrc.tensors import Params, require_finite

JOBS_PER_WORKER = 10  # Enough that none waits long for the last, few enough to be cheap to send.


class SteppedProblem(RLProblem):
    """Each simulator plays whole episodes until it has `horizon` steps, so none is dropped."""

    @abstractmethod
    def player(self, horizon: int) -> Player:
        """What a worker needs to play this family's tasks. It must not refer to the family."""

    def control(self, action: np.ndarray) -> Any:
        return self.player(1).control(action)

    @contextmanager
    def sampler(self, N: int, horizon: int, workers: int) -> Iterator[Sampler]:
        player = self.player(horizon)
        with ExitStack() as stack:
            stack.callback(player.environment.close)
            pool = stack.enter_context(processes(workers, install, player)) if workers > 1 else None
            if pool and not is_the_same_in(pool, player):
                pool = None

            def sample(
                params: Params, tasks: list[Any], rng: np.random.Generator, until: str
            ) -> Episodes:
                # Each simulator has its own seed, so it matters not which worker plays it.
                seeds, steps = (
                    rng.integers(2**63, size=(len(tasks), N)),
                    1 if until == "score" else horizon,
                )
                # A job is a task, or part of one if there are too few to keep all workers busy.
                parts = min(N, math.ceil(JOBS_PER_WORKER * workers / len(tasks))) if pool else 1
                jobs = [
                    Assignment(task, policy, some, steps)
                    for task, policy, own in zip(tasks, policy_arrays(params), seeds, strict=True)
                    for some in np.array_split(own, parts)
                ]
                played = _in_workers(pool, workers, player, jobs) if pool else map(player, jobs)
                return _padded([stream for streams in played for stream in streams], N)

            yield sample


def _in_workers(
    pool: Executor, workers: int, player: Player, jobs: list[Assignment]
) -> list[list[Stream]]:
    chunk = max(1, len(jobs) // (JOBS_PER_WORKER * workers))
    try:
        return list(pool.map(play, jobs, chunksize=chunk))
    except BrokenProcessPool:
        raise
    except Exception as error:
        failure = error
    # A worker's traceback cannot show the lines of a notebook's cell. Playing the same jobs here
    # meets the same fault, with the user's code in view and in reach of the debugger.
    for job in jobs:
        player(job)
    raise failure


def policy_arrays(params: Params) -> list[dict[str, np.ndarray]]:
    """Each task's policy as `play.act` takes it."""
    params = params | ({"std": standard_deviation(params)[:, 0]} if "log_std" in params else {})
    require_finite("the policy", *params.values())
    tasks = range(len(params["bias0"]))
    return [{name: value[task].numpy() for name, value in params.items()} for task in tasks]


def _padded(streams: list[Stream], N: int) -> Episodes:
    """Stack the simulators' steps side by side, with zeros after each one's last."""
    lengths = [len(stream[0]) for stream in streams]

    def stacked(columns: tuple[np.ndarray, ...]) -> np.ndarray:
        array = np.zeros((max(lengths), len(columns), *columns[0].shape[1:]), columns[0].dtype)
        for simulator, column in enumerate(columns):
            array[: len(column), simulator] = column
        return array.reshape(len(array), -1, N, *array.shape[2:])

    seen, actions, rewards, ages, ends, successes = map(stacked, zip(*streams, strict=True))
    told = any(not np.isnan(stream[-1]).all() for stream in streams)
    return Episodes(
        seen, actions, rewards, ages, ends, sum(lengths), successes > 0 if told else None
    )
