"""What `train` needs from any problem, built in or the user's own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from nbsrc.meta.methods import Method
from nbsrc.parameters import BadInput


class BaseProblem(ABC):
    """A built-in problem is cheap to construct: `prepared` loads whatever a run needs."""

    name: str  # Run folders begin with it.
    metric: str
    higher_is_better: bool
    is_code = False  # If the user's code decides its numbers, no digest can tell runs apart.
    settings_type: ClassVar[type]  # A frozen dataclass.
    evaluation_options: ClassVar[tuple[str, ...]]  # What `Run.evaluate` takes for this kind alone.

    @abstractmethod
    def defaults(self, method: Method, preset: str, given: dict[str, Any]) -> dict[str, Any]:
        """The preset's value of each setting that `method` uses. Some follow from those `given`."""

    def prepared(self, settings: Any, seed: int) -> Self:
        """The problem as one run sees it. Never changes `self`. Raises BadInput."""
        return self

    def digest(self) -> str:
        """Whatever decides a prepared problem's numbers beyond our code: its data or physics."""
        return ""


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
