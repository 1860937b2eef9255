"""The two kinds of job: training one run, and scoring it. Each skips what is already done."""

import json
import os
import warnings
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import pandas as pd

from nbsrc.code_digest import code_digest
from nbsrc.experiments.plan import Evaluation
from nbsrc.files import reading, write_whole
from nbsrc.parameters import BadInput
from nbsrc.runs.folder import CHANGED
from nbsrc.runs.progress import Report
from nbsrc.runs.recipe import Recipe, fingerprint
from nbsrc.runs.run import Run
from nbsrc.runs.training import complete
from nbsrc.tensors import Overflow

WATCH: ContextVar[Report | bool] = ContextVar("watch", default=False)
"""The `progress` of the jobs that run in this context. It may raise to stop one half way."""


def training_job(recipe: Recipe, out: Path, device: str, until: int | None = None) -> Path:
    """Finish a run on one thread, or bring it to the checkpoint `until`. Returns its folder."""
    return complete(recipe, out, workers=1, device=device, progress=WATCH.get(), until=until)


def scoring_job(
    recipe: Recipe, path: Path, evaluation: Evaluation, checkpoint: int, device: str
) -> pd.DataFrame | Overflow:
    """All tasks' scores at one checkpoint, or the overflow that stopped them."""
    run = Run(path, recipe.problem, recipe.model, recipe.method)
    try:
        return scores_of(run, evaluation, checkpoint, device)
    except Overflow as error:
        return error


def scores_of(run: Run, evaluation: Evaluation, checkpoint: int, device: str) -> pd.DataFrame:
    """`run.evaluate`'s rows with `samples`, and where they apply `again`, `weight`, `frequency`."""
    arguments = evaluation.arguments | {"checkpoint": checkpoint}
    scores = _kept(run, arguments, device)
    if evaluation.twice:
        scores["again"] = _kept(run, arguments | {"seed": run.seed ^ 2**31}, device)["score"]
    if evaluation.by_task and arguments["split"] == "train" and run.task_weights is not None:
        weights = run.weight_history.query("iteration == @checkpoint").set_index("task")["weight"]
        natural = pd.Series(run.learner.problem.frequencies(), run.learner.task_names)
        scores["weight"], scores["frequency"] = (scores["task"].map(v) for v in (weights, natural))
    return scores.assign(samples=checkpoint * run.learner.samples_per_iteration)


def _kept(run: Run, arguments: dict[str, Any], device: str) -> pd.DataFrame:
    """`run.evaluate`, kept in the run's folder if that can be written to."""
    name = f"{arguments['checkpoint']:08d}-{code_digest(sorted(arguments.items()))}.json"
    path = run.path / "evaluations" / name
    if path.exists():
        try:
            with reading(path, "Its scores are computed again."):
                stored = json.loads(path.read_bytes())
                if stored["checksum"] != fingerprint([run.path.name, name, stored["scores"]]):
                    raise ValueError(CHANGED)
                return pd.DataFrame(stored["scores"])
        except BadInput as damage:
            warnings.warn(str(damage), stacklevel=1)
    rows = run.evaluate(workers=1, device=device, progress=WATCH.get(), **arguments)
    scores = json.loads(json.dumps(rows.to_dict("list")))  # As they will be when read back.
    if os.access(run.path, os.W_OK):
        path.parent.mkdir(exist_ok=True)
        checksum = fingerprint([run.path.name, name, scores])
        write_whole(path, json.dumps({"scores": scores, "checksum": checksum}))
    return pd.DataFrame(scores)
