"""The compiled loop against the plain sampler, and the two physics against each other."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import nbsrc
from nbsrc.kernels.locomotion import Rules
from nbsrc.methods.policy import initial_policy
from nbsrc.parameters import ROBOTS as NAMES
from nbsrc.problems.robots import ROBOTS
from nbsrc.problems.simulation.lockstep import LockstepProblem
from nbsrc.tensors import per_task


def sampled(robot, tasks, N, horizon, until="batch", workers=1, plain=False, log_std=1.0):
    params = per_task(
        initial_policy(
            (robot.observation_size, 64, 64, robot.action_size), (), np.random.default_rng(0)
        ),
        len(tasks),
    )
    params["log_std"] = params["log_std"] + log_std
    params["bias2"] = params["bias2"] + params["bias2"].new_tensor(range(len(tasks)))[:, None]
    sampler = LockstepProblem.sampler if plain else type(robot).sampler
    with sampler(robot, N, horizon, workers) as sample:
        return sample(params, tasks, np.random.default_rng(1), until)


def assert_same_episodes(a, b, tolerance=0):
    np.testing.assert_array_equal(a.ends, b.ends)
    for name in ("observations", "actions", "ages"):
        ours, theirs = (getattr(e, name)[e.finished] for e in (a, b))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)
    np.testing.assert_allclose(a.rewards[a.finished], b.rewards[b.finished], atol=tolerance + 1e-13)


@pytest.mark.parametrize(("M", "N"), [(1, 1), (3, 7), (2, 19)])
@pytest.mark.parametrize("name", NAMES)
def test_the_compiled_loop_gives_the_plain_samplers_episodes(name, M, N):
    robot = ROBOTS[name]
    tasks = robot.draw(np.random.default_rng(2), M, "train")
    for until in ("task", "batch"):
        plain = sampled(robot, tasks, N, 70, until, plain=True)
        for workers in (1, 2):
            compiled = sampled(robot, tasks, N, 70, until, workers)
            assert_same_episodes(compiled, plain)
            assert compiled.simulated == plain.simulated
    scores = sampled(robot, tasks, N, 70, "score").scores()["score"]
    np.testing.assert_allclose(scores, plain.scores()["score"], rtol=1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_both_physics_meet_the_same_starts_and_noise(name):
    tasks = ROBOTS[name].draw(np.random.default_rng(3), 2, "train")
    planar, mujoco = (sampled(ROBOTS[name].on(p), tasks, 3, 50) for p in ("planar", "mujoco"))
    assert_same_episodes(planar, mujoco, tolerance=1e-4)
    assert "Cheetah" in name or planar.ends.sum() > 6  # Some have fallen and restarted.


def test_steps_in_which_the_hopper_touches_itself_are_taken_by_mujoco_and_counted():
    never_picked_up = replace(ROBOTS["HopperRandParams"], rules=Rules(alive_bonus=1.0))
    compiled, plain = (
        sampled(never_picked_up, [{}] * 3, 9, 200, plain=plain, log_std=2.5)
        for plain in (False, True)
    )
    assert_same_episodes(compiled, plain)
    assert compiled.mujoco_steps == plain.mujoco_steps > 0


def test_a_robot_that_falls_at_once_never_runs_out_of_starts():
    doomed = replace(ROBOTS["HopperRandParams"], rules=Rules(alive_bonus=1.0, lowest=5.0))
    compiled, plain = (sampled(doomed, [{}], 2, 30, plain=plain) for plain in (False, True))
    assert_same_episodes(compiled, plain)
    assert len(np.unique(compiled.observations[..., 0])) == 60


@pytest.mark.parametrize("physics", ["planar", "mujoco"])
def test_a_tasks_scores_do_not_depend_on_the_tasks_beside_it(physics, tmp_path):
    run = nbsrc.train("HopperRandParams", "promp", M=3, N=3, iterations=1, out=tmp_path)
    alone, *beside = (
        run.evaluate(tasks=[{}, *others], physics=physics).query("task == 0")["score"].tolist()
        for others in ([], [{"body_mass": 0.4}], [{"body_mass": 3}, {}])
    )
    assert beside == [pytest.approx(alone, rel=1e-5)] * 2


def test_training_and_evaluating_take_either_physics(tmp_path):
    planar, mujoco = (
        nbsrc.train("Walker2DRandVel", "promp", preset="smoke", out=tmp_path, **how)
        for how in ({}, {"physics": "mujoco"})
    )
    assert [run.settings["physics"] for run in (planar, mujoco)] == ["planar", "mujoco"]
    assert planar.history["mujoco_steps"].tolist() == [0, 0]
    pd.testing.assert_frame_equal(planar.history, mujoco.history, rtol=1e-4)
    own, other = planar.evaluate(), planar.evaluate(physics="mujoco")
    pd.testing.assert_frame_equal(own, other, rtol=1e-6)
    assert not own.equals(other)
    with pytest.raises(nbsrc.BadInput, match="one of planar, mujoco"):
        planar.evaluate(physics="bullet")
    with pytest.raises(nbsrc.BadInput, match="Unknown parameter 'physics'"):
        nbsrc.train("PointNavigation", "promp", physics="mujoco", out=tmp_path)
