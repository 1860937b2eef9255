"""Adam on a dict of tensors, with a state that a checkpoint can hold."""

import torch
from torch.optim.adam import adam

from nbsrc.meta.inner import Params

Moments = dict[str, Params]


def adam_start(params: Params) -> Moments:
    """Adam's state before its first step."""
    return {
        "first": {k: torch.zeros(v.shape).to(v) for k, v in params.items()},
        "second": {k: torch.zeros(v.shape).to(v) for k, v in params.items()},
        "steps": {k: torch.zeros((), device=v.device) for k, v in params.items()},
    }


def adam_step(params: Params, slopes: Params, moments: Moments, lr: float) -> Params:
    """Descend by one step, with Kingma and Ba's constants. Updates `moments` in place.

    torch's optimiser classes would import its compiler, which takes seconds.
    """
    moved = {k: v.detach().clone(memory_format=torch.contiguous_format) for k, v in params.items()}
    adam(
        list(moved.values()),
        [slopes[name].contiguous() for name in moved],
        list(moments["first"].values()),
        list(moments["second"].values()),
        [],
        list(moments["steps"].values()),
        fused=True,
        amsgrad=False,
        beta1=0.9,
        beta2=0.999,
        lr=lr,
        weight_decay=0,
        eps=1e-8,
        maximize=False,
    )
    return moved
