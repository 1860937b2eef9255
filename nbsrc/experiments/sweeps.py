"""`sweep`: a grid of runs and their meta-tests, as one tidy table."""

import json
import sys
import time
from contextvars import copy_context
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from nbsrc.code_digest import code_digest
from nbsrc.experiments import cluster, pools
from nbsrc.experiments.cost import estimate
from nbsrc.experiments.jobs import WATCH
from nbsrc.experiments.pipeline import Pipeline
from nbsrc.experiments.plan import Plan, Source, expand, read
from nbsrc.experiments.table import tidy_table
from nbsrc.experiments.table_file import check_table_path, owner, write_table
from nbsrc.learners.devices import default_processes
from nbsrc.methods.method import Method
from nbsrc.parameters import BadInput, check, check_rule
from nbsrc.problems.problem import Problem
from nbsrc.rules import real
from nbsrc.runs.progress import LONG, Report, duration
from nbsrc.runs.recipe import fingerprint

HEAD_START = 2  # Seconds. A worker process takes about twice as long to start.


def _described(value: Any) -> Any:
    """What stands in a sweep's provenance for a value that JSON cannot hold."""
    if isinstance(value, range):
        return list(value)
    if isinstance(value, Problem | Method | nn.Module):
        return f"{getattr(value, 'name', type(value).__name__)} {code_digest(value)}"
    return str(value)


def _setting(name: str, given: Any, grids: list[dict[str, Any]]) -> Any:
    """An argument of the whole sweep. The caller's wins over the file's."""
    values = {check(name, grid[name]) for grid in grids if grid.get(name) is not None}
    if given is None and len(values) > 1:
        raise BadInput(f"{name} holds for a whole sweep, but its blocks give {sorted(values)}.")
    return next(iter(values), None) if given is None else check(name, given)


def sweep(
    source: Source,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    patience: float = 30,
    out: str | Path | None = None,
    table: str | Path | None = None,
    dry_run: bool = False,
    progress: bool | Report = True,
) -> pd.DataFrame:
    """Train and evaluate a grid of runs, and write one tidy table.

    Finished jobs are skipped and unfinished ones resume. A job that fails becomes a row whose
    `status` says so, and spares the rest.

    Args:
        source: A YAML file, a dict or a list of dicts, which hold `train`'s arguments. A list is an
            axis of the grid. `problem`, `method` and `model` may be your own objects, or
            `module:name`. `evaluate` says how each run is scored.
        workers: Local processes, by default one for each core, or one in all on a GPU.
        scheduler: The address of a Dask scheduler, to use in their place.
        patience: The seconds to wait for a new worker if the scheduler loses its last one.
        out: The folder that holds runs, by default "runs".
        table: Where the table goes, by default in `out` under the file's name. It never
            replaces another sweep's table, or any other file.
        dry_run: Whether to return the cost, and run nothing.
        progress: As in `train`.

    Returns:
        A row for each run, evaluation, checkpoint and number of updates.

    Example:
        >>> nbsrc.sweep({"problem": "sinusoid", "method": ["maml", "tr-maml"], "seed": [1, 2, 3]})
    """
    if workers is not None and scheduler is not None:
        raise BadInput("Give workers or scheduler, not both: a scheduler brings its own workers.")
    patience = check_rule("patience", patience, real(1e9))
    file = Path(source).expanduser() if isinstance(source, str | Path) else None
    grids = read(source)
    plan = expand(grids, file and file.parent)
    workers = _setting("workers", workers, grids)
    if dry_run:
        return estimate(plan)
    folder = Path(_setting("out", out, grids) or "runs").resolve()
    device = _setting("device", None, grids) or "auto"
    described = json.loads(json.dumps(grids, default=_described))
    name = file.stem if file else f"sweep-{fingerprint(described)}"
    path = Path(table or folder / f"{name}.csv").expanduser()
    check_table_path(path, this_sweep := owner(described, file))
    for directory in (folder, path.parent):
        directory.mkdir(parents=True, exist_ok=True)
    large = any(grid.get("preset") not in (None, "smoke", "quick") for grid in grids)
    if large and progress is True and (cost := 3600 * estimate(plan)["core_hours"].sum()) > LONG:
        wait = "A progress bar appears when the first run ends."
        print(f"The whole sweep takes about {duration(cost)} of one core. {wait}", file=sys.stderr)
    with (
        cluster.dask(scheduler, folder, list(plan), patience)
        if scheduler
        else pools.local(_local_workers(workers, plan, folder, device), plan)
    ) as pool:
        pipeline = Pipeline(pool, folder, device, progress)
        runs = pipeline.train(plan)
        results = tidy_table(runs, pipeline.score(plan, runs, "Meta-testing"))
    if (earlier := write_table(path, results, this_sweep)) and progress is True:
        print(f"The results differ from the last table, now {earlier.name}.", file=sys.stderr)
    results.attrs["path"] = str(path)
    return results


def _local_workers(given: int | None, plan: Plan, out: Path, device: str) -> int:
    """The number of processes given, or else the default, cut down to what the jobs can use."""
    workers = given or default_processes(device, [recipe.problem for recipe in plan])
    if workers > 1 and not given and copy_context().run(_is_done_at_once, plan, out, device):
        return 1
    jobs = sum(len(way.checkpoints(run)) for run, ways in plan.items() for way in ways)
    return min(workers, max(jobs, 2))  # With 1, a job that crashes would take this process too.


def _is_done_at_once(plan: Plan, out: Path, device: str) -> bool:
    """Work in this process for less time than workers need to start, and say if that was enough.

    Whatever is done is kept. The user's code is left to workers, since it might crash its process.
    """
    deadline = time.monotonic() + HEAD_START

    def in_time(*_: int) -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    if any(recipe.users_code for recipe in plan):
        return False
    WATCH.set(in_time)
    pipeline = Pipeline(pools.HERE, out, device, in_time, strict=True)
    try:
        pipeline.score(plan, pipeline.train(plan), "Meta-testing")
    except Exception:  # A job's own fault recurs in its worker, and is reported then.
        return False
    return True
