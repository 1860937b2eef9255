"""This machine's cores: how many, which kind, and a pool of processes on them."""

import platform
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import cache
from typing import Any

import loky

# Read by the numerical libraries when a worker process imports them.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@cache
def cores() -> int:
    """The cores that this process may use, within its container's or job's limits."""
    return loky.cpu_count()


def hardware() -> str:
    """The processor, in words."""
    import torch  # Here, so that the processes that only drive a notebook go without it.

    capabilities = getattr(torch.cpu, "get_capabilities", dict)()  # New in torch 2.11.
    name = capabilities.get("cpu_name") or platform.processor() or "An unnamed processor"
    return f"{name} ({platform.machine()}), {cores()} cores"


@contextmanager
def processes(
    workers: int, setup: Callable[..., None] | None = None, *arguments: Any
) -> Iterator[Executor]:
    """Worker processes with one compute thread each. None outlives the block, however it ends."""
    pool = loky.ProcessPoolExecutor(workers, initializer=setup, initargs=arguments, env=ONE_THREAD)
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)
