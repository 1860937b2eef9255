"""A.2's figures and verdicts: DRS against MAML, from the rows of sweeps."""

from collections.abc import Iterable, Sequence

import pandas as pd

from nbsrc.experiments import claims
from nbsrc.experiments.meta_test import meta_test
from nbsrc.experiments.orderings import Ordering, judge
from nbsrc.experiments.results import Study, against_paper
from nbsrc.experiments.statistics import compile_seeds, drs_lead
from nbsrc.problems.rl_catalog import TABLE_1
from nbsrc.views.curves import bands, confidence_maps, panels, seed_curves
from nbsrc.views.style import count, method_name, name_curves, percent, show, table

# The methods that the paper compares: DRS and MAML with the same outer step.
PAIRS = {"ppo": ("drs-ppo", "promp"), "trpo": ("drs-trpo", "trpo-maml")}
PAIR_OF = {method: pair for pair, methods in PAIRS.items() for method in methods}
AXES = {"xlabel": "training steps", "ylabel": "return after one update"}
HEADINGS = {
    "problem": "environment",
    "pair": "pair",
    "samples": "training steps",
    "lead": "DRS's last lead",
    "confidence": "P(DRS is better)",
    "paper_confidence": "by the paper's formula",
}


def comparisons(rows: pd.DataFrame) -> pd.Series:
    """The comparison that each row is part of, by its family and pair."""
    return rows["problem"] + " with " + rows["method"].map(PAIR_OF).fillna(rows["method"])


def by_length(rows: pd.DataFrame) -> list[pd.DataFrame]:
    """The rows of the comparisons that had the paper's whole budget, and then the other rows.

    A short race says little about a long one, so the two are never counted together. A part that
    would be empty is left out.
    """
    names = comparisons(rows)
    whole = names.isin(
        name
        for name, own in rows.groupby(names)
        if own["problem"].iloc[0] in TABLE_1 and against_paper(own)[0] >= 1
    )
    return [part for part in (rows[whole], rows[~whole]) if len(part)]


def describe(rows: pd.DataFrame) -> str:
    """How much of the paper's experiment these runs are."""
    rows = meta_test(rows)
    sizes = rows.groupby("problem", sort=False).agg(
        {"samples": "max", "tasks": "min", "seed": "nunique"}
    )
    text = " ".join(
        f"{', '.join(own.index)}: {count(seeds, 'seed')} of {steps:,.0f} steps, with "
        f"{tasks:,.0f} test tasks at each checkpoint."
        for (steps, tasks, seeds), own in sizes.groupby(list(sizes), sort=False)
    )
    if (in_paper := rows[rows["problem"].isin(TABLE_1)]).empty:
        return text
    share, departures = against_paper(in_paper)
    return (
        f"{text} That is at least **{percent(share)} of the paper's budget**. "
        f"Settings that differ from its own: {claims.in_words(departures) or 'none'}."
    )


def describe_study(study: Study) -> str:
    """Where a stored study comes from, and which of the paper's families it lacks."""
    absent = ", ".join(name for name in TABLE_1 if name not in set(study.rows["problem"]))
    return f"{study.origin} Not in this study: {absent or 'none'}."


def show_curves(rows: pd.DataFrame, pairs: Sequence[str], text: str) -> None:
    """Return after one update, with a panel for each family and pair. `text` opens the caption."""
    once = meta_test(rows).query("updates == 1")
    cells = {
        (name, pair): own[own["method"].isin(PAIRS[pair])]
        for name, own in once.groupby("problem", sort=False)
        for pair in pairs
    }
    if not (cells := {key: own for key, own in cells.items() if own["method"].nunique() == 2}):
        return
    ahead = sum(
        drs_lead(own, *PAIRS[pair])["lead"].iloc[-1] > 0 for (_, pair), own in cells.items()
    )
    title = f"DRS ends ahead in {ahead} of {count(len(cells), 'panel')}"
    figure, axes = panels([name for name, _ in cells], title)
    for ax, own in zip(axes, cells.values(), strict=True):
        bands(compile_seeds(own, ["method", "samples"]), seed_curves(own, "samples", "mean", ax))
        name_curves(ax).set(**AXES)
    show(figure, f"{text} Bands are μ ± 1.96σ/√seeds, and the faint lines are the seeds.")


def every_update(rows: pd.DataFrame) -> pd.DataFrame:
    """The meta-test's rows, and those of later updates at the checkpoints that have them."""
    cell = ["setup", "seed", "checkpoint", "updates"]
    first, longer = (meta_test(rows, updates).set_index(cell) for updates in (1, 5))
    return pd.concat([first, longer[~longer.index.isin(first.index)]]).reset_index()


def show_maps(rows: pd.DataFrame) -> None:
    """The confidence that DRS is better, at each checkpoint and number of test updates."""
    rows = every_update(rows)
    leads = {
        f"{name}\n{pair.upper()} pair": own
        for pair, methods in PAIRS.items()
        for name, own in drs_lead(rows, *methods)
        .dropna(subset="confidence")
        .groupby("problem", sort=False)
    }
    if leads:
        trained = pd.concat(leads).query("samples > 0")["confidence"]
        title = f"DRS is the likelier winner in {(trained > 0.5).mean():.0%} of the trained cells"
        show(
            confidence_maps(leads, title),
            "Welch's confidence, from the seeds' sample variance. Red favours DRS and blue MAML; "
            "the black line marks even odds. Blank cells were not scored.",
        )


def verdict(
    name: str, pair: str, ordering: Ordering, studies: Iterable[Study | None]
) -> claims.Claim:
    """An ordering of a pair on one family, judged on the longest study that holds both methods."""
    drs, maml = PAIRS[pair]
    words = (
        f"GS-A2-{name}-{pair}",
        f"{name}, {method_name(drs)} against {method_name(maml)}: {ordering.words}.",
    )
    sources = [
        s.rows[(s.rows["problem"] == name) & s.rows["method"].isin(PAIRS[pair])]
        for s in studies
        if s
    ]
    if not (sources := [rows for rows in sources if rows["method"].nunique() == 2]):
        needs = f"Needs a cluster: {claims.full_experiment('meta_rl')}"
        return claims.not_run(*words, ordering.expected, needs)
    return judge(*words, ordering, max(sources, key=lambda rows: rows["samples"].max()), drs, maml)


def last_leads(rows: pd.DataFrame) -> pd.DataFrame:
    """DRS's lead after one update at the last checkpoint, for each family and pair."""
    once = meta_test(rows).query("updates == 1")
    return pd.concat(
        drs_lead(once, *methods).groupby("problem").tail(1).assign(pair=pair.upper())
        for pair, methods in PAIRS.items()
    )


def show_last_leads(rows: pd.DataFrame) -> None:
    """DRS's lead at the last checkpoint, for each family and pair."""
    table(
        last_leads(rows)[list(HEADINGS)].rename(columns=HEADINGS),
        "The last checkpoint, after one update. Our confidence is Welch's test on the seeds' "
        "sample variance. The paper's formula divides that variance by n, not n − 1, and adds the "
        "test tasks' own; A.1 compares the two.",
        3,
    )


def standing(rows: pd.DataFrame) -> str:
    """How long these runs were, and how often DRS ends ahead in them."""
    return " ".join(map(_standing, by_length(rows)))


def _standing(rows: pd.DataFrame) -> str:
    leads, names = last_leads(rows), rows["problem"].unique()
    where = names[0] if len(names) == 1 else f"{len(names)} families of tasks"
    text = (
        f"After up to {rows['samples'].max():,.0f} simulator steps on {where}, joint training is "
        f"ahead of MAML in **{(leads['lead'] > 0).sum()} of {len(leads)}** "
        f"comparison{'s' * (len(leads) > 1)}."
    )
    if leads["confidence"].isna().all():
        return f"{text} One seed cannot say how much of that is luck."
    return (
        f"{text} With 95% confidence, it is ahead in {(leads['confidence'] > 0.95).sum()} and "
        f"behind in {(leads['confidence'] < 0.05).sum()}."
    )


def settled(verdicts: Sequence[claims.Claim]) -> str:
    """How many of the paper's orderings have a verdict."""
    decided = sum(claim.verdict in ("agrees", "differs") for claim in verdicts)
    return (
        f"The paper states {len(verdicts)} orderings of the two methods. Each needs runs of its "
        f"full length, and {decided or 'none'} of them {'are' if decided > 1 else 'is'} settled "
        "here."
    )
