"""J.1's claims and its finding. `rows` is a sweep's table, as in `results`."""

from collections.abc import Callable, Iterable

import pandas as pd

from nbsrc.experiments import claims
from nbsrc.experiments.results import against_paper
from nbsrc.experiments.statistics import Interval, mean_interval
from nbsrc.views.sinusoid.results import METHODS, paired, per_seed
from nbsrc.views.sinusoid.stalls import stall_counts
from nbsrc.views.style import percent

STATEMENTS = {
    "worst": "TR-MAML lowers the worst test task's error",
    "spread": "TR-MAML lowers the standard deviation of the error over test tasks",
}
Rule = Callable[[pd.Series, pd.Series], bool | None]
"""(TR-MAML's statistic, MAML's), seed by seed → whether the claim holds, or None if unclear."""


def nearest_to_paper(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """The table with the paper's settings, if one has them, and then with the longest runs."""

    def merit(rows: pd.DataFrame) -> tuple[bool, float]:
        share, departures = against_paper(rows, free=["N"])
        return not departures, share

    return max(tables, key=merit)


def _lowers(tables: list[pd.DataFrame], rule: Rule, statistic: str, n: int) -> claims.Claim:
    words = (
        f"CMS-J1-{n}-{statistic}",
        f"On the sinusoid with {n} shots, {STATEMENTS[statistic]}.",
        "TR-MAML minus MAML is below 0, with 95% confidence over paired seeds",
    )
    tables = [rows[rows["N"] == n] for rows in tables]
    if not (tables := [rows for rows in tables if set(METHODS) <= set(rows["method"])]):
        return claims.not_run(*words, f"Needs {n} shots: {claims.full_experiment('sinusoid')}")
    rows = nearest_to_paper(tables)
    scores = paired(per_seed(rows)[statistic])
    gaps = scores["tr-maml"] - scores["maml"]
    share, departures = against_paper(rows, free=["N"])
    return claims.empirical(
        *words,
        f"{mean_interval(gaps)}; lower in {(gaps < 0).sum()} of {len(gaps)} seeds",
        holds=rule(scores["tr-maml"], scores["maml"]),
        budget_share=share,
        settled_by="sinusoid",
        departures=departures,
    )


def error_claims(tables: list[pd.DataFrame], rule: Rule) -> list[claims.Claim]:
    """For each statistic: the claim with 5 shots, with 10, and with both."""
    found = []
    for statistic, words in STATEMENTS.items():
        parts = [_lowers(tables, rule, statistic, n) for n in (5, 10)]
        both = f"On the sinusoid, {words}, with 5 shots and with 10."
        found += [*parts, claims.joined(f"CMS-J1-{statistic}", both, parts)]
    return found


def time_claim(ratio: Interval, margin: float) -> claims.Claim:
    """It agrees if the ratio's interval is below the margin, and differs if it is above."""
    holds = True if ratio.high < margin else False if ratio.low > margin else None
    notes = {
        None: "The interval holds our margin. A longer timing: "
        "`nbsrc run robust/J1_sinusoid --preset study`",
        False: "We time a compiled gradient on a CPU, which the authors' code does not use. Beside "
        "a slower gradient, the same step of the task weights would be a smaller share.",
    }
    return claims.Claim(
        "CMS-J-time",
        "Collins et al.",
        "J",
        "TR-MAML takes no longer than MAML.",
        f"time ratio on the sinusoid below {margin:g}, with 95% confidence",
        str(ratio),
        None,
        claims.VERDICTS[holds],
        notes.get(holds, ""),
    )


def changes(rows: pd.DataFrame) -> str:
    """How long these runs were, and what TR-MAML did to MAML's errors in them."""
    statistics = per_seed(rows)
    means = statistics.unstack("method").dropna().groupby("N").mean().swaplevel(axis=1)
    by_shots = " ".join(
        f"Adapting on {n} points, TR-MAML changes MAML's worst test error by "
        f"**{change['worst']:+.0%}**, the spread over tasks by **{change['spread']:+.0%}** and the "
        f"mean by **{change['mean']:+.0%}**."
        for n, change in (means["tr-maml"] / means["maml"] - 1).iterrows()
    )
    worst = paired(statistics["worst"])
    return (
        f"MAML and its task-robust form, TR-MAML, each trained for {rows['iterations'].min():,} "
        f"iterations, {percent(against_paper(rows, free=['N'])[0])} of the paper's budget. "
        f"{by_shots} Its worst error is the lower in **{(worst['tr-maml'] < worst['maml']).sum()} "
        f"of {len(worst)}** pairs of runs that differ only in the method."
    )


def finding(rows: pd.DataFrame, runs: pd.DataFrame) -> str:
    """The `changes`, and how many of the `runs` stalled."""
    return (
        f"{changes(rows)}\n\nA run *stalls* if it ends with over half the error of always "
        f"answering 0 on the hardest tasks. {stall_counts(runs)}"
    )
