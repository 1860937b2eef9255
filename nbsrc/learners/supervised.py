"""Trains and scores any method on a few-shot problem (Collins et al., J)."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from nbsrc.determinism import generator, threads, torch_seeded
from nbsrc.learners.adaptation import AdaptedNetwork, StepGuard, nearest_mean_head
from nbsrc.learners.cuda_graph import CudaGraph
from nbsrc.learners.devices import MEMORY, choose_device, moved_to, repeatable
from nbsrc.learners.episode_batch import Autograd, EpisodeBatch
from nbsrc.learners.learner import BatchLearner, State
from nbsrc.learners.model import FunctionalModel
from nbsrc.learners.normalisation import batch_norms
from nbsrc.learners.packing import packed, unpacked
from nbsrc.learners.probe import check_episodes
from nbsrc.learners.scoring import task_scores
from nbsrc.learners.shortcuts import no_shortcuts
from nbsrc.learners.trial import Habits, Trial
from nbsrc.methods.adam import adam
from nbsrc.methods.batch import Batch
from nbsrc.methods.inner_step import TaskLoss
from nbsrc.methods.method import Method
from nbsrc.problems.metrics import Metric
from nbsrc.problems.networks import ConvNet, is_plain_perceptron
from nbsrc.problems.supervised import Examples, Halves, SupervisedProblem, joined
from nbsrc.problems.table import Table
from nbsrc.settings import Settings
from nbsrc.tensors import Params, detached, per_task, require_finite

if TYPE_CHECKING:
    from nbsrc.learners.compiled import CompiledPerceptron


class SupervisedLearner(BatchLearner):
    """A `Learner` for episodes of labelled examples."""

    problem: SupervisedProblem

    def __init__(
        self,
        problem: SupervisedProblem,
        method: Method,
        settings: Settings,
        seed: int,
        model: nn.Module | None,
    ) -> None:
        super().__init__(problem, method, settings, seed)
        self.own_model, self.adapts = model is not None, method.adapt is not None
        self.own_problem = problem.is_subclassed
        self.runs_users_code |= self.own_model or self.own_problem
        self.samples_per_iteration = settings.M * self._examples(settings.N + settings.queries)
        self.cumulative = self.frequencies.cumsum()  # Draws as rng.choice does, without its checks.
        self.cumulative /= self.cumulative[-1]
        with torch_seeded(generator(seed, "start")), threads(1):
            module = problem.model() if model is None else model
            self.network = FunctionalModel(module, keep_statistics=settings.format1)
            self.habits = self._prepare_network()
            tensors, self.trained_names = self.network.tensors(), self.network.trained
            self._begin(*self.split(tensors))
        # The authors' code learns the scale and shift of batch norm, but does not adapt them.
        holds = type(module) is ConvNet and model is None and not settings.adapt_norm
        norms = batch_norms(module) if holds else {}
        self.unadapted = [name for name in self.trained_names if name.rpartition(".")[0] in norms]
        self._packed: State | None = None

    def _prepare_network(self) -> Habits:
        """Give it the head that the method trains, and try it out if it is the user's."""
        network, problem, s = self.network, self.problem, self.settings
        classes = 0 if self.adapts else problem.training_classes
        # The paper's own network lets queries see one another, which the trial would refuse.
        if not self.own_model and (not self.own_problem or type(network.module) is ConvNet):
            if classes:
                network.widen(problem.outputs, classes)
            return Habits()
        trial = Trial(network, *self._trial_inputs())
        if classes:
            trial.check_shapes(problem.outputs)
            network.widen(problem.outputs, classes)
        # The user's own parts may need second derivatives of only some layers, or of none.
        twice = bool(s.second_order) and self.method.adapts_by_gradient_step
        twice &= self.outer_step is adam and not s.format1
        if not s.format1:  # Such a run is only evaluated, and was never held to these checks.
            trial.check(classes or problem.outputs, twice)
        network.batched = partial(trial.can_be_batched, twice)
        return trial.habits()

    @property
    def state(self) -> State:
        """While the kernel works, this is a copy."""
        live = self._packed
        return unpacked(live, self._state["parameters"]) if live else self._state

    @state.setter
    def state(self, state: State) -> None:
        self._state, self._packed = state, self._packed and packed(state)

    def _examples(self, shots: int) -> int:
        """In a half of an episode that has this many shots: for images, of each class."""
        return shots * (self.settings.ways or 1)

    def _trial_inputs(self) -> tuple[Tensor, Tensor]:
        """The inputs of one episode, to try a user's model on."""
        s, rng = self.settings, generator(self.seed, "start", 0)
        if not self.problem.has_examples:
            x = torch.from_numpy(rng.normal(size=(1, s.N + s.queries, self.problem.input_size)))
            return x[:, : s.N].float(), x[:, s.N :].float()
        halves = self.problem.episodes(rng, "train", np.zeros(1, int), s.N, s.test_queries)
        support, query = self._checked_episodes(halves, 1, self.problem.outputs)
        return support.x, query.x

    def _checked_episodes(self, halves: Halves, count: int, outputs: int) -> Halves:
        """Episodes of the user's own problem are checked, since no kernel checks its bounds."""
        if self.own_problem:
            check_episodes(self.problem, halves, count, outputs)
        return halves

    @contextmanager
    def working(self, workers: int, device: str) -> Iterator[None]:
        """Move the state to `device` for a block. The task weights stay on the CPU."""
        memory = self.problem.episode_memory
        self.device = choose_device(device, self.problem)
        self.kernel, self.graph = self._choose_kernel(), self._choose_graph()
        self.one_by_one = memory > 0 and self.device == "cpu"
        # Small operations gain nothing from threads, and dropout would draw in no fixed order.
        in_order = self.habits.draws_random_numbers or not self.method.adapts_by_gradient_step
        share = self.one_by_one and not in_order
        workers = min(workers, max(1, MEMORY // memory)) if share else 1
        try:
            self._move(self.device)
            # The kernel trains on all parameters as one vector, which only Adam can take.
            self._packed = packed(self._state) if self.kernel and self.outer_step is adam else None
            with (
                no_shortcuts(),  # Held here, so that no pass has to switch them.
                repeatable(self.device, self.network.module),
                threads(workers) as self.parallel_map,
            ):
                yield
        finally:
            self._state, self._packed, self.graph = self.state, None, None
            self._move("cpu")

    def _choose_kernel(self) -> "CompiledPerceptron | None":
        """The kernel, if it is allowed and computes the very parts, model and loss in use."""
        kind, params = type(self.problem), self.state["parameters"]
        serves = (
            self.settings.kernels
            and self.device == "cpu"
            and not self.own_model
            and self.method.adapts_by_gradient_step
            and is_plain_perceptron(self.network.module)
            and all(value.dtype == torch.float32 for value in params.values())
            and (kind.loss, kind.score) == (SupervisedProblem.loss, SupervisedProblem.score)
        )
        if not serves:
            return None
        from nbsrc.learners.compiled import CompiledPerceptron  # Here, since it imports Numba.

        return CompiledPerceptron(self.problem, self.settings, self.adapts, params)

    def _choose_graph(self) -> CudaGraph | None:
        """A graph, where each iteration is known to take the very same operations on a GPU."""
        serves = self.settings.kernels and self.device != "cpu" and not self.runs_users_code
        return CudaGraph(self.device) if serves and type(self.network.module) is ConvNet else None

    def _move(self, device: str) -> None:
        self._state |= moved_to(
            device, {k: v for k, v in self._state.items() if k != "task_weights"}
        )

    def _groups(self, support: Examples, query: Examples) -> list[tuple[slice, Examples, Examples]]:
        """The episodes that pass through the model together, and their places in the batch."""
        count = len(support.x)
        size = 1 if self.one_by_one else count

        def part(half: Examples, at: slice) -> Examples:
            return Examples(half.x[at].to(self.device), half.y[at].to(self.device))

        places = [slice(start, start + size) for start in range(0, count, size)]
        return [(at, part(support, at), part(query, at)) for at in places]

    def split(self, params: Params) -> tuple[Params, Params]:
        """The tensors that are trained, and the constants."""
        trained = {name: params[name] for name in self.trained_names}
        return trained, {name: value for name, value in params.items() if name not in trained}

    def _draw(self, iteration: int) -> tuple[np.ndarray, Halves, np.random.Generator]:
        """M training tasks, an episode of each, and the stream that drew them."""
        s, rng = self.settings, generator(self.seed, "step", iteration)
        tasks = self.cumulative.searchsorted(rng.random(s.M), side="right")
        halves = self.problem.training_episodes(rng, tasks, s.N, s.queries, self.adapts)
        classes = 0 if self.adapts else self.problem.training_classes
        return tasks, self._checked_episodes(halves, s.M, classes or self.problem.outputs), rng

    def _sample(self, iteration: int) -> tuple[Params, Batch, np.random.Generator]:
        if self.kernel and self._packed:
            tasks, arrays, rng = self.kernel.batch(iteration, self._draw)
            params, differentiate = (
                self._packed["parameters"],
                partial(self.kernel.meta_gradient, arrays),
            )
            return params, EpisodeBatch(iteration, tasks, self._packed, params, differentiate), rng
        tasks, halves, rng = self._draw(iteration)
        params, fixed = self.split(self._state["parameters"])
        self.network.set_training(True)
        if self.habits.updates_buffers:
            self._update_buffers(joined(halves).x, iteration)
        plain = Autograd(self, fixed, self._groups(*halves))
        return (
            params,
            EpisodeBatch(iteration, tasks, self._state, params, plain, plain.adapted),
            rng,
        )

    def _update_buffers(self, x: Tensor, iteration: int) -> None:
        """Once an iteration, as in plain PyTorch. All other passes work on copies of them."""
        params = self._state["parameters"]
        x = x[0] if self.problem.episode_memory else x.flatten(0, 1)  # All episodes, if they fit.
        with torch_seeded(generator(self.seed, "step", iteration, 1), self.device):
            buffers = self.network.buffers_after(params, x.to(self.device), iteration)
        self._state["parameters"] = params | buffers

    def inner_loop(self, loss: TaskLoss, w: Params, settings: Settings, steps: int = 1) -> Params:
        """Each task's parameters after some of the method's inner steps."""
        held = {name: w[name] for name in self.unadapted}
        free = {name: value for name, value in w.items() if name not in held}
        return w | self.method.adapted(lambda u: loss(u | held), free, settings, steps)

    def _row(self, batch: Batch, stepped: Params) -> dict[str, float]:
        assert isinstance(batch, EpisodeBatch)
        losses, scores = batch.outcome()
        return {
            "before": scores[0],
            "after": scores[-1],
            "loss": float(losses.mean()),
            "largest_weight": float(batch.memory["task_weights"].max()),
        } | batch.diagnostics

    def _updated(
        self,
        params: Params,
        support: Examples,
        updates: int,
        alpha: float,
        guard: bool,
        head: str | None,
    ) -> Iterator[tuple[Params, Params]]:
        """Each episode's parameters, and the constants, after 0, 1, …, `updates` updates."""
        trained, fixed = self.split(params)
        for name in self.network.head:  # A fresh head of zeros, for the episode's own classes.
            trained[name] = torch.zeros_like(trained[name][: self.problem.outputs])
        w, settings = per_task(trained, len(support.x)), self.test_settings(alpha)

        def loss(u: Params) -> Tensor:
            return self.problem.loss(self.network(u, fixed, support.x), support.y)

        yield w, fixed
        shortened = StepGuard(loss, w) if guard and updates else None
        for _ in range(updates):
            if head:
                w = w | nearest_mean_head(self.network, w, fixed, support, self.problem.outputs)
            else:
                stepped = detached(self.inner_loop(loss, w, settings))
                w = shortened(w, stepped) if shortened else stepped
            yield w, fixed

    def evaluate(
        self,
        params: Params,
        report: Callable[[int, int], None],
        *,
        updates: list[int],
        alpha: float,
        guard: bool = False,
        head: str | None = None,
        metric: Metric | None = None,
        **which: Any,
    ) -> pd.DataFrame:
        """Each task's mean score over equally many episodes, which depend on the seed alone."""
        params, problem = moved_to(self.device, params), self.problem
        measure = partial(metric.score, problem) if metric else problem.score
        self.network.set_training(False)

        def plain_scores(support: Examples, query: Examples) -> Tensor:
            stages = enumerate(self._updated(params, support, updates[-1], alpha, guard, head))
            outputs = (self.network(*at, query.x, support.x) for k, at in stages if k in updates)
            return torch.stack([measure(each.detach(), query.y) for each in outputs])

        def score(halves: Halves) -> Tensor:
            if self.kernel:
                return self.kernel.adapted_scores(params, halves, updates, alpha, guard, metric)
            return torch.cat([plain_scores(*group[1:]) for group in self._groups(*halves)], dim=1)

        # Only a table's tasks are known to have one shape, and so to fit in one batch.
        at_once = self.settings.M if type(problem) is Table else 1
        which |= {"updates": updates, "metric": metric, "parallel_map": self.parallel_map}
        return task_scores(self, score, report, at_once=at_once, **which)

    def evaluation_samples(
        self, split: str, updates: int, tasks: int | None, **options: Any
    ) -> int:
        """The examples that pass through the model in `evaluate`."""
        s, tasks = self.settings, tasks or len(self.problem.tasks(split))
        shots = updates * s.N + (updates + 1) * s.test_queries
        return tasks * (options.get("episodes") or s.episodes) * self._examples(shots)

    def adapt(
        self,
        params: Params,
        task: Any,
        updates: int,
        alpha: float,
        guard: bool = False,
        head: str | None = None,
    ) -> AdaptedNetwork:
        """Adapt to one task's examples."""
        problem = self.problem.labelled(task)
        support = problem.support(task)
        self.network.set_training(False)
        *_, (w, fixed) = self._updated(params, support, updates, alpha, guard, head)
        require_finite("the adapted model", *w.values())
        adapted = fixed | {name: value[0] for name, value in w.items()}
        return AdaptedNetwork(problem, self.network.inductive(), adapted, support.x)
