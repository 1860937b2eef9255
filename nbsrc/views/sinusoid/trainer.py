"""The core's own trainer, against which notebook J.1 checks its loop and times the methods."""

from typing import Any

import numpy as np

from nbsrc.determinism import generator
from nbsrc.learners.learner import Learner, State
from nbsrc.runs.recipe import resolve


def learner(method: str, seed: int, **settings: Any) -> Learner:
    """The core's trainer, at the paper's settings apart from those given."""
    return resolve("sinusoid", method, "paper", seed, **settings).learner()


def state_after(iterations: int, method: str, seed: int, **settings: Any) -> State:
    """That trainer's `parameters` and `task_weights` after its first iterations."""
    trainer = learner(method, seed, **settings)
    with trainer.working(workers=1, device="cpu"):
        for iteration in range(1, iterations + 1):
            trainer.step(iteration)
    return trainer.state


def random_numbers(seed: int, iteration: int) -> np.random.Generator:
    """The stream from which the core draws one iteration's batch."""
    return generator(seed, "step", iteration)
