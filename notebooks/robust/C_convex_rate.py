# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # C. The convex rate
#
# **When every task's loss is convex, how soon does TR-MAML solve the worst-task problem?** Theorem
# 1, proved in section C of Collins et al.'s supplement, promises an error of order $1/\sqrt T$
# after $T$ steps. We compute that error exactly, hold it against the bound, and show on a problem
# with two tasks that noise alone keeps it from falling faster.
#
# **What this assumes.** You know convex functions and stochastic gradient descent. From [section
# A](A_assumptions.ipynb) you need the game $\phi(w, p)$ between the parameters $w$ and the task
# weights $p$, which the paper's Algorithm 1 (TR-MAML) plays, and our test problem Quad. Numbers in
# brackets, such as (35), are those of the supplement's equations.
#
# Runs in about 20 seconds on two cores of an AMD EPYC.
#
# Our `M` is the paper's batch size $C$ (its $\hat M$, a smoothness constant, plays no part here),
# and $R$ is its $R_{\mathcal W}$, the radius of the set $W$ of allowed parameters. The learning
# rates of $w$ and $p$ are $\eta_w$ and $\eta_p$, and the second is our parameter `eta_p`.

# %% tags=["parameters"]
preset = "quick"
seed = 0
alpha = 0.25  # inner learning rate, at most 1
M = 2  # episodes in a batch
eta_p = 0.03  # task-weight learning rate where the theorem does not set it; 0 is plain MAML
trials = None  # independent runs

# %%
import math
from functools import cache

import altair as alt
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize
from torch import Tensor

from nbsrc import notebook
from nbsrc.notebook import GREEN, GREY, RED, chart, claims, explore, name_curves, show, table
from nbsrc.theory import Constants, Quad, TheoryProblem, bounds, doubles, problems, replicas, run

presets = {
    "smoke": {"trials": 256, "horizons": [16, 64, 256]},
    "quick": {"horizons": [16, 64, 256, 1024, 4096]},
}
given = notebook.start(
    presets, preset=preset, seed=seed, alpha=alpha, M=M, eta_p=eta_p, trials=trials
)
problems.check_alpha(given.alpha)
replicas.check_trials(given.trials)
generator = torch.Generator().manual_seed(given.seed)


# %% [markdown]
# ## Scoring a game
#
# A pair $(w, p)$ is a good answer if neither player could gain much by moving alone. The *duality
# gap* adds up the two possible gains:
#
# $$
# \text{gap}(w, p) = \max_{q} \phi(w, q) - \min_{u \in W} \phi(u, p).
# $$
#
# The first term is the worst task's loss at $w$. The second is the loss of the *best reply* to the
# weights $p$, and it is never above the best achievable worst-task loss. So a small gap proves that
# $w$ is nearly optimal, although we do not know the optimum.
#
# Take two tasks with losses $(w + 1)^2/2$ and $(w - 1)^2/2$ on $W = [-1, 1]$, and no adaptation.
# The worst loss is $(1 + \vert w \vert)^2/2$. Against weights $p$ the best reply is
# $u = p_2 - p_1$, with loss $2 p_1 p_2$. The gap is the difference of these two, and it vanishes
# only at $w = 0$ and equal weights.
#
# For any quadratic losses, the best reply minimises a bowl over a disc. It is
# $u = -(A + \lambda I)^{-1} b$, for the bowl's Hessian $A$, its slope $b$ at the origin, and the
# smallest $\lambda \ge 0$ that brings $u$ inside. Bisection finds $\lambda$ to the last digit.


# %%
def duality_gap(problem: TheoryProblem, w: Tensor, p: Tensor) -> Tensor:
    """The exact gap of each pair in w [pair, d] and p [pair, n], for quadratic losses."""
    origin = torch.zeros_like(w[:1])
    curvature, axes = torch.linalg.eigh(torch.tensordot(p, problem.hessians(origin)[0], 1))
    b = torch.einsum("ri,rik->rk", p @ problem.tasks(origin)[1][0], axes)
    low, high = torch.zeros_like(b[:, :1]), 1 + b.norm(dim=1, keepdim=True) / problem.radius
    for _ in range(50):
        middle = (low + high) / 2
        outside = (b / (curvature + middle)).norm(dim=1, keepdim=True) > problem.radius
        low, high = middle.where(outside, low), high.where(outside, middle)
    reply = -torch.einsum("rik,rk->ri", axes, b / (curvature + high))
    return problem.tasks(w)[0].amax(-1) - (p * problem.tasks(reply)[0]).sum(-1)


bowls = Quad.on_line(-1, 1)
pair = TheoryProblem(bowls, bowls, (1, 1), alpha=0, radius=1, constants=Constants(B=2, L=2, H=0))
hand_gap = duality_gap(pair, doubles([[0.5]]), doubles([[0.25, 0.75]])).item()
notebook.say(
    "At $w = \\frac12$ and $p = (\\frac14, \\frac34)$ the formula gives "
    f"$\\frac98 - \\frac38 = \\frac34$, and the program gives {hand_gap:.6g}."
)


# %% [markdown] tags=["claim:CMS-C-thm1"]
# ## Why the output is an average
#
# In this game the *iterates*, which are the values of $w$ and $p$ at each step, chase each other.
# When $w$ leans towards one task the other gains weight, which pulls $w$ back and past the middle,
# and noise keeps the chase going. So the algorithm returns the *average* of its iterates. By
# convexity, the gap of that average is at most the two players' *regret*: how much worse they did
# per step than if each had known the future and kept to one best move. The proof bounds each
# player's regret in three parts:
#
# $$
# \mathbb E \, \text{gap} \le
# \underbrace{\frac{2}{T} \left( \frac{R^2}{\eta_w} + \frac{1}{\eta_p} \right)}_{\text{travel}}
# + \underbrace{\frac{\eta_w G_w^2}{2} + \frac{\eta_p G_p^2}{2}}_{\text{step length}}
# + \underbrace{\frac{R G_w + G_p}{\sqrt T}}_{\text{noise}}. \tag{35}
# $$
#
# Here $G_w$ and $G_p$ bound the [sizes of the gradient estimates](B_gradient_estimates.ipynb).
# Small steps take long to travel to the solution, and large ones jump around it. The first two
# parts balance at
#
# $$
# \eta_w = \frac{2R}{G_w \sqrt T}, \quad \eta_p = \frac{2}{G_p \sqrt T}, \quad \text{which gives}
# \quad \mathbb E \, \text{gap} \le \frac{3 (R G_w + G_p)}{\sqrt T}. \tag{36}
# $$


# %%
def theorem_steps(problem: TheoryProblem, T: int, M: int) -> dict[str, float]:
    eta_w = 2 * problem.radius / bounds.G_w(problem)
    return {"eta_w": eta_w / math.sqrt(T), "eta_p": 2 / bounds.G_p(problem, M) / math.sqrt(T)}


def bound_35(problem: TheoryProblem, T: int, M: int, eta_w: float, eta_p: float) -> float:
    R, G_w, G_p = problem.radius, bounds.G_w(problem), bounds.G_p(problem, M)
    travel = 2 * R**2 / (eta_w * T) + (2 / (eta_p * T) if eta_p else math.inf)
    return travel + (eta_w * G_w**2 + eta_p * G_p**2) / 2 + (R * G_w + G_p) / math.sqrt(T)


def bound_36(problem: TheoryProblem, T: int, M: int) -> float:
    return 3 * (problem.radius * bounds.G_w(problem) + bounds.G_p(problem, M)) / math.sqrt(T)


def experiment(problem: TheoryProblem, start: list[float], T: int, M: int, **steps: float) -> dict:
    """The mean gap of the averaged and of the last iterate, at (36)'s steps unless given."""
    steps = theorem_steps(problem, T, M) | steps
    path = run(problem, start, generator, T=T, M=M, replicas=given.trials, **steps)
    gap, error = replicas.mean(duality_gap(problem, *path.averaged()))
    last = duality_gap(problem, path.w[-1], path.p[-1]).mean().item()
    limits = {"(35)": bound_35(problem, T, M, **steps), "(36)": bound_36(problem, T, M)}
    return {"T": T, "gap": gap, "error": error, "last": last} | limits


# %% [markdown]
# We run the algorithm on two problems. The two-task game starts *at its solution*, so there is
# nothing to travel and any gap is noise. We can predict it. Each draw tips the weights one way or
# the other by a coin toss, and they stay near a half only if the difference between the two losses,
# $2w$, cancels those tosses on average. So the average $w$ is half the mean of $T$ random signs,
# and for large $T$ the gap is about $1/\sqrt{2 \pi T}$. On logarithmic axes that is a line of slope
# $-\frac12$. Short runs take long steps and lie above this line, which makes a fitted slope
# steeper.
#
# The second problem is Quad, started at the edge of $W$. Its gap may fall faster for as long as
# travel is the largest part.

# %%
quad, edge = problems.quad(given.alpha, given.seed), [0.0, 1.0]
noise = pd.DataFrame(experiment(pair, [0.0], T, M=1) for T in given.horizons)
travel = pd.DataFrame(experiment(quad, edge, T, given.M) for T in given.horizons)
rate, quad_rate = (replicas.exponent(f["T"], f["gap"], f["error"]) for f in (noise, travel))

fig, axes = plt.subplots(1, 2, figsize=(8, 3.5), sharey=True)
panels = [("Two tasks", noise, rate), ("Quad", travel, quad_rate)]
for ax, (name, frame, slope) in zip(axes, panels, strict=True):
    ax.loglog(frame["T"], frame["(36)"], color=GREY, label="bound (36)")
    ax.plot(frame["T"], frame["last"], "s", color=RED, label="last iterate")
    ax.plot(frame["T"], frame["gap"], "o", color=GREEN, label="average")
    ax.errorbar(frame["T"], frame["gap"], 2 * frame["error"], fmt="none", color=GREEN)
    ax.set(title=f"{name}: the average has slope {slope.value:.2f}", xlabel="steps $T$")
axes[0].set_ylabel("duality gap")
name_curves(axes[1])
show(fig, f"Each point is the mean of {given.trials} runs; bars are two standard errors.")

# %%
margin = pd.concat([frame["(36)"] / frame["gap"] for frame in (noise, travel)])
longest = noise.iloc[-1]
notebook.say(
    f"After {longest['T']:,.0f} steps of the two-task game the gap is {longest['gap']:.4f} "
    f"(standard error {longest['error']:.4f}), where we predicted "
    f"{(2 * math.pi * longest['T']) ** -0.5:.4f}. The bound is {margin.min():.0f} to "
    f"{margin.max():.0f} times the gap. It has to allow for the largest loss and slope anywhere, "
    f"at every step, while the runs spend their time near the solution. The theorem is about the "
    "average, and not about the last iterate, whose gap in the two-task game has slope "
    f"${claims.log_slope(noise['T'], noise['last']):.2f}$."
)

# %% [markdown]
# ## Choosing the weights' step yourself
#
# Bound (35) covers any step size, and the one in (36) is only best for the worst case. At
# $\eta_p = 0$ the weights never move, the method is MAML, and (35) promises nothing.

# %%
T = 256
tuned = theorem_steps(quad, T, given.M)["eta_p"]
rates = sorted({0.0, tuned / 10, tuned, given.eta_p, tuned * 10, tuned * 100})
own = pd.DataFrame(experiment(quad, edge, T, given.M, eta_p=rate_p) for rate_p in rates)
labels = {given.eta_p: "your parameter", tuned: "the theorem's", 0.0: "MAML"}
shown = {
    "weights' step": rates,
    "choice": [labels.get(rate_p, "") for rate_p in rates],
    "duality gap": own["gap"],
    "standard error": own["error"],
    "bound (35)": own["(35)"],
}
table(pd.DataFrame(shown), f"Quad after {T} steps, with $\\eta_w$ from (36).", digits=3)


# %% [markdown]
# To see what $\eta_p$ does, follow one run's weights, and each task's loss at the average of the
# iterates so far.


# %%
@cache
def one_run(eta_p: float, alpha: float, M: int) -> pd.DataFrame:
    problem, draws = problems.quad(alpha, given.seed), torch.Generator().manual_seed(given.seed)
    path = run(problem, [0, 0], draws, T=T, M=M, eta_w=0.2, eta_p=eta_p, replicas=1)
    t = torch.arange(1, T + 1)
    F = problem.tasks(path.w[:, 0].cumsum(0) / t[:, None])[0]
    return pd.concat(
        pd.DataFrame(
            {"t": t.numpy(), "task": i + 1, "p": path.p[:, 0, i].numpy(), "F": F[:, i].numpy()}
        )[::4]
        for i in range(problem.n)
    )


# %%
curves = chart(width=270).mark_line(clip=True).encode(x=alt.X("t:Q", title="step"), color="task:N")
weights = curves.encode(y=alt.Y("p:Q", title="weight", scale=alt.Scale(domain=[0, 1])))
losses = curves.encode(
    y=alt.Y("F:Q", title="loss at the average w", scale=alt.Scale(domain={"unionWith": [0, 1.2]}))
)
explore(
    one_run,
    weights.properties(title="Each task's weight") | losses.properties(title="Each task's loss"),
    "One run on Quad, from the centre, with $\\eta_w = 0.2$. Tasks 2 and 3 are alike. Set `eta_p` "
    "to 0, which is MAML, and find the task that they outvote. Then raise it, and watch that "
    "task's loss and the noise in the weights. Does a larger `M` calm the weights?",
    start={"eta_p": given.eta_p, "alpha": given.alpha, "M": given.M},
    eta_p=[0.0, 0.003, 0.03, 0.3],
    alpha=[0.0, 0.25, 0.5],
    M=[2, 8, 32],
)


# %% [markdown]
# The verdict rests on the gap being exact, so we check it once more, against a general-purpose
# constrained optimiser. Weights on a single task put the best reply on the edge of $W$.


# %%
def gap_by_search(w: Tensor, p: Tensor) -> float:
    inside = {"type": "ineq", "fun": lambda u: quad.radius**2 - u @ u}
    best = minimize(
        lambda u: (quad.tasks(doubles(u))[0] @ p).item(), [0, 0], constraints=inside, tol=1e-12
    )
    return quad.tasks(w)[0].max().item() - best.fun


some_w = doubles([[0, 1], [0.2, -0.3], [-0.5, 0]])
some_p = doubles([[0.5, 0.25, 0.25], [0, 1, 0], [0.1, 0.1, 0.8]])
searched = np.array(list(map(gap_by_search, some_w, some_p)))
exact = duality_gap(quad, some_w, some_p).numpy()
notebook.say(f"On three pairs the two differ by at most {abs(searched - exact).max():.0e}.")

# %% [markdown]
# ## Verdicts

# %%
both, sure = pd.concat([noise, travel]), claims.STANDARD_ERRORS
theorem_claim = claims.claim(
    "CMS-C-thm1",
    "Theorem 1: on convex losses, the average of $T$ iterates has an expected duality gap of "
    r"at most $3(R G_w + G_p)/\sqrt{T}$.",
    claims.at_most("duality gap", both["gap"], both["(36)"], sure * both["error"]),
    claims.at_most(
        "the gap at other step sizes, by (35)", own["gap"], own["(35)"], sure * own["error"]
    ),
    claims.equal("bound (35) reduces to bound (36)", both["(35)"], both["(36)"], 1e-10),
    claims.at_most("exponent of $T$ with two tasks", rate.value, -0.5, sure * rate.error),
    claims.equal(
        "the gap against a hand calculation and an optimiser",
        [hand_gap, *exact],
        [0.75, *searched],
        1e-6,
    ),
)

# %%
notebook.conclude(
    f"On convex problems, Theorem 1's bound is {margin.min():.0f} to {margin.max():.0f} times "
    "TR-MAML's exact error, measured as a duality gap. The bound falls as $T^{-1/2}$ with the "
    "number of steps $T$. For the error itself we measure an exponent of "
    f"${rate.value:.2f}$ (standard error {rate.error:.2f}) where only noise is at work, and "
    f"${quad_rate.value:.2f}$ from a distant start.",
    theorem_claim,
)

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** In the two-task game, compute the duality gap at $w = 0$ with the weights
# $p = (1, 0)$. This $w$ is the solution, so why is the gap not zero?
#
# <details><summary>Solution</summary>
#
# The worst loss is $\frac12$ and the best reply has loss $2 p_1 p_2 = 0$, so the gap is $\frac12$.
# The gap judges both players, and these weights are not the opponent's best. A small gap proves
# that $w$ is good, but a large one does not prove that it is bad.
#
# ```python
# gaps = duality_gap(pair, doubles([[0], [0]]), doubles([[1, 0], [0.5, 0.5]]))
# assert torch.allclose(gaps, doubles([0.5, 0]))
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** Show that the steps in (36) minimise the bound (35). How many times more steps
# does it then take to halve the bound?
#
# <details><summary>Solution</summary>
#
# Each rate appears as $a/\eta + b\eta$, which is least at $\eta = \sqrt{a/b}$. For $w$ that is
# $\sqrt{4R^2/(T G_w^2)}$, and for $p$ it is the same with 1 in place of $R$. The bound falls as
# $1/\sqrt T$, so halving it takes four times the steps.
#
# ```python
# best = theorem_steps(quad, 100, 2)
# for name in best:
#     for factor in (0.9, 1.1):
#         other = best | {name: factor * best[name]}
#         assert bound_35(quad, 100, 2, **other) > bound_35(quad, 100, 2, **best)
# assert math.isclose(bound_36(quad, 400, 2), bound_36(quad, 100, 2) / 2)
# ```
#
# </details>

# %% [markdown]
# **Exercise 3.** Take three tasks with losses $(w - c)^2/2$, where $c = -1$, $1$ and $1$, and no
# adaptation. Where does $w$ settle with $\eta_p = 0$, and where when the weights move? What is the
# worst task's loss in each case?
#
# <details><summary>Solution</summary>
#
# With fixed weights, $w$ goes to the mean $\frac13$ of the centres, where the first task loses
# $\frac89$. The worst-task solution is $w = 0$, where every task loses $\frac12$.
#
# ```python
# three = Quad.on_line(-1, 1, 1)
# outvoted = TheoryProblem(three, three, (1, 1, 1), alpha=0, radius=1)
# for rate_p, expected in [(0, 1 / 3), (0.05, 0)]:
#     path = run(outvoted, [0], generator, T=400, M=8, eta_w=0.1, eta_p=rate_p, replicas=16)
#     assert abs(path.averaged()[0].mean() - expected) < 0.05
# ```
#
# </details>
