"""A user's own family of Gymnasium environments."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from nbsrc.meta.splits import split_tasks
from nbsrc.parameters import BadInput
from nbsrc.rl.family import finite_array
from nbsrc.rl.instances import Env, OwnInstances, into_space
from nbsrc.rl.play import Player, flat
from nbsrc.rl.settings import Rates
from nbsrc.rl.stepped import SteppedFamily


class EnvFamily(SteppedFamily):
    """`make_env(task)` returns a Gymnasium environment, with Box or Discrete actions.

    A task is any value that `make_env` understands. Validation and test tasks that are not given
    are split off the training tasks by `seed`. `frequencies` says how often each of `train`
    naturally comes up; the default is equally often.
    """

    name = "EnvFamily"
    is_code = True
    rates = Rates(3e-3, 0.03, 3e-3, 0.01, 0.03, 0.01)  # Round numbers, not a search's result.

    def __init__(
        self,
        make_env: Callable[[Any], Env],
        train: Sequence[Any],
        test: Sequence[Any] | None = None,
        *,
        validation: Sequence[Any] | None = None,
        frequencies: Sequence[float] | None = None,
        seed: int = 0,
    ) -> None:
        if not callable(make_env):
            raise BadInput(
                f"make_env must be a function from a task to an environment, not {make_env!r}."
            )
        self.make_env, train = make_env, list(train)
        self.splits = split_tasks([], train, validation, test, seed)
        weights = (
            np.ones(len(train))
            if frequencies is None
            else finite_array(
                frequencies, (len(train),), "frequencies must hold a number for each training task"
            )
        )
        if (weights <= 0).any():
            raise BadInput(f"frequencies must be positive, not {frequencies!r}.")
        self.weights = dict(zip(map(_label, train), weights, strict=True))
        with closing(OwnInstances(make_env)) as instances:
            env = instances(train[0])
            self.observation_space, self.action_space = env.observation_space, env.action_space
            horizon = getattr(env.spec, "max_episode_steps", None) or 200
        if not isinstance(self.action_space, spaces.Box | spaces.Discrete):
            raise BadInput(
                f"make_env's action_space must be a Box or Discrete, not {self.action_space}."
            )
        self.discrete = isinstance(self.action_space, spaces.Discrete)
        self.observation_size = spaces.flatdim(self.observation_space)
        self.action_size = spaces.flatdim(self.action_space)
        self.presets = {
            "smoke": {
                "iterations": 2,
                "checkpoints": 3,
                "M": 2,
                "N": 2,
                "episodes": 2,
                "horizon": horizon,
            },
            "quick": {"iterations": 12, "checkpoints": 5, "M": 4, "N": 2, "episodes": 3},
            "study": {"iterations": 100, "checkpoints": 11, "M": 10, "N": 5, "episodes": 10},
            "paper": {"iterations": 1000, "checkpoints": 21, "M": 40, "N": 20, "episodes": 50},
        }

    def digest(self) -> str:
        return repr(
            [{split: self.tasks(split) for split in self.splits}, self.frequencies().tolist()]
        )

    def tasks(self, split: str) -> Sequence[Any]:
        return [_label(task) for task in self.splits[split]]

    def frequencies(self, split: str = "train") -> np.ndarray:
        weights = np.array(
            [self.weights[n] if split == "train" else 1.0 for n in self.tasks(split)]
        )
        return weights / weights.sum()

    def member(self, rng: np.random.Generator, group: int, split: str) -> Any:
        return self.splits[split][group]

    def check_task(self, task: Any) -> Any:
        return task

    def features(self, observation: Any) -> np.ndarray:
        return flat(self.observation_space, observation)

    def player(self, horizon: int) -> Player:
        instances = OwnInstances(self.make_env)
        instances.spaces = (self.observation_space, self.action_space)
        return Player(instances, partial(into_space, self.action_space), horizon)


def _label(task: Any) -> str | float:
    """A task's name in tables: itself if it is a number or text, and else its repr."""
    task = task.item() if isinstance(task, np.generic) else task
    return task if type(task) in (int, float, str) else repr(task)
