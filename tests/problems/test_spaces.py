"""Every space in Gymnasium's list works in an `EnvFamily`, or is refused by name."""

from fractions import Fraction

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple

import nbsrc
from nbsrc.problems.simulation.spaces import Actions, features

LINE = Box(-1, 1, (1,))
USABLE = [
    Box(-1, 2, (2, 2)),
    Box(0, 1, ()),
    Box(0, 1, (2,), np.float16),
    Box(-3, 4, (2,), np.int8),
    Box(0, 255, (2,), np.uint8),
    Box(0, 1, (2,), np.bool_),
    Discrete(3, start=-7),
    MultiDiscrete([[2, 3], [4, 1]], start=[[0, -1], [5, 5]]),
    MultiBinary(1),
    MultiBinary([2, 2]),
    Tuple([Discrete(2), LINE, MultiBinary(2)]),
    Dict(b=Tuple([LINE, Discrete(3, start=1)]), a=Box(5, 6, (2,))),
    OneOf([Discrete(2), LINE]),
]
OF_NO_FIXED_SIZE = [spaces.Sequence(LINE), spaces.Graph(LINE, None), spaces.Space()]


class Bandit(gymnasium.Env):
    """One step, which pays `pay(action)`."""

    def __init__(self, actions=LINE, seen=LINE, pay=lambda action: 1.0, info=lambda: {}):
        self.action_space, self.observation_space, self.pay, self.info = actions, seen, pay, info

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(0)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        return self.reset()[0], self.pay(action), True, False, self.info()


@pytest.fixture
def train(tmp_path):
    def run(method="drs-ppo", settings=(), **how):
        family = nbsrc.EnvFamily(lambda task: Bandit(**how), [1, 2], [3])
        given = {"preset": "smoke", "iterations": 1, "horizon": 3, "kernels": False}
        return nbsrc.train(family, method, out=tmp_path, workers=1, **given | dict(settings))

    return run


def test_gymnasium_has_no_space_that_these_tests_lack():
    found = {
        v for v in vars(spaces).values() if isinstance(v, type) and issubclass(v, spaces.Space)
    }
    assert found == {*map(type, USABLE + OF_NO_FIXED_SIZE), spaces.Text}


@pytest.mark.parametrize("space", USABLE, ids=str)
def test_a_policy_sees_and_acts_in_the_space(train, space):
    policy = train("trpo-maml", actions=space, seen=space).adapt(3)
    assert policy.act(space.sample()) in space
    assert policy.act(space.sample(), np.random.default_rng(0)) in space


@pytest.mark.parametrize("space", [*USABLE, spaces.Text(3)], ids=str)
def test_features_are_gymnasiums_flattening(space):
    space.seed(0)
    unit = 255 if space.dtype == np.uint8 else 1
    for observation in (space.sample() for _ in range(5)):
        expected = spaces.flatten(space, observation)
        np.testing.assert_allclose(features(space, observation) * unit, expected, rtol=1e-6)


@pytest.mark.parametrize("space", [*OF_NO_FIXED_SIZE, spaces.Text(3)], ids=lambda s: type(s))
def test_a_space_that_cannot_work_is_refused_by_its_place(train, space):
    with pytest.raises(nbsrc.BadInput, match=r"action_space\['say'\]\[0\] is "):
        train(actions=Dict(go=LINE, say=Tuple([space])))
    if not isinstance(space, spaces.Text):
        with pytest.raises(nbsrc.BadInput, match=r"observation_space\['map'\] is "):
            train(seen=Dict(map=space))


@pytest.mark.parametrize(
    ("space", "observation"),
    [
        (Discrete(3), -1),
        (Discrete(3), 0.5),
        (MultiDiscrete([2, 2]), [2, 0]),
        (MultiBinary(2), [0, 2]),
        (Dict(a=LINE), {"b": [0]}),
        (Dict(a=LINE), {"a": [0, 0]}),
        (Tuple([LINE]), ([0], [0])),
    ],
)
def test_an_observation_outside_its_space_is_refused(space, observation):
    with pytest.raises(nbsrc.BadInput, match="observation"):
        features(space, observation)


def test_an_observation_loses_no_fraction_and_may_be_a_tensor():
    assert features(Box(0, 9, (1,), int), [0.5]).tolist() == [0.5]
    seen = {"a": torch.ones(1, requires_grad=True), "b": torch.tensor(1)}
    assert features(Dict(a=LINE, b=Discrete(2)), seen).tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("box", "expected"),
    [
        (Box(2, 6, (1,)), [2, 3.2, 4, 4.8, 6]),
        (Box(0, 4, (1,), np.uint8), [0, 1, 2, 3, 4]),
        (Box(-4, 0, (1,), np.int64), [-4, -3, -2, -1, 0]),
        (Box(1e9, 6e9, (1,)), [1e9, 2.5e9, 3.5e9, 4.5e9, 6e9]),
        (Box(10, np.inf, (1,)), [10, 10, 10, 10.4, 13]),
        (Box(-1e30, -5, (1,), np.float64), [-8, -5.4, -5, -5, -5]),
        (Box(-np.inf, np.inf, (1,), np.int64), [-3, 0, 0, 0, 3]),
        (Box(-(2**31), 2**31 - 1, (1,), np.int32), [-3, 0, 0, 0, 3]),
        *(
            (Box(np.finfo(kind).min, np.finfo(kind).max, (1,), kind), [-3, -0.4, 0, 0.4, 3])
            for kind in (np.float16, np.float32, np.float64)
        ),
    ],
    ids=str,
)
def test_where_the_policys_numbers_fall_in_a_box(box, expected):
    found = [Actions(box)(np.float32([number]))[0] for number in (-3, -0.4, 0, 0.4, 3)]
    np.testing.assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.parametrize(("method", "kernels"), [("promp", False), ("trpo-maml", True)])
def test_a_policy_learns_choices_and_numbers_together(train, method, kernels):
    def pay(action):
        return np.equal(action["dials"], [3, 0]).sum() + action["level"][0] / 5

    space = Dict(level=Box(0, 10, (1,)), dials=MultiDiscrete([3, 2], start=[1, 0]))
    settings = {"iterations": 12, "N": 8, "kernels": kernels, "max_kl": 0.05}
    policy = train(method, settings, actions=space, pay=pay).adapt(3)
    best = policy.act(Bandit().reset()[0])
    assert best["dials"].tolist() == [3, 0]
    assert best["level"][0] > 8  # It starts at 5.


@pytest.mark.parametrize(
    "half",
    [torch.tensor([0.5], requires_grad=True), torch.tensor(0.5).bfloat16(), [0.5], Fraction(1, 2)],
)
def test_a_reward_is_any_one_number(train, half):
    assert train(pay=lambda action: half).history["after"].tolist() == [0.5]


@pytest.mark.parametrize("reward", [None, torch.ones(2), 1j, {"a": 1}])
def test_any_other_reward_is_refused(train, reward):
    with pytest.raises(nbsrc.BadInput, match="one finite reward"):
        train(pay=lambda action: reward)


@pytest.mark.parametrize(
    ("info", "rate"),
    [
        ({"is_success": np.float32(1)}, 1),
        ({"is_success": torch.tensor([False])}, 0),
        ({"success": np.array([True])}, 1),
        ({"success": None}, None),
        ({}, None),
    ],
)
def test_success_is_read_under_either_name(train, info, rate):
    run = train(info=lambda: info)
    for table in (run.history, run.evaluate(workers=1)):
        assert set(table.get("success", [None])) == {rate}


def test_success_that_is_told_only_when_it_comes_is_failure_until_then(tmp_path):
    steps = []

    def make_env(task):
        def info():
            steps.append(task)
            return {"is_success": True} if len(steps) > 4 else {}

        return Bandit(info=info)

    given = {"preset": "smoke", "horizon": 1, "out": tmp_path, "workers": 1, "iterations": 2}
    run = nbsrc.train(nbsrc.EnvFamily(make_env, [1, 2], [3]), "drs-ppo", **given)
    assert run.history["success"].tolist() == [0, 1]
    steps.clear()
    assert run.evaluate(updates=0, episodes=4, workers=1)["success"].tolist() == [0.5]
