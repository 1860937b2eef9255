# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # H. The projected rate
#
# **What changes when TR-MAML's parameters must stay in a bounded set?** After each step they are
# *projected*, which means moved to the nearest allowed point. Proposition 3 and Theorem 3, in
# section H of Collins et al.'s supplement, measure progress by the length of the projected step.
# Noise gives that length a floor which no step size lowers, so the batch must grow instead. We test
# that the floor falls as $1/M$ with the batch size $M$, as the theorem needs. One constant needs
# correcting: the printed floor should be doubled, which changes no rate.
#
# **What this assumes.** You have read [section G](G_nonconvex_rate.ipynb), whose terms *start*,
# *drift* and *weight gap* return here. From [section A](A_assumptions.ipynb) you need the game
# $\phi(w, p)$ between the parameters $w$ and the task weights $p$, which the paper's Algorithm 1
# (TR-MAML) plays, and our test problems Quad and Wave. Numbers in brackets, such as (93), are those
# of the supplement's equations.
#
# Runs in about 20 seconds on two cores of an AMD EPYC.
#
# Our `M` is the paper's batch size $C$, our $\tilde S$ is its [smoothness](E_smoothness.ipynb)
# $\tilde M$, and $\Pi_W$ is the projection onto the allowed set $W$. The learning rates of $w$ and
# $p$ are $\eta_w$ and $\eta_p$, and the second is our parameter `eta_p`.

# %% tags=["parameters"]
preset = "quick"
seed = 0
alpha = 0.25  # inner learning rate, at most 1
M = 4  # episodes in a batch
eta_p = 0.003  # task-weight learning rate where the theorem does not set it; 0 is plain MAML
trials = None  # independent runs

# %%
import math
from functools import cache

import altair as alt
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch

from nbsrc import notebook
from nbsrc.notebook import BLUE, GREEN, RED, chart, claims, explore, name_curves, show, table
from nbsrc.theory import (
    WAVE,
    Constants,
    Quad,
    TheoryProblem,
    Wave,
    bounds,
    doubles,
    every_batch,
    problems,
    project_ball,
    replicas,
    run,
)

# %%
presets = {
    "smoke": {"trials": 64, "T": 250, "roots": [2, 3, 5], "batches": [1, 4, 16]},
    "quick": {"T": 1000, "roots": [3, 5, 7, 9], "batches": [1, 2, 4, 8, 16]},
}
given = notebook.start(
    presets, preset=preset, seed=seed, alpha=alpha, M=M, eta_p=eta_p, trials=trials
)
problems.check_alpha(given.alpha)
replicas.check_trials(given.trials)
generator, sure = torch.Generator().manual_seed(given.seed), claims.STANDARD_ERRORS


# %% [markdown] tags=["claim:CMS-H-prop3"]
# ## A different measure of progress
#
# Think of the edge of $W$ as a wall. At a solution on that edge the gradient is not zero, because
# it pushes against the wall. What vanishes is the step that is actually taken. So the paper
# measures
#
# $$
# \bar g^t = \frac{w^t - w^{t+1}}{\eta_w}, \qquad w^{t+1} = \Pi_W (w^t - \eta_w \hat g_w^t).
# $$
#
# Away from the wall, $\bar g$ is simply the batch's gradient estimate $\hat g_w$, noise included.
# It therefore stays large even at a perfect solution, and dividing by $\eta_w$ cancels whatever a
# smaller step would gain.
#
# The proof tracks the fall of $\phi$, [as in section G](G_nonconvex_rate.ipynb), with one change.
# Projection is not linear, so the noise no longer averages out of the step; all we know is that
# projection does not enlarge it. If $\sigma_w^2$ bounds the variance of $\hat g_w$, this costs
# $\eta_w \sigma_w^2$ at each step:
#
# $$
# \frac{\eta_w (2 - \eta_w \tilde S)}{2} \, \mathbb E \| \bar g \|^2 \le
# \text{fall of } \phi + \text{drift of } p + \eta_w \sigma_w^2. \tag{93}
# $$
#
# Sum over the steps and divide by the factor on the left. The start and drift terms are those of
# section G, and the noise term is new:
#
# $$
# \mathbb E \| \bar g^\tau \|^2 \le \text{start} + \text{drift} +
# \frac{2 \sigma_w^2}{2 - \eta_w \tilde S}.
# $$


# %%
def experiment(
    problem: TheoryProblem,
    start: list[float],
    variance: float,
    runs: int = given.trials,
    **steps: float,
) -> dict:
    """Both sides of Proposition 3, where one episode's estimate has at most this variance."""
    T, M, eta_w, eta_p = (steps[name] for name in ("T", "M", "eta_w", "eta_p"))
    path = run(problem, start, generator, replicas=runs, **steps)
    F = problem.tasks(path.w)[0]
    descent = sum(bounds.descent_terms(problem, F[0].mean().item(), T, M, eta_w, eta_p))
    noise = variance / M / (2 - eta_w * bounds.smoothness(problem))
    step, gap = replicas.mean(path.g_bar.square().sum(-1).mean(0)), replicas.regret(F, path.p)
    return steps | {
        "actual": step.value,
        "error": step.error,
        "printed": descent + noise,
        "corrected": descent + 2 * noise,
        "gap": gap.value,
        "gap error": gap.error,
        "gap bound": bounds.weight_gap(problem, T, M, eta_p),
    }


# %% [markdown] tags=["claim:C6"]
# ## A constant to correct: a factor of two (erratum C6)
#
# The proposition prints the last term as $\sigma_w^2 / (2 - \eta_w \tilde S)$. For a small step
# that is half the variance, while $\bar g$ in the interior has the whole variance. So the simplest
# noisy problem should exceed the printed bound.
#
# Take one task with episodes $(w \,\pm\, 1)^2/2$ on $W = [-1, 1]$, without adaptation, and start at
# the minimum. The wall is never touched, and $\bar g$ is $w$ plus a mean of $M$ random signs. The
# mean of $w^2$ settles at $\eta_w / (2 - \eta_w)$ times the variance $1/M$, so
#
# $$
# \mathbb E \, \bar g^2 \to \frac{1}{M} \left( 1 + \frac{\eta_w}{2 - \eta_w} \right)
# = \frac{2 \sigma_w^2}{2 - \eta_w}.
# $$
#
# That is the corrected noise term exactly, and twice the printed one.

# %%
bowls, sizes = Quad.on_line(-1, 1), np.array(given.batches)
noisy = TheoryProblem(bowls, bowls, (2,), 0, 1, Constants(B=2, L=2, H=0, S=1, rho=0))
steps = {"T": given.T, "eta_w": 0.1, "eta_p": 1e-4}
runs = 4 * given.trials  # These means are skewed, so a standard error needs more of them.
floor = pd.DataFrame(experiment(noisy, [0.0], 1, runs, M=M, **steps) for M in given.batches)
settled = (1 - (1 - steps["eta_w"]) ** (2 * np.arange(steps["T"]))).mean()
by_hand = (1 + settled * steps["eta_w"] / (2 - steps["eta_w"])) / sizes
floor_rate, single = replicas.exponent(sizes, floor["actual"], floor["error"]), floor.iloc[0]

fig, ax = plt.subplots()
ax.loglog(sizes, floor["corrected"], color=GREEN, label="corrected bound")
ax.plot(sizes, floor["printed"], "--", color=RED, label="printed bound")
ax.plot(sizes, floor["actual"], "o", color=BLUE, label="Algorithm 1")
ax.set_xticks(sizes, labels=sizes, minor=False)
ax.set(xlabel="batch size $M$", ylabel=r"mean of $\|\bar g\|^2$")
ax.set_title(f"The noise floor has slope {floor_rate.value:.2f} in the batch size")
show(
    name_curves(ax),
    f"Means of {runs} runs of {steps['T']:,} steps, with $\\eta_w = 0.1$ and "
    "$\\eta_p = 10^{-4}$. At large $M$ both bounds consist mostly of the start and drift terms.",
)
notebook.say(
    f"At $M = 1$ we measure {single['actual']:.3f}, and the calculation by hand gives "
    f"{by_hand[0]:.3f}. The printed bound is {single['printed']:.3f} and the corrected one "
    f"{single['corrected']:.3f}."
)

# %% [markdown]
# The factor drops out in the last division of the proof; (93) before it is right. The statement
# and the proof agree on the printed form, so our machine-read copy is unlikely to be the cause.
# Theorem 3 is about orders of magnitude and is untouched. (We follow the supplement, whose $\bar g$
# projects the *estimate*. A measure built on the exact gradient would be far smaller here.)
#
# ## With a wall in the way
#
# Now for the full proposition, with adaptation, moving weights, and a disc small enough to get in
# the way. The bound on the weight gap is the same as in section G, whose proof never looks at how
# $w$ moves. We take $\sigma_w^2 = G_w^2/M$.

# %%
walled = {
    "Quad": problems.quad(given.alpha, given.seed, radius=0.1),
    "Wave": problems.wave(given.alpha, given.seed, radius=0.5),
}
origin, rows = [0.0, 0.0], []
for name, problem in walled.items():
    own = {
        "T": given.T,
        "M": given.M,
        "eta_w": 0.5 / bounds.smoothness(problem),
        "eta_p": given.eta_p,
    }
    rows.append({"problem": name} | experiment(problem, origin, bounds.G_w(problem) ** 2, **own))
general = pd.DataFrame(rows)
general["bound ÷ actual"] = general["corrected"] / general["actual"]

# %%
names = {"actual": "squared step", "corrected": "corrected bound", "gap": "weight gap"}
names |= {"gap bound": "its bound", "T": "steps T", "M": "batch size M"}
shown = general[["problem", "actual", "corrected", "bound ÷ actual", "gap", "gap bound"]]
table(
    shown.rename(columns=names),
    f"Means of {given.trials} runs of {given.T:,} steps with $\\eta_w = 1/(2 \\tilde S)$, on discs "
    "of radius 0.1 and 0.5.",
    digits=3,
)


# %% [markdown]
# Over a run, we compare the squared lengths of three things: the exact gradient, the step that is
# taken, and the step that would be taken without noise.


# %%
@cache
def lengths(M: int, eta_p: float, alpha: float) -> pd.DataFrame:
    problem, draws = (
        problems.wave(alpha, given.seed, 0.5),
        torch.Generator().manual_seed(given.seed),
    )
    eta_w = 0.5 / bounds.smoothness(problem)
    path = run(problem, origin, draws, T=120, M=M, eta_w=eta_w, eta_p=eta_p, replicas=16)
    g = (path.p.unsqueeze(-1) * problem.tasks(path.w)[1]).sum(-2)
    exact = (path.w - project_ball(path.w - eta_w * g, problem.radius)) / eta_w
    series = {"gradient": g, "step taken": path.g_bar, "step without noise": exact}
    blocks = {k: v.square().sum(-1).reshape(30, -1).mean(1).numpy() for k, v in series.items()}
    return pd.DataFrame(blocks).assign(t=range(2, 120, 4)).melt("t")


# %%
view = chart(title="The gradient and the projected step", width=460).mark_line(clip=True)
view = view.encode(
    x=alt.X("t:Q", title="step"),
    y=alt.Y("value:Q", title="squared length", scale=alt.Scale(type="log", domain=[1e-5, 1])),
    color=alt.Color("variable:N", title=None),
)
explore(
    lengths,
    view,
    "Means of 16 runs on Wave in a disc. Where $w$ rests against the wall, the gradient stays "
    "large although the steps shrink. Raise `M`, and watch the floor of the step that is taken. "
    "Then raise `eta_p`: if $w$ is pushed hard enough against the wall, that absorbs noise too.",
    start={"M": given.M, "eta_p": given.eta_p, "alpha": given.alpha},
    M=[1, 4, 16, 64],
    eta_p=[0.0, 0.003, 0.03],
    alpha=[0.0, 0.25, 0.5],
)

# %% [markdown] tags=["claim:CMS-H-thm3"]
# ## Theorem 3: grow the batch
#
# Keep $\eta_w$ fixed, and let $M = T^b$ and $\eta_p = T^{-b}$. Noise and drift then both fall as
# $T^{-b}$, and the weight gap as $T^{b - 1}$. The step's length and the gap balance at
# $b = \frac23$, where both are $T^{-1/3}$. That looks better than section G's $T^{-1/5}$, until we
# count episodes: there are $MT = T^{5/3}$ of them, and in terms of episodes the exponent is
# $-\frac15$ again.

# %%
quad = problems.quad(given.alpha, given.seed)
eta_w, variance = 0.5 / bounds.smoothness(quad), bounds.G_w(quad) ** 2
grown = pd.DataFrame(
    experiment(quad, origin, variance, T=r**3, M=r**2, eta_w=eta_w, eta_p=r**-2)
    for r in given.roots
)
grown_rate = replicas.exponent(grown["T"], grown["actual"], grown["error"])
table(
    grown[["T", "M", "actual", "corrected", "gap", "gap bound"]].rename(columns=names),
    f"Quad on the unit disc. The squared step has slope ${grown_rate.value:.2f}$ in $T$; the "
    f"theorem's exponent is −0.67.",
    digits=3,
)

# %% [markdown]
# The argument needs $G_p$, the [size of the weights' gradient
# estimate](B_gradient_estimates.ipynb), to stay bounded as $M$ grows. For $n$ tasks with losses of
# at most $B$, it uses
#
# $$
# G_p^2 = n \left( 1 + \frac{n - 1}{M} \right) B^2 \le 2 n B^2. \tag{94}
# $$
#
# This holds exactly when $M \ge n - 1$; the paper assumes $M > n$, which is enough. When every loss
# equals $B$, $G_p^2$ is the true second moment, so we can find the threshold by listing batches.

# %%
n, crests = 5, Wave.on_line(*[math.pi] * 5)
highest = TheoryProblem(crests, crests, (1,) * n, 0, constants=WAVE)
laws = {M: every_batch(highest, doubles([0]), doubles([1 / n] * n), M) for M in range(1, 9)}
moment = {M: (chance @ g_p.square().sum(1)).item() for M, (chance, _, g_p) in laws.items()}
ceiling = 2 * n * WAVE.B**2
holds = np.array(list(moment.values())) <= ceiling + 1e-10
table(
    pd.DataFrame([{"batch size M": "second moment"} | moment]),
    f"$\\mathbb E \\| \\hat g_p \\|^2$ for {n} tasks, against $2nB^2 = {ceiling}$.",
    digits=3,
)

# %% [markdown] tags=["claim:C7"]
# ## A gap in the printed proof (C7)
#
# Step (92) drops a term $\langle \delta, g \rangle$ because it has mean zero. That is right if
# $\delta$ is the noise in the gradient estimate and $g$ is the projected step of the *exact*
# gradient, which does not depend on the batch. But the text defines $\delta = \hat g_w - g$, the
# estimate minus the *projected* step, and at a wall these differ even without noise. (It also puts
# a hat on the gradient inside $g$, though its words say "full gradient"; that may be our copy.)
#
# Stand at $w = 0.9$ in $[-1, 1]$, with gradient $-1$, $\eta_w = 1$ and no noise at all.

# %%
bowl = Quad.on_line(1.9)
near_wall = TheoryProblem(bowl, bowl, (1,), alpha=0, radius=1)
g = run(near_wall, [0.9], generator, T=1, M=1, eta_w=1, eta_p=0, replicas=1).g_bar.item()
estimate = every_batch(near_wall, doubles([0.9]), doubles([1]), M=1)[1].item()
exact = near_wall.tasks(doubles([0.9]))[1].item()
notebook.say(
    f"The projected step is $g = {g:.1f}$. With the printed $\\delta$, the dropped term is "
    f"{(estimate - g) * g:.2f}. With $\\delta = \\nabla_w \\phi - \\hat g_w$, which is what the "
    f"lines around it need, it is {abs((exact - estimate) * g):g}. So this is a slip in a "
    f"definition, and the proof stands once it is mended."
)

# %% [markdown]
# ## Verdicts

# %%
weighted = pd.concat([general, grown])
proposition_claim = claims.claim(
    "CMS-H-prop3",
    "Proposition 3, corrected: on a bounded set, the mean squared projected step is at most two "
    r"terms that fade plus the noise term $2\sigma_w^2/(2 - \eta_w \tilde S)$.",
    claims.at_most(
        "squared step with two episodes", floor["actual"], floor["corrected"], sure * floor["error"]
    ),
    claims.at_most(
        "squared step on Quad and Wave",
        general["actual"],
        general["corrected"],
        sure * general["error"],
    ),
    claims.at_most(
        "weight gap", weighted["gap"], weighted["gap bound"], sure * weighted["gap error"]
    ),
    claims.near("runs against the hand calculation", floor["actual"], by_hand, floor["error"]),
)

# %%
theorem_claim = claims.claim(
    "CMS-H-thm3",
    "Theorem 3: the noise floor falls as $1/M$ with the batch size, and "
    r"$G_p^2 \le 2nB^2$ once $M \ge n - 1$, so training with a growing batch converges.",
    claims.near("the floor's exponent against $-1$", floor_rate.value, -1, floor_rate.error),
    claims.equal(r"(94) holds exactly when $M \ge n - 1$", holds, [n - 1 <= M for M in moment], 0),
    claims.at_most(
        "squared step with a growing batch",
        grown["actual"],
        grown["corrected"],
        sure * grown["error"],
    ),
)

# %%
printed_claim = claims.claim(
    "C6",
    r"As printed, Proposition 3's noise term is $\sigma_w^2/(2 - \eta_w \tilde S)$.",
    claims.at_most(
        "mean squared step", single["actual"], single["printed"], sure * single["error"]
    ),
    section="H",
    note="The term should be doubled. Theorem 3's rate does not change.",
)

# %%
notebook.conclude(
    "When the parameters must stay in a bounded set, noise keeps TR-MAML's steps from shrinking to "
    f"zero. On the simplest noisy problem their mean square is {single['actual']:.3f}. Proposition "
    f"3 allows {single['printed']:.3f} as printed, and {single['corrected']:.3f} once a factor of "
    f"two is restored. This floor falls with exponent ${floor_rate.value:.2f}$ in the batch size, "
    "where Theorem 3 needs $-1$.",
    proposition_claim,
    theorem_claim,
    printed_claim,
)

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** Minimise $(w - 3)^2/2$ on $W = [-1, 1]$ without noise. What are the gradient and
# the projected step $\bar g$ at the solution? What is $\bar g$ at $w = 0.9$ with $\eta_w = 0.5$?
#
# <details><summary>Solution</summary>
#
# The solution is $w = 1$, where the gradient is $-2$ but the projection undoes the whole step, so
# $\bar g = 0$. From 0.9 the step is cut off at 1, so $\bar g = -0.1/0.5 = -0.2$.
#
# ```python
# outside = TheoryProblem(Quad.on_line(3), Quad.on_line(3), (1,), alpha=0, radius=1)
# path = run(outside, [0.9], generator, T=2, M=1, eta_w=0.5, eta_p=0, replicas=1)
# assert torch.allclose(path.g_bar.ravel(), doubles([-0.2, 0]))
# assert outside.tasks(path.w[-1])[1].item() == -2
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** On the problem with episodes $(w \,\pm\, 1)^2/2$, you want the mean of $\bar g^2$
# below 0.3. Does it help to make $\eta_w$ a hundred times smaller than 0.1? What is the smallest
# batch that does it at $\eta_w = 0.1$?
#
# <details><summary>Solution</summary>
#
# The floor is $2/(M(2 - \eta_w))$. A smaller rate takes it only from $1.05/M$ to $1/M$. A batch of
# 3 leaves 0.35, and a batch of 4 leaves 0.26.
#
# ```python
# def floor_at(M: int, eta_w: float) -> float:
#     return experiment(noisy, [0.0], 1, 256, T=100, M=M, eta_w=eta_w, eta_p=0)["actual"]
#
#
# assert floor_at(1, 0.001) > 0.95
# assert floor_at(4, 0.1) < 0.3 < floor_at(3, 0.1)
# ```
#
# </details>
