"""A table's target: whether it holds amounts or classes, and how it becomes numbers."""

import warnings

import numpy as np
import pandas as pd

from nbsrc.data import columns, standalone
from nbsrc.data.encoding import MOST_CATEGORIES, describe_quantity
from nbsrc.data.standalone import Description
from nbsrc.data.store import few
from nbsrc.parameters import BadInput, check_name


def _guess_kind(y: pd.Series) -> str:
    """Labels, flags and two values are classes. For a few whole numbers, the guess is stated."""
    columns.refuse_quantities_as_text(y)
    if y.dtype.kind not in "iufmM" or (levels := y.nunique()) == 2:
        return "classification"
    if levels > 20 or y.dtype.kind in "mM" or (standalone.numbers(columns.quantity(y)) % 1).any():
        return "regression"
    kind = "classification" if levels <= 10 else "regression"
    warnings.warn(
        f"The target {y.name!r} takes {levels} whole values, which may be classes or amounts. "
        f'Taking it for {kind}; kind="classification" or kind="regression" settles it.',
        stacklevel=4,
    )
    return kind


def read(y: pd.Series, kind: str | None) -> tuple[str, pd.Series]:
    """The kind of problem, given or guessed, and the target as that kind needs it."""
    kind = _guess_kind(columns.complete(y)) if kind is None else kind
    check_name("kind", kind, ("regression", "classification"))
    if kind == "classification":
        return kind, columns.complete(y if columns.is_quantity(y) else columns.labels(y))
    if y.dtype.kind in "mM":
        raise BadInput(f"The target {y.name!r} holds times. Give it as a number, such as days.")
    return kind, columns.quantity(columns.complete(y))


def describe(y: pd.Series, training: np.ndarray, kind: str) -> Description:
    """Its classes, in all tasks, or its mean and standard deviation in the `training` rows."""
    if kind == "classification":
        found = sorted(y.drop_duplicates().tolist(), key=str)
        if not 2 <= len(found) <= MOST_CATEGORIES:
            raise BadInput(f"{y.name!r} must have 2 to 200 classes, not {len(found):,}.")
        classes = [name if isinstance(name, bool) else columns.plain(name) for name in found]
        return {"name": str(y.name), "classes": classes}
    scale = describe_quantity(y.iloc[training])
    if not scale["varies"]:
        raise BadInput(f"The target {y.name!r} is constant in the training tasks.")
    return {key: scale[key] for key in ("name", "mean", "std")}


def encode(target: Description, y: pd.Series) -> np.ndarray:
    """The numbers of some rows' classes, or their standardised amounts as [row, 1]."""
    if "classes" not in target:
        scaled = (standalone.numbers(columns.quantity(y)) - target["mean"]) / target["std"]
        return scaled.astype(np.float32)[:, None]
    codes = standalone.category_codes(list(map(standalone.label, target["classes"])), y)
    if unknown := y[codes < 0].unique().tolist():
        raise BadInput(f"The labels {few(unknown)} are not among {few(target['classes'])}.")
    return codes.astype(np.int64)
