"""The time and memory of the default `compare`: `python -m benchmarks.compare_time ROWS TASKS`.

The table has five quantities and one category. Its tasks differ in size, so the twins enter too.
"""

import resource
import sys
import tempfile
import time

import numpy as np
import pandas as pd

import nbsrc


def main(rows: int, tasks: int) -> None:
    rng = np.random.default_rng(0)
    site, x = rng.integers(tasks, size=rows), rng.normal(size=(rows, 5))
    height, phase = rng.uniform(0.5, 2, (2, tasks))
    y = height[site] * np.sin(x[:, 0] + phase[site]) + x[:, 1] + rng.normal(0, 0.3, rows)
    frame = pd.DataFrame(x).assign(kind=rng.choice(list("abcd"), rows), site=site, y=y)
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        result = nbsrc.compare(nbsrc.Table(frame, task="site", target="y"), out=out)
        seconds = time.perf_counter() - began
    users = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    megabytes = max(resource.getrusage(who).ru_maxrss for who in users) / 1000
    print(f"{seconds:.0f} s, and {megabytes:.0f} MB in the largest process. {result.verdict}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
