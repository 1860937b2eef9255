"""The measures that a supervised problem can be scored by, in place of its own."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import torch
from scipy.stats import rankdata
from torch import Tensor, nn

from nbsrc.parameters import BadInput, check_name
from nbsrc.problems.supervised import SupervisedProblem


class Metric(NamedTuple):
    """`score` gives a number for each episode, from its outputs and targets."""

    name: str
    higher_is_better: bool
    classifies: bool
    score: Callable[[SupervisedProblem, Tensor, Tensor], Tensor]
    needs_two_classes: bool = False  # If so, an episode with one class does not count.


def _absolute_error(problem: SupervisedProblem, outputs: Tensor, y: Tensor) -> Tensor:
    return (outputs - y).abs().mean((1, 2)).double() * math.sqrt(problem.score_unit)


def _log_loss(problem: SupervisedProblem, outputs: Tensor, y: Tensor) -> Tensor:
    return nn.functional.cross_entropy(outputs.mT, y, reduction="none").mean(1).double()


def _auc(problem: SupervisedProblem, outputs: Tensor, y: Tensor) -> Tensor:
    """The chance that an example of a class is ranked above one of another, by Mann and Whitney.

    It is averaged over the classes that the episode has.
    """
    log_chances = outputs.double().log_softmax(-1).cpu()
    ranks = torch.from_numpy(rankdata(log_chances.numpy(), axis=1))
    members = nn.functional.one_hot(y.cpu(), outputs.shape[-1])
    count = members.sum(1)
    wins = (ranks * members).sum(1) - count * (count + 1) / 2
    pairs = count * (y.shape[1] - count)
    return (wins / pairs.clip(1)).sum(1) / (pairs > 0).sum(1).clip(1)


METRICS = {
    metric.name: metric
    for metric in (
        Metric("mean squared error", False, False, SupervisedProblem.score),
        Metric("mean absolute error", False, False, _absolute_error),
        Metric("accuracy", True, True, SupervisedProblem.score),
        Metric("log loss", False, True, _log_loss),
        Metric("AUC", True, True, _auc, needs_two_classes=True),
    )
}
_ALSO_CALLED = {
    "mean squared error": ("mse", "squared error"),
    "mean absolute error": ("mae", "absolute error"),
    "log loss": ("logloss", "cross entropy"),
    "AUC": ("auc", "roc auc"),
}


def find_metric(name: object, problem: object) -> Metric:
    """A metric that suits the problem. Case does not matter, and _ or - may stand for a space."""
    if not isinstance(problem, SupervisedProblem):
        raise BadInput("metric is for supervised problems. In RL the score is the return.")
    typed = re.sub("[-_]", " ", str(name).lower())
    full = next((key for key, others in _ALSO_CALLED.items() if typed in others), typed)
    fitting = [key for key, metric in METRICS.items() if metric.classifies == problem.classifies]
    kind = "classification" if problem.classifies else "regression"
    check_name(f"{kind} metric", full if full in fitting else name, fitting)
    return METRICS[full]
