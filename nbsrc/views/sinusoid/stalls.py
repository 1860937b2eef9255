"""J.1's study of runs that never learn to adapt.

`runs` has a row for each run, indexed by `RUN`, with the columns that the notebook measures.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter
from scipy.stats import binomtest

from nbsrc.views.curves import panels
from nbsrc.views.sinusoid.results import METHODS, RUN, paired
from nbsrc.views.sinusoid.trainer import state_after
from nbsrc.views.style import GREY, line, method_name, show, table


def stall_counts(runs: pd.DataFrame) -> str:
    """How many of each method's runs are `stalled`."""
    return " ".join(
        f"Adapting on {n} points, "
        + " and ".join(
            f"{method_name(method)} stalls in **{stalled.sum()} of {len(stalled)}** runs"
            for method, stalled in own.groupby("method")["stalled"]
        )
        + "."
        for n, own in runs.groupby("N")
    )


def show_stalls(runs: pd.DataFrame) -> None:
    """How often each method stalls, and on which seeds."""
    cells = []
    for (n, method), own in runs.reset_index().groupby(["N", "method"]):
        seeds = own["seed"][own["stalled"]]
        low, high = binomtest(len(seeds), len(own)).proportion_ci()
        share = f"{len(seeds) / len(own):.0%} ({low:.0%} to {high:.0%})"
        names = ", ".join(map(str, seeds)) or "none"
        cells.append((n, method_name(method), f"{len(seeds)} of {len(own)}", share, names))
    table(
        pd.DataFrame(cells, columns=["shots", "method", "stalled", "share", "stalled seeds"]),
        "Runs that end stalled. Brackets hold an exact 95% interval for the chance of a stall.",
    )


def stalled_pairs(runs: pd.DataFrame) -> str:
    """Whether the two methods stall together, given the same start and the same batches."""
    maml, robust = paired(runs["stalled"]).astype(bool).to_numpy().T
    return (
        f"Of {len(maml)} such pairs, TR-MAML alone stalls in **{(robust & ~maml).sum()}**, MAML "
        f"alone in **{(maml & ~robust).sum()}**, and both in **{(maml & robust).sum()}**."
    )


def early_units(
    measure: Callable[[list[Any]], dict[str, Any]], iterations: int, seeds: Iterable[int]
) -> pd.DataFrame:
    """`runs`, with what `measure` finds in each network after its first iterations."""
    index = pd.MultiIndex.from_product([[5, 10], METHODS, sorted(seeds)], names=RUN)
    states = (state_after(iterations, method, seed, N=n) for n, method, seed in index)
    return pd.DataFrame([measure(list(state["parameters"].values())) for state in states], index)


def show_units(start: pd.DataFrame, early: pd.DataFrame, iterations: int, seed: int) -> None:
    """The share of `dead` units at the start and soon after, in one seed and in all."""
    cells = []
    for when, runs in [(0, start), (iterations, early)]:
        for (n, method), own in runs.groupby(["N", "method"]):
            dead = own["dead"].droplevel(["N", "method"])
            span = f"{dead.median():.0%} ({dead.min():.0%} to {dead.max():.0%})"
            one_sign = f"{own['one_sign'].sum()} of {len(own)}"
            cells.append((when, n, method_name(method), f"{dead[seed]:.0%}", span, one_sign))
    cells = [(0, "either", "either", *cells[0][3:]), *(cell for cell in cells if cell[0])]
    names = ["iteration", "shots", "method", f"dead, seed {seed}", "dead, all seeds", "one sign"]
    table(
        pd.DataFrame(cells, columns=names),
        "The share of the second layer's units that are dead, at the paper's settings. For all "
        "seeds it is the median, with the range in brackets. The last column counts the seeds "
        "whose living units all have output weights of one sign.",
    )


def _stalls_by_sign(runs: pd.DataFrame) -> str:
    one, both = runs["stalled"][runs["one_sign"]], runs["stalled"][~runs["one_sign"]]
    return (
        f"{one.sum()} of {len(one)} runs with one sign stall, "
        f"and {both.sum()} of {len(both)} with both signs"
    )


def show_stall_causes(runs: pd.DataFrame, threshold: float) -> None:
    """Each run's final error against its early dead units, marked by `one_sign`."""
    title, by_shots = _stalls_by_sign(runs), runs.groupby("N")
    figure, axes = panels([f"{n} shots" for n, _ in by_shots], title, sharex=True, sharey=True)
    for ax, (_, own) in zip(axes, by_shots, strict=True):
        for method, points in own.groupby("method"):
            look, marker = line(method), "o" if method == "maml" else "^"
            style = {"edgecolors": look["color"], "marker": marker}
            fill = np.where(points["one_sign"], look["color"], "none")
            ax.scatter(points["dead"], points["error"], facecolors=fill, **style)
            ax.scatter([], [], facecolors="none", label=look["label"], **style)
        ax.axhline(threshold, color=GREY, linestyle=":")
        ax.set(xlabel="dead units, early in training")
        ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes[0].set(ylabel="final error on hard tasks,\nrelative to answering 0", ylim=(0, None))
    axes[-1].legend(loc="upper left", bbox_to_anchor=(1, 1))
    show(
        figure,
        "Each point is a stored run, and those above the dotted line are stalled. A point is "
        "filled if the run's living units had output weights of one sign. Runs of one seed share "
        "their start, so the points are not independent. Leaving out seed 1, "
        f"{_stalls_by_sign(runs.query('seed != 1'))}.",
    )


def dead_and_stalled(runs: pd.DataFrame) -> str:
    """Whether the share of dead units tells the stalled runs from the others."""
    stalled, others = runs["dead"][runs["stalled"]], runs["dead"][~runs["stalled"]]
    if stalled.empty or others.empty:
        return f"{'No' if stalled.empty else 'Every'} stored run stalls, so none can be compared."
    as_many = (others >= stalled.median()).sum()
    reading = "do not by themselves decide" if others.max() >= stalled.min() else "predict"
    return (
        f"The median share of dead units is **{stalled.median():.0%}** in the runs that stall, and "
        f"**{others.median():.0%}** in the others. Of those {len(others)} others, {as_many} had at "
        f"least the stalled runs' median share. So dead units {reading} which of these runs stall."
    )
