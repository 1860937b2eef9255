import re
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from nbsrc.linear import UniformTasks, estimates, fit_drs, fit_maml, simulate, win_rates
from nbsrc.parameters import BadInput


def from_raw_samples(rng, M, N, p, alpha):
    """Both estimates on one of the paper's data sets, drawn point by point."""
    theta, variance = rng.uniform(0, 2, (M, p)), rng.uniform(0, 2, (M, 1))
    axes = stats.special_ortho_group.rvs(p, M, rng).reshape(M, p, p) if p > 1 else np.ones((1, 1))
    x = rng.standard_normal((M, 2 * N, p)) * np.sqrt(theta)[:, None] @ axes.mT
    y = np.einsum("jip,jp->ji", x, theta) + np.sqrt(variance) * rng.standard_normal((M, 2 * N))
    data = x[:, :N], y[:, :N], x[:, N:], y[:, N:]
    return fit_drs(*data), fit_maml(*data, alpha)


@pytest.mark.parametrize(("M", "N", "p"), [(5, 4, 1), (4, 5, 2), (6, 2, 3), (2, 1, 5)])
def test_sampled_statistics_race_like_raw_samples(M, N, p):
    rng, tasks, trials = np.random.default_rng(0), UniformTasks(p), 1_500
    slow = np.stack([from_raw_samples(rng, M, N, p, 0.4) for _ in range(trials)], axis=1)
    fast = np.stack(estimates(tasks, M, N, 0.4, 10 * trials))
    for ours, theirs in zip(tasks.loss(fast), tasks.loss(slow), strict=True):
        assert stats.ks_2samp(ours, theirs).pvalue > 1e-4
    shares = win_rates([M], [N], [0.4], p=p, trials=10 * trials).iloc[0]
    for stage, step in [("before", 0), ("after", 0.4)]:
        drs, maml = tasks.loss(slow, step, N)
        assert abs(np.mean(maml < drs) - shares[stage]) < 4 * np.sqrt(0.25 * 1.1 / trials)


def test_modelling_and_estimation_error_add_up_to_the_mean_excess_loss():
    tasks = UniformTasks(2)
    row = simulate(tasks, 7, 3, 0.3, trials=1_200, seed=4).iloc[0]
    fits = dict(zip(["drs", "maml"], estimates(tasks, 7, 3, 0.3, 1_200, 4), strict=True))
    limits = {"drs": tasks.drs_optimum(), "maml": tasks.maml_optimum(0.3, 3)}
    for stage, step, best in [("before", 0, "drs"), ("after", 0.3, "maml")]:
        for method, fit in fits.items():
            floor, limit = tasks.loss([limits[best], limits[method]], step, 3)
            assert row[f"{stage}_{method}_modelling"] == pytest.approx(limit - floor)
            mean = tasks.loss(fit, step, 3).mean()
            assert row[f"{stage}_{method}_estimation"] == pytest.approx(mean - limit)


def test_with_much_data_each_method_wins_at_its_own_objective():
    rates = win_rates(M=[400], N=[400], alpha=[0.5], trials=200)
    assert rates.to_dict("records") == [{"M": 400, "N": 400, "alpha": 0.5, "before": 0, "after": 1}]


def test_a_cell_depends_on_the_seed_and_not_on_the_rest_of_the_grid():
    grid = win_rates(np.array([9, 2, 5]), range(1, 4), np.linspace(0, 1, 3), trials=300)
    cell = grid.query("M == 5 and N == 2 and alpha == 0.5").reset_index(drop=True)
    assert len(grid) == 27
    pd.testing.assert_frame_equal(cell, win_rates(5, 2, 0.5, trials=300))
    assert not cell.equals(win_rates(5, 2, 0.5, trials=300, seed=1))


def test_memory_grows_with_neither_trials_nor_M_nor_N():
    def peak(M, N, trials):
        tracemalloc.start()
        win_rates([M], [N], [0.1, 0.5], p=2, trials=trials)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(30, 10**6, 10_000) < 1.5 * peak(3, 2, 1_000)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("M", []),
        ("M", [2, 0]),
        ("M", [[2, 3]]),
        ("N", [1.5]),
        ("N", [True]),
        ("alpha", [-0.1]),
        ("alpha", None),
        ("p", 0),
        ("p", 10**6),
        ("beta", 0),
        ("trials", 10**12),
        ("seed", -1),
    ],
)
def test_a_bad_argument_is_refused_by_name(name, value):
    with pytest.raises(BadInput, match=f"^{name} must"):
        win_rates(**{"M": [2], "N": [1], "alpha": [0.1], name: value})


def test_days_of_work_are_refused_before_they_start():
    with pytest.raises(BadInput, match=r"max\(M\).*over the cap"):
        win_rates([10_000], [10], [0.1], p=100, trials=10**6)


def test_the_manuals_examples_run():
    page = (Path(__file__).parents[2] / "docs" / "linear-model.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
