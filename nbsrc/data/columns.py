"""Reads a table's columns as people type them, or names the column, row and value that it cannot.

A column comes out as a *quantity* (numbers, flags, dates or durations) or as pandas' categories.
"""

import calendar
import re
import unicodedata
from collections.abc import Hashable

import numpy as np
import pandas as pd
from pandas.api import types

from nbsrc.data import standalone
from nbsrc.data.store import few
from nbsrc.parameters import BadInput, suggestion

# The names that pandas, R and their readers give to a row index that was saved as a column.
_INDEX_NAME = re.compile(r"(Unnamed: \d+|X)(\.\d+)?|index|level_0|row\.?names|\.\.\.\d+|")
_NUMBER = r"[\W\d]*\d[\W\deET]*"  # Also 1,5 and $3 and 2024-01-31.
_MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in [*calendar.month_name[1:], "Sept"])
_DATE = (
    rf"(?i)(?:[a-z]+day,? |[a-z]{{3}},? )?[\W\d]*(?:{_MONTH})\W*\d[\W\d]*(?:[ap]m|[a-z]{{3,4}})?"
    r"|[\W\dT]*\d:\d\d[\W\d]*[a-z]{0,4}"
)
_WITH_UNIT = r"^\W?\d(?:[\d ]|(?P<point>[.,]\d))*?(?P<space> )?(?P<unit>(?:[^\W\d]|°)\D{0,11}\d?)$"
_UNITS = r"[kmcdµun]?[glLms]|lbs?|oz|in|ft|hr?s?|min|sec|°[CF]?"
_BAND = r"\d{1,3} ?[-–] ?\d{1,3}|\d+ ?\+|[<>≤≥]=? ?\d+"
_MONEY = (
    r"(?:[A-Z]{0,3}[$€£¥₹]|Rs\.?|kr\.?|USD|EUR|GBP|JPY|CHF|INR|CNY|CAD|AUD) ?-?\d[\d., ]*\w{0,2}"
)


def is_quantity(values: pd.Series) -> bool:
    """Whether a column holds numbers, flags, dates or durations."""
    return values.dtype.kind in "biufmM"


def cells(values: pd.Series, chosen: np.ndarray | pd.Series) -> str:
    """The first chosen cell and its row, and how many more there are, for a message."""
    places = np.flatnonzero(chosen)
    value, more = values.iloc[places[0]], len(places) - 1
    shown = repr(value) if isinstance(value, str) else str(value)
    return f"{shown} in row {values.index[places[0]]}" + (f", and {more:,} more" if more else "")


def column(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    """One column. Numbers, flags, dates and times that are held as objects get their own type."""
    if not isinstance(name, Hashable) or name not in frame:
        close = suggestion(name, list(map(str, frame)))
        raise BadInput(f"The table has no column {name!r}.{close} It has: {few(list(frame))}.")
    if isinstance(values := frame[name], pd.DataFrame):
        raise BadInput(f"The table has several columns named {name!r}.")
    values = standalone.typed(values)
    if values.dtype.kind == "c":
        raise BadInput(f"Column {name!r} holds complex numbers. Give each part as a column.")
    if values.dtype == object and not all(map(types.is_scalar, values)):
        odd = cells(values, ~values.map(types.is_scalar))
        raise BadInput(f"Column {name!r} holds lists or other objects, not single values: {odd}.")
    return values


def complete(values: pd.Series) -> pd.Series:
    """A column that may have no gaps."""
    if (gaps := values.isna()).any():
        raise BadInput(
            f"Column {values.name!r} is missing in the rows {few(list(values.index[gaps]))}. "
            f"Fill them, or leave them out with frame.dropna(subset=[{values.name!r}])."
        )
    return values


def quantity(values: pd.Series) -> pd.Series:
    """A column that must hold finite numbers or real dates, apart from gaps."""
    name = values.name
    if not is_quantity(values) and values.notna().any():
        words = values.notna() & pd.to_numeric(values.astype(object), errors="coerce").isna()
        odd = cells(values, words if words.any() else values.notna())
        raise BadInput(f"Column {name!r} must hold numbers or dates, not {odd}.")
    if (infinite := np.isinf(standalone.numbers(values))).any():
        raise BadInput(
            f"Column {name!r} is infinite in the rows {few(list(values.index[infinite]))}."
        )
    if values.dtype.kind == "M":
        years = values.dt.year
        if (far := (years >= 2999) | (years <= 1)).any():
            raise BadInput(
                f"Column {name!r} has the date {cells(values, far)}. If that stands for no date, "
                "replace it with pd.NaT: beside it, the real dates would all look the same."
            )
    return values


def _reads_as_quantity(text: pd.Series) -> pd.Series:
    """Which of some different texts are numbers or dates, with or without a unit."""
    point, space, unit = (part for _, part in text.str.extract(_WITH_UNIT).items())
    # 2B, 3rd and 1 Poor are labels. A number before a word is an amount if it has decimals, if the
    # word is a common unit, or if all have the same word after a space, or if there are very many.
    shared = space.notna() & (unit.nunique() == 1 < unit.count())
    amounts = point.notna() | unit.fillna("").str.fullmatch(_UNITS) | shared | (unit.count() > 20)
    others = text.str.fullmatch(f"{_NUMBER}|{_MONEY}") | text.str.fullmatch(_DATE)
    return unit.notna() & amounts | others


def refuse_quantities_as_text(values: pd.Series) -> None:
    """Text such as 1,5 or 12.5 kg or 2024-01-31 would pass for so many unrelated categories."""
    if is_quantity(values) or isinstance(values.dtype, pd.CategoricalDtype | pd.IntervalDtype):
        return
    codes, found = values.factorize()
    text = pd.Series(found, dtype=object).map(standalone.label).astype(object).str.strip()
    bands = text.str.fullmatch(_BAND)
    if len(text) <= 12 and bands.any() and (bands | text.str.fullmatch(r"\d*")).all():
        return  # Such as 0, 1, 2 and 3+, which are labels.
    like = _reads_as_quantity(text).to_numpy(bool)
    known = codes >= 0
    if not known.any() or max(like.mean(), like[codes[known]].mean()) <= 0.5:
        return
    plain = pd.to_numeric(text, errors="coerce").notna().to_numpy()
    usual = plain if plain[codes[known]].mean() > 0.5 else like
    labels = 'or with .astype("category") if they are labels.'
    if (odd := known & ~usual[codes]).any():
        raise BadInput(
            f"Column {values.name!r} holds numbers or dates as text, but for {cells(values, odd)}. "
            f"Correct those, and convert it with pd.to_numeric or pd.to_datetime, {labels}"
        )
    raise BadInput(
        f"Column {values.name!r} holds numbers or dates as text, such as {cells(values, known)}. "
        f"Remove any unit, and convert it with pd.to_numeric or pd.to_datetime, {labels}"
    )


def _tidied(value: object) -> object:
    """Text without the differences that nobody can see."""
    if not isinstance(value, str):
        return value
    return " ".join(re.sub("[\u200b\ufeff]", "", unicodedata.normalize("NFC", value)).split())


def _skeleton(value: object) -> str:
    """What is left of a label without its case, its accents, and a whole number's idle zeros."""
    letters = unicodedata.normalize("NFKD", standalone.label(value).casefold())
    bare = "".join(letter for letter in letters if not "\u0300" <= letter <= "\u036f")
    return re.sub(r"^0*(\d+)(\.0*)?$", r"\1", bare)


def labels(values: pd.Series) -> pd.Series:
    """A column of names, as categories. Blank cells are gaps, and stray spaces make no new name.

    Names that differ only in case or accents may be one name or two, so they are refused, unless
    the user has declared the categories and typed them tidily.
    """
    codes, found = values.factorize()
    typed = pd.Series(list(found), dtype=object)
    tidy = typed.map(_tidied).astype(object)
    names = typed.mask(tidy.duplicated(keep=False), tidy).mask(tidy == "")
    skeletons = tidy.map(_skeleton)
    for _, alike in tidy[skeletons.duplicated(keep=False)].groupby(skeletons, sort=False):
        declared = isinstance(values.dtype, pd.CategoricalDtype) and alike.equals(
            typed[alike.index]
        )
        if len(spellings := alike.drop_duplicates()) > 1 and not declared:
            first, second = (cells(values, codes == code) for code in spellings.index[:2])
            raise BadInput(
                f"Column {values.name!r} has {first}, but also {second}. If they are the same, "
                'spell them alike. If they differ, say so with .astype("category").'
            )
    merged, categories = names.factorize()
    result = pd.Categorical.from_codes(np.append(merged, -1)[codes], categories)
    return pd.Series(result, values.index, name=values.name)


def feature(values: pd.Series) -> pd.Series:
    """A column to predict from."""
    refuse_quantities_as_text(values)
    return quantity(values) if is_quantity(values) else labels(values)


def is_saved_index(values: pd.Series) -> bool:
    """Whether a column is a row index that was written to a file, or what a trailing comma left."""
    if not isinstance(name := values.name, str) or not _INDEX_NAME.fullmatch(name):
        return False
    counts_rows = values.dtype.kind in "iu" and values.is_unique and values.is_monotonic_increasing
    if name.startswith("X"):  # R's name for one, but many a user's for a feature.
        return counts_rows and values.iloc[0] == 1 and values.iloc[-1] == len(values)
    if name == "index":
        return values.dtype.kind in "iu" and values.is_unique
    return True


def plain(name: object) -> str | int | float:
    """A task's or a class's name as a stored run can hold it."""
    name = pd.Timestamp(name) if isinstance(name, np.datetime64) else name
    name = name.item() if isinstance(name, np.generic) else name
    return name if type(name) in (str, int, float) else str(name)  # type: ignore[return-value]
