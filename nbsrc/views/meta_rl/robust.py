"""Task-robust meta-RL: the mean return against that of the worst group of tasks."""

from typing import Any

import altair as alt
import pandas as pd

from nbsrc.experiments.contest import TWIN
from nbsrc.experiments.statistics import Interval, mean_interval
from nbsrc.views.curves import panels
from nbsrc.views.experiment import by_run
from nbsrc.views.sliders import chart
from nbsrc.views.standings import look
from nbsrc.views.style import method_name, show, table


def last_rows_by_group(rows: pd.DataFrame) -> pd.DataFrame:
    """A sweep's last scores after one update, with the uniformly sampled twins named as such."""
    rows = rows.query("updates == 1 and samples == samples.max()")
    twin = (rows["sampling"] == "uniform") & ~rows["method"].str.startswith("tr-")
    return rows.assign(method=rows["method"].mask(twin, rows["method"] + TWIN))


def mean_and_worst(groups: pd.DataFrame) -> pd.DataFrame:
    """Each run's `mean` over its groups at their natural frequencies, and its `worst` group."""
    runs = groups.assign(part=groups["mean"] * groups["frequency"]).groupby(["method", "seed"])
    return runs.agg(mean=("part", "sum"), worst=("mean", "min")).reset_index()


def show_summary(summary: pd.DataFrame) -> None:
    """A comparison's `summary`, with each interval beside its estimate."""
    rows = [
        [look(str(label))["label"]]
        + [str(Interval(row[k], row[f"{k}_low"], row[f"{k}_high"])) for k in ("mean", "worst")]
        for label, row in summary.sort_index().iterrows()
    ]
    table(
        pd.DataFrame(rows, columns=["method", "mean return", "worst group's return"]),
        "Return after adapting. With several seeds, brackets hold 95% intervals over them. The "
        "mean counts each group by its natural frequency.",
    )


def show_groups(groups: pd.DataFrame) -> None:
    """Each method's return in each group."""
    returns = groups.pivot_table("mean", "method", "task").rename_axis(columns=None)
    table(
        returns.rename(index=lambda label: look(label)["label"]).reset_index(),
        "Return on fresh goals of each group, averaged over seeds. ProMP has had one update, and "
        "DRS+PPO none.",
        3,
    )


def show_frontier(scores: pd.DataFrame, text: str) -> None:
    """Each method's mean against its worst group, with the seeds behind it."""
    best = look(scores.groupby("method")["worst"].mean().idxmax())["label"]
    figure, [ax] = panels([""], f"{best} has the best worst group")
    figure.set_size_inches(7.5, 3.8)
    for label, own in scores.groupby("method"):
        style: dict[str, Any] = look(label) | {"linestyle": ""}
        faint: dict[str, Any] = style | {"label": None, "alpha": 0.4}
        ax.plot(own["mean"], own["worst"], **faint, markersize=4)
        ax.plot(own["mean"].mean(), own["worst"].mean(), **style, markersize=10)
    ax.set(xlabel="mean return", ylabel="worst group's return")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    show(
        figure,
        "Up and to the right is better, and small points are seeds. TR marks a method with task "
        f"weights, and a hollow point one that only draws all groups equally often. {text}",
    )


def effects(scores: pd.DataFrame) -> str:
    """What sampling does to the worst group, what the weights add, and what the mean pays."""
    by_seed = scores.pivot_table("worst", "seed", "method")
    worst, mean = by_seed.mean(), scores.groupby("method")["mean"].mean()
    return " ".join(
        f"With {words} ({method_name(m)}), the worst group's return is {worst[m]:.3g}. Drawing all "
        f"groups equally often makes it {worst[m + TWIN]:.3g}, and task weights on top of that "
        f"make it **{worst['tr-' + m]:.3g}**, a change of "
        f"{mean_interval((by_seed['tr-' + m] - by_seed[m + TWIN]).dropna())}. Together they take "
        f"the mean return from {mean[m]:.3g} to {mean['tr-' + m]:.3g}."
        for m, words in [("drs-ppo", "joint training"), ("promp", "MAML")]
        if {m, m + TWIN, "tr-" + m} <= set(worst.index)
    )


def frontier_chart() -> alt.TopLevelMixin:
    """Draws rows of `method`, `mean` and `worst` for a slider."""
    return (
        chart(title="The worst group against the mean", width=480)
        .mark_point(size=160, filled=True)
        .encode(
            alt.X("mean:Q", title="mean return").scale(zero=False, padding=20),
            alt.Y("worst:Q", title="worst group's return").scale(zero=False, padding=20),
            by_run(),
            alt.Shape("method:N", title=None),
        )
    )
