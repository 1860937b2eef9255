"""The simulators alone, on the very controls that a sampler used. No policy can be cheaper."""

import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from mujoco.rollout import Rollout

from nbsrc.bench.gauges import Sampled, seconds
from nbsrc.rl.instances import Instances
from nbsrc.rl.play import gentle
from nbsrc.rl.robots import Herd, Robot


def _episodes(batch: Sampled) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each episode's simulator, first observation and controls, finished or not."""
    e = batch.episodes
    ages, seen, actions = (
        array.reshape(len(array), -1, *array.shape[3:])
        for array in (e.ages, e.observations, e.actions)
    )
    for simulator, age in enumerate(ages.T):
        for start, end in pairwise([*np.flatnonzero(age == 0), len(age)]):
            yield simulator, seen[start, simulator], gentle(actions[start:end, simulator])


def open_loop(robot: Robot, batch: Sampled, workers: int) -> tuple[float, list[np.ndarray]]:
    """The seconds of `mujoco.rollout` on a batch's episodes, and their states at every frame.

    Each starts from its own first state, so no fallen robot is simulated. A call takes all
    episodes of one length from start to end, with the solver's warm start kept.
    """
    by_length, total, states = defaultdict(list), 0.0, []
    with Rollout(nthread=workers) as pool:
        herd = Herd(robot, pool, workers)
        herd.assign(batch.tasks, batch.episodes.ages.shape[2])
        for simulator, seen, controls in _episodes(batch):
            start = np.r_[0, 0, seen].astype(float)  # Time and x are all that is not observed.
            frames = controls.repeat(robot.frame_skip, axis=0)
            by_length[len(frames)].append((herd.models[simulator], start, frames))
        for length, group in by_length.items():
            models, starts, controls = zip(*group, strict=True)
            states.append(np.ones((len(group), length, len(starts[0]))))
            given = list(models), herd.scratch, np.array(starts), np.array(controls)
            total += seconds(pool.rollout, *given, nstep=length, state=states[-1], skip_checks=True)
    return total, states


def bare_loop(environment: Instances, batch: Sampled) -> float:
    """The seconds of `env.reset` and `env.step` on a batch's episodes, in this one process."""
    N, episodes = batch.episodes.ages.shape[2], list(_episodes(batch))
    for task in batch.tasks:
        environment(task)  # Built before the clock starts.
    began = time.perf_counter()
    for simulator, _, controls in episodes:
        env: Any = environment(batch.tasks[simulator // N]).unwrapped
        env.reset()
        for control in controls:
            env.step(control)
    return time.perf_counter() - began
