"""A learner's state as a few long vectors, while the perceptron's kernel trains.

At that size a torch operation costs more to call than to do. So the parameters are *packed* into
one vector, and so is each of Adam's moments.
"""

import torch

from nbsrc.learners.learner import State
from nbsrc.tensors import Params


def packed(state: State) -> State:
    """A copy of a learner's state in which there is one parameter, named "all"."""
    adam = state["adam"]
    moments = {kind: as_vector(adam[kind]) for kind in ("first", "second")}
    moments["steps"] = {"all": next(iter(adam["steps"].values())).clone()}
    return state | {"parameters": as_vector(state["parameters"]), "adam": moments}


def unpacked(state: State, like: Params) -> State:
    """The reverse, with the names and shapes of `like`."""

    def named(vector: Params) -> Params:
        parts = zip(like, vector["all"].split([v.numel() for v in like.values()]), strict=True)
        return {name: part.view_as(like[name]).clone() for name, part in parts}

    adam = state["adam"]
    moments = {kind: named(adam[kind]) for kind in ("first", "second")}
    moments["steps"] = {name: adam["steps"]["all"].clone() for name in like}
    return state | {"parameters": named(state["parameters"]), "adam": moments}


def as_vector(params: Params) -> Params:
    """All of them as one parameter, named "all"."""
    return {"all": torch.cat([value.ravel() for value in params.values()])}
