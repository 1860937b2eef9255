from functools import partial

import numpy as np
import pytest
import torch

from nbsrc.methods.advantages import with_advantages
from nbsrc.methods.inner_step import gradient_step
from nbsrc.methods.objectives import clipped, divergence, log_likelihood, surrogate
from nbsrc.methods.policy import PlainNetwork, Tanh, initial_policy
from nbsrc.methods.policy_batch import InnerStep, PolicyBatch, adapted_policies
from nbsrc.methods.trpo import conjugate_gradient, trust_region_step
from nbsrc.problems.point_navigation import POINTS
from nbsrc.settings import Settings
from nbsrc.tensors import moved, per_task

PPO = partial(clipped, clip=0.3)


def head_only(loss, params, settings):
    """An adaptation whose Jacobian is not symmetric."""
    head = {name: params[name] for name in ("weight2", "bias2")}
    return gradient_step(lambda changed: loss(params | changed), head, settings)


def case(adaptation=gradient_step, alpha=0.3, second_order=True):
    """θ in float64, a batch of two tasks sampled from it, and a direction."""
    problem, rng = POINTS[0], np.random.default_rng(0)
    s = Settings({"alpha": alpha, "second_order": second_order, "discount": 0.99, "gae_lambda": 1})
    theta = {k: v.double() for k, v in initial_policy((2, 32, 32, 2), (), rng).items()}
    tasks = problem.draw(rng, 2, "train")

    def played(params):
        with problem.sampler(3, 8, 1) as sample:
            e = sample({k: v.float() for k, v in params.items()}, tasks, rng, "batch")
        e = e._replace(observations=e.observations.astype(float), actions=e.actions.astype(float))
        return with_advantages(e, params, s, 2, PlainNetwork())

    before = played(per_task(theta, 2))
    after = played(adapted_policies(adaptation, s, before, map)) if adaptation else before
    inner = adaptation and InnerStep(adaptation, s, before[0])
    batch = PolicyBatch(1, None, {"task_weights": None}, None, [inner], after)
    batch.weights = torch.tensor([0.3, 0.7]).double()
    return theta, batch, {k: torch.from_numpy(rng.normal(size=v.shape)) for k, v in theta.items()}


def dot(a, b):
    return sum((a[k] * b[k]).sum() for k in a).item()


@pytest.mark.parametrize("adaptation", [gradient_step, head_only])
@pytest.mark.parametrize(("inner", "outer"), [(surrogate, PPO), (log_likelihood, surrogate)])
def test_the_meta_gradient_meets_finite_differences_only_with_second_order_terms(
    inner, outer, adaptation
):
    theta, batch, v = case(adaptation)
    theta = moved(theta, v, 0.005)  # As in a later PPO epoch, where the penalty has a slope.
    [chunk] = batch.chunks(inner)

    def loss(at):
        pi, drift = chunk.policy(at)
        return (0.5 * drift - chunk.total(outer, pi)).item()

    expected = (loss(moved(theta, v, 1e-7)) - loss(moved(theta, v, -1e-7))) / 2e-7
    assert dot(batch.gradient(theta, outer, inner, 0.5), v) == pytest.approx(expected, rel=1e-5)
    first = case(adaptation, second_order=False)[1]
    assert dot(first.gradient(theta, outer, inner, 0.5), v) != pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("adaptation", [None, gradient_step, head_only])
def test_the_kl_curvature_meets_finite_differences(adaptation):
    theta, batch, v = case(adaptation)
    down, up = (
        batch.gradient(moved(theta, v, h), divergence, log_likelihood) for h in (1e-6, -1e-6)
    )
    expected = {k: (up[k] - down[k]) / 2e-6 for k in theta}  # `gradient` is of minus the objective.
    product = batch.curvature(theta, log_likelihood)
    product(theta)  # An earlier product must leave nothing behind.
    torch.testing.assert_close(product(v), expected, rtol=1e-5, atol=1e-6)


def test_the_quick_tanh_is_torchs_in_value_and_in_two_derivatives():
    x = torch.cat([torch.linspace(-12, 12, 1001), torch.logspace(-30, 0, 100)]).requires_grad_()
    found = []
    for y in (Tanh.apply(x), x.tanh()):
        [slope] = torch.autograd.grad(y.sum(), x, create_graph=True)
        found.append((y, slope, *torch.autograd.grad(slope.sum(), x)))
    torch.testing.assert_close(found[0][0], found[1][0], rtol=3e-7, atol=0)
    torch.testing.assert_close(*found, rtol=0, atol=5e-7)


def test_zero_inner_step_gives_joint_training():
    theta, batch, _ = case(alpha=0)
    adapting, batch.inner_steps = batch.gradient(theta, PPO), [None]
    torch.testing.assert_close(adapting, batch.gradient(theta, PPO))


def test_ppo_clips_only_the_gain():
    [steps] = case(None)[1].scored
    steps = steps._replace(log_probs=steps.log_probs - np.log(2))  # ρ = 2 everywhere.
    expected = torch.where(steps.advantages > 0, 1.3 * steps.advantages, 2 * steps.advantages)
    torch.testing.assert_close(PPO(steps.policy(steps.params), steps), expected.mean(1))


H = torch.tensor([[4.0, 1, 0], [1, 3, 1], [0, 1, 2]]).double()
G = torch.tensor([1.0, -2, 0.5]).double()


def test_conjugate_gradient_matches_a_dense_solve():
    torch.testing.assert_close(
        conjugate_gradient(lambda v: H @ v, G), (torch.linalg.solve(H, G), G)
    )


def test_conjugate_gradient_knows_the_product_of_an_unfinished_solve():
    wide = torch.diag(torch.logspace(0, 4, 50).double())
    x, product_found = conjugate_gradient(lambda v: wide @ v, torch.ones(50).double())
    torch.testing.assert_close(product_found, wide @ x)
    assert (product_found - 1).abs().max() > 0.1


def test_trpo_steps_along_the_natural_gradient_and_backtracks_into_the_limit():
    # The true KL is twice its quadratic model, so 0.8² is the first scale with 2·scale² ≤ 1.
    theta, found = trust_region_step(0 * G, G, lambda v: H @ v, lambda t: (G @ t, t @ H @ t), 0.01)
    natural = torch.linalg.solve(H, G)
    torch.testing.assert_close(theta, 0.64 * natural * (0.02 / (natural @ G)).sqrt())
    assert found["rejected"] == 0


@pytest.mark.parametrize(
    ("slope", "hessian", "gain"),
    [
        (0 * G, H, 1),
        (G * torch.inf, H, 1),
        (G * 1e200, H, 1),
        (G, -H, 1),
        (G, 0 * H, 1),
        (G, H * torch.nan, 1),
        (G, H, -1),
        (G, H, torch.nan),
    ],
)
def test_a_degenerate_trpo_step_is_rejected_and_changes_nothing(slope, hessian, gain):
    start = torch.ones(3).double()
    theta, found = trust_region_step(
        start, slope, lambda v: hessian @ v, lambda t: (gain * G @ t, 0), 0.01
    )
    assert theta.tolist() == [1, 1, 1]
    assert found["rejected"] == 1
