"""The perceptron's kernel against float64 autograd, and whole runs against the plain path."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.func import functional_call, grad

import nbsrc
from nbsrc.kernels import perceptron
from nbsrc.problems.networks import Perceptron
from nbsrc.problems.sinusoid import Sinusoid
from nbsrc.runs.folder import Folder
from nbsrc.runs.recipe import resolve

ALPHA = 0.1


class Case:
    """A network and a batch of random shapes, on both sides of the lanes' and tiles' edges."""

    def __init__(self, seed, classifies):
        rng, self.classifies = np.random.default_rng(seed), classifies
        inputs, units = int(rng.choice([1, 3, 70])), int(rng.choice([7, 32, 40]))
        outputs = int(rng.choice([2, 5, 50] if classifies else [1, 1, 3]))
        self.sizes, self.M = (inputs, units, units, outputs), int(rng.integers(1, 5))
        torch.manual_seed(seed)
        self.model = Perceptron(inputs, units, outputs)
        self.vector = 2 * nn.utils.parameters_to_vector(self.model.parameters()).detach()
        nn.utils.vector_to_parameters(self.vector.double(), self.model.parameters())
        self.w = {name: value.detach() for name, value in self.model.named_parameters()}

        def half(n):
            shape = (self.M, n, 1 if classifies else outputs)
            y = rng.integers(outputs, size=shape) if classifies else rng.normal(size=shape)
            return rng.normal(size=(self.M, n, inputs)).astype("f"), y.astype("f")

        self.support, self.query = half(rng.choice([1, 5, 13, 100])), half(rng.choice([1, 6, 200]))
        self.weights = rng.uniform(0.5, 2, self.M)
        self.arguments = self.vector.numpy(), self.sizes, self.support, self.query, classifies

    def loss_and_score(self, w, half, e):
        x, y = (torch.tensor(part[e]).double() for part in half)
        z = functional_call(self.model, w, (x,))
        if not self.classifies:
            return (nn.functional.mse_loss(z, y),) * 2
        labels = y[:, 0].long()
        return nn.functional.cross_entropy(z, labels), (z.argmax(1) == labels).double().mean()

    def adapted(self, w, e, steps, second_order=True):
        for _ in range(steps):
            g = grad(lambda u: self.loss_and_score(u, self.support, e)[0])(w)
            w = {k: w[k] - ALPHA * (g[k] if second_order else g[k].detach()) for k in w}
        return w

    def expected_gradient(self, steps, second_order):
        def objective(w):
            ends = (self.adapted(w, e, steps, second_order) for e in range(self.M))
            losses = [self.loss_and_score(u, self.query, e)[0] for e, u in enumerate(ends)]
            return torch.stack(losses) @ torch.tensor(self.weights)

        return nn.utils.parameters_to_vector(grad(objective)(self.w).values()).numpy()

    def meta_gradient(self, steps, second_order):
        slopes, results = np.empty(len(self.vector), "f"), np.empty((3, self.M), "f")
        how = ALPHA, steps, second_order, self.weights
        perceptron.meta_gradient(*self.arguments, *how, slopes, results)
        return slopes, results


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("classifies", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_meta_gradients_of_both_orders_match_float64_autograd(seed, classifies):
    case, steps = Case(seed, classifies), seed % 4
    first, second = (case.expected_gradient(steps, order) for order in (False, True))
    assert (distance(first, second) > 1e-2) == (steps > 0)
    for second_order, expected in [(False, first), (True, second)]:
        slopes, results = case.meta_gradient(steps, second_order)
        assert distance(slopes, expected) < 1e-4
        for e in range(case.M):
            loss, last = case.loss_and_score(case.adapted(case.w, e, steps), case.query, e)
            _, start = case.loss_and_score(case.w, case.support if steps else case.query, e)
            np.testing.assert_allclose(results[:, e], [loss, start, last], rtol=1e-4)


@pytest.mark.parametrize("classifies", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_scores_after_each_update_match_float64_autograd(seed, classifies):
    case = Case(seed, classifies)
    stops, scores = np.array([0, 1, 3]), np.zeros((3, case.M))
    no_outputs = np.empty((0, 0, 0, 0), np.float32)
    perceptron.adapted_scores(*case.arguments, ALPHA, 0, 0.0, stops, scores, no_outputs)
    for k, e in np.ndindex(scores.shape):
        _, expected = case.loss_and_score(case.adapted(case.w, e, stops[k]), case.query, e)
        assert scores[k, e] == pytest.approx(float(expected), rel=1e-4, abs=1e-7)


@pytest.mark.parametrize("classifies", [False, True])
def test_a_nan_in_one_episode_shows_in_its_score_and_in_no_other(classifies):
    case = Case(0, classifies)
    case.query[0][0, 0, 0] = np.nan
    _, (losses, _, scores) = case.meta_gradient(1, True)
    assert case.M > 1
    assert np.isnan([losses, scores]).tolist() == [[True] + [False] * (case.M - 1)] * 2


def table(classifies):
    rng = np.random.default_rng(0)
    site, x = np.repeat(np.arange(8), 12 + 5 * np.arange(8)), rng.normal(size=(236, 3))
    y = 50 * (x.sum(1) + rng.normal(size=8)[site])
    y = pd.qcut(y, 3, labels=list("abc")) if classifies else y
    return nbsrc.Table(pd.DataFrame(x).assign(site=site, y=y), task="site", target="y")


@pytest.mark.parametrize(
    ("problem", "method", "settings"),
    [
        ("sinusoid", "tr-maml", {"alpha": 0.01, "M": 7, "queries": 3}),
        ("sinusoid", "tr-joint", {}),
        (table(False), "maml", {"second_order": False}),
        (table(True), "tr-maml", {"inner_steps": 2}),
        (table(True), "joint", {}),
    ],
)
def test_a_run_follows_the_plain_path(tmp_path, problem, method, settings):
    """Forty iterations reach past the first batches that are drawn ahead."""
    size = {"preset": "smoke", "iterations": 40, "lr": 1e-3, "out": tmp_path} | settings
    fast, plain = (nbsrc.train(problem, method, kernels=on, **size) for on in (None, False))
    assert not fast.history.equals(plain.history)  # Rounding shows that there are two paths.
    pd.testing.assert_frame_equal(fast.history, plain.history, rtol=2e-3)
    torch.testing.assert_close(fast.parameters, plain.parameters, rtol=0, atol=1e-3)
    pd.testing.assert_series_equal(fast.task_weights, plain.task_weights, rtol=1e-3)
    scores = [run.evaluate(updates=2, tasks=2, checkpoint=0) for run in (fast, plain)]
    pd.testing.assert_frame_equal(*scores, rtol=1e-5)


@pytest.mark.parametrize(
    ("classifies", "metric"), [(False, None), (False, "mae"), (True, "log loss")]
)
def test_guarded_steps_and_other_metrics_follow_the_plain_path(tmp_path, classifies, metric):
    size = {"preset": "smoke", "iterations": 1, "out": tmp_path}
    fast, plain = (
        nbsrc.train(table(classifies), "maml", kernels=on, **size) for on in (None, False)
    )
    how = {"updates": [0, 1, 4], "alpha": 20, "checkpoint": 0, "metric": metric}
    pd.testing.assert_frame_equal(fast.evaluate(**how), plain.evaluate(**how), rtol=1e-3)
    assert fast.evaluate(**how | {"updates": [1], "guard": False})["score"].mean() > (
        fast.evaluate(**how | {"updates": [1]})["score"].mean()
    )


def test_a_run_resumes_bit_for_bit_amid_the_batches_drawn_ahead(tmp_path):
    def stop(done, total):
        if done == 40:
            raise KeyboardInterrupt

    size = {"problem": "sinusoid", "method": "tr-maml", "preset": "smoke", "iterations": 70}
    with pytest.raises(KeyboardInterrupt):
        nbsrc.train(**size, out=tmp_path / "a", progress=stop)
    resumed, whole = (nbsrc.train(**size, out=tmp_path / name) for name in "ab")
    pd.testing.assert_frame_equal(resumed.history, whole.history, check_exact=True)
    torch.testing.assert_close(resumed.parameters, whole.parameters, rtol=0, atol=0)


class Doubled(Perceptron):
    def forward(self, x):
        return 2 * super().forward(x)


class AbsoluteError(Sinusoid):
    name = "absolute"

    def loss(self, outputs, y):
        return (outputs - y).abs().mean((1, 2))


class DoublePrecision(Sinusoid):
    name = "double"

    def model(self):
        return super().model().double()


@pytest.mark.parametrize(
    ("problem", "model"),
    [("sinusoid", Doubled(1, 8, 1)), (AbsoluteError(), None), (DoublePrecision(), None)],
)
def test_another_model_loss_or_precision_takes_the_plain_path(problem, model):
    rows = []
    for kernels in (True, False):
        learner = resolve(problem, "maml", kernels=kernels, model=model).learner()
        with learner.working(1, "cpu"):
            rows.append(learner.step(1))
    assert rows[0] == rows[1]


def test_a_stored_run_without_the_setting_evaluates_on_the_plain_path(tmp_path):
    run = nbsrc.train("sinusoid", "maml", preset="smoke", kernels=False, out=tmp_path)
    record, state = (folder := Folder(run.path)).open()
    del record["settings"]["kernels"]
    folder._save_record(record, state)
    folder.commit(state)
    assert nbsrc.load(run.path).evaluate(tasks=5).equals(run.evaluate(tasks=5))
