"""Pictures of few-shot image episodes, and results alphabet by alphabet.

The frames are a sweep's rows, with a column `variant` that holds a key of LOOKS.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from nbsrc.views.style import GREY, SKY, line

LOOKS: dict[str, dict[str, Any]] = {
    "MAML": line("maml") | {"marker": "o"},
    "Uniform MAML": {"label": "Uniform MAML", "color": SKY, "linestyle": "--", "marker": "s"},
    "TR-MAML": line("tr-maml") | {"marker": "^"},
}


def _short(alphabet: str) -> str:
    return alphabet.replace("_", " ").removesuffix(" (Cyrillic)")


def episode(support: np.ndarray, query: np.ndarray, ax: Axes) -> Axes:
    """Grey images [way, shot, row, column] in [0, 1]: a column a class, support above queries."""
    ways, shots, size, _ = support.shape
    tiles = np.concatenate([support, query], axis=1)
    sheet = tiles.transpose(1, 2, 0, 3).reshape(-1, ways * size)
    rows = tiles.shape[1]
    ax.imshow(sheet, cmap="gray", vmin=0, vmax=1, extent=(0, ways, rows, 0), interpolation="none")
    ax.axhline(shots, color=GREY, linewidth=1)
    ax.set_xticks(np.arange(ways) + 0.5, map(str, range(ways)))
    ax.set_yticks([shots / 2, (shots + rows) / 2], ["support", "query"])
    ax.set_xlabel("label in this episode")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def shares(frequency: pd.Series, ax: Axes) -> Axes:
    """How often MAML draws each alphabet, beside an equal share."""
    ordered = frequency.sort_values(ascending=False)
    ax.bar(list(map(_short, ordered.index)), ordered, color=LOOKS["MAML"]["color"], label="MAML")
    ax.axhline(1 / len(ordered), **line("tr-maml")).set(label="TR-MAML and uniform MAML")
    ax.set(yscale="log", ylabel="share of episodes")
    ax.tick_params("x", rotation=90, labelsize=8)
    ax.legend()
    return ax


def by_alphabet(rows: pd.DataFrame, order: list[str], ax: Axes) -> Axes:
    """Each variant's accuracy on each alphabet, averaged over seeds, from the top in `order`."""
    means = rows.pivot_table("mean", "task", "variant").loc[order]
    places = np.arange(len(order))
    ax.hlines(places, means.min(axis=1), means.max(axis=1), color="0.85", zorder=1)
    for variant in (name for name in LOOKS if name in means):
        ax.plot(means[variant], places, markersize=5, **LOOKS[variant])[0].set(linestyle="")
    ax.set_yticks(places, map(_short, order), fontsize=8)
    ax.set(xlabel="accuracy after adapting", ylim=(len(order) - 0.5, -0.5))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return ax


def learning_curves(rows: pd.DataFrame, ax: Axes) -> Axes:
    """Each variant's mean accuracy over training, with the seeds as faint traces."""
    for variant, own in rows.groupby("variant"):
        look = LOOKS[str(variant)]
        traces = own.pivot_table("mean", "checkpoint", "seed")
        ax.plot(traces, color=look["color"], alpha=0.25, linewidth=0.7)
        ax.plot(traces.mean(axis=1), linewidth=2, markersize=4, **look)
    ax.set(xlabel="iteration", ylabel="accuracy after adapting")
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return ax


def task_weights(rows: pd.DataFrame, ax: Axes) -> Axes:
    """Each alphabet's weight over training, averaged over seeds. The extremes are named."""
    weights = rows.pivot_table("weight", "checkpoint", "task")
    last = weights.iloc[-1].sort_values()
    ax.plot(weights, color="0.8", linewidth=0.8)
    for task in dict.fromkeys([last.index[0], *last.index[-2:]]):
        ax.plot(weights[task], color=LOOKS["TR-MAML"]["color"], label=_short(task))
    ax.set(xlabel="iteration", ylabel="task weight")
    return ax
