import gc
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest
import torch

import nbsrc
from nbsrc.parameters import PRESETS
from nbsrc.problems.catalog import PROBLEMS
from nbsrc.runs import folder, progress
from nbsrc.runs.recipe import resolve

CASES = [
    ("sinusoid", "tr-maml"),
    ("HopperRandParams", "promp"),  # Adam's moments and the adaptive KL coefficient.
    ("PointNavigationRare", "tr-trpo-maml"),  # Task weights and their scale.
]


class Stop(Exception):
    pass


def stop_at(iteration):
    def report(done, total):
        if done == iteration:
            raise Stop

    return report


def assert_same(a, b):
    for name in ("history.csv", "task_weights.csv"):
        assert len({(r.path / name).exists() and (r.path / name).read_bytes() for r in (a, b)}) == 1
    torch.testing.assert_close(a.parameters, b.parameters, rtol=0, atol=0)
    assert a.checkpoints == b.checkpoints


@pytest.mark.parametrize(("problem", "method"), CASES)
def test_five_and_five_iterations_equal_ten(tmp_path, problem, method):
    size = {"preset": "smoke", "iterations": 10, "checkpoints": 2}
    with pytest.raises(Stop):
        nbsrc.train(problem, method, out=tmp_path / "a", progress=stop_at(5), **size)
    half, steps = nbsrc.load(next((tmp_path / "a").iterdir())), []
    assert (half.status, len(half.history)) == ("unfinished", 5)
    resumed = nbsrc.train(
        problem, method, out=tmp_path / "a", progress=lambda done, _: steps.append(done), **size
    )
    assert steps == [6, 7, 8, 9, 10]
    assert_same(resumed, nbsrc.train(problem, method, out=tmp_path / "b", **size))


def test_a_crash_at_any_write_resumes_to_the_same_numbers(tmp_path, monkeypatch):
    def train(out):
        return nbsrc.train("sinusoid", "tr-maml", preset="smoke", iterations=4, out=tmp_path / out)

    syncs = []
    monkeypatch.setattr(folder.os, "fsync", syncs.append)
    whole = train("whole")
    assert len(syncs) > 10
    for fatal in range(len(syncs)):
        left = iter(
            range(fatal)
        )  # Then StopIteration strikes, with the file written but not moved.
        monkeypatch.setattr(folder.os, "fsync", lambda _, left=left: next(left))
        with pytest.raises(StopIteration):
            train(str(fatal))
        monkeypatch.setattr(folder.os, "fsync", lambda _: None)
        assert_same(train(str(fatal)), whole)


def test_a_killed_process_resumes_and_a_fresh_one_reproduces_the_evaluation(tmp_path, command):
    arguments = {"preset": "smoke", "iterations": 1800, "checkpoints": 31}
    call = f"import nbsrc; run = nbsrc.train('sinusoid', 'tr-maml', **{arguments})"
    with subprocess.Popen([sys.executable, "-c", call], cwd=tmp_path) as process:
        while process.poll() is None and not list(tmp_path.glob("runs/*/checkpoints/00000060.pt")):
            time.sleep(0.01)
        process.kill()
    [path] = (tmp_path / "runs").iterdir()
    assert nbsrc.load(path).status == "unfinished"
    printed = command(
        "python", "-c", f"{call}; print(run.evaluate(tasks=3).to_csv())", cwd=tmp_path
    )
    whole = nbsrc.train("sinusoid", "tr-maml", out=tmp_path / "whole", **arguments)
    assert_same(nbsrc.load(path), whole)
    assert printed.stdout.strip() == whole.evaluate(tasks=3).to_csv().strip()


def test_slow_iterations_are_saved_between_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr("nbsrc.runs.training.SAVE_EVERY", 0)
    saved = []

    def look(done, total):
        saved.append(len(nbsrc.load(next(tmp_path.iterdir())).history))

    nbsrc.train("sinusoid", "maml", iterations=3, checkpoints=2, out=tmp_path, progress=look)
    assert saved == [1, 2, 3]


def test_two_callers_never_train_one_run_twice(tmp_path):
    steps = []

    def train(_):
        return nbsrc.train(
            "sinusoid",
            "maml",
            iterations=100,
            out=tmp_path,
            progress=lambda done, _: steps.append(done),
        )

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(train, range(2))
    assert first.path == second.path
    assert sorted(set(steps) - {0}) == second.history["iteration"].tolist() == list(range(1, 101))
    assert steps.count(99) == 1  # The caller that waits reports only what was saved.


def test_a_run_is_known_by_its_settings_data_and_code(tmp_path, monkeypatch):
    def path(**settings):
        return nbsrc.train(
            "PointNavigation", "drs-trpo", preset="smoke", out=tmp_path, **settings
        ).path

    first = path()
    assert (
        first == path(workers=1) == path(M="4", N=None) == path(lr=0.5)
    )  # TRPO has no use for lr.
    others = [path(seed=1), path(max_kl=0.02)]
    monkeypatch.setattr("nbsrc.runs.recipe.CORE_DIGEST", "other code")
    others.append(path())
    monkeypatch.setattr(PROBLEMS["PointNavigation"], "digest", lambda: "other physics")
    assert len({first, *others, path()}) == 5


def test_a_run_records_its_origin_and_loads_without_running_code(tmp_path):
    run = nbsrc.train("sinusoid", "maml", preset="smoke", out=tmp_path)
    record = json.loads((run.path / "run.json").read_bytes())
    assert (record["format"], record["packages"]["torch"]) == (2, version("torch"))
    assert list(pd.read_csv(run.path / "history.csv"))[:4] == [
        "iteration",
        "samples",
        "before",
        "after",
    ]
    torch.save({"anything": Path()}, run.path / "state.pt")
    with pytest.raises(nbsrc.BadInput, match=r"state\.pt is damaged: Weights only load failed"):
        nbsrc.load(run.path)
    with pytest.raises(FileNotFoundError, match="not a run's folder"):
        nbsrc.load(tmp_path)


@pytest.mark.parametrize(
    ("problem", "method"), [("sinusoid", "tr-maml"), ("PointNavigation", "promp")]
)
def test_a_diverged_run_stops_says_so_and_keeps_a_good_checkpoint(tmp_path, problem, method):
    for _ in range(2):  # The same call does not pass it off as finished.
        with pytest.raises(nbsrc.Diverged, match="diverged at iteration") as caught:
            nbsrc.train(problem, method, lr=1e6, out=tmp_path)
    run = nbsrc.load(caught.value.path)
    assert run.status == "diverged"
    assert run.evaluate(tasks=2)["score"].abs().max() < 100


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"problem": "sinusod"}, "Did you mean sinusoid"),
        ({"method": "promp"}, "Choose from: joint, maml"),
        ({"alhpa": 0.1}, "Did you mean alpha"),
        ({"M": 0}, "M must be a whole number from 1 to 10,000"),
        ({"M": 2.5}, "M must be a whole"),
        ({"M": True}, "M must be a whole"),
        ({"N": [5, 10]}, "N must be a whole"),
        ({"M": 10**9}, "M must be a whole"),
        ({"M": 10_000, "N": 10_000}, "over the cap"),
        ({"problem": "ML45", "method": "promp", "M": 10_000, "N": 100}, "over the cap"),
        ({"lr": -1e-3}, "lr must be a number above 0"),
        ({"alpha": float("nan")}, "alpha must be a number"),
        ({"eta_p": "fast"}, "eta_p must be a number"),
        ({"seed": -1}, "seed must be"),
        ({"preset": "big"}, "one of smoke, quick"),
        ({"method": "tr-maml", "sampling": "natural"}, "sampling must be uniform"),
        ({"model": "mlp"}, "torch.nn.Module"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(tmp_path, change, words):
    with pytest.raises(nbsrc.BadInput, match=words):
        nbsrc.train(**{"problem": "sinusoid", "method": "maml", "out": tmp_path} | change)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"split": "tset"}, "split must be"),
        ({"checkpoint": 3}, r"\[0, 10, 20\]"),
        ({"tasks": [9]}, "not test tasks"),
        ({"updates": -1}, "updates must be"),
        ({"optimizer": "adam"}, "Unknown parameter"),
    ],
)
def test_a_bad_evaluation_is_named(tmp_path, change, words):
    with pytest.raises(nbsrc.BadInput, match=words):
        nbsrc.train("sinusoid", "maml", preset="smoke", out=tmp_path).evaluate(**change)


@pytest.mark.parametrize("preset", PRESETS[1:])
@pytest.mark.parametrize(
    ("problem", "method"),
    [
        ("sinusoid", "tr-maml"),
        ("PointNavigation", "trpo-maml"),
        ("Walker2DRandVel", "drs-ppo"),
        ("Walker2DRandParams", "promp"),
    ],
)
def test_every_preset_starts(tmp_path, problem, method, preset):
    short = {"horizon": 2} if "Walker" in problem else {}
    with pytest.raises(Stop):
        nbsrc.train(problem, method, preset=preset, out=tmp_path, progress=stop_at(1), **short)
    assert len(nbsrc.load(next(tmp_path.iterdir())).history) == 1


@pytest.mark.parametrize(
    ("problem", "method"), [("sinusoid", "tr-maml"), ("PointNavigation", "promp")]
)
def test_no_graph_or_tensor_outlives_its_iteration(problem, method):
    epochs = {"epochs": 1, "horizon": 3} if method == "promp" else {}
    learner, counts = resolve(problem, method, "smoke", M=2, N=2, **epochs).learner(), []
    with learner.working(1, "cpu"):
        for iteration in range(1, 201):
            learner.step(iteration)
            if iteration in (20, 200):
                gc.collect()
                counts.append(sum(type(item) is torch.Tensor for item in gc.get_objects()))
    assert counts[1] <= counts[0]
    assert not any(value.requires_grad for value in learner.state["parameters"].values())


@pytest.mark.parametrize(("at_once", "minutes"), [(1, 40), (2, 20)])
def test_long_work_prints_its_estimate(monkeypatch, capsys, at_once, minutes):
    clock = iter([0, 4])
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    with progress.reporter(True, "The run", at_once=at_once) as report:
        report(1, 602)
    assert f"The run will take about {minutes} min." in capsys.readouterr().err


def test_compiling_does_not_count_towards_the_estimate(monkeypatch, capsys):
    clock = iter([0, 21])
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    with progress.reporter(True, "The run") as report:
        monkeypatch.setattr(progress.compile_time, "seconds", progress.compile_time.seconds + 20)
        report(1, 602)
    assert "will take" not in capsys.readouterr().err
