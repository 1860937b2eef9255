"""A user's own images, in folders."""

import copy
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import nn

from nbsrc.data import folders
from nbsrc.data.pixels import Format
from nbsrc.data.store import Decoded, decoded_files, deep_ranges, few
from nbsrc.parameters import BadInput
from nbsrc.problems.images import ImageProblem, Splits
from nbsrc.problems.splits import SPLITS, shared, split_tasks
from nbsrc.settings import Settings

PRESETS = {
    "smoke": {"iterations": 2, "checkpoints": 2, "M": 2, "episodes": 1},
    "quick": {"iterations": 50, "checkpoints": 6, "M": 4, "episodes": 10},
    "study": {"iterations": 3000, "checkpoints": 13, "M": 8, "episodes": 50},
    "paper": {"iterations": 60_000, "episodes": 250},
}

Names = Iterable[str] | None


class ImageFolder(ImageProblem):
    """Images as path/task/class/image, or as path/split/task/class/image.

    `train`, `validation` and `test` name tasks; those not given are split off by `seed`. A model
    sees [n, channels, size, size] in [0, 1]. A task comes up in proportion to its images.
    """

    name = "ImageFolder"
    presets = PRESETS
    transductive = False

    def __init__(
        self,
        path: str | Path,
        *,
        train: Names = None,
        validation: Names = None,
        test: Names = None,
        seed: int = 0,
        size: int = 32,
        channels: int = 3,
    ) -> None:
        if size not in range(16, 257) or channels not in (1, 3):
            raise BadInput(
                f"size must be from 16 to 256 and channels 1 or 3, not {size!r} and {channels!r}."
            )
        self.format = Format(int(size), int(channels))
        self.path = Path(path).expanduser().resolve()
        self.files: list[Path] = []
        tasks: dict[tuple[str, ...], dict[str, range]] = {}
        for (*task, label), files in _classes(self.path).items():
            rows = range(len(self.files), len(self.files) + len(files))
            tasks.setdefault(tuple(task), {})[label] = rows
            self.files += files
        chosen: dict[str, list[tuple[str, ...]]]
        named = any(names is not None for names in (train, validation, test))
        self._unsplit: dict[str, dict[str, range]] = {}
        if len(next(iter(tasks))) == 1:
            self._unsplit = {} if named else {name: task for (name,), task in tasks.items()}
            names = split_tasks([name for (name,) in tasks], train, validation, test, seed)
            chosen = {split: [(name,) for name in names[split]] for split in SPLITS}
        elif named:
            raise BadInput(f"{path} has split folders, so it takes no train, validation or test.")
        else:
            train_, validation_, test_ = (
                [task for task in tasks if _split_of(task) == split] or None for split in SPLITS
            )
            chosen = split_tasks(list(tasks), train_, validation_, test_, seed)
        self.splits = {s: {task[-1]: tasks[task] for task in chosen[s]} for s in SPLITS}
        _check_apart(self.splits)

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(tasks)} {split}" for split, tasks in self.splits.items())
        return f"<ImageFolder of {len(self.files):,} images; tasks: {counts}>"

    def defaults(
        self, preset: str, given: Mapping[str, Any], method: frozenset[str]
    ) -> dict[str, Any]:
        """Five ways and five queries, or fewer where a typical task or a class lacks them."""
        tasks = [task for split in self.splits.values() for task in split.values()]
        spare = min(len(rows) for task in tasks for rows in task.values()) - given.get("N", 1)
        queries = min(5, max(1, spare))
        return super().defaults(preset, given, method) | {
            "ways": min(5, max(2, statistics.median_high(map(len, tasks)))),
            "queries": queries,
            "test_queries": given.get("queries", queries),
        }

    def unsplit_tasks(self) -> list[Any]:
        return list(self._unsplit)

    def resplit(self, splits: Mapping[str, Sequence[Any]]) -> Self:
        folder = copy.copy(self)
        folder.splits = {s: {name: self._unsplit[name] for name in splits[s]} for s in SPLITS}
        return folder

    def users_code(self) -> object:
        return self if self.is_subclassed else None

    def fitted_format(self, settings: Settings) -> Format:
        if settings.format1:
            return self.format._replace(format1=True)
        return self.format._replace(ranges=deep_ranges(self.files))

    def load(self, ways: int, seed: int) -> tuple[Decoded, Splits]:
        return decoded_files(self.files, self.format), self.splits

    def model(self) -> nn.Module:
        """The head starts at zero: a random one drowns the first steps of a short run in noise."""
        network = super().model()
        *_, weight, _ = network.parameters()
        nn.init.zeros_(weight)
        return network

    def frequencies(self, split: str = "train") -> np.ndarray:
        sizes = np.array([sum(map(len, task.values())) for task in self.splits[split].values()])
        return sizes / sizes.sum()


def _split_of(place: tuple[str, ...]) -> str | None:
    return folders.SPLIT_FOLDERS.get(place[0].lower()) if place else None


def _classes(root: Path) -> folders.Tree:
    """The tree, once each of its folders is seen to be at a class's depth."""
    tree = folders.tree(root)
    depth = 3 if any(map(_split_of, tree)) else 2
    wrong = [at for at in tree if len(at) != depth or (depth == 3 and not _split_of(at))]
    if wrong:
        raise BadInput(
            f"{root} must hold task/class/image, or the same under train, val and test, "
            f"but these folders do not fit: {few(['/'.join(at) or '.' for at in wrong])}."
        )
    return tree


def _check_apart(splits: Splits) -> None:
    held = (
        {f"{task}/{label}" for task, classes in splits[split].items() for label in classes}
        for split in SPLITS
    )
    if twice := shared(*held):
        raise BadInput(f"Splits must not share a class, but two hold {few(sorted(twice))}.")
