"""Collects episodes from M × N simulators in lockstep, under one batched policy pass a step."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from nbsrc.kernels.tanh_network import TiledNetwork
from nbsrc.methods.episodes import Episodes
from nbsrc.methods.policy import PlainNetwork, PolicyNetwork, draw_actions
from nbsrc.problems.rl import RLProblem, Sampler
from nbsrc.problems.simulation.play import clipped_action
from nbsrc.rules import BadInput
from nbsrc.settings import Settings
from nbsrc.tensors import Params, require_finite


class Step(NamedTuple):
    """What every simulator did in one step. Arrays are [task, simulator, ...]."""

    observation: np.ndarray
    reward: np.ndarray
    ended: np.ndarray
    mujoco_steps: int | None = None  # As in `Episodes`.


class Simulators(Protocol):
    """N simulators for each of M tasks, which advance together."""

    def assign(self, tasks: list[Any], N: int, rng: np.random.Generator) -> None:
        """Take up these tasks and this source of randomness. A reset of every simulator follows."""

    def noise(self) -> np.ndarray:
        """Standard normal noise for the next actions, in float32."""

    def reset(self, which: np.ndarray) -> np.ndarray:
        """Restart the simulators marked in `which`, and return the observations of all."""

    def step(self, controls: np.ndarray) -> Step:
        """Advance all. `ended` marks a fall or the like; the sampler keeps the horizon."""


class Goals(NamedTuple):
    """A group of tasks: goals that are uniform between two bounds."""

    low: Any
    high: Any
    frequency: float


class LockstepProblem(RLProblem):
    """A family whose simulators are arrays. Training and test tasks share one distribution."""

    goals: dict[str, Goals]  # Empty where a task is not a goal.

    def tasks(self, split: str) -> Sequence[str]:
        return list(self.goals)

    def frequencies(self, split: str = "train") -> np.ndarray:
        return np.array([group.frequency for group in self.goals.values()] or [1.0])

    def member(self, rng: np.random.Generator, group: int, split: str) -> Any:
        low, high, _ = list(self.goals.values())[group]
        return rng.uniform(low, high)

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if self.choices:
            raise BadInput(f"{self.name} must have continuous actions. An EnvFamily takes choices.")

    def control(self, action: np.ndarray) -> np.ndarray:
        return clipped_action(action)

    @abstractmethod
    def simulators(self, workers: int) -> AbstractContextManager[Simulators]:
        """Simulators, and the threads that they need until the block ends."""

    @contextmanager
    def sampler(self, N: int, horizon: int, workers: int) -> Iterator[Sampler]:
        with self.simulators(workers) as simulators:
            network = TiledNetwork() if self.kernels else PlainNetwork()
            yield partial(sample, simulators, network, self.control, N, horizon)


def has_enough(finished: np.ndarray, horizon: int, until: str) -> np.ndarray:
    """Whether each task may stop, by the rule `until` of a `Sampler`.

    `finished` is [..., task, simulator], and counts the steps in a simulator's finished episodes.
    """
    if until == "score":
        return finished.min(-1) > 0
    spare = (finished - horizon).sum(-1)
    total = spare.sum(-1, keepdims=True)
    return (spare if until == "task" else np.broadcast_to(total, spare.shape)) >= 0


def sample(
    simulators: Simulators,
    network: PolicyNetwork,
    control: Callable[[np.ndarray], np.ndarray],
    N: int,
    horizon: int,
    params: Params,
    tasks: list[Any],
    rng: np.random.Generator,
    until: str,
) -> Episodes:
    """Run each task's policy, restarting a simulator whenever its episode ends.

    Episodes that are unfinished when the sampling stops do not count.
    """
    M, steps, doubts = len(tasks), [], []
    age, collecting = np.zeros((M, N), dtype=int), np.ones(M, dtype=bool)
    simulators.assign(tasks, N, rng)
    observation = simulators.reset(np.ones((M, N), dtype=bool))
    if observation.shape != (wanted := (M, N, params["weight0"].shape[1])):
        raise BadInput(
            f"The observations have shape {observation.shape}, where the problem's "
            f"observation_size makes it {wanted}."
        )
    while collecting.any():
        seen = observation.astype(np.float32)
        action = draw_actions(params, network(params, torch.from_numpy(seen)), simulators.noise())
        require_finite("the policy's actions", action)
        observation, reward, ended, doubted = simulators.step(control(action.numpy()))
        ended = ended | (age + 1 == horizon)
        steps.append((seen, action.contiguous().numpy(), reward, age, ended & collecting[:, None]))
        doubts += [] if doubted is None else [doubted]
        age = np.where(ended, 0, age + 1)
        if ended.any():
            collecting = ~has_enough(len(steps) - age, horizon, until)
            observation = simulators.reset(ended)
    observations, actions, rewards, ages, ends = map(np.stack, zip(*steps, strict=True))
    counted = sum(doubts) if doubts else None
    return Episodes(observations, actions, rewards, ages, ends, rewards.size, mujoco_steps=counted)
