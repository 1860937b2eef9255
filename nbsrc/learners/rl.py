"""Samples batches for any method in RL, and runs the meta-test of Gao & Sener's A.1."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from nbsrc.determinism import generator, threads, torch_seeded
from nbsrc.kernels.baseline import tiled_regressors
from nbsrc.kernels.tanh_network import TiledNetwork
from nbsrc.learners.learner import BatchLearner
from nbsrc.methods.adam import Moments, adam_start, adam_step
from nbsrc.methods.advantages import Regressors, Steps, regressors, with_advantages
from nbsrc.methods.batch import Batch
from nbsrc.methods.episodes import Episodes
from nbsrc.methods.inner_step import gradient_step
from nbsrc.methods.method import Method
from nbsrc.methods.policy import PlainNetwork, PolicyNetwork, initial_policy
from nbsrc.methods.policy_batch import InnerStep, PolicyBatch, adapted_policies, policy_gradients
from nbsrc.parameters import BadInput
from nbsrc.problems.problem import choose_tasks
from nbsrc.problems.rl import RLProblem
from nbsrc.problems.robots import Robot
from nbsrc.problems.simulation import play
from nbsrc.problems.simulation.stepped import SteppedProblem, policy_arrays
from nbsrc.settings import Settings
from nbsrc.tensors import Params, per_task, require_finite

# Gradients are taken on chunks of a batch, a few tasks each, which threads share out. Up to this
# many steps, a larger chunk spends less of its time in Python.
STEPS_IN_CHUNK = 20_000


@dataclass(frozen=True)
class AdaptedPolicy:
    """A policy for one task."""

    problem: RLProblem
    parameters: Params

    def act(self, observation: Any, rng: np.random.Generator | None = None) -> Any:
        """The environment's action: the likeliest one, or with `rng` a draw, as in training."""
        [policy] = policy_arrays(per_task(self.parameters, 1))
        seen = self.problem.features(observation).astype(np.float32)
        return self.problem.control(play.act(policy, seen, rng, self.problem.choices))


def _step_counts(sampled: list[Episodes]) -> dict[str, float]:
    """The steps that an iteration simulated, and of a robot's those that fell back on MuJoCo."""
    counts: dict[str, float] = {"simulated": sum(episodes.simulated for episodes in sampled)}
    doubts = [episodes.mujoco_steps for episodes in sampled if episodes.mujoco_steps is not None]
    return counts | ({"mujoco_steps": sum(doubts)} if doubts else {})


class RLLearner(BatchLearner):
    """A `Learner` for policies."""

    problem: RLProblem

    def __init__(self, problem: RLProblem, method: Method, settings: Settings, seed: int) -> None:
        super().__init__(problem, method, settings, seed)
        s, self.adaptation = settings, method.adapt or gradient_step
        self.samples_per_iteration = s.M * s.N * s.horizon * (2 if method.adapt else 1)
        # The tiled network has two derivatives, and a user's adaptation under TRPO needs three.
        tiled = s.kernels and method.adapts_by_gradient_step
        self.network: PolicyNetwork = (TiledNetwork if tiled else PlainNetwork)(problem.choices)
        self.design: Regressors = tiled_regressors if s.kernels else regressors
        sizes = (problem.observation_size, problem.hidden, problem.hidden, problem.action_size)
        params = initial_policy(sizes, problem.choices, rng := generator(seed, "start"))
        with torch_seeded(rng):
            self._begin(params, {})

    @contextmanager
    def working(self, workers: int, device: str) -> Iterator[None]:
        if device == "cuda":
            raise BadInput("device must be auto or cpu in RL, whose simulators run on the CPU.")
        s, self.workers = self.settings, workers
        with (
            # On several threads, the user's adaptation would draw random numbers in no fixed order.
            threads(workers if self.method.adapts_by_gradient_step else 1) as self.parallel_map,
            self.problem.sampler(s.N, s.horizon, workers) as self.sample,
        ):
            yield

    @contextmanager
    def _on(self, physics: str | None) -> Iterator["RLLearner"]:
        """This working learner, or a copy of it whose robots have the `physics` that is given."""
        if physics and isinstance(self.problem, Robot):
            other = copy.copy(self)
            other.problem = self.problem.on(physics)
            with other.working(self.workers, "cpu"):
                yield other
        else:
            yield self

    def _steps(self, episodes: Episodes, params: Params) -> list[Steps]:
        """The episodes in chunks. Their number is even, and the same for any number of workers."""
        s = self.settings
        steps = s.M * s.N * s.horizon
        chunks = 1 if steps < STEPS_IN_CHUNK / 4 else 2 * math.ceil(steps / STEPS_IN_CHUNK / 2)
        size = math.ceil(s.M / chunks)
        return with_advantages(
            episodes, params, s, size, self.network, self.design, self.parallel_map
        )

    def _sample(self, iteration: int) -> tuple[Params, Batch, np.random.Generator]:
        """Play each task, and if the method adapts, play it again after the inner step."""
        s, rng = self.settings, generator(self.seed, "step", iteration)
        groups = torch.from_numpy(rng.choice(len(self.frequencies), s.M, p=self.frequencies))
        tasks = [self.problem.member(rng, group, "train") for group in groups.tolist()]
        theta = per_task(self.state["parameters"], s.M)
        played = [self.sample(theta, tasks, rng, "batch")]
        scored = self._steps(played[0], theta)
        inner: list[InnerStep | None] = [None] * len(scored)
        if self.method.adapt:
            inner = [InnerStep(self.adaptation, s, steps) for steps in scored]
            theta = adapted_policies(self.adaptation, s, scored, self.parallel_map)
            played.append(self.sample(theta, tasks, rng, "batch"))
            scored = self._steps(played[1], theta)
        scores = played[-1].scores()
        returns = scores.pop("score")
        self._played = {"before": played[0].scores()["score"].mean(), "after": returns.mean()}
        if isinstance(self.problem, SteppedProblem):  # It may tell of success only once it comes.
            self._played["success"] = math.nan
        self._played |= {name: values.mean() for name, values in scores.items()}
        self._counts, losses = _step_counts(played), self._losses(returns)
        batch = PolicyBatch(iteration, groups, self.state, losses, inner, scored, self.parallel_map)
        return self.state["parameters"], batch, rng

    def _losses(self, returns: np.ndarray) -> torch.Tensor:
        """Minus each task's raw return, in one scale for the whole run.

        The scale is the widest spread of returns that any batch has shown. Subtracting the
        batch's mean shifts every group's expected gradient in Algorithm 1 alike, which its
        projection undoes; it removes the noise that a large common reward would add.
        """
        scale = max(self.state.get("return_scale", 0.0), float(returns.std()))
        self.state["return_scale"] = scale
        return torch.from_numpy((returns.mean() - returns) / (scale or 1))

    def _row(self, batch: Batch, stepped: Params) -> dict[str, float]:
        diagnostics, state = dict(batch.diagnostics), self.state
        if "log_std" in stepped:
            diagnostics["action_std"] = float(stepped["log_std"].exp().mean())
        require_finite("the policy", torch.tensor(list(diagnostics.values())), *stepped.values())
        if self.settings.eta_p is not None:
            diagnostics["return_scale"] = state["return_scale"]
            diagnostics["largest_weight"] = float(state["task_weights"].max())
        return self._played | diagnostics | self._counts

    def _updated(
        self,
        params: Params,
        tasks: list[Any],
        updates: int,
        alpha: float,
        moments: Moments | None,
        *stream: Any,
    ) -> Iterator[tuple[Params, Episodes]]:
        """The tasks' policies and episodes after 0, 1, …, `updates` updates.

        Given Adam's `moments` for these tasks, the updates are Adam's, and they change the moments.
        """
        params, settings = per_task(params, len(tasks)), self.test_settings(alpha)
        for update in range(updates + 1):
            learning = update < updates and (alpha > 0 or not self.method.adapts_by_gradient_step)
            rng = generator(self.seed, *stream, update)
            episodes = self.sample(params, tasks, rng, "task" if learning else "score")
            yield params, episodes
            if learning:
                steps = self._steps(episodes, params)
                if moments:
                    params = adam_step(
                        params, policy_gradients(steps, self.parallel_map), moments, alpha
                    )
                else:
                    params = adapted_policies(self.adaptation, settings, steps, self.parallel_map)

    def test_tasks(
        self, split: str, tasks: int | Sequence[Any] | None, episodes: int | None
    ) -> list[tuple[Any, Any]]:
        """Pairs of a name and a task. With `episodes`, that many draws share their group's name."""
        problem, rng = self.problem, generator(self.seed, split)
        episodes, names = episodes or self.settings.episodes, problem.tasks(split)
        if isinstance(tasks, Sequence) and not (
            episodes and all(isinstance(t, str | int | float) and t in names for t in tasks)
        ):
            given = enumerate(map(problem.check_task, tasks))
            return [pair for pair in given for _ in range(episodes or 1)]
        if episodes and names:
            groups = choose_tasks(names, tasks, split)
            return [
                (names[g], problem.member(rng, g, split)) for g in groups for _ in range(episodes)
            ]
        assert not isinstance(tasks, Sequence)
        drawn = enumerate(problem.draw(rng, tasks or self.settings.tasks, split))
        return [pair for pair in drawn for _ in range(episodes or 1)]

    def evaluate(
        self,
        params: Params,
        report: Callable[[int, int], None],
        *,
        split: str,
        updates: list[int],
        tasks: int | Sequence[Any] | None,
        alpha: float,
        optimizer: str = "sgd",
        episodes: int | None = None,
        physics: str | None = None,
    ) -> pd.DataFrame:
        """The meta-test. Every task starts from `params`.

        With "adam", each task has a fresh Adam. With "carried-adam", as in the authors' code, the
        tasks come one by one, and each inherits the moments that those before it have left.
        """
        chosen, frames = self.test_tasks(split, tasks, episodes), []
        carried = optimizer == "carried-adam"
        at_once = 1 if carried else self.settings.M
        moments = adam_start(per_task(params, 1)) if carried else None
        with self._on(physics) as learner:
            for start in range(0, len(chosen), at_once):
                names, some = map(list, zip(*chosen[start : start + at_once], strict=True))
                if optimizer == "adam":
                    moments = adam_start(per_task(params, len(some)))
                stages = learner._updated(params, some, updates[-1], alpha, moments, split, start)
                for update, (_, sampled) in enumerate(stages):
                    scores = {"task": names, "updates": update} | sampled.scores()
                    frames += [pd.DataFrame(scores)] if update in updates else []
                report(start + len(some), len(chosen))
        by_update = (
            pd.concat(frames)
            .fillna({"success": 0.0})
            .groupby(["task", "updates"], sort=False)
            .mean()
        )
        return by_update.loc[list(dict.fromkeys(name for name, _ in chosen))].reset_index()

    def evaluation_samples(
        self, split: str, updates: int, tasks: int | None, **options: Any
    ) -> int:
        """The budget of `evaluate`."""
        s, groups = self.settings, len(self.problem.tasks(split))
        episodes = options.get("episodes") or s.episodes
        count = (tasks or (groups if episodes and groups else s.tasks)) * (episodes or 1)
        return count * (updates + 1) * s.N * s.horizon

    def adapt(self, params: Params, task: Any, updates: int, alpha: float) -> AdaptedPolicy:
        """Adapt to one task as the meta-test does."""
        tasks = [self.problem.check_task(task)]
        *_, (adapted, _) = self._updated(params, tasks, updates, alpha, None, "adapt")
        return AdaptedPolicy(self.problem, {name: value[0] for name, value in adapted.items()})
