"""How Numba compiles the kernels: at their first call, into a cache that later processes load."""

import hashlib
import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from numba import njit
from numba.core import event
from numba.extending import register_jitable

from nbsrc.kernels import compile_time

Function = TypeVar("Function", bound=Callable[..., Any])

# Under NumPy's error model, division by zero gives infinity and costs no check.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_KERNELS: list[Any] = []


def kernel(function: Function) -> Function:
    """A compiled function for Python to call. It lets other threads run meanwhile."""
    # Numba notices an edit to a function's own file only. It names its cache files after the
    # function, so a digest in that name makes it notice the files that the function draws on.
    function.__qualname__ += "_" + _digest(function.__module__.rpartition(".")[2])
    compiled = njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # Neither the package nor the user's cache folder is writable.
        compiled.enable_caching()
    _KERNELS.append(compiled)
    return compiled


def inlined(function: Function) -> Function:
    """A small part of a kernel, which is compiled into each caller. Python sees it unchanged."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def subroutine(function: Function) -> Function:
    """A large part of a kernel, which is compiled once for all its callers. Python cannot call it.

    It counts no references to arrays, which would take up to a fifth of the time. So neither it nor
    anything that it calls may allocate an array, and it must not return one.
    """
    return njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS)(function)


def allocator(function: Function) -> Function:
    """A subroutine that makes arrays and returns them."""
    return njit(no_cpython_wrapper=True, **_OPTIONS)(function)


@cache
def _digest(module: str) -> str:
    """Of a module in this folder, and of those that it imports from here."""
    source = Path(__file__).with_name(f"{module}.py").read_text(encoding="utf-8")
    imported = re.findall(r"^from nbsrc\.kernels\.(\w+) import", source, re.MULTILINE)
    return hashlib.sha256("".join([source, *map(_digest, imported)]).encode()).hexdigest()[:8]


class _Compiling(event.Listener):
    """Explains the wait, once in a process, and times it. Loading a cache raises no event."""

    began = 0.0

    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"] in _KERNELS:
            if not self.began:
                logging.getLogger("nbsrc").warning(
                    "Compiling the kernels for this processor. It takes up to half a minute, and "
                    "later runs load them from a cache."
                )
            self.began = time.monotonic()

    def on_end(self, ended: event.Event) -> None:
        if ended.data["dispatcher"] in _KERNELS:
            compile_time.seconds += time.monotonic() - self.began


event.register("numba:compile", _Compiling())
