"""What an RL problem provides: tasks to draw, and a sampler that plays them."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from nbsrc.methods.episodes import Episodes
from nbsrc.parameters import BadInput, check_size
from nbsrc.problems.problem import Presets, Problem, rate_for_length
from nbsrc.settings import Settings
from nbsrc.tensors import Params

Sampler = Callable[[Params, list[Any], np.random.Generator, str], Episodes]
"""(a policy for each task, the tasks, rng, until) → episodes. `until` says when to stop:

- "batch": finished episodes hold M·N·horizon steps in all, as in the authors' training.
- "task": they hold N·horizon steps for each task, as if it had been sampled alone.
- "score": every simulator has finished one episode.
"""


class Rates(NamedTuple):
    """The four algorithms' default rates, as in a row of Gao & Sener's Table 1."""

    promp_lr: float
    promp_alpha: float
    drs_ppo_lr: float
    trpo_maml_max_kl: float
    trpo_maml_alpha: float
    drs_trpo_max_kl: float

    def settings(self, given: Mapping[str, Any], method: frozenset[str]) -> dict[str, float]:
        """Those of the algorithm that a method with these traits is like."""
        if "adapts" in method:
            alpha = self.promp_alpha if "adam" in method else self.trpo_maml_alpha
            return {"lr": self.promp_lr, "max_kl": self.trpo_maml_max_kl, "alpha": alpha}
        # The meta-test moves DRS+PPO's policy at its training rate, and leaves DRS+TRPO's as it is.
        lr = given.get("lr", self.drs_ppo_lr)
        return {"lr": lr, "max_kl": self.drs_trpo_max_kl, "alpha": lr if "adam" in method else 0.0}


def scored_by_group(presets: Presets) -> Presets:
    """The same presets, but evaluating each group of tasks, so that a rare one is not missed."""
    return {
        preset: {k: v for k, v in sizes.items() if k != "tasks"}
        | ({"episodes": max(2, sizes["tasks"] // 4)} if "tasks" in sizes else {})
        for preset, sizes in presets.items()
    }


class RLProblem(Problem):
    """A distribution of tasks that share their observations and actions.

    Tasks may fall into finitely many named groups, on which task weights act. A group may be one
    task, or a range of them. The presets' `iterations` are those of a method that adapts.
    """

    metric = "return"
    higher_is_better = True
    traits: ClassVar = frozenset({"rl"})
    evaluation_options: ClassVar[tuple[str, ...]] = ("optimizer", "episodes")
    rates: Rates
    observation_size: int
    action_size: int
    # The options in each discrete choice of an action. The last of the policy's `action_size`
    # outputs are their logits, and any before those are the means of continuous axes.
    choices: tuple[int, ...] = ()
    hidden = 64  # Units in each of the policy's two hidden layers.
    kernels = True  # Whether the sampler takes its tuned path, or the plain twin.

    def defaults(
        self, preset: str, given: Mapping[str, Any], method: frozenset[str]
    ) -> dict[str, Any]:
        settings = self.rates.settings(given, method) | super().defaults(preset, given, method)
        groups = len(self.tasks("train"))
        if "robust" in method and (not groups or given.get("M") == 1):
            raise BadInput(
                "A tr- method compares groups of tasks within a batch, so it needs M of at "
                f"least 2 and a problem with groups. {self.name} has {groups}."
            )
        if "adapts" not in method:  # Joint training samples once an iteration, and MAML twice.
            settings["iterations"] *= 2
        if not groups:
            return settings | {"sampling": None}
        # The weights are near 1/groups. A short run holds a larger rate, so that they can travel.
        rate = {"study": 0.1, "paper": 0.02}.get(preset, 0.2) / groups
        return settings | {"eta_p": rate_for_length(rate, settings, given)}

    def check(self, settings: Settings) -> None:
        check_size("M × N × horizon", settings.M * settings.N * settings.horizon, 4_000_000)

    def prepared(self, settings: Settings, seed: int) -> Self:
        ready = copy.copy(self)
        ready.kernels = bool(settings.kernels)
        return ready

    @abstractmethod
    def member(self, rng: np.random.Generator, group: int, split: str) -> Any:
        """Draw a task of a group. Where there are no groups, `group` means nothing."""

    def draw(self, rng: np.random.Generator, count: int, split: str) -> list[Any]:
        """Draw tasks independently, at their natural frequencies."""
        natural = self.frequencies(split)
        return [self.member(rng, rng.choice(len(natural), p=natural), split) for _ in range(count)]

    @abstractmethod
    def check_task(self, task: Any) -> Any:
        """A task that the user gave, in the form that `draw` gives. Raises BadInput."""

    @abstractmethod
    def sampler(self, N: int, horizon: int, workers: int) -> AbstractContextManager[Sampler]:
        """A sampler, with the threads or processes that it needs until the block ends."""

    def features(self, observation: Any) -> np.ndarray:
        """An observation that the user gave, as the policy sees it."""
        size = self.observation_size
        return finite_array(observation, (size,), f"An observation is {size} numbers")

    @abstractmethod
    def control(self, action: np.ndarray) -> Any:
        """What the simulator is given for the policy's action."""


def finite_array(value: Any, shape: tuple[int, ...], wanted: str) -> np.ndarray:
    """`value` as an array of this shape; otherwise an error that says what was `wanted`."""
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.shape != shape or not np.isfinite(array).all():
        raise BadInput(f"{wanted}, not {value!r}.")
    return array
