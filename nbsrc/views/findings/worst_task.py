"""What does TR-MAML buy? Our findings on Collins et al.'s question."""

from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from nbsrc.experiments import table_4
from nbsrc.experiments.contest import TWIN
from nbsrc.experiments.results import against_paper, stored
from nbsrc.experiments.statistics import mean_interval
from nbsrc.report.overview import Finding
from nbsrc.views import sinusoid
from nbsrc.views.findings.common import axes, finding, repeats, signed, steps
from nbsrc.views.meta_rl.robust import last_rows_by_group, mean_and_worst
from nbsrc.views.style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, SKY, count, line, name_curves

J1 = "robust/J1_sinusoid"
MARKS = [("o", PURPLE), ("^", ORANGE), ("s", GREY)]  # For each number of shots.
# Each learner's name in a table, with its name here and its colour.
READERS = {
    "MAML": ("MAML", BLUE),
    "Uniform MAML": ("+ equal sampling", SKY),
    "TR-MAML": ("+ weights (TR-MAML)", GREEN),
}
CHEETAHS = {
    "drs-ppo": ("Joint training", RED),
    f"drs-ppo{TWIN}": ("+ equal sampling", ORANGE),
    "tr-drs-ppo": ("+ weights", PURPLE),
    "promp": ("MAML", BLUE),
    f"promp{TWIN}": ("+ equal sampling", SKY),
    "tr-promp": ("+ weights", GREEN),
}


def findings(results: str | None) -> list[Finding]:
    """The short answer, and then the findings behind it."""
    found = []
    if waves := stored("sinusoid", ["method", "N"], results):
        runs = sinusoid.per_seed(waves.rows).unstack("method").dropna()
        if len(runs) and set(sinusoid.METHODS) <= set(waves.rows["method"]):
            basis = repeats(waves.rows["seed"].nunique(), against_paper(waves.rows, ["N"])[0])
            found += [answer(waves.rows, runs, basis), how_reliably(runs, basis)]
    if images := stored("images", ["ways", "N", "method", "sampling"], results):
        found += alphabets(table_4.named(images.rows))
    if cheetah := stored("robust_meta_rl", ["method", "sampling"], results):
        found += rare_speeds(cheetah.rows)
    return found


def _changes(runs: pd.DataFrame) -> pd.Series:
    """TR-MAML's statistics relative to MAML's, less 1."""
    means = runs.mean().unstack("method")
    return means["tr-maml"] / means["maml"] - 1


def _moves(change: float, what: str) -> str:
    return f"**{'lowers' if change < 0 else 'raises'} {what} by {abs(change):.0%}**"


def _sign(runs: pd.DataFrame, statistic: str) -> int:
    """The sign of TR-MAML minus MAML, or 0 where the 95% interval holds both."""
    return mean_interval(runs[statistic, "tr-maml"] - runs[statistic, "maml"]).sign


def answer(rows: pd.DataFrame, runs: pd.DataFrame, basis: str) -> Finding:
    """The sinusoid's error against amplitude, at the most shots that the study has."""
    shots = runs.index.get_level_values("N").max()
    own = runs.loc[shots]
    change, worst, mean = _changes(own), _sign(own, "worst"), _sign(own, "mean")
    gain = {
        -1: "A better worst task",
        0: "No clear gain on the worst task",
        1: "A worse worst task",
    }
    price = {-1: "and a better average", 0: "at no clear cost on average"}
    paid = f"{'at the price of' if worst < 0 else 'and'} a worse average"
    text = (
        "The tasks are sine waves to fit, and large waves are rare and hard. With "
        f"{shots} examples of a new wave, TR-MAML {_moves(change['worst'], 'the worst error')} "
        f"against MAML, and {_moves(change['mean'], 'the mean error')}."
    )
    if unclear := [n for n, few in runs.groupby("N") if n != shots and _sign(few, "worst") >= 0]:
        text += f" With {' or '.join(map(str, unclear))} examples, we cannot show a gain."
    errors = sinusoid.final_errors(rows[rows["N"] == shots])
    errors = errors.assign(amplitude=(errors["task"] // 0.1 + 0.5) * 0.1)
    ax = axes(2.4)
    for method in sinusoid.METHODS:
        curve = errors[errors["method"] == method].groupby("amplitude")["mean"].mean()
        ax.plot(curve, linewidth=2, **line(method))
    ax.set(xlabel="height of the wave, from easy to hard", ylabel="error after adapting")
    ax.set_ylim(bottom=0)
    return finding(
        "worst_task",
        f"{gain[worst]}, {price.get(mean, paid)}.",
        text,
        name_curves(ax),
        alt="The squared error against the wave's amplitude, for MAML and for TR-MAML",
        basis=f"Lower is better. {basis}",
        notebook=J1,
    )


def how_reliably(runs: pd.DataFrame, basis: str) -> Finding:
    """The worst error in each pair of runs that share their shots and seed."""
    worst = runs["worst"]
    lower = (worst["tr-maml"] < worst["maml"]).sum()
    share = "every" if lower == len(worst) else "most" if 2 * lower > len(worst) else "few"
    headline = {
        "every": "TR-MAML helps the worst task in every run",
        "most": "TR-MAML helps the worst task in most runs, but not in all",
        "few": "TR-MAML helps the worst task in half of the runs or fewer",
    }[share]
    text = (
        "We trained both methods from the same start on the same sine waves. TR-MAML has the lower "
        f"worst error in **{lower} of {len(worst)}** such pairs."
    )
    ax = axes()
    for (shots, own), (marker, colour) in zip(runs.groupby("N"), cycle(MARKS)):
        change, sure = _changes(own), _sign(own, "worst")
        text += (
            f" With {shots} examples it {_moves(change['worst'], 'that error').strip('*')} on "
            f"average{'' if sure else ', which could be chance'}, and it "
            f"{_moves(change['spread'], 'the spread over tasks').strip('*')}."
        )
        pairs = own["worst"]
        look: dict[str, Any] = {"color": colour, "alpha": 0.7, "markersize": 5}
        ax.plot(pairs["maml"], pairs["tr-maml"], marker, label=f"{shots} examples", **look)
    top = 1.05 * worst.max(axis=None)
    ax.plot([0, top], [0, top], color=GREY, linewidth=0.8)
    ax.text(0.98, 0.04, "TR-MAML is better", ha="right", color=GREY, transform=ax.transAxes)
    ax.set(xlim=(0, top), ylim=(0, top), xlabel="MAML's worst error")
    ax.set_ylabel("TR-MAML's worst error")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), handletextpad=0)
    return finding(
        "paired_runs",
        headline,
        text,
        ax,
        alt="TR-MAML's worst error against MAML's, with a point for each pair of runs",
        basis=f"Each point is a pair of runs. A run that stalls in training "
        f"ends with a large error. {basis}",
        notebook=J1,
    )


def _ladder(scores: pd.DataFrame, learners: dict[str, tuple[str, str]]) -> Axes:
    """A row for each column of `scores`, with its mean and, faintly, each seed."""
    ax = axes(1.3 + 0.25 * len(learners))
    for place, (learner, (_, colour)) in enumerate(learners.items()):
        ax.plot(scores[learner], [place] * len(scores), "o", color=colour, alpha=0.35, markersize=4)
        ax.plot(scores[learner].mean(), place, "o", color=colour, markersize=9)
    ax.set_yticks(range(len(learners)), [name for name, _ in learners.values()])
    ax.set_ylim(len(learners) - 0.5, -0.5)
    ax.grid(axis="y", color="0.92")
    ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5], integer=True))
    return ax


def alphabets(rows: pd.DataFrame) -> list[Finding]:
    """On Omniglot, how much of TR-MAML's gain is its sampling and how much its weights."""
    tables = (own for _, own in rows.groupby(["ways", "N"]) if set(READERS) <= set(own["variant"]))
    if (own := next(tables, None)) is None:
        return []
    scores = table_4.per_seed(own)["Train worst"].unstack("variant").dropna()
    plain, uniform, robust = (scores[learner].mean() for learner in READERS)
    share = table_4.budget(own)[0]
    outcome = "TR-MAML does not help the worst alphabet"
    if robust > plain:
        cause = "its sampling" if uniform - plain > robust - uniform else "its weights"
        outcome = f"most of TR-MAML's gain comes from {cause}"
    weights = mean_interval(scores["TR-MAML"] - scores["Uniform MAML"])
    text = (
        "TR-MAML changes two things: it samples all tasks equally often, and it weights the hard "
        "ones more. On Omniglot each task is to read the handwritten letters of one alphabet. On "
        f"its worst training alphabet, MAML gets **{plain:.0f}%** right. With equal sampling alone "
        f"it gets **{uniform:.0f}%**, and with the weights too **{robust:.0f}%**."
    )
    if not weights.sign:
        text += " These runs cannot tell the last two apart."
    if share < 1:
        text += " The weights may add more in longer runs."
    ax = _ladder(scores, READERS)
    ax.set_xlabel("accuracy on the worst alphabet")
    ax.xaxis.set_major_formatter(PercentFormatter(decimals=0))
    return [
        finding(
            "sampling_or_weights",
            f"{'Early in training on' if share < 1 else 'On'} handwriting, {outcome}",
            text,
            ax,
            alt="Accuracy on the worst alphabet for MAML, with equal sampling, and for TR-MAML",
            basis=f"{repeats(len(scores), share)} Small points are single runs.",
            notebook="robust/J2_few_shot_images",
        )
    ]


def rare_speeds(rows: pd.DataFrame) -> list[Finding]:
    """The task weights in reinforcement learning, with adapting and without."""
    groups = last_rows_by_group(rows)
    if not set(CHEETAHS) <= set(groups["method"]):
        return []
    runs = mean_and_worst(groups)
    scores, mean = (
        runs.pivot_table("worst", "seed", "method"),
        runs.groupby("method")["mean"].mean(),
    )
    worst = scores[list(CHEETAHS)].mean()
    best = f"{line(worst.idxmax().removesuffix(TWIN))['label']} serves rare goals best"
    if worst.idxmax() == "tr-promp":
        best = "rare goals fare best with adapting and weights together"
    headline = f"{'In short runs on' if against_paper(rows)[0] < 1 else 'On'} a robot, {best}"
    text = (
        "Neither paper tries the weights in reinforcement learning, so we did. We "
        "gave a cheetah mostly slow "
        "goal speeds and a few fast ones. Equal sampling and weights take MAML's reward on its "
        f"worst goals from **{signed(worst['promp'])} to {signed(worst['tr-promp'])}**, and its "
        f"average from {signed(mean['promp'])} to {signed(mean['tr-promp'])}. They take joint "
        f"training's worst from {signed(worst['drs-ppo'])} to {signed(worst['tr-drs-ppo'])}, and "
        f"its average from {signed(mean['drs-ppo'])} to {signed(mean['tr-drs-ppo'])}."
    )
    if not mean_interval((scores["tr-promp"] - scores[f"promp{TWIN}"]).dropna()).sign:
        text += " For MAML, these runs cannot tell the weights from equal sampling alone."
    ax = _ladder(scores, CHEETAHS)
    ax.axhline(2.5, color=GREY, linewidth=0.8)
    ax.set_xlabel("reward on the worst group of goals")
    return [
        finding(
            "rare_goals",
            headline,
            text,
            ax,
            alt="The cheetah's reward on its worst goals, for six ways of training it",
            basis=f"We made {count(len(scores), 'run')} of each method, with "
            f"{steps(groups['samples'].max())} simulator steps. Small points are single runs.",
            notebook="beyond/robust_meta_rl",
        )
    ]
