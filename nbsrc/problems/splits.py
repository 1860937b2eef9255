"""Splits a user's tasks into training, validation and test tasks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from nbsrc.data.store import few
from nbsrc.parameters import BadInput, check

T = TypeVar("T")

SPLITS = ("train", "validation", "test")
HELD_OUT = 0.2  # The share of the tasks that goes to testing, and again to validation.


def _among(tasks: Sequence[T]) -> Callable[[T], bool]:
    """`task in tasks`, in constant time for names. An environment's task may be any other value."""
    names = {task for task in tasks if isinstance(task, str | int | float)}
    others = [task for task in tasks if not isinstance(task, str | int | float)]
    return lambda task: (
        task in names or task in others if isinstance(task, str | int | float) else task in tasks
    )


def split_tasks(
    tasks: Sequence[T],
    train: Iterable[T] | None,
    validation: Iterable[T] | None,
    test: Iterable[T] | None,
    seed: int,
) -> dict[str, list[T]]:
    """Each split's tasks. Those given stay as they are; the others are drawn from the rest.

    The rest is `tasks` without the given ones. Only where `test` has nowhere else to come from is
    `train` itself divided. Where no task can be spared for validation, it takes the training tasks.
    """
    splits = {
        name: listed(name, chosen, tasks)
        for name, chosen in zip(SPLITS, (train, validation, test), strict=True)
        if chosen is not None
    }
    is_taken = _among([task for taken in splits.values() for task in taken])
    rest = [task for task in tasks if not is_taken(task)]
    if not rest and "test" not in splits:
        rest = splits.pop("train", [])
    if len(rest) < len({"train", "test"} - set(splits)):
        raise BadInput(
            f"Training and testing each need a task of their own, but only {rest} is left for "
            f"{' and '.join(name for name in ('train', 'test') if name not in splits)}."
        )
    if "train" in splits:
        spared = len(rest) if "test" in splits else 0 if "validation" in splits else len(rest) // 2
        sizes = {"test": len(rest) - spared, "validation": spared}
    else:
        share = max(1, round(HELD_OUT * len(rest)))
        sizes = {"test": share, "validation": share if len(rest) >= 5 else 0, "train": len(rest)}
    order = np.random.default_rng(check("seed", seed)).permutation(len(rest)).tolist()
    for name, size in sizes.items():
        if name not in splits:
            splits[name], order = [rest[i] for i in sorted(order[:size])], order[size:]
    return {name: splits[name] or splits["train"] for name in SPLITS}


def folds(tasks: Sequence[T], count: int, seed: int) -> list[dict[str, list[T]]]:
    """Splits in which every task is a test task once.

    The tasks are dealt into `count` heaps. Each heap is tested in turn, while the next one serves
    for validation. With fewer than five heaps, the training tasks serve for it.
    """
    count = min(count, len(tasks))
    heaps = np.random.default_rng(seed).permutation(len(tasks)) % count

    def fold(k: int) -> dict[str, list[T]]:
        roles = {(k + 1) % count: "validation"} if count >= 5 else {}
        found = [(roles | {k: "test"}).get(heap, "train") for heap in heaps.tolist()]
        splits = {s: [t for t, role in zip(tasks, found, strict=True) if role == s] for s in SPLITS}
        return {name: splits[name] or splits["train"] for name in SPLITS}

    return [fold(k) for k in range(count)]


def shared(train: set[T], validation: set[T], test: set[T]) -> set[T]:
    """What two splits both hold. The training tasks as a whole may serve for validation."""
    return (train | validation) & test | (train & validation if train != validation else set())


def listed(name: str, chosen: Iterable[T], tasks: Sequence[T] = ()) -> list[T]:
    """A split that the user gave, as a list. If there are `tasks`, it must choose among them."""
    single = isinstance(chosen, str | Mapping) or not isinstance(chosen, Iterable)
    if single or not (given := list(chosen)):
        raise BadInput(f"{name} must be a list of at least one task, not {chosen!r}.")
    is_known = _among(tasks)
    if len(tasks) and (unknown := [task for task in given if not is_known(task)]):
        raise BadInput(
            f"{name} names {unknown[:20]}, but the tasks are {few(list(map(repr, tasks)))}."
        )
    return given
