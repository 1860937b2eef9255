import os
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import loky
import pandas as pd
import psutil
import pytest

import nbsrc
from nbsrc.experiments import cluster, pools
from nbsrc.experiments.plan import expand, read
from nbsrc.experiments.results import against_paper, best_settings, stored, usable
from nbsrc.locations import shipped
from nbsrc.machine import processes

pytestmark = pytest.mark.xdist_group("sweeps")  # They share the serial table.

GRID = """
- {problem: sinusoid, method: [maml, tr-maml], seed: [1, 2], preset: smoke, iterations: 300,
   checkpoints: 11, evaluate: {tasks: 4}}
- {problem: HopperRandParams, method: promp, preset: smoke}
"""
OWN_METHOD = """
import nbsrc

def softly(batch, settings):
    return batch.losses.softmax(0)

method = nbsrc.Method("soft", weigh=softly)
"""


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep") / "grid.yaml"
    path.write_text(GRID)
    return path


@pytest.fixture(scope="module")
def serial(grid):
    nbsrc.sweep(grid, workers=1, out=grid.parent)
    return grid.with_suffix(".csv").read_bytes()


def start(*line, **options):
    return psutil.Popen([Path(sys.executable).with_name(line[0]), *map(str, line[1:])], **options)


def end(process):
    """Kill a process that we started, and all that it started."""
    if process.poll() is None:
        for victim in [process, *process.children(recursive=True)]:
            victim.kill()
        process.wait()


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.01)


def test_the_table_holds_each_checkpoints_evaluation(grid, serial):
    table = pd.read_csv(grid.with_suffix(".csv"))
    assert len(table) == (4 * 11 + 3) * 2
    row = table.query(
        "method == 'tr-maml' and seed == 2 and checkpoint == 60 and updates == 1"
    ).iloc[0]
    scores = (
        nbsrc.load(grid.parent / row["run"])
        .evaluate(checkpoint=60, tasks=4)
        .query("updates == 1")["score"]
    )
    assert (row["mean"], row["worst"], row["samples"]) == pytest.approx(
        (scores.mean(), scores.max(), 60 * 250)
    )


def test_finished_jobs_are_skipped(grid, serial, monkeypatch):
    monkeypatch.setattr(nbsrc.Run, "evaluate", None)
    monkeypatch.setattr("nbsrc.runs.training.Trainer.finish", None)
    nbsrc.sweep(grid, workers=1, out=grid.parent)
    assert grid.with_suffix(".csv").read_bytes() == serial


def test_two_workers_give_the_serial_table_though_a_worker_and_then_the_driver_are_killed(
    grid, serial, tmp_path
):
    line = ("nbsrc", "sweep", grid, "--workers", 2, "--out", tmp_path)
    driver = start(*line, stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: list(tmp_path.glob("*/checkpoints/00000060.pt")), driver)
        next(p for p in driver.children() if "LokyProcess" in " ".join(p.cmdline())).kill()
        wait_for(lambda: list(tmp_path.glob("*seed2*/checkpoints/00000300.pt")), driver)
    finally:
        end(driver)
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/checkpoints/00000030.pt")}
    assert not (tmp_path / "grid.csv").exists()
    assert start(*line).wait() == 0
    assert (tmp_path / "grid.csv").read_bytes() == serial
    assert sum(path.stat().st_mtime_ns == written for path, written in kept.items()) >= 2


def test_a_job_that_always_kills_its_worker_spares_the_rest():
    jobs = {0: partial(abs, -1), 1: partial(os._exit, 1), 2: partial(abs, -2), 3: partial(int, "x")}
    with pools.local(2) as pool:
        results = dict(pool.run(jobs))
        assert dict(pool.run({0: partial(abs, -3)})) == {0: 3}
    assert [results[0], results[2], type(results[3])] == [1, 2, ValueError]
    assert isinstance(results[1], loky.BrokenProcessPool)


@pytest.fixture
def dask(tmp_path):
    """A client of a new scheduler, that scheduler's process, and a function that adds workers."""
    from distributed import Client

    file, started = tmp_path / "address.json", []

    def launch(*line):
        local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        quiet = {"stderr": subprocess.DEVNULL, "cwd": tmp_path}
        started.append(start("dask", *line, *local, "--scheduler-file", file, **quiet))
        return started[-1]

    def add_workers(count):
        workers = launch("worker", "--nworkers", count, "--nthreads", 1)
        client.wait_for_workers(count, timeout=120)
        return workers

    try:
        scheduler = launch("scheduler", "--port", 0)
        with Client(scheduler_file=str(file), timeout=60) as client:
            yield client, scheduler, add_workers
    finally:
        for process in started:
            end(process)


def test_a_dask_cluster_gives_the_serial_table_and_is_checked_first(grid, serial, tmp_path, dask):
    client, _, add_workers = dask
    sweep = partial(nbsrc.sweep, grid, scheduler=client.scheduler.address, out=tmp_path)
    with pytest.raises(nbsrc.BadInput, match="no workers"):
        sweep()
    add_workers(2)
    sweep()
    assert (tmp_path / "grid.csv").read_bytes() == serial
    (tmp_path / "own").mkdir()  # Where no worker could import from.
    (tmp_path / "own/only_here.py").write_text(OWN_METHOD)
    (own := tmp_path / "own/own.yaml").write_text(
        "{problem: sinusoid, method: 'only_here:method', preset: smoke}"
    )
    there = nbsrc.sweep(own, scheduler=client.scheduler.address, out=tmp_path)
    pd.testing.assert_frame_equal(there, nbsrc.sweep(own, workers=1, out=tmp_path / "own"))
    assert set(there["status"]) == {"finished"}
    client.run(exec, "import nbsrc.experiments.cluster as m; m.CORE_DIGEST = 'other'")
    with pytest.raises(nbsrc.BadInput, match="must share nbsrc's code"):
        sweep()


def test_a_dask_sweep_leaves_no_job_running_and_names_lost_workers_and_a_lost_scheduler(
    tmp_path, dask, capsys
):
    client, scheduler, add_workers = dask
    workers, address = add_workers(1), client.scheduler.address
    quick = {"problem": "sinusoid", "method": "maml", "preset": "smoke"}

    def interrupt(done, total):
        wait_for(lambda: len(list(tmp_path.glob("*/state.pt"))) == 2, workers)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        grid = quick | {"iterations": [1, 10**7]}
        nbsrc.sweep(grid, scheduler=address, out=tmp_path, progress=interrupt)
    assert client.submit(abs, -1).result(timeout=30) == 1  # The worker's one thread is free.

    with cluster.dask(address, tmp_path, [], patience=1) as pool:
        end(workers)
        with pytest.raises(nbsrc.BadInput, match=f"{address} has had no workers for 1 s"):
            list(pool.run({0: int}))
        assert "has no workers. Waiting up to 1 s" in capsys.readouterr().err
        threading.Timer(0.5, end, [scheduler]).start()
        with pytest.raises(nbsrc.BadInput, match=f"scheduler at {address} was lost"):
            list(pool.run({0: int}))
    with pytest.raises(nbsrc.BadInput, match="No Dask scheduler answers at nonsense://"):
        nbsrc.sweep(quick, scheduler="nonsense://127.0.0.1", out=tmp_path)


def test_workers_and_what_they_started_end_with_a_killed_driver():
    script = """
import subprocess, sys, time
from nbsrc.machine import processes

with processes(2) as pool:
    line = [sys.executable, "-c", "import time; time.sleep(99)"]
    pool.submit(lambda: subprocess.Popen(line).pid).result()
    busy = pool.submit(time.sleep, 99)
    print(flush=True)
    busy.result()
"""
    driver = start("python", "-c", script, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    driver.stdout.readline()
    started = driver.children(recursive=True)
    driver.kill()
    assert len(started) >= 3
    # They all hold the driver's output open, so it ends only when the last of them has.
    assert driver.communicate(timeout=30)[0] == b""


def test_workers_end_with_their_block_though_waiting_jobs_were_cancelled():
    with processes(1) as pool:
        worker = pool.submit(os.getpid).result()
        with pytest.raises(TimeoutError):  # On a fault, `map` cancels the jobs that are left.
            list(pool.map(time.sleep, [30] * 20, timeout=0.2))
    assert not psutil.pid_exists(worker)


def test_a_tiny_sweep_starts_no_workers_and_a_longer_one_no_more_than_its_jobs(
    tmp_path, monkeypatch
):
    asked, local = [], pools.local
    monkeypatch.setattr(pools, "local", lambda count, plan: asked.append(count) or local(1))
    monkeypatch.setattr("nbsrc.learners.devices.cores", lambda: 64)
    grid = {"problem": "sinusoid", "method": "maml", "preset": "smoke", "evaluate": {"tasks": 1}}
    for seconds in (1000, 0):
        monkeypatch.setattr("nbsrc.experiments.sweeps.HEAD_START", seconds)
        nbsrc.sweep(grid, out=tmp_path)
    monkeypatch.setattr("nbsrc.learners.devices.choose_device", lambda *_: "cuda")
    nbsrc.sweep(grid, out=tmp_path)
    assert asked == [1, 3, 1]  # The run has three checkpoints to score. One GPU gets one process.


def test_a_diverged_run_is_reported_never_averaged_and_spares_the_rest(tmp_path, command):
    (tmp_path / "s.yaml").write_text(
        "{problem: sinusoid, method: maml, preset: smoke, lr: [1e-3, 1e6], evaluate: {tasks: 2}}"
    )
    done = command("nbsrc", "sweep", "s.yaml", "--workers", 1, cwd=tmp_path)
    assert done.returncode == 1
    assert "diverged at iteration" in done.stderr
    study = stored("s", ["lr"], str(tmp_path / "runs"))
    assert set(study.rows["lr"]) == {1e-3}
    assert "1 of the runs are left out:** maml on sinusoid, seed 0 (diverged)" in study.origin
    share, departures = against_paper(study.rows)
    assert share == pytest.approx(20 / 70_000)
    assert "lr" not in departures


def test_a_search_picks_its_winner_off_the_test_tasks(tmp_path):
    search = {
        "problem": "PointNavigation",
        "method": "drs-ppo",
        "iterations": 6,
        "lr": [1e-6, 1e-2],
        "evaluate": {"at": "last", "split": ["train", "test"]},
    }
    table = nbsrc.sweep(search, workers=1, out=tmp_path)
    table.loc[(table["split"] == "test") & (table["lr"] == 1e-6), "mean"] = 1e9
    assert best_settings(table)["lr"].tolist() == [1e-2]
    with pytest.raises(nbsrc.BadInput, match="off the test tasks"):
        best_settings(table.query("split == 'test'"))
    with pytest.raises(nbsrc.BadInput, match="differ in alpha, lr"):
        usable(table, ["method"])


def test_a_dry_run_prices_the_work_and_does_none(tmp_path, command):
    (tmp_path / "s.yaml").write_text(
        "{problem: PointNavigation, method: [promp, drs-ppo], seed: [1, 2], evaluate: {updates: 5}}"
    )
    printed = command("nbsrc", "sweep", "s.yaml", "--dry-run", cwd=tmp_path).stdout
    steps = 4 * (80_000 + 5 * 40 * 6 * 10 * 20)
    assert f"4 runs, 24 jobs, {steps:.3g} steps" in printed
    assert "core-hours" in printed
    assert "longest_job_hours" in printed
    assert [path.name for path in tmp_path.iterdir()] == ["s.yaml"]


def test_a_file_reads_as_people_type_it(tmp_path):
    typed = (
        "\ufeffproblem: sinusoid\nmethod:\xa0maml\nlr: 1e-3\niterations:\t1e2\nseed: 1\t\nalpha:\n"
    )
    typed += "evaluate: {updates: [1, 2]}"
    (tmp_path / "s.yaml").write_bytes(typed.replace("\n", "\r\n").encode())
    clean = {
        "problem": ["sinusoid"],
        "method": ["maml"],
        "lr": [0.001],
        "iterations": 100,
        "seed": [1, 1],
        "evaluate": {"updates": 2},
    }
    assert expand(read(tmp_path / "s.yaml")) == expand(read(clean))


def nested(form):
    """Ten levels, each of which uses the one before ten times."""
    levels = [f"&a{k} " + form.format(", ".join([f"*a{k - 1}"] * 10)) for k in range(1, 11)]
    return f"seed: [&a0 {{x: 1}}, {', '.join(levels)}]"


def test_lists_that_share_their_parts_are_refused_from_python_too():
    seeds = [1]
    for _ in range(50):
        seeds = [seeds, seeds]
    with pytest.raises(nbsrc.BadInput, match="holds over 500,000 values"):
        nbsrc.sweep({"problem": "sinusoid", "method": "maml", "seed": seeds})


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("alhpa: 0.1", "Did you mean alpha"),
        ("seed: 1\nseed: 2", 'duplicate key "seed"'),
        ("seed: [1, 2", "not valid YAML"),
        ("evaluate:\n  at: last\n\t\ttasks: 2", "Use spaces on line 5"),
        ("name: caf\xe9", "Save it as UTF-8"),
        ("seed: 2020-13-01", "not valid YAML"),
        ("seed: &itself [*itself]", "aliases spelt out"),
        (nested("[{}]"), "aliases spelt out"),
        (nested("{{<<: [{}]}}"), "aliases spelt out"),
        (f"seed: {'[' * 600}{']' * 600}", "nested too deeply"),
        (f"seed: [{list(range(3000))}]", r"seed must be a whole number.{1,300}$"),
        (f"evaluate: [&a {{tasks: {list(range(1, 999))}}}{', *a' * 200}]", "over the cap"),
        ("seed: []", "seed is an empty list"),
        ("seed: 1, 2", "seed must be a whole number"),
        ("M: [5, 0]", "M must be"),
        ("evaluate: {update: 5}", "Did you mean updates"),
        ("evaluate: {optimizer: adam}", "Unknown key under evaluate"),
        (
            "\n".join(f"{key}: {list(range(1, 200))}" for key in ("seed", "M", "N", "lr")),
            "over the cap",
        ),
    ],
    ids=lambda text: text[:20],
)
def test_a_faulty_file_is_named_before_any_work(tmp_path, more, words):
    (tmp_path / "s.yaml").write_text(f"problem: sinusoid\nmethod: maml\n{more}", "cp1252")
    with pytest.raises(nbsrc.BadInput, match=words):
        nbsrc.sweep(tmp_path / "s.yaml", out=tmp_path / "runs")
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    "path", sorted(shipped("sweeps").glob("*/*.yaml")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_the_shipped_sweeps_expand(path):
    plan = expand(read(path))
    runs = {
        "paper/meta_rl": 8 * 4 * 5,
        "paper/grid_search": 8 * (9 + 9 + 3 + 3),
        "paper/sinusoid": 20,
    }
    assert len(plan) == runs.get(f"{path.parent.name}/{path.stem}", len(plan)) > 0
    if path.stem == "grid_search":
        assert {e.arguments["split"] for listed in plan.values() for e in listed} == {"train"}


def test_the_table_never_replaces_the_sweep_file(grid, tmp_path):
    with pytest.raises(nbsrc.BadInput, match=r"must end in \.csv"):
        nbsrc.sweep(grid, table=grid, out=tmp_path)
    assert grid.read_text() == GRID


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    small = {"problem": "sinusoid", "method": "maml", "preset": "smoke", "evaluate": {"tasks": 1}}
    table = nbsrc.sweep(small, out="~/runs", table="~/t.csv", workers=1)
    assert nbsrc.load(f"~/runs/{table['run'][0]}").status == "finished"
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
