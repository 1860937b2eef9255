import os

import gymnasium
import loky
import numpy as np
import pandas as pd
import psutil
import pytest
from gymnasium import spaces
from torch import nn

import nbsrc


def line(**faults):
    """A family defined inside a function, which a worker can no more import than a cell's."""

    class Line(gymnasium.Env):
        """Five steps; each earns minus the distance from the action to the task."""

        observation_space = spaces.Box(0, 10, (1,))
        action_space = spaces.Box(2, 6, (1,))

        def __init__(self, task):
            self.task = task

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.age = 0
            return np.zeros(faults.get("size", 1)), {}

        def step(self, action):
            assert action in self.action_space
            faults.get("call", lambda: None)()
            self.age += 1
            reward = faults.get("unit", 1) * -abs(action[0] - self.task) + faults.get("shift", 0)
            result = np.full(1, self.age), reward, False, self.age == 5, {"success": self.age == 2}
            return result[: faults.get("returned", 5)]

    return nbsrc.EnvFamily(Line, train=[2.5, 3.0, 5.5], test=[3.5])


def cartpole(length):
    env = gymnasium.make("CartPole-v1", max_episode_steps=100)
    env.unwrapped.length = length
    return env


@pytest.fixture
def train(tmp_path):
    defaults = {"out": tmp_path, "workers": 1, "preset": "smoke"}
    return lambda *names, **settings: nbsrc.train(*names, **defaults | settings)


def workers_left():
    return [
        p
        for p in psutil.Process().children(recursive=True)
        if "LokyProcess" in " ".join(p.cmdline())
    ]


def test_cartpole_with_varied_poles_learns_and_acts_after_a_reload(train):
    family = nbsrc.EnvFamily(cartpole, train=[0.3, 0.5, 0.7], test=[0.6])
    run = train(family, "drs-ppo", iterations=12, M=4)
    start, end = (run.evaluate(checkpoint=c, updates=0, workers=1)["score"].item() for c in (0, 12))
    assert start < 40 < 70 < end <= 100
    with pytest.raises(nbsrc.BadInput, match="problem="):
        nbsrc.load(run.path).adapt(0.6)
    policy, env = nbsrc.load(run.path, problem=family).adapt(0.6), cartpole(0.6)
    seen, _ = env.reset(seed=0)
    for _ in range(50):
        seen, _, fell, *_ = env.step(policy.act(seen))
        assert not fell


def test_an_environment_from_a_cell_trains_twice_on_two_workers_as_on_one(train):
    named = {"a": 1, "b": 2, "c": 2}
    runs = [train(line(), "tr-promp", horizon=10, workers=w, name=k) for k, w in named.items()]
    for run in runs[1:]:
        pd.testing.assert_frame_equal(run.history, runs[0].history, check_exact=True)
    assert len({run.path for run in runs}) == 3
    assert not workers_left()


def test_truncation_ends_an_episode_and_success_midway_counts(train):
    run = train(line(unit=0, shift=1), "promp", horizon=10)
    assert run.history[["before", "after", "success"]].to_numpy().tolist() == [[5, 5, 1]] * 2
    assert run.evaluate(workers=1).to_dict("list") == {
        "task": [3.5, 3.5],
        "updates": [0, 1],
        "score": [5, 5],
        "success": [1, 1],
    }


def test_task_weights_do_not_depend_on_the_rewards_unit(train):
    small, large = (train(line(unit=unit), "tr-drs-ppo", horizon=5, M=6) for unit in (1, 1024))
    np.testing.assert_allclose(small.task_weights, large.task_weights, atol=1e-4)
    np.testing.assert_allclose(
        1024 * small.history["return_scale"], large.history["return_scale"], rtol=1e-3
    )
    assert small.task_weights.std() > 0.01


def test_one_environment_that_make_env_hands_out_again_serves_each_task(train):
    shared = line().make_env(0)

    def again(task):
        shared.task = task
        return shared

    reused = nbsrc.EnvFamily(again, train=[2.5, 3.0, 5.5], test=[3.5])
    a, b = (train(family, "promp", horizon=5, M=6).history for family in (reused, line()))
    pd.testing.assert_frame_equal(a, b)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"size": 3}, r"shape \(3,\), but observation_space says \(1,\)"),
        ({"unit": np.nan}, "one finite reward, but step 1 gave"),
        ({"returned": 4}, "step must return .*truncated"),
    ],
)
def test_a_broken_environment_is_named_with_its_task(train, fault, words):
    with pytest.raises(nbsrc.BadInput, match=words) as caught:
        train(line(**fault), "promp")
    assert "Line" in caught.value.__notes__[0]


def test_an_exception_in_a_worker_points_at_the_users_line(train):
    with pytest.raises(ZeroDivisionError) as caught:
        train(line(call=lambda: 1 / 0), "promp", workers=2)
    assert "1 / 0" in str(caught.traceback[-1].statement)


def test_a_dead_worker_raises_rather_than_hangs(train):
    with pytest.raises(loky.BrokenProcessPool):
        train(line(call=lambda: os._exit(1)), "promp", workers=2)
    assert not workers_left()


def test_an_interrupt_leaves_no_process_behind(train):
    def interrupt(done, total):
        assert len(workers_left()) == 2
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(line(), "promp", horizon=5, workers=2, progress=interrupt)
    assert not workers_left()


class Pole:
    def __init__(self, length):
        self.length, self.itself = length, self


def any_task(task):
    return cartpole(0.5)


@pytest.mark.parametrize(
    ("splits", "words"),
    [
        ({"train": [1, 2], "test": [2.0]}, "two hold 2"),
        ({"train": [1], "validation": [{"a": 2}], "test": [{"a": np.int64(2)}]}, "two hold"),
        ({"train": [Pole(1), Pole(2)], "test": [Pole(2)]}, "two hold .?task 1"),
        ({"train": [1, 2, 3, 1]}, "train holds 1 more than once"),
        ({"train": "easy", "test": ["hard"]}, "train must be a list"),
    ],
)
def test_no_task_is_listed_twice_or_leaks_between_splits(splits, words):
    with pytest.raises(nbsrc.BadInput, match=words):
        nbsrc.EnvFamily(any_task, **splits)


def test_frequencies_follow_their_tasks_through_a_split():
    family = nbsrc.EnvFamily(any_task, [1, 2, 3, 4, 5], frequencies=[1, 2, 3, 4, 5])
    kept = np.array(family.tasks("train"))
    np.testing.assert_allclose(family.frequencies(), kept / kept.sum())


def test_tasks_are_known_by_their_whole_content():
    def family(task):
        return nbsrc.EnvFamily(any_task, [task, lambda: 1], [lambda: 2])

    one, other = np.zeros((2, 40, 40))
    other[20, 20] = 1e-9
    poles = [Pole(1), Pole(1), Pole(2)]
    digests = [family(task).digest() for task in (*poles, one, other)]
    assert digests[0] == digests[1]
    assert len(set(digests)) == 4
    assert family(one).tasks("train") == ["task 0", "task 1"]


def test_each_task_plays_to_its_own_time_limit(train):
    def car(steps):  # Every step earns −1.
        return gymnasium.make("MountainCar-v0", max_episode_steps=steps)

    run = train(nbsrc.EnvFamily(car, train=[5, 20], test=[40]), "promp")
    assert set(run.evaluate(workers=1)["score"]) == {-40}
    with pytest.raises(nbsrc.BadInput, match="act takes one observation"):
        run.adapt(5).act(car(5).reset())


def test_the_users_own_floating_point_error_is_not_taken_for_divergence(train):
    def fault():
        raise FloatingPointError("mine")

    with pytest.raises(FloatingPointError, match="mine"):
        train(line(call=fault), "promp")


def test_networks_and_series_that_differ_only_inside_are_different_tasks():
    tasks = [nn.Linear(1, 1), nn.Linear(1, 1), pd.Series({"mass": 1}), pd.Series({"length": 1})]
    assert len(set(nbsrc.EnvFamily(any_task, tasks, test=[0]).tasks("train"))) == 4


def uniform(rng):
    return rng.uniform(0.2, 1.2)


def test_a_function_draws_fresh_tasks_that_follow_the_seed_and_the_split(train):
    built = []

    def make_env(task):
        built.append(task)
        return line().make_env(task)

    family = nbsrc.EnvFamily(make_env, train=uniform)
    built.clear()
    run = train(family, "promp", horizon=5, M=3)
    trained = built.copy()
    assert len(set(trained)) == 6
    assert all(0.2 <= task <= 1.2 for task in trained)
    assert run.task_weights is None
    for split in ("validation", "test"):
        assert run.evaluate(split, tasks=4, workers=1)["task"].nunique() == 4
    assert len(set(built)) == 6 + 4 + 4
    with pytest.raises(nbsrc.BadInput, match="a problem with groups"):
        train(family, "tr-promp")


def test_functions_and_lists_mix_and_a_run_is_known_by_its_function(train):
    def family(train, test=(3.5,), **more):
        return nbsrc.EnvFamily(line().make_env, train, test, **more)

    run = train(family(uniform), "promp", horizon=5, workers=2)
    again = nbsrc.load(run.path, problem=family(uniform))
    assert again.evaluate(workers=1)["task"].tolist() == [3.5, 3.5]
    other = family(lambda rng: rng.uniform(0.2, 1.3))
    assert train(other, "promp", horizon=5).path != run.path
    with pytest.raises(nbsrc.BadInput, match="differs"):
        nbsrc.load(run.path, problem=other).evaluate()
    listed = train(family([2.5, 3.0], uniform), "tr-promp", horizon=5)
    assert listed.evaluate(workers=1)["task"].tolist() == [0, 0, 1, 1]
    assert listed.evaluate("validation", workers=1)["task"].unique().tolist() == [2.5, 3.0]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"train": lambda: 1}, "train must draw a task with the generator"),
        ({"train": [1], "test": lambda rng: np.random.default_rng().random()}, "test .* no other"),
        ({"train": lambda rng: None}, "returned None"),
        ({"train": uniform, "frequencies": [1]}, "for a list"),
    ],
)
def test_a_function_that_cannot_draw_tasks_is_refused(given, words):
    with pytest.raises(nbsrc.BadInput, match=words):
        nbsrc.EnvFamily(any_task, **given)


def test_only_a_family_with_no_fixed_split_can_be_split_anew():
    family = nbsrc.EnvFamily(any_task, list("abcde"), frequencies=[1, 2, 3, 4, 5])
    assert family.unsplit_tasks() == list("abcde")
    assert not nbsrc.EnvFamily(any_task, [1], [2]).unsplit_tasks()
    assert not nbsrc.EnvFamily(any_task, uniform).unsplit_tasks()
    own = {split: family.tasks(split) for split in ("train", "validation", "test")}
    other = family.resplit({"train": ["a", "d"], "validation": ["a"], "test": ["e"]})
    assert family.resplit(own).digest() == family.digest() != other.digest()
    assert other.member(None, 0, "test") == "e"
    np.testing.assert_allclose(other.frequencies(), [0.2, 0.8])


def test_a_users_mujoco_environment_that_blows_up_earns_no_score(train, tmp_path, monkeypatch):
    def pendulum(gravity):
        env = gymnasium.make("InvertedPendulum-v5", max_episode_steps=3)
        env.unwrapped.model.opt.gravity[0] = gravity
        return env

    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log there.
    run = train(nbsrc.EnvFamily(pendulum, [0], [1e30]), "drs-ppo")
    with pytest.raises(nbsrc.BadInput, match=r"physics blew up in the task 1e\+30"):
        run.evaluate(workers=1)
