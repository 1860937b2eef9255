"""The two outer steps, PPO and TRPO. Each serves joint training and MAML alike."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from nbsrc.meta.adam import Moments, adam_step
from nbsrc.meta.determinism import Mapper
from nbsrc.meta.inner import Params, gradient, require_finite, summed, tracked
from nbsrc.rl.objectives import Objective, Piece, clipped, divergence, surrogate

CG_ITERATIONS = 10
BACKTRACKS = [0.8**k for k in range(15)]


def outer_gradient(
    params: Params, pieces: list[Piece], objective: Objective, spread: Mapper, eta: float = 0
) -> Params:
    """∇(objective − η·K), through each task's inner step."""

    def part(piece: Piece) -> Params:
        theta = tracked(params)
        pi, drift = piece.policy(theta)
        value = piece.total(objective, pi)
        return gradient(value - eta * drift if eta else value, theta)

    return summed(spread(part, pieces))


def measure(params: Params, pieces: list[Piece], spread: Mapper) -> list[float]:
    """The surrogate objective, the scored policies' KL from those that sampled, and K."""

    @torch.no_grad()
    def part(piece: Piece) -> Tensor:
        pi, drift = piece.policy(params)
        return torch.stack([piece.total(surrogate, pi), piece.total(divergence, pi), drift])

    return torch.stack(list(spread(part, pieces))).sum(0).tolist()


def ppo(
    params: Params,
    pieces: list[Piece],
    spread: Mapper,
    moments: Moments,
    lr: float,
    epochs: int,
    eta: float | None,
) -> tuple[Params, dict[str, float]]:
    """Full-batch Adam steps. Each task's θ′ is recomputed from its stored batch as θ moves."""
    for _ in range(epochs):
        slopes = outer_gradient(params, pieces, clipped, spread, eta or 0)
        require_finite("the policy gradient", *slopes.values())
        params = adam_step(params, {name: -slope for name, slope in slopes.items()}, moments, lr)
    _, kl, drift = measure(params, pieces, spread)
    return params, {"kl": kl} | ({} if eta is None else {"inner_kl": drift, "kl_penalty": eta})


def conjugate_gradient(product: Callable[[Tensor], Tensor], b: Tensor) -> tuple[Tensor, Tensor]:
    """x ≈ H⁻¹b from products Hv, and Hx. Stops early at a direction of no positive curvature."""
    x, residual, direction = torch.zeros_like(b), b, b
    for _ in range(CG_ITERATIONS):
        size = residual @ residual
        if not size >= 1e-10:
            break
        bent = product(direction)
        if not (curvature := direction @ bent) > 0:
            break
        x, residual = x + size / curvature * direction, residual - size / curvature * bent
        direction = residual + (residual @ residual) / size * direction
    return x, b - residual


def trust_region_step(
    theta: Tensor,
    slope: Tensor,
    product: Callable[[Tensor], Tensor],
    measured: Callable[[Tensor], Sequence[float]],
    max_kl: float,
) -> tuple[Tensor, dict[str, float]]:
    """Maximise an objective subject to KL ≤ δ, from its gradient and the KL's Hessian products.

    To second order the best step is x·√(2δ/xᵀHx) with x = H⁻¹g. It is shortened until the
    `measured` objective improves within the limit. If none does, θ stays: a rejected step.
    """
    x, bent = conjugate_gradient(product, slope)
    if 0 < (curvature := x @ bent) < torch.inf:
        full, start = x * (2 * max_kl / (curvature + 1e-8)).sqrt(), measured(theta)[0]
        for scale in BACKTRACKS:
            value, kl, *_ = measured(theta + scale * full)
            if start < value < torch.inf and kl <= max_kl:
                return theta + scale * full, {"kl": kl, "step_scale": scale, "rejected": 0}
    return theta, {"kl": 0.0, "step_scale": 0.0, "rejected": 1}


def trpo(
    params: Params, pieces: list[Piece], spread: Mapper, max_kl: float
) -> tuple[Params, dict[str, float]]:
    """One trust-region step on all parameters as a vector, with no damping, as the authors had."""

    def flat(values: Params) -> Tensor:
        return torch.cat([value.ravel() for value in values.values()])

    def shaped(vector: Tensor) -> Params:
        parts = vector.split([value.numel() for value in params.values()])
        return {k: part.view_as(params[k]).clone() for k, part in zip(params, parts, strict=True)}

    products = list(spread(lambda piece: piece.curvature(params), pieces))
    theta, diagnostics = trust_region_step(
        flat(params),
        flat(outer_gradient(params, pieces, surrogate, spread)),
        lambda v: flat(summed(spread(lambda product: product(shaped(v)), products))),
        lambda vector: measure(shaped(vector), pieces, spread),
        max_kl,
    )
    return shaped(theta), diagnostics
