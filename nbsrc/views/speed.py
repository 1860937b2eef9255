"""The benchmark's stored rounds, as a table and a figure."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from nbsrc.views.curves import panels
from nbsrc.views.style import BLUE, GREY, ORANGE


def medians(rounds: pd.DataFrame) -> pd.DataFrame:
    """For each race: both sides' medians, the ratio with its range, and whether it is on target."""
    races = rounds.eval("ratio = theirs / ours").groupby(["work", "against", "unit"], sort=False)
    extremes = races["ratio"].agg(lowest="min", highest="max")
    parts = [races[["ours", "theirs", "ratio"]].median(), extremes, races["target"].first()]
    result = pd.concat(parts, axis=1).reset_index()
    return result.assign(reached=np.where(result["ratio"] >= result["target"], "yes", "no"))


def misses(races: pd.DataFrame) -> str:
    """A paragraph that lists the races which fall short of their targets, if any do."""
    lines = [
        f"- {row.work}, against {row.against}: {row.ratio:.3g} for a target of {row.target:g}"
        for row in races.query("reached == 'no'").itertuples()
    ]
    opening = (
        "\n\nThese races fall short. Each figure is the other side's cost divided by ours, and "
        "ProMP, DRS and TRPO-MAML are ways to train a robot.\n\n"
    )
    return opening + "\n".join(lines) if lines else ""


def shares_figure(rounds: pd.DataFrame) -> Figure:
    """How each iteration's time divides among sampling, the network's kernels and the rest."""
    parts = (
        rounds.dropna(subset="network").groupby("work")[["sampling", "network", "ours"]].median()
    )
    shares = parts.div(parts["ours"], axis=0).eval("both = sampling + network")[::-1]
    least, most = shares["sampling"].agg(["min", "max"])
    figure, [ax] = panels([""], f"Sampling is {least:.0%} to {most:.0%} of the time")
    figure.set_size_inches(7.5, 3.6)
    for column, label, colour in [
        ("ours", "the rest of learning", ORANGE),
        ("both", "the network's kernels", BLUE),
        ("sampling", "sampling", GREY),
    ]:
        ax.barh(shares.index, 100 * shares[column], color=colour, label=label)
    ax.set(xlabel="share of an iteration (%)", xlim=(0, 100))
    figure.legend(loc="outside lower center", ncols=3, reverse=True)
    return figure
