"""This machine's cores: how many, which kind, and a pool of processes on them."""

import os
import platform
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import loky
import psutil

# Read by the numerical libraries when a worker process imports them.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@cache
def cores() -> int:
    """The cores that this process may use, within its container's or job's limits."""
    return loky.cpu_count()


def hardware() -> str:
    """The processor in words, and the GPU if this process has used it."""
    import torch  # Here, so that the processes that only drive a notebook go without it.

    capabilities: Any = getattr(torch.cpu, "get_capabilities", dict)  # New in torch 2.11.
    name = capabilities().get("cpu_name") or platform.processor() or "An unnamed processor"
    gpu = f", with {torch.cuda.get_device_name()}" if torch.cuda.is_initialized() else ""
    return f"{name} ({platform.machine()}), {cores()} core{'s' * (cores() > 1)}{gpu}"


def _end_with(parent: int) -> None:
    """Wait until the parent process has ended. Then end this one, and all that it started."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
    os._exit(1)


def _start_worker(parent: int, setup: Callable[..., None] | None, *arguments: Any) -> None:
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    if setup:
        setup(*arguments)


@contextmanager
def processes(
    workers: int, setup: Callable[..., None] | None = None, *arguments: Any
) -> Iterator[Executor]:
    """Worker processes with one compute thread each. None outlives the block, even after a kill."""
    pool = loky.ProcessPoolExecutor(
        workers,
        initializer=_start_worker,
        initargs=(os.getpid(), setup, *arguments),
        env=ONE_THREAD,
    )
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)
