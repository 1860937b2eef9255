import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, sparse, special
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge

import nbsrc
from nbsrc.baselines import mixed
from nbsrc.baselines.models import BASELINES, Rows, with_ones
from nbsrc.data import standalone
from nbsrc.settings import Settings

G = np.array([[1.0, 0.4], [0.4, 0.5]])


def drawn(tasks, rows):
    """Scores of a mixed model with the fixed effects (0.5, −1, 2) and the covariance G."""
    rng, task = np.random.default_rng(0), np.repeat(np.arange(tasks), rows)
    x = with_ones(rng.normal(size=(len(task), 2)))
    own = rng.multivariate_normal([0, 0], G, tasks)
    return rng, x, task, x @ [0.5, -1, 2] + (x[:, :2] * own[task]).sum(1)


def test_the_linear_mixed_model_is_the_reml_fit_of_statsmodels():
    rng, x, task, score = drawn(25, 9)
    y, z = score + rng.normal(size=len(x)), x[:, :2]
    how = {"logistic": False, "correlated": True, "prior_variance": 1e9, "tolerance": 1e-8}
    ours, theirs = mixed.fit(x, z, y, task, 0 * y, **how), sm.MixedLM(y, x, task, z).fit()
    np.testing.assert_allclose(ours.fixed, theirs.fe_params, atol=1e-3)
    np.testing.assert_allclose(ours.covariance, theirs.cov_re, atol=2e-3)
    assert ours.noise == pytest.approx(theirs.scale, rel=1e-3)
    episodes = z.reshape(25, 9, 2), y.reshape(25, 9), (x @ ours.fixed).reshape(25, 9)
    effects = mixed.random_effects(*episodes, ours.covariance, ours.noise, False)
    np.testing.assert_allclose(effects, list(theirs.random_effects.values()), atol=2e-3)


def test_the_logistic_mixed_model_finds_the_effects_that_made_the_data():
    rng, x, task, score = drawn(300, 60)
    y = (rng.random(len(x)) < special.expit(score)).astype(float)
    found = mixed.fit(
        x, x[:, :2], y, task, 0 * y, logistic=True, correlated=True, prior_variance=99
    )
    np.testing.assert_allclose(found.fixed, [0.5, -1, 2], atol=0.2)  # Three standard errors.
    np.testing.assert_allclose(found.covariance, G, atol=0.25)


@pytest.mark.parametrize("offset", [0, -15])
def test_a_logistic_correction_is_the_most_probable_one_even_from_far_off(offset):
    z, y = with_ones(np.linspace(-2, 2, 6)[:, None]), np.array([0, 1, 1, 1, 1, 1.0])

    def surprise(b):
        score = offset + z @ b
        return np.sum(np.logaddexp(0, score) - y * score) + b @ np.linalg.solve(30 * G, b) / 2

    [found] = mixed.random_effects(z[None], y[None], np.full((1, 6), offset), 30 * G, 1, True)
    np.testing.assert_allclose(found, optimize.minimize(surprise, [0, 0], tol=1e-9).x, atol=1e-3)


@pytest.mark.parametrize("classes", [0, 2])
def test_the_stored_trees_give_what_scikit_learn_predicts(classes):
    _, x, task, score = drawn(10, 15)
    x, y = x[:, 1:].astype(np.float32), (score > 0).astype(int) if classes else score
    trees = BASELINES["boosting"].outer.shared(
        Rows(x, y, task, classes, 3), Settings({"trees": 20})
    )
    kind = GradientBoostingClassifier if classes else GradientBoostingRegressor
    theirs = kind(n_estimators=20, max_depth=4, min_samples_leaf=5, max_features=2, random_state=3)
    expected = getattr(theirs.fit(x, y), "decision_function" if classes else "predict")(-x)
    np.testing.assert_allclose(standalone.sum_of_trees(trees, -x)[:, 0], expected, atol=1e-9)


@pytest.fixture
def frame():
    rng, x, task, score = drawn(12, 30)
    return pd.DataFrame(
        {"site": task, "u": x[:, 1], "v": x[:, 2], "y": score + rng.normal(size=360)}
    )


@pytest.fixture
def fit(tmp_path):
    def fitted(frame, method, **settings):
        sites = nbsrc.Table(frame, task="site", target="y", train=range(11), test=[11])
        return nbsrc.train(sites, method, out=tmp_path, progress=False, **settings)

    return fitted


def test_the_support_alone_can_be_its_mean(frame, fit):
    model = fit(frame, "support-only", slope_variance=0).adapt(frame[-10:])
    assert model.predict(frame[:3]) == pytest.approx([frame["y"][-10:].mean()] * 3, abs=1e-3)


def test_the_pooled_model_is_least_squares_and_ignores_the_support(frame, fit):
    training = frame[frame["site"] < 11]
    expected = sm.OLS.from_formula("y ~ u + v", training).fit().predict(frame[:5])
    found = fit(frame, "linear", penalty=1e-6).adapt(frame[-10:]).predict(frame[:5])
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("method", ["mixed", "boosting", Ridge()], ids=str)
def test_a_correction_finds_a_new_tasks_own_line(frame, fit, method):
    run, new = fit(frame, method), frame[-30:].eval("y = 4 + 1.5 * u + 2 * v")
    before, after = (run.adapt(new[:15], k).predict(new[15:]) - new["y"][15:] for k in (0, 1))
    assert np.mean(after**2) < np.mean(before**2) / 5


@pytest.mark.parametrize("method", [*BASELINES, LogisticRegression()], ids=str)
def test_classes_get_probabilities_even_one_that_no_training_task_has(frame, fit, method):
    frame["y"] = pd.cut(frame["y"], [-99, -1, 2, 99], labels=["low", "mid", "high"]).astype(str)
    frame.loc[359, "y"] = "rare"
    model = fit(frame, method, trees=15) if method == "boosting" else fit(frame, method)
    model = model.adapt(frame[330:350])
    chances = pd.DataFrame(model.predict_proba(frame[330:359]), columns=model.classes)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert chances.idxmax(axis=1).tolist() == model.predict(frame[330:359]).tolist()
    assert 0 < chances["rare"].mean() < 0.1
    assert np.mean(model.predict(frame[330:359]) == frame["y"][330:359]) > 0.55


def test_of_a_wide_table_the_inputs_that_matter_are_kept():
    rng, task = np.random.default_rng(0), np.repeat(np.arange(20), 50)
    x = rng.normal(size=(1000, 400))
    y = x[:, 399] + x[:, 350] * (-1) ** task  # The second slope is 0 on average.
    rows = Rows(sparse.csr_array(x), y, task, 0, 0)
    model = BASELINES["support-only"].outer(None, rows, Settings({"slope_variance": 1}))
    assert {350, 399} <= set(model["inputs"][model["corrected"]])


@pytest.mark.parametrize(
    ("method", "settings", "words"),
    [
        (LogisticRegression(), {}, "needs a regressor"),
        ("mixed", {"effects": "corelated"}, "effects must be one of"),
        ("boosting", {"trees": 0}, "trees must be"),
        ("linear", {"penalty": 0}, "penalty must be"),
        ("support-only", {"slope_variance": -1}, "slope_variance must be"),
    ],
)
def test_what_a_baseline_cannot_use_is_named(frame, fit, method, settings, words):
    with pytest.raises(nbsrc.BadInput, match=words):
        fit(frame, method, **settings)
