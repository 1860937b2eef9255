# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # B. The gradient estimates
#
# **TR-MAML sees only a few episodes at a time. Do its two gradient estimates point the right way on
# average, and how large can they get?** This is Lemma 1, proved in section B of Collins et al.'s
# supplement. We list every batch that the algorithm could draw, so no answer here has sampling
# error. Both estimates are *unbiased*, which means right on average, and both bounds on their size
# can be reached exactly. The bound for the parameters needs an assumption that the paper leaves
# implicit.
#
# **What this assumes.** You know expectations and the chain rule. From [section
# A](A_assumptions.ipynb) you need the game $\phi(w, p)$ between the parameters $w$ and the task
# weights $p$, which the paper's Algorithm 1 (TR-MAML) plays, and our test problem Wave. Numbers in
# brackets, such as (15), are those of the supplement's equations.
#
# Runs in about 10 seconds on two cores of an AMD EPYC.
#
# Our `M` is the paper's batch size $C$, and our $S$ is its smoothness $\hat M$. As in section A,
# $B$ bounds a loss, $L$ bounds its slope, and its curvature lies between $-H$ and $S$.

# %% tags=["parameters"]
preset = "quick"
seed = 0
alpha = 0.5  # inner learning rate, at most 10
M = 3  # episodes in a batch, at most 10

# %%
import math

import altair as alt
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nbsrc import notebook
from nbsrc.notebook import BLUE, GREEN, GREY, RED, chart, claims, explore, name_curves, show, table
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
)

# %%
given = notebook.start(preset=preset, seed=seed, alpha=alpha, M=M)
if given.alpha > 10:
    raise notebook.BadInput(
        f"alpha must be at most 10 for accurate finite differences, not {given.alpha:g}."
    )

# %% [markdown] tags=["claim:CMS-B1-unbiased"]
# ## Two tasks, one draw
#
# There are $n$ tasks, with losses $\hat F_i$. The gradient of $\phi(w, p) = \sum_i p_i \hat F_i(w)$
# in $p$ is the list of task losses, and in $w$ it is the weighted sum of task gradients. Algorithm
# 1 draws $M$ tasks $i_k$ *uniformly*, not according to $p$, and takes one episode of each. With
# $\ell_k$ for the loss of the $k$-th episode, and $e_i$ for the vector that has a 1 in place $i$
# and zeros elsewhere, its estimates are
#
# $$
# \hat g_w = \frac{n}{M} \sum_{k=1}^M p_{i_k} \nabla \ell_k(w), \qquad
# \hat g_p = \frac{n}{M} \sum_{k=1}^M \ell_k(w) \, e_{i_k}.
# $$
#
# A task turns up in a given draw with chance $1/n$, and the factor $n$ pays that back. That is the
# whole proof of unbiasedness. Drawing uniformly has a purpose: a task whose weight has fallen to
# zero is still looked at, so it can win its weight back.
#
# Try it with losses $(w + 1)^2/2$ and $(w - 3)^2/2$, no adaptation, $w = 0$ and
# $p = (\frac34, \frac14)$. The true gradient in $w$ is $\frac34 \cdot 1 - \frac14 \cdot 3 = 0$, and
# in $p$ it is $(\frac12, \frac92)$.

# %%
bowls = Quad.on_line(-1, 3)
pair = TheoryProblem(bowls, bowls, sizes=(1, 1), alpha=0)
chance, g_w, g_p = every_batch(pair, doubles([0]), doubles([0.75, 0.25]), M=1)
draws = torch.cat([g_w, g_p], 1)
columns = ["estimate for w", "for the first weight", "for the second weight"]
listed = pd.DataFrame(torch.cat([draws, (chance @ draws)[None]]).numpy(), columns=columns)
listed.insert(0, "the batch", ["task 1", "task 2", "on average"])
table(listed, "Neither draw is near the true gradients, but their average equals them.")

# %% [markdown]
# ## Every batch of Wave
#
# With adaptation, an episode's gradient passes through the inner step:
#
# $$
# \nabla \ell(w) = (I - \alpha \nabla^2 f^{\text{train}}(w)) \,
# \nabla f^{\text{test}}(w - \alpha \nabla f^{\text{train}}(w)).
# $$
#
# Wave has nine episodes, so the batches can still be listed with their chances. Their mean should
# equal the slope of $\phi$, which we measure separately by *finite differences*: we nudge each
# coordinate up and down, and see how much $\phi$ changes.

# %%
wave = problems.wave(given.alpha, given.seed)
w, p = doubles([1.0, 0.1]), doubles([0.5, 0.3, 0.2])


def slope_of_phi(problem: TheoryProblem, h: float = 1e-6) -> Tensor:
    """∇φ at (w, p) by central differences: the entries for w, then those for p."""
    moves = h * torch.eye(5, dtype=torch.float64)
    points = torch.cat([w, p]) + torch.stack([moves, -moves])
    F = problem.adapted_losses(points[..., :2]).detach() @ problem.averaging.T
    ahead, behind = (points[..., 2:] * F).sum(-1)
    return (ahead - behind) / (2 * h)


chance, g_w, g_p = every_batch(wave, w, p, given.M)
mean, truth = chance @ torch.cat([g_w, g_p], 1), slope_of_phi(wave)
bias = (mean - truth).abs().max().item()
notebook.say(
    f"Over the {len(chance):,} distinct batches of {given.M}, the mean of the estimates is within "
    f"{bias:.0e} of the finite differences in all five coordinates."
)


# %%
def cloud(alpha: float, M: int) -> pd.DataFrame:
    problem = problems.wave(alpha, given.seed)
    chance, g_w, _ = every_batch(problem, w, p, M)
    x, y = torch.cat([g_w, slope_of_phi(problem)[None, :2]]).T.numpy()
    dots = pd.DataFrame({"x": x, "y": y, "chance": [*chance.tolist(), 0.0]}).round({"x": 2, "y": 2})
    merged = dots[:-1].groupby(["x", "y"], as_index=False).sum()  # Keeps a large M quick to draw.
    return pd.concat([merged, dots[-1:]])


# %%
base = chart(width=420, height=300).encode(
    x=alt.X("x:Q", title="first coordinate of the estimate").scale(domain={"unionWith": [-1.5, 1]}),
    y=alt.Y("y:Q", title="second coordinate").scale(domain={"unionWith": [-0.6, 0.6]}),
)
batches = base.transform_filter("datum.chance > 0").mark_circle(color=BLUE, opacity=0.5, clip=True)
target = base.transform_filter("datum.chance == 0").mark_point(
    shape="cross", color=RED, size=160, filled=True, clip=True
)
dots = batches.encode(size=alt.Size("chance:Q", scale=alt.Scale(range=[0, 200]), legend=None))
explore(
    cloud,
    (dots + target).properties(title="Larger batches close in on the true gradient"),
    "Each dot is a value that the estimate $\\hat g_w$ can take, with an area in proportion to its "
    "chance. The cross is the true gradient, which is also the dots' centre of mass. Set `M` to 1 "
    "to see the nine episodes one by one.",
    start={"alpha": given.alpha, "M": given.M},
    alpha=[0.0, 0.25, 0.5, 1.0],
    M=[1, 2, 3, 4],
)


# %% [markdown] tags=["claim:CMS-B2-gp", "claim:CMS-B2-gw"]
# ## How large the estimates get
#
# The step sizes of every later theorem come from the two estimates' *second moments*, which are
# their mean squared lengths:
#
# $$
# \mathbb E \| \hat g_p \|^2 \le G_p^2 = \frac{n (n + M - 1)}{M} B^2, \qquad
# \mathbb E \| \hat g_w \|^2 \le G_w^2 = n (1 + \alpha H)^2 L^2. \tag{15, 24}
# $$
#
# For $p$, replace every loss by $B$. Entry $i$ is then $nB/M$ times the number of draws of task
# $i$, a binomial count whose second moment is known. The proof makes no other approximation, so the
# bound is exact when all losses equal $B$.
#
# For $w$, a mean of $M$ draws is no larger in mean square than one draw, which is at worst
# $n p_i$ times a gradient of length $(1 + \alpha H) L$. So equality needs $M = 1$, all the weight
# on one task, and the longest possible gradient. A wave supplies that: start on the crest of the
# train loss and on the steepest flank of the test loss.


# %%
def moments(problem: TheoryProblem, w: Tensor, p: Tensor, M: int) -> tuple[float, float]:
    """E‖ĝ_w‖² and E‖ĝ_p‖²."""
    chance, g_w, g_p = every_batch(problem, w, p, M)
    return (chance @ g_w.square().sum(1)).item(), (chance @ g_p.square().sum(1)).item()


crest, flank = Wave.on_line(*[math.pi] * 3), Wave.on_line(*[-math.pi / 2] * 3)
highest = TheoryProblem(crest, crest, (1, 1, 1), given.alpha, constants=WAVE)
steepest = TheoryProblem(crest, flank, (1, 1, 1), given.alpha, constants=WAVE)
origin, corner = doubles([0]), doubles([1, 0, 0])
sizes = sorted({*range(1, 7), given.M})
typical_w, typical_p = np.transpose([moments(wave, w, p, M) for M in sizes])
worst_w = [moments(steepest, origin, corner, M)[0] for M in sizes]
worst_p = [moments(highest, origin, corner, M)[1] for M in sizes]
bound_w = np.full(len(sizes), bounds.G_w(wave) ** 2)
bound_p = np.array([bounds.G_p(wave, M) ** 2 for M in sizes])

# %%
fig, axes = plt.subplots(1, 2, figsize=(8, 3.2))
panels = [
    ("p", "the bound is reached at every $M$", bound_p, worst_p, typical_p),
    ("w", "it is reached at $M = 1$", bound_w, worst_w, typical_w),
]
for ax, (name, title, bound, worst, typical) in zip(axes, panels, strict=True):
    ax.plot(sizes, bound, color=GREY, label="bound")
    ax.plot(sizes, worst, "o", color=RED, label="worst case")
    ax.plot(sizes, typical, "s", color=BLUE, label="Wave")
    ax.set(title=f"${name}$: {title}", xlabel="batch size $M$", yscale="log")
    name_curves(ax).set_ylabel(rf"mean of $\|\hat g_{name}\|^2$")
show(
    fig,
    "Exact second moments against (15) and (24). The bound for $w$ ignores the batch size; "
    "[section F](F_variance.ipynb) shows what a larger batch gains.",
)


# %% [markdown] tags=["claim:C1"]
# ## An assumption to state: the inner step must not overshoot (erratum C1)
#
# Step (19) takes $\| I - \alpha \nabla^2 f^{\text{train}} \| \le 1 + \alpha H$. With
# curvatures from $-H$ to $S$, that matrix has eigenvalues from $1 - \alpha S$ to $1 + \alpha H$,
# and a norm must look at both ends. It is bounded by
#
# $$
# \max(1 + \alpha H, \; \alpha S - 1),
# $$
#
# which is the printed factor only while $\alpha S \le 2 + \alpha H$. Take the train loss $2w^2$,
# so $H = 0$ and $S = 4$, and the test loss $1 + \sin\, u$, so $L = 1$. At $w = 0$ the gradient is
# $1 - 4\alpha$, which for $\alpha = 1$ has square 9 against a printed bound of 1.


# %%
def overshoot(alpha: float) -> dict[str, float]:
    c = Constants(B=2, L=1, H=0, S=4)
    problem = TheoryProblem(Quad.on_line(0, curvature=4), flank[:1], (1,), alpha, constants=c)
    return {
        "actual": moments(problem, origin, doubles([1]), M=1)[0],
        "printed": bounds.G_w(problem) ** 2,
        "corrected": (max(1 + alpha * c.H, alpha * c.S - 1) * c.L) ** 2,
    }


alphas = np.linspace(0, 1, 21)
steep = pd.DataFrame(map(overshoot, alphas))
fig, ax = plt.subplots(figsize=(7, 3))
ax.plot(alphas, steep["printed"], "--", color=RED, label="printed bound")
ax.plot(alphas, steep["corrected"], color=GREEN, label="corrected bound")
ax.plot(alphas, steep["actual"], "o", color=BLUE, label="actual", markersize=4)
ax.set(title=r"The printed bound needs $\alpha S \leq 2$", xlabel=r"$\alpha$")
ax.set_ylabel(r"$\|\hat g_w\|^2$")
show(name_curves(ax), "One task with one episode, at $w = 0$.")

# %% [markdown]
# Exceeding the bound takes an inner step so long that it makes the train loss worse, which nobody
# would choose. Lemma 2 assumes $\alpha S < 1$ anyway. Elsewhere, add the condition or use the
# corrected factor: only the constant $G_w$ changes, and no rate does.
#
# ## Verdicts

# %%
unbiased_claim = claims.claim(
    "CMS-B1-unbiased",
    r"The estimates $\hat g_w$ and $\hat g_p$ equal the true gradients on average.",
    # The differences have rounding error of about 1e-16/h and truncation error of about h².
    claims.equal("their mean against finite differences", mean, truth, 1e-7),
)

# %%
g_p_claim = claims.claim(
    "CMS-B2-gp",
    r"The estimate for the task weights has $\mathbb{E}\|\hat g_p\|^2 \le n(n + M - 1)B^2/M$.",
    claims.at_most("second moment on Wave", typical_p, bound_p),
    claims.equal("equality when every loss is $B$", worst_p, bound_p, 1e-10),
)

# %%
g_w_claim = claims.claim(
    "CMS-B2-gw",
    r"The estimate for the parameters has "
    r"$\mathbb{E}\|\hat g_w\|^2 \le n(1 + \alpha H)^2 L^2$ if "
    r"$\alpha S \le 2 + \alpha H$. For a longer inner step, $\alpha S - 1$ replaces "
    r"$1 + \alpha H$.",
    claims.at_most("second moment on Wave", typical_w, bound_w),
    claims.equal("equality in the worst case", worst_w[0], bound_w[0], 1e-10),
    claims.at_most(
        "second moment when the inner step overshoots", steep["actual"], steep["corrected"], 1e-10
    ),
)

# %%
last = steep.iloc[-1]
printed_claim = claims.claim(
    "C1",
    r"As printed, $\mathbb{E}\|\hat g_w\|^2 \le n(1 + \alpha H)^2 L^2$ whatever the size of the "
    "inner step.",
    claims.at_most(
        r"second moment with the train loss $2w^2$ and $\alpha = 1$",
        last["actual"],
        last["printed"],
        1e-10,
    ),
    section="B.2",
    note=r"It holds when $\alpha S \le 2 + \alpha H$, for curvatures up to $S$. No rate changes.",
)

# %%
here = sizes.index(given.M)
notebook.conclude(
    f"Averaged over every possible batch, TR-MAML's two gradient estimates are within {bias:.0e} "
    "of the true gradients. On our test problem, the bounds on their mean squared lengths are "
    f"{bound_w[here] / typical_w[here]:,.0f} times the true value for the parameters, and "
    f"{bound_p[here] / typical_p[here]:,.0f} times for the task weights. In the worst case those "
    f"ratios are {bound_w[0] / worst_w[0]:.2f} and {bound_p[0] / worst_p[0]:.2f}. The first bound "
    f"assumes that the inner step does not overshoot: one that does gives {last['actual']:g}, "
    f"which exceeds the printed bound of {last['printed']:g}.",
    unbiased_claim,
    g_p_claim,
    g_w_claim,
    printed_claim,
)

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** Suppose that the two-task example drew its task according to
# $p = (\frac34, \frac14)$, and not uniformly, but kept the same formulas. What would the two
# estimates be on average?
#
# <details><summary>Solution</summary>
#
# The two draws give $\hat g_w = \pm\frac32$, and $\hat g_p = (1, 0)$ or $(0, 9)$. The new chances
# make their means $\frac34$ and $(\frac34, \frac94)$, so both are biased. The hard task looks half
# as bad as it is, because it is seldom drawn.
#
# ```python
# _, g_w, g_p = every_batch(pair, doubles([0]), doubles([0.75, 0.25]), M=1)
# biased = doubles([0.75, 0.25]) @ torch.cat([g_w, g_p], 1)
# assert torch.allclose(biased, doubles([0.75, 0.75, 2.25]))
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** Derive (15) for the case in which every loss equals $B$. What is the second moment
# of $\hat g_p$ for $n = 3$, $M = 4$ and $B = 2$, and what does it tend to as the batch grows?
#
# <details><summary>Solution</summary>
#
# A task's count has mean $M/n$ and variance $(M/n)(1 - 1/n)$, so its mean square is
# $M(n + M - 1)/n^2$. Multiply by $(nB/M)^2$ and add over the $n$ tasks to get (15), which is 18
# here. It tends to $nB^2 = 12$, the squared length of the true gradient.
#
# ```python
# assert math.isclose(moments(highest, origin, corner, M=4)[1], 18)
# assert math.isclose(bounds.G_p(highest, M=10**9) ** 2, 12, rel_tol=1e-6)
# ```
#
# </details>

# %% [markdown]
# **Exercise 3.** For the train loss $2w^2$, find the inner step $\alpha$ at which the printed bound
# starts to be exceeded. What does a step of that size do to the train loss?
#
# <details><summary>Solution</summary>
#
# The gradient is $1 - 4\alpha$, whose square passes 1 at $\alpha = \frac12$. That step sends $w$ to
# $-w$, so the train loss does not fall at all. Any longer step raises it.
#
# ```python
# assert math.isclose(overshoot(0.5)["actual"], overshoot(0.5)["printed"])
# assert overshoot(0.49)["actual"] < 1 < overshoot(0.51)["actual"]
# assert (1 - 0.5 * Quad.on_line(0, curvature=4).gradient(doubles([[1]]))).item() == -1
# ```
#
# </details>
