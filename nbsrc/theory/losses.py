"""Three families of losses whose constants are known, in float64.

A loss holds one function for each entry of its leading axes, usually [episode]. It is evaluated
at points u of shape [..., episode, d], or at anything that broadcasts to that.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import torch
from torch import Tensor


def doubles(values: Any) -> Tensor:
    """Numbers as a float64 tensor."""
    return torch.as_tensor(values, dtype=torch.float64)


def jacobian(values: Tensor, points: Tensor) -> Tensor:
    """∂values/∂points by autograd, point by point: [point, ...] by [point, d] → [point, ..., d]."""
    columns = values.reshape(len(points), -1).sum(0)
    rows = [
        torch.autograd.grad(column, points, create_graph=True, materialize_grads=True)[0]
        for column in columns + 0 * points.sum()  # A constant column still needs a graph.
    ]
    return torch.stack(rows, 1).reshape(*values.shape, -1)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    """The dot product along the last axis, of length 1 or 2. torch sums many such axes slowly."""
    if a.numel() < 400 and b.numel() < 400:
        return torch.linalg.vecdot(a, b)
    return reduce(torch.add, map(torch.mul, a.unbind(-1), b.unbind(-1)))


class Loss(ABC):
    """A smooth function and its first two derivatives in closed form."""

    def __getitem__(self, episodes: Tensor | slice) -> Self:
        return type(self)(*(field[episodes] for field in vars(self).values()))

    @abstractmethod
    def value(self, u: Tensor) -> Tensor:
        """f(u)."""

    @abstractmethod
    def gradient(self, u: Tensor) -> Tensor:
        """∇f(u)."""

    @abstractmethod
    def hessian_times(self, u: Tensor, v: Tensor) -> Tensor:
        """∇²f(u) v."""


@dataclass(frozen=True)
class Quad(Loss):
    """f(u) = ½ (u − c)ᵀP(u − c), with symmetric P [episode, d, d] and c [episode, d]."""

    P: Tensor
    c: Tensor

    @classmethod
    def on_line(cls, *centres: float, curvature: float = 1) -> Self:
        """Parabolas in one dimension."""
        c = doubles(centres)[:, None]
        return cls(torch.full_like(c, curvature)[..., None], c)

    def value(self, u: Tensor) -> Tensor:
        return _dot(u - self.c, self.gradient(u)) / 2

    def gradient(self, u: Tensor) -> Tensor:
        return self.hessian_times(u, u - self.c)

    def hessian_times(self, u: Tensor, v: Tensor) -> Tensor:
        return _dot(self.P, v.unsqueeze(-2))


@dataclass(frozen=True)
class Wave(Loss):
    """f(u) = 1 − cos(aᵀu − b), with a [episode, d] and b [episode]: bounded and not convex."""

    a: Tensor
    b: Tensor

    @classmethod
    def on_line(cls, *phases: float, frequency: float = 1) -> Self:
        """Waves in one dimension. At frequency 0 they are the constants 1 − cos b."""
        b = doubles(phases)
        return cls(torch.full_like(b, frequency)[:, None], b)

    def _angle(self, u: Tensor) -> Tensor:
        return _dot(self.a, u) - self.b

    def value(self, u: Tensor) -> Tensor:
        return 1 - self._angle(u).cos()

    def gradient(self, u: Tensor) -> Tensor:
        return self._angle(u).sin().unsqueeze(-1) * self.a

    def hessian_times(self, u: Tensor, v: Tensor) -> Tensor:
        return (self._angle(u).cos() * _dot(self.a, v)).unsqueeze(-1) * self.a


@dataclass(frozen=True)
class Bump(Loss):
    """f(u) = u²/2 + κ cos(u − b) in one dimension, with κ and b [episode, 1].

    For κ < 1 it is strongly convex and yet has a third derivative, which `Quad` lacks.
    """

    kappa: Tensor
    b: Tensor

    def value(self, u: Tensor) -> Tensor:
        return (u**2 / 2 + self.kappa * (u - self.b).cos()).squeeze(-1)

    def gradient(self, u: Tensor) -> Tensor:
        return u - self.kappa * (u - self.b).sin()

    def hessian_times(self, u: Tensor, v: Tensor) -> Tensor:
        return (1 - self.kappa * (u - self.b).cos()) * v
