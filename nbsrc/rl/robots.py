"""Gao & Sener's four locomotion families (A.1), on Gymnasium's MuJoCo models.

The rules are functions of positions and velocities with any leading axes, so one robot and a
batch of them share them. qpos begins with x, the height z and the torso's angle φ.
"""

import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.resources import files
from itertools import pairwise
from typing import Any

import mujoco
import numpy as np
from mujoco.rollout import Rollout

from nbsrc.parameters import BadInput, check_name
from nbsrc.rl.family import finite_array
from nbsrc.rl.sampler import BatchedFamily, Goals, Step
from nbsrc.rl.settings import TABLE_1, Rates, scored_by_group

# In RandParams each element of these arrays is scaled by base^s, with its own s ~ U(−3, 3).
BASES = {"body_mass": 1.5, "body_inertia": 1.5, "dof_damping": 1.3, "geom_friction": 1.5}
PRESETS = {
    "smoke": {"iterations": 2, "checkpoints": 3, "M": 2, "N": 2, "horizon": 20, "tasks": 2},
    "quick": {"iterations": 10, "checkpoints": 3, "M": 5, "N": 2, "horizon": 200, "tasks": 5},
    "study": {"iterations": 50, "checkpoints": 6, "M": 10, "N": 5, "tasks": 20},
    "paper": {"iterations": 1000, "checkpoints": 21, "M": 40, "N": 20, "tasks": 1000},
}


def _always(qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
    return np.ones(qpos.shape[:-1], dtype=bool)


def _walker_upright(qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
    return (qpos[..., 1] > 0.8) & (qpos[..., 1] < 2) & (abs(qpos[..., 2]) < 1)


def _hopper_upright(qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
    tame = (abs(qpos[..., 2:]) < 100).all(-1) & (abs(qvel) < 100).all(-1)
    return tame & (qpos[..., 1] > 0.7) & (abs(qpos[..., 2]) < 0.2)


@dataclass(eq=False)
class Robot(BatchedFamily):
    """With `goals`, a task is a goal speed. Without, it is a dict of factors."""

    name: str
    xml: str
    timestep: float
    frame_skip: int
    continues: Callable[[np.ndarray, np.ndarray], np.ndarray]
    alive_bonus: float
    goals: dict[str, Goals] = field(default_factory=dict)
    presets: dict[str, dict[str, Any]] = field(default_factory=lambda: PRESETS)
    control_cost: float = 1e-3
    reset_noise: float = 0.005
    gaussian_reset: bool = False  # Of the velocities; positions are always uniform.
    velocity_clip: float = 10

    def __post_init__(self) -> None:
        self.path = files("gymnasium") / "envs" / "mujoco" / "assets" / self.xml

    @cached_property
    def nominal(self) -> mujoco.MjModel:
        """The model before any task changes it."""
        model = mujoco.MjModel.from_xml_path(str(self.path))
        model.opt.timestep = self.timestep
        return model

    @property
    def observation_size(self) -> int:  # type: ignore[override]
        return self.nominal.nq - 1 + self.nominal.nv

    @property
    def action_size(self) -> int:  # type: ignore[override]
        return self.nominal.nu

    def digest(self) -> str:
        model = hashlib.sha256(self.path.read_bytes()).hexdigest()[:12]
        return f"mujoco {mujoco.__version__}, {self.xml} {model}"

    @property
    def rates(self) -> Rates:
        return TABLE_1[self.name.replace("RareVel", "RandVel")]

    def member(self, rng: np.random.Generator, group: int, split: str) -> Any:
        if self.goals:
            return super().member(rng, group, split)
        shapes = {name: getattr(self.nominal, name).shape for name in BASES}
        return {name: base ** rng.uniform(-3, 3, shapes[name]) for name, base in BASES.items()}

    def check_task(self, task: Any) -> Any:
        if self.goals:
            return float(finite_array(task, (), "A task of this robot is a goal speed"))
        if not isinstance(task, Mapping):
            raise BadInput(
                f"A task of this robot is a dict such as {{'body_mass': 2}}, not {task!r}."
            )
        for name, factor in task.items():
            check_name("physical parameter", name, BASES)
            shape = getattr(self.nominal, name).shape
            wanted = f"{name} takes a positive factor, or an array {shape} of them"
            if (finite_array(factor, shape if np.ndim(factor) else (), wanted) <= 0).any():
                raise BadInput(f"{wanted}, not {factor!r}.")
        return task

    def apply(self, task: Any, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        """Give `model` a RandParams task's physics. Overwrites `data`, so reset afterwards."""
        for name in BASES:
            getattr(model, name)[:] = getattr(self.nominal, name) * task.get(name, 1)
        mujoco.mj_setConst(model, data)  # Refreshes subtree masses and constraint weights.

    def start(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Positions and velocities for `count` new episodes."""
        noise, shape = self.reset_noise, (count, self.nominal.nq)
        qpos = self.nominal.qpos0 + rng.uniform(-noise, noise, shape)
        if self.gaussian_reset:
            return qpos, rng.normal(0, noise, shape)
        return qpos, rng.uniform(-noise, noise, shape)

    def observe(self, qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
        """Everything but x. The task is never observed."""
        return np.concatenate(
            [qpos[..., 1:], qvel.clip(-self.velocity_clip, self.velocity_clip)], -1
        )

    def reward(self, moved: np.ndarray, control: np.ndarray, goal: Any) -> np.ndarray:
        """For a step that `moved` along x. The step that ends an episode earns the bonus too."""
        speed = moved / (self.timestep * self.frame_skip)
        progress = -abs(speed - goal) if self.goals else speed
        return self.alive_bonus + progress - self.control_cost * (control**2).sum(-1)

    @contextmanager
    def simulators(self, workers: int) -> Iterator["Herd"]:
        with Rollout(nthread=workers if workers > 1 else 0) as pool:
            yield Herd(self, pool, workers)


class Herd:
    """All M × N robots, advanced by one native call on threads, with a model for each task."""

    def __init__(self, robot: Robot, pool: Rollout, workers: int) -> None:
        self.robot, self.pool = robot, pool
        self.scratch = [mujoco.MjData(robot.nominal) for _ in range(workers)]

    def assign(self, tasks: list[Any], N: int) -> None:
        robot, nominal = self.robot, self.robot.nominal
        if robot.goals:
            self.goals, models = np.array(tasks)[:, None], [nominal] * len(tasks)
        else:
            self.goals, models = np.empty(0), [copy.copy(nominal) for _ in tasks]
            for task, model in zip(tasks, models, strict=True):
                robot.apply(task, model, self.scratch[0])
        self.models = [model for model in models for _ in range(N)]
        self.state = np.zeros((len(tasks), N, 1 + nominal.nq + nominal.nv))  # Time, qpos, qvel.
        self.qpos, self.qvel = np.split(self.state[..., 1:], [nominal.nq], axis=-1)
        self.frames = np.empty((len(self.models), robot.frame_skip, self.state.shape[-1]))

    def reset(self, which: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        self.qpos[which], self.qvel[which] = self.robot.start(rng, which.sum())
        return self.robot.observe(self.qpos, self.qvel)

    def step(self, controls: np.ndarray) -> Step:
        robot, count, x = self.robot, len(self.models), self.qpos[..., 0].copy()
        self.pool.rollout(
            self.models,
            self.scratch,
            self.state.reshape(count, -1),
            controls.reshape(count, 1, -1).repeat(robot.frame_skip, axis=1),
            nstep=robot.frame_skip,
            state=self.frames,
            skip_checks=True,  # They would walk the whole list of models at every step.
        )
        self.state[:] = self.frames[:, -1].reshape(self.state.shape)
        return Step(
            robot.observe(self.qpos, self.qvel),
            robot.reward(self.qpos[..., 0] - x, controls, self.goals),
            ~robot.continues(self.qpos, self.qvel),
        )


# walker2d.xml keeps the unequal foot frictions that the authors had; walker2d_v5.xml does not.
def _speeds(edges: Iterable[float], frequencies: list[float]) -> dict[str, Goals]:
    bands = zip(pairwise(edges), frequencies, strict=True)
    return {f"{low:g} to {high:g} m/s": Goals(low, high, share) for (low, high), share in bands}


_CHEETAH = Robot(
    "HalfCheetahRandVel",
    "half_cheetah.xml",
    0.01,
    5,
    _always,
    alive_bonus=0,
    goals=_speeds(np.linspace(0, 3, 5), [0.25] * 4),
    control_cost=0.05,
    reset_noise=0.1,
    gaussian_reset=True,
    velocity_clip=np.inf,
)
_ALL = (
    Robot("HopperRandParams", "hopper.xml", 0.004, 4, _hopper_upright, alive_bonus=1),
    Robot("Walker2DRandParams", "walker2d.xml", 0.004, 4, _walker_upright, alive_bonus=1),
    _CHEETAH,
    Robot(
        "Walker2DRandVel",
        "walker2d.xml",
        0.002,
        8,
        _walker_upright,
        alive_bonus=15,
        goals=_speeds(np.linspace(0, 10, 5), [0.25] * 4),
    ),
    # Ours: one goal in twenty-five is fast.
    replace(
        _CHEETAH,
        name="HalfCheetahRareVel",
        presets=scored_by_group(PRESETS),
        goals=_speeds([0, 0.25, 0.5, 0.75], [0.32] * 3) | _speeds([2, 2.25], [0.04]),
    ),
)
ROBOTS = {robot.name: robot for robot in _ALL}
