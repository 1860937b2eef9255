"""Pictures of few-shot image episodes, and results alphabet by alphabet.

The frames are a sweep's rows, with a column `variant` that holds a key of LOOKS. A function
that takes axes draws one panel, and a `show_` function shows a whole figure with its caption.
"""

from typing import Any

import altair as alt
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from nbsrc.experiments.table_4 import adapted
from nbsrc.views.curves import panels
from nbsrc.views.experiment import by_run
from nbsrc.views.sliders import chart
from nbsrc.views.style import GREY, SKY, line, name_curves, show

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


def show_episode(support: np.ndarray, query: np.ndarray, alphabet: str) -> None:
    """One Omniglot episode, from arrays shaped as `episode` takes them."""
    ways, drawings = len(support), support.shape[1] + query.shape[1]
    figure, ax = plt.subplots(figsize=(7, min(7, 1 + 6 / ways * drawings)))
    episode(support, query, ax).set(title=f"An episode from the {alphabet} alphabet")
    show(
        figure,
        "The 28 × 28 pixels that the network sees. In training, each column is also turned by a "
        "random multiple of 90°.",
    )


def show_shares(q: pd.Series, ways: int) -> None:
    """How often MAML draws each training alphabet, which is `q`."""
    figure, ax = plt.subplots(figsize=(7, 3.8))
    shares(q, ax).set(title=f"{q.idxmax()} alone takes {q.max():.0%} of MAML's episodes")
    show(
        figure,
        f"The training alphabets at {ways} ways, on a logarithmic scale. MAML meets the largest "
        f"{q.max() / q.min():,.0f} times as often as the smallest.",
    )


def show_training(rows: pd.DataFrame) -> None:
    """Test accuracy over training, beside TR-MAML's task weights."""
    curve = adapted(rows, "curve")
    first, last = curve.groupby("checkpoint")["mean"].mean().iloc[[0, -1]]
    title = f"Accuracy on unseen alphabets goes from {first:.0%} to {last:.0%}"
    figure, (left, right) = panels(["Test accuracy", "TR-MAML's weights"], title)
    learning_curves(curve, left).legend(fontsize=8)
    weights = rows.query("evaluation == 'weights' and variant == 'TR-MAML'")
    if len(weights):
        name_curves(task_weights(weights, right))
    show(
        figure,
        f"Left: the mean over {curve['tasks'].iloc[0]:.0f} test alphabets; faint lines are seeds, "
        f"and guessing gives {1 / rows['ways'].iloc[0]:.0%}. Right: a line for each training "
        "alphabet, averaged over seeds. The two highest and the lowest are named.",
    )


def show_alphabets(rows: pd.DataFrame) -> None:
    """The final accuracy on each training alphabet and each test alphabet."""
    final = adapted(rows, "final")
    train, test = (final[final["split"] == split] for split in ("train", "test"))
    means = train.groupby("task")["mean"].mean()
    title = f"The training alphabets range from {means.min():.0%} to {means.max():.0%}"
    figure, (left, right) = panels(["Training", "Test"], title, sharex=True)
    figure.set_figheight(5.4)
    by_frequency = train.groupby("task")["frequency"].first().sort_values(ascending=False)
    by_alphabet(train, list(by_frequency.index), left)
    by_alphabet(test, list(test.groupby("task")["mean"].mean().nlargest(99).index), right)
    figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    show(
        figure,
        "Means over seeds. Training alphabets run from MAML's most frequent down to its rarest, so "
        "neglect would show as its circles falling behind towards the bottom. The title's range is "
        "for the learners' average.",
    )


def run_summary(p: pd.Series, history: pd.DataFrame) -> pd.DataFrame:
    """A run's last task weights `p` by rank, and its accuracy in each tenth of training."""
    weights = p.sort_values(ascending=False).to_frame()
    tenths = history.groupby(history.index * 10 // len(history))
    accuracy = tenths.agg({"iteration": "max", "after": "mean"})
    return pd.concat([weights.assign(rank=range(1, len(weights) + 1)), accuracy])


def summary_chart() -> alt.HConcatChart:
    """The two panels that draw `run_summary`, with a colour for each run."""
    base = chart().mark_line(point=True)
    weights = base.properties(title="Where the weight ends up").encode(
        alt.X("rank:Q", title="alphabets, from the heaviest"), alt.Y("weight:Q"), by_run()
    )
    accuracy = base.properties(title="Accuracy on the training batches").encode(
        alt.X("iteration:Q"), alt.Y("after:Q", title="accuracy").axis(format="%"), by_run()
    )
    return weights | accuracy
