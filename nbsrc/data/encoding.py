"""Decides, from the training tasks' rows alone, how each column becomes numbers.

The decision is a *description* of plain values. A run stores it, and `standalone` applies it.
"""

import warnings

import numpy as np
import pandas as pd

from nbsrc.data import columns, standalone
from nbsrc.data.standalone import Description
from nbsrc.data.store import few
from nbsrc.parameters import BadInput

MOST_CATEGORIES = 200


def _only_rounding_varies(known: np.ndarray) -> bool:
    """Whether different numbers are one number but for rounding, as 0.3 and 0.1 + 0.2 are."""
    size, spread = np.abs(known).max(), np.ptp(known)
    if size < 1e-9:  # What rounding leaves of a zero has few binary digits; a measurement has many.
        return not (np.frexp(known)[0] * 2**12 % 1).any()
    if size < 2**53 and not (known % 1).any():
        return False
    through_float32 = spread <= 4 * np.finfo(np.float32).eps * size and len(known) <= 10
    return bool(through_float32 or spread <= 64 * np.finfo(float).eps * size)


def describe_quantity(values: pd.Series, literal: bool = False) -> Description:
    """How to standardise a column. If `literal`, the least difference counts as variation."""
    known = pd.Series(standalone.numbers(values)).dropna()
    different = known.unique()
    varies = len(different) > 1 and (literal or not _only_rounding_varies(different))
    # A power of two rescales exactly, and keeps the squares of extreme numbers finite.
    unit = 2.0 ** (np.frexp(known.abs().max())[1] - 1) if len(known) else 1.0
    return {
        "name": str(values.name),
        "mean": float((known / unit).mean() * unit) if len(known) else 0.0,
        "std": float((known / unit).std(ddof=0) * unit) if varies else 1.0,
        "varies": varies,
        "is_time": values.dtype.kind in "mM",
        "flags_gaps": len(known) < len(values),
    }


def describe(values: pd.Series, literal: bool = False) -> Description:
    """How to encode a feature: standardised, or as an indicator for each category."""
    if columns.is_quantity(values):
        return describe_quantity(values, literal)
    levels = [standalone.label(level) for level in sorted(values.dropna().unique(), key=str)]
    return {"name": str(values.name), "levels": levels, "flags_gaps": bool(values.isna().any())}


def refuse_identifier(feature: Description, rows: int) -> None:
    """Categories that hardly recur say nothing about other rows."""
    if (count := len(feature.get("levels", []))) > min(MOST_CATEGORIES, max(20, rows // 2)):
        raise BadInput(
            f"Column {feature['name']!r} has {count:,} different values in {rows:,} training rows, "
            "like an identifier or free text. Name the columns to use in features=, or group its "
            "values."
        )


def checked(feature: Description, values: pd.Series) -> pd.Series:
    """A column of any rows, once it is seen to be of the kind that training knew."""
    if "levels" in feature:
        if (unseen := standalone.category_codes(feature["levels"], values) == -1).any():
            warnings.warn(
                f"Column {values.name!r} has categories that no training task has: "
                f"{few(list(values[unseen].unique()))}. They count as none of the known ones.",
                stacklevel=1,
            )
        return values
    if not feature["varies"]:
        return (
            values if columns.is_quantity(values) else values.isna().map({True: np.nan, False: 0})
        )
    if values.notna().any() and (values.dtype.kind in "mM") != feature["is_time"]:
        raise BadInput(f"Column {values.name!r} is {values.dtype}, unlike in training.")
    distance = np.abs(standalone.numbers(columns.quantity(values)) - feature["mean"])
    if (far := distance / feature["std"] > np.finfo(np.float32).max).any():
        raise BadInput(
            f"Column {values.name!r} has {columns.cells(values, far)}, which is too far from the "
            "training tasks' values to compute with."
        )
    return values


def in_words(feature: Description) -> str:
    """What becomes of a feature."""
    if "levels" in feature:
        return f"{len(feature['levels'])} categories" + "; gaps flagged" * feature["flags_gaps"]
    scale = "standardised" if feature["varies"] else "constant in training, so set to 0"
    return scale + "; gaps filled with the mean and flagged" * feature["flags_gaps"]
