"""One meta-training iteration and the meta-test of Gao & Sener's A.1, for any of the methods."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from nbsrc.meta.adam import adam_start, adam_step
from nbsrc.meta.determinism import generator, threads
from nbsrc.meta.inner import Params, moved, per_task, require_finite
from nbsrc.meta.methods import Method
from nbsrc.parameters import BadInput
from nbsrc.rl.advantages import Batch, batches
from nbsrc.rl.family import Family, finite_array
from nbsrc.rl.objectives import InnerStep, Piece, log_likelihood, policy_gradient, surrogate
from nbsrc.rl.outer import ppo, trpo
from nbsrc.rl.policy import initial_policy, network, sample_actions
from nbsrc.rl.sampler import Episodes, sample
from nbsrc.rl.settings import Settings

STEPS_IN_CACHE = 4096  # Gradients are taken on pieces of tasks that hold about this many steps.
TARGET_KL = 0.01  # An adaptive penalty holds ProMP's K near this.


@dataclass(frozen=True)
class AdaptedPolicy:
    """A policy for one task."""

    family: Family
    parameters: Params

    def act(self, observation: Any, rng: np.random.Generator | None = None) -> np.ndarray:
        """The environment's control: the policy's mean, or with `rng` a draw, as in training."""
        size = self.family.observation_size
        seen = finite_array(observation, (size,), f"An observation is {size} numbers")
        params, batch = per_task(self.parameters, 1), torch.from_numpy(seen).float()[None, None]
        action = network(params, batch) if rng is None else sample_actions(params, batch, rng)
        return self.family.control(action[0, 0].numpy())


class PolicyLearner:
    """Holds what training changes in `state`. Its other methods need `with learner.working()`."""

    VERSION = 1  # Raise it whenever a change here or below alters a run's numbers.
    task_names: Sequence[Any] = ()

    def __init__(self, family: Family, method: Method, settings: Settings, seed: int) -> None:
        self.problem, self.method, self.settings, self.seed = family, method, settings, seed
        self.samples_per_iteration = (
            settings.M * settings.N * settings.horizon * (1 + method.adapts)
        )
        params = initial_policy(family, generator(seed, "start"))
        self.state: dict[str, Any] = {
            "parameters": params,
            "adam": adam_start(params),
            "kl_penalty": settings.kl_penalty,
        }

    @contextmanager
    def working(self, workers: int, device: str) -> Iterator[None]:
        if device == "cuda":
            raise BadInput("device must be auto or cpu in RL, whose simulators run on the CPU.")
        with threads(workers) as self.spread, self.problem.simulators(workers) as self.simulators:
            yield

    def _sample(self, params: Params, rng: np.random.Generator, until: str) -> Episodes:
        s = self.settings
        return sample(self.problem, self.simulators, params, s.N, s.horizon, rng, until)

    def _batches(self, episodes: Episodes, params: Params) -> list[Batch]:
        size = max(1, STEPS_IN_CACHE // (self.settings.N * self.settings.horizon))
        return batches(episodes, params, size)

    def _slopes(self, sampled: list[Batch]) -> Params:
        parts = list(self.spread(policy_gradient, sampled))
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def step(self, iteration: int) -> dict[str, float]:
        """Sample a batch of tasks, for MAML before and after the inner step, and improve θ."""
        s, rng = self.settings, generator(self.seed, "step", iteration)
        self.simulators.assign(self.problem.draw(rng, s.M, "train"), s.N)
        theta = per_task(self.state["parameters"], s.M)
        before = after = self._sample(theta, rng, "batch")
        simulated, first = before.rewards.size, self._batches(before, theta)
        if self.method.adapts:
            objective = surrogate if self.method.outer == "ppo" else log_likelihood
            inner = [InnerStep(objective, batch, s.alpha, s.second_order) for batch in first]
            theta = moved(theta, self._slopes(first), s.alpha)
            after = self._sample(theta, rng, "batch")
            simulated += after.rewards.size
            pieces = [
                Piece(step, batch, torch.full((len(batch.counted),), 1 / s.M))
                for step, batch in zip(inner, self._batches(after, theta), strict=True)
            ]
        else:  # Joint training pools all steps, so a task counts by its number of them.
            steps = before.finished.sum()
            pieces = [Piece(None, batch, batch.counted.sum(1) / steps) for batch in first]
        scores = {"before": before.scores.mean(), "after": after.scores.mean()}
        return scores | self._improve(pieces) | {"simulated": simulated}

    def _improve(self, pieces: list[Piece]) -> dict[str, float]:
        s, state = self.settings, self.state
        params, eta = state["parameters"], state["kl_penalty"]
        if self.method.outer == "trpo":
            params, diagnostics = trpo(params, pieces, self.spread, s.max_kl)
        else:
            params, diagnostics = ppo(
                params, pieces, self.spread, state["adam"], s.lr, s.epochs, eta
            )
        if eta is not None:
            drift = float(sum(piece.drift(params) for piece in pieces))
            diagnostics |= {"inner_kl": drift, "kl_penalty": eta}
            if s.adaptive_kl and not TARGET_KL / 1.5 <= drift <= TARGET_KL * 1.5:
                state["kl_penalty"] = eta * 2 if drift > TARGET_KL else eta / 2
        noise = params["log_std"].exp().mean()
        require_finite("the policy", noise, *params.values())
        state["parameters"] = params
        return diagnostics | {"action_std": float(noise)}

    def _updated(
        self, params: Params, alpha: float, optimizer: str, updates: int, *stream: Any
    ) -> Iterator[tuple[Params, Episodes]]:
        """The assigned tasks' policies and episodes after 0, 1, …, `updates` updates."""
        moments = adam_start(params)
        for update in range(updates + 1):
            rng = generator(self.seed, *stream, update)
            episodes = self._sample(params, rng, "task" if update < updates else "score")
            yield params, episodes
            if update < updates and alpha:
                slopes = self._slopes(self._batches(episodes, params))
                if optimizer == "adam":
                    params = adam_step(params, {k: -v for k, v in slopes.items()}, moments, alpha)
                else:
                    params = moved(params, slopes, alpha)

    def evaluate(
        self,
        params: Params,
        report: Callable[[int, int], None],
        *,
        split: str,
        updates: int,
        tasks: int | Sequence[Any] | None,
        alpha: float,
        optimizer: str = "sgd",
    ) -> pd.DataFrame:
        """The meta-test. Every task starts from `params`, and with its own fresh Adam if asked."""
        s, rows = self.settings, []
        if isinstance(tasks, Sequence):
            chosen = [self.problem.check_task(task) for task in tasks]
        else:
            chosen = self.problem.draw(generator(self.seed, split), tasks or s.tasks, split)
        for start in range(0, len(chosen), s.M):
            some = chosen[start : start + s.M]
            self.simulators.assign(some, s.N)
            stages = self._updated(
                per_task(params, len(some)), alpha, optimizer, updates, split, start
            )
            for update, (_, episodes) in enumerate(stages):
                rows += [(start + i, update, score) for i, score in enumerate(episodes.scores)]
            report(start + len(some), len(chosen))
        return pd.DataFrame(sorted(rows), columns=["task", "updates", "score"])

    def evaluation_samples(self, updates: int, tasks: int | None, **_: Any) -> int:
        """The budget of `evaluate`."""
        s = self.settings
        return (tasks or s.tasks) * (updates + 1) * s.N * s.horizon

    def adapt(self, params: Params, task: Any, updates: int, alpha: float) -> AdaptedPolicy:
        """Adapt to one task as the meta-test does."""
        self.simulators.assign([self.problem.check_task(task)], self.settings.N)
        *_, (adapted, _) = self._updated(per_task(params, 1), alpha, "sgd", updates, "adapt")
        return AdaptedPolicy(self.problem, {name: value[0] for name, value in adapted.items()})
