"""Checks a user's episodes, so that their faults are named before they spoil a run."""

from torch import Tensor

from nbsrc.parameters import BadInput
from nbsrc.problems.supervised import Examples, Halves, SupervisedProblem


def check_episodes(problem: SupervisedProblem, halves: Halves, count: int, outputs: int) -> None:
    """Refuse what is not a support and a query of `count` episodes, with targets for `outputs`."""
    wanted = f"episodes of {problem.name} must give"
    if not isinstance(halves, tuple | list) or [type(half) for half in halves] != [Examples] * 2:
        raise BadInput(f"{wanted} two Examples, the support and the query, not {halves!r:.200}.")
    for x, y in halves:
        if not (isinstance(x, Tensor) and isinstance(y, Tensor)) or x.ndim < 3 or len(x) != count:
            raise BadInput(f"{wanted} tensors, with x as [{count} episodes, example, ...].")
        if type(problem).loss is not SupervisedProblem.loss:
            continue  # Its own loss knows what its targets are.
        if y.shape != (shape := (*x.shape[:2], *([] if problem.classifies else [outputs]))):
            raise BadInput(f"{wanted} y of shape {list(shape)}, not {list(y.shape)}.")
        if problem.classifies and (y.is_floating_point() or y.min() < 0 or y.max() >= outputs):
            raise BadInput(
                f"{wanted} whole labels from 0 to {outputs - 1}, not {y.unique().tolist()}."
            )
