"""A user's own table, where a column names each row's task."""

import copy
import hashlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor
from tqdm.auto import tqdm

from nbsrc.data import columns, encoding, standalone, targets
from nbsrc.data.standalone import Description
from nbsrc.data.store import checksum, few
from nbsrc.parameters import BadInput, check_size
from nbsrc.problems.splits import shared, split_tasks
from nbsrc.problems.supervised import Examples, Halves, SupervisedProblem
from nbsrc.settings import Settings

Names = Iterable[Any] | None

LARGEST_DENSE = 50_000_000  # Encoded cells.


class Table(SupervisedProblem):
    """A few-shot problem made of a DataFrame: predict one column from others, task by task.

    Args:
        frame: One row for each example.
        task: The column that names a row's task, such as a site or a patient.
        target: The column to predict.
        kind: "regression" or "classification". By default it is guessed from the target.
        features: The columns to predict from. By default, all others but a saved row index.
        order: A column of times. A task then adapts on earlier rows, and predicts later ones.
        train, validation, test: Lists of tasks. Those not given are split off by `seed`. If none
            is given, `compare` tests every task in turn.
        seed: Decides that split.

    Example:
        >>> firms = nbsrc.Table(frame, task="firm", target="invest", order="year")
        >>> nbsrc.compare(firms)
    """

    name = "Table"
    guard = True

    def __init__(
        self,
        frame: pd.DataFrame,
        *,
        task: Hashable,
        target: Hashable,
        kind: str | None = None,
        features: Names = None,
        order: Hashable | None = None,
        train: Names = None,
        validation: Names = None,
        test: Names = None,
        seed: int = 0,
    ) -> None:
        self.task, self.target, self.order = task, target, order
        self._named = named = _feature_names(_rows(frame), features, task, target)
        self._as_typed = {name: columns.column(frame, name) for name in [*named, task, target]}
        self.features = [
            name
            for name in named
            if features is not None or not columns.is_saved_index(self._as_typed[name])
        ]
        if not self.features:
            raise BadInput(f"The table has no column to predict from but its row index, {named}.")
        self.kind, y = targets.read(self._as_typed[target], kind)
        reading = tqdm(self.features, desc="Reading the table", leave=False, delay=1)
        self._columns = {name: columns.feature(self._as_typed[name]) for name in reading}
        self._columns[target] = y
        self._times = None if order is None else _times(columns.column(frame, order))
        self.rows = self._rows_by_task(columns.complete(columns.labels(self._as_typed[task])))

        train, validation, test = map(_plain_names, (train, validation, test))
        self._split_is_given = any(names is not None for names in (train, validation, test))
        self.splits = split_tasks(self._names(), train, validation, test, seed)
        if twice := shared(*map(set, self.splits.values())):
            raise BadInput(f"Splits must not share a task, but two hold {few(list(twice))}.")
        self._encode()
        for name, feature in zip(self.features, self.description["features"], strict=True):
            encoding.refuse_identifier(feature, len(self._training_rows()))
            encoding.checked(feature, self._columns[name])

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(tasks)} {split}" for split, tasks in self.splits.items())
        return f"<Table of {len(self.y):,} rows: {self.kind} of {self.target!r}; tasks: {counts}>"

    def _rows_by_task(self, tasks: pd.Series) -> dict[Any, np.ndarray]:
        """Each task's rows, from the earliest to the latest if they have an order."""
        codes, found = tasks.factorize()
        rows = pd.Series(codes).groupby(codes).indices
        if self._times is not None:
            rows = {code: own[self._times[own].argsort(stable=True)] for code, own in rows.items()}
        by_name = {columns.plain(name): rows[code] for code, name in enumerate(found)}
        if len(by_name) < len(found):
            raise BadInput(f"Column {self.task!r} has different values that read the same as text.")
        return by_name

    def _names(self) -> list[Any]:
        return sorted(self.rows, key=lambda name: (isinstance(name, str), name))

    def _training_rows(self) -> np.ndarray:
        return np.concatenate([self.rows[name] for name in self.splits["train"]])

    def _encode(self, literal: bool = False) -> None:
        """Turn all rows into numbers, by what the training tasks' rows show."""
        training, y = self._training_rows(), self._columns[self.target]
        found = [self._columns[name] for name in self.features]
        features = [encoding.describe(values.iloc[training], literal) for values in found]
        self._adopt({"features": features, "target": targets.describe(y, training, self.kind)})
        self._places, self._values = standalone.encode(features, found)
        self.y = torch.from_numpy(targets.encode(self.description["target"], y))
        for cached in ("_digest", "_shuffled"):
            vars(self).pop(cached, None)

    def _adopt(self, description: Description) -> None:
        self.description, target = description, description["target"]
        self.input_size = sum(map(standalone.width, description["features"]))
        self.classifies = "classes" in target
        if self.classifies:
            self.classes = self.labels = pd.Index(target["classes"])
            self.outputs = len(self.classes)
        else:
            self.score_unit = target["std"] * target["std"]

    @classmethod
    def without_rows(cls, description: Description, splits: dict[str, list[Any]]) -> Self:
        """What a stored run knows of its table: enough to adapt and predict, not to evaluate."""
        table = cls.__new__(cls)
        table._adopt(description)
        table.splits, table.rows, table.has_examples = splits, {}, False
        return table

    def _as_format_1_read_it(self) -> Self:
        """Runs of format 1 kept a saved index, stray spaces and rounding errors as they came."""
        table = copy.copy(self)
        table._columns, table.features = self._as_typed, self._named
        table._encode(literal=True)
        content = hashlib.sha256(table._inputs(slice(None)).tobytes() + table.y.numpy().tobytes())
        for rows in table.rows.values():
            content.update(rows.tobytes())
        target = table.description["target"]
        unit = target["classes"] if table.classifies else (target["mean"], target["std"])
        table._digest = checksum((content.hexdigest(), list(table.rows), table.splits, unit))
        return table

    @property
    def encoding(self) -> pd.Series:
        """What became of each feature."""
        words = map(encoding.in_words, self.description["features"])
        left_out = [name for name in self._named if name not in self.features]
        return pd.Series(
            dict(zip(self.features, words, strict=True))
            | dict.fromkeys(left_out, "left out: a saved row index")
        )

    @property
    def x(self) -> Tensor:
        """All rows as the model's inputs. The tensor is sparse if a dense one would be huge."""
        if len(self.y) * self.input_size <= LARGEST_DENSE:
            return torch.from_numpy(self._inputs(slice(None)))
        x = self._sparse(np.arange(len(self.y))).tocoo()
        places = torch.from_numpy(np.array(x.coords))
        return torch.sparse_coo_tensor(places, x.data, x.shape, check_invariants=False)

    def _inputs(self, rows: np.ndarray | slice) -> np.ndarray:
        """A row holds one number for each feature until now, however many categories there are."""
        return standalone.dense(self._places[rows], self._values[rows], self.input_size)

    def _sparse(self, rows: np.ndarray) -> sparse.csr_array:
        starts = np.arange(len(rows) + 1) * len(self.features)
        entries = self._values[rows].ravel(), self._places[rows].ravel(), starts
        return sparse.csr_array(entries, shape=(len(rows), self.input_size))

    def training_data(self) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        """The training tasks' inputs and targets, and the number of each row's task."""
        rows, sizes = self._training_rows(), [len(self.rows[t]) for t in self.splits["train"]]
        return self._sparse(rows), self.y.numpy()[rows], np.repeat(np.arange(len(sizes)), sizes)

    def _most_shots(self) -> dict[Any, int]:
        """The most rows that each task can adapt on, and still have one left to be scored on."""
        used = {name: self.rows[name] for names in self.splits.values() for name in names}
        if (times := self._times) is None:
            return {name: len(rows) - 1 for name, rows in used.items()}
        return {name: int((times[rows] < times[rows[-1]]).sum()) for name, rows in used.items()}

    def defaults(
        self, preset: str, given: Mapping[str, Any], method: frozenset[str]
    ) -> dict[str, Any]:
        """Ten rows to adapt on, or half the smallest task's, but at least three."""
        smallest = min(self._most_shots().values()) + 1
        own = {"N": min(10, max(3, smallest // 2)), "alpha": 0.3 if self.classifies else 0.03}
        return super().defaults(preset, given, method) | own

    def prepared(self, settings: Settings, seed: int) -> Self:
        if not self.has_examples:
            return self
        s = settings
        batch = s.M * (s.N + max(s.queries, s.test_queries)) * self.input_size
        check_size("M × (N + queries) × the encoded columns", batch, 1e8)
        if small := [(name, most) for name, most in self._most_shots().items() if most < s.N]:
            sizes = few([f"{name!r} has {most + (self.order is None)}" for name, most in small])
            more = "one more" if self.order is None else "a later one"
            before = "" if self.order is None else f" before its last {self.order!r}"
            raise BadInput(
                f"Each task needs N = {s.N} rows to adapt on and {more} to be scored on, but "
                f"{sizes}{before}. Lower N, or leave those tasks out."
            )
        return self._as_format_1_read_it() if getattr(s, "format1", False) else self

    @cached_property
    def _digest(self) -> str:
        content = hashlib.sha256()
        times = [] if self._times is None else [self._times]
        for part in (self._places, self._values, self.y.numpy(), *times, *self.rows.values()):
            content.update(part.tobytes())
        sizes = [(name, len(rows)) for name, rows in self.rows.items()]
        return checksum((content.hexdigest(), sizes, self.splits, self.description))

    def digest(self) -> str:
        return self._digest

    def users_code(self) -> object:
        return self if self.is_subclassed else None

    def tasks(self, split: str) -> Sequence[Any]:
        return self.splits[split]

    def unsplit_tasks(self) -> list[Any]:
        return [] if self._split_is_given else self._names()

    def resplit(self, splits: Mapping[str, Sequence[Any]]) -> Self:
        table = copy.copy(self)
        table.splits = {split: list(names) for split, names in splits.items()}
        table._encode()
        return table

    def frequencies(self, split: str = "train") -> np.ndarray:
        if not self.has_examples:
            return super().frequencies(split)
        sizes = np.array([len(self.rows[name]) for name in self.splits[split]])
        return sizes / sizes.sum()

    def episodes(
        self, rng: np.random.Generator, split: str, tasks: np.ndarray, N: int, queries: int
    ) -> tuple[Examples, Examples]:
        """Where a task has too few other rows, its queries repeat them. None is a support row."""
        if not self.has_examples:
            raise BadInput(
                "A run holds none of its table's rows. Pass load your Table as problem=."
            )
        drawn = np.empty((len(tasks), N + queries), int)
        counts = np.empty((len(tasks), 1), int)
        for k, task in enumerate(tasks.tolist()):
            rows = self._draw(rng, self.rows[self.splits[split][task]], N, queries)
            counts[k], drawn[k, : len(rows)] = len(rows), rows
        return self._halves(drawn, counts, N, queries)

    def _halves(self, drawn: np.ndarray, counts: np.ndarray, N: int, queries: int) -> Halves:
        """From the first `counts` of each episode's `drawn` rows."""
        query = np.take_along_axis(drawn, N + np.arange(queries) % (counts - N), axis=1)
        return self._examples(drawn[:, :N]), self._examples(query)

    @cached_property
    def _shuffled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The training rows, shuffled within each task, and each task's start and size in them."""
        rng = np.random.default_rng(0)
        rows = [rng.permutation(self.rows[name]) for name in self.splits["train"]]
        sizes = np.array([len(own) for own in rows])
        return np.concatenate(rows), sizes.cumsum() - sizes, sizes

    def training_episodes(
        self, rng: np.random.Generator, tasks: np.ndarray, N: int, queries: int, adapts: bool
    ) -> Halves:
        """Like `episodes`, but for the whole batch at once, which takes a fifth of the time.

        Each episode draws from a random stretch of its task's shuffled rows, twice its own length.
        """
        if self._times is not None or self.is_subclassed:
            return self.episodes(rng, "train", tasks, N, queries)
        rows, starts, sizes = self._shuffled
        starts, sizes, stretch = starts[tasks, None], sizes[tasks, None], 2 * (N + queries)
        keys = rng.random((len(tasks), stretch + 1))
        order = (keys[:, 1:] + (np.arange(stretch) >= sizes)).argsort(1)[:, : N + queries]
        drawn = rows[starts + (order + (keys[:, :1] * sizes).astype(int)) % sizes]
        return self._halves(drawn, np.minimum(sizes, N + queries), N, queries)

    def _draw(self, rng: np.random.Generator, rows: np.ndarray, N: int, queries: int) -> np.ndarray:
        """N of a task's rows, and then up to `queries` others.

        With an order, the N follow one another from a random start, and the others are all later.
        """
        if self._times is None:
            return rows[rng.choice(len(rows), min(len(rows), N + queries), replace=False)]
        times = self._times[rows]
        end = rng.integers(N, times.searchsorted(times[-1]) + 1)
        later = rows[times.searchsorted(times[end - 1], side="right") :]
        chosen = rng.choice(len(later), min(len(later), queries), replace=False)
        return np.concatenate([rows[end - N : end], later[chosen]])

    def _examples(self, rows: np.ndarray) -> Examples:
        """NumPy gathers a few rows several times as fast as torch."""
        return Examples(*map(torch.from_numpy, (self._inputs(rows), self.y.numpy().take(rows, 0))))

    def inputs(self, x: Any) -> Tensor:
        features, frame = self.description["features"], _rows(x).rename(columns=str)
        found = [encoding.checked(one, columns.column(frame, one["name"])) for one in features]
        return torch.tensor(standalone.dense(*standalone.encode(features, found), self.input_size))

    def support(self, examples: Any) -> Examples:
        x, target = self.inputs(examples), self.description["target"]
        y = columns.complete(columns.column(examples.rename(columns=str), target["name"]))
        return Examples(x[None], torch.from_numpy(targets.encode(target, y))[None])

    def predictions(self, outputs: Tensor, x: Any) -> np.ndarray:
        return standalone.answers(self.description["target"], outputs.numpy())


def _rows(frame: Any) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        what = "an empty one" if isinstance(frame, pd.DataFrame) else f"a {type(frame).__name__}"
        raise BadInput(f"Give the rows as a pandas DataFrame, not {what}.")
    return frame


def _plain_names(names: Any) -> Any:
    return (
        list(dict.fromkeys(map(columns.plain, names)))
        if pd.api.types.is_list_like(names)
        else names
    )


def _feature_names(
    frame: pd.DataFrame, given: Names, task: Hashable, target: Hashable
) -> list[Any]:
    others = [name for name in frame if name not in (task, target)]
    chosen = others if given is None else [given] if isinstance(given, str) else list(given)
    if not chosen or target in chosen or task == target:
        raise BadInput(
            f"task, target and features must name different columns, not {task!r}, {target!r} "
            f"and {chosen}."
        )
    return list(dict.fromkeys(chosen))


def _times(values: pd.Series) -> np.ndarray:
    """Each row's rank in time. Rows of one time share theirs."""
    if not (isinstance(values.dtype, pd.CategoricalDtype) and values.dtype.ordered):
        columns.quantity(values)
    return columns.complete(values).factorize(sort=True)[0]
