import numpy as np
import pandas as pd
import pytest
import torch

import nbsrc
from nbsrc.learners import rl
from nbsrc.parameters import ROBOTS
from nbsrc.runs.recipe import resolve

METHODS = ["drs-ppo", "promp", "drs-trpo", "trpo-maml"]


@pytest.fixture
def train(tmp_path):
    return lambda *names, **settings: nbsrc.train(
        *names, **{"out": tmp_path, "workers": 1} | settings
    )


def clearly_positive(gains):
    return gains.mean() > 4 * gains.sem()


def scores(run, **options):
    return run.evaluate(workers=1, **options).pivot(index="task", columns="updates", values="score")


@pytest.mark.parametrize("method", METHODS)
def test_each_method_learns_and_maml_gains_from_its_update(train, method):
    run = train("PointNavigation", method)
    start, end = scores(run, checkpoint=0), scores(run)
    assert clearly_positive(end[1] - start[1])
    assert run.history["samples"].iloc[-1] == 80_000  # The same for all four.
    if method in ("promp", "trpo-maml"):
        assert clearly_positive(end[1] - end[0])
        policy, position = run.adapt((1.5, -0.8)), np.zeros(2)
        for _ in range(10):
            position = position + policy.act(position)
        assert position[1] < -0.3


@pytest.mark.parametrize("method", ["promp", "drs-trpo"])
def test_threads_do_not_change_the_numbers(train, tmp_path, method):
    size = {"M": 3, "N": 70, "horizon": 200, "iterations": 1}  # Three chunks.
    one, two = (
        train("HopperRandParams", method, workers=w, out=tmp_path / str(w), **size) for w in (1, 2)
    )
    pd.testing.assert_frame_equal(one.history, two.history, check_exact=True)
    assert all(one.parameters[name].equal(value) for name, value in two.parameters.items())


@pytest.mark.parametrize("name", ROBOTS)
def test_the_paper_preset_is_the_protocols(name):
    s = {method: resolve(name, method, "paper").settings for method in METHODS}
    assert {(v.M, v.N, v.horizon, v.tasks, v.checkpoints) for v in s.values()} == {
        (40, 20, 200, 1000, 21)
    }
    assert [v.iterations for v in s.values()] == [2000, 1000, 2000, 1000]
    assert [v.alpha for v in s.values()] == [s["drs-ppo"].lr, 0.01, 0, 0.01]
    penalty = (s["promp"].epochs, s["promp"].kl_penalty, s["promp"].adaptive_kl)
    assert penalty == ((3, 1e-3, True) if "Params" in name else (5, 5e-4, False))
    rates = (s["promp"].lr, s["drs-ppo"].lr, s["trpo-maml"].max_kl, s["drs-trpo"].max_kl)
    special = {
        "HalfCheetahRandVel": (1e-4, 1e-2, 1e-3, 0.01),
        "Walker2DRandVel": (1e-3, 1e-3, 0.1, 0.01),
    }
    assert rates == special.get(name, (1e-3, 1e-3, 0.1, 0.1))


@pytest.mark.parametrize(("lr", "factor"), [(1e-6, 0.5), (0.05, 2)])
def test_the_adaptive_penalty_follows_the_kl(train, lr, factor):
    history = train("PointNavigation", "promp", preset="smoke", adaptive_kl=True, lr=lr).history
    assert history["kl_penalty"].tolist() == [5e-4, 5e-4 * factor]


def test_a_fresh_adam_step_differs_from_a_plain_one_after_the_same_start(train):
    run = train("PointNavigation", "promp", preset="smoke")
    plain, adam = scores(run, updates=2), scores(run, updates=2, optimizer="adam")
    assert plain[0].equals(adam[0])
    assert not np.isclose(plain[1], adam[1]).any()
    assert plain[[0, 1]].equals(scores(run, updates=1))


# A fresh Adam takes M tasks at once. The carried one must take them one by one, whatever M is.
@pytest.mark.parametrize(("optimizer", "M"), [("adam", 1), ("carried-adam", 3)])
def test_adams_test_time_steps_are_torchs_with_one_optimiser_for_each_task_or_for_all(
    train, monkeypatch, optimizer, M
):
    run, steps, step = train("PointNavigation", "promp", preset="smoke", M=M), [], rl.adam_step

    def recorded(params, slopes, *rest):
        steps.append((params, slopes, step(params, slopes, *rest)))
        return steps[-1][-1]

    monkeypatch.setattr(rl, "adam_step", recorded)
    run.evaluate(tasks=3, updates=2, alpha=0.01, optimizer=optimizer, workers=1)
    assert len(steps) == 3 * 2
    start = steps[0][0]
    weights = {name: value.clone() for name, value in start.items()}
    for number, (_, slopes, ours) in enumerate(steps):
        if number == 0 or (number % 2 == 0 and optimizer == "adam"):
            theirs = torch.optim.Adam(weights.values(), 0.01)
        for name, weight in weights.items():
            if number % 2 == 0:  # A new task starts from the trained policy.
                weight.copy_(start[name])
            weight.grad = slopes[name].contiguous()
        theirs.step()
        torch.testing.assert_close(ours, weights)


@pytest.mark.parametrize("method", METHODS)
def test_a_robust_method_at_rate_zero_is_its_uniformly_sampled_twin(train, method):
    twin = train("PointNavigationRare", method, preset="smoke", sampling="uniform")
    robust = train("PointNavigationRare", f"tr-{method}", preset="smoke", eta_p=0)
    pd.testing.assert_frame_equal(
        robust.history[twin.history.columns], twin.history, check_exact=True
    )


def test_the_weights_find_the_hard_goals_and_lift_them(train):
    plain, robust = (train("PointNavigationRare", method) for method in ("promp", "tr-promp"))
    assert robust.task_weights.idxmax() == "behind"
    assert scores(robust).loc["behind", 1] > scores(plain).loc["behind", 1] / 1.5


def test_weights_need_groups(train):
    with pytest.raises(nbsrc.BadInput, match="HopperRandParams has 0"):
        train("HopperRandParams", "tr-promp")
