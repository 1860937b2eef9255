"""What every problem provides, built in or the user's own."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from nbsrc.parameters import BadInput, at_preset
from nbsrc.settings import Settings

Presets = Mapping[str, Mapping[str, Any]]
"""Settings by preset. Each preset lists only what it changes from the next smaller one."""


class Problem(ABC):
    """A family of related tasks. `SupervisedProblem` and `RLProblem` add how to get their data.

    A built-in problem is cheap to construct: `prepared` loads whatever a run needs.
    """

    name: str  # Run folders begin with it.
    metric: str
    higher_is_better: bool
    presets: Presets
    traits: ClassVar[frozenset[str]]  # They decide which settings it takes: see `settings.py`.
    evaluation_options: ClassVar[tuple[str, ...]]  # What `Run.evaluate` takes for this kind alone.

    def defaults(
        self, preset: str, given: Mapping[str, Any], method: frozenset[str]
    ) -> dict[str, Any]:
        """The preset's settings. They may depend on those `given`, and on the method's traits."""
        return at_preset(self.presets, preset)

    @abstractmethod
    def check(self, settings: Settings) -> None:
        """Refuse settings that do not go together, before any data is read."""

    def prepared(self, settings: Settings, seed: int) -> Self:
        """The problem as one run sees it. Never changes `self`. Raises BadInput."""
        return self

    def digest(self) -> str:
        """Whatever decides a prepared problem's numbers beyond code: its data or physics."""
        return ""

    @property
    def is_subclassed(self) -> bool:
        """Whether its class is the user's, so that any of its methods may be."""
        return not type(self).__module__.startswith("nbsrc.")

    def users_code(self) -> object:
        """What a run's identity must cover beyond `digest`, if this is no built-in problem."""
        return self

    @abstractmethod
    def tasks(self, split: str) -> Sequence[Any]:
        """The names of a split's tasks. In RL, of its groups of tasks, if it has any."""

    def unsplit_tasks(self) -> list[Any]:
        """The names of all tasks, if the user fixed no split, so that any may be tested."""
        return []

    def resplit(self, splits: Mapping[str, Sequence[Any]]) -> Self:
        """A copy with those of `unsplit_tasks` that are named in each split. They may overlap."""
        raise NotImplementedError(f"{self.name} has fixed splits.")

    def frequencies(self, split: str = "train") -> np.ndarray:
        """How often each of those naturally comes up."""
        count = max(1, len(self.tasks(split)))
        return np.full(count, 1 / count)


def rate_for_length(rate: float, preset: Mapping[str, Any], given: Mapping[str, Any]) -> float:
    """A preset's `eta_p`, for the iterations T that were given: it falls as 1/√T (Theorem 1)."""
    return rate * math.sqrt(preset["iterations"] / given.get("iterations", preset["iterations"]))


def choose_tasks(names: Sequence[Any], tasks: int | Sequence[Any] | None, split: str) -> list[int]:
    """The indices of the tasks named, or of a number of them spread evenly, or of all."""
    if isinstance(tasks, Sequence):
        if unknown := [task for task in tasks if task not in names]:
            span = f"{names[0]!r}, …, {names[-1]!r}"
            raise BadInput(f"{unknown} are not {split} tasks, whose names run {span}.")
        return [names.index(task) for task in tasks]
    if tasks and tasks > len(names):
        raise BadInput(f"tasks must be at most {len(names)}, the {split} tasks, not {tasks}.")
    return np.linspace(0, len(names) - 1, tasks or len(names)).round().astype(int).tolist()
