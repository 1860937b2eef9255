"""What a table's run gives a user to take away, how it is scored, and rows in time order."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier
from torch import nn

import nbsrc
from nbsrc.problems.metrics import find_metric


def rows(classes=0):
    rng, site = np.random.default_rng(0), np.repeat(np.arange(6), 20)
    frame = pd.DataFrame({"site": site, "x": rng.normal(size=120), "kind": ["u", "v", None] * 40})
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=120), "D")
    y = 50 + 7 * frame["x"] + 3 * rng.normal(size=6)[site] + rng.normal(size=120)
    return frame.assign(y=pd.qcut(y, classes, list("abc")[:classes]).astype(str) if classes else y)


def table(frame, **options):
    return nbsrc.Table(frame, task="site", target="y", **options)


@pytest.fixture
def train(tmp_path):
    def run(problem, method="maml", **settings):
        how = {"preset": "smoke", "out": tmp_path / "runs", "progress": False}
        return nbsrc.train(problem, method, **how | settings)

    return run


def own_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))


@pytest.mark.parametrize("method", ["maml", "mixed", "boosting"])
def test_a_run_adapts_without_its_frame_and_holds_none_of_its_rows(train, tmp_path, method):
    frame = rows()
    run = train(problem := table(frame), method)
    alone = nbsrc.load(shutil.copytree(run.path, tmp_path / "elsewhere"))
    expected = run.adapt(frame[:8]).predict(frame[8:20])
    np.testing.assert_array_equal(alone.adapt(frame[:8]).predict(frame[8:20]), expected)
    stored = b"".join(path.read_bytes() for path in alone.path.rglob("*") if path.is_file())
    for column in (frame["x"], frame["y"]):
        assert not any(repr(value)[:12].encode() in stored for value in column)
    for values in (problem.x[:, 0].numpy(), problem.y.numpy(), frame["y"].to_numpy()):
        assert not any(values[k : k + 2].tobytes() in stored for k in range(119))
    with pytest.raises(nbsrc.BadInput, match="problem="):
        alone.evaluate()


def test_a_table_in_other_units_is_another_run(train):
    """Its standardised numbers are the same, but the run stores how to read new rows."""
    frame = rows()
    assert train(table(frame)).path != train(table(frame.assign(x=2 * frame["x"]))).path


def test_exports_predict_the_same_in_a_process_that_cannot_import_nbsrc(train, tmp_path):
    cases = {
        "network": (0, "maml", {}),
        "classes": (3, "maml", {}),
        "own": (0, "maml", {"model": own_network(), "iterations": 2}),
        "mixed": (2, "mixed", {}),
        "trees": (3, "boosting", {"trees": 5}),
        "forest": (2, RandomForestClassifier(5), {}),
    }
    expected = {}
    for name, (classes, method, settings) in cases.items():
        frame = rows(classes)
        run = train(table(frame), method, **settings)
        if name == "own":
            run = nbsrc.load(run.path, model=own_network())
        model = run.adapt(frame[:10])
        model.export(tmp_path / f"{name}.py")
        expected[name] = (model.predict_proba if classes else model.predict)(frame[10:20])
    rows()[10:20].drop(columns=["site", "y"]).to_pickle(tmp_path / "new.pkl")
    script = f"""
import json, sys, pandas as pd
sys.modules["nbsrc"] = None
new, found = pd.read_pickle("new.pkl"), dict()
for name in {list(cases)}:
    module = __import__(name)
    predict = module.predict_proba if "classes" in module.MODEL["target"] else module.predict
    found[name] = predict(new).tolist()
    assert len(module.predict(new[:1])) == 1
print(json.dumps(found))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=tmp_path)
    assert not done.returncode, done.stderr.decode()
    for name, found in json.loads(done.stdout).items():
        np.testing.assert_allclose(found, expected[name], rtol=1e-4, err_msg=name)


def test_an_export_replaces_nothing_and_a_number_has_no_probabilities(train, tmp_path):
    model = train(table(rows())).adapt(rows()[:10])
    (mine := tmp_path / "mine.py").write_text("precious = 1")
    with pytest.raises(nbsrc.BadInput, match="holds something else"):
        model.export(mine)
    assert mine.read_text() == "precious = 1"
    with pytest.raises(nbsrc.BadInput, match="predicts a number"):
        model.predict_proba(rows())


@pytest.mark.parametrize("classes", [2, 3])
def test_log_loss_and_auc_are_those_of_scikit_learn(classes):
    rng, problem = np.random.default_rng(0), table(rows(classes))
    logits = torch.tensor(rng.integers(3, size=(4, 30, classes)), dtype=torch.float32)  # With ties.
    y, chances = torch.tensor(rng.integers(classes, size=(4, 30))), logits.double().softmax(-1)
    found = {
        name: find_metric(name, problem).score(problem, logits, y) for name in ("auc", "log_loss")
    }
    for k in range(4):
        p = chances[k].numpy().round(12)
        auc = metrics.roc_auc_score(y[k], p[:, 1] if classes == 2 else p, multi_class="ovr")
        assert found["auc"][k] == pytest.approx(auc)
        assert found["log_loss"][k] == pytest.approx(metrics.log_loss(y[k], p), rel=1e-5)


def test_the_absolute_error_is_in_the_targets_unit_and_a_task_of_one_class_has_no_auc(train):
    frame = pd.DataFrame({"site": np.repeat(list("abc"), 6), "y": np.repeat([10.5, 30.5, 27.5], 6)})
    problem = table(frame.assign(x=range(18)), train=["a", "b"], test=["c"], kind="regression")
    found = train(problem, "linear").evaluate(updates=0, checkpoint=0, metric="absolute error")
    assert found["score"].item() == pytest.approx(7)
    frame = rows(2).assign(y=lambda f: f["y"].mask(f["site"] == 5, "a"))
    scores = train(table(frame, test=[4, 5]), "mixed").evaluate(metric="AUC")
    assert set(scores["task"]) == {4}
    with pytest.raises(nbsrc.BadInput, match=r"regression metric 'auc'.*mean absolute error"):
        train(problem).evaluate(metric="auc")


@pytest.mark.parametrize("kernels", [True, False])
def test_many_steps_do_not_diverge_on_a_task_far_outside_the_training_range(train, kernels):
    frame = rows()[["site", "x", "y"]]
    frame.loc[frame["site"] == 5, "x"] *= 30
    frame["y"] = 2 * frame["x"] + frame["site"]
    run = train(table(frame, test=[5]), kernels=kernels)
    scores = run.evaluate(updates=30).set_index("updates")["score"]
    assert scores[30] < scores[0]
    assert run.evaluate(updates=[2], guard=False)["score"].item() > 100 * scores[0]


def test_with_an_order_every_query_is_later_than_every_support_row():
    frame = rows().assign(time=lambda f: np.random.default_rng(1).integers(12, size=len(f)))
    problem, rng = table(frame, order="time", features=["time"]), np.random.default_rng(0)
    tasks = np.arange(300) % len(problem.tasks("train"))
    drawn = (
        problem.episodes(rng, "train", tasks, 5, 9),
        problem.training_episodes(rng, tasks, 5, 9, True),
    )
    for support, query in drawn:
        assert (support.x.amax((1, 2)) < query.x.amin((1, 2))).all()
        assert support.x.amax((1, 2)).unique().numel() > 5  # The cut falls in many places.


def test_forecasting_a_random_walk_is_harder_than_filling_its_gaps(train):
    walks = np.random.default_rng(0).normal(size=(30, 40)).cumsum(1)
    frame = pd.DataFrame(
        {"site": np.repeat(range(30), 40), "t": [*range(40)] * 30, "y": walks.ravel()}
    )
    errors = [
        train(table(frame, order=order), "mixed", episodes=20).evaluate(updates=[1])["score"].mean()
        for order in (None, "t")
    ]
    assert errors[1] > 1.5 * errors[0]


@pytest.mark.parametrize(
    ("times", "words"),
    [
        (["soon"] * 120, "'time' must hold numbers or dates, not 'soon' in row 0"),
        ([None, *range(119)], "'time' is missing in the rows 0"),
        ([0, 0] + [1] * 118, "a later one .* 0 has 2.* before its last 'time'"),
    ],
)
def test_an_order_that_cannot_serve_is_named(train, times, words):
    with pytest.raises(nbsrc.BadInput, match=words):
        train(table(rows().assign(time=times), order="time", features="x"))


def test_training_draws_every_row_of_a_task_equally_often_and_none_twice():
    frame = pd.DataFrame({"site": [0] * 8 + [1] * 200 + [2] * 9, "x": np.arange(217.0)})
    problem = table(frame.assign(y=frame["x"] / 3), train=[0, 1], test=[2])
    support, query = problem.training_episodes(
        np.random.default_rng(0), np.arange(4000) % 2, 5, 6, True
    )
    values = problem.x[:, 0].numpy()
    seen, asked = (values.searchsorted(half.x[..., 0].numpy()) for half in (support, query))
    assert not (seen[:, :, None] == asked[:, None]).any()
    assert (np.diff(np.sort(seen)) > 0).all()
    for task, own in enumerate((range(8), range(8, 208))):
        counts = np.bincount(seen[task::2].ravel(), minlength=217)
        assert counts[own].sum() == counts.sum()
        assert np.abs(counts[own] - counts[own].mean()).max() < 4.5 * counts[own].mean() ** 0.5
