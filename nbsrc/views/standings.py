"""The table and the figure of a comparison."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter, StrMethodFormatter

from nbsrc.experiments.contest import TWIN
from nbsrc.experiments.verdict import number
from nbsrc.views.curves import panels
from nbsrc.views.style import GREY, line, name_curves


def look(label: str) -> dict[str, Any]:
    """A method's curve. Its uniformly sampled twin has the same colour and hollow markers."""
    style = line(label.removesuffix(TWIN)) | {"marker": "o"}
    if label.endswith(TWIN):
        style |= {"label": style["label"] + TWIN, "markerfacecolor": "white", "linewidth": 0.8}
    return style


def in_words(summary: pd.DataFrame, higher_is_better: bool) -> pd.DataFrame:
    """A comparison's summary for a reader, with the best mean first."""

    def cell(row: pd.Series, name: str) -> str:
        low, high = row[f"{name}_low"], row[f"{name}_high"]
        return number(row[name]) + ("" if pd.isna(low) else f" ({number(low)} to {number(high)})")

    rows = summary.sort_values("mean", ascending=not higher_is_better).iterrows()
    cells = [(method, cell(row, "mean"), cell(row, "worst")) for method, row in rows]
    return pd.DataFrame(cells, columns=["method", "mean over tasks", "worst task"])


def standings_figure(by_budget: pd.DataFrame, metric: str, higher_is_better: bool) -> Figure:
    """The mean and the worst task against the budget. Of the baselines, it shows the best two."""
    final = by_budget[by_budget["samples"] == by_budget["samples"].max()].set_index("method")
    final = final.sort_values("mean", ascending=not higher_is_better)
    robust = final["worst"].idxmax() if higher_is_better else final["worst"].idxmin()
    finding = f"The best estimates: {final.index[0]} on the mean, {robust} on the worst task"
    baselines = list(final.index[final["is_baseline"]])
    shown = by_budget[~by_budget["method"].isin(set(baselines[2:]) - {robust})]
    figure, axes = panels(["Mean over tasks", "Worst task"], finding)
    for ax, statistic in zip(axes, ["mean", "worst"], strict=True):
        for label, own in shown.groupby("method", sort=False):
            if label in baselines:
                dashes = "-" if label == baselines[0] else ":"
                style = {"label": label, "color": GREY, "linestyle": dashes}
            else:
                style = look(str(label))
            ax.plot(own["samples"], own[statistic], **style)
        ax.set_xlabel("samples trained on")
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        if 0 < 10 * shown[statistic].min() < shown[statistic].max():
            ax.set_yscale("log")
            ax.yaxis.set(
                major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter()
            )
        name_curves(ax)
    axes[0].set_ylabel(metric, parse_math=False)
    return figure
