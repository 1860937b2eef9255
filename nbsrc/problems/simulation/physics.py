"""The two ways to move a batch of robots by one control step: MuJoCo, and the planar kernel."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import mujoco
import numpy as np
from mujoco.rollout import Rollout

from nbsrc.kernels import planar
from nbsrc.kernels.planar import MAX_SPEED, Robots
from nbsrc.kernels.planar_model import read_tree, task_constants
from nbsrc.rules import BadInput
from nbsrc.tensors import BlowUp

if TYPE_CHECKING:
    from nbsrc.problems.robots import Robot

# MuJoCo answers a blow-up by resetting the robot and its clock. A clock that starts here shows it.
START_TIME = 1.0


def blew_up(time: Any, qvel: np.ndarray) -> np.ndarray:
    """Whether MuJoCo has reset a robot, or it moves faster than any timestep here can follow."""
    return (time < START_TIME) | ~(abs(qvel) <= MAX_SPEED).all(-1)


def blow_up_error(robot: "Robot", task: Any) -> BlowUp:
    """The error that names the task."""
    if not robot.goals:
        task = {name: np.asarray(factor).tolist() for name, factor in task.items()}
    return BlowUp(f"The physics of {robot.name} blew up on the task {task!r}")


class MujocoPhysics:
    """One native call moves all robots, on threads, with a model for each task."""

    def __init__(self, robot: "Robot", pool: Rollout, workers: int) -> None:
        self.robot, self.pool = robot, pool
        self.scratch = [mujoco.MjData(robot.nominal) for _ in range(workers)]

    def assign(self, tasks: list[Any]) -> None:
        """Take up these tasks."""
        self.tasks = tasks
        self.models: dict[int, mujoco.MjModel] = {}

    def model(self, task: int) -> mujoco.MjModel:
        """A task's model, which is built when it is first needed."""
        if self.robot.goals:
            return self.robot.nominal
        if task not in self.models:
            self.models[task] = copy.copy(self.robot.nominal)
            self.robot.apply(self.tasks[task], self.models[task], self.scratch[0])
        return self.models[task]

    def step(self, robots: Robots, chosen: np.ndarray) -> np.ndarray:
        """Move the `chosen` robots, and return those that MuJoCo stepped in a kernel's place."""
        frame_skip, tasks = self.robot.frame_skip, robots.task[chosen].tolist()
        states = np.c_[np.full(len(chosen), START_TIME), robots.qpos[chosen], robots.qvel[chosen]]
        frames = np.empty((len(chosen), frame_skip, states.shape[1]))
        self.pool.rollout(
            list(map(self.model, tasks)),
            self.scratch,
            states,
            robots.controls[chosen, None].repeat(frame_skip, axis=1),
            nstep=frame_skip,
            state=frames,
            skip_checks=True,  # They would walk the whole list of models at every step.
        )
        qpos, qvel = np.split(frames[:, -1, 1:], 2, axis=1)
        if (failed := blew_up(frames[:, -1, 0], qvel)).any():
            raise blow_up_error(self.robot, self.tasks[tasks[failed.argmax()]])
        robots.qpos[chosen], robots.qvel[chosen] = qpos, qvel
        return chosen[:0]


class PlanarPhysics:
    """The planar kernel, with MuJoCo for the steps that it doubts."""

    def __init__(self, robot: "Robot", fallback: MujocoPhysics) -> None:
        self.robot, self.fallback = robot, fallback
        self.tree = read_tree(robot.nominal, robot.frame_skip)
        self.model = robot.nominal if robot.goals else copy.copy(robot.nominal)

    def assign(self, tasks: list[Any]) -> None:
        """Take up these tasks."""
        self.fallback.assign(tasks)
        self.constants = np.stack([self._constants(task) for task in tasks])

    def _is_same_tree(self) -> bool:
        parts = zip(read_tree(self.model, self.tree.frames), self.tree, strict=True)
        return all(np.array_equal(np.array(now), np.array(before)) for now, before in parts)

    def _constants(self, task: Any) -> np.ndarray:
        data = self.fallback.scratch[0]
        if not self.robot.goals:
            self.robot.apply(task, self.model, data)
            if self.robot.is_subclassed and not self._is_same_tree():
                raise BadInput(
                    'physics="planar" lets a task change only masses, inertias, damping and '
                    f'friction. Use physics="mujoco" for {self.robot.name}.'
                )
        return task_constants(self.model, data)

    def step(self, robots: Robots, chosen: np.ndarray) -> np.ndarray:
        """As `MujocoPhysics.step`."""
        doubted = np.zeros(len(robots.task), dtype=bool)
        planar.step(self.tree, self.constants, robots, chosen, doubted)
        if len(left := np.flatnonzero(doubted)):
            self.fallback.step(robots, left)
        return left


Physics = MujocoPhysics | PlanarPhysics


@contextmanager
def physics_of(robot: "Robot", workers: int) -> Iterator[Physics]:
    """The physics that the robot is set to, with the threads that it needs until the block ends."""
    workers = workers if robot.physics == "mujoco" else 1  # Doubted steps are too few for threads.
    with Rollout(nthread=workers if workers > 1 else 0) as pool:
        exact = MujocoPhysics(robot, pool, workers)
        yield exact if robot.physics == "mujoco" else PlanarPhysics(robot, exact)
