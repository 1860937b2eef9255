"""A sweep's tidy table: a row for each run, evaluation, checkpoint and number of updates."""

from pathlib import Path
from typing import Any

import pandas as pd

from nbsrc.experiments.pipeline import Runs, Scored
from nbsrc.experiments.statistics import worst_score
from nbsrc.files import as_text
from nbsrc.runs.folder import Folder
from nbsrc.runs.recipe import Recipe, fingerprint
from nbsrc.runs.training import Diverged

# Every table has these, whatever became of its jobs.
SCORES = ["evaluation", "checkpoint", "samples", "split", "test_alpha", "updates", "mean", "tasks"]


def _labels(recipe: Recipe, path: Path | None) -> dict[str, Any]:
    """The columns that say which run a row is of. Only rows of one `setup` may be pooled."""
    labels = {"problem": recipe.problem.name, "method": recipe.method.name, "seed": recipe.seed}
    if recipe.model is not None:
        labels["model"] = type(recipe.model).__name__
    if recipe.name is not None:
        labels["name"] = as_text(recipe.name)
    # The table's own column `tasks` counts those that were scored.
    labels |= {name: value for name, value in recipe.settings.items() if name != "tasks"}
    labels["higher_is_better"] = recipe.problem.higher_is_better
    if path:
        record, _ = Folder(path).open()
        setup = [record[key] for key in ("problem", "method", "settings", "code", "data", "name")]
        labels |= {"data": record["data"], "setup": fingerprint(setup), "run": path.name}
    return labels


def _failure(error: Exception, **where: Any) -> pd.DataFrame:
    if isinstance(error, Diverged):  # Its message ends in a local path; the `run` column has it.
        status, message = "diverged", str(error).partition(" Try ")[0]
    else:
        status, message = "failed", f"{type(error).__name__}: {error}"
    return pd.DataFrame([where | {"status": status, "error": message}])


def _over_tasks(scores: pd.DataFrame, higher_is_better: bool) -> pd.DataFrame:
    """For each number of updates, statistics over the tasks."""
    groups = scores.drop(columns=["task", "score", "again"], errors="ignore").groupby("updates")
    rows = groups.mean().assign(std=groups["mean"].std(ddof=0), tasks=groups.size())
    rows["worst"] = [
        worst_score(own["score"], own.get("again", own["score"]), higher_is_better)
        for _, own in scores.groupby("updates")
    ]
    return rows.reset_index()


def _rows(recipe: Recipe, scored: Scored) -> pd.DataFrame:
    (evaluation, checkpoint, scores), arguments = scored, scored.evaluation.arguments
    if isinstance(scores, Exception):
        return _failure(scores, evaluation=evaluation.name, checkpoint=checkpoint)
    samples, scores = scores["samples"].iloc[0], scores.drop(columns="samples")
    scores.insert(2, "mean", scores.filter(["score", "again"]).mean(axis=1))
    if evaluation.by_task:
        rows = scores.drop(columns=["score", "again"], errors="ignore").assign(tasks=1)
    else:
        rows = _over_tasks(scores, recipe.problem.higher_is_better)
    labels = {"evaluation": evaluation.name, "checkpoint": checkpoint, "samples": samples}
    labels |= {
        "split": arguments["split"],
        "test_alpha": arguments.get("alpha", recipe.settings.alpha),
    }
    options = arguments | ({"twice": True} if evaluation.twice else {})
    labels |= {
        f"test_{k}": v
        for k, v in options.items()
        if k not in ("split", "alpha", "updates", "tasks")
    }
    return rows.assign(**labels, status="finished")[[*labels, *rows, "status"]]


def tidy_table(runs: Runs, scored: dict[Recipe, list[Scored]]) -> pd.DataFrame:
    """The rows of all runs. One that did not finish has a row that says why."""
    frames, first = [], list[str]()
    for recipe, run in runs.items():
        labels = _labels(recipe, run if isinstance(run, Path) else getattr(run, "path", None))
        parts = (
            [_failure(run)]
            if isinstance(run, Exception)
            else [_rows(recipe, s) for s in scored[recipe]]
        )
        frames.append(pd.concat(parts).assign(**labels))
        first += labels
    table = pd.concat(frames, ignore_index=True)
    return table.reindex(
        columns=list(dict.fromkeys([*first, "setup", "status", *SCORES, *table, "error"]))
    )
