"""Learning curves over seeds, and maps of which method is ahead."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from nbsrc.views.style import line


def panels(
    titles: Sequence[str], finding: str, columns: int = 2, **options: bool
) -> tuple[Figure, list[Axes]]:
    """A figure with a titled panel for each of `titles`, under a heading with the finding."""
    columns = min(columns, len(titles))
    rows = -(-len(titles) // columns)
    size = (8 if columns > 1 else 6.5, 0.5 + 2.6 * rows)
    figure, grid = plt.subplots(rows, columns, figsize=size, squeeze=False, **options)  # type: ignore[call-overload]
    figure.suptitle(finding, x=0.01, ha="left", fontweight="bold")
    for ax, title in zip(grid.flat, titles, strict=False):
        ax.set_title(title)
    for ax in grid.flat[len(titles) :]:
        ax.remove()
    return figure, list(grid.flat[: len(titles)])


def seed_curves(rows: pd.DataFrame, x: str, y: str, ax: Axes, **style: Any) -> Axes:
    """Each method's mean of `y` over seeds, with the seeds as faint traces behind it."""
    for method, own in rows.groupby("method", sort=False):
        look, traces = line(str(method)) | style, own.pivot_table(y, x, "seed")
        ax.plot(traces, color=look["color"], alpha=0.25, linewidth=0.7)
        ax.plot(traces.mean(axis=1), linewidth=2, **look)
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    return ax


def bands(compiled: pd.DataFrame, ax: Axes) -> Axes:
    """Gao & Sener's band for each method, μ ± 1.96σ/√seeds, over the samples trained on."""
    for method, own in compiled.groupby("method", sort=False):
        half = 1.96 * own["std"] / np.sqrt(own["seeds"])
        colour = line(str(method))["color"]
        ax.fill_between(
            own["samples"],
            own["mean"] - half,
            own["mean"] + half,
            color=colour,
            alpha=0.15,
            linewidth=0,
        )
    return ax


def confidence_maps(leads: dict[str, pd.DataFrame], finding: str) -> Figure:
    """A panel for each title: P(DRS is better) over training steps and test updates."""
    figure, axes = panels(list(leads), finding, columns=4 if len(leads) > 4 else 2, sharey=True)
    for ax, lead in zip(axes, leads.values(), strict=True):
        grid = lead.pivot(index="updates", columns="samples", values="confidence")
        mesh = ax.pcolormesh(
            grid.columns, grid.index, grid, cmap="RdBu_r", vmin=0, vmax=1, shading="nearest"
        )
        if min(grid.shape) > 1 and grid.min(axis=None) < 0.5 < grid.max(axis=None):
            ax.contour(grid.columns, grid.index, grid, [0.5], colors="black", linewidths=1)
        ax.set_title(ax.get_title("left"), fontsize=9)
        ax.set(xticks=grid.columns[:: -(-len(grid.columns) // 4)])
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes[0].set(yticks=pd.concat(leads)["updates"].unique())
    figure.supxlabel("training steps", fontsize=10)
    figure.supylabel("updates at test time", fontsize=10)
    figure.colorbar(mesh, ax=axes, label="P(DRS is better)")
    return figure
