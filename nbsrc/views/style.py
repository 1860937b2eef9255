"""One look for every figure and table."""

from functools import partial
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from IPython.display import display
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import isotonic_regression

from nbsrc.experiments.statistics import readable
from nbsrc.report.html import CAPTION

# Okabe and Ito's colour-blind-safe palette. Joint training is warm and MAML is blue, as in
# Gao & Sener's figures.
BLUE, RED, GREEN, ORANGE, PURPLE, SKY, GREY = PALETTE = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#E69F00",
    "#CC79A7",
    "#56B4E9",
    "#666666",
)
# Each method's name in prose, colour and line style.
METHODS = {
    "joint": ("Joint", RED, "--"),
    "maml": ("MAML", BLUE, "-"),
    "tr-joint": ("TR-joint", ORANGE, ":"),
    "tr-maml": ("TR-MAML", GREEN, "-."),
    "drs": ("DRS", RED, "--"),
    "drs-ppo": ("DRS+PPO", RED, "--"),
    "promp": ("ProMP", BLUE, "-"),
    "drs-trpo": ("DRS+TRPO", ORANGE, ":"),
    "trpo-maml": ("TRPO-MAML", SKY, "-."),
    "tr-drs-ppo": ("TR-DRS+PPO", PURPLE, ":"),
    "tr-promp": ("TR-ProMP", GREEN, "-."),
    "tr-drs-trpo": ("TR-DRS+TRPO", "#882255", "--"),
    "tr-trpo-maml": ("TR-TRPO-MAML", "#117733", "-"),
}
# A user's methods take these in the order in which they are first drawn, and then keep them.
_SPARE_LOOKS = zip(
    cycle([PURPLE, ORANGE, SKY, "#882255", "#999933", GREY]),
    cycle(["--", "-.", ":", "-", (0, (5, 1, 1, 1, 1, 1))]),
)
_own_looks: dict[str, tuple[Any, ...]] = {}


def use_style() -> None:
    """Set matplotlib's defaults."""
    sns.set_theme(
        style="ticks",
        palette=PALETTE,
        font_scale=0.9,
        rc={
            "axes.spines.right": False,
            "axes.spines.top": False,
            "axes.titlelocation": "left",
            "figure.constrained_layout.use": True,
            "figure.dpi": 110,
            "figure.figsize": (7, 3.6),
            "legend.frameon": False,
        },
    )


def method_name(method: str) -> str:
    """'promp' as prose writes it: 'ProMP'."""
    return METHODS[method][0] if method in METHODS else method


def count(number: int, thing: str) -> str:
    """'1 seed' or '3 seeds'."""
    return f"{number:,} {thing}{'s' * (number != 1)}"


def percent(share: float) -> str:
    """A share to two significant digits, so that a small one never reads as 0%."""
    return f"{np.format_float_positional(100 * share, 2, fractional=False, trim='-')}%"


def line(method: str) -> dict[str, Any]:
    """matplotlib's keywords for a method's curve: `ax.plot(x, y, **line("maml"))`."""
    if method not in METHODS and method not in _own_looks:
        _own_looks[method] = (method, *next(_SPARE_LOOKS))
    return dict(zip(("label", "color", "linestyle"), (METHODS | _own_looks)[method], strict=True))


def name_curves(ax: Axes) -> Axes:
    """Write each labelled curve's name at its right end. Call it once the axes are complete."""
    ax.autoscale_view()
    to_axes = ax.transData + ax.transAxes.inverted()
    curves = [curve for curve in ax.lines if not str(curve.get_label()).startswith("_")]
    ends = np.nan_to_num([to_axes.transform(curve.get_xydata())[-1, 1] for curve in curves])
    order, gaps = np.argsort(ends, kind="stable"), 0.08 * np.arange(len(curves))
    # The heights nearest to the curves' ends that are a line apart, and inside the axes.
    nearest = isotonic_regression(ends[order].clip(0, 1) - gaps).x
    heights = nearest.clip(0.03, 0.97 - gaps.max(initial=0)) + gaps
    for index, height in zip(order, heights, strict=True):
        name, colour = str(curves[index].get_label()), curves[index].get_color()
        ax.text(1.01, height, name, color=colour, va="center", transform=ax.transAxes)
    return ax


def caption(text: str) -> None:
    """Show a caption (Markdown) under what came before."""
    display({"text/markdown": text, CAPTION: {}}, raw=True)


def show(figure: Figure | Axes, text: str) -> None:
    """Show a figure with its caption."""
    root = figure.get_figure(root=True)
    display(root)
    plt.close(root)
    caption(text)


def table(frame: pd.DataFrame, text: str = "", digits: int = 4) -> None:
    """Show a frame without its index, and a caption. Text in it stays text."""
    number = partial(readable, digits=digits)
    html = frame.to_html(index=False, float_format=number, na_rep="", border=0)
    display({"text/html": html, "text/plain": frame.to_string(index=False)}, raw=True)
    if text:
        caption(text)
