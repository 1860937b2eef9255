import json

import metaworld
import numpy as np
import pandas as pd
import pytest
from metaworld.policies import ENV_POLICY_MAP

import nbsrc
from nbsrc.experiments.results import usable
from nbsrc.problems import meta_world
from nbsrc.problems.simulation.instances import MetaWorldInstances
from nbsrc.runs.recipe import resolve
from nbsrc.tensors import per_task

pytestmark = pytest.mark.xdist_group("metaworld")  # They share the built benchmarks.


@pytest.fixture
def few_placements(monkeypatch):
    """ML10 and ML45 with one placement a class, since fifty take half a minute."""
    monkeypatch.setattr(metaworld, "_N_GOALS", 1)


def test_all_fifty_classes_step_with_finite_rewards_whatever_came_before(few_placements):
    family, rng = resolve("ML45", "promp", seed=45).learner().problem, np.random.default_rng(0)
    actions, names = rng.uniform(-1, 1, (5, 4)), set()
    for split in ("train", "test"):
        for group in range(len(family.tasks(split))):
            task, instances = family.member(rng, group, split), MetaWorldInstances("v1", 9)
            episodes = []
            for as_shipped in (False, True):
                env = instances(task)
                env.unwrapped.model.vis.global_.bvactive = as_shipped  # Ours has it off, for speed.
                first = env.reset()[0]
                steps = [env.step(action) for action in actions]
                episodes.append(np.r_[first, steps[-1][0], [step[1] for step in steps]])
            assert np.isfinite(episodes).all(), task.env_name
            np.testing.assert_array_equal(*episodes, err_msg=task.env_name)
            assert first[6:].any() == task.env_name.startswith("stick-")
            names.add(task.env_name)
    assert len(names) == 50


def test_ml10_holds_out_whole_classes(few_placements, tmp_path):
    run = nbsrc.train("ML10", "trpo-maml", preset="smoke", seed=10, out=tmp_path, workers=1)
    scores = run.evaluate(episodes=1, updates=0, workers=1)
    held_out = {"drawer-open", "door-close", "shelf-place", "sweep-into", "lever-pull"}
    assert set(scores["task"].str.removesuffix("-v3")) == held_out
    assert len(run.task_weights) == 10
    assert not set(run.task_weights.index) & set(scores["task"])


def test_a_goal_is_fixed_differs_between_tasks_and_is_hidden():
    placements = meta_world._placements("ML1-Reach", 0)
    instances, goals = MetaWorldInstances("v1", None), []
    for [task] in placements["train"][:3] + placements["test"][:3]:
        env, targets = instances(task), []
        for _ in range(2):
            seen = [env.reset()[0], env.step(np.zeros(4))[0]]
            assert not np.any(np.array(seen)[:, 36:])
            targets.append(tuple(env.unwrapped._target_pos))
        assert targets[0] == targets[1]
        goals.append(targets[0])
    assert len(set(goals)) == 6
    assert [len(placements[split]) for split in ("train", "test")] == [50, 10]


def test_one_seed_gives_the_same_returns_in_a_fresh_process_with_two_workers(tmp_path, command):
    here = nbsrc.train("ML1-Reach", "promp", preset="smoke", out=tmp_path / "one", workers=1)
    script = "import nbsrc; print(nbsrc.train('ML1-Reach','promp',preset='smoke',workers=2).path)"
    there = nbsrc.load(command("python", "-c", script, cwd=tmp_path).stdout.strip())
    pd.testing.assert_frame_equal(here.history, there.history, check_exact=True)
    assert here.history["before"].abs().sum() > 0


def test_the_versions_are_recorded_and_never_pooled(tmp_path):
    methods = ["drs-ppo", "promp", "drs-trpo", "trpo-maml"]
    grid = {
        "problem": "ML1-Reach",
        "method": methods,
        "preset": "smoke",
        "evaluate": {"at": "last"},
    }
    today = grid | {"method": "promp", "reward_version": "v2", "observation": "full"}
    table = nbsrc.sweep([grid, today], out=tmp_path, workers=1)
    assert set(table["status"]) == {"finished"}
    assert table["success"].between(0, 1).all()
    run = nbsrc.load(tmp_path / table["run"].iloc[-1])
    record = json.loads((run.path / "run.json").read_bytes())
    assert (record["settings"]["reward_version"], record["settings"]["horizon"]) == ("v2", 10)
    assert run.parameters["weight0"].shape == (39, 100)
    with pytest.raises(nbsrc.BadInput, match="differ in reward_version, observation"):
        usable(table, ["problem", "method"])


def test_the_paper_preset_plays_150_steps_of_the_short_observation():
    learner = resolve("ML1-Reach", "promp", "paper").learner()
    family, s, rng = learner.problem, learner.settings, np.random.default_rng(0)
    assert (s.M, s.N, s.iterations, s.lr, s.alpha, s.reward_version) == (
        20,
        10,
        10_000,
        1e-4,
        1e-4,
        "v1",
    )
    with family.sampler(1, s.horizon, 1) as sample:
        episodes = sample(
            per_task(learner.state["parameters"], 1), family.draw(rng, 1, "test"), rng, "batch"
        )
    assert episodes.observations.shape == (150, 1, 1, 6)


@pytest.mark.filterwarnings("ignore:Constant.s. may be too high")  # The scripted policies'.
@pytest.mark.parametrize("kind", ["hand-insert-v3", "stick-push-v3", "peg-insert-side-v3"])
def test_an_expert_succeeds_under_v1_whose_rewards_stay_as_they_are(few_placements, kind):
    [task] = metaworld.MT1(kind, 0).train_tasks  # Its goal is in view, as the expert needs.
    ours, expert = MetaWorldInstances("v1", None)(task), ENV_POLICY_MAP[kind]()
    (theirs := type(ours.unwrapped)(reward_function_version="v1")).set_task(task)
    seen, _ = ours.reset(), theirs.reset()
    for _ in range(150):
        seen, their_step = (env.step(expert.get_action(seen[0].copy())) for env in (ours, theirs))
        assert seen[1] == their_step[1]
        assert not their_step[4]["success"]
        if seen[4]["success"]:
            return
    pytest.fail("The expert never succeeded.")
