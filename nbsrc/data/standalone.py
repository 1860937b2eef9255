"""A model for one task of a table. It needs only NumPy and pandas.

    predict(frame)        the target, in its own unit or labels
    predict_proba(frame)  the probability of each of MODEL["target"]["classes"]

`export` writes this file out with MODEL filled in. The package that trained the model encodes
rows and evaluates trees with these same functions.
"""

import base64
import io
import pickle
from typing import Any

import numpy as np
import pandas as pd

MODEL: dict[str, Any] = {}

Description = dict[str, Any]


def typed(values: pd.Series) -> pd.Series:
    """A column in a type that says what it holds: numbers, dates, durations, or anything else."""
    if isinstance(values.dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    if values.dtype.kind != "O" or isinstance(values.dtype, pd.CategoricalDtype | pd.StringDtype):
        return values
    held = pd.api.types.infer_dtype(objects := values.astype(object), skipna=True)
    if held == "period":
        return objects.astype(pd.PeriodDtype(objects.dropna().iloc[0].freq)).dt.to_timestamp()
    if held in ("date", "datetime", "datetime64"):
        return pd.to_datetime(objects, utc=True)
    if held in ("time", "timedelta"):
        return pd.to_timedelta(objects.map(str, na_action="ignore"))
    if held in ("integer", "floating", "mixed-integer-float", "decimal", "complex"):
        return pd.to_numeric(objects)
    return values.convert_dtypes()


def numbers(values: pd.Series) -> np.ndarray:
    """Floats, with NaN for what is missing. Dates and durations count seconds."""
    if values.dtype.kind == "M":
        values = pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")
    if values.dtype.kind == "m":
        values = values.dt.total_seconds()
    return values.to_numpy(float, na_value=np.nan)


def label(value: object) -> str:
    """A category as text. 7.0 reads as 7, since one gap turns whole numbers into floats."""
    whole = isinstance(value, float | np.floating) and value.is_integer()
    return f"{value:.0f}" if whole else str(value)


def category_codes(levels: list[str], values: pd.Series) -> np.ndarray:
    """Each value's place among `levels`, whatever its case and spaces; −1 if none, −2 for a gap."""

    def loosely(text: str) -> str:
        return " ".join(text.casefold().split())

    exact = {level: place for place, level in enumerate(levels)}
    loose = {"": -2} | {loosely(level): place for level, place in exact.items()}
    codes, found = values.factorize()
    places = [exact.get(text, loose.get(loosely(text), -1)) for text in map(label, found)]
    return np.array([*places, -2])[codes]


def width(feature: Description) -> int:
    """How many inputs of the model a feature takes up."""
    return len(feature.get("levels", "1")) + feature["flags_gaps"]


@np.errstate(over="ignore")  # The caller finds an infinity where it matters.
def encode(features: list[Description], columns: list[pd.Series]) -> tuple[np.ndarray, np.ndarray]:
    """Each feature sets one input in each row. This gives its place and its value, [row, feature].

    A quantity sets its standardised value, and a category its indicator. A gap sets the flag that
    follows those, if the feature has one.
    """
    shape, start = (len(columns[0]), len(columns)), 0
    places, values = np.empty(shape, np.int32), np.empty(shape, np.float32)
    for k, (feature, column) in enumerate(zip(features, columns, strict=True)):
        if "levels" in feature:
            codes = category_codes(feature["levels"], column)
            place, value, gaps = codes.clip(0), codes >= 0, codes == -2
        else:
            value = (numbers(column) - feature["mean"]) / feature["std"] * feature["varies"]
            place, gaps = np.zeros(len(value), int), np.isnan(value)
        places[:, k] = start + np.where(gaps, width(feature) - 1, place)
        values[:, k] = np.where(gaps, feature["flags_gaps"], value)
        start += width(feature)
    return places, values


def dense(places: np.ndarray, values: np.ndarray, inputs: int) -> np.ndarray:
    """What `encode` gives, as the model's inputs."""
    if inputs == values.shape[-1]:
        return values
    x = np.zeros((*values.shape[:-1], inputs), np.float32)
    np.put_along_axis(x, places, values, axis=-1)
    return x


def sum_of_trees(trees: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    """For x as [row, input], the sum over some decision trees, as [row, score].

    The trees' nodes are numbered together. Each tree starts at one of `roots`, [score, tree]. A
    leaf is its own child.
    """
    nodes = np.broadcast_to(trees["roots"], (len(x), *trees["roots"].shape))
    rows = np.arange(len(x))[:, None, None]
    for _ in range(int(trees["depth"])):
        right = x[rows, trees["input"][nodes]] > trees["threshold"][nodes]
        nodes = trees["children"][2 * nodes + right]
    return trees["value"][nodes].sum(-1)


def estimator_scores(estimator: Any, x: np.ndarray, classes: int) -> np.ndarray:
    """A scikit-learn estimator's predictions, or for classes their log odds, as [row, score]."""
    if not classes:
        return np.reshape(estimator.predict(x), (len(x), 1))
    probability = np.zeros((len(x), classes))
    probability[:, estimator.classes_] = estimator.predict_proba(x)
    probability = probability[:, 1:] if classes == 2 else probability
    return np.log(probability.clip(1e-3) / (1 - probability).clip(1e-3))


def outputs_of_scores(scores: np.ndarray, classes: int) -> np.ndarray:
    """Each class's log odds against the rest, as logits. For two classes, one score does."""
    if classes == 2:
        return np.concatenate([np.zeros_like(scores), scores], axis=-1)
    return -np.logaddexp(0, -scores) if classes else scores


def answers(target: Description, outputs: np.ndarray) -> np.ndarray:
    """A model's outputs as predictions of the target."""
    if "classes" in target:
        return np.asarray(pd.Index(target["classes"]))[outputs.argmax(1)]
    return outputs[:, 0].astype(float) * target["std"] + target["mean"]


def _outputs(frame: pd.DataFrame) -> np.ndarray:
    features, by_name = MODEL["features"], {str(name): name for name in frame}
    columns = [typed(frame[by_name[feature["name"]]]) for feature in features]
    for feature, column in zip(features, columns, strict=True):
        if not feature.get("varies") or column.isna().all():
            continue
        if (column.dtype.kind in "mM") != feature["is_time"] or np.isinf(numbers(column)).any():
            raise ValueError(f"Column {column.name!r} is infinite, or not of its type in training.")
    x = dense(*encode(features, columns), sum(map(width, features)))
    if "layers" in MODEL:
        for k, (weight, bias) in enumerate(MODEL["layers"]):
            x = (x.clip(0) if k else x) @ np.transpose(weight) + bias
        return x
    if "torch_program" in MODEL:
        import torch  # Only a network of your own needs it.

        program = torch.export.load(io.BytesIO(base64.b64decode(MODEL["torch_program"])))
        return program.module()(torch.tensor(x)).detach().numpy()
    classes, x = len(MODEL["target"].get("classes", [])), x[:, MODEL["inputs"]]
    scores = x @ np.array(MODEL["slopes"]) + MODEL["intercept"]
    if "trees" in MODEL:
        scores += sum_of_trees({k: np.array(v) for k, v in MODEL["trees"].items()}, x)
    if "estimator" in MODEL:
        scores += estimator_scores(pickle.loads(base64.b64decode(MODEL["estimator"])), x, classes)
    return outputs_of_scores(scores, classes)


def predict(frame: pd.DataFrame) -> np.ndarray:
    """The target for each row."""
    return answers(MODEL["target"], _outputs(frame))


def predict_proba(frame: pd.DataFrame) -> np.ndarray:
    """Each row's probability of each class."""
    if "classes" not in MODEL["target"]:
        raise ValueError("This model predicts a number, so it has no probabilities.")
    logits = _outputs(frame).astype(float)
    return np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
