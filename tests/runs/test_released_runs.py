"""format1/ holds runs that commit ea94d7e stored, and what its `evaluate` gave for them."""

from pathlib import Path

import pandas as pd
import pytest
import torch

import nbsrc

STORED = Path(__file__).with_name("format1")


@pytest.mark.parametrize("name", ["hopper", "cheetah", "point", "sinusoid"])
def test_a_released_run_opens_whole_and_evaluates_as_it_did(name):
    run = nbsrc.load(STORED / name)
    assert (run.status, len(run.checkpoints)) == ("finished", 2)
    pd.testing.assert_frame_equal(run.history, pd.read_csv(STORED / name / "history.csv"))
    # The tolerance is for another processor's rounding. Other noise moves a score by percents.
    expected = pd.read_csv(STORED / f"{name}.csv")
    pd.testing.assert_frame_equal(run.evaluate(updates=2, tasks=4), expected, rtol=1e-4)


def test_a_released_robot_is_on_mujoco_and_meets_the_same_noise_on_the_planar_physics():
    run = nbsrc.load(STORED / "hopper")
    assert run.learner.problem.physics == "mujoco"
    planar = run.evaluate(updates=2, tasks=4, physics="planar")
    pd.testing.assert_frame_equal(planar, pd.read_csv(STORED / "hopper.csv"), rtol=1e-4)


def test_a_released_winner_reads_its_untidy_table_as_it_did_and_keeps_its_tuned_rate():
    """The frame has a saved index, a stray space and a column that only rounding varies."""
    frame = pd.read_csv(STORED / "table-frame.csv")
    sites = nbsrc.Table(frame, task="site", target="y")
    run = nbsrc.load(STORED / "table", problem=sites, model=torch.nn.Linear(7, 1))
    assert sites.x.shape[1] == 5
    assert run.tuned["alpha"] != run.settings["alpha"]
    expected = pd.read_csv(STORED / "table.csv")
    pd.testing.assert_frame_equal(run.evaluate("train", updates=2), expected, rtol=1e-4)
    assert run.adapt(frame[:6]).predict(frame[6:12]).std() > 0


def test_a_released_run_of_a_compiled_model_evaluates_as_it_did():
    run = nbsrc.load(STORED / "compiled", model=torch.nn.Sequential(torch.nn.Linear(1, 1)))
    expected = pd.read_csv(STORED / "compiled.csv")
    pd.testing.assert_frame_equal(run.evaluate(updates=2, tasks=4), expected, rtol=1e-4)
