"""Tables and sentences about few-shot image runs, for notebook J.2.

The frames are a sweep's rows after `table_4.named`, and the sentences are Markdown.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from nbsrc.experiments.claims import Claim, in_words
from nbsrc.experiments.statistics import mean_interval
from nbsrc.experiments.table_4 import ROW, budget, per_seed
from nbsrc.runs.recipe import resolve
from nbsrc.views.style import percent, table


def show_table(cells: pd.DataFrame, caption: str) -> None:
    """Show a frame that is laid out as Table 4 is."""
    headings = dict(zip(ROW, ["Ways", "Shots", "Learner"], strict=True))
    table(cells.reset_index().rename(columns=headings), caption)


def _with_interval(values: pd.Series) -> str:
    mean, _, high = mean_interval(values)
    return f"{mean:.1f}" if np.isnan(high) else f"{mean:.1f}±{high - mean:.1f}"


def show_beside_paper(rows: pd.DataFrame, paper: pd.DataFrame) -> None:
    """Show Table 4's columns for these runs, above the `paper`'s rows of the same size."""
    ours = per_seed(rows).groupby(ROW).agg(_with_interval)
    theirs = paper[paper.index.isin(ours.index)].rename(index="{} (paper)".format, level="variant")
    show_table(
        pd.concat([ours, theirs]).sort_index(level=["ways", "N"], sort_remaining=False),
        "Accuracy in percent. With several seeds, ± gives Student's 95% interval over them. From "
        "two seeds it is very rough, and ±0.0 only means that they tied. As in the paper, the "
        "queries of an episode share their batch-norm statistics.",
    )


def describe(rows: pd.DataFrame) -> str:
    """How long these runs were, and how else they differ from the paper's."""
    share, departures = budget(rows)
    return (
        f"Each run took {rows['iterations'].min():,} iterations of {rows['M'].min()} episodes, "
        f"**{percent(share)} of the paper's training episodes**. Seeds: {rows['seed'].nunique()}. "
        f"Other settings that differ from the paper's: {in_words(departures) or 'none'}."
    )


def changed_rates(rows: pd.DataFrame) -> list[str]:
    """A remark on each `eta_p` in these Omniglot runs that is not the paper's."""
    remarks = []
    for run in rows.query("variant == 'TR-MAML'").drop_duplicates("eta_p").itertuples():
        theirs = resolve("omniglot", "tr-maml", "paper", ways=run.ways).settings.eta_p
        if run.eta_p != theirs:
            remarks.append(
                f"`eta_p` is {run.eta_p:g}, against the paper's {theirs:g} in the same units. "
                "The short presets' default is larger, so that the weights can travel."
            )
    return remarks


def credit(rows: pd.DataFrame, column: str) -> str:
    """What equal sampling adds to MAML's score, and what the weights add to that, seed by seed.

    It is empty unless all three learners were run.
    """
    scores = per_seed(rows)[column].unstack("variant").dropna()
    if scores.empty or scores.shape[1] < 3:
        return ""
    sampling = mean_interval(scores["Uniform MAML"] - scores["MAML"])
    weights = mean_interval(scores["TR-MAML"] - scores["Uniform MAML"])
    return f"Equal sampling adds {sampling} points, and the weights add {weights} to that."


def finding(rows: pd.DataFrame) -> str:
    """What runs with one number of ways and shots found."""
    means = per_seed(rows).groupby("variant").mean()
    test, worst = (
        ", ".join(f"{value:.0f}% for {name}" for name, value in means[column].items())
        for column in ("Test mean", "Train worst")
    )
    return (
        f"Each learner trained for {rows['iterations'].min():,} iterations, "
        f"**{percent(budget(rows)[0])} of the paper's training**, to tell {rows['ways'].iloc[0]} "
        f"characters apart after seeing {rows['N'].iloc[0]} of each. Accuracy on unseen "
        f"alphabets is {test}. On the worst training alphabet it is {worst}. Uniform MAML draws "
        "all alphabets equally often, and task-robust MAML (TR-MAML) also weights them. "
        f"{credit(rows, 'Train worst')}"
    )


def settled(verdicts: Sequence[Claim]) -> str:
    """How many of Table 4's claims have a verdict."""
    count = sum(claim.verdict in ("agrees", "differs") for claim in verdicts)
    return (
        f"The runs settle **{count or 'none'}** of the {len(verdicts)} results that we take from "
        "the paper's Table 4."
    )
