# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # C.4. When MAML is worth it
#
# **Once the model has adapted to a new task, does it matter whether MAML or joint training chose
# its start?** Gao & Sener call joint training DRS, for domain randomised search. Section C.4 of
# their supplement gives the loss after adaptation and shows that, with endless data, adapting from
# MAML's start can only help (Theorem 5). Their simulation asks what is left of that with finite
# data. We run it at full size.
#
# There is a trade-off. DRS aims at a point that ignores adaptation, and finds it accurately. MAML
# aims at the best point to adapt from, but its estimate of that point is noisier. So the winner
# depends on how many tasks there are, and on how far apart the two aims lie.
#
# **What this assumes.** You have read [C.1–C.2](C1_linear_model.ipynb), where a task has a true
# solution $\theta_\gamma$, a curvature $Q$ and noise of variance $\sigma^2$, and a method's *aim*
# is the start that it would choose with endless data. Numbers in brackets, such as (30), are those
# of the supplement's equations.
#
# This takes about 15 seconds on two cores of an AMD EPYC. The paper's α, M and N are our `alpha`
# (the adaptation step), `M` (training tasks) and `N` (samples that a task adapts on; it has as many
# again to be scored on). `p` and `beta` are its dimension and its largest curvature.

# %% tags=["parameters"]
preset = "quick"
seed = 0
alpha = 0.5  # the text and the sliders begin at this alpha, M and N
M = 25
N = 10
p = 1  # the dimension
beta = 2.0  # the largest curvature
trials = None  # data sets for each M and N; the paper has 1,000

# %%
import json
import time

import altair as alt
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from scipy import stats

from nbsrc import linear, notebook
from nbsrc.notebook import (
    BLUE,
    GREY,
    RED,
    SKY,
    chart,
    claims,
    explore,
    including,
    line,
    method_colours,
    name_curves,
    show,
    table,
)

# %%
larger = [5, 10, 25, 50, 100, 150, 200, 250, 300, 350, 400]
paper_grid = {"alpha": [step / 20 for step in range(21)], "M": [2, *larger], "N": [1, *larger]}
small_grid = {"alpha": [0.0, 0.2, 0.5, 0.8], "M": [2, 10, 25, 100], "N": [1, 10, 100]}
presets = {
    "smoke": {"trials": 100, "draws": 20_000, "grid": small_grid},
    "quick": {"trials": 1_000, "draws": 400_000, "grid": paper_grid},
}
given = notebook.start(
    presets, preset=preset, seed=seed, alpha=alpha, M=M, N=N, p=p, beta=beta, trials=trials
)
paper_tasks = linear.UniformTasks(given.p, given.beta)
rng = np.random.default_rng(given.seed)

# %% [markdown] tags=["claim:GS-C4-loss"]
# ## A step can make things worse
#
# Take one task with standard normal inputs and noise, and start one unit from its solution. The
# loss, half the squared error, is ½ for the distance plus ½ for the noise. An exact gradient step
# with $\alpha = 1$ lands on the solution, and leaves only the noise.
#
# Now estimate the gradient from $N$ samples. The step misjudges the curvature, because the mean of
# $x^2$ has variance $2/N$. It also follows the noise, because the mean of $x\varepsilon$ has
# variance $1/N$. The loss becomes $\tfrac12(1 + 3/N)$. With one sample that is 2, twice what we
# started with, and it takes three samples for the step to do no harm.
#
# The general formula has the same three parts: what an exact step leaves, the error in the
# curvature, and the noise in the step. For Gaussian inputs, and with $u = \theta - \theta_\gamma$,
# the expected loss is
#
# $$
# \tfrac12\,u^\top A\,u + \tfrac12\sigma^2\left(1 + \frac{\alpha^2}{N}\operatorname{tr}Q^2\right),
# \qquad A = (I - \alpha Q)\,Q\,(I - \alpha Q)
# + \frac{\alpha^2}{N}\left(Q^3 + Q\operatorname{tr}Q^2\right)
# $$
#
# We test it the slow way: draw a task, draw $N$ samples, take the step, and score a fresh sample.

# %%
one = linear.TaskMixture([1], Q=[[[1]]], theta=[[0]], noise_std=[1])
three = linear.TaskMixture(
    [0.5, 0.3, 0.2], Q=[[[0.5]], [[1]], [[2]]], theta=[[-1], [0.5], [2]], noise_std=[0.5, 1, 0.25]
)
plane = linear.TaskMixture(
    [0.6, 0.4], [[[1, 0], [0, 0.5]], [[1.5, 0.5], [0.5, 1]]], [[1, -1], [-0.5, 2]], [0.5, 1]
)


def expected_loss(tasks: linear.TaskMixture, start: np.ndarray, alpha: float, N: int) -> float:
    losses = []
    for Q, best, sigma in zip(tasks.Q, tasks.theta, tasks.noise_std, strict=True):
        shrink, jitter, u = np.eye(tasks.p) - alpha * Q, alpha**2 / N, start - best
        A = shrink @ Q @ shrink + jitter * (Q @ Q @ Q + np.trace(Q @ Q) * Q)
        losses.append((u @ A @ u + sigma**2 * (1 + jitter * np.trace(Q @ Q))) / 2)
    return tasks.probability @ losses


def adapt_and_score(tasks: linear.Tasks, start: np.ndarray, alpha: float, N: int) -> np.ndarray:
    root, best, sigma = tasks.draw(rng, given.draws)
    x = rng.standard_normal((given.draws, N + 1, tasks.p)) @ root.mT
    y = (x @ best[..., None])[..., 0] + sigma[:, None] * rng.standard_normal(x.shape[:2])
    adapted = start - alpha * np.mean((x @ start - y)[:, :N, None] * x[:, :N], axis=1)
    return (np.sum(x[:, N] * adapted, axis=1) - y[:, N]) ** 2 / 2


# %%
populations, rows = {"one task": one, "three on a line": three, "two in the plane": plane}, []
for name, tasks in populations.items():
    for step, n in [(1.0, 3), (1.0, 10)] if tasks is one else [(0.25, 2), (0.5, 10)]:
        case = np.ones(tasks.p), step, n
        scores = adapt_and_score(tasks, *case)
        formulas = expected_loss(tasks, *case), tasks.loss(*case)
        rows.append((name, step, n, *formulas, scores.mean(), stats.sem(scores)))
columns = ["tasks", "alpha", "N", "formula", "library", "simulated", "standard error"]
losses = pd.DataFrame(rows, columns=columns)
table(
    losses.drop(columns="library"),
    f"The loss after one step from θ = 1 in every coordinate; {given.draws:,} adaptations a row.",
)
by_hand = [expected_loss(one, np.ones(1), 1, n) for n in (1, 3)]
loss_claim = claims.claim(
    "GS-C4-loss",
    "The expected loss after one step on $N$ samples is the quadratic function of the starting "
    "point that section C.4 gives.",
    claims.equal("against a hand calculation", by_hand, [2, 1], 1e-12),
    claims.near("against simulation", losses.simulated, losses.formula, losses["standard error"]),
    claims.equal("against `nbsrc.linear`", losses.library, losses.formula, 1e-12),
)


# %% [markdown] tags=["claim:GS-C4-thm5"]
# ## With exact gradients, a larger step helps until it overshoots
#
# Let $N$ be infinite, and for each $\alpha$ start from MAML's best point. Theorem 5 says that the
# resulting loss (30) never rises as $\alpha$ goes from 0 to $1/\beta$, where $\beta$ is the largest
# curvature of any task. At $\alpha = 0$ it is DRS's loss without adaptation, the best that any
# fixed model can do.
#
# The paper differentiates (30) term by term, but there is a short cut. The best start moves with
# $\alpha$, yet at a minimum a small move costs nothing, so we may hold it still. What is left is
#
# $$
# \frac{d\,(30)}{d\alpha} = -\,\mathbb{E}\left[u^\top Q\,(I - \alpha Q)\,Q\,u\right], \qquad
# u = \theta^*_{\text{maml}} - \theta_\gamma
# $$
#
# That cannot be positive while $I - \alpha Q$ has no negative eigenvalue, which is to say until
# some task overshoots. If all tasks have the same curvature, they overshoot together, and the
# curve should turn at exactly $1/\beta$.


# %%
def best_loss(tasks: linear.Tasks, alpha: float, N: int | None = None) -> float:
    return float(tasks.loss(tasks.maml_optimum(alpha, N), alpha, N))


def derivative(tasks: linear.TaskMixture, alpha: float) -> float:
    u = tasks.maml_optimum(alpha) - tasks.theta
    bend = tasks.Q @ (np.eye(tasks.p) - alpha * tasks.Q) @ tasks.Q
    return -np.einsum("k,ki,kij,kj", tasks.probability, u, bend, u)


level = linear.TaskMixture([0.5, 0.5], [[[2]], [[2]]], [[-1], [1]], [1, 1])
reach, h = np.linspace(0, 1, 21), 1e-5
inside = [(tasks, r / tasks.beta) for tasks in (three, plane, level) for r in reach[1:]]
slopes = [derivative(tasks, step) for tasks, step in inside]
differences = [(best_loss(t, step + h) - best_loss(t, step - h)) / (2 * h) for t, step in inside]
rises = [np.diff([best_loss(t, r / t.beta) for r in reach]) for t in (three, plane, level)]
turn = min(np.linspace(0, 2, 201), key=lambda r: best_loss(level, r / level.beta))
theorem_5 = claims.claim(
    "GS-C4-thm5",
    "Theorem 5: with exact gradients, MAML's best loss after adaptation does not rise as the step "
    r"$\alpha$ grows from 0 to $1/\beta$, where $\beta$ is the largest curvature.",
    claims.between(r"largest change as $\alpha$ grows", np.max(rises), high=0),
    claims.equal("derivative against finite differences", slopes, differences, 1e-7),
    claims.equal(r"$\alpha\beta$ where the loss turns, for equal curvatures", turn, 1, 0.005),
)

# %%
fig, (left, right) = plt.subplots(1, 2, figsize=(8.4, 3.4), sharey=True)
steps = np.linspace(0, 0.8, 81)
for ax, n, title in [
    (left, None, "Exact gradients: MAML's aim wins"),
    (right, 10, "Ten samples: it can lose"),
]:
    ax.axvspan(0, 1 / three.beta, color=GREY, alpha=0.08, linewidth=0)
    ax.plot(steps, [three.loss(three.drs_optimum(), a, n) for a in steps], **line("drs"))
    ax.plot(steps, [three.loss(three.maml_optimum(a), a, n) for a in steps], **line("maml"))
    ax.set(title=title, xlabel="step alpha", ylim=(0.2, 1))
right.plot(steps, [best_loss(three, a, 10) for a in steps], ":", color=SKY, label="best start")
left.set_ylabel("loss after one step")
for ax in (left, right):
    name_curves(ax)
show(
    fig,
    "Three tasks on a line, adapted from each method's aim (10). Shading marks α ≤ 1/β. The blue "
    "curve on the left is (30). On the right the same starts adapt on ten samples.",
)
from_aim, from_drs = three.loss([three.maml_optimum(0.5), three.drs_optimum()], 0.5, 10)
notebook.say(
    f"For equal curvatures the curve turns at αβ = {turn:.2f}, and the derivative above matches "
    f"finite differences to {np.abs(np.subtract(slopes, differences)).max():.0e}.\n\n"
    "The theorem needs its infinite N. With ten samples and alpha = 0.5, the start that is best "
    f"for exact gradients scores {from_aim:.3f}, DRS's scores {from_drs:.3f}, and the best start "
    f"for ten samples scores {best_loss(three, 0.5, 10):.3f}. That last is where MAML's estimate "
    "[really goes](C3_estimation_error.ipynb) as tasks accumulate."
)

# %% [markdown]
# ## The race on finite data
#
# Now both methods must learn their start from $M$ tasks, with $2N$ samples each. The tasks are the
# paper's: $\theta_\gamma$ is uniform on $[0, \beta]^p$, its entries are also the curvatures, along
# random axes, and the noise variance is uniform on $[0, \beta]$. We fit both methods to the same
# data set, score both by the formula above, and count how often MAML's loss is the lower. We call
# each combination of $M$, $N$ and $\alpha$ a *cell*.
#
# A method's loss above the best possible has two parts:
#
# - **Modelling error** is what it would keep with endless tasks, for aiming at the wrong point.
#   Before adaptation only MAML has any. After adaptation only DRS has.
# - **Estimation error** is what having only $M$ tasks adds. MAML should have more, because only
#   half of the samples serve as its targets, and it sees them through a step that is itself noisy.
#
# So we expect DRS to win before adaptation, and MAML to win after it once $M$ is large enough for
# its extra estimation error to fall below DRS's modelling error.

# %%
cell = {"alpha": given.alpha, "M": given.M, "N": given.N}
grid = including(given.grid, cell)
# Seconds for each task drawn, roughly, as measured on one core of an AMD EPYC for p up to 10.
each = 3e-7 if given.p == 1 else 1e-6 * given.p + 2e-8 * given.p**2
estimate = max(grid["M"]) * len(grid["N"]) * given.trials * each
if estimate > 120:
    notebook.say(f"This simulation should take about {estimate / 60:,.0f} minutes.")
began = time.process_time()
results = linear.simulate(paper_tasks, **grid, trials=given.trials, seed=given.seed)
notebook.say(
    f"We ran {len(grid['M'])} values of M × {len(grid['N'])} of N × {len(grid['alpha'])} of alpha, "
    f"with {given.trials:,} data sets a cell, in {time.process_time() - began:.1f} seconds of "
    "processor time. No sample is drawn: each task's sums of products come straight from their "
    "distribution, and serve every alpha."
)

# %% [markdown]
# The maps show which method wins, and the bars show why. In each bar the solid part is modelling
# error and the pale part is estimation error. Raise `M`, and watch which part changes.

# %%
row_of = {key: i for i, key in enumerate(zip(results.alpha, results.M, results.N, strict=True))}
# Rounding lets a zero be drawn as zero, on an axis that follows the bars.
keyed = results.round(12).assign(key=results.alpha.map(grid["alpha"].index))
keyed = pd.DataFrame(keyed.to_numpy(), columns=keyed.columns)  # One array is quick to slice.


def one_cell(alpha: float, M: int, N: int) -> pd.DataFrame:
    row = row_of[alpha, M, N]
    return keyed[row : row + 1]


# A whole map for each slider position would swell the page, so a cell looks up its alpha's map.
shares = results[["M", "N", "before", "after"]].round(4).groupby(results.alpha)
listed = [{"key": grid["alpha"].index(a), **rows.to_dict("list")} for a, rows in shares]
maps = alt.InlineData(json.dumps(listed), format={"type": "json"})  # Altair copies lists slowly.


# %%
def win_map(stage: str) -> alt.LayerChart:
    base = chart(width=300, height=230)
    x, y = alt.X("n:O", title="samples N").axis(labelAngle=0), alt.Y("m:O", title="tasks M")
    y = y.scale(reverse=True)
    cells = (
        base.transform_lookup(
            "key", from_=alt.LookupData(maps, "key", ["M", "N", stage]), as_=["m", "n", "share"]
        )
        .transform_flatten(["m", "n", "share"])
        .encode(x, y)
    )
    shades = alt.Scale(domain=[0, 0.5, 1], range=[RED, "#f7f7f7", BLUE], interpolate="rgb")
    colour = alt.Color("share:Q", title="MAML wins", scale=shades).legend(format="%")
    titles = {"m:O": "tasks M", "n:O": "samples N", "share:Q": "share that MAML wins"}
    tips = [alt.Tooltip(field, title=title) for field, title in titles.items()]
    return alt.layer(
        cells.mark_rect().encode(colour, tooltip=tips),
        cells.transform_filter("datum.share > 0.5").mark_circle(color="black", size=8),
        base.transform_calculate(m="datum.M", n="datum.N")
        .mark_rect(filled=False, stroke="black", strokeWidth=2)
        .encode(x, y),
        title=f"{stage.capitalize()} adaptation",
    )


# %%
def error_split(stage: str) -> alt.Chart:
    parts = [name for name in results if name.startswith(f"{stage}_")]
    return (
        chart(width=110, height=230, title="In the outlined cell")
        .transform_fold(parts, as_=["name", "loss"])
        .transform_calculate(
            method="upper(split(datum.name, '_')[1])", error="split(datum.name, '_')[2]"
        )
        .mark_bar()
        .encode(
            alt.X("method:N", title=None).axis(labelAngle=0),
            alt.Y("loss:Q", title="mean loss above the best possible").axis(format="~g"),
            alt.Color("method:N", scale=method_colours("drs", "maml"), legend=None),
            alt.Opacity("error:O").scale(domain=["estimation", "modelling"], range=[0.35, 1]),
            alt.Order("error:N", sort="descending"),
            tooltip=["method:N", "error:N", "loss:Q"],
        )
    )


# %%
panels = [
    (win_map(stage) | error_split(stage)).resolve_scale(color="independent")
    for stage in ("before", "after")
]
explore(
    one_cell,
    alt.vconcat(*panels, title="Which method wins, and why").resolve_scale(color="independent"),
    f"Maps: the share of {given.trials:,} data sets on which MAML has the lower loss; dots mark a "
    f"share above one half. A share's standard error is at most {0.5 / given.trials**0.5:.3f}. "
    "Bars: each method's excess loss at the chosen `M` and `N`, on a scale that follows the bars. "
    "With very few tasks, rare very poor fits dominate these means. An estimation error is below "
    "zero where a method's bias on little data happens to point the right way.",
    start=cell,
    **grid,
)

# %%
here = results.iloc[row_of[given.alpha, given.M, given.N]]
column = results[results.alpha.eq(given.alpha) & results.N.eq(given.N)]
behind = column.M[column.after <= 0.5].to_numpy().max(initial=0)
ahead = column.M[column.M.gt(behind)]
crossing = (
    f"MAML wins most data sets after adaptation from $M = {ahead.min()}$ on"
    if len(ahead)
    else f"MAML wins no more than half of the data sets after adaptation, even at $M = {behind}$"
)
notebook.say(
    f"At alpha = {given.alpha:g}, M = {given.M} and N = {given.N}, MAML wins {here.before:.0%} of "
    f"data sets before adaptation and {here.after:.0%} after. After adaptation, DRS pays "
    f"{here.after_drs_modelling:.2g} in modelling error and {here.after_drs_estimation:.2g} in "
    f"estimation error. MAML pays {here.after_maml_estimation:.2g}, all in estimation error. At "
    f"this alpha and N, {crossing}."
)

# %% [markdown]
# A share of wins does not say by how much. So we follow one column of the map upwards, and plot
# each method's loss above the best possible. As tasks accumulate, that must tend to the method's
# modelling error, which after adaptation is zero for MAML.

# %%
fig, ax = plt.subplots()
at_the_end = {}
for method in ("drs", "maml"):
    excess = column[f"after_{method}_modelling"] + column[f"after_{method}_estimation"]
    at_the_end[method.upper()] = excess.iloc[-1]
    ax.loglog(column.M, excess, marker="o", markersize=4, **line(method))
if here.after_drs_modelling > 1e-12:
    ax.plot(column.M, column.after_drs_modelling, ":", color=GREY, label="DRS's modelling error")
lower = min(at_the_end, key=at_the_end.get)
ax.set(title=f"With {column.M.max():,} tasks, {lower} has the lower mean loss", xlabel="tasks M")
ax.set_ylabel("mean loss above the best possible")
show(
    name_curves(ax),
    f"After adaptation, at alpha = {given.alpha:g} and N = {given.N}; means of {given.trials:,} "
    f"data sets. For scale, the best possible loss is "
    f"{best_loss(paper_tasks, given.alpha, given.N):.3g}, noise included.",
)

# %% [markdown]
# ## How the step moves the boundary
#
# At $\alpha = 0$ the two aims coincide, and MAML is simply DRS with half of the data thrown away.
# As the step grows, the aims part and MAML has something to win. That does not go on for ever.
# Beyond $1/\beta$ the steep tasks overshoot and regain their weight, so MAML's aim swings back
# across DRS's, and near the crossing there is again nothing to win. Where that happens depends on
# $N$, so with the paper's $p = 1$ and $\beta = 2$ it shows as a stripe that DRS keeps all the way
# up the map.

# %%
shades = LinearSegmentedColormap.from_list("wins", [RED, "#f7f7f7", BLUE])


def contour_map(results: pd.DataFrame, alpha: float, ax: Axes) -> Axes:
    shares = results[results.alpha == alpha].pivot(index="M", columns="N", values="after")
    ax.contourf(shares.columns, shares.index, shares, np.linspace(0, 1, 11), cmap=shades)
    ax.contour(shares.columns, shares.index, shares, [0.5], colors="black", linewidths=1)
    ax.set(xscale="log", yscale="log", title=f"alpha = {alpha:g}", xlabel="samples N")
    return ax


fig, axes = plt.subplots(1, 4, figsize=(8.6, 2.9), sharey=True)
for ax, step in zip(axes, small_grid["alpha"], strict=True):
    contour_map(results, step, ax)
axes[0].set_ylabel("tasks M")
fig.colorbar(axes[0].collections[0], ax=axes, label="share that MAML wins", ticks=[0, 0.5, 1])
fig.suptitle("The share that MAML wins, at four step sizes", x=0.01, ha="left")
show(
    fig,
    "After adaptation, as filled contours on log axes. The black line is a share of one half. "
    "At alpha = 0 and large N the race is a near tie, so the line there follows chance.",
)

# %% [markdown]
# ## Where we depart from the authors' code
#
# - We score each estimate with the population's exact moments. They estimate the moments once, from
#   1,000 tasks, which can tip a close race.
# - Our data sets for a larger $M$ extend those for a smaller one. Each cell still has independent
#   data sets, but cells in a column share some of their luck.
# - Blue is MAML here, as on every page of this report. Their maps colour MAML's wins red.
#
# The supplement gives no numbers for these maps, so they carry no verdict. The two claims below
# are C.4's own.
#
# ## Verdicts

# %%
outcome = {"agrees": "passes", "differs": "fails"}
stepping = results[results.alpha > 0]
notebook.conclude(
    f"We ran the paper's simulation of linear regression, with $p = {given.p}$ and "
    f"$\\beta = {given.beta:g}$, at {len(stepping):,} settings of the number of tasks $M$, the "
    "samples $N$ and a positive step size. Scored after adaptation, MAML beats joint training on "
    f"most data sets at {np.mean(stepping.after > 0.5):.0%} of these settings. Scored before "
    f"adaptation, it does so at {np.mean(stepping.before > 0.5):.0%}. With a step of "
    f"{given.alpha:g} and $N = {given.N}$, {crossing}. "
    "The formula for the loss after adaptation "
    f"{outcome[loss_claim.verdict]} its checks, and Theorem 5 "
    f"{outcome[theorem_5.verdict]} its own.",
    loss_claim,
    theorem_5,
)

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** Return to the one task of the first section, starting one unit from its solution.
# Write its loss after a step of size $\alpha$ on $N$ samples, and find the best $\alpha$. What is
# it for $N = 1$?
#
# <details><summary>Solution</summary>
#
# The loss is $\frac12\left((1 - \alpha)^2 + 3\alpha^2/N + 1\right)$, which is least at
# $\alpha = N/(N + 3)$. With one sample the best step is $\frac14$, although an exact gradient calls
# for 1. The fewer the samples, the shorter the step should be.
#
# ```python
# for samples in (1, 3, 12):
#     best = min(np.linspace(0, 1, 101), key=lambda a: expected_loss(one, np.ones(1), a, samples))
#     assert np.isclose(best, samples / (samples + 3))
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** The tasks in `level` all have the same curvature. Predict the modelling error of
# DRS after adaptation. With $\alpha = 0.25$ and $N = 10$, would MAML still come to win nearly every
# data set as tasks are added? Simulate it.
#
# <details><summary>Solution</summary>
#
# With equal curvatures both methods aim at the mean of the solutions, so DRS has no modelling
# error. Only estimation error is left, and more tasks shrink it for both methods. So MAML gains
# nothing, and wins fewer than half of the data sets.
#
# ```python
# race = linear.simulate(level, M=[10, 200], N=10, alpha=0.25, trials=1000, seed=given.seed)
# assert np.allclose(race["after_drs_modelling"], 0)
# assert (race["after"] < 0.5).all()
# ```
#
# </details>
