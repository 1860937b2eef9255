"""A.2's study of the inner rate: whether, and when, ProMP passes DRS+PPO on the cheetah."""

from collections.abc import Callable

import pandas as pd
from IPython.display import Markdown, display

from nbsrc.experiments.claims import in_words
from nbsrc.experiments.results import Study, against_paper
from nbsrc.experiments.statistics import mean_interval
from nbsrc.problems.rl_catalog import TABLE_1
from nbsrc.runs.recipe import resolve
from nbsrc.views.curves import panels, seed_curves
from nbsrc.views.meta_rl.results import AXES
from nbsrc.views.style import (
    BLUE,
    GREY,
    ORANGE,
    RED,
    SKY,
    method_name,
    name_curves,
    percent,
    show,
    table,
)

CHEETAH = "HalfCheetahRandVel"


def with_settings(rows: pd.DataFrame) -> pd.DataFrame:
    """The test rows, with their `setting` and whether validation goals `chose` their alpha."""
    table_1 = {"promp": TABLE_1[CHEETAH].promp_lr, "drs-ppo": TABLE_1[CHEETAH].drs_ppo_lr}
    rates = rows["lr"].map("lr = {:g}".format)
    rates = rates.mask(rows["method"] == "promp", rates + rows["alpha"].map(", α = {:g}".format))
    rates = rates.mask(rows["lr"] == rows["method"].map(table_1), "Table 1")
    rows = rows.assign(setting=rows["method"].map(method_name) + ", " + rates)
    validated = rows.query("split == 'validation' and updates == 1")
    best = validated.pivot_table("mean", "setting", "test_alpha").idxmax(axis=1)
    rows = rows.assign(chose=rows["test_alpha"] == rows["setting"].map(best))
    return rows.query("split == 'test'")


def _test_goals(seed: int, tasks: int) -> pd.Series:
    learner = resolve(CHEETAH, "promp", seed=seed).learner()
    return pd.Series([goal for _, goal in learner.test_tasks("test", int(tasks), None)])  # type: ignore[attr-defined]


def _worth(tested: pd.DataFrame) -> pd.DataFrame:
    """The last checkpoint's return `before` and `after` one update, and the `gain`."""
    last = tested.query("samples == samples.max()")
    worth = last.pivot_table("mean", ["setting", "test_alpha", "chose"], "updates")[[0, 1]]
    return worth.set_axis(["before", "after"], axis=1).eval("gain = after - before").reset_index()


def _passing(once: pd.DataFrame, setting: str) -> str:
    """Whether and when this ProMP passes the DRS+PPO that ends highest."""
    curves = once.pivot_table("mean", ["samples", "seed"], "setting")
    end = curves.loc[once["samples"].max()]
    rival = end.filter(like="DRS").mean().idxmax()
    lead = (curves[setting] - curves[rival]).groupby("samples").mean()
    since = lead.index[lead.gt(0)[::-1].cummin()[::-1]]
    when = "ends below it"
    if len(since):
        when = f"stays above it on average from {since[0]:,.0f} steps on"
    return f"{setting} {when}, with a final lead of {mean_interval(end[setting] - end[rival])}."


def _show_curves(rows: pd.DataFrame, limit: Callable[[pd.Series], float], origin: str) -> None:
    once = rows.query("updates == 1")
    end = once.query("samples == samples.max()")
    highest = end.groupby("setting")["mean"].mean().idxmax()
    limits = [limit(_test_goals(*pair)) for pair in end.groupby("seed")["tasks"].first().items()]
    figure, [ax] = panels([""], f"{highest} ends highest on the cheetah")
    figure.set_size_inches(8, 3.6)
    level = [sum(limits) / len(limits)] * 2
    ax.plot([0, once["samples"].max()], level, color=GREY, label="the best without adapting")
    for (name, own), colour in zip(once.groupby("setting"), [RED, ORANGE, BLUE, SKY], strict=False):
        seed_curves(own, "samples", "mean", ax, color=colour, label=name)
    ax.set(**AXES)
    share, departures = against_paper(rows)
    show(
        name_curves(ax),
        f"{CHEETAH}, {end['tasks'].min():.0f} test goals a seed, at the chosen alpha. "
        f"Seeds: {end['seed'].nunique()}, as faint lines. {percent(share)} of the paper's budget. "
        f"Settings that differ from its own: {in_words(departures) or 'none'}. {origin}",
    )


def show_crossover(study: Study, limit: Callable[[pd.Series], float]) -> str:
    """Show each setting's curve, what its update is worth, and when ProMP passes DRS+PPO.

    `limit` takes a seed's test goals, and gives the best return on them without adapting.
    Returns a sentence on what ProMP's update is worth, for the notebook's finding.
    """
    tested = with_settings(study.rows)
    rows, worth = tested[tested["chose"]], _worth(tested)
    _show_curves(rows, limit, study.origin)
    marked = worth.assign(chose=worth["chose"].map({True: "chosen", False: ""}))
    table(
        marked.rename(columns={"test_alpha": "α at test time", "chose": ""}),
        "What one update is worth at the last checkpoint.",
        3,
    )
    promps = worth[worth["setting"].str.startswith("ProMP")]
    passes = (_passing(rows.query("updates == 1"), name) for name in promps["setting"].unique())
    rule = (
        "Take the better DRS+PPO as the rival. With several seeds, brackets hold paired 95% "
        "intervals."
    )
    display(Markdown(" ".join([rule, *passes])))
    trained_at = rows.groupby("setting")["alpha"].first()
    gains = " and ".join(
        f"{row.gain:+.0f} at α = {row.test_alpha:g}"
        for row in promps.itertuples()
        if row.test_alpha == trained_at[row.setting]
    )
    return (
        f"On the cheetah, MAML's update changes the return by {gains}, where α is the size of the "
        "update. Each α has its own training rate."
    )
