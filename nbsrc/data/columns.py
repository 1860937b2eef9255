"""Turns a table's columns into numbers, by what the training tasks' rows show."""

import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from nbsrc.data.store import few
from nbsrc.parameters import BadInput, suggestion

MOST_CATEGORIES = 200


def column(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    """One column. Numbers, flags and dates that are held as objects get their own type."""
    if not isinstance(name, Hashable) or name not in frame:
        close = suggestion(name, list(map(str, frame)))
        raise BadInput(f"The table has no column {name!r}.{close} It has: {few(list(frame))}.")
    if isinstance(values := frame[name], pd.DataFrame):
        raise BadInput(f"The table has several columns named {name!r}.")
    if values.dtype != object:
        return values
    if not all(map(types.is_scalar, values)):
        raise BadInput(f"Column {name!r} holds lists or other objects, not single values.")
    held = types.infer_dtype(values, skipna=True)
    if held in ("date", "datetime"):
        return pd.to_datetime(values, utc=True)
    numeric = ("integer", "floating", "mixed-integer-float", "decimal")
    return pd.to_numeric(values) if held in numeric else values.convert_dtypes()


def complete(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    """A column that may have no gaps."""
    if (gaps := (values := column(frame, name)).isna()).any():
        raise BadInput(
            f"Column {name!r} is missing in the rows {few(list(frame.index[gaps]))}. "
            f"Fill them, or leave them out with frame.dropna(subset=[{name!r}])."
        )
    return values


def _is_quantity(values: pd.Series) -> bool:
    return values.dtype.kind in "biufmM"


def numbers(values: pd.Series) -> np.ndarray:
    """Floats, with NaN for what is missing. Dates and durations count seconds."""
    if values.dtype.kind == "M":
        values = pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC")
    if values.dtype.kind == "m":
        values = values.dt.total_seconds()
    if not _is_quantity(values) and values.notna().any():
        example = values.dropna().iloc[0]
        raise BadInput(f"Column {values.name!r} must hold numbers or dates, not {example!r}.")
    floats = values.to_numpy(float, na_value=np.nan)
    if (infinite := np.isinf(floats)).any():
        rows = few(list(values.index[infinite]))
        raise BadInput(f"Column {values.name!r} is infinite in the rows {rows}.")
    return floats


def refuse_numbers_as_text(values: pd.Series) -> None:
    """Text such as 1,5 or 2024-01-31 would pass for so many unrelated categories."""
    if not _is_quantity(values) and not isinstance(values.dtype, pd.CategoricalDtype):
        text = pd.Series(values.dropna().unique()).astype(str)
        if (numeric := text.str.fullmatch(r"[\W\d]*\d[\W\deET]*")).mean() > 0.5:
            raise BadInput(
                f"Column {values.name!r} holds numbers or dates as text, such as "
                f"{text[numeric].iloc[0]!r}. Convert it with pd.to_numeric or pd.to_datetime, "
                'or with .astype("category") if they are labels.'
            )


class Quantity:
    """Standardised. A gap becomes the mean, and is flagged if training had gaps too."""

    def __init__(self, values: pd.Series) -> None:
        known = pd.Series(numbers(values)).dropna()
        self.flags_gaps, self.varies = len(known) < len(values), known.nunique() > 1
        self.mean = float(known.mean()) if len(known) else 0.0
        self.std = float(known.std(ddof=0)) if self.varies else 1.0
        self.is_time = values.dtype.kind in "mM"

    def __call__(self, values: pd.Series) -> np.ndarray:
        if self.varies and values.notna().any() and (values.dtype.kind in "mM") != self.is_time:
            raise BadInput(f"Column {values.name!r} is {values.dtype}, unlike in training.")
        scaled = (numbers(values) - self.mean) / self.std * self.varies
        return np.column_stack([np.nan_to_num(scaled), np.isnan(scaled)][: 1 + self.flags_gaps])

    def __str__(self) -> str:
        scale = "standardised" if self.varies else "constant in training, so set to 0"
        return scale + ("; gaps filled with the mean and flagged" if self.flags_gaps else "")


class Categories:
    """An indicator for each category, and for gaps. A category new to it sets none."""

    def __init__(self, values: pd.Series) -> None:
        refuse_numbers_as_text(values)
        self.levels = pd.Index(sorted(values.dropna().unique(), key=str), dtype=object)
        self.flags_gaps = bool(values.isna().any())
        if len(self.levels) > min(MOST_CATEGORIES, max(20, len(values) // 2)):
            raise BadInput(
                f"Column {values.name!r} has {len(self.levels):,} different values in "
                f"{len(values):,} training rows, like an identifier or free text. "
                "Name the columns to use in features=, or group its values."
            )

    def __call__(self, values: pd.Series) -> np.ndarray:
        codes, gaps = self.levels.get_indexer(values.astype(object)), values.isna().to_numpy()
        if unseen := list(values[(codes < 0) & ~gaps].unique()):
            warnings.warn(
                f"Column {values.name!r} has categories that no training task has: {few(unseen)}. "
                "They count as none of the known ones.",
                stacklevel=1,
            )
        indicators = codes[:, None] == np.arange(len(self.levels))
        return np.column_stack([indicators, gaps] if self.flags_gaps else [indicators])

    def __str__(self) -> str:
        return f"{len(self.levels)} categories" + ("; gaps flagged" if self.flags_gaps else "")


class Encoder:
    """Fitted on the training tasks' rows, and then applied to any rows."""

    def __init__(self, training: pd.DataFrame, features: Sequence[Any]) -> None:
        columns = {name: column(training, name) for name in features}
        self.parts: dict[Any, Quantity | Categories] = {
            name: Quantity(values) if _is_quantity(values) else Categories(values)
            for name, values in columns.items()
        }

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        blocks = [part(column(frame, name)) for name, part in self.parts.items()]
        return np.hstack(blocks, dtype=np.float32)
