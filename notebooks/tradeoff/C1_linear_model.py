# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # C.1–C.2. Where each method aims
#
# **Given endless data, do MAML and joint training even want the same starting point?** *Joint
# training* minimises the mean loss over tasks; Gao & Sener call it DRS, for domain randomised
# search. *MAML* minimises the mean loss after one gradient step on each task. For linear
# regression, sections C.1 and C.2 of their supplement give the point that each method would reach,
# which we call its *aim*. Both aims are weighted averages of the tasks' own solutions. DRS gives
# the most weight to tasks whose loss is steep. MAML gives less to those that one gradient step will
# solve anyway.
#
# **What this assumes.** You know least-squares regression, gradient descent and matrix products.
# [MAML from scratch](../maml_from_scratch.ipynb) introduces the two methods. Numbers in brackets,
# such as (9), are those of the supplement's equations.
#
# This takes about 5 seconds on two cores of an AMD EPYC. The paper's α is our `alpha`, the size of
# the adaptation step. Its M and N (`M` tasks, `N` samples) are infinite on this page;
# [C.3](C3_estimation_error.ipynb) and [C.4](C4_adaptation.ipynb) make them finite.

# %% tags=["parameters"]
preset = "quick"
seed = 0
alpha = 0.25  # the adaptation step
trials = None  # samples behind each Monte Carlo estimate

# %%
import altair as alt
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from nbsrc import notebook
from nbsrc.linear import TaskMixture
from nbsrc.notebook import (
    BLUE,
    GREEN,
    GREY,
    PURPLE,
    RED,
    BadInput,
    chart,
    claims,
    explore,
    method_colours,
    show,
    table,
)

presets = {"smoke": {"trials": 20_000}, "quick": {"trials": 1_000_000}}
given = notebook.start(presets, preset=preset, seed=seed, alpha=alpha, trials=trials)
if given.trials < 1_000:
    raise BadInput(f"trials must be at least 1,000 for a sound standard error, not {given.trials}.")
rng = np.random.default_rng(given.seed)

# %% [markdown]
# ## Two tasks and a pencil
#
# A *task* $\gamma$ is a regression problem, $y = \theta_\gamma x + \varepsilon$, with its own true
# slope $\theta_\gamma$ and noise $\varepsilon$. If we predict with the slope $\theta$ instead, half
# the squared error averages to a parabola, $\tfrac12 q(\theta - \theta_\gamma)^2$, plus a constant
# for the noise. Its curvature is $q = \mathbb{E}x^2$: where inputs are large, a wrong slope is
# costly.
#
# Take a **flat** task with $q = 1$ and $\theta_\gamma = 0$, and an equally likely **steep** task
# with $q = 3$ and $\theta_\gamma = 4$.
#
# *DRS* minimises the average of the two parabolas. They pull like springs of stiffness 1 and 3,
# and balance at $(1 \cdot 0 + 3 \cdot 4)/(1 + 3) = 3$.
#
# *MAML* is scored after a gradient step of size $\alpha$. The step multiplies the distance to
# $\theta_\gamma$ by $1 - \alpha q$, so each spring's stiffness becomes $q(1 - \alpha q)^2$. At
# $\alpha = \tfrac14$ these are $\tfrac{9}{16}$ and $\tfrac{3}{16}$. The roles have swapped, and
# the balance is at 1.
#
# Before you move the slider: at $\alpha = \tfrac13$ one step solves the steep task from anywhere.
# Where should MAML start then? And where at $\alpha = 1$?

# %%
pair = TaskMixture([0.5, 0.5], Q=[[[1]], [[3]]], theta=[[0], [4]], noise_std=[0, 0])


def parabolas(alpha: float) -> pd.DataFrame:
    start = np.linspace(-1, 5, 61)
    flat, steep = (
        q * (1 - alpha * q) ** 2 * (start - best) ** 2 / 2 for q, best in [(1, 0), (3, 4)]
    )
    losses = {"flat task": flat, "steep task": steep, "average": pair.loss(start[:, None], alpha)}
    aims = {"DRS": pair.drs_optimum()[0], "MAML": pair.maml_optimum(alpha)[0]}
    return pd.DataFrame({"start": start, **losses, **aims})


# %%
names = ["flat task", "steep task", "average"]
base = chart(width=460)
x = alt.X("start:Q", title="starting point θ").scale(domain=[-1, 5])
bowls = (
    base.transform_fold(names, as_=["curve", "loss"])
    .mark_line(clip=True)
    .encode(
        x,
        alt.Y("loss:Q", title="loss after one step").scale(domain=[0, 6]),
        alt.Color("curve:N", title="loss").scale(domain=names, range=[GREEN, PURPLE, "black"]),
    )
)
aims = (
    base.transform_filter("datum.start == 0")
    .transform_fold(["DRS", "MAML"], as_=["method", "start"])
    .mark_rule(strokeWidth=2, strokeDash=[6, 3])
    .encode(x, alt.Color("method:N", title="aim", scale=method_colours("drs", "maml")))
)
explore(
    parabolas,
    alt.layer(bowls, aims, title="Where each method would start").resolve_scale(
        color="independent"
    ),
    "Each task's loss after one exact step, as a function of where the step starts. MAML aims at "
    "the bottom of the black curve. DRS aims at where that bottom is for `alpha` = 0.",
    start={"alpha": given.alpha},
    alpha=sorted([1 / 3, *(step / 20 for step in range(21))]),
)

# %% [markdown]
# At $\alpha = \tfrac13$ the steep parabola is level, and MAML sits on the flat task's solution.
# Larger steps overshoot on the steep task, which starts to pull again. At $\alpha = 1$ one step
# solves the flat task from anywhere, so MAML starts at the steep task's solution, 4.

# %% [markdown] tags=["claim:GS-C1-risk"]
# ## The risk in any dimension
#
# A task's *risk* $R$ is its expected loss. With vector inputs the curvature is a matrix,
# $Q_\gamma = \mathbb{E}\,xx^\top$. A prediction's error has two parts: the noise, and
# $(\theta_\gamma - \theta)^\top x$. The noise has mean zero whatever $x$ is, and variance
# $\sigma_\gamma^2$, so squaring leaves no cross term:
#
# $$
# R(\theta;\gamma) = \tfrac12(\theta - \theta_\gamma)^\top Q_\gamma(\theta - \theta_\gamma)
# + \tfrac12\sigma_\gamma^2 \tag{9}
# $$
#
# Nothing in that argument is Gaussian. Only second moments enter, so bell-shaped, two-valued and
# skewed data with the same $Q_\gamma$ and $\sigma_\gamma$ should all give the same risk. We try it
# on two tasks in the plane.

# %%
plane = TaskMixture(
    probability=[0.6, 0.4],
    Q=[[[1, 0], [0, 0.5]], [[1.5, 0.5], [0.5, 1]]],
    theta=[[1, -1], [-0.5, 2]],
    noise_std=[0.5, 1],
)
unit_laws = {
    "Gaussian": rng.standard_normal,
    "random signs": lambda shape: rng.choice([-1.0, 1.0], shape),
    "skewed": lambda shape: rng.exponential(size=shape) - 1,
}


def risk(theta: np.ndarray, Q: np.ndarray, best: np.ndarray, sigma: float) -> float:
    return ((theta - best) @ Q @ (theta - best) + sigma**2) / 2


# %%
guess, rows = np.array([0.5, 0.5]), []
for task, (Q, best, sigma) in enumerate(zip(plane.Q, plane.theta, plane.noise_std, strict=True), 1):
    for law, draw in unit_laws.items():
        inputs = draw((given.trials, 2)) @ np.linalg.cholesky(Q).T
        targets = inputs @ best + sigma * draw(given.trials)
        losses = (targets - inputs @ guess) ** 2 / 2
        error = losses.std() / np.sqrt(given.trials)
        rows.append((task, law, risk(guess, Q, best, sigma), losses.mean(), error))
risks = pd.DataFrame(rows, columns=["task", "data", "(9)", "sampled", "standard error"])
table(
    risks.rename(columns={"(9)": "risk by (9)", "sampled": "sampled risk"}),
    f"The risk of θ = (½, ½), from (9) and from {given.trials:,} samples a row.",
)
sampled_risk = claims.near("sampled risk", risks.sampled, risks["(9)"], risks["standard error"])


# %% [markdown] tags=["claim:GS-C2-optima"]
# ## The two aims
#
# The spring argument carries over with matrices for stiffnesses. A step multiplies the offset from
# $\theta_\gamma$ by $I - \alpha Q_\gamma$, which turns the curvature $Q_\gamma$ into
# $S_\gamma = (I - \alpha Q_\gamma)\,Q_\gamma\,(I - \alpha Q_\gamma)$. The average of bowls is a
# bowl, and its bottom is where the pulls cancel:
#
# $$
# \theta^*_{\text{drs}} = \mathbb{E}[Q_\gamma]^{-1}\,\mathbb{E}[Q_\gamma\theta_\gamma], \qquad
# \theta^*_{\text{maml}} = \mathbb{E}[S_\gamma]^{-1}\,\mathbb{E}[S_\gamma\theta_\gamma] \tag{10}
# $$
#
# To test this we need a second method that does not use $S_\gamma$. It takes the gradient step as
# written, and hands the resulting loss to a numerical optimiser.


# %%
def aim(tasks: TaskMixture, alpha: float) -> np.ndarray:
    """(10). With alpha = 0 it is DRS's."""
    shrink = np.eye(tasks.p) - alpha * tasks.Q
    stiffness = tasks.probability[:, None, None] * (shrink @ tasks.Q @ shrink)
    return np.linalg.solve(stiffness.sum(axis=0), np.einsum("kij,kj->i", stiffness, tasks.theta))


def search(tasks: TaskMixture, alpha: float) -> np.ndarray:
    def residuals(theta: np.ndarray) -> np.ndarray:
        adapted = theta - alpha * np.einsum("kij,kj->ki", tasks.Q, theta - tasks.theta)
        roots = np.linalg.cholesky(tasks.probability[:, None, None] * tasks.Q)
        return np.einsum("kij,ki->kj", roots, adapted - tasks.theta).ravel()

    return least_squares(residuals, np.ones(tasks.p), jac="cs", method="lm", ftol=1e-15).x


# %%
cases = [(tasks, step) for tasks in (pair, plane) for step in sorted({0, 0.25, given.alpha})]
formula, searched = ([find(*case) for case in cases] for find in (aim, search))
aimed = {
    "tasks": ["flat and steep" if tasks is pair else "in the plane" for tasks, _ in cases],
    "alpha": [float(step) for _, step in cases],
    "aim by (10)": [", ".join(f"{value:.6f}" for value in point) for point in formula],
    "aim by the optimiser": [", ".join(f"{value:.6f}" for value in point) for point in searched],
}
table(pd.DataFrame(aimed), "The best starting point, found two ways. `alpha` = 0 is DRS.")

# %% [markdown]
# In one dimension a weighted average lies between the tasks' solutions. With matrix weights that
# need not be so. Each task pulls hardest along its own steep direction, so the balance point can
# leave the segment that joins them. Here is MAML's aim as the step grows.

# %%
fig, ax = plt.subplots(figsize=(7, 4.2))
angle = np.linspace(0, 2 * np.pi, 100)
for task, (Q, best) in enumerate(zip(plane.Q, plane.theta, strict=True), 1):
    ring = np.linalg.solve(np.linalg.cholesky(Q).T, [np.cos(angle), np.sin(angle)])
    for radius in (0.3, 0.6):
        ax.plot(*(best[:, None] + radius * ring), color=GREY, linewidth=0.7)
    ax.annotate(f"task {task}", best + np.array([0.7, 0]), color=GREY, va="center")
ax.plot(*plane.theta.T, "o:", color=GREY, linewidth=1)
ax.plot(*np.transpose([aim(plane, step) for step in np.linspace(0, 1.5, 301)]), color=BLUE)
for step, shift in [(0.65, (-56, -4)), (1, (8, 0)), (1.5, (30, 0))]:
    ax.plot(*aim(plane, step), "o", color=BLUE, markersize=4)
    ax.annotate(f"α = {step}", aim(plane, step), shift, textcoords="offset points", color=BLUE)
ax.plot(*aim(plane, 0), "s", color=RED)
ax.annotate("DRS", aim(plane, 0), (8, 0), textcoords="offset points", color=RED)
ax.set(title="MAML's aim moves as the step grows", xlabel="θ₁", ylabel="θ₂")
ax.set(aspect="equal", xlim=(-2.5, 3))
show(fig, "Grey: each task's solution and contours of its risk. Blue: (10) for α from 0 to 1.5.")

# %% [markdown]
# ## When there is nothing to choose
#
# The two aims differ only because the tasks' curvatures do. If all tasks share one $Q$, the weights
# cancel in (10), and both methods aim at the plain mean of the $\theta_\gamma$. In that world MAML
# has no better start to offer, however far apart the tasks' solutions are.
#
# There is also a case that the formula does not cover. If $1/\alpha$ is an eigenvalue of that
# shared $Q$, one step solves every task along that direction, every start is equally good there,
# and $\mathbb{E}[S_\gamma]$ has no inverse. `TaskMixture.maml_optimum` then returns the shortest of
# the best starts.

# %%
alike = TaskMixture(plane.probability, [plane.Q[1]] * 2, plane.theta, plane.noise_std)
apart_if_alike = np.linalg.norm(aim(alike, 0.5) - aim(alike, 0))
drs, maml = aim(plane, 0), aim(plane, given.alpha)
scores = [
    (name, plane.loss(start), plane.loss(start, given.alpha))
    for name, start in [("DRS", drs), ("MAML", maml)]
]
table(
    pd.DataFrame(scores, columns=["start", "loss before the step", "loss after the step"]),
    f"The tasks in the plane, at alpha = {given.alpha:g}. No start has a lower loss than DRS's "
    "before the step, or than MAML's after it. If both tasks have the same $Q$, then at alpha = "
    f"0.5 the aims are {apart_if_alike:.1g} apart.",
)

# %% [markdown]
# ## Verdicts

# %%
by_hand = [aim(pair, step)[0] for step in (0, 1 / 4, 1 / 3, 1)]
library = [tasks.maml_optimum(step) for tasks, step in cases]
risk_claim = claims.claim(
    "GS-C1-risk",
    "A regression task's expected loss is the bowl "
    r"$\frac12 (\theta - \theta_\gamma)^\top Q (\theta - \theta_\gamma) + \frac12 \sigma^2$.",
    sampled_risk,
)
optima_claim = claims.claim(
    "GS-C2-optima",
    "Both methods aim at a weighted average of the tasks' solutions. Joint training's weights are "
    r"the curvatures $Q$, and MAML's are $(I - \alpha Q) Q (I - \alpha Q)$.",
    claims.equal("against a hand calculation", by_hand, [3, 1, 0, 4], 1e-10),
    claims.equal("against a numerical optimiser", np.hstack(formula), np.hstack(searched), 1e-8),
    claims.equal("against `nbsrc.linear`", np.hstack(formula), np.hstack(library), 1e-10),
)

# %%
notebook.conclude(
    "In linear regression, joint training weights each task's solution by the curvature of its "
    "loss, and MAML by the curvature that is left after a step. For a flat task with solution 0 "
    f"and a steep one with solution 4, joint training aims at {by_hand[0]:.3g}, and MAML with a "
    f"step of ¼ at {by_hand[1]:.3g}. The paper's formulas for these aims are within "
    f"{abs(np.hstack(formula) - np.hstack(searched)).max():.1g} of a numerical optimiser's.",
    risk_claim,
    optima_claim,
)

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** For the flat and the steep task, find a step $\alpha > 0$ at which MAML aims at
# the same point as DRS.
#
# <details><summary>Solution</summary>
#
# The stiffnesses must keep their ratio, so $(1 - \alpha)^2 = (1 - 3\alpha)^2$, which gives
# $\alpha = \frac12$. That step halves the distance on the flat task, and overshoots by half on the
# steep one.
#
# ```python
# assert np.allclose(aim(pair, 0.5), aim(pair, 0))
# assert not np.allclose(aim(pair, 0.45), aim(pair, 0))
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** Make the steep task rare, with probability 0.1. Where does each method aim with
# $\alpha = \frac14$? Where would a method aim that minimised the *worse* of the two tasks' losses
# after the step?
#
# <details><summary>Solution</summary>
#
# DRS aims at $1.2/(0.9 + 0.3) = 1$, and MAML at $1.2/(8.1 + 0.3) = \frac17$. The worse loss is
# least where the two parabolas cross, $9\theta^2 = 3(4 - \theta)^2$, so at
# $\theta = 4/(1 + \sqrt3)$. That does not depend on how rare a task is, which is the idea of
# [TR-MAML](../robust/A_assumptions.ipynb).
#
# ```python
# rare = TaskMixture([0.9, 0.1], pair.Q, pair.theta, pair.noise_std)
# assert np.allclose([aim(rare, 0)[0], aim(rare, 0.25)[0]], [1, 1 / 7])
# curves = parabolas(0.25).set_index("start")
# assert abs(curves[["flat task", "steep task"]].max(axis=1).idxmin() - 4 / (1 + 3**0.5)) < 0.1
# ```
#
# </details>
