"""Joint training, MAML and their task-robust twins on a few-shot problem (Collins et al., J)."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from nbsrc.meta import minimax
from nbsrc.meta.adam import adam_start, adam_step
from nbsrc.meta.determinism import generator, threads, torch_seeded
from nbsrc.meta.inner import Params, adapt, detached, per_task, require_finite, summed
from nbsrc.meta.methods import Method
from nbsrc.meta.problem import choose_tasks
from nbsrc.supervised.devices import MEMORY, choose_device, moved_to, repeatable
from nbsrc.supervised.network import Network
from nbsrc.supervised.perceptron import Perceptron
from nbsrc.supervised.probe import check_model, draws_random_numbers
from nbsrc.supervised.problem import Examples, Problem
from nbsrc.supervised.settings import Settings


@dataclass(frozen=True)
class AdaptedModel:
    """A model for one task."""

    problem: Problem
    network: Network
    parameters: Params
    support: Tensor

    def predict(self, x: Any) -> np.ndarray:
        """Predictions for new inputs."""
        self.network.set_training(False)
        inputs = self.problem.inputs(x)[None]
        outputs = self.network(per_task(self.parameters, 1), {}, inputs, self.support)
        return self.problem.predictions(outputs[0], x)


class FewShotLearner:
    """Holds what training changes in `state`. Its other methods need `with learner.working()`."""

    VERSION = 1  # Raise it whenever a change here or below alters a run's numbers.

    def __init__(
        self,
        problem: Problem,
        method: Method,
        settings: Settings,
        seed: int,
        model: nn.Module | None,
    ) -> None:
        self.problem, self.method, self.settings, self.seed = problem, method, settings, seed
        self.own_model = model is not None
        self.task_names = problem.tasks("train")
        self.samples_per_iteration = settings.M * settings.examples(settings.N + settings.queries)
        n = len(self.task_names)
        self.frequencies = (
            problem.frequencies() if settings.sampling == "natural" else np.full(n, 1 / n)
        )
        with torch_seeded(generator(seed, "start")):
            self.network = Network(problem.model() if model is None else model)
            sample = None if model is None else self._sample()
            if sample:
                check_model(self.network, *sample, problem.outputs)
            if problem.training_classes and not method.adapts:
                self.network.widen(problem.outputs, problem.training_classes)
                if sample:
                    check_model(self.network, *sample, problem.training_classes)
            self.random = bool(sample and draws_random_numbers(self.network, sample[0]))
        params = self.network.tensors()
        self.state: dict[str, Any] = {
            "parameters": params,
            "adam": adam_start(self.split(params)[0]),
            "task_weights": torch.full((n,), 1 / n, dtype=torch.float64),
        }

    def _sample(self) -> tuple[Tensor, Tensor]:
        """The inputs of one episode, to try a user's model on."""
        s, rng = self.settings, generator(self.seed, "start", 0)
        support, query = self.problem.episodes(rng, "train", np.zeros(1, int), s.N, s.test_queries)
        return support.x, query.x

    @contextmanager
    def working(self, workers: int, device: str) -> Iterator[None]:
        """Move the state to `device` for a block. The task weights stay on the CPU."""
        memory = self.problem.episode_memory
        self.device = choose_device(device, worth_it=memory > 0)
        self.one_by_one = memory > 0 and self.device == "cpu"
        # Small operations gain nothing from threads, and dropout would draw in no fixed order.
        share = self.one_by_one and not self.random
        workers = min(workers, max(1, MEMORY // memory)) if share else 1
        try:
            self._move(self.device)
            # The choice of attention is global, so it must not change while threads work.
            with (
                sdpa_kernel(SDPBackend.MATH),
                repeatable(self.device),
                threads(workers) as self.spread,
            ):
                yield
        finally:
            self._move("cpu")

    def _move(self, device: str) -> None:
        self.state.update({k: moved_to(device, self.state[k]) for k in ("parameters", "adam")})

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
        trained = {name: params[name] for name in self.network.trained}
        return trained, {name: value for name, value in params.items() if name not in trained}

    def episode_losses(
        self, w: Params, fixed: Params, support: Examples, query: Examples
    ) -> tuple[Tensor, list[Tensor]]:
        """Each episode's ℓ(w), and the scores of every forward pass on the way.

        MAML: ℓ(w) = f_query(w − α∇f_support(w)). Joint training: ℓ(w) = f(w) on both halves.
        """
        s, scores = self.settings, []

        def f(params: Params, examples: Examples, context: Tensor | None = None) -> Tensor:
            outputs = self.network(params, fixed, examples.x, context)
            scores.append(self.problem.score(outputs.detach(), examples.y))
            return self.problem.loss(outputs, examples.y)

        w = per_task(w, len(support.x))
        if self.method.adapts:
            w = adapt(
                lambda u: f(u, support),
                w,
                s.alpha,
                steps=s.inner_steps,
                second_order=s.second_order,
            )
            return f(w, query, support.x), scores
        both = Examples(*(torch.cat(halves, dim=1) for halves in zip(support, query, strict=True)))
        return f(w, both), scores

    def _autograd(
        self, w: Params, fixed: Params, halves: tuple[Examples, Examples], weights: Tensor
    ) -> tuple[Tensor, Params, list[Tensor]]:
        """The losses, their weighted gradient and the scores, for any model.

        Each group has a backward pass of its own, which frees its memory.
        """

        def work(group: tuple[slice, Examples, Examples]) -> tuple[Tensor, Params, list[Tensor]]:
            seen: list[Tensor] = []

            def losses(w: Params) -> Tensor:
                values, seen[:] = self.episode_losses(w, fixed, *group[1:])
                return values

            return *minimax.autograd_oracle(losses)(w, weights[group[0]]), seen

        self.network.set_training(True)
        values, slopes, seen = zip(*self.spread(work, self._groups(*halves)), strict=True)
        return torch.cat(values), summed(slopes), list(map(torch.cat, zip(*seen, strict=True)))

    def _by_hand(
        self, w: Params, fixed: Params, halves: tuple[Examples, Examples], weights: Tensor
    ) -> tuple[Tensor, Params, list[Tensor]]:
        """The same for the built-in regression models and one MAML step, in half the time."""
        model, [(_, support, query)] = self.network.module, self._groups(*halves)
        assert isinstance(model, Perceptron)
        slopes, (before, after) = model.meta_gradient(
            w, support, query, self.settings.alpha, weights
        )
        scores = [self.problem.score(before, support.y), self.problem.score(after, query.y)]
        return self.problem.loss(after, query.y), slopes, scores

    def step(self, iteration: int) -> dict[str, float]:
        """One step of Algorithm 1, with Adam for w. A plain method leaves p uniform."""
        s, state, rng = self.settings, self.state, generator(self.seed, "step", iteration)
        tasks = rng.choice(len(self.frequencies), s.M, p=self.frequencies)
        halves = self.problem.training_episodes(rng, tasks, s.N, s.queries, self.method.adapts)
        (w, fixed), p = self.split(state["parameters"]), state["task_weights"]
        by_hand = s.second_order and s.inner_steps == 1
        by_hand = by_hand and not (self.own_model or self.problem.classifies)
        scores: list[Tensor] = []

        def oracle(w: Params, weights: Tensor) -> tuple[Tensor, Params]:
            differentiate = self._by_hand if by_hand else self._autograd
            losses, slopes, scores[:] = differentiate(w, fixed, halves, weights)
            return losses, slopes

        def descend(w: Params, g_w: Params) -> Params:
            slopes, lr = s.descent(g_w, iteration)
            return adam_step(w, slopes, state["adam"], lr)

        with torch_seeded(rng) if self.own_model else nullcontext():  # It may have dropout.
            g = minimax.estimates(oracle, w, p, torch.from_numpy(tasks))
        require_finite("the loss or its gradient", g.losses, *g.g_w.values())
        w, p = minimax.step(w, p, g._replace(g_p=s.ascent(g.g_p, p)), descend, s.eta_p)
        state.update(parameters=state["parameters"] | w, task_weights=p)
        return {
            "before": float(scores[0].mean()),
            "after": float(scores[-1].mean()),
            "loss": float(g.losses.mean()),
            "largest_weight": float(p.max()),
        }

    def _updated(
        self, params: Params, support: Examples, updates: int, alpha: float
    ) -> Iterator[tuple[Params, Params]]:
        """Each episode's parameters, and the constants, after 0, 1, …, `updates` updates."""
        trained, fixed = self.split(params)
        for name in self.network.head:  # A fresh head of zeros, for the episode's own classes.
            trained[name] = torch.zeros_like(trained[name][: self.problem.outputs])
        w = per_task(trained, len(support.x))

        def loss(u: Params) -> Tensor:
            return self.problem.loss(self.network(u, fixed, support.x), support.y)

        yield w, fixed
        for _ in range(updates):
            w = detached(adapt(loss, w, alpha, second_order=False))
            yield w, fixed

    def evaluate(
        self,
        params: Params,
        report: Callable[[int, int], None],
        *,
        split: str,
        updates: int,
        tasks: int | Sequence[Any] | None,
        alpha: float,
        episodes: int | None = None,
    ) -> pd.DataFrame:
        """Each task's mean score over equally many episodes, which depend on the seed alone."""
        s, names, rows = self.settings, self.problem.tasks(split), []
        chosen, episodes = choose_tasks(names, tasks, split), episodes or s.episodes
        params = moved_to(self.device, params)
        self.network.set_training(False)

        def summed_scores(task: int) -> Tensor:
            rng = generator(self.seed, split, task)
            totals = torch.zeros(updates + 1, dtype=torch.float64, device=self.device)
            for start in range(0, episodes, s.M):
                repeated = np.full(min(s.M, episodes - start), task)
                halves = self.problem.episodes(rng, split, repeated, s.N, s.test_queries)
                for _, support, query in self._groups(*halves):
                    for k, (w, fixed) in enumerate(self._updated(params, support, updates, alpha)):
                        outputs = self.network(w, fixed, query.x, support.x)
                        totals[k] += self.problem.score(outputs, query.y).sum()
            return totals

        results = zip(chosen, self.spread(summed_scores, chosen), strict=True)
        for done, (task, totals) in enumerate(results, 1):
            rows += [(names[task], k, total / episodes) for k, total in enumerate(totals.tolist())]
            report(done, len(chosen))
        return pd.DataFrame(rows, columns=["task", "updates", "score"])

    def evaluation_samples(
        self, split: str, updates: int, tasks: int | None, episodes: int | None = None, **_: Any
    ) -> int:
        """The examples that pass through the model in `evaluate`."""
        s, tasks = self.settings, tasks or len(self.problem.tasks(split))
        shots = updates * s.N + (updates + 1) * s.test_queries
        return tasks * (episodes or s.episodes) * s.examples(shots)

    def adapt(self, params: Params, examples: Any, updates: int, alpha: float) -> AdaptedModel:
        """Adapt to one task's examples."""
        problem = self.problem.labelled(examples)
        support = problem.support(examples)
        self.network.set_training(False)
        *_, (w, fixed) = self._updated(params, support, updates, alpha)
        require_finite("the adapted model", *w.values())
        adapted = fixed | {name: value[0] for name, value in w.items()}
        return AdaptedModel(problem, self.network.inductive(), adapted, support.x)
