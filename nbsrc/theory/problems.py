"""Collins et al.'s objective on finitely many episodes, and the three shared test problems.

An episode's loss is ℓ(w) = f_test(w − α∇f_train(w)), and task i's loss F̂_i is the mean over its
episodes. Episodes are numbered through all tasks, the first task's first.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from nbsrc.methods.inner_step import adapt
from nbsrc.methods.minimax import Oracle
from nbsrc.parameters import BadInput
from nbsrc.settings import Settings
from nbsrc.tensors import Params
from nbsrc.theory.losses import Bump, Loss, Quad, Wave, doubles, jacobian

SIZES = (2, 3, 4)  # Unequal, so that a mean over episodes cannot pass for a mean over tasks.
CHUNK = 8192  # Points evaluated at once.


@dataclass(frozen=True)
class Constants:
    """Assumptions 1 and 2, for both halves of an episode, on W and wherever adaptation leads.

    |f| ≤ B, ‖∇f‖ ≤ L, ∇²f ⪰ −H, ‖∇²f‖ ≤ S (the paper's M̂), ∇²f is ρ-Lipschitz, and ∇²f ⪰ μ.
    The defaults promise nothing.
    """

    B: float = math.inf
    L: float = math.inf
    H: float = math.inf
    S: float = math.inf
    rho: float = math.inf
    mu: float = -math.inf


WAVE = Constants(B=2, L=1, H=1, S=1, rho=1, mu=-1)  # Of any `Wave` with ‖a‖ = 1, everywhere.


@dataclass(frozen=True)
class TheoryProblem:
    """Tasks with `sizes` episodes each, on the ball W = {‖w‖ ≤ radius}."""

    train: Loss
    test: Loss
    sizes: tuple[int, ...]
    alpha: float
    radius: float = math.inf
    constants: Constants = field(default_factory=Constants)

    @property
    def n(self) -> int:
        """The number of tasks."""
        return len(self.sizes)

    @cached_property
    def task_of(self) -> Tensor:
        """Each episode's task."""
        return torch.repeat_interleave(torch.tensor(self.sizes))

    @cached_property
    def averaging(self) -> Tensor:
        """The [task, episode] matrix that takes each task's mean."""
        member = doubles(self.task_of == torch.arange(self.n)[:, None])
        return member / member.sum(1, keepdim=True)

    def episodes(self, w: Tensor, chosen: Tensor | slice = slice(None)) -> tuple[Tensor, Tensor]:
        """ℓ [..., episode] and ∇ℓ = (I − α∇²f_train)∇f_test [..., episode, d] at w [..., d]."""
        test, w = self.test[chosen], w.unsqueeze(-2)
        if self.alpha == 0:  # The problems solved by hand take no inner step, and many outer ones.
            return test.value(w), test.gradient(w)
        train = self.train[chosen]
        u = w - self.alpha * train.gradient(w)
        slope = test.gradient(u)
        return test.value(u), slope - self.alpha * train.hessian_times(w, slope)

    def tasks(self, w: Tensor) -> tuple[Tensor, Tensor]:
        """F̂ [..., task] and ∇F̂ [..., task, d] at w [..., d], exactly."""
        parts = map(self.episodes, w.reshape(-1, w.shape[-1]).split(CHUNK))
        means = [(losses @ self.averaging.T, self.averaging @ slopes) for losses, slopes in parts]
        F, slopes = map(torch.cat, zip(*means, strict=True))
        return F.reshape(*w.shape[:-1], self.n), slopes.reshape(*w.shape[:-1], self.n, -1)

    def oracle(self, chosen: Tensor) -> Oracle:
        """The closed-form oracle of a batch of episodes [..., M]; w is {"w": [..., d]}."""

        def oracle(w: Params, weights: Tensor) -> tuple[Tensor, Params]:
            losses, slopes = self.episodes(w["w"], chosen)
            return losses, {"w": (weights.unsqueeze(-1) * slopes).sum(-2)}

        return oracle

    def adapted_losses(self, w: Tensor, chosen: Tensor | slice = slice(None)) -> Tensor:
        """ℓ again, by the inner step that trains the networks. It uses no closed-form gradient."""
        train, w = self.train[chosen], w.unsqueeze(-2)
        copies = {"w": w.expand(*train.value(w).shape, -1)}
        u = adapt(
            lambda params: train.value(params["w"]),
            copies,
            Settings({"alpha": self.alpha, "second_order": True}),
        )
        return self.test[chosen].value(u["w"])

    def hessians(self, w: Tensor) -> Tensor:
        """∇²F̂ [point, task, d, d] at w [point, d], by autograd through the inner step."""
        w = w.detach().requires_grad_()
        return jacobian(jacobian(self.adapted_losses(w) @ self.averaging.T, w), w).detach()


def _scattered(by_task: list, spread: float, generator: torch.Generator) -> Tensor:
    """Each task's value for each of its episodes, moved uniformly by up to `spread`."""
    values = doubles(by_task).repeat_interleave(torch.tensor(SIZES), 0)
    return values + torch.empty_like(values).uniform_(-spread, spread, generator=generator)


def _unit(angle: Tensor) -> Tensor:
    return torch.stack([angle.cos(), angle.sin()], -1)


def check_alpha(alpha: float) -> None:
    """Refuse an inner step so long that the constants of Quad and Bump would not hold."""
    if alpha > 1:
        raise BadInput(
            f"alpha must be at most 1 for the test problems' constants to hold, not {alpha:g}."
        )


def quad(alpha: float, seed: int, radius: float = 1) -> TheoryProblem:
    """Bowls in the plane, with curvatures from ½ to 1. Two tasks are alike and the first is not.

    An adapted point (I − αP)w + αPc lies within `reach` of every centre, which gives L and B.
    """
    check_alpha(alpha)
    generator = torch.Generator().manual_seed(seed)

    def half() -> Quad:
        axis = _unit(_scattered([0, 0, 0], math.pi, generator))
        P = (torch.eye(2) + axis[:, :, None] * axis[:, None, :]) / 2
        return Quad(P, _scattered([[-1.2, 0], [1.2, 0.9], [1.2, -0.9]], 0.3, generator))

    train, test = half(), half()
    reach = radius + (1 + alpha) * torch.cat([train.c, test.c]).norm(dim=-1).max().item()
    constants = Constants(B=reach**2 / 2, L=reach, H=0, S=1, rho=0, mu=0.5)
    return TheoryProblem(train, test, SIZES, alpha, radius, constants)


def wave(alpha: float, seed: int, radius: float = math.inf) -> TheoryProblem:
    """Ripples in the plane. The tasks' troughs run three ways, and no point lies in all three."""
    generator = torch.Generator().manual_seed(seed)

    def half() -> Wave:
        direction = _unit(_scattered([0, 2.5, -2.5], 0.2, generator))
        return Wave(direction, _scattered([2, 0.2, 0.2], 0.3, generator))

    return TheoryProblem(half(), half(), SIZES, alpha, radius, WAVE)


def bump(alpha: float, seed: int, radius: float = 6, kappa: float = 0.4) -> TheoryProblem:
    """Parabolas with a ripple of height κ < 1. Adaptation leaves W by at most ακ."""
    check_alpha(alpha)
    generator = torch.Generator().manual_seed(seed)

    def half() -> Bump:
        phase = _scattered([[0], [2], [4]], 0.5, generator)
        return Bump(torch.full_like(phase, kappa), phase)

    reach = radius + alpha * kappa
    constants = Constants(
        B=reach**2 / 2 + kappa, L=reach + kappa, H=0, S=1 + kappa, rho=kappa, mu=1 - kappa
    )
    return TheoryProblem(half(), half(), SIZES, alpha, radius, constants)
