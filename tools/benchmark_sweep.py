"""How much faster two workers finish a sweep of equal jobs than one, start-up included.

Usage: python tools/benchmark_sweep.py. The two sides alternate, so that noise meets both.
"""

import statistics
import tempfile
import time

import nbsrc
from nbsrc.machine import hardware

GRID = {
    "problem": "HopperRandParams",
    "method": "drs-ppo",
    "seed": [1, 2, 3, 4],
    "M": 10,
    "N": 5,
    "iterations": 10,
    "evaluate": {"at": "last"},
}


def seconds(workers: int) -> float:
    """The time of the whole sweep, from nothing."""
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        nbsrc.sweep(GRID, workers=workers, out=out, progress=False)
        return time.perf_counter() - began


if __name__ == "__main__":
    pairs = [(seconds(1), seconds(2)) for _ in range(3)]
    ratios = sorted(one / two for one, two in pairs)
    print(f"{hardware()}: one worker takes {statistics.median(one for one, _ in pairs):.0f} s.")
    print(f"Two are {ratios[1]:.2f} times as fast (from {ratios[0]:.2f} to {ratios[2]:.2f}).")
