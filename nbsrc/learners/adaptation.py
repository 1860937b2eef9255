"""How a network adapts to a task at test time, and the model that comes of it."""

import io
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from nbsrc.learners.adapted import AdaptedModel, as_base64
from nbsrc.learners.model import FunctionalModel
from nbsrc.methods.inner_step import TaskLoss
from nbsrc.problems.supervised import Examples, SupervisedProblem
from nbsrc.tensors import Params, per_task

HALVINGS = 30
RISE = 1e-4  # A loss must rise by this share to count as higher, since rounding moves it too.


class StepGuard:
    """Shortens a task's steps by halves, from the first one that would raise its loss.

    A rate that suits the training tasks overshoots on one with much larger inputs, and then every
    further step makes it worse. A step that no halving mends is undone.
    """

    @torch.no_grad()
    def __init__(self, loss: TaskLoss, start: Params) -> None:
        self.loss, self.lowest = loss, loss(start)
        self.share = torch.ones_like(self.lowest)  # Of each step, by task.

    @torch.no_grad()
    def __call__(self, before: Params, after: Params) -> Params:
        """As much of the step from `before` to `after` as is safe."""
        limit = self.lowest + RISE * self.lowest.abs()
        for halving in range(HALVINGS + 2):
            taken = {name: self._part(before[name], value) for name, value in after.items()}
            self.lowest = self.loss(taken)
            if not (worse := ~(self.lowest <= limit)).any():
                break
            self.share[worse] *= 0.5 if halving < HALVINGS else 0
        return taken

    def _part(self, before: Tensor, after: Tensor) -> Tensor:
        share = self.share.view(-1, *[1] * (after.ndim - 1)).to(after)
        return torch.where(share > 0, before.lerp(after, share), before)  # 0 × ∞ would be NaN.


@torch.no_grad()
def nearest_mean_head(
    network: FunctionalModel, w: Params, fixed: Params, support: Examples, classes: int
) -> Params:
    """Each episode's head that picks the class whose mean feature lies nearest.

    The features f are the head's inputs, which a head of the identity passes on. The nearest mean
    μ has the largest 2μ·f − |μ|², which is linear in f. A head with no bias compares angles.
    """
    weight, *bias = network.head
    identity = torch.eye(w[weight].shape[-1]).to(w[weight])
    passing = {weight: identity} | dict.fromkeys(bias, 0 * identity[0])
    features = network(w | per_task(passing, len(support.x)), fixed, support.x).to(identity)
    members = nn.functional.one_hot(support.y, classes).to(features)
    means = members.mT @ features / members.sum(1).clip(1)[..., None]
    if not bias:
        return {weight: nn.functional.normalize(means, dim=-1)}
    return {weight: 2 * means, bias[0]: -means.square().sum(-1)}


@dataclass(frozen=True)
class AdaptedNetwork(AdaptedModel):
    """A network with one task's parameters. Batch norms take their statistics from `support`."""

    problem: SupervisedProblem
    network: FunctionalModel
    parameters: Params
    support: Tensor

    def _pass(self, inputs: Tensor) -> Tensor:
        self.network.set_training(False)
        return self.network(per_task(self.parameters, 1), {}, inputs[None], self.support)[0]

    def outputs(self, inputs: Tensor) -> Tensor:
        # A model that calls squeeze() would lose the axis of a lone example.
        return self._pass(inputs[[0, 0]] if len(inputs) == 1 else inputs)[: len(inputs)].detach()

    def exported(self) -> dict[str, Any]:
        if self.network.is_plain:
            values = [value.tolist() for value in self.parameters.values()]
            return {"layers": list(zip(values[::2], values[1::2], strict=True))}
        traced, file = nn.Module(), io.BytesIO()
        traced.forward = self._pass
        example, rows = torch.zeros(3, self.problem.input_size), {0: torch.export.Dim.DYNAMIC}
        torch.export.save(torch.export.export(traced, (example,), dynamic_shapes=[rows]), file)
        return {"torch_program": as_base64(file.getvalue())}
