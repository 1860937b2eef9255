"""A.2's closing suggestion: that meta-learning is harder where the physics varies between tasks."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from nbsrc.experiments.meta_test import meta_test
from nbsrc.experiments.results import against_paper
from nbsrc.experiments.statistics import mean_interval, welch_interval
from nbsrc.views.meta_rl.results import PAIRS
from nbsrc.views.style import count, method_name, percent, table


def _benefit(rows: pd.DataFrame, drs: str, maml: str) -> dict[str, object]:
    """What training, MAML's update, and MAML in DRS's place each add to the return."""
    returns = rows.pivot_table("mean", "seed", ["method", "samples", "updates"])
    last = rows["samples"].max()
    ends = [returns[method, last, 1] for method in (maml, drs)]
    gain = mean_interval((sum(ends) - returns[maml, 0, 1] - returns[drs, 0, 1]).dropna() / 2)
    return {
        "gain": gain.estimate if gain.sign > 0 else np.nan,
        "update": mean_interval((ends[0] - returns[maml, last, 0]).dropna()),
        "lead": welch_interval(*(end.dropna() for end in ends)),
    }


def benefits(rows: pd.DataFrame, varies: Mapping[str, str]) -> pd.DataFrame:
    """A row for each of these environments and each pair that was scored at equal steps."""
    found, tested = [], meta_test(rows)
    for name, kind in varies.items():
        for drs, maml in PAIRS.values():
            own = tested[(tested["problem"] == name) & tested["method"].isin([drs, maml])]
            steps = own.query("updates == 1").groupby("method")["samples"].agg(["min", "max"])
            if len(steps) == 2 and not steps["min"].any() and steps["max"].nunique() == 1:
                labels = {"varies": kind, "problem": name, "method": maml}
                found.append(labels | {"share": against_paper(own)[0]} | _benefit(own, drs, maml))
    return pd.DataFrame(found)


def _sentence(kind: str, short: bool, own: pd.DataFrame) -> str:
    helps, ahead, behind = (
        sum(interval.sign == sign for interval in own[column])
        for column, sign in [("update", 1), ("lead", 1), ("lead", -1)]
    )
    shares = (own["update"].map(lambda update: update.estimate) / own["gain"]).dropna()
    span = " to ".join(dict.fromkeys(map(percent, [shares.min(), shares.max()])))
    return (
        f"**Where the {kind} varies**, in {'short' if short else 'full-length'} runs, MAML's "
        f"update surely helps in {helps} of {count(len(own), 'comparison')}"
        f"{f', and adds {span} of what training gains' if len(shares) else ''}. "
        f"MAML surely ends ahead of DRS in {ahead}, and behind it in {behind}."
    )


def show_what_varies(rows: pd.DataFrame, varies: Mapping[str, str]) -> str:
    """Show what meta-learning is worth in each environment, and say it for each kind of variation.

    `varies` names what differs between an environment's tasks.
    """
    if (found := benefits(rows, varies)).empty:
        return "No environment has both methods of a pair."
    columns = {
        "what varies": found["varies"],
        "environment": found["problem"],
        "MAML": found["method"].map(method_name),
        "of the paper's budget": found["share"].map(percent),
        "training gains": found["gain"],
        "MAML's update adds": found["update"].map(str),
        "MAML's lead over DRS": found["lead"].map(str),
    }
    table(
        pd.DataFrame(columns),
        "Returns at the last checkpoint, with 95% intervals over seeds. Training's gain is the "
        "mean of MAML's and DRS's, and is left blank unless it is surely above 0.",
        3,
    )
    found = found.assign(short=found["share"] < 1).sort_values("short", kind="stable")
    sentences = [
        _sentence(str(kind), bool(short), own)
        for (short, kind), own in found.groupby(["short", "varies"], sort=False)
    ]
    if found["short"].any():
        sentences.append(
            "Runs that are shorter than the paper's show only the start of training, and cannot "
            "test its suggestion."
        )
    return "\n\n".join(sentences)
