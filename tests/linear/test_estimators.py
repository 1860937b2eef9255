import numpy as np
import pytest

from nbsrc.linear import fit_drs, fit_maml, fit_statistics
from nbsrc.parameters import BadInput

# (M, N, p): enough data; fewer samples a task than dimensions; fewer in all than dimensions.
SIZES = [(6, 5, 1), (6, 5, 3), (8, 2, 4), (2, 1, 5), (1, 2, 7)]


def random_data(M, N, p):
    rng = np.random.default_rng([M, N, p])
    return [rng.standard_normal(shape) for shape in [(M, N, p), (M, N)] * 2]


def shortest_minimiser(residuals, p):
    """Of the sum of squares of an affine function, which is probed and not derived."""
    at_zero = residuals(np.zeros(p))
    slopes = np.transpose([residuals(unit) - at_zero for unit in np.eye(p)])
    return -np.linalg.pinv(slopes, 1e-10) @ at_zero


def test_two_points_give_the_estimates_found_by_hand():
    data = [[[1]]], [[1]], [[[2]]], [[5]]
    assert fit_drs(*data) == pytest.approx([11 / 5])
    assert fit_maml(*data, 0.25) == pytest.approx([3])  # 2 (¾ θ + ¼) = 5


@pytest.mark.parametrize("size", SIZES)
def test_each_fit_is_the_shortest_minimiser_of_its_objective(size):
    x1, y1, x2, y2 = data = random_data(*size)

    def pooled(theta):
        return np.ravel([x1 @ theta - y1, x2 @ theta - y2])

    def adapted(theta):
        steps = [0.3 * x.T @ (x @ theta - y) / len(y) for x, y in zip(x1, y1, strict=True)]
        return np.ravel([x @ (theta - s) - y for x, y, s in zip(x2, y2, steps, strict=True)])

    np.testing.assert_allclose(fit_drs(*data), shortest_minimiser(pooled, size[2]))
    np.testing.assert_allclose(fit_maml(*data, 0.3), shortest_minimiser(adapted, size[2]))


@pytest.mark.parametrize("size", SIZES)
def test_sufficient_statistics_give_the_same_estimates_as_the_samples(size):
    x1, y1, x2, y2 = data = random_data(*size)
    halves = [x.mT @ np.dstack([x, y]) / size[1] for x, y in [(x1, y1), (x2, y2)]]
    np.testing.assert_allclose(fit_statistics(*halves, 0.3), [fit_drs(*data), fit_maml(*data, 0.3)])


def test_zero_step_is_least_squares_on_the_query_half():
    x1, y1, x2, y2 = random_data(4, 3, 2)
    np.testing.assert_allclose(fit_maml(x1, y1, x2, y2, 0), fit_drs(x2, y2, x2, y2))


def test_a_repeated_feature_shares_its_weight():
    x = np.repeat(random_data(3, 4, 1)[0], 2, axis=2)
    data = x[:, :1], 6 * x[:, :1, 0], x[:, 1:], 6 * x[:, 1:, 0]
    np.testing.assert_allclose([fit_drs(*data), fit_maml(*data, 0.1)], 3)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("x_support", np.ones((4, 3))),
        ("y_support", np.ones((4, 2))),
        ("x_query", np.ones((4, 3, 5))),
        ("y_query", np.full((4, 3), np.inf)),
        ("alpha", float("nan")),
    ],
)
def test_bad_data_is_refused_by_name(name, value):
    names = "x_support", "y_support", "x_query", "y_query", "alpha"
    good = dict(zip(names, [*random_data(4, 3, 2), 0.1], strict=True))
    with pytest.raises(BadInput, match=f"^{name} must"):
        fit_maml(**good | {name: value})
