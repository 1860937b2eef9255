"""A sweep's two kinds of job: one run, and one checkpoint's meta-test. Each skips what is done."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from nbsrc.runs.folder import write_atomically
from nbsrc.runs.recipe import Recipe, fingerprint
from nbsrc.runs.run import Run, load
from nbsrc.runs.training import train
from nbsrc.study.grid import Evaluation


def train_job(recipe: Recipe, out: Path, device: str) -> Path:
    """Finish a run on one thread, and return its folder."""
    how: dict[str, Any] = {"seed": recipe.seed, "out": out, "workers": 1, "progress": False}
    return train(
        recipe.problem, recipe.method, device=device, **how, **asdict(recipe.settings)
    ).path


def _scores(run: Run, checkpoint: int, arguments: dict[str, Any], device: str) -> pd.DataFrame:
    """`run.evaluate`, kept in the run's folder."""
    path = run.path / "evaluations" / f"{checkpoint:08d}-{fingerprint(arguments)}.json"
    path.parent.mkdir(exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            scores = run.evaluate(
                checkpoint=checkpoint, workers=1, device=device, progress=False, **arguments
            )
            write_atomically(path, json.dumps(scores.to_dict("list")).encode())
    return pd.DataFrame(json.loads(path.read_bytes()))


def evaluation_job(
    path: Path, checkpoint: int, evaluation: Evaluation, device: str
) -> pd.DataFrame:
    """A row for each number of updates, and with `by_task` for each task too."""
    run, arguments = load(path), evaluation.arguments
    scores, problem = _scores(run, checkpoint, arguments, device), run.learner.problem
    if evaluation.by_task:
        rows = scores.rename(columns={"score": "mean"}).assign(tasks=1)
        if arguments["split"] == "train" and run.task_weights is not None:
            weights = run.weight_history.query("iteration == @checkpoint").set_index("task")
            rows["weight"] = rows["task"].map(weights["weight"])
            natural = pd.Series(problem.frequencies(), run.learner.task_names)
            rows["frequency"] = rows["task"].map(natural)
    else:
        groups = scores.drop(columns="task").groupby("updates")
        rows = groups.mean().rename(columns={"score": "mean"})
        rows["std"], rows["tasks"] = groups["score"].std(ddof=0), groups.size()
        rows["worst"] = groups["score"].agg("min" if problem.higher_is_better else "max")
        rows = rows.reset_index()
    labels = {
        "evaluation": evaluation.name,
        "checkpoint": checkpoint,
        "samples": checkpoint * run.learner.samples_per_iteration,
        "split": arguments["split"],
        "test_alpha": arguments.get("alpha", run.settings["alpha"]),
    }
    labels |= {
        f"test_{k}": v
        for k, v in arguments.items()
        if k not in ("split", "alpha", "updates", "tasks")
    }
    return rows.assign(**labels)[[*labels, *rows]]
