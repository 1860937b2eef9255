"""The tables and figures of A.1, the set-up of Gao & Sener's meta-RL experiments."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import torch
from IPython.display import Markdown, display

from nbsrc.experiments.claims import in_words
from nbsrc.experiments.results import Study, against_paper, best_settings
from nbsrc.problems.rl_catalog import TABLE_1
from nbsrc.runs.recipe import resolve
from nbsrc.runs.run import Run
from nbsrc.tensors import Params, per_task
from nbsrc.views.curves import panels, seed_curves
from nbsrc.views.style import BLUE, GREEN, GREY, method_name, name_curves, percent, show, table


def _family(name: str, played: bool, seed: int, rng: np.random.Generator) -> dict[str, object]:
    learner = resolve(name, "promp", "paper", seed).learner()
    family, s = learner.problem, learner.settings
    row = {"family": name, "observations": family.observation_size, "actions": family.action_size}
    row |= {"M": s.M, "N": s.N, "horizon": s.horizon}
    row["million steps"] = s.iterations * learner.samples_per_iteration / 1e6
    if played:
        with family.sampler(N=1, horizon=s.horizon, workers=1) as sample:
            policy = per_task(learner.state["parameters"], 8)
            episodes = sample(policy, family.draw(rng, 8, "train"), rng, "score")
        row["untrained return"] = episodes.scores()["score"].mean()
    return row


def show_families(played: Collection[str], seed: int, rng: np.random.Generator) -> None:
    """The paper's sizes for each family, and what an untrained policy earns in those `played`."""
    table(
        pd.DataFrame(_family(name, name in played, seed, rng) for name in TABLE_1),
        "Sizes are the paper's, for one run. Returns are ours, over eight tasks. ML10 and ML45 "
        "take half a minute to build, so they are played from the `study` preset up.",
        digits=3,
    )


def show_rates() -> None:
    """The paper's Table 1."""
    names = ["ProMP lr", "ProMP α", "DRS+PPO lr", "TRPO-MAML δ", "TRPO-MAML α", "DRS+TRPO δ"]
    table(pd.DataFrame(TABLE_1, names).T.reset_index(names="family"), "The paper's Table 1.")


def _distance(a: Params, b: Params) -> float:
    return float(torch.cat([(a[name] - b[name]).ravel() for name in a]).norm())


def show_agreement(pairs: Sequence[tuple[Run, Run]]) -> None:
    """For pairs of a notebook's run and a built-in method's: how far they go, and how far apart."""
    rows = []
    for written, built_in in pairs:
        start = built_in.learner.state["parameters"]  # A run's learner is a new, untrained one.
        rows.append(
            {
                "method": method_name(built_in.method),
                "built-in step's length": _distance(built_in.parameters, start),
                "this page's": _distance(written.parameters, start),
                "distance between their ends": _distance(written.parameters, built_in.parameters),
            }
        )
    table(
        pd.DataFrame(rows),
        f"Euclidean distances over all {sum(w.numel() for w in start.values()):,} parameters.",
    )


def show_test_updates(run: Run, tried: Sequence[tuple[str, float]], updates: int) -> None:
    """A run's test return after each update, under three pairs of an optimiser and its rate."""
    figure, [ax] = panels([""], "")
    ends = []
    for (optimizer, rate), colour in zip(tried, [BLUE, GREY, GREEN], strict=True):
        rows = run.evaluate(updates=updates, optimizer=optimizer, alpha=rate)
        scores = rows.groupby("updates")["score"]
        mean, half = scores.mean(), 2 * scores.sem()
        label = f"{'plain' if optimizer == 'sgd' else 'Adam'}, rate {rate:.2g}"
        ax.plot(mean, "o-", color=colour, label=label)
        ends.append(mean.iloc[-1])
        ax.fill_between(mean.index, mean - half, mean + half, color=colour, alpha=0.15)
    title = f"After {updates} updates, returns range from {min(ends):.0f} to {max(ends):.0f}"
    figure.suptitle(title, x=0.01, ha="left", fontweight="bold")
    ax.set(xlabel="updates at test time", ylabel="return")
    show(
        name_curves(ax),
        "The cheetah that this page trains with MAML, updated in three ways on "
        f"{run.settings['tasks']} test goals. Bands are two standard errors over goals.",
    )


def show_search(searched: pd.DataFrame) -> None:
    """A grid search over the rates of ProMP and DRS+PPO, and its winners."""
    rows = searched.query("updates == 1")
    names = ("ProMP, α = " + rows["alpha"].astype(str)).where(rows["method"] == "promp", "DRS+PPO")
    grid = rows.assign(candidate=names).pivot(index="candidate", columns="lr", values="mean")
    table(
        grid.rename(columns="lr = {:g}".format).rename_axis(columns=None).reset_index(),
        "Return on training tasks after one update, at equal steps; one seed.",
        3,
    )
    winners = (
        f"{method_name(w.method)} at lr = {w.lr:g}, alpha = {w.alpha:g}"
        for w in best_settings(searched).itertuples()
    )
    display(Markdown(f"The search picks {' and '.join(winners)}."))


def show_reach(study: Study) -> None:
    """Return and success rate on ML1-Reach, if the study holds it."""
    if (rows := study.rows.query("problem == 'ML1-Reach' and updates == 1")).empty:
        return
    curves = rows.pivot_table("mean", "samples", "method")
    best = curves.iloc[-1].idxmax()
    start, *_, end = curves[best]
    title = f"On ML1-Reach, {method_name(best)} takes the return from {start:,.0f} to {end:,.0f}"
    figure, axes = panels(["Return", "Success rate"], title)
    for ax, y in zip(axes, ["mean", "success"], strict=True):
        seed_curves(rows, "samples", y, ax).set(xlabel="training steps")
    name_curves(axes[1])
    first, (share, departures) = rows.iloc[0], against_paper(rows)
    show(
        figure,
        f"After one update on the {first.tasks:.0f} test goals; faint lines are the "
        f"{rows['seed'].nunique()} seeds. Batches hold M = {first.M} tasks of N = {first.N} "
        f"episodes. The runs depart from the paper in {in_words(departures) or 'nothing'}, "
        f"at {percent(share)} of its budget. {study.origin}",
    )
