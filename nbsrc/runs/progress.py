"""Progress bars, and the estimate that long work prints as it starts."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import ceil

from tqdm.auto import tqdm

from nbsrc.kernels import compile_time

Report = Callable[[int, int], None]
"""Called with the units done and their total. It may raise to stop the work."""

LONG = 600  # Seconds.


def duration(seconds: float) -> str:
    """A length of time, roughly."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def _clock() -> float:
    """It stands still while kernels compile, which says nothing about the work that is left."""
    return time.monotonic() - compile_time.seconds


@contextmanager
def reporter(
    progress: bool | Report, title: str, start: int = 0, at_once: int = 1
) -> Iterator[Report]:
    """A bar if `progress` is true, silence if it is false, or else the caller's own function.

    `start` units were done before, and `at_once` of them run side by side.
    """
    if callable(progress) or not progress:
        yield progress or (lambda done, total: None)
        return
    began, estimated = _clock(), False
    with tqdm(desc=title, initial=start, leave=False, delay=1) as bar:

        def report(done: int, total: int) -> None:
            nonlocal estimated
            bar.total = total
            bar.update(done - bar.n)
            if not estimated and (elapsed := _clock() - began) > 3:
                ended, rounds = (ceil((units - start) / at_once) for units in (done, total))
                estimated, left = True, elapsed / ended * (rounds - ended)
                if left > LONG:
                    tqdm.write(f"{title} will take about {duration(left)}.", sys.stderr)

        yield report
