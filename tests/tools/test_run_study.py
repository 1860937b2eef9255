import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import nbsrc
from nbsrc.data import omniglot
from nbsrc.experiments.plan import read
from nbsrc.experiments.table_file import read_record, read_table

ROOT = Path(__file__).parents[2]
SINUSOID = "{problem: sinusoid, preset: smoke, method: maml, N: [2, 3], evaluate: {tasks: 2}"

NO_VERSIONS = """
from importlib import metadata
found = metadata.distribution
absent = {"nbsrc", "mujoco", "gymnasium"}
metadata.distribution = lambda name: found("no-such-package" if name in absent else name)
"""


@pytest.fixture
def study(tmp_path):
    """Run the tool on a sweep file with this text."""

    def run(text, **env):
        (tmp_path / "study.yaml").write_text(text)
        line = [sys.executable, ROOT / "tools" / "run_study.py", "study.yaml", "--workers", "1"]
        line += ["--out", "runs", "--tables", "."]
        return subprocess.run(
            line, cwd=tmp_path, env=os.environ | env, capture_output=True, text=True
        )

    return run


def test_a_study_goes_on_from_its_table_alone_and_ends_as_a_sweep_does(study, tmp_path):
    table = tmp_path / "study.csv.gz"
    assert study(SINUSOID + ", seed: 1}").returncode == 0
    shutil.rmtree(tmp_path / "runs")
    assert study(SINUSOID + ", seed: [1, 2]}").returncode == 0
    assert [run.name.split("-")[2] for run in (tmp_path / "runs").iterdir()] == ["seed2"] * 2
    assert not list(tmp_path.glob("earlier-*"))

    whole = nbsrc.sweep(tmp_path / "study.yaml", out=tmp_path / "whole", workers=1, progress=False)
    order = ["seed", "N", "checkpoint", "updates"]
    ours, theirs = (
        read_table(path).sort_values(order, ignore_index=True)
        for path in (table, Path(whole.attrs["path"]))
    )
    pd.testing.assert_frame_equal(ours, theirs, check_exact=True)

    before, changed = table.read_bytes(), study(SINUSOID + ", seed: [1, 2], lr: 0.5}")
    assert changed.returncode == 1 and "which this code does not make" in changed.stderr
    rescored = study(SINUSOID.replace("tasks: 2", "tasks: 3") + ", seed: [1, 2, 3]}")
    assert rescored.returncode == 1 and "no longer asks for the evaluations" in rescored.stderr
    assert table.read_bytes() == before


def test_a_run_in_two_blocks_gets_the_evaluations_of_both_and_divergence_is_told(study, tmp_path):
    run = {"problem": "sinusoid", "preset": "smoke", "method": "maml"}
    blocks = [run | {"evaluate": {"name": name, "tasks": 2}} for name in ("one", "two")]
    done = study(str([*blocks, run | {"lr": 1e6}]))
    rows = read_table(tmp_path / "study.csv.gz").query("status == 'finished'")
    assert set(rows["evaluation"]) == {"one", "two"}
    assert done.stdout.count("is in study.csv.gz") == 2 and done.stdout.count("diverged") == 1


@pytest.mark.skipif(not omniglot.is_present(), reason="NBSRC_DATA does not hold Omniglot")
def test_table_4_runs_without_simulators_compiler_or_jupyter(study, tmp_path, tmp_path_factory):
    absent = ["mujoco", "gymnasium", "metaworld", "numba", "llvmlite", "IPython", "nbformat"]
    (hidden := tmp_path / "hidden").mkdir()
    for name in [*absent, "matplotlib", "altair", "sklearn", "statsmodels", "pooch"]:
        (hidden / f"{name}.py").write_text(f"raise ImportError('{name} is not installed')")
    (hidden / "sitecustomize.py").write_text(NO_VERSIONS)
    [grid] = read(ROOT / "sweeps" / "study" / "table_4-1shot.yaml")
    grid |= {"preset": "smoke", "ways": 2, "seed": 1, "checkpoints": 2}
    grid["evaluate"] = [block | {"episodes": 1, "tasks": 2} for block in grid["evaluate"]]
    cache = tmp_path_factory.getbasetemp() / "cache"
    done = study(str(grid), PYTHONPATH=str(hidden), XDG_CACHE_HOME=str(cache))
    assert done.returncode == 0, done.stdout + done.stderr
    rows = read_table(tmp_path / "study.csv.gz")
    assert set(rows["method"]) == {"maml", "tr-maml"} and set(rows["status"]) == {"finished"}
    assert read_record(tmp_path / "study.csv.gz")["packages"]["mujoco"] is None
