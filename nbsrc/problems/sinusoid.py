"""Collins et al.'s sinusoid regression (J.1), where 5 of the 100 training tasks are hard.

An episode is y = A·sin(x − b) with x ~ U[−5, 5] and b ~ U[0, π]. A task is an interval of
amplitudes, 0.01 wide, and is named by its midpoint.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from nbsrc.problems.networks import Perceptron
from nbsrc.problems.problem import rate_for_length
from nbsrc.problems.supervised import Examples, SupervisedProblem

TEST = np.arange(105, 5000, 10) / 1000  # 490 intervals that tile [0.1, 5].
TRAIN = np.concatenate([TEST[:95], TEST[-5:]])  # [0.1, 1.05] and [4.95, 5].

PAPERS_RATES = {"alpha": 1e-3, "lr": 1e-3}
PRESETS: dict[str, dict[str, Any]] = {
    "smoke": {"iterations": 20, "checkpoints": 3, "episodes": 1, "test_queries": 20}
    | {"M": 25, "N": 5}
    | PAPERS_RATES,
    # At the paper's rates the network takes tens of thousands of iterations to begin adapting.
    # A still larger lr leaves many seeds with a network that never does.
    "quick": {"iterations": 5000, "checkpoints": 11, "episodes": 10, "test_queries": 100}
    | {"alpha": 1e-2, "lr": 3e-3},
    "study": {"iterations": 70_000, "checkpoints": 15, "test_queries": 1000} | PAPERS_RATES,
    "paper": {"checkpoints": 71},
}


class Sinusoid(SupervisedProblem):
    """Validation uses fresh episodes of the training tasks."""

    name = "sinusoid"
    presets = PRESETS

    def defaults(
        self, preset: str, given: Mapping[str, Any], method: frozenset[str]
    ) -> dict[str, Any]:
        settings = super().defaults(preset, given, method)
        N = given.get("N", settings["N"])
        # The paper gives 1e-4 for 5 shots and 2e-4 for 10. In a smoke run the weights need a
        # larger rate to move at all. A quick run stalls less often if they move slowly.
        eta_p = (2e-4 if N >= 10 else 1e-4) / {"smoke": 0.5, "quick": 10}.get(preset, 1)
        if preset in ("smoke", "quick"):  # The other two keep all of the paper's rates.
            eta_p = rate_for_length(eta_p, settings, given)
        return settings | {"queries": N, "eta_p": eta_p}

    def tasks(self, split: str) -> Sequence[float]:
        return (TEST if split == "test" else TRAIN).tolist()

    def episodes(
        self, rng: np.random.Generator, split: str, tasks: np.ndarray, N: int, queries: int
    ) -> tuple[Examples, Examples]:
        amplitude = (TEST if split == "test" else TRAIN)[tasks] + rng.uniform(
            -0.005, 0.005, len(tasks)
        )
        phase = rng.uniform(0, np.pi, len(tasks))
        x = rng.uniform(-5, 5, (len(tasks), N + queries, 1))
        y = amplitude[:, None, None] * np.sin(x - phase[:, None, None])
        support, query = (
            Examples(*(torch.from_numpy(v[:, half].astype(np.float32)) for v in (x, y)))
            for half in (slice(N), slice(N, None))
        )
        return support, query

    def model(self) -> nn.Module:
        network = Perceptron(1, 40, 1)
        for layer in (layer for layer in network if isinstance(layer, nn.Linear)):
            nn.init.trunc_normal_(layer.weight, std=0.01, a=-0.02, b=0.02)
            nn.init.zeros_(layer.bias)
        return network
