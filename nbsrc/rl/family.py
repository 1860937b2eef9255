"""What the algorithms need from a family of RL tasks."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from nbsrc.parameters import BadInput


class Step(NamedTuple):
    """What every simulator did in one step. Arrays are [task, simulator, ...]."""

    observation: np.ndarray
    reward: np.ndarray
    ended: np.ndarray


class Simulators(Protocol):
    """N simulators for each of M tasks, which advance together."""

    def assign(self, tasks: list[Any], N: int) -> None:
        """Take up these tasks. A reset of every simulator follows."""

    def reset(self, which: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Restart the simulators marked in `which`, and return the observations of all."""

    def step(self, controls: np.ndarray) -> Step:
        """Advance all. `ended` marks a fall or the like; the sampler keeps the horizon."""


class Family(ABC):
    """A distribution of tasks that share their observations and actions."""

    metric = "return"
    higher_is_better = True
    observation_size: int
    action_size: int
    hidden = 64  # Units in each of the policy's two hidden layers.

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int, split: str) -> list[Any]:
        """Draw tasks independently."""

    @abstractmethod
    def check_task(self, task: Any) -> Any:
        """A task that the user gave, in the form that `draw` gives. Raises BadInput."""

    @abstractmethod
    def simulators(self, workers: int) -> AbstractContextManager[Simulators]:
        """Simulators, and the threads or processes that they need until the block ends."""

    def digest(self) -> str:
        """Whatever decides this family's numbers beyond our own code, such as its physics."""
        return ""

    def control(self, action: np.ndarray) -> np.ndarray:
        """u = clip(a/10, −1, 1), as in the authors' code: a unit Gaussian explores gently."""
        return np.clip(action.astype(float) / 10, -1, 1)


def finite_array(value: Any, shape: tuple[int, ...], wanted: str) -> np.ndarray:
    """`value` as an array of this shape; otherwise an error that says what was `wanted`."""
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.shape != shape or not np.isfinite(array).all():
        raise BadInput(f"{wanted}, not {value!r}.")
    return array
