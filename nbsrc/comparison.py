"""`compare`: is MAML worth it on this problem, and what happens to its worst task?"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import HTML, display
from markupsafe import Markup
from matplotlib.figure import Figure
from torch import nn

from nbsrc.experiments import pools
from nbsrc.experiments.contest import tune_and_test, usual_pick
from nbsrc.experiments.entrants import Lineup
from nbsrc.experiments.outcomes import Outcomes
from nbsrc.experiments.pipeline import Pipeline
from nbsrc.experiments.verdict import Verdict, harm, lead_over_budget, pick_in_words
from nbsrc.experiments.winner import find_winner
from nbsrc.files import as_text
from nbsrc.learners.devices import default_processes
from nbsrc.parameters import check, check_rule
from nbsrc.problems.metrics import find_metric
from nbsrc.problems.problem import Problem
from nbsrc.problems.splits import SPLITS, folds
from nbsrc.rules import FLAG
from nbsrc.runs.progress import Report
from nbsrc.runs.recipe import Recipe, find_problem
from nbsrc.runs.run import Run
from nbsrc.runs.training import complete
from nbsrc.views.standings import in_words, standings_figure
from nbsrc.views.style import show, table

FOLDS = 5


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. In a notebook it shows as the verdict, a table and a figure."""

    verdict: str  # What to use, how much better it is, and what happens to the worst task.
    notes: list[str]  # What tuning picked for the winner, and anything else worth knowing.
    summary: pd.DataFrame  # By method: mean, mean_low, mean_high, worst, worst_low, worst_high.
    baselines: pd.DataFrame  # The same, for the baselines that the list of methods left out.
    pairs: pd.DataFrame  # method, other, lead, low, high, tasks_won
    tuning: pd.Series  # By method, what was picked on validation tasks.
    by_budget: pd.DataFrame  # The summary at a quarter of the samples, at half, and at all.
    scores: pd.DataFrame  # method, seed, samples, mean, worst
    by_task: pd.DataFrame  # method, seed, samples, task, before, score
    runs: pd.DataFrame  # method, seed, status, path, the run's pick, validation, and any error
    winner: Run  # The method that the verdict advises, at its tuned settings.
    metric: str
    higher_is_better: bool

    def __repr__(self) -> str:
        scores = pd.concat([self.summary, self.baselines]).to_string()
        return "\n\n".join([self.verdict, " ".join(self.notes), scores])

    def plot(self) -> Figure:
        """The mean and the worst task against the budget."""
        return standings_figure(self.by_budget, self.metric, self.higher_is_better)

    def to_csv(self, path: str | Path) -> None:
        """Write the summary."""
        self.summary.rename(index=as_text).to_csv(path)

    def to_latex(self, path: str | Path | None = None) -> str | None:
        """Write the summary as a booktabs table, or return its text."""
        return self.summary.reset_index().to_latex(
            path, index=False, escape=True, float_format="%.4g", na_rep=""
        )

    def _ipython_display_(self) -> None:
        words = Markup("<p><b>The verdict.</b> {}</p><p>{}</p>").format(
            self.verdict, " ".join(self.notes)
        )
        display(HTML(words))
        better = "Higher" if self.higher_is_better else "Lower"
        table(
            in_words(pd.concat([self.summary, self.baselines]), self.higher_is_better),
            f"The {self.metric} on test tasks after adapting, with 95% intervals. "
            f"{better} is better.",
        )
        show(
            self.plot(),
            "Baselines do not depend on the budget. The verdict compares methods on the same tasks "
            "and seeds, so it can tell apart methods whose intervals in the table overlap.",
        )


def compare(
    problem: str | Problem,
    methods: Sequence[Any] | None = None,
    seeds: int = 5,
    *,
    metric: str | None = None,
    updates: int | Sequence[int] | None = None,
    stop_early: bool = True,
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
    """Tune each method on validation tasks, test it on others, and say which to use.

    If you fixed no split, every task is tested once, in five folds, and the winner is then fitted
    on all tasks.

    Args:
        problem: As in `train`, like the arguments that are not listed here.
        methods: Two or more, each a name, a `Method`, or for a table a scikit-learn estimator. By
            default, the methods and baselines that suit the problem.
        seeds: How many runs of each method, with seeds from `seed` up. With folds, each run tests
            one fold, and the number is rounded up so that all folds have equally many.
        metric: What to tune and judge a supervised problem by: "mean squared error" or "absolute
            error", and for classes "accuracy", "log loss" or "AUC". The first is the default.
        updates: How many steps a network adapts for at test time, or a list to choose from.
        stop_early: Whether a network may stop before its budget is spent.
        workers: Processes that share the runs, by default one for each core.
        **settings: For all networks, and `N` for the baselines too. One that you give is not
            searched. `iterations` is the budget: it counts the steps of the method that samples
            the most in one, and the others get as many samples.

    Returns:
        The `verdict` in words, a `summary` by method, a `plot()`, and the `winner`'s run.

    Example:
        >>> result = nbsrc.compare(nbsrc.Table(frame, task="site", target="y"))
        >>> print(result.verdict)
        >>> result.winner.adapt(labelled_rows).predict(other_rows)
    """
    first, folder = check("seed", seed), Path(check("out", out)).resolve()
    problem, device = find_problem(problem), check("device", device)
    if tasks := problem.unsplit_tasks():
        problem = problem.resplit(dict.fromkeys(SPLITS, tasks))
    measure = None if metric is None else find_metric(metric, problem)
    given = {k: v for k, v in (settings | {"model": model, "name": name}).items() if v is not None}
    early = check_rule("stop_early", stop_early, FLAG)
    entrants, extra = Lineup(problem, methods, preset, given, measure, updates, early).entrants()

    trials = _trials(problem, check("seeds", seeds), first)
    jobs = {
        (label, round_, k): partial(tune_and_test, entrant.on(part, k), folder, device)
        for label, entrant in entrants.items()
        for round_, k, part in trials
    }
    width = default_processes(device, [problem]) if workers is None else check("workers", workers)
    with pools.local(min(width, len(jobs)), [e.recipe for e in entrants.values()]) as pool:
        pipeline = Pipeline(pool, folder, device, progress, strict=True)
        results = pipeline.run("Comparing", list(jobs.values()))
    train = partial(complete, out=folder, workers=width, device=device, progress=progress)
    outcomes = Outcomes(entrants, dict(zip(jobs, results, strict=True)))
    return _summarised(outcomes, extra, measure.name if measure else problem.metric, train)


def _trials(problem: Problem, seeds: int, first: int) -> list[tuple[int, int, Problem]]:
    """Each run's round, its seed, and the problem with its split. A round tests every task once."""
    if not (tasks := problem.unsplit_tasks()):
        return [(k, first + k, problem) for k in range(seeds)]
    count = min(FOLDS, len(tasks))
    return [
        (k, first + k * count + fold, problem.resplit(splits))
        for k in range(math.ceil(seeds / count))
        for fold, splits in enumerate(folds(tasks, count, first + k * count))
    ]


def _summarised(
    outcomes: Outcomes, extra: list[str], metric: str, train: Callable[[Recipe], Path]
) -> Comparison:
    """`extra` names the baselines that the user's list left out."""
    entrants, finished = outcomes.entrants, outcomes.finished
    if len(listed := [label for label in finished if label not in extra]) < 2:
        raise next(iter(outcomes.failures.values()))
    final = outcomes.standings[budget := max(outcomes.standings)]
    networks = [label for label in listed if not entrants[label].is_baseline]
    verdict = Verdict(final, listed, set(finished) - set(networks), metric)

    leader = verdict.leader
    picks = {label: usual_pick(entrants[label], runs.values()) for label, runs in finished.items()}
    winner, picks[leader] = find_winner(leader, entrants[leader], finished[leader], train)
    tuning = pd.Series({label: pick_in_words(entrants[label], picks[label]) for label in picks})
    notes = [f"For {leader}, tuning picked {tuning[leader]}."]
    notes += lead_over_budget(outcomes.standings, networks)
    if not final.higher_is_better:
        notes += harm(outcomes.by_task([leader]).query(f"samples == {budget}"))
    return Comparison(
        verdict=f"{verdict}{outcomes.failures_in_words(extra)}",
        notes=notes,
        summary=final.summary(listed),
        baselines=final.summary([label for label in finished if label in extra]),
        pairs=final.pairs(),
        tuning=tuning.rename_axis("method"),
        by_budget=outcomes.by_budget(),
        scores=outcomes.by_run(listed),
        by_task=outcomes.by_task(listed),
        runs=outcomes.runs([label for label in entrants if label not in extra]),
        winner=winner,
        metric=metric,
        higher_is_better=final.higher_is_better,
    )
