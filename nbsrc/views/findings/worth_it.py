"""When is MAML worth it? Our findings on Gao & Sener's question."""

import numpy as np
import pandas as pd
from matplotlib.ticker import EngFormatter, PercentFormatter, ScalarFormatter

from nbsrc import linear
from nbsrc.experiments.results import against_paper, stored
from nbsrc.experiments.statistics import CONFIDENCE, mean_interval
from nbsrc.problems.rl_catalog import TABLE_1
from nbsrc.report.overview import Finding
from nbsrc.views.curves import seed_curves
from nbsrc.views.findings.common import axes, finding, length, repeats, signed, steps
from nbsrc.views.meta_rl.crossover import CHEETAH, with_settings
from nbsrc.views.meta_rl.full_runs import stored_studies
from nbsrc.views.meta_rl.results import by_length, last_leads
from nbsrc.views.style import BLUE, GREY, RED, SKY, count, line, name_curves

A2 = "tradeoff/A2_meta_rl_results"
NAMES = {"drs-ppo": "Joint training", "promp": "MAML"}
ENVIRONMENTS = {
    "HopperRandParams": "Hopper, varied physics",
    "Walker2DRandParams": "Walker, varied physics",
    "HalfCheetahRandVel": "Cheetah, varied speed",
    "Walker2DRandVel": "Walker, varied speed",
    "ML1-Reach": "Arm, reaching",
    "ML1-Push": "Arm, pushing",
    "ML10": "Arm, 10 skills",
    "ML45": "Arm, 45 skills",
}


def findings(results: str | None) -> list[Finding]:
    """The short answer, and then the findings behind it."""
    robots, _ = stored_studies(results)
    cheetah = stored("crossover", ["method", "lr", "alpha"], results)
    found, openings, wins_in_the_end = [], [], False
    for rows in by_length(robots.rows) if robots else []:
        if len(leads := _leads(rows)):
            compared = rows[rows["problem"].isin(leads["problem"])]
            shares = [against_paper(own)[0] for _, own in compared.groupby("problem")]
            openings.append(_joint_ahead(leads, min(shares)))
            found.append(at_the_papers_rates(leads, shares))
            promp = leads[(leads["problem"] == CHEETAH) & (leads["pair"] == "PPO")]
            wins_in_the_end |= min(shares) >= 1 and (promp["confidence"] < 1 - CONFIDENCE).any()
    if cheetah and len(tested := _cheetah(cheetah.rows)):
        short_answer = answer(tested, " ".join(openings), wins_in_the_end)
        found = [short_answer, *found, what_a_step_is_worth(tested)]
    return [*found, enough_tasks()]


def _leads(rows: pd.DataFrame) -> pd.DataFrame:
    """Joint training's last lead on each of the paper's environments, with PPO and with TRPO."""
    rows = rows[rows["problem"].isin(TABLE_1)]
    return last_leads(rows).dropna(subset="confidence") if len(rows) else rows


def _cheetah(rows: pd.DataFrame) -> pd.DataFrame:
    """The test rows at the step size that validation goals chose, if both methods have some.

    `best` marks each method's setting that scored highest on those goals.
    """
    rows = rows[rows["method"].isin(NAMES)]
    validated = rows.query("split == 'validation' and updates == 1")
    if validated["method"].nunique() < 2:
        return rows[:0]
    scores = validated.groupby(["method", "setup", "test_alpha"])["mean"].mean()
    best = [setup for _, setup, _ in scores.groupby("method").idxmax()]
    return with_settings(rows).query("chose").assign(best=lambda own: own["setup"].isin(best))


def _joint_ahead(leads: pd.DataFrame, share: float) -> str:
    return (
        f"With the paper's rates and {'a small' if share < 1 else 'its whole'} budget, joint "
        f"training is ahead in **{(leads['lead'] > 0).sum()} of {len(leads)}** "
        f"comparison{'s' * (len(leads) > 1)} on robots."
    )


def _basis(rows: pd.DataFrame) -> str:
    return repeats(rows["seed"].nunique(), against_paper(rows)[0])


def answer(tested: pd.DataFrame, opening: str, wins_in_the_end: bool) -> Finding:
    """Each method at its best setting on the cheetah, whose tasks need different behaviour.

    `wins_in_the_end` says that MAML surely wins there untuned, given the paper's whole budget.
    """
    once = tested.query("best and updates == 1")
    ends = once.query("samples == samples.max()").pivot_table("mean", "seed", "method").dropna()
    lead = ends["promp"] - ends["drs-ppo"]
    wins = lead.mean() > 0
    ways = ["tune its learning rates"] * bool(wins) + ["train for long"] * bool(wins_in_the_end)
    headline = (
        f"When tasks need different behaviour, and you {' or '.join(ways)}."
        if ways
        else "Not in these runs, even where tasks need different behaviour."
    )
    text = (
        "On a simulated cheetah that must run at many speeds, tuned MAML ends "
        f"**{'ahead of' if wins else 'behind'} tuned joint training in "
        f"{((lead > 0) == wins).sum()} of {count(len(lead), 'run')}**. {opening}"
    )
    ax = axes(2.4)
    for method, own in once.groupby("method"):
        seed_curves(own, "samples", "mean", ax, label=NAMES[str(method)])
    untuned = tested.query("method == 'promp' and not best and updates == 1")
    if len(untuned := untuned[untuned["setting"].str.endswith("Table 1")]):
        seed_curves(untuned, "samples", "mean", ax, label="MAML, untuned", color=SKY)
    ax.set(xlabel="simulator steps of training", ylabel="reward after adapting")
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    return finding(
        "maml_or_joint",
        headline,
        text.strip(),
        name_curves(ax),
        alt="The cheetah's reward against training steps, for joint training and for MAML",
        basis=f"Higher is better. {_basis(once)} Faint lines are single runs.",
        notebook=A2,
    )


def at_the_papers_rates(leads: pd.DataFrame, shares: list[float]) -> Finding:
    """Who is ahead at the last checkpoint, in each comparison of the paper's Figures 4 and 5.

    `shares` holds each environment's share of the paper's training. Either all are short of it,
    or none is.
    """
    short = min(shares) < 1
    ahead, total = (leads["lead"] > 0).sum(), len(leads)
    sure = (leads["confidence"] > CONFIDENCE).sum(), (leads["confidence"] < 1 - CONFIDENCE).sum()
    leader = "joint training" if 2 * ahead > total else "MAML"
    verb = "usually starts faster" if short else "usually ends ahead"
    outcome = "neither method leads more often" if 2 * ahead == total else f"{leader} {verb}"
    if total == 1:
        outcome = f"{leader} ends ahead in our one comparison"
    pairs = list(leads["pair"].unique())
    algorithms = "two algorithms" if len(pairs) > 1 else "one algorithm"
    text = (
        "MAML spends half of its samples on trying a task before it adapts, so at equal cost it "
        f"makes half as many updates. We compared the two on "
        f"{count(leads['problem'].nunique(), 'simulated robot problem')}, with {algorithms} for "
        f"reinforcement learning ({' and '.join(pairs)}). Joint training ends ahead in "
        f"**{ahead} of {total}** comparison{'s' * (total > 1)}. We are 95% sure of its lead in "
        f"{sure[0] or 'none'}, and of MAML's in {sure[1] or 'none'}."
    )
    basis = f"The runs are {length(max(shares))}"
    basis += " or less." if short and len(set(shares)) > 1 else "."
    if short:
        text += " Short runs show how the race starts, and cannot say how it ends."
    names = [name for name in ENVIRONMENTS if name in set(leads["problem"])]
    ax = axes()
    ax.axvline(0.5, color=GREY, linewidth=0.8)
    for (pair, own), marker, shift in zip(leads.groupby("pair"), "os", (-0.12, 0.12), strict=False):
        places = own["problem"].map(names.index) + shift
        for side, colour in [(own["lead"] > 0, RED), (own["lead"] <= 0, BLUE)]:
            ax.plot(own["confidence"][side], places[side], marker, color=colour, clip_on=False)
        ax.plot([], [], marker, color=GREY, label=pair)
    ax.set_yticks(range(len(names)), [ENVIRONMENTS[name] for name in names])
    ax.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5))
    ax.set_xlabel("confidence that joint training is ahead")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, borderaxespad=0)
    return finding(
        "papers_rates" if short else "papers_budget",
        f"At the paper's learning rates{'' if short else ' and budget'}, {outcome}",
        text,
        ax,
        alt="The confidence that joint training is ahead, for each robot and algorithm",
        basis=f"Orange marks a lead of joint training, and blue one of MAML, after up to "
        f"{steps(leads['samples'].max())} simulator steps. {basis}",
        notebook=A2,
    )


def what_a_step_is_worth(tested: pd.DataFrame) -> Finding:
    """The cheetah's reward before and after one step of adapting, for each setting."""
    last = tested.query("samples == samples.max()")
    rates = last["setting"].str.partition(", ")[2].replace("Table 1", "the paper's rates")
    last = last.assign(rates=rates.str.replace("lr =", "rate"))
    ends = last.pivot_table("mean", ["method", "best", "rates"], "updates").reset_index()
    ends["gain"] = ends[1] - ends[0]
    best, maml = ends[ends["best"]].set_index("method"), ends.query("method == 'promp'")
    rival = best.loc["drs-ppo"]
    above = maml[1] > rival[1]
    if above.any() and not above.all():
        opening = "In short runs, whether" if against_paper(last)[0] < 1 else "Whether"
        headline = f"{opening} MAML wins depends on its learning rates"
    else:
        headline = f"MAML ends {'ahead' if above.all() else 'behind'} at every rate that we tried"
    seeds = last.query("best and updates == 1").pivot_table("mean", "seed", "method").dropna()
    lead = mean_interval(seeds["promp"] - seeds["drs-ppo"])
    text = (
        "We trained the cheetah at more than one setting, and call each method's best one *tuned*. "
        f"Before adapting, the settings earn rewards between {signed(ends[0].min())} and "
        f"{signed(ends[0].max())}. One gradient step on the new task adds "
        f"**{signed(rival['gain'])}** to tuned joint training and "
        f"**{signed(best.loc['promp', 'gain'])}** to tuned MAML."
    )
    for row in maml[~maml["best"]].itertuples():
        text += f" It adds {signed(row.gain)} to MAML with {row.rates}."
    if not np.isnan(lead.low):
        text += (
            f" Tuned MAML's lead is {signed(lead.estimate)}, with a 95% interval from "
            f"{signed(lead.low)} to {signed(lead.high)}."
        )
    ax = axes()
    for place, row in ends.iterrows():
        colour = line(row["method"])["color"]
        ax.plot([row[0], row[1]], [place] * 2, color=colour, linewidth=2)
        ax.plot(row[0], place, "o", color=colour, markerfacecolor="white")
        ax.plot(row[1], place, "o", color=colour)
    ax.plot([], [], "o", color=GREY, markerfacecolor="white", label="before adapting")
    ax.plot([], [], "o", color=GREY, label="after one step")
    ax.set_yticks(ends.index, ends["method"].map(NAMES) + "\n" + ends["rates"])
    ax.set(xlabel="reward", ylim=(len(ends) - 0.5, -0.5))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, borderaxespad=0)
    return finding(
        "learning_rates",
        headline,
        text,
        ax,
        alt="The cheetah's reward before and after adapting, at each setting of each method",
        basis=f"α is the size of MAML's step in training. Validation goals, which are not scored "
        f"here, chose each method's tuned setting and the step at test time. {_basis(last)}",
        notebook=A2,
    )


def enough_tasks() -> Finding:
    """The paper's linear model, simulated here: its loss is exact, and no run is cut short."""
    alpha, sizes, trials = 0.5, [2, 10, 50], 1000
    tasks = [2, 5, 10, 25, 50, 100, 200, 400]
    rates = linear.win_rates(M=tasks, N=sizes, alpha=[alpha], trials=trials, seed=0)
    wins = rates.pivot(index="M", columns="N", values="after")
    ax, clauses = axes(), []
    ax.axhline(0.5, color=GREY, linewidth=0.8)
    for size, colour in zip(sizes, [GREY, SKY, BLUE], strict=True):
        ax.plot(wins[size], "o-", color=colour, markersize=4, label=f"{size} examples")
        since = wins.index[wins[size].gt(0.5)[::-1].cummin()[::-1]]
        when = f"from {since[0]} tasks on" if len(since) else f"not even with {tasks[-1]} tasks"
        clauses.append(f"with {size} examples, **{when}**")
    ax.set(xscale="log", ylim=(0, 1.02), xlabel="training tasks", ylabel="how often MAML wins")
    ax.xaxis.set_major_formatter(ScalarFormatter())
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    grows = wins.iloc[-1, -1] > 0.5 > wins.iloc[0, 0]
    return finding(
        "enough_data",
        "MAML needs enough tasks, and enough examples of each"
        if grows
        else "How the amount of data decides the winner",
        "In linear regression both methods can be solved exactly. MAML aims at the better starting "
        "point, but it needs more data to find it. When does it beat joint training more often "
        f"than not? That depends on the examples that a task adapts on: "
        f"{'; '.join(clauses[::-1])}.",
        name_curves(ax),
        alt="The share of data sets on which MAML beats joint training, by the number of tasks",
        basis=f"The paper's linear model with one input and a step of {alpha:g}. Each point is "
        f"{trials:,} simulated data sets, scored after adapting.",
        notebook="tradeoff/C4_adaptation",
    )
