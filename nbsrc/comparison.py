"""`compare`: is MAML worth it on this problem, and what happens to its worst task?"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import HTML, display
from loky import BrokenProcessPool
from markupsafe import Markup
from matplotlib.figure import Figure
from torch import nn

from nbsrc.meta.problem import BaseProblem
from nbsrc.parameters import check
from nbsrc.runs.folder import Folder
from nbsrc.runs.progress import Report, reporter
from nbsrc.runs.run import Run, load, worker_count
from nbsrc.runs.training import Diverged
from nbsrc.study import pools
from nbsrc.study.contest import Entry, entrants
from nbsrc.study.verdict import harm, per_run, sentence, standing, summarise
from nbsrc.views.standings import budget_figure
from nbsrc.views.style import show, table


@dataclass(frozen=True, repr=False)
class Comparison:
    """In a notebook it shows as a sentence, a table and a figure."""

    verdict: str
    summary: pd.DataFrame  # By method: mean, mean_low, mean_high, worst, worst_low, worst_high.
    scores: pd.DataFrame  # method, seed, samples, mean, worst
    by_task: pd.DataFrame  # method, seed, samples, task, before, score
    runs: pd.DataFrame  # method, seed, status, path, alpha, validation, and any error
    winner: Run  # Of the method with the best mean, the best run on validation, at its tuned rate.
    metric: str
    higher_is_better: bool

    def __repr__(self) -> str:
        return f"{self.verdict}\n\n{self.summary.to_string()}"

    def plot(self) -> Figure:
        """The mean and the worst task against the budget."""
        best = self.summary[["mean", "worst"]].agg("idxmax" if self.higher_is_better else "idxmin")
        finding = (
            f"The best estimates: {best['mean']} on the mean, {best['worst']} on the worst task"
        )
        return budget_figure(self.scores, self.metric, finding)

    def to_csv(self, path: str | Path) -> None:
        """Write the summary."""
        self.summary.to_csv(path)

    def to_latex(self, path: str | Path | None = None) -> str | None:
        """Write the summary as a booktabs table, or return its text."""
        return self.summary.reset_index().to_latex(
            path, index=False, escape=True, float_format="%.4g", na_rep=""
        )

    def _ipython_display_(self) -> None:
        display(HTML(Markup("<p><b>{}</b></p>").format(self.verdict)))
        better = "Higher" if self.higher_is_better else "Lower"
        table(
            self.summary.reset_index(),
            f"The {self.metric} on test tasks, after adapting. {better} is better; low and high "
            "bound 95% intervals over seeds.",
        )
        show(
            self.plot(),
            "Bands are 95% intervals over seeds. The verdict pairs the seeds, so it can tell "
            "methods apart whose bands overlap.",
        )


def compare(
    problem: str | BaseProblem,
    methods: list[str],
    seeds: int = 5,
    *,
    preset: str = "quick",
    seed: int = 0,
    out: str | Path = "runs",
    model: nn.Module | None = None,
    name: str | None = None,
    workers: int | None = None,
    device: str = "auto",
    progress: bool | Report = True,
    **settings: Any,
) -> Comparison:
    """Train each method `seeds` times, from `seed` up, and say which is ahead on the test tasks.

    The other arguments are `train`'s. `iterations` counts the steps of the method that samples the
    most in one, and the others get as many samples. Runs are spread over `workers` processes.
    """
    first, folder, device = (
        check("seed", seed),
        Path(check("out", out)).resolve(),
        check("device", device),
    )
    recipes, base_alpha = entrants(problem, methods, preset, model, settings)
    keys = [(label, first + k) for k in range(check("seeds", seeds)) for label in recipes]
    entries = [
        Entry(replace(recipes[label], seed=s), base_alpha, folder, model, name, device)
        for label, s in keys
    ]
    results, workers = {}, min(worker_count(workers), len(entries))
    with pools.local(workers) as pool, reporter(progress, "Comparing", at_once=workers) as report:
        for index, result in pool.run(dict(enumerate(entries))):
            if isinstance(result, Exception) and not isinstance(result, Diverged):
                if workers > 1 and not isinstance(result, BrokenProcessPool):
                    entries[index]()  # Meets the same fault here, with the user's code in view.
                raise result
            results[keys[index]] = result
            report(len(results), len(entries))
    return _assemble({key: results[key] for key in keys}, entries[0].recipe.source, model)


def _assemble(
    results: dict[tuple[str, int], Any], problem: BaseProblem, model: nn.Module | None
) -> Comparison:
    records, frames = [], []
    for (method, seed), result in results.items():
        if isinstance(result, Diverged):
            record = {"status": "diverged", "path": result.path, "error": str(result)}
        else:
            record = {"status": "finished"} | result[0]
            frames.append(result[1].assign(method=method, seed=seed))
        records.append({"method": method, "seed": seed} | record)
    runs = pd.DataFrame(records)
    if runs.query("status == 'finished'")["method"].nunique() < 2:
        raise next(result for result in results.values() if isinstance(result, Diverged))
    tasks, higher = pd.concat(frames, ignore_index=True), problem.higher_is_better
    scores = per_run(tasks, higher)
    by_task = tasks.eval("score = (a + b) / 2")
    by_task = by_task[["method", "seed", "samples", "task", "before", "score"]]
    verdict = sentence(scores, higher) + ("" if higher else harm(by_task))
    if diverged := [
        f"{r.method} with seed {r.seed}" for r in runs.itertuples() if r.status == "diverged"
    ]:
        count = f"{len(diverged)} of {len(runs)} runs"
        verdict += f" {count} diverged and are left out: {', '.join(diverged)}."
    leader = standing(scores[scores["samples"] == scores["samples"].max()], "mean", higher).leader
    best = runs[runs["method"] == leader].sort_values("validation", ascending=not higher).iloc[0]
    tuned = Folder(best["path"]).tuned(float(best["alpha"]))
    winner = load(tuned, problem=problem, model=model)
    return Comparison(
        verdict,
        summarise(scores),
        scores,
        by_task,
        runs,
        winner,
        winner.learner.problem.metric,
        higher,
    )
