"""The baselines for a table. Each is a model for all tasks, plus a linear correction for each one.

The shared model gives a row one *score*: the prediction, or a class's log odds against the rest.
With more than two classes, each has a score of its own. The correction is the random effects of a
mixed model (see `mixed.py`), so the baselines differ only in the shared model and in G.

scikit-learn is imported where it is used, which spares all other training half a second.
"""

import re
from abc import ABC, abstractmethod
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse, special

from nbsrc.baselines import mixed
from nbsrc.data import standalone
from nbsrc.methods.method import Method
from nbsrc.parameters import BadInput, check_size
from nbsrc.rules import Rule, one_of
from nbsrc.settings import COUNT, POSITIVE, RATE, Settings

Arrays = dict[str, np.ndarray]

MOST_INPUTS = 300  # Of a wider table, the built-in baselines use the inputs that say the most.
MOST_SLOPES = 16  # The same for the inputs whose slope is corrected for each task.


class Rows(NamedTuple):
    """The training tasks' rows."""

    x: Any  # [row, input], sparse until a baseline has chosen its inputs.
    y: np.ndarray  # Standardised amounts, or the numbers of classes.
    tasks: np.ndarray
    classes: int  # 0 in regression.
    seed: int

    @property
    def targets(self) -> np.ndarray:
        """What each score is fitted to, as [row, score]."""
        if not self.classes:
            return self.y[:, None].astype(float)
        return (self.y[:, None] == np.arange(int(self.classes == 2), self.classes)).astype(float)

    def part(self, chosen: np.ndarray) -> "Rows":
        """Some of the rows."""
        return self._replace(x=self.x[chosen], y=self.y[chosen], tasks=self.tasks[chosen])


def unfitted(scores: int, inputs: np.ndarray, corrected: np.ndarray) -> Arrays:
    """A model that scores every row 0, and never adapts. `corrected` counts among `inputs`."""
    return {
        "inputs": inputs,
        "slopes": np.zeros((len(inputs), scores)),
        "intercept": np.zeros(scores),
        "corrected": corrected,
        "covariance": np.zeros((scores, len(corrected) + 1, len(corrected) + 1)),
        "noise": np.ones(scores),
    }


def with_ones(x: np.ndarray) -> np.ndarray:
    """Inputs, after a 1 for the intercept."""
    return np.concatenate([np.ones((*x.shape[:-1], 1)), x], axis=-1)


def _relevance(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """How much of the target each input explains: with a slope for each task, and with one."""
    by_task = sparse.csr_array((np.ones(len(rows.y)), (rows.tasks, np.arange(len(rows.y)))))
    x, within, overall = rows.x.astype(float), 0.0, 0.0
    for y in rows.targets.T:
        centred = y - (by_task @ y / by_task.sum(1))[rows.tasks]
        within += (by_task.multiply(centred) @ x).power(2).sum(0)
        overall += (x.T @ (y - y.mean())) ** 2
    size = x.power(2).sum(0).clip(1)
    return within / size, overall / size


def _largest(values: np.ndarray, most: int) -> np.ndarray:
    return np.sort(np.argsort(-values, stable=True)[:most])


class Baseline(ABC):
    """An outer step that fits everything at once, to all the training rows."""

    setting: ClassVar[str | None] = None  # The one that `compare` searches,
    choices: ClassVar[tuple[Any, ...]] = ()  # among these, from the simplest model up.
    rule: ClassVar[Rule]  # What it may be.
    adapts = True
    most_inputs: float = MOST_INPUTS

    def __call__(self, params: object, rows: Rows, settings: Settings) -> Arrays:
        within, overall = _relevance(rows)
        inputs = _largest(within + overall, int(min(self.most_inputs, len(within))))
        corrected = _largest(within[inputs], MOST_SLOPES)
        corrected = corrected[within[inputs][corrected] > 1e-12]  # The others vary in no task.
        check_size("The training rows × the encoded columns", len(rows.y) * len(inputs), 5e8)
        model = unfitted(rows.targets.shape[1], inputs, corrected)
        return model | self.fit(rows._replace(x=rows.x[:, inputs].toarray()), model, settings)

    @abstractmethod
    def fit(self, rows: Rows, model: Arrays, settings: Settings) -> Arrays:
        """The entries of `model` that it learns."""


class SupportOnly(Baseline):
    """Ridge regression on the support alone. With a `slope_variance` of 0, the support's mean."""

    setting, choices = "slope_variance", (0.0, 0.3, 10.0)
    rule = RATE

    def fit(self, rows: Rows, model: Arrays, settings: Settings) -> Arrays:
        # The intercept is all but free, unless a class may be missing from the support.
        variances = [4 if rows.classes else 1e4] + [settings.slope_variance] * len(
            model["corrected"]
        )
        return {"covariance": model["covariance"] + np.diag(variances)}


class Linear(Baseline):
    """Ridge or logistic regression on all tasks' rows together. It ignores the support."""

    setting, choices = "penalty", (100.0, 1.0, 0.01)
    rule = POSITIVE
    adapts = False

    def fit(self, rows: Rows, model: Arrays, settings: Settings) -> Arrays:
        from sklearn.linear_model import LogisticRegression, Ridge

        for k, y in enumerate(rows.targets.T):
            if not np.ptp(y):
                model["intercept"][k] = _constant_score(y, rows.classes)
                continue
            logistic = LogisticRegression(C=1 / settings.penalty, solver="newton-cholesky")
            fitted = (logistic if rows.classes else Ridge(settings.penalty)).fit(rows.x, y)
            model["slopes"][:, k] = fitted.coef_.ravel()
            model["intercept"][k] = np.ravel(fitted.intercept_)[0]
        return model


def _constant_score(y: np.ndarray, classes: int) -> float:
    """The best score that ignores the inputs. A class that no row has keeps a small chance."""
    return float(special.logit((y.sum() + 0.5) / (len(y) + 1)) if classes else y.mean())


def _mixed_model(
    rows: Rows, x: np.ndarray, corrected: np.ndarray, offsets: np.ndarray, correlated: bool
) -> Arrays:
    """A mixed model for each score, with the fixed effects x."""
    fits = [
        mixed.fit(
            with_ones(x),
            with_ones(rows.x[:, corrected]),
            y,
            rows.tasks,
            offset,
            logistic=bool(rows.classes),
            correlated=correlated,
            prior_variance=2.5**2 if rows.classes else 1.0,  # Weak, since all is standardised.
        )
        for y, offset in zip(rows.targets.T, offsets.T, strict=True)
    ]
    fixed, covariance, noise = map(np.array, zip(*fits, strict=True))
    found = {"intercept": fixed[:, 0], "corrected": corrected}
    found |= {"slopes": fixed[:, 1:].T} if x.size else {}
    return found | {"covariance": covariance, "noise": noise}


class Mixed(Baseline):
    """A linear or logistic mixed model: each task has an intercept, and slopes too, of its own."""

    setting, choices = "effects", ("intercepts", "independent", "correlated")
    rule = one_of(*choices)

    def fit(self, rows: Rows, model: Arrays, settings: Settings) -> Arrays:
        corrected = model["corrected"][: 0 if settings.effects == "intercepts" else None]
        offsets = np.zeros_like(rows.targets)
        return _mixed_model(rows, rows.x, corrected, offsets, settings.effects == "correlated")


class Corrected(Baseline):
    """Any shared model, with a correction that is sized by its errors on unseen tasks."""

    @abstractmethod
    def shared(self, rows: Rows, settings: Settings) -> Any:
        """The shared model, fitted."""

    @abstractmethod
    def scores(self, shared: Any, x: np.ndarray, classes: int) -> np.ndarray:
        """What it gives for some inputs, as [row, score]."""

    def fit(self, rows: Rows, model: Arrays, settings: Settings) -> Arrays:
        offsets = np.zeros_like(rows.targets)
        for half in np.unique(rows.tasks % 2):
            unseen = rows.tasks % 2 == half
            others = self.shared(rows if unseen.all() else rows.part(~unseen), settings)
            offsets[unseen] = self.scores(others, rows.x[unseen], rows.classes)
        correction = _mixed_model(rows, rows.x[:, :0], model["corrected"], offsets, False)
        return correction | {"intercept": model["intercept"]}


class Boosting(Corrected):
    """Gradient-boosted trees."""

    setting, choices = "trees", (10, 30, 100)
    rule = COUNT
    DEPTH, RATE = 4, 0.1

    def fit(self, rows: Rows, model: Arrays, settings: Settings) -> Arrays:
        trees = {f"trees.{name}": part for name, part in self.shared(rows, settings).items()}
        return super().fit(rows, model, settings) | trees

    def shared(self, rows: Rows, settings: Settings) -> Arrays:
        """The trees as arrays, so that a stored run holds no code."""
        from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

        kind = GradientBoostingClassifier if rows.classes else GradientBoostingRegressor
        booster = kind(
            n_estimators=settings.trees,
            learning_rate=self.RATE,
            max_depth=self.DEPTH,
            min_samples_leaf=5,
            max_features=min(rows.x.shape[1], 10),
            subsample=0.5 if len(rows.y) >= 200 else 1.0,
            random_state=rows.seed,
        )
        nodes, roots = list[tuple[Any, ...]](), []
        for y in rows.targets.T:
            trees = (
                [tree.tree_ for tree in booster.fit(rows.x, y).estimators_[:, 0]]
                if np.ptp(y)
                else []
            )
            # Boosting starts from a constant, which becomes a leaf. Leaves of 0 fill any gap.
            start = (
                special.logit(y.mean())
                if rows.classes and trees
                else _constant_score(y, rows.classes)
            )
            own = []
            for value in [start] + [0.0] * (settings.trees - len(trees)):
                own.append(len(nodes))
                nodes.append((0, 0.0, len(nodes), len(nodes), value))
            for tree in trees:
                own.append(first := len(nodes))
                itself, leaf = np.arange(tree.node_count), tree.children_left < 0
                children = first + np.where(leaf, itself, [tree.children_left, tree.children_right])
                values = self.RATE * tree.value[:, 0, 0]
                nodes += zip(tree.feature.clip(0), tree.threshold, *children, values, strict=True)
            roots.append(own)
        inputs, thresholds, left, right, values = map(np.array, zip(*nodes, strict=True))
        return {
            "roots": np.array(roots),
            "depth": np.array(self.DEPTH),
            "input": inputs,
            "threshold": thresholds,
            "children": np.column_stack([left, right]).ravel(),
            "value": values,
        }

    def scores(self, shared: Arrays, x: np.ndarray, classes: int) -> np.ndarray:
        return standalone.sum_of_trees(shared, x)


class OwnEstimator(Corrected):
    """A user's scikit-learn estimator. A run cannot store one, so `load` fits it again."""

    most_inputs = np.inf

    def __init__(self, estimator: Any) -> None:
        from sklearn.base import clone

        self.estimator = clone(estimator)

    def shared(self, rows: Rows, settings: Settings) -> Any:
        from sklearn.base import clone, is_classifier
        from sklearn.dummy import DummyClassifier

        estimator = clone(self.estimator)
        fits = hasattr(estimator, "predict_proba") if rows.classes else not is_classifier(estimator)
        if not fits:
            needs = "a classifier with predict_proba" if rows.classes else "a regressor"
            raise BadInput(f"This table needs {needs}, which {estimator!r} is not.")
        if rows.classes and not np.ptp(rows.y):  # Many classifiers refuse a single class.
            estimator = DummyClassifier()
        unseeded = [
            name
            for name, value in estimator.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        return estimator.set_params(**dict.fromkeys(unseeded, rows.seed)).fit(rows.x, rows.y)

    def scores(self, shared: Any, x: np.ndarray, classes: int) -> np.ndarray:
        return standalone.estimator_scores(shared, x, classes)


def _method(name: str, baseline: Any, **default: Any) -> Method:
    return Method(name, adapt=None, outer=baseline, **default)


def is_estimator(method: object) -> bool:
    """Whether it follows scikit-learn's interface."""
    return not isinstance(method, type) and hasattr(method, "fit") and hasattr(method, "get_params")


def estimator_method(estimator: Any) -> Method:
    """A scikit-learn estimator as a method, named after its class."""
    return _method(type(estimator).__name__.strip("_")[:57], OwnEstimator(estimator))


def estimator_text(method: Method) -> str | None:
    """A user's estimator with its settings, by which `load` knows it again."""
    if not isinstance(method.outer, OwnEstimator):
        return None
    return re.sub(r" at 0x\w+", "", " ".join(repr(method.outer.estimator).split()))


def is_baseline(method: Method) -> bool:
    """Whether it is fitted at once, as those here are, and not trained step by step."""
    return isinstance(method.outer, Baseline)


BASELINES = MappingProxyType(
    {
        method.name: method
        for method in (
            _method("support-only", SupportOnly(), slope_variance=0.3),
            _method("linear", Linear(), penalty=1.0),
            _method("mixed", Mixed(), effects="correlated"),
            _method("boosting", Boosting(), trees=100),
        )
    }
)
