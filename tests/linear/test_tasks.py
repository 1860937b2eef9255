import numpy as np
import pytest
from scipy import stats

import nbsrc
from nbsrc.linear import TaskMixture, UniformTasks
from nbsrc.parameters import BadInput

LINE = {
    "probability": [0.5, 0.3, 0.2],
    "Q": [[[0.5]], [[1]], [[2]]],
    "theta": [[-1], [0.5], [2]],
    "noise_std": [0.5, 1, 0.25],
}
PLANE = {
    "probability": [0.6, 0.4],
    "Q": [[[1, 0], [0, 0.5]], [[1.5, 0.5], [0.5, 1]]],
    "theta": [[1, -1], [-0.5, 2]],
    "noise_std": [0.5, 1],
}
# Worked out separately in rational arithmetic. The optima are DRS's, MAML's with exact gradients
# and MAML's on N samples; the losses are of the second, in the same three senses.
RATIONAL = [
    (
        LINE,
        0.25,
        2,
        [[0.7368421052631579], [0.20203735144312393], [0.5120643431635389]],
        [1.0592129223944355, 0.526155294991511, 0.6974001975256074],
    ),
    (
        LINE,
        0.5,
        10,
        [[0.7368421052631579], [-0.4782608695652174], [0.1952191235059761]],
        [1.6246810018903592, 0.27377717391304346, 0.5318166646975425],
    ),
    (
        PLANE,
        0.2,
        3,
        [
            [0.5125, 0.425],
            [0.48006771906337126, 0.3758927933138798],
            [0.4700245112655675, 0.4117192815059215],
        ],
        [1.1374186746646826, 0.9262534200726583, 0.9736552143237304],
    ),
    (
        PLANE,
        0.5,
        8,
        [
            [0.5125, 0.425],
            [0.21012006861063465, 0.16295025728987994],
            [0.3342057925904966, 0.37842836065242436],
        ],
        [1.2303674140675338, 0.6582332761578045, 0.7860897728284086],
    ),
]


@pytest.mark.parametrize(("tasks", "alpha", "N", "optima", "losses"), RATIONAL)
def test_optima_and_losses_match_rational_arithmetic(tasks, alpha, N, optima, losses):
    mix = nbsrc.linear.TaskMixture(**tasks)
    found = [mix.drs_optimum(), mix.maml_optimum(alpha), mix.maml_optimum(alpha, N)]
    np.testing.assert_allclose(found, optima, rtol=1e-12)
    scores = [mix.loss(optima[1]), mix.loss(optima[1], alpha), mix.loss(optima[1], alpha, N)]
    np.testing.assert_allclose(scores, losses, rtol=1e-12)


@pytest.mark.parametrize(
    "tasks", [TaskMixture(**PLANE), UniformTasks(1, 2), UniformTasks(2, 1), UniformTasks(4, 1.5)]
)
def test_loss_is_the_mean_error_after_a_real_step(tasks):
    rng, count, N, alpha = np.random.default_rng(0), 100_000, 3, 0.4
    root, theta, noise_std = tasks.draw(rng, count)
    x = rng.standard_normal((count, N + 1, tasks.p)) @ root.mT
    y = np.einsum("kip,kp->ki", x, theta) + noise_std[:, None] * rng.standard_normal((count, N + 1))
    for start in (np.linspace(-1, 2, tasks.p), tasks.maml_optimum(alpha, N)):
        adapted = start - alpha / N * np.einsum("ki,kip->kp", (x @ start - y)[:, :N], x[:, :N])
        errors = (np.einsum("kp,kp->k", x[:, N], adapted) - y[:, N]) ** 2 / 2
        assert abs(errors.mean() - tasks.loss(start, alpha, N)) < 4 * stats.sem(errors)


def test_uniform_tasks_match_a_quadrature_of_the_same_population():
    nodes, weights = np.polynomial.legendre.leggauss(4)  # Exact up to degree 7.
    theta = np.stack(np.meshgrid(*[nodes + 1] * 3, indexing="ij"), axis=-1).reshape(-1, 3)
    weight = np.einsum("i,j,k", weights, weights, weights).ravel() / 8
    # Cycling the axes gives a diagonal matrix the same mean as a random rotation does.
    Q = [np.diag(np.roll(row, shift)) for shift in range(3) for row in theta]
    mix = TaskMixture(np.tile(weight, 3) / 3, Q, np.tile(theta, (3, 1)), np.ones(len(Q)))
    starts = [[0, 0, 0], [1, -2, 0.5], [3, 1, 1]]
    np.testing.assert_allclose(UniformTasks(3, 2).loss(starts, 0.3, 2), mix.loss(starts, 0.3, 2))


def test_one_dimensional_uniform_tasks_have_the_optima_found_by_hand():
    assert UniformTasks(1, 2).drs_optimum() == pytest.approx([4 / 3])
    assert UniformTasks(1, 2).maml_optimum(0.5) == pytest.approx([0.8])  # A Beta(2, 3) mean, × 2.


def test_a_step_that_solves_every_task_gives_the_shortest_optimum():
    mix = TaskMixture([0.5, 0.5], [np.diag([2, 1])] * 2, [[1, 1], [3, 5]], [0, 0])
    assert mix.maml_optimum(0.5) == pytest.approx([0, 3])
    assert mix.loss([100, 3], 0.5) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("probability", [0.6, 0.6]),
        ("probability", [1.5, -0.5]),
        ("probability", []),
        ("Q", [[[1, 0.5], [0, 1]]] * 2),
        ("Q", [[[1, 2], [2, 1]]] * 2),
        ("Q", np.ones((2, 2, 3))),
        ("Q", np.eye(2)),
        ("theta", [[1, 2], [3]]),
        ("theta", [[1, 2], [3, np.nan]]),
        ("theta", [[1j, 2], [3, 4]]),
        ("noise_std", [1, -1]),
        ("noise_std", None),
    ],
)
def test_a_bad_mixture_is_refused_by_name(name, value):
    with pytest.raises(BadInput, match=f"^{name} must"):
        TaskMixture(**PLANE | {name: value})


@pytest.mark.parametrize(
    ("name", "value"), [("theta", [1, 2, 3]), ("theta", 1), ("alpha", -1), ("N", 0), ("N", 2.5)]
)
def test_a_bad_argument_of_loss_is_refused_by_name(name, value):
    with pytest.raises(BadInput, match=f"^{name} must"):
        TaskMixture(**PLANE).loss(**{"theta": [0, 0], name: value})
