"""How a process builds an environment for a task once, and reuses it. Needs no torch."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

from nbsrc.parameters import BadInput
from nbsrc.problems.simulation.spaces import check_spaces

Env = gymnasium.Env[Any, Any]
BAD_NUMBERS = slice(4, 8)  # MuJoCo's warnings of a bad position, velocity, acceleration or control.
ARM_JOINTS = 9  # In Meta-World's scenes, the objects' joints follow these.


class Instances(ABC):
    """The environments that one process holds."""

    def __init__(self) -> None:
        self.built: dict[Any, Env] = {}

    @abstractmethod
    def __call__(self, task: Any) -> Env:
        """An environment that is set to `task`."""

    def close(self) -> None:
        """Let go of them all."""
        while self.built:
            self.built.popitem()[1].close()


class OwnInstances(Instances):
    """The user's `make_env(task)`, kept for the most recent tasks."""

    KEPT = 64

    def __init__(self, make_env: Callable[[Any], Env]) -> None:
        super().__init__()
        self.make_env = make_env
        self.spaces: tuple[spaces.Space[Any], spaces.Space[Any]] | None = None

    def __call__(self, task: Any) -> Env:
        if (key := cloudpickle.dumps(task)) not in self.built:
            env = self.make_env(task)
            if not isinstance(env, gymnasium.Env):
                raise BadInput(f"make_env({task!r}) must return a gymnasium.Env, not {env!r}.")
            check_spaces(env)
            self._check_spaces(env, task)
            # If make_env hands out one environment again, changed, it is no longer the old task's.
            self.built = {k: e for k, e in self.built.items() if e.unwrapped is not env.unwrapped}
            if len(self.built) >= self.KEPT:
                self.built.pop(next(iter(self.built))).close()
            self.built[key] = env
        return self.built[key]

    def _check_spaces(self, env: Env, task: Any) -> None:
        seen, actions = self.spaces = self.spaces or (env.observation_space, env.action_space)
        if (
            spaces.flatdim(seen) != spaces.flatdim(env.observation_space)
            or actions != env.action_space
        ):
            raise BadInput(
                f"All tasks must share their spaces, but make_env({task!r}) has "
                f"{env.observation_space} and {env.action_space}, where the first task has "
                f"{seen} and {actions}."
            )


def has_blown_up(data: Any) -> bool:
    """Whether MuJoCo's physics has blown up since the last reset.

    MuJoCo only counts a warning, puts the scene back in its default pose and carries on.
    """
    return any(data.warning.number[BAD_NUMBERS])


def require_stable(data: Any, task: Any) -> None:
    """Raise BlowUp if a Meta-World task's physics has blown up."""
    if has_blown_up(data):
        placement = np.round(pickle.loads(task.data)["rand_vec"], 3).tolist()
        raise blow_up(f"in the task {task.env_name} placed at {placement}")


def blow_up(where: str) -> Exception:
    """The error for physics that blew up."""
    from nbsrc.tensors import BlowUp  # Only now, since it brings in torch.

    return BlowUp(f"the physics blew up {where}")


class CheckedMetaWorld(gymnasium.Wrapper[Any, Any, Any, Any]):
    """One of Meta-World's environments, set to `task`, whose step fails if the physics blows up.

    Success is judged by v2 under either reward. Under v1, some tasks can never report one.
    """

    task: Any = None

    def reset(self, **options: Any) -> Any:
        self._judged_at: Any = np.inf  # Where the objects were when success was last judged.
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        env: Any = self.unwrapped
        observation, reward, terminated, truncated, info = self.env.step(action)
        require_stable(env.data, self.task)
        if env.reward_function_version == "v1":
            info["success"] = self._success_under_v2(env, observation, action)
        return observation, reward, terminated, truncated, info

    def _success_under_v2(self, env: Any, observation: np.ndarray, action: Any) -> Any:
        """It costs half a step, so it is judged again only when what it depends on has moved."""
        by_hand = self.task.env_name.startswith(("reach", "stick"))
        joints = env.data.qpos[0 if by_hand else ARM_JOINTS :]
        if abs(joints - self._judged_at).max() > 1e-6:
            env.reward_function_version, self._judged_at = "v2", joints.copy()
            try:
                self._success = env.evaluate_state(observation, action)[1]["success"]
            finally:
                env.reward_function_version = "v1"
        return self._success


class MetaWorldInstances(Instances):
    """One environment of each class, since a task only moves the objects and the hidden goal.

    `entries` is how many of the short observation's 9 to keep, or None for today's 39.
    """

    def __init__(self, reward_version: str, entries: int | None) -> None:
        super().__init__()
        self.reward_version, self.entries = reward_version, entries

    def __call__(self, task: Any) -> Env:
        if (name := task.env_name) not in self.built:
            from metaworld.env_dict import ALL_V3_ENVIRONMENTS

            env: Any = ALL_V3_ENVIRONMENTS[name](reward_function_version=self.reward_version)
            # Otherwise every frame clears 130,000 flags that only MuJoCo's viewer reads.
            env.model.vis.global_.bvactive = 0
            env = CheckedMetaWorld(env)
            if self.entries:
                # The hand, the object, and the second object where the paper's version had one.
                kept = np.r_[0:3, 4:7, 11:14][: self.entries]
                mask = (kept < 11) | name.startswith("stick-")
                space = spaces.Box(-np.inf, np.inf, kept.shape, np.float64)
                env = TransformObservation(env, lambda seen: seen[kept] * mask, space)
            self.built[name] = env
        ready: Any = self.built[name]
        ready.unwrapped.set_task(task)
        ready.set_wrapper_attr("task", task)
        return ready
