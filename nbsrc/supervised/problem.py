"""What the trainer needs from a few-shot problem."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

from nbsrc.meta.problem import BaseProblem
from nbsrc.supervised.settings import Settings


class Examples(NamedTuple):
    """Inputs and targets as [episode, example, ...]."""

    x: Tensor
    y: Tensor


class Problem(BaseProblem):
    """Finitely many named tasks in each split, each a source of episodes."""

    settings_type: ClassVar[type] = Settings
    evaluation_options = ("episodes",)

    @abstractmethod
    def tasks(self, split: str) -> Sequence[Any]:
        """The names of a split's tasks."""

    def frequencies(self) -> np.ndarray:
        """How often each training task naturally comes up."""
        count = len(self.tasks("train"))
        return np.full(count, 1 / count)

    @abstractmethod
    def episodes(
        self, rng: np.random.Generator, split: str, tasks: np.ndarray, N: int, queries: int
    ) -> tuple[Examples, Examples]:
        """The support and query halves of one episode for each index in `tasks`."""

    @abstractmethod
    def model(self) -> nn.Module:
        """The default model, drawn from torch's generator."""

    @abstractmethod
    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each episode's mean loss."""

    def score(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each episode's score, in `metric`."""
        return self.loss(outputs, y)

    @abstractmethod
    def inputs(self, x: Any) -> Tensor:
        """A user's inputs as [example, ...]. Raises BadInput."""

    @abstractmethod
    def support(self, examples: Any) -> Examples:
        """A user's examples of one task as one episode's support. Raises BadInput."""

    @abstractmethod
    def predictions(self, outputs: Tensor, x: Any) -> np.ndarray:
        """The model's outputs for a user's inputs `x`, in the user's terms."""
