import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nbsrc.kernels.baseline import tiled_regressors
from nbsrc.methods.advantages import (
    baseline,
    generalised_advantages,
    regressors,
    returns_to_go,
    with_advantages,
)
from nbsrc.methods.policy import PlainNetwork, distribution, draw_actions, initial_policy
from nbsrc.problems.simulation import play
from nbsrc.problems.simulation.lockstep import Step, sample
from nbsrc.settings import Settings
from nbsrc.tensors import per_task

POLICY = initial_policy((2, 32, 32, 2), (), np.random.default_rng(0))


class Fuses:
    """A task is the length of its episodes, and every step earns 1."""

    def assign(self, tasks, N, rng):
        self.lengths, self.ages = np.array(tasks)[:, None], np.zeros((len(tasks), N))

    def noise(self):
        return np.zeros((*self.ages.shape, 2), np.float32)

    def reset(self, which):
        self.ages[which] = 0
        return self.ages[..., None].repeat(2, -1)

    def step(self, controls):
        self.ages += 1
        return Step(
            self.ages[..., None].repeat(2, -1), np.ones(self.ages.shape), self.ages == self.lengths
        )


def burn(lengths, until, N=2, horizon=10):
    params = per_task(POLICY, len(lengths))
    return sample(
        Fuses(),
        PlainNetwork(),
        np.asarray,
        N,
        horizon,
        params,
        lengths,
        np.random.default_rng(0),
        until,
    )


def test_a_batch_stops_at_its_step_budget_and_drops_unfinished_episodes():
    episodes = burn([3, 7], "batch")  # At step 12 they hold 24 + 14 steps, short of 40.
    assert episodes.finished.sum((0, 2)).tolist() == [24, 28]
    assert episodes.simulated == 14 * 4
    assert burn([3, 7], "task").finished.sum((0, 2)).tolist() == [24, 28]
    assert burn([5, 9], "task").finished.sum((0, 2)).tolist() == [20, 36]


@given(
    st.lists(st.integers(1, 15), min_size=1, max_size=4),
    st.sampled_from(["batch", "task", "score"]),
)
def test_the_score_is_each_simulators_first_episode_cut_at_the_horizon(lengths, until):
    episodes = burn(lengths, until)
    assert episodes.scores()["score"].tolist() == [min(length, 10) for length in lengths]
    np.testing.assert_array_equal(episodes.ages, episodes.observations[..., 0])


def test_returns_are_discounted_within_an_episode_only():
    returns = returns_to_go(np.array([1.0, 2, 4, 8]), np.array([False, True, False, True]), 0.99)
    assert returns == pytest.approx([1 + 0.99 * 2, 2, 4 + 0.99 * 8, 8])


@pytest.mark.parametrize("design", [regressors, tiled_regressors])
@pytest.mark.parametrize("constant", [False, True])
def test_the_baseline_matches_a_float64_ridge_solve(constant, design):
    rng = np.random.default_rng(0)
    seen = np.full((200, 3), 20.0) if constant else rng.normal(0, 6, (200, 3))
    seen, ages, returns = seen.astype(np.float32), np.arange(200) % 50, rng.normal(0, 30, 200)
    o, tau = seen.astype(float).clip(-10, 10), ages[:, None] / 100
    X = np.hstack([o, o**2, tau, tau**2, tau**3, tau**0])
    stacked = np.vstack([X, np.sqrt(1e-5) * np.eye(10)])
    weights = np.linalg.lstsq(stacked, np.r_[returns, np.zeros(10)])[0]
    fitted = baseline(*design(*map(torch.from_numpy, (seen, ages, returns))))
    np.testing.assert_allclose(fitted, X @ weights, atol=1e-5)


def test_the_baseline_tells_overflow_from_other_errors():
    with pytest.raises(FloatingPointError):
        baseline(
            *regressors(torch.ones(5, 2), torch.arange(5), torch.full((5,), torch.inf).double())
        )
    with pytest.raises(RuntimeError, match="size"):
        baseline(*regressors(torch.ones(5, 2), torch.arange(5), torch.ones(4).double()))


def gae(weight):
    return Settings({"discount": 0.9, "gae_lambda": weight})


def test_generalised_advantages_run_from_one_step_errors_to_returns_less_the_baseline():
    rewards, values = np.array([1.0, 2, 4]), np.array([10.0, 20, 30])
    ends = np.array([False, True, True])
    for weight, first in [(0, 1 + 18 - 10), (1, 1 + 1.8 - 10), (0.5, 9 + 0.45 * -18)]:
        found = generalised_advantages(rewards, values, ends, gae(weight))
        assert found == pytest.approx([first, 2 - 20, 4 - 30])
    episodes = burn([3, 7], "batch")
    episodes = episodes._replace(rewards=np.random.default_rng(0).normal(size=episodes.ends.shape))
    at_one, nearly = (
        with_advantages(episodes, per_task(POLICY, 2), gae(weight), 2, PlainNetwork())[0].advantages
        for weight in (1, 1 - 1e-9)
    )
    torch.testing.assert_close(nearly, at_one)


def test_advantages_are_normalised_within_each_task():
    episodes = burn([3, 7], "batch")
    noise = np.random.default_rng(0).normal(size=episodes.rewards.shape) * [[1], [1000]]
    [batch] = with_advantages(
        episodes._replace(rewards=noise), per_task(POLICY, 2), gae(1), 2, PlainNetwork()
    )
    assert batch.mean(batch.advantages).tolist() == pytest.approx([0, 0], abs=1e-6)
    assert batch.mean(batch.advantages**2).tolist() == pytest.approx([1, 1])


def test_both_samplers_draw_from_a_gaussian_policys_distribution():
    policy = {k: v + 0.3 for k, v in POLICY.items()}
    seen, rng, count = torch.tensor([0.1, -0.4]), np.random.default_rng(0), 4000
    mean = distribution(PlainNetwork(), per_task(policy, 1), seen[None, None]).mean[0, 0]
    arrays = {k: v.numpy() for k, v in policy.items()} | {"std": (std := np.exp(0.3))}
    in_worker = np.array([play.act(arrays, seen.numpy(), rng) for _ in range(count)])
    outputs = PlainNetwork()(per_task(policy, 1), seen.expand(1, count, 2))
    in_batch = draw_actions(per_task(policy, 1), outputs, rng.normal(size=outputs.shape))[0].numpy()
    for actions in (in_worker, in_batch):
        np.testing.assert_allclose(actions.mean(0), mean, atol=4 * std / count**0.5)
        np.testing.assert_allclose(actions.std(0), std, atol=4 * std / (2 * count) ** 0.5)


@pytest.mark.parametrize(("axes", "choices"), [(0, (3,)), (0, (3, 2)), (2, (2, 4))])
def test_drawn_choices_show_the_divergence_that_the_policies_have(axes, choices):
    """KL(p ‖ q) is the mean of log p − log q over draws from p. So all three must agree."""
    rng, count, seen = np.random.default_rng(0), 4000, torch.tensor([[[1.0, -2.0]]])
    policies = [initial_policy((2, 8, 8, axes + sum(choices)), choices, rng) for _ in range(2)]
    arrays = {k: v.numpy() for k, v in policies[0].items()} | {"std": 1}
    actions = np.array([play.act(arrays, seen[0, 0].numpy(), rng, choices) for _ in range(count)])
    network, seen = PlainNetwork(choices), seen.expand(1, count, 2)
    p, q = (distribution(network, per_task(policy, 1), seen) for policy in policies)
    gaps = p.log_prob(drawn := torch.from_numpy(actions)[None]) - q.log_prob(drawn)
    exact, error = torch.distributions.kl_divergence(p, q)[0, 0], gaps.std() / count**0.5
    assert abs(gaps.mean() - exact) < 4 * error < exact / 2
