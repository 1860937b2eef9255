"""Collects episodes from M × N simulators, under one batched policy pass a step."""

from typing import NamedTuple

import numpy as np
import torch

from nbsrc.meta.inner import Params, require_finite
from nbsrc.rl.family import Family, Simulators
from nbsrc.rl.policy import sample_actions


class Episodes(NamedTuple):
    """Arrays of [time, task, simulator, ...]. A simulator's episodes follow one another."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    ages: np.ndarray  # The step's index within its episode.
    ends: np.ndarray  # Whether it is the last step of an episode that counts.

    @property
    def finished(self) -> np.ndarray:
        """The steps of episodes that count: those with an end at or after them."""
        return np.logical_or.accumulate(self.ends[::-1])[::-1]

    @property
    def scores(self) -> np.ndarray:
        """Each task's mean return over the first episode of each of its simulators.

        The authors take the first N episodes to finish, which favours early falls.
        """
        first = np.cumsum(self.ends, axis=0) - self.ends == 0
        return (self.rewards * first).sum(0).mean(-1)


def sample(
    family: Family,
    simulators: Simulators,
    params: Params,
    N: int,
    horizon: int,
    rng: np.random.Generator,
    until: str = "batch",
) -> Episodes:
    """Run each task's policy, restarting a simulator whenever its episode ends.

    `until` says when to stop; episodes that are unfinished then do not count.
    - "batch": finished episodes hold M·N·horizon steps in all, as in the authors' training.
    - "task": they hold N·horizon steps for each task, as if it had been sampled alone.
    - "score": every simulator has finished one episode.
    """
    M = len(params["bias0"])
    age = np.zeros((M, N), dtype=int)
    collecting = np.ones((M, 1), dtype=bool)
    observation = simulators.reset(np.ones((M, N), dtype=bool), rng)
    steps = []
    while collecting.any():
        seen = observation.astype(np.float32)
        action = sample_actions(params, torch.from_numpy(seen), rng)
        require_finite("the policy's actions", action)
        observation, reward, ended = simulators.step(family.control(action.numpy()))
        ended = ended | (age + 1 == horizon)
        steps.append((seen, action.numpy(), reward, age, ended & collecting))
        age = np.where(ended, 0, age + 1)
        if ended.any():
            finished = len(steps) - age  # Steps in each simulator's finished episodes.
            if until == "task":
                collecting = collecting & (finished.sum(1, keepdims=True) < N * horizon)
            elif finished.sum() >= M * N * horizon or (until == "score" and finished.all()):
                break
            observation = simulators.reset(ended, rng)
    return Episodes(*map(np.stack, zip(*steps, strict=True)))
