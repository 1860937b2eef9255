"""What a run needs of a learner, and the one training iteration that serves every method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nbsrc.determinism import generator, torch_seeded
from nbsrc.methods.adam import adam_start
from nbsrc.methods.batch import Batch
from nbsrc.methods.method import Method
from nbsrc.parameters import BadInput
from nbsrc.problems.problem import Problem
from nbsrc.settings import Settings
from nbsrc.tensors import Params, detached, require_finite

State = dict[str, Any]


class Learner(ABC):
    """Holds what training changes in `state`. Its other methods need `with learner.working()`."""

    problem: Any
    samples_per_iteration: int
    device = "cpu"

    def __init__(self, problem: Problem, method: Method, settings: Settings, seed: int) -> None:
        self.problem, self.method, self.settings, self.seed = problem, method, settings, seed
        self.outer_step = method.outer_step(rl="rl" in problem.traits)
        self.task_names, natural = problem.tasks("train"), problem.frequencies()
        self.uniform = np.full(len(natural), 1 / len(natural))
        self.frequencies = self.uniform if settings.sampling == "uniform" else natural
        self.own_parts = self.runs_users_code = method.has_own_parts

    def _begin(self, trained: Params, fixed: Params) -> None:
        """Make the first state, from the model's tensors: those to train, and the constants."""
        trained = trained | self.method.added_parameters(trained, self.settings)
        self.trained_names = list(trained)
        self._state: State = {
            "parameters": trained | fixed,
            "adam": adam_start(trained),
            "task_weights": torch.tensor(self.uniform),
        }

    @property
    def state(self) -> State:
        """The parameters, the task weights, and whatever the method's parts remember."""
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        self._state = state

    def seeded_adaptation(self, iteration: int) -> AbstractContextManager[None]:
        """The user's adaptation may draw random numbers too. Iteration 0 stands for test time."""
        if self.method.adapts_by_gradient_step:
            return nullcontext()
        return torch_seeded(generator(self.seed, "start", 2, iteration), self.device)

    def test_settings(self, alpha: float) -> Settings:
        """The settings under which a task adapts at test time, where no gradient comes back."""
        return self.settings.replace(alpha=alpha, second_order=False)

    @abstractmethod
    def step(self, iteration: int) -> dict[str, float]:
        """Train for one iteration, and return the history's row."""

    @abstractmethod
    def working(self, workers: int, device: str) -> AbstractContextManager[None]:
        """Hold the threads, simulators or device that the work needs, until the block ends."""

    @abstractmethod
    def evaluate(
        self,
        params: Params,
        report: Callable[[int, int], None],
        *,
        split: str,
        updates: list[int],
        tasks: int | Sequence[Any] | None,
        alpha: float,
    ) -> pd.DataFrame:
        """Each task's score after each of some rising numbers of updates.

        It takes the problem's options too.
        """

    @abstractmethod
    def evaluation_samples(
        self, split: str, updates: int, tasks: int | None, **options: Any
    ) -> int:
        """The steps or examples that `evaluate` uses."""

    @abstractmethod
    def adapt(self, params: Params, task: Any, updates: int, alpha: float) -> Any:
        """A model or a policy for one task."""


class BatchLearner(Learner):
    """A learner that trains batch by batch, by calling its method's parts."""

    def step(self, iteration: int) -> dict[str, float]:
        """Sample a batch, weigh its tasks, take the outer step, and move the task weights.

        Returns the history's row.
        """
        method, settings = self.method, self.settings
        with self.seeded_adaptation(iteration):
            params, batch, rng = self._sample(iteration)
        # The user's code may draw from torch's generator, as dropout does.
        with torch_seeded(rng, self.device) if self.runs_users_code else nullcontext():
            batch.weights = self._checked(method.weigh(batch, settings), batch.tasks, "weigh")
            stepped = self.outer_step(params, batch, settings)
            if update := getattr(method.weigh, "update", None):
                p = self._checked(update(batch, settings), batch.task_weights, "weigh.update")
                batch.memory["task_weights"] = p
            batch.diagnostics = {
                name: float(v) if isinstance(v, Tensor) else v
                for name, v in batch.diagnostics.items()
            }
            row = self._row(batch, stepped := self._checked_parameters(stepped, params))
        batch.memory["parameters"] = batch.memory["parameters"] | stepped
        return row

    def _checked(self, weights: Any, like: Tensor, part: str) -> Tensor:
        if not self.own_parts:
            return weights
        if np.shape(weights) != like.shape:
            raise BadInput(
                f"{part} of {self.method.name} must return {len(like)} weights, "
                f"not {weights!r:.200}."
            )
        return torch.as_tensor(weights).detach().to("cpu", torch.float64).contiguous()

    def _checked_parameters(self, stepped: Any, params: Params) -> Params:
        if not self.own_parts:
            return stepped
        shapes = {k: np.shape(v) for k, v in stepped.items()} if isinstance(stepped, dict) else None
        if shapes != {name: value.shape for name, value in params.items()}:
            raise BadInput(
                f"outer of {self.method.name} must return a dict with the names and shapes of the "
                f"parameters that it is given, not {shapes or stepped!r:.300}."
            )
        require_finite("the parameters", *stepped.values())
        return detached({name: stepped[name].to(value) for name, value in params.items()})

    @abstractmethod
    def _sample(self, iteration: int) -> tuple[Params, Batch, np.random.Generator]:
        """The parameters to train, this iteration's batch, and the stream that drew it."""

    @abstractmethod
    def _row(self, batch: Batch, stepped: Params) -> dict[str, float]:
        """`before`, `after` and the diagnostics. Raises Overflow if the numbers are not finite."""
