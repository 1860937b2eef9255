"""Why a seed gives the same numbers after a resume, and with any number of workers."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

Mapper = Callable[..., Iterator[Any]]
"""Like `map`: the results come in the order of the inputs, so their sum has one order too."""

_PURPOSES = ("start", "step", "train", "validation", "test", "adapt")
_GLOBAL_GENERATOR = threading.RLock()  # Runs may share a process, as in a Dask worker.


def generator(seed: int, purpose: str, *at: int) -> np.random.Generator:
    """The random stream of one purpose (or a split's evaluation) at one place, such as iteration 7.

    Each stream follows from its name alone, so no generator's state needs to be saved.
    """
    key = (_PURPOSES.index(purpose), *at)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


@contextmanager
def torch_seeded(rng: np.random.Generator, device: str = "cpu") -> Iterator[None]:
    """Seed torch's global generator from `rng` for a block, as layers and dropout draw from it.

    Only work on a GPU touches that GPU's generator, since to read it starts CUDA.
    """
    cards = [torch.cuda.current_device()] if device == "cuda" else []
    with _GLOBAL_GENERATOR, torch.random.fork_rng(cards, device_type="cuda"):
        seed = int(rng.integers(2**63))
        torch.default_generator.manual_seed(seed)
        if cards:
            torch.cuda.manual_seed(seed)
        yield


@contextmanager
def threads(workers: int) -> Iterator[Mapper]:
    """Keep each torch operation on one thread, and give a `map` that spreads whole tasks."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,))

    def parallel_map(work: Callable[[Any], Any], items: list[Any]) -> Iterator[Any]:
        return pool.map(work, items) if min(workers, len(items)) > 1 else map(work, items)

    try:
        yield parallel_map
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)
