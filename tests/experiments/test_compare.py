import io

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression, Ridge
from torch import nn

import nbsrc
from nbsrc.tensors import Overflow


def lines(count=10):
    """Each site has a line of its own in x, and all share four more slopes: a mixed model."""
    rng, site = np.random.default_rng(0), np.repeat(np.arange(count), 14)
    x, (height, slope) = rng.normal(size=len(site)), rng.normal(size=(2, count))
    y = height[site] + (1 + slope[site]) * x + rng.normal(0, 0.3, len(site))
    shared = pd.DataFrame(rng.normal(size=(len(site), 4)), columns=list("abcd"))
    return shared.assign(site=site, x=x, y=y + shared.sum(axis=1))


def table(frame, **options):
    return nbsrc.Table(frame, task="site", target="y", **options)


def smoke(problem, methods, out, seeds=1, **options):
    return nbsrc.compare(problem, methods, seeds, preset="smoke", out=out, workers=1, **options)


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    return smoke(table(lines()), None, tmp_path_factory.mktemp("runs"), iterations=8)


def test_with_no_list_all_methods_enter_and_every_task_is_tested_once(everything):
    networks = ["joint", "maml", "tr-joint", "tr-maml"]
    assert list(everything.summary.index) == [
        *networks,
        "support-only",
        "linear",
        "mixed",
        "boosting",
    ]
    tested = everything.by_task.query("samples == samples.max()").groupby("method")["task"]
    assert tested.agg(sorted).tolist() == [list(range(10))] * 8
    assert everything.winner.method == "mixed" == everything.summary["mean"].idxmin()
    assert everything.verdict.startswith("Use mixed")
    assert "not to adapt at all" in everything.tuning["linear"]
    assert len(everything.pairs) == 28


def test_the_winner_is_fitted_on_all_tasks_but_scored_on_held_out_ones(everything):
    frame, winner = lines(), everything.winner
    assert winner.learner.task_names == list(range(10))
    expected = winner.adapt(frame[:7]).predict(frame[7:14])
    for run in (nbsrc.load(winner.path), nbsrc.load(winner.path, problem=table(frame))):
        np.testing.assert_array_equal(run.adapt(frame[:7]).predict(frame[7:14]), expected)
    held_out = nbsrc.load(winner.path, problem=table(frame)).evaluate(updates=[1]).set_index("task")
    for path in everything.runs.query("method == 'mixed'")["path"]:
        fold = nbsrc.load(path, problem=table(frame))
        alpha = everything.runs.set_index("path").loc[path, "alpha"]
        own = fold.evaluate(updates=[1], alpha=alpha).set_index("task")
        assert not set(own.index) & set(fold.learner.task_names)
        pd.testing.assert_frame_equal(held_out.loc[own.index], own)
    some = winner.evaluate(updates=[1], tasks=[3, 8]).set_index("task").sort_index()
    pd.testing.assert_frame_equal(some, held_out.loc[[3, 8]])


def test_a_list_hears_of_a_better_baseline_and_no_test_task_sways_a_pick(tmp_path):
    frame, split = lines(), {"test": [0, 1, 2, 3], "validation": [4, 5]}
    result = smoke(table(frame, **split), ["joint", "maml"], tmp_path, 2)
    assert list(result.summary.index) == ["joint", "maml"]
    best = result.baselines["mean"].idxmin()
    assert result.verdict.startswith(f"The baseline {best} ")
    frame.loc[frame["site"] < 4, "y"] *= -3
    changed = smoke(table(frame, **split), ["joint", "maml"], tmp_path, 2)
    picks = ["lr", "stop", "alpha", "updates", "validation"]
    pd.testing.assert_frame_equal(changed.runs[picks], result.runs[picks])
    assert not changed.summary.equals(result.summary)


def test_a_given_setting_is_not_searched_and_an_estimator_may_enter(tmp_path):
    frame, given = lines(), {"lr": 0.002, "alpha": 0.05, "inner_steps": 2, "stop_early": False}
    result = smoke(table(frame, test=[0, 1]), ["maml", Ridge()], tmp_path, metric="mae", **given)
    picked = result.runs.set_index("method").loc["maml", ["lr", "alpha", "updates", "stop"]]
    assert picked.tolist() == [0.002, 0.05, 2, 20]
    assert len(list(tmp_path.glob("Table-maml-*"))) == 1
    assert (result.metric, result.winner.method) == ("mean absolute error", "Ridge")
    run = nbsrc.load(result.winner.path, problem=table(frame, test=[0, 1]), method=Ridge())
    assert np.abs(run.adapt(frame[:7]).predict(frame[7:14]) - frame["y"][7:14]).mean() < 0.6
    with pytest.raises(nbsrc.BadInput, match=r"fitted Ridge\(\), not Ridge\(alpha=9\)"):
        nbsrc.load(run.path, problem=table(frame, test=[0, 1]), method=Ridge(9)).evaluate()


def test_tasks_of_one_class_are_left_out_of_the_auc_and_stop_nothing(tmp_path):
    frame = lines(5).eval("y = (x > 0) & (site > 1)")
    result = smoke(table(frame), ["linear", LogisticRegression()], tmp_path, metric="auc")
    assert set(result.by_task["task"]) == {2, 3, 4}
    assert result.summary["mean"].min() > 0.8


def test_a_large_tables_worst_tasks_are_scored_afresh_with_all_episodes(tmp_path):
    frame = lines(40)
    frame.loc[frame["site"] == 7, "y"] += 30
    problem, how = table(frame, test=range(30)), {"out": tmp_path, "workers": 1, "trees": 1}
    result = nbsrc.compare(problem, ["linear", "support-only"], 1, **how)
    run = nbsrc.load(result.runs["path"][0], problem=problem)
    closely = run.evaluate(updates=0, tasks=[7], episodes=400)["score"].item()
    assert result.summary.loc["linear", "worst"] == pytest.approx(closely, rel=0.02)
    assert result.summary.loc["linear", "worst"] not in set(result.by_task["score"])


def test_training_stops_before_it_overfits_and_the_edges_are_told(tmp_path):
    rng = np.random.default_rng(0)  # Nothing here can be learnt, except by heart.
    frame = pd.DataFrame(rng.normal(size=(120, 9))).assign(
        site=[*range(6)] * 20, y=rng.normal(size=120)
    )
    problem = table(frame, test=[0, 1], validation=[2, 3])
    result = smoke(problem, ["joint", "maml"], tmp_path, iterations=256, updates=0, episodes=10)
    assert result.runs["stop"].tolist() == [64, 64]
    for said in ("(the lowest tried)", "64 iterations (the earliest stop tried)", "not to adapt"):
        assert said in result.notes[0]
    stopped, last = (result.winner.evaluate(checkpoint=at)["score"].mean() for at in (None, 256))
    assert stopped < last


def test_on_images_the_nearest_class_mean_uses_the_joint_models_features(tmp_path):
    rng = np.random.default_rng(0)
    for task, label, shot in np.ndindex(3, 2, 4):
        (folder := tmp_path / "photos" / f"t{task}" / f"c{label}").mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(rng.integers(256, size=(16, 16), dtype=np.uint8)).save(
            folder / f"{shot}.png"
        )
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(256, 6), nn.Tanh(), nn.Linear(6, 2))
    photos = nbsrc.ImageFolder(tmp_path / "photos", size=16, channels=1)
    how = {"model": model, "iterations": 2, "lr": 0.01, "alpha": 0.1, "ways": 2}
    result = smoke(photos, ["maml", "nearest-mean"], tmp_path / "runs", **how)
    assert sorted(set(result.by_task.query("method == 'nearest-mean'")["task"])) == [
        "t0",
        "t1",
        "t2",
    ]
    joint = nbsrc.load(result.runs["path"].iloc[-1], problem=photos, model=model)
    joint.tuned |= {"head": "nearest-mean"}
    files = sorted((tmp_path / "photos").rglob("*.png"))
    found = joint.adapt((files[:8], [0] * 4 + [1] * 4)).predict(files)
    x, w = joint.learner.problem.inputs(files).flatten(1), joint.parameters
    features = torch.tanh(x @ w["1.weight"].T + w["1.bias"])
    assert (
        found.tolist()
        == torch.cdist(features, features[:8].view(2, 4, 6).mean(1)).argmin(1).tolist()
    )


def test_a_real_comparison_finds_maml_where_only_adapting_can_win(tmp_path, command):
    how = {"lr": 3e-3, "updates": 1}
    result = nbsrc.compare(
        "PointNavigation", ["drs-ppo", "promp"], out=tmp_path, workers=1, stop_early=False, **how
    )
    assert result.verdict.startswith("Use promp, which is surely ahead of drs-ppo")
    assert result.baselines.loc["untrained", "mean"] < result.summary["mean"].min()
    assert list(result.summary) == [
        "mean",
        "mean_low",
        "mean_high",
        "worst",
        "worst_low",
        "worst_high",
    ]
    assert (
        result.scores.groupby("method")["samples"].agg(set).tolist()
        == [{20_000, 40_000, 80_000}] * 2
    )
    assert result.runs.query("method == 'drs-ppo'")["alpha"].max() > 0  # It is fine-tuned too.
    act = f"import nbsrc; print(nbsrc.load({str(result.winner.path)!r}).adapt((1, 1)).act((0, 0)))"
    assert command("python", "-c", act).stdout.strip() == str(
        result.winner.adapt((1, 1)).act((0, 0))
    )
    result.to_csv(text := io.StringIO())
    assert text.getvalue().startswith("method,mean,mean_low")
    assert r"mean\_low" in result.to_latex()
    assert len(result.plot().axes) == 2


def test_skewed_frequencies_bring_the_uniform_twin_and_workers_change_nothing(tmp_path):
    def compare(workers):
        return nbsrc.compare(
            "PointNavigationRare",
            ["promp", "tr-promp"],
            2,
            preset="smoke",
            eta_p=0,
            updates=1,
            lr=0.01,
            out=tmp_path / str(workers),
            workers=workers,
        )

    one, two = compare(1), compare(2)
    assert one.summary.loc["tr-promp"].equals(one.summary.loc["promp (uniform)"])
    pd.testing.assert_frame_equal(one.scores, two.scores, check_exact=True)


def test_the_winner_adapts_at_the_rate_picked_on_validation_tasks(tmp_path, monkeypatch):
    splits, evaluate = [], nbsrc.Run.evaluate

    def spy(run, split="test", **options):
        splits.append((split, options.get("alpha")))
        return evaluate(run, split, **options)

    monkeypatch.setattr(nbsrc.Run, "evaluate", spy)
    result = nbsrc.compare(
        "HopperRandParams", ["drs-trpo", "trpo-maml"], 1, preset="smoke", out=tmp_path, workers=1
    )
    tried = {alpha for split, alpha in splits if split == "validation"}
    assert tried == {0, 0.001, 0.003, 0.01, 0.03, 0.1}  # The untrained policy does not adapt.
    order = [split for split, _ in splits]
    assert order[: order.index("test")].count("validation") == 5 + 2 + 2  # alpha, max_kl, stops.
    picked = result.runs.set_index("method").loc[result.winner.method]
    how = {"alpha": picked["alpha"], "updates": picked["updates"], "checkpoint": picked["stop"]}
    expected = nbsrc.load(picked["path"]).evaluate(**how)
    pd.testing.assert_frame_equal(nbsrc.load(result.winner.path).evaluate(), expected)


def test_a_diverged_run_is_named_and_left_out(tmp_path, monkeypatch):
    from nbsrc.learners.rl import RLLearner

    step = RLLearner.step

    def unlucky(learner, iteration):
        if learner.seed == 1 and learner.method.adapt:
            raise Overflow("overflow")
        return step(learner, iteration)

    monkeypatch.setattr(RLLearner, "step", unlucky)
    result = nbsrc.compare(
        "PointNavigation", ["drs-ppo", "promp"], 3, preset="smoke", out=tmp_path, workers=1
    )
    assert "1 of 6 runs diverged and are left out: promp with seed 1" in result.verdict
    assert set(result.scores.query("method == 'promp'")["seed"]) == {0, 2}


@pytest.mark.parametrize(
    "methods", [["maml"], "maml", ["maml", "maml"], ["maml", "promp"], {"a", "b"}]
)
def test_methods_that_cannot_be_compared_are_refused(tmp_path, methods):
    with pytest.raises(nbsrc.BadInput, match="method"):
        nbsrc.compare("sinusoid", methods, out=tmp_path)


def test_a_test_task_that_overflows_is_named(tmp_path):
    x = np.random.default_rng(0).normal(size=(4, 20)) * [[1], [1], [1], [1e25]]
    frame = pd.DataFrame({"site": np.repeat([*"abc", "far"], 20), "x": x.ravel(), "y": x.ravel()})
    with pytest.raises(nbsrc.Diverged, match=r"overflowed on the test tasks \['far'\]"):
        smoke(table(frame, test=["far"]), ["joint", "maml"], tmp_path)
