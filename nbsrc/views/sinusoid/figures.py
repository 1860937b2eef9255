"""J.1's figures and its sliders' chart. `rows` is a sweep's table, as in `results`."""

import altair as alt
import numpy as np
import pandas as pd

from nbsrc.experiments.results import Study, against_paper
from nbsrc.runs.run import Run, load
from nbsrc.views.curves import panels, seed_curves
from nbsrc.views.experiment import by_run
from nbsrc.views.sinusoid.results import HARD, RUN, final_errors
from nbsrc.views.sliders import chart
from nbsrc.views.style import line, method_name, name_curves, show


def _hard_weight(rows: pd.DataFrame) -> pd.DataFrame:
    """The sum of the hard tasks' weights, for each run and checkpoint."""
    weights = rows.query("evaluation == 'weights'").astype({"task": float})
    hard = weights[weights["task"] > HARD]
    return hard.groupby([*RUN, "checkpoint"], as_index=False)["weight"].sum()


def show_errors(rows: pd.DataFrame) -> None:
    """Each test task's error against its amplitude."""
    final = final_errors(rows)
    ends = final.query("task > 4.5").pivot_table("mean", "N", "method")
    best = ends.idxmin(axis=1).map(method_name).mask(ends.std(axis=1) < 1e-6, "neither")
    lower = ", ".join(f"{name} with {n} shots" for n, name in best.items())
    title = f"Lower on the largest waves: {lower}"
    figure, axes = panels([f"{n} shots" for n in ends.index], title, sharey=True)
    for ax, (_, own) in zip(axes, final.groupby("N"), strict=True):
        pooled = own.assign(amplitude=(own["task"] // 0.1 + 0.5) * 0.1)
        for low, high in [(0.1, 1.05), (HARD, 5)]:
            ax.axvspan(low, high, color="0.9")
        seed_curves(pooled, "amplitude", "mean", ax).set(xlabel="amplitude")
    axes[0].set(ylabel="mean squared error", ylim=(0, max(ax.dataLim.y1 for ax in axes) * 1.05))
    name_curves(axes[-1])
    show(
        figure,
        "Test error after one update, in bins of ten tasks. Grey bands mark the training tasks. "
        "Faint lines are seeds.",
    )


def show_training(rows: pd.DataFrame) -> None:
    """The errors and the task weights during training, for the fewest shots in `rows`."""
    n = rows["N"].min()
    rows = rows[rows["N"] == n]
    curve, hard = rows.query("evaluation == 'curve' and updates == 1"), _hard_weight(rows)
    last = hard.query("method == 'tr-maml' and checkpoint == checkpoint.max()")["weight"].mean()
    title = f"TR-MAML ends with {last:.0%} of its weight on the five hard tasks ({n} shots)"
    figure, axes = panels(["Mean error", "Worst error", "Weight on hard tasks"], title, columns=3)
    for ax, frame, y in zip(axes, [curve, curve, hard], ["mean", "worst", "weight"], strict=True):
        seed_curves(frame, "checkpoint", y, ax).set(xlabel="iteration", ylim=(0, None))
    axes[0].set(ylabel="mean squared error", ylim=axes[1].get_ylim())
    name_curves(axes[2])
    show(
        figure,
        f"Errors on {curve['tasks'].iloc[0]:.0f} evenly spread test tasks, and the sum of five of "
        "the 100 task weights. Faint lines are seeds.",
    )


def show_fits(rows: pd.DataFrame, out: str, seed: int) -> None:
    """What each method's first run in the folder `out` makes of a small wave and a large one."""
    n = rows["N"].min()
    x, seen = np.linspace(-5, 5, 200), np.random.default_rng(seed).uniform(-5, 5, n)
    figure, axes = panels(["Amplitude 0.5", "Amplitude 5"], f"Fits after one update on {n} points")
    for ax, amplitude in zip(axes, [0.5, 5], strict=True):
        ax.plot(x, amplitude * np.sin(x - 1), color="0.6", label="truth")
        ax.plot(seen, amplitude * np.sin(seen - 1), "o", color="0.3")
        for first in rows[rows["N"] == n].drop_duplicates("method").itertuples():
            fitted = load(f"{out}/{first.run}").adapt((seen, amplitude * np.sin(seen - 1)))
            ax.plot(x, fitted.predict(x), **line(first.method))
        ax.set(xlabel="x", ylabel="y")
    name_curves(axes[1])
    show(
        figure,
        "The live runs of the first seed. Dots are the points that each network adapted on. The "
        "two panels have different scales.",
    )


def show_weight_rates(study: Study) -> None:
    """The errors at each `eta_p` of sweeps/study/weight_rate.yaml."""
    once = study.rows.query("updates == 1")
    best, ticks = once.groupby("eta_p")["worst"].mean().idxmin(), sorted(once["eta_p"].unique())
    figure, axes = panels(
        ["Mean error", "Worst error"], f"The worst error is lowest at eta_p = {best:g}", sharey=True
    )
    for ax, y in zip(axes, ["mean", "worst"], strict=True):
        seed_curves(once.assign(place=once["eta_p"].map(ticks.index)), "place", y, ax, marker="o")
        ax.set_xticks(range(len(ticks)), [f"{tick:g}" for tick in ticks])
        ax.set(xlabel="eta_p")
    axes[0].set(ylabel="mean squared error", ylim=(0, None))
    show(
        figure,
        f"TR-MAML with {once['N'].iloc[0]} shots on {once['tasks'].iloc[0]:.0f} evenly spread test "
        f"tasks, at {against_paper(once, ['N'])[0]:.0%} of the paper's budget. Faint lines are "
        f"the {once['seed'].nunique()} seeds. This chose no other run's rate. {study.origin}",
    )


def slider_rows(run: Run, errors: pd.DataFrame) -> pd.DataFrame:
    """What `slider_chart` draws: the errors after one update, and the hard tasks' weight."""
    weights = run.weight_history
    hard = weights[weights["task"] > HARD].groupby("iteration", as_index=False)["weight"].sum()
    return pd.concat([errors.query("updates == 1")[["task", "score"]], hard])


def slider_chart() -> alt.HConcatChart:
    """Error against amplitude, beside the hard tasks' weight during training."""
    error = alt.X("task:Q", title="amplitude"), alt.Y("score:Q", title="mean squared error")
    share = alt.Y("weight:Q", title="weight on the hard tasks").scale(domain=[0, 1])
    weight = alt.X("iteration:Q"), share
    return alt.hconcat(
        chart(title="The error on each test task").mark_line().encode(*error, by_run()),
        chart(title="Where the weight goes").mark_line().encode(*weight, by_run()),
    )
