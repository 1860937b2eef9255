"""`sweep`: a grid of runs and their meta-tests, as one tidy table."""

import json
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from nbsrc.parameters import BadInput, check
from nbsrc.runs.folder import provenance
from nbsrc.runs.progress import LONG, Report, duration, reporter
from nbsrc.runs.recipe import Recipe, fingerprint
from nbsrc.runs.run import load, worker_count
from nbsrc.runs.training import Diverged
from nbsrc.study import pools
from nbsrc.study.cost import estimate
from nbsrc.study.grid import Plan, Source, expand, read
from nbsrc.study.jobs import evaluation_job, train_job

# Every table has these, whatever became of its jobs.
SCORES = ["evaluation", "checkpoint", "samples", "split", "test_alpha", "updates", "mean", "tasks"]


def _labels(recipe: Recipe, path: Path | None) -> dict[str, Any]:
    """The columns that say which run a row is of. Only rows of one `setup` may be pooled."""
    settings = {name: value for name, value in asdict(recipe.settings).items() if value is not None}
    settings.pop("tasks", None)  # The table's own column counts the tasks that were scored.
    labels = {"problem": recipe.problem, "method": recipe.method, "seed": recipe.seed} | settings
    if path:
        record = load(path).record
        setup = [record[key] for key in ("problem", "method", "settings", "method_version", "data")]
        labels |= {"data": record["data"], "setup": fingerprint(setup), "run": path.name}
    return labels


def _failure(error: Exception, **where: Any) -> pd.DataFrame:
    if isinstance(error, Diverged):  # Its message ends in a local path; the `run` column has it.
        status, message = "diverged", str(error).partition(" Try ")[0]
    else:
        status, message = "failed", f"{type(error).__name__}: {error}"
    return pd.DataFrame([where | {"status": status, "error": message}])


def _work(
    plan: Plan, out: Path, device: str, pool: pools.Pool, progress: bool | Report
) -> pd.DataFrame:
    def run_all(title: str, jobs: list[pools.Job]) -> list[Any]:
        results = {}
        with reporter(progress, title, at_once=pool.width) as report:
            for index, result in pool.run(dict(enumerate(jobs))):
                results[index] = result
                report(len(results), len(jobs))
        return [results[index] for index in range(len(jobs))]

    runs = dict(
        zip(
            plan,
            run_all("Training", [partial(train_job, r, out, device) for r in plan]),
            strict=True,
        )
    )
    tests = [
        (recipe, checkpoint, evaluation)
        for recipe, path in runs.items()
        if isinstance(path, Path)
        for evaluation in plan[recipe]
        for checkpoint in evaluation.checkpoints(recipe)
    ]
    scores = run_all(
        "Meta-testing", [partial(evaluation_job, runs[r], c, e, device) for r, c, e in tests]
    )
    parts = {r: [_failure(run)] if isinstance(run, Exception) else [] for r, run in runs.items()}
    for (recipe, checkpoint, evaluation), rows in zip(tests, scores, strict=True):
        if isinstance(rows, Exception):
            parts[recipe].append(_failure(rows, evaluation=evaluation.name, checkpoint=checkpoint))
        else:
            parts[recipe].append(rows.assign(status="finished"))
    labels = {
        r: _labels(r, run if isinstance(run, Path) else getattr(run, "path", None))
        for r, run in runs.items()
    }
    table = pd.concat([pd.concat(parts[r]).assign(**labels[r]) for r in plan], ignore_index=True)
    first = [name for names in labels.values() for name in names]
    return table.reindex(
        columns=list(dict.fromkeys([*first, "setup", "status", *SCORES, *table, "error"]))
    )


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
    out: str | Path | None = None,
    table: str | Path | None = None,
    dry_run: bool = False,
    progress: bool | Report = True,
) -> pd.DataFrame:
    """Train and evaluate a grid, given as a YAML file or a dict. Returns its table and writes it.

    Finished jobs are skipped and unfinished ones resume. A job that fails becomes a row whose
    `status` says so, and spares the rest. Jobs run on `workers` local processes, by default one
    for each core, or on the Dask `scheduler` at that address. Runs go under `out`, and so does
    the table unless `table` gives a path. `dry_run` returns the cost instead.
    """
    if workers is not None and scheduler is not None:
        raise BadInput("Give workers or scheduler, not both: a scheduler brings its own workers.")
    grids = read(source)
    plan, workers = expand(grids), worker_count(_setting("workers", workers, grids))
    if dry_run:
        return estimate(plan)
    folder = Path(_setting("out", out, grids) or "runs").resolve()
    device = _setting("device", None, grids) or "auto"
    described = json.loads(
        json.dumps(grids, default=lambda v: list(v) if isinstance(v, range) else str(v))
    )
    name = (
        Path(source).stem if isinstance(source, str | Path) else f"sweep-{fingerprint(described)}"
    )
    path = Path(table or folder / f"{name}.csv").expanduser()
    if not path.name.endswith((".csv", ".csv.gz")):
        raise BadInput(f"table must end in .csv or .csv.gz, and {path} does not.")
    for directory in (folder, path.parent):
        directory.mkdir(parents=True, exist_ok=True)
    large = any(grid.get("preset") not in (None, "smoke", "quick") for grid in grids)
    if large and progress is True and (cost := 3600 * estimate(plan)["core_hours"].sum()) > LONG:
        wait = "A progress bar appears when the first run ends."
        print(f"The whole sweep takes about {duration(cost)} of one core. {wait}", file=sys.stderr)
    with pools.dask(scheduler, folder, list(plan)) if scheduler else pools.local(workers) as pool:
        results = _work(plan, folder, device, pool, progress)
    results.to_csv(path, index=False, lineterminator="\n")
    record = {"sweep": described} | provenance()
    sidecar(path).write_text(json.dumps(record, indent=1), encoding="utf-8")
    results.attrs["path"] = str(path)
    return results


def sidecar(table: Path) -> Path:
    """The file beside a table that says how it was made."""
    return table.with_name(table.name.partition(".csv")[0] + ".provenance.json")
