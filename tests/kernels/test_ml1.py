"""The ML1 kernel against Meta-World's own `env.step`."""

import pickle
from dataclasses import replace
from functools import cache, partial

import metaworld
import numpy as np
import pytest
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.policies import ENV_POLICY_MAP

from benchmarks.meta_world import bare_physics
from nbsrc.kernels.ml1 import ML1Simulators, reset
from nbsrc.kernels.ml1_rewards import REWARDS
from nbsrc.methods.policy import initial_policy
from nbsrc.problems.meta_world import MetaWorld
from nbsrc.tensors import Overflow, per_task

pytestmark = [
    pytest.mark.xdist_group("metaworld"),
    pytest.mark.filterwarnings("ignore:Constant.s. may be too high"),  # The scripted policies'.
]
PLACEMENTS = [  # The puck, then the goal.
    (0.05, 0.62, 0.02, -0.07, 0.85, 0.1),
    (-0.08, 0.68, 0.02, 0.09, 0.82, 0.28),
    (0.0, 0.6, 0.02, 0.02, 0.89, 0.06),
]


def task_of(kind, placement, hidden=True):
    data = {"env_cls": ALL_V3_ENVIRONMENTS[kind], "partially_observable": hidden}
    return metaworld.Task(kind, pickle.dumps(data | {"rand_vec": np.array(placement)}))


@cache
def untouched(kind, reward_version):
    return ALL_V3_ENVIRONMENTS[kind](reward_function_version=reward_version)


def own_episode(env, steps, choose):
    """Meta-World's observations, controls, rewards and successes under `choose(observation)`."""
    seen, rows = env.reset()[0], []
    for _ in range(steps):
        control = np.clip(choose(seen), -1, 1).astype(float)
        following, reward, _, _, info = env.step(control)
        rows.append((seen, control, reward, info["success"]))
        seen = following
    return [np.array(column) for column in zip(*rows, strict=True)]


def drivers(env, kind, rng):
    """Gentle noise, violent noise, a dash into a corner, and the expert with and without noise."""
    scripted, corner = ENV_POLICY_MAP[kind](), rng.choice([-1.0, 1.0], 4)

    def expert(seen):
        return scripted.get_action(np.r_[seen[:36], env._target_pos])

    return [
        lambda _: rng.normal(0, 0.1, 4),
        lambda _: rng.choice([-1.0, 1.0], 4) - [0, 0, 0.5, 0],
        lambda _: corner,
        expert,
        lambda seen: expert(seen).clip(-1, 1) + rng.normal(0, 0.4, 4),
    ]


def replayed(simulators, start, controls):
    """The kernel's observations and motion under controls of [time, simulator, 4]."""
    seen = []

    def replay(step, observations):
        seen.append(observations.copy())
        return controls[step]

    motion = simulators.play(start, controls.shape[1], len(controls), replay)
    return np.array(seen), motion


@pytest.mark.parametrize("reward_version", ["v1", "v2"])
@pytest.mark.parametrize("kind", ["reach-v3", "push-v3"])
def test_observations_rewards_and_success_are_meta_worlds_step_for_step(kind, reward_version):
    env, rng = untouched(kind, reward_version), np.random.default_rng(0)
    instances = MetaWorld("ML1-Push", reward_version=reward_version).player(1).environment
    kernels, successes, puck_travel = {}, [], []
    for placement, hidden in zip(PLACEMENTS, [True, False, True], strict=True):
        env.set_task(task := task_of(kind, placement, hidden))
        episodes = [own_episode(env, 90, choose) for choose in drivers(env, kind, rng)]
        seen, controls, rewards, success = (np.stack(c, 1) for c in zip(*episodes, strict=True))
        if reward_version == "v1":  # Success is v2's, under either reward.
            (judge := untouched(kind, "v2")).set_task(task)
            replays = (own_episode(judge, 90, partial(next, iter(e[1]))) for e in episodes)
            success = np.stack([replay[3] for replay in replays], 1)
        start = reset(ours := instances(task).unwrapped)
        for full, kept in [(True, slice(None)), (False, [0, 1, 2, 4, 5, 6])]:
            simulators = kernels.setdefault(full, ML1Simulators(ours, full))  # Used for all tasks.
            our_seen, motion = replayed(simulators, start, controls)
            our_rewards, our_success = REWARDS[kind, reward_version](start.placement, motion)
            np.testing.assert_allclose(our_seen, seen[..., kept], rtol=0, atol=1e-14)
            np.testing.assert_allclose(our_rewards, rewards, rtol=1e-12, atol=1e-11)
            np.testing.assert_array_equal(our_success, success)
        successes.append(success.any(0))
        puck_travel.append(np.ptp(seen[:, 3, 5]))
    assert np.array(successes)[:, 3].all() and not np.array(successes)[:, 0].any()
    assert kind == "reach-v3" or min(puck_travel) > 0.05


def policy_of(problem, rng):
    return initial_policy((problem.observation_size, 100, 100, 4), (), rng)


def sampled(family, tasks, N, horizon, workers=1, calls=1):
    """Batches under a different policy for each task, whose noise often reaches the bounds."""
    rng = np.random.default_rng(3)
    params = per_task(policy_of(family, rng), len(tasks))
    params["log_std"] = params["log_std"] + 2
    params["bias2"] = params["bias2"] + params["bias2"].new(rng.normal(0, 4, (len(tasks), 4)))
    with family.sampler(N, horizon, workers) as sample:
        return [sample(params, tasks, rng, until) for until in ("batch", "score")[:calls]]


def assert_same(ours, theirs, tolerance):
    for name, our, their in zip(ours._fields, ours, theirs, strict=True):
        assert np.asarray(our).dtype == np.asarray(their).dtype, name
        if name != "mujoco_steps":  # Only the robots count those.
            np.testing.assert_allclose(our, their, tolerance, tolerance, err_msg=name)


@pytest.mark.parametrize(
    ("name", "kinds", "options", "N", "horizon"),
    [
        ("ML1-Reach", ["reach-v3"] * 2, {}, 18, 12),
        ("ML1-Push", ["push-v3", "pick-place-v3", "reach-v3"], {}, 2, 60),
        ("ML1-Push", ["push-v3"], {"reward_version": "v2", "observation_size": 39}, 1, 500),
    ],
)
def test_a_seed_gives_the_same_batches_with_and_without_the_kernel(
    name, kinds, options, N, horizon
):
    tuned = MetaWorld(name, **options)
    tasks = [task_of(kind, place) for kind, place in zip(kinds, PLACEMENTS, strict=False)]
    both = (sampled(f, tasks, N, horizon, calls=2) for f in (tuned, replace(tuned, kernels=False)))
    for ours, theirs in zip(*both, strict=True):
        assert_same(ours, theirs, 1e-11)


def test_only_the_plain_path_calls_meta_worlds_step(monkeypatch):
    monkeypatch.setattr(ALL_V3_ENVIRONMENTS["push-v3"], "step", lambda *_: 1 / 0)
    tasks = [task_of("push-v3", PLACEMENTS[0])]
    assert sampled(MetaWorld("ML1-Push"), tasks, 1, 3)[0].simulated == 3
    with pytest.raises(ZeroDivisionError):
        sampled(MetaWorld("ML1-Push", kernels=False), tasks, 1, 3)


def test_workers_that_share_a_tasks_simulators_change_no_number():
    family, tasks = MetaWorld("ML1-Push"), [task_of("push-v3", place) for place in PLACEMENTS]
    assert_same(*(sampled(family, tasks, 9, 40, workers)[0] for workers in (1, 2)), 0)


@pytest.mark.parametrize("kernels", [True, False])
def test_physics_that_blows_up_names_its_task_and_spoils_no_other(kernels, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log of its warnings.
    family, rng = MetaWorld("ML1-Push", kernels=kernels), np.random.default_rng(0)
    player, tasks = family.player(5), [task_of("push-v3", PLACEMENTS[0])]
    monkeypatch.setattr(family, "player", lambda _: player)
    params = per_task(policy_of(family, rng), 1)
    with family.sampler(2, 5, 1) as sample:
        sound = sample(params, tasks, np.random.default_rng(1), "batch")
        gravity = player.environment(tasks[0]).unwrapped.model.opt.gravity
        gravity[2] = -1e12
        with pytest.raises(Overflow, match=r"blew up in the task push-v3 placed at \[0.05, 0.62"):
            sample(params, tasks, rng, "batch")
        gravity[2] = -9.81
        assert_same(sample(params, tasks, np.random.default_rng(1), "batch"), sound, 0)


def test_the_bare_physics_times_each_step_of_the_sampled_motion():
    family, tasks = MetaWorld("ML1-Reach"), [task_of("reach-v3", p) for p in PLACEMENTS[:2]]
    [episodes], instances, hands = sampled(family, tasks, 3, 12), family.player(1).environment, []
    data = instances(tasks[0]).unwrapped.data

    def clock():  # One second passes between any two looks.
        hands.append(data.body("hand").xpos.copy())
        return len(hands)

    assert bare_physics(instances, tasks, episodes, clock) == 2 * 3 * 12
    after_steps = np.reshape(hands[1::2], (2, 3, 12, 3)).transpose(2, 0, 1, 3)
    # These lag by one frame, in which the hand moves at most 2 mm.
    np.testing.assert_allclose(after_steps[:-1], episodes.observations[1:, ..., :3], atol=3e-3)
