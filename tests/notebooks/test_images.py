import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nbsrc
from nbsrc import notebook
from nbsrc.data import omniglot
from nbsrc.experiments.plan import expand, read
from nbsrc.experiments.table import _labels
from nbsrc.runs.recipe import fingerprint

NAME = "robust/J2_few_shot_images"
SWEEP = Path(__file__).parents[2] / "sweeps" / "paper"
ORDERINGS = ("weighted", "train-mean", "train-worst", "test-mean", "test-worst", "test-std")
IDS = [f"CMS-J2-10-{shots}-{name}" for shots in (1, 5) for name in ORDERINGS]
NOTHING = dict.fromkeys([*IDS, "CMS-J2-mini-imagenet"], "not_run")

real = pytest.mark.skipif(not omniglot.is_present(), reason="NBSRC_DATA does not hold Omniglot")


@pytest.fixture(autouse=True)
def offline(tmp_path_factory, tmp_path, monkeypatch):
    """No download, none of the project's stored results, and a temporary cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setattr(omniglot, "_download", lambda name: pytest.fail(f"Downloading {name}"))
    monkeypatch.setattr("nbsrc.experiments.results.shipped", lambda _: tmp_path / "none")


@pytest.fixture
def said(monkeypatch):
    monkeypatch.setattr(notebook, "say", (texts := []).append)
    return texts


@real
def test_a_short_live_run_decides_nothing(verdicts, said):
    assert verdicts(NAME) == NOTHING | dict.fromkeys(IDS[:6], "undecided")
    assert any("support and query share **0** images" in text for text in said)


def test_without_the_data_it_says_how_to_get_them(verdicts, said, monkeypatch, tmp_path):
    monkeypatch.setenv("NBSRC_DATA", str(tmp_path))
    assert verdicts(NAME) == NOTHING
    assert "omniglot.load()" in said[0]


@real
def test_a_table_from_the_sweep_file_is_shown_without_the_data(
    verdicts, said, monkeypatch, tmp_path
):
    grid = read(SWEEP / "images.yaml")[0] | {"preset": "smoke", "ways": 2, "N": 1, "seed": 1}
    grid["evaluate"] = [block | {"episodes": 1} for block in grid["evaluate"]]
    nbsrc.sweep(grid, out=tmp_path, table=tmp_path / "images.csv.gz", workers=1, progress=False)
    monkeypatch.setenv("NBSRC_DATA", str(tmp_path))
    assert verdicts(NAME, ("results = None", 'results = "."')) == NOTHING  # It has no 10 ways.
    assert any("images.csv.gz" in text and "0.00083% of the paper's" in text for text in said)


def planted(name, folder=SWEEP):
    """The sweep file's runs, where MAML wins the frequent tasks and TR-MAML the rare one."""
    rows, rng = [], np.random.default_rng(0)
    for recipe in expand(read(folder / f"{name}.yaml")):
        setup = fingerprint([recipe.method.name, dict(recipe.settings)])
        labels = _labels(recipe, None) | {"setup": setup, "status": "finished", "tasks": 1}
        labels |= {"checkpoint": 60_000, "samples": 1, "test_alpha": recipe.settings.alpha}
        labels |= {"weight": 0.5, "updates": recipe.settings.inner_steps}
        frequent, rare = (0.9, 0.8) if recipe.method.name == "tr-maml" else (0.99, 0.5)
        sizes = (25, 20) if recipe.problem.name == "omniglot" else (8, 4)
        for split, size in zip(("train", "test"), sizes, strict=True):
            tasks = [(f"frequent {k}", 0.9 / (size - 1), frequent) for k in range(size - 1)]
            for task, frequency, score in [*tasks, ("rare", 0.1, rare)]:
                own = {"task": task, "frequency": frequency, "split": split}
                own |= {"test_episodes": 5000 // size}
                for evaluation in ("final", "curve", "weights"):
                    scored = {"evaluation": evaluation, "mean": rng.normal(score, 0.002)}
                    rows.append(labels | own | scored)
    return pd.DataFrame(rows)


def test_the_stored_study_parts_the_sampling_from_the_weights(
    verdicts, said, monkeypatch, tmp_path
):
    rows = planted("images")
    twin = (rows["method"] == "maml") & (rows["sampling"] == "uniform")
    rows.loc[twin & (rows["task"] == "rare"), "mean"] += 0.2  # Between 0.5 and TR-MAML's 0.8.
    rows.to_csv(tmp_path / "images.csv", index=False)
    monkeypatch.setenv("NBSRC_DATA", str(tmp_path))
    verdicts(NAME, ("results = None", 'results = "."'))
    [words] = [text for text in said if text.startswith("**Train worst.**")]
    shares = [float(points) for points in re.findall(r"adds? ([-+\d.]+)", words)]
    assert shares == pytest.approx([20, 10], abs=1)


def test_full_runs_agree_or_differ_as_their_numbers_say(verdicts, monkeypatch, tmp_path):
    for name in ("images", "mini_imagenet"):
        planted(name).to_csv(tmp_path / f"{name}.csv", index=False)
    monkeypatch.setenv("NBSRC_DATA", str(tmp_path))
    differing = [
        "1-train-mean",  # Our MAML has the higher plain means: 97% against 90%.
        "5-train-mean",
        "5-test-mean",  # Only at one shot does Table 4 give MAML the higher test mean.
        "1-test-worst",  # Table 4 has about 70% for both, not 50% and 80%.
        "1-test-std",  # Ours are 10.7 and 2.2 points, outside Table 4's intervals at both sizes.
        "5-test-std",
    ]
    expected = dict.fromkeys(NOTHING, "agrees") | {f"CMS-J2-10-{id}": "differs" for id in differing}
    assert verdicts(NAME, ("results = None", 'results = "."')) == expected


@pytest.mark.parametrize(("seeds", "verdict"), [(2, "undecided"), (3, "agrees")])
def test_table_4s_study_is_judged_once_it_has_the_papers_three_runs(
    variables, monkeypatch, tmp_path, seeds, verdict
):
    full = planted("table_4-1shot", SWEEP.with_name("study"))
    full[full["seed"] <= seeds].to_csv(tmp_path / "table_4-1shot.csv", index=False)
    short = full.assign(iterations=1200, checkpoint=1200, setup=full["setup"] + "short", mean=0.3)
    short.to_csv(tmp_path / "images.csv", index=False)
    monkeypatch.setenv("NBSRC_DATA", str(tmp_path))
    ran = variables(NAME, ("results = None", 'results = "."'))
    assert ran["verdicts"]["CMS-J2-10-1-train-worst"] == verdict
    assert ran["verdicts"]["CMS-J2-10-5-train-worst"] == "not_run"
    assert "60,000 iterations" in ran["finding"]


def test_where_the_papers_intervals_overlap_our_figures_count_and_not_their_order(
    verdicts, monkeypatch, tmp_path
):
    rows = planted("images")
    worst = (rows["task"] == "rare") & (rows["split"] == "test") & (rows["N"] == 1)
    # Both lie in the paper's intervals, 70.2±2.4 and 71.0±1.2, but the other way round.
    rows.loc[worst, "mean"] += np.where(rows["method"] == "tr-maml", -0.08, 0.205)[worst]
    rows.to_csv(tmp_path / "images.csv", index=False)
    monkeypatch.setenv("NBSRC_DATA", str(tmp_path))
    assert verdicts(NAME, ("results = None", 'results = "."'))["CMS-J2-10-1-test-worst"] == "agrees"
