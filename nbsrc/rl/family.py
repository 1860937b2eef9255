"""What the algorithms need from a family of RL tasks."""

from abc import abstractmethod
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from nbsrc.meta.methods import Method
from nbsrc.meta.problem import BaseProblem
from nbsrc.parameters import BadInput, at_preset
from nbsrc.rl.settings import TABLE_1, Rates, Settings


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


class Family(BaseProblem):
    """A distribution of tasks that share their observations and actions."""

    metric = "return"
    higher_is_better = True
    settings_type: ClassVar[type] = Settings
    evaluation_options = ("optimizer",)
    presets: ClassVar[dict[str, dict[str, Any]]]  # Their `iterations` are MAML's.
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

    def frequencies(self) -> np.ndarray:
        """How often each group of training tasks comes up; a continuum has no groups."""
        return np.empty(0)

    def defaults(self, method: Method, preset: str, given: dict[str, Any]) -> dict[str, Any]:
        settings, rates = at_preset(self.presets, preset), self.rates
        if method.adapts:
            settings["second_order"] = True
        else:  # DRS samples one batch an iteration where MAML samples two.
            settings["iterations"] *= 2
        if method.outer == "trpo" and method.adapts:
            return settings | {"max_kl": rates.trpo_maml_max_kl, "alpha": rates.trpo_maml_alpha}
        if method.outer == "trpo":  # The meta-test leaves DRS+TRPO's policy as it is,
            return settings | {"max_kl": rates.drs_trpo_max_kl, "alpha": 0.0}
        adaptive = self.name.endswith("RandParams")
        settings["epochs"] = 3 if adaptive else 5
        if not method.adapts:  # and moves DRS+PPO's at its training rate.
            return settings | dict.fromkeys(("lr", "alpha"), given.get("lr", rates.drs_ppo_lr))
        penalty = {"kl_penalty": 1e-3 if adaptive else 5e-4, "adaptive_kl": adaptive}
        return settings | penalty | {"lr": rates.promp_lr, "alpha": rates.promp_alpha}

    @property
    def rates(self) -> Rates:
        """The four methods' default rates."""
        return TABLE_1[self.name]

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
