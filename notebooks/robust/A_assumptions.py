# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A. The assumptions
#
# **What must a loss be like for the guarantees on TR-MAML to apply, and where must it be like
# that?** MAML trains a model to do well after one gradient step on a task. TR-MAML, the task-robust
# version by Collins et al., does so for the worst task. Section A of their supplement names five
# constants on which their guarantees rest. We build three small problems whose constants are known,
# measure those constants, and use the problems in the next eight notebooks. One assumption needs
# stating: the paper asks for the constants on the set $W$ of allowed parameters, but the loss is
# evaluated after a gradient step, which can leave $W$.
#
# **What this assumes.** You know gradients and Hessians (matrices of second derivatives), and what
# a convex function is. [MAML from scratch](../maml_from_scratch.ipynb) introduces the methods.
# Numbers in brackets, such as (20), are those of the supplement's equations.
#
# Runs in about 10 seconds on two cores of an AMD EPYC.
#
# We drop the hats from the paper's constants, and write $S$ for its smoothness $\hat M$, because
# `M` is the batch size throughout this project. Its $\alpha$, the size of the gradient step by
# which a model adapts, is `alpha`.

# %% tags=["parameters"]
preset = "quick"
seed = 0
alpha = 0.5  # inner learning rate, at most 1
trials = None  # points at which each loss is probed

# %%
import math

import altair as alt
import matplotlib.pyplot as plt
import pandas as pd
import torch
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from nbsrc import notebook
from nbsrc.notebook import BLUE, GREY, RED, chart, claims, explore, name_curves, show, table
from nbsrc.theory import (
    Loss,
    Quad,
    TheoryProblem,
    Wave,
    doubles,
    every_batch,
    jacobian,
    problems,
    project_ball,
)

# %%
presets = {"smoke": {"trials": 200}, "quick": {"trials": 3000}}
given = notebook.start(presets, preset=preset, seed=seed, alpha=alpha, trials=trials)
problems.check_alpha(given.alpha)
notebook.check_size("trials", given.trials, 100_000)
generator = torch.Generator().manual_seed(given.seed)


# %% [markdown]
# ## The objective, and what each constant is for
#
# There are $n$ tasks, and task $i$ has $m_i$ *episodes*. An episode is a pair of losses, which we
# call its two *halves*. We *adapt* the parameters $w$ by one gradient step on the *train* half,
# called the *inner step*, and are then scored on the *test* half. That gives the episode's loss
# $\ell_{ij}$, and the task's loss $\hat F_i$ is the mean over its episodes:
#
# $$
# \ell_{ij}(w) = f_{ij}^{\text{test}}(w - \alpha \nabla f_{ij}^{\text{train}}(w)),
# \qquad \hat F_i(w) = \frac{1}{m_i} \sum_{j=1}^{m_i} \ell_{ij}(w).
# $$
#
# MAML minimises the mean of the $\hat F_i$. TR-MAML minimises the largest, by playing a game over
# $\phi(w, p) = \sum_i p_i \hat F_i(w)$: we choose $w$ in $W$, and an opponent chooses task weights
# $p$ that are nonnegative and sum to one. The paper's *Algorithm 1* plays this game by small random
# steps, downhill in $w$ and uphill in $p$. Each constant limits one move in the game. In the table,
# a function is $\rho$-*Lipschitz* if it changes by at most $\rho$ times the distance moved, and
# $\nabla^2 f \succeq -HI$ means that no eigenvalue of the Hessian is below $-H$.
#
# | Constant | What it says | Half | What it limits |
# |---|---|---|---|
# | $B$ | $\vert f \vert \le B$ | test | the opponent's step, whose gradient is the losses |
# | $L$ | $\Vert \nabla f \Vert \le L$ | test | our step |
# | $H$ | $\nabla^2 f \;\succeq\; -H I$ | train | how far adaptation pushes two points apart |
# | $S$ | $\Vert \nabla^2 f \Vert \le S$ | train | how fast our gradient changes |
# | $\rho$ | $\nabla^2 f$ is $\rho$-Lipschitz | train | how much adaptation bends a straight line |
#
# The first three are Assumption 1 and the last two are Assumption 2. We require all five of both
# halves, since [section E](E_smoothness.ipynb) needs the test loss to be *smooth* too, which means
# that its curvature is bounded. We also record $\mu$, the least curvature. A loss with $\mu > 0$ is
# called *strongly convex*.
#
# ## One loss by hand
#
# Take $f(u) = 1 - \cos\, u$. Its derivatives are $\sin\, u$, $\cos\, u$ and $-\sin\, u$, so $B = 2$
# and $L = H = S = \rho = 1$, and each is reached at $0$, $\pi/2$ or $\pi$. A program that
# differentiates $f$ three times and takes extremes must find exactly these.


# %%
def measure(loss: Loss, u: Tensor) -> dict[str, float]:
    """The best constants at the points u [point, d], where `loss` has a function for each."""
    u = u.detach().requires_grad_()
    value = loss.value(u)
    slope = jacobian(value, u)
    hessian = jacobian(slope, u)
    curvature = torch.linalg.eigvalsh(hessian.detach())
    third = jacobian(hessian, u).flatten(1).norm(dim=1)  # The operator norm, as its rank is ≤ 1.
    sizes = value.abs(), slope.norm(dim=1), (-curvature).relu(), curvature.abs(), third
    largest = [size.max().item() for size in sizes]
    return dict(zip(["B", "L", "H", "S", "rho"], largest, strict=True), mu=curvature.min().item())


by_hand = measure(Wave.on_line(0, 0, 0), doubles([[0], [math.pi / 2], [math.pi]]))
notebook.say(
    "It finds $B = {B:g}$, $L = {L:g}$, $H = {H:g}$, $S = {S:g}$ and $\\rho = {rho:g}$.".format(
        **by_hand
    )
)

# %% [markdown] tags=["claim:CMS-A-const"]
# ## Three problems
#
# Each has three tasks, with two, three and four episodes. The loss differs from episode to
# episode, and between an episode's two halves.
#
# - **Quad** is $\frac12 (u - c)^\top P (u - c)$ in the plane, with curvatures from $\mu = \frac12$
#   to $S = 1$. It is still convex after the inner step. Its slope grows without limit, so $W$ is a
#   disc.
# - **Wave** is $1 - \cos(a^\top u - b)$ with $\| a \| = 1$. It has the constants above on
#   the whole plane, and is not convex.
# - **Bump** is $u^2/2 + \kappa \cos(u - b)$ on an interval. It is strongly convex, with
#   $\mu = 1 - \kappa$, and unlike Quad it has a third derivative: $\rho = \kappa$.

# %%
family = {
    "Quad": problems.quad(given.alpha, given.seed),
    "Wave": problems.wave(given.alpha, given.seed),
    "Bump": problems.bump(given.alpha, given.seed),
}
fig, axes = plt.subplots(1, 3, figsize=(8, 3.2))
for ax, name, reach, title in [(axes[0], "Quad", 1, "bowls"), (axes[1], "Wave", 7, "ripples")]:
    side = torch.linspace(-reach, reach, 120, dtype=torch.float64)
    worst = family[name].tasks(torch.cartesian_prod(side, side))[0].amax(-1).view(120, 120)
    filled = ax.contourf(side, side, worst.T, 12, cmap="viridis")
    fig.colorbar(filled, ax=ax, location="bottom", shrink=0.8, format="%.1f", ticks=MaxNLocator(4))
    ax.set(title=f"{name}: {title}", xlabel="$w_1$", ylabel="$w_2$", aspect="equal")
axes[0].add_patch(plt.Circle((0, 0), 1, fill=False, color="white"))
line = torch.linspace(-6, 6, 200, dtype=torch.float64)[:, None]
axes[2].plot(line, family["Bump"].tasks(line)[0])
axes[2].set(title="Bump: rippled bowls", xlabel="$w$", ylabel="task loss")
show(
    fig,
    f"Losses after adaptation at $\\alpha = {given.alpha:g}$. In the plane, colour is the worst "
    "task's loss and the white circle is $W$; the creases are where the worst task changes. "
    "On the line, each curve is a task.",
)


# %% [markdown]
# The constants of Quad and Bump come from the triangle inequality, so they should be safe and
# somewhat generous. We measure both halves of every episode at random points of $W$, and at the
# points that adaptation sends those to.


# %%
def probe(problem: TheoryProblem, dimension: int) -> pd.DataFrame:
    """The measured constants of each half, before and after adaptation: four rows."""
    episode = torch.arange(sum(problem.sizes)).repeat(given.trials)
    w = torch.randn(len(episode), dimension, generator=generator, dtype=torch.float64)
    w = project_ball(w * min(problem.radius, 10), problem.radius)
    train, test = problem.train[episode], problem.test[episode]
    adapted = w - problem.alpha * train.gradient(w)
    return pd.DataFrame([measure(half, u) for half in (train, test) for u in (w, adapted)])


ceilings = ["B", "L", "H", "S", "rho"]
probed = {name: probe(problem, 1 if name == "Bump" else 2) for name, problem in family.items()}
stated = pd.DataFrame({name: vars(problem.constants) for name, problem in family.items()})
found = pd.DataFrame({k: {**v[ceilings].max(), "mu": v["mu"].min()} for k, v in probed.items()})
cells = stated.map("{:.3g}".format) + " (" + (found.round(9) + 0).map("{:.3g}".format) + ")"
table(
    cells.rename(index={"rho": "ρ", "mu": "μ"}).reset_index(names="constant"),
    "The stated constant, and in brackets the most extreme value that we measured. The first five "
    "rows are upper bounds. The last, the least curvature, is a lower bound.",
)

# %% [markdown] tags=["claim:C2"]
# ## An assumption to state: where the constants hold (erratum C2)
#
# Why measure at the adapted points? Assumption 1 bounds the test loss for $w \in W$, but the test
# loss is never evaluated at $w$. It is evaluated at $w - \alpha \nabla f^{\text{train}}(w)$, and
# nothing moves that point back into $W$.
#
# Let $W = [-1, 1]$, with train loss $(w - 10)^2/2$, test loss $u^2/2$ and $\alpha = \frac12$. On
# $W$ the test loss has slope at most $L = 1$, and $H = 0$. But $w = 0$ adapts to $u = 5$, where the
# slope is 5, and the chain rule multiplies that by $1 - \alpha$. So the squared gradient of the
# episode's loss is $2.5^2 = 6.25$. Step (20) of the paper's Lemma 1 bounds it by
# $(1 + \alpha H)^2 L^2$, which is only 1.

# %%
runaway = TheoryProblem(Quad.on_line(10), Quad.on_line(0), sizes=(1,), alpha=0.5, radius=1)
W = doubles([[-1], [1]])
image = W - runaway.alpha * runaway.train.gradient(W)
printed_L, repaired_L = (runaway.test.gradient(u).abs().max().item() for u in (W, image))
squared = every_batch(runaway, doubles([0]), doubles([1]), M=1)[1].square().item()

fig, ax = plt.subplots(figsize=(7, 2.6))
u = torch.linspace(-1.5, 6.5, 161, dtype=torch.float64)[:, None]
ax.plot(u, runaway.test.gradient(u).abs(), color=GREY, label="test slope")
ax.plot([-1.5, 6.5], [printed_L] * 2, "--", color=RED, label="$L$ taken on $W$")
for ends, colour, text in [(W, BLUE, "$W$"), (image, RED, "$W$, adapted")]:
    ax.axvspan(*ends.ravel().tolist(), color=colour, alpha=0.15)
    ax.text(ends.mean().item(), 6.2, text, ha="center", color=colour)
ax.set(title="The test loss is used far from where it is bounded", xlabel="$u$", ylabel="slope")
show(name_curves(ax), "One inner step carries the left interval to the right one.")
table(
    pd.DataFrame(
        {
            "L is taken": ["on W, as printed", "at the adapted points"],
            "bound (20)": [printed_L**2, repaired_L**2],
            "squared gradient": squared,
        }
    ),
    "The bound holds once $L$ is measured where the test loss is used.",
)


# %% [markdown]
# The repair is a few words: let the test loss's constants hold wherever adaptation can lead.
# Every later proof then goes through, and when $W$ is the whole space nothing changes at all. The
# authors may well have meant this.
#
# Leaving $W$ is not unusual. It can happen whenever a task's own optimum lies outside $W$, as it
# does in Quad.


# %%
def outlines(alpha: float) -> pd.DataFrame:
    train = problems.quad(alpha, given.seed).train[torch.tensor([0, 2, 5])]
    angle = torch.linspace(0, 2 * math.pi, 49, dtype=torch.float64)
    edge = torch.stack([angle.cos(), angle.sin()], -1)[:, None]
    curves = torch.cat([edge, edge - alpha * train.gradient(edge)], 1).numpy()
    return pd.concat(
        pd.DataFrame({"set": name, "x": x, "y": y, "order": range(len(x))})
        for name, (x, y) in zip(
            ["W", "task 1", "task 2", "task 3"], curves.transpose(1, 2, 0), strict=True
        )
    )


window = alt.Scale(domain=[-2, 2])
view = chart(title="Where one inner step sends the set W", width=300, height=300)
view = view.mark_line().encode(
    x=alt.X("x:Q", title="first coordinate", scale=window),
    y=alt.Y("y:Q", title="second coordinate", scale=window),
    color=alt.Color("set:N", title=None),
    order="order:Q",
)
explore(
    outlines,
    view,
    "The edge of $W$, and where one episode of each Quad task sends it.",
    start={"alpha": given.alpha},
    alpha=[0.0, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0],
)

# %% [markdown]
# ## Verdicts

# %%
constants_claim = claims.claim(
    "CMS-A-const",
    "Our three test problems have the constants of Assumptions 1 and 2, both on the set $W$ "
    "and at the points that adaptation leads to.",
    *(
        claims.at_most(f"{k}'s constants", found[k][ceilings], stated[k][ceilings], 1e-12)
        for k in family
    ),
    claims.at_most(
        r"stated $\mu$ against the least curvature", stated.loc["mu"], found.loc["mu"], 1e-12
    ),
    claims.equal(
        "one wave reaches all six constants", list(by_hand.values()), stated["Wave"], 1e-12
    ),
    ours=True,
)

# %%
printed_claim = claims.claim(
    "C2",
    "As printed, the gradient bound (20) needs the test loss's slope to be at most $L$ only "
    "on $W$.",
    claims.at_most("squared gradient", squared, printed_L**2, 1e-12),
    section="A",
    note="Every result stands once the constants are assumed at the adapted points too.",
)

# %%
slack = (stated / found).loc[["B", "L"]].to_numpy()
notebook.conclude(
    f"On our three test problems the stated bounds on loss and slope are {slack.min():.2f} to "
    f"{slack.max():.2f} times what we measure, adapted points included. Those points matter: with "
    f"the constants taken on $W$ alone, as Assumption 1 is printed, a squared gradient of "
    f"{squared:g} exceeds its bound of {printed_L**2:g}. Stating that assumption restores "
    "the bound.",
    constants_claim,
    printed_claim,
)

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** Work out $B$, $L$, $H$, $S$ and $\rho$ for the faster wave $f(u) = 1 - \cos 3u$.
# Check your answer with `measure`.
#
# <details><summary>Solution</summary>
#
# Each derivative brings out a factor of 3, so $B = 2$, $L = 3$, $H = S = 9$ and $\rho = 27$. The
# extremes are at $3u = 0$, $\pi/2$ and $\pi$.
#
# ```python
# fast = measure(Wave.on_line(0, 0, 0, frequency=3), doubles([[0], [math.pi / 6], [math.pi / 3]]))
# assert [round(fast[name], 9) for name in ceilings] == [2, 3, 9, 9, 27]
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** Keep $W = [-1, 1]$, and let the train loss be $(w - c)^2/2$ with
# $0 < \alpha \le 1$. For which centres $c$ does the inner step keep all of $W$ inside $W$?
#
# <details><summary>Solution</summary>
#
# The step sends $w$ to $(1 - \alpha) w + \alpha c$, which lies between $w$ and $c$. That stays
# inside for every $w$ exactly when $c$ is in $W$. So the printed assumption is enough for such
# bowls if every task's optimum is allowed.
#
# ```python
# for c in (-2, -1, 0.3, 1, 1.01):
#     for step in (0.1, 0.5, 1):
#         moved = W - step * Quad.on_line(c).gradient(W)
#         assert bool(moved.abs().max() <= 1 + 1e-12) == (abs(c) <= 1)
# ```
#
# </details>

# %% [markdown]
# **Exercise 3.** The game replaces the largest task loss by the largest value of $\phi(w, p)$ over
# the weights $p$. Show that these are equal, and test it on Quad with random weights.
#
# <details><summary>Solution</summary>
#
# A weighted mean cannot exceed its largest term, and it equals that term when all the weight is
# there. So the opponent's best move is to put all the weight on the worst task.
#
# ```python
# F = family["Quad"].tasks(doubles([0.2, -0.4]))[0]
# p = torch.rand(1000, 3, generator=generator, dtype=torch.float64).pow(8)
# phi = p / p.sum(1, keepdim=True) @ F
# assert F.max() - 1e-3 < phi.max() <= F.max() + 1e-12
# ```
#
# </details>
