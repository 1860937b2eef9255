"""What a few-shot problem provides: episodes of labelled examples, a model and a loss."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from nbsrc.parameters import BadInput, check_size
from nbsrc.problems.networks import Perceptron
from nbsrc.problems.problem import Presets, Problem
from nbsrc.settings import Settings

PRESETS: Presets = {
    "smoke": {"iterations": 20, "checkpoints": 3, "episodes": 2, "M": 16, "N": 10}
    | {"queries": 20, "test_queries": 50, "lr": 3e-3, "alpha": 0.03},
    "quick": {"iterations": 500, "checkpoints": 6, "episodes": 20},
    "study": {"iterations": 5000, "checkpoints": 11, "episodes": 100},
    "paper": {"iterations": 70_000, "checkpoints": 15},
}


class Examples(NamedTuple):
    """Inputs and targets as [episode, example, ...]."""

    x: Tensor
    y: Tensor


Halves = tuple[Examples, Examples]
"""The supports and the queries of some episodes."""


def joined(halves: Halves) -> Examples:
    """Both halves as one, which is how joint training sees an episode."""
    return Examples(*(torch.cat(parts, dim=1) for parts in zip(*halves, strict=True)))


class SupervisedProblem(Problem):
    """Finitely many named tasks in each split, each a source of episodes.

    A new one needs only a `name`, `tasks` and `episodes`. The rest suits a vector of `input_size`
    numbers and a squared error, or with `classifies` a label.
    """

    presets = PRESETS
    input_size = 1
    traits: ClassVar = frozenset({"supervised"})
    evaluation_options = ("episodes",)
    has_examples = True  # A table that is rebuilt from a stored run has none.
    guard = False  # Whether test-time steps are guarded unless the user says otherwise.
    classifies = False
    outputs = 1  # What a model gives for each example.
    score_unit = 1.0  # What a squared error of 1 comes to, where the targets are standardised.
    # Where every episode shuffles its labels, joint training needs a head over all these classes.
    training_classes = 0
    # The bytes that an episode's gradient needs, if they are many. A CPU then takes episodes one
    # by one, and a GPU is worth using.
    episode_memory = 0

    @cached_property
    def metric(self) -> str:  # type: ignore[override]
        """What a score is."""
        return "accuracy" if self.classifies else "mean squared error"

    @cached_property
    def higher_is_better(self) -> bool:  # type: ignore[override]
        """Of a score."""
        return self.classifies

    def defaults(
        self, preset: str, given: Mapping[str, Any], method: frozenset[str]
    ) -> dict[str, Any]:
        settings = super().defaults(preset, given, method)
        return {"eta_p": self.weight_rate(settings, given)} | settings

    def weight_rate(self, preset: Mapping[str, Any], given: Mapping[str, Any]) -> float:
        """The default `eta_p`, for losses of about 1.

        It falls as 1/√T, like Theorem 1's, and as 1/n, like the weights that it moves.
        """
        iterations = given.get("iterations", preset["iterations"])
        return float(f"{0.2 / (len(self.tasks('train')) * math.sqrt(iterations)):.2g}")

    def check(self, settings: Settings) -> None:
        examples = settings.M * (settings.N * settings.inner_steps + settings.queries)
        check_size("M × (N × inner_steps + queries)", examples, 2_000_000)

    @abstractmethod
    def episodes(
        self, rng: np.random.Generator, split: str, tasks: np.ndarray, N: int, queries: int
    ) -> tuple[Examples, Examples]:
        """The support and query halves of one episode for each index in `tasks`."""

    def training_episodes(
        self, rng: np.random.Generator, tasks: np.ndarray, N: int, queries: int, adapts: bool
    ) -> tuple[Examples, Examples]:
        """Episodes as training sees them, where that differs from evaluation."""
        return self.episodes(rng, "train", tasks, N, queries)

    def model(self) -> nn.Module:
        """The default model, drawn from torch's generator."""
        return Perceptron(self.input_size, 64, self.outputs)

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each episode's mean cross-entropy, or mean squared error."""
        if self.classifies:
            return nn.functional.cross_entropy(outputs.mT, y, reduction="none").mean(1)
        return (outputs - y).square().mean((1, 2))

    def score(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each episode's score, in `metric`. An overflow gives an accuracy of NaN, not a guess."""
        if self.classifies:
            return (outputs.argmax(-1) == y).double().mean(1) + 0 * outputs.sum((1, 2))
        loss = self.loss(outputs, y)
        return loss if self.score_unit == 1 else loss.double() * self.score_unit

    def inputs(self, x: Any) -> Tensor:
        """A user's inputs as [example, ...]. Raises BadInput."""
        return _rows(x, self.input_size)

    def support(self, examples: Any) -> Examples:
        """A user's examples of one task as one episode's support. Raises BadInput."""
        if not isinstance(examples, tuple | list) or len(examples) != 2:
            raise BadInput("adapt takes a pair (x, y) of the task's points.")
        x, y = self.inputs(examples[0]), _rows(examples[1], 1 if self.classifies else self.outputs)
        if len(x) != len(y):
            raise BadInput(f"x has {len(x)} points but y has {len(y)}.")
        if self.classifies and not set(y[:, 0].tolist()) <= set(range(self.outputs)):
            raise BadInput(f"y must hold labels from 0 to {self.outputs - 1}, not {examples[1]!r}.")
        return Examples(x[None], y.T.long() if self.classifies else y[None])

    @cached_property
    def labels(self) -> Any:
        """What the user calls the classes, in the order of the model's outputs."""
        return range(self.outputs)

    def labelled(self, examples: Any) -> Self:
        """The problem that predicts in the labels of these examples, if they bring their own."""
        return self

    def predictions(self, outputs: Tensor, x: Any) -> np.ndarray:
        """The model's outputs for a user's inputs `x`, in the user's terms."""
        if self.classifies:
            return outputs.argmax(1).numpy()
        return outputs.numpy().reshape(
            np.shape(x) if self.input_size == self.outputs == 1 else outputs.shape
        )


def _rows(values: Any, width: int) -> Tensor:
    """Numbers as [example, width]. With a width of 1, a flat list will do."""
    try:
        rows = torch.tensor(np.asarray(values, dtype=np.float32).tolist())
    except (TypeError, ValueError):
        rows = torch.empty(0)
    if not rows.numel() or (rows.shape[1:] or (1,)) != (width,) or not rows.isfinite().all():
        each = "finite numbers" if width == 1 else f"rows of {width} finite numbers"
        raise BadInput(f"x and y must each be a list of {each}, not {values!r}.")
    return rows.reshape(-1, width)
