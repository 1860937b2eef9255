"""Plays whole episodes of a Gymnasium environment: the code that worker processes run.

The policy travels to the environment, so nothing crosses between processes at each step, and one
instance of an environment serves all of a task's episodes. It needs no torch, so it starts quickly.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nbsrc.parameters import BadInput
from nbsrc.problems.simulation.instances import Env, Instances, blow_up, has_blown_up
from nbsrc.problems.simulation.spaces import Space, features, plain


def clipped_action(action: np.ndarray) -> np.ndarray:
    """u = clip(a/10, −1, 1), as in the authors' code, so that unit noise explores gently."""
    return np.clip(action.astype(float) / 10, -1, 1)


def forward(policy: dict[str, np.ndarray], seen: np.ndarray) -> np.ndarray:
    """The policy's network in NumPy, which is quicker than torch on a few observations."""
    hidden = np.tanh(seen @ policy["weight0"] + policy["bias0"])
    hidden = np.tanh(hidden @ policy["weight1"] + policy["bias1"])
    return hidden @ policy["weight2"] + policy["bias2"]


def act(
    policy: dict[str, np.ndarray],
    seen: np.ndarray,
    rng: np.random.Generator | None,
    choices: tuple[int, ...] = (),
) -> np.ndarray:
    """A draw from `policy.distribution` for one observation, or without `rng` the likeliest action.

    Gumbel's noise on the logits makes the largest of them a draw from their distribution.
    """
    output = forward(policy, seen)
    axes = len(output) - sum(choices)
    numbers, logits = output[:axes], output[axes:]
    if rng and axes:
        numbers = numbers + policy["std"] * rng.standard_normal(axes, dtype=np.float32)
    if not choices:
        return numbers
    logits = logits + rng.gumbel(size=len(logits)) if rng else logits
    if len(choices) == 1 and not axes:
        return np.asarray(logits.argmax())
    indices = [part.argmax() for part in np.split(logits, np.cumsum(choices)[:-1])]
    return np.concatenate([numbers, indices], dtype=np.float32)


def reset_seed(rng: np.random.Generator) -> int:
    """The seed of an episode's reset. A simulator draws it before the episode's action noise."""
    return int(rng.integers(2**31))


Stream = list[np.ndarray]
"""A simulator's observations, actions, rewards, ages, ends and successes (NaN if untold)."""


class Assignment(NamedTuple):
    """A simulator for each seed plays episodes of a task until it has at least `steps` steps."""

    task: Any
    policy: dict[str, np.ndarray]
    seeds: np.ndarray
    steps: int


@dataclass
class Player:
    """`environment(task)` builds or reuses an environment, and `control` maps actions into it.

    `see` gives an observation as the policy takes it. `choices` is as in `RLProblem`.
    """

    environment: Instances
    control: Callable[[np.ndarray], Any]
    horizon: int
    see: Callable[[Space, Any], np.ndarray] = features
    choices: tuple[int, ...] = ()

    def __call__(self, job: Assignment) -> list[Stream]:
        """Play the job's simulators, one after another."""
        return [self._stream(job, np.random.default_rng(seed)) for seed in job.seeds]

    def _stream(self, job: Assignment, rng: np.random.Generator) -> Stream:
        env = None
        steps: list[tuple[Any, ...]] = []
        try:
            env = self.environment(job.task)
            while len(steps) < job.steps:
                self._episode(env, job.policy, rng, steps)
                data = getattr(env.unwrapped, "data", None)
                if type(data).__name__ == "MjData" and has_blown_up(data):
                    raise blow_up(f"in the task {job.task!r:.200}")
        except Exception as error:
            where = "while building the environment" if env is None else f"in {env.unwrapped}"
            error.add_note(f"This happened {where}, for the task {job.task!r:.200}.")
            raise
        return [np.array(column) for column in zip(*steps, strict=True)]

    def _episode(
        self,
        env: Env,
        policy: dict[str, np.ndarray],
        rng: np.random.Generator,
        steps: list[tuple[Any, ...]],
    ) -> None:
        see = partial(self.see, env.observation_space)
        observation, _ = _returned(env.reset(seed=reset_seed(rng)), "reset", 2)
        for age in range(self.horizon):
            action = act(policy, seen := see(observation), rng, self.choices)
            observation, reward, terminated, truncated, info = _returned(
                env.step(self.control(action)), "step", 5
            )
            if not math.isfinite(gain := _number(reward)):
                raise BadInput(
                    f"step must return one finite reward, but step {age + 1} gave {reward!r}."
                )
            ended = bool(terminated or truncated or age + 1 == self.horizon)
            steps.append((seen, action, gain, age, ended, _success(info)))
            if ended:
                return


def _number(value: Any) -> float:
    """One real number, bare or in an array or a tensor. Anything else gives NaN."""
    try:
        return float(np.asarray(plain(value)).item())
    except (TypeError, ValueError):
        return math.nan


def _success(info: Any) -> float:
    """Under Meta-World's name for it or Gymnasium-Robotics', and NaN if it is not told."""
    if not isinstance(info, Mapping):
        raise BadInput(f"step must return a dict as its info, not {info!r:.200}.")
    told = info.get("success", info.get("is_success"))
    if told is None:
        return math.nan
    if math.isnan(success := _number(told)):
        raise BadInput(f"The success in step's info must be true or false, not {told!r:.200}.")
    return success


def _returned(values: Any, method: str, count: int) -> tuple[Any, ...]:
    if not isinstance(values, tuple) or len(values) != count:
        form = {2: "(observation, info)", 5: "(observation, reward, terminated, truncated, info)"}
        raise BadInput(f"{method} must return {form[count]}, as in Gymnasium, not {values!r:.200}.")
    return values


_player: Player


def install(player: Player) -> None:
    """Give a worker process the player that it keeps, with its environments, between jobs."""
    global _player
    _player = player


def play(job: Assignment) -> list[Stream]:
    """Do a job in a worker process."""
    return _player(job)
