"""Few-shot image classification (Collins et al., J.2), whatever the images' source.

A task is a set of classes. An episode draws `ways` of them, numbers them at random, and draws each
one's support and query images without replacement.
"""

import copy
import math
import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from nbsrc.data import folders
from nbsrc.data.pixels import Format
from nbsrc.data.store import Decoded, checksum, few
from nbsrc.parameters import BadInput, check_size
from nbsrc.problems.networks import ConvNet
from nbsrc.problems.supervised import Examples, SupervisedProblem
from nbsrc.settings import Settings

Splits = dict[str, dict[str, dict[str, range]]]
"""Split → task → class → its rows among the decoded images."""

BYTES_A_PIXEL = 1700  # Roughly what the four blocks need for a backward pass on Omniglot.


class ImageProblem(SupervisedProblem):
    """Once prepared, it holds the decoded images, and an episode is only indexing."""

    classifies = True
    traits: ClassVar = frozenset({"supervised", "images"})
    format: Format
    rotates = False  # Whether training turns each class of an episode by a multiple of 90°.
    transductive = True  # Whether queries share batch statistics, as in the paper.
    images: Decoded
    splits: Splits
    labels: np.ndarray  # Those of the user's examples, in the order of the model's outputs.

    @abstractmethod
    def load(self, ways: int, seed: int) -> tuple[Decoded, Splits]:
        """The images and their tasks."""

    def fitted_format(self, settings: Settings) -> Format:
        """`format`, with whatever only the images themselves can tell."""
        return self.format

    def defaults(
        self, preset: str, given: Mapping[str, Any], method: frozenset[str]
    ) -> dict[str, Any]:
        """The paper's Omniglot settings, where the presets hold no others."""
        paper = {"N": 1, "M": 8, "queries": 10, "alpha": 0.1, "lr": 1e-3}
        settings = paper | super().defaults(preset, given, method)
        return settings | {"test_queries": given.get("queries", settings["queries"])}

    def prepared(self, settings: Settings, seed: int) -> Self:
        s, ready, area = settings, copy.copy(self), self.format.size**2
        queries = max(s.queries, s.test_queries)
        pixels = s.ways * (2 * s.N * s.inner_steps + queries) * area
        check_size("ways × (2 × N × inner_steps + queries) × size²", pixels, 10_000_000)
        check_size("M × ways × (N + queries) × size²", s.M * s.ways * (s.N + queries) * area, 1e8)
        ready.format = self.fitted_format(s)
        ready.images, ready.splits = ready.load(s.ways, seed)
        _check_sizes(ready.splits, s.ways, s.N + queries)
        ready.outputs, ready.training_classes = (
            s.ways,
            sum(map(len, ready.splits["train"].values())),
        )
        ready.episode_memory = BYTES_A_PIXEL * pixels
        return ready

    def digest(self) -> str:
        return checksum((self.images.checksum, self.splits))

    def tasks(self, split: str) -> Sequence[str]:
        return list(self.splits[split])

    def draw(
        self, rng: np.random.Generator, split: str, tasks: np.ndarray, shots: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows of images [episode, way, shot], and their classes' numbers in the split."""
        listed = [list(classes.values()) for classes in self.splits[split].values()]
        first = np.cumsum([0, *map(len, listed)])
        rows, numbers = [], []
        for task in tasks:
            classes = listed[task]
            ways = rng.choice(len(classes), self.outputs, replace=False)
            rows.append([rng.choice(classes[way], shots, replace=False) for way in ways])
            numbers.append(first[task] + ways)
        return np.array(rows), np.array(numbers)

    def _halves(self, pixels: np.ndarray, labels: np.ndarray, N: int) -> tuple[Examples, Examples]:
        x = self.scaled(pixels)
        y = torch.from_numpy(labels)[..., None].expand(x.shape[:3])
        support, query = (
            Examples(x[:, :, shots].flatten(1, 2), y[:, :, shots].flatten(1, 2))
            for shots in (slice(N), slice(N, None))
        )
        return support, query

    def episodes(
        self, rng: np.random.Generator, split: str, tasks: np.ndarray, N: int, queries: int
    ) -> tuple[Examples, Examples]:
        rows, numbers = self.draw(rng, split, tasks, N + queries)
        return self._halves(self.images.pixels[rows], np.indices(numbers.shape)[1], N)

    def training_episodes(
        self, rng: np.random.Generator, tasks: np.ndarray, N: int, queries: int, adapts: bool
    ) -> tuple[Examples, Examples]:
        rows, numbers = self.draw(rng, "train", tasks, N + queries)
        pixels = self.images.pixels[rows]
        for way in np.ndindex(numbers.shape) if self.rotates else ():
            pixels[way] = np.rot90(pixels[way], int(rng.integers(4)), axes=(-2, -1))
        return self._halves(pixels, np.indices(numbers.shape)[1] if adapts else numbers, N)

    def scaled(self, pixels: np.ndarray) -> Tensor:
        """Values from 0 to 255 as the model's inputs."""
        return torch.from_numpy(np.ascontiguousarray(pixels)) / 255

    def model(self) -> nn.Module:
        return ConvNet(self.format.size, self.format.channels, self.outputs, self.transductive)

    def inputs(self, x: Any) -> Tensor:
        return self.scaled(self.format.stack(x))

    def labelled(self, examples: Any) -> Self:
        task = copy.copy(self)
        task.labels = _pair(examples)[1].unique()
        if not 2 <= len(task.labels) <= self.outputs:
            raise BadInput(
                f"This run tells 2 to {self.outputs} classes apart (its ways), "
                f"but the examples have {len(task.labels)}: {few(list(task.labels))}."
            )
        return task

    def support(self, examples: Any) -> Examples:
        images, labels = _pair(examples)
        x, y = self.inputs(images), torch.tensor(labels.factorize()[0])
        if len(x) != len(y):
            raise BadInput(f"There are {len(x)} images but {len(y)} labels.")
        return Examples(x[None], y[None])

    def predictions(self, outputs: Tensor, x: Any) -> np.ndarray:
        return np.asarray(self.labels)[outputs[:, : len(self.labels)].argmax(1).numpy()]


class Benchmark(ImageProblem):
    """One of the paper's data sets. A task comes up as often as it has sets of `ways` classes."""

    PAPER_ITERATIONS = 60_000

    def converted_rate(self, printed: float, M: int, tasks: int, iterations: float) -> float:
        """A printed weight rate in Algorithm 1's units: the authors' step lacks the factor n/M.

        A shorter run raises it as 1/√T, like Theorem 1, so that the weights can still travel.
        """
        return float(f"{printed * M / tasks * math.sqrt(self.PAPER_ITERATIONS / iterations):.3g}")

    def frequencies(self, split: str = "train") -> np.ndarray:
        counts = [math.comb(len(task), self.outputs) for task in self.splits[split].values()]
        return np.array(counts) / sum(counts)

    def digest(self) -> str:
        """Leaves out the tasks, which follow from the images, the settings and the seed."""
        return checksum(self.images.checksum)


def _pair(examples: Any) -> tuple[Any, pd.Series]:
    """A task's images and labels, from any of the forms that `adapt` takes."""
    if isinstance(examples, str | os.PathLike):
        examples = folders.classes(Path(examples).expanduser())
    if isinstance(examples, Mapping) and all(map(pd.api.types.is_list_like, examples.values())):
        pairs = [(image, label) for label, images in examples.items() for image in images]
        examples = [image for image, _ in pairs], [label for _, label in pairs]
    if isinstance(examples, tuple | list) and len(examples) == 2:
        images, labels = examples
        labels = labels.tolist() if hasattr(labels, "tolist") else labels
        if isinstance(labels, tuple | list | range) and all(map(pd.api.types.is_scalar, labels)):
            if pd.isna(list(labels)).any():
                raise BadInput("Every image needs a label, but some labels are missing.")
            return images, pd.Series(labels)
    raise BadInput(
        "adapt takes a pair (images, labels), a dict from each label to a list of its images, "
        "or a folder that holds a folder for each class."
    )


def _check_sizes(splits: Splits, ways: int, shots: int) -> None:
    tasks = [task for split in splits.values() for task in split.items()]
    if small := sorted({f"{name} has {len(task)}" for name, task in tasks if len(task) < ways}):
        raise BadInput(f"ways is {ways}, so each task needs as many classes, but {few(small)}.")
    sizes = {(f"{name}/{key}", len(rows)) for name, task in tasks for key, rows in task.items()}
    if small := sorted(f"{name} has {size}" for name, size in sizes if size < shots):
        raise BadInput(f"Each class needs N + queries = {shots} images, but {few(small)}.")
