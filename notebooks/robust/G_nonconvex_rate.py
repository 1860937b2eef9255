# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # G. The nonconvex rate
#
# **Without convexity, what can TR-MAML still promise?** Proposition 2 and Theorem 2, in section G
# of Collins et al.'s supplement, look at the parameters $w$ and the task weights $p$ at a randomly
# chosen step of training. They say that the gradient in $w$ is small there and that $p$ is nearly
# the best possible, provided that the weights move much more slowly than $w$. We test both bounds.
# After $T$ steps they are of order $T^{-2/5}$ and $T^{-1/5}$, which looks slow, but two problems
# that we solve by hand show that with these step sizes they cannot be improved.
#
# **What this assumes.** You know stochastic gradient descent. From [section A](A_assumptions.ipynb)
# you need the game $\phi(w, p)$ between the parameters $w$ and the task weights $p$, which the
# paper's Algorithm 1 (TR-MAML) plays, and our test problem Wave. From [section
# B](B_gradient_estimates.ipynb) you need $G_w$ and $G_p$, which bound the sizes of its two gradient
# estimates. Numbers in brackets, such as (75), are those of the supplement's equations.
#
# Runs in about 20 seconds on two cores of an AMD EPYC.
#
# Our `M` is the paper's batch size $C$, our $\tilde S$ is its [smoothness](E_smoothness.ipynb)
# $\tilde M$, and $B$ bounds the losses. The learning rates of $w$ and $p$ are $\eta_w$ and
# $\eta_p$, and the second is our parameter `eta_p`. On this page $w$ may go anywhere.

# %% tags=["parameters"]
preset = "quick"
seed = 0
alpha = 0.25  # inner learning rate
M = 2  # episodes in a batch
eta_p = 0.003  # task-weight learning rate where the theorem does not set it; 0 is plain MAML
trials = None  # independent runs for Proposition 2

# %%
import math
from functools import cache

import altair as alt
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from nbsrc import notebook
from nbsrc.notebook import BLUE, GREY, chart, claims, explore, name_curves, show, table
from nbsrc.theory import (
    WAVE,
    Constants,
    Quad,
    TheoryProblem,
    Wave,
    bounds,
    doubles,
    problems,
    replicas,
    run,
)

# %%
presets = {
    "smoke": {"trials": 64, "T": 128, "horizons": [64, 192, 576], "runs": 64},
    "quick": {"trials": 128, "T": 512, "horizons": [64, 256, 1024, 4096], "runs": 128},
}
given = notebook.start(
    presets, preset=preset, seed=seed, alpha=alpha, M=M, eta_p=eta_p, trials=trials
)
replicas.check_trials(given.trials)
generator, sure = torch.Generator().manual_seed(given.seed), claims.STANDARD_ERRORS


# %% [markdown] tags=["claim:CMS-G-prop2"]
# ## Walking downhill while the ground moves
#
# For [convex losses](C_convex_rate.ipynb) the algorithm returns the average of the points that it
# visited. Without convexity the average of two good points may sit on a ridge, so it returns the
# pair $(w^\tau, p^\tau)$ at a uniformly random time $\tau$. An expectation over $\tau$ is a mean
# over all steps.
#
# For $w$, the proof tracks how far $\phi$ can fall. A step lowers $\phi$ in proportion to the
# squared gradient. Noise gives a little of that back, and so does the step of the weights, by at
# most a multiple of $\eta_p$; we call that the *drift*. Since $\phi$ cannot sink below $-B$, the
# gradient cannot be large for long:
#
# $$
# \mathbb E \| \nabla_w \phi \|^2 \le
# \underbrace{\frac{2 (\phi^1 + B)}{T \eta_w (2 - \eta_w \tilde S)}}_{\text{start}}
# + \underbrace{\frac{4 \eta_p \sqrt n B G_p}{\eta_w (2 - \eta_w \tilde S)}}_{\text{drift}}
# + \underbrace{\frac{\eta_w \tilde S \sigma_w^2}{2 - \eta_w \tilde S}}_{\text{noise}}. \tag{75}
# $$
#
# Here $\phi^1$ is the first value and $\sigma_w^2$ bounds the [variance](F_variance.ipynb) of
# $\hat g_w$. For $p$, the objective is linear whatever $w$ does, so the weights do almost as well
# as the best fixed weights $q$ that could be chosen in hindsight. We call the shortfall the *weight
# gap*:
#
# $$
# \max_q \mathbb E \, \phi(w^\tau, q) - \mathbb E \, \phi(w^\tau, p^\tau) \le
# \frac{1}{\eta_p T} + \frac{\eta_p G_p^2}{2}. \tag{87}
# $$


# %%
def squared_gradient(slopes: Tensor, p: Tensor) -> Tensor:
    """‖∇φ‖², from each task's gradient [..., task, d] and weight [..., task]."""
    return (p.unsqueeze(-1) * slopes).sum(-2).square().sum(-1)


def gradient_bound(
    problem: TheoryProblem,
    start: list[float],
    variance: float,
    T: int,
    M: int,
    eta_w: float,
    eta_p: float,
) -> dict[str, float]:
    phi_1, S = problem.tasks(doubles(start))[0].mean().item(), bounds.smoothness(problem)
    first, drift = bounds.descent_terms(problem, phi_1, T, M, eta_w, eta_p)
    return {"start": first, "drift": drift, "noise": eta_w * S * variance / (2 - eta_w * S)}


# %%
def experiment(
    problem: TheoryProblem, start: list[float], runs: int, **steps: float
) -> dict[str, float]:
    """Both left sides, as means over all steps, with their standard errors."""
    path = run(problem, start, generator, replicas=runs, **steps)
    F, slopes = problem.tasks(path.w)
    gradient = replicas.mean(squared_gradient(slopes, path.p).mean(0))
    gap = replicas.regret(F, path.p)
    names = ["gradient", "gradient error", "gap", "gap error"]
    return steps | dict(zip(names, [*gradient, *gap], strict=True))


# %% [markdown]
# ## Two cases by hand
#
# **Only noise.** One task has episodes $(w \,\pm\, 1)^2/2$, and $w$ starts at the minimum. Each
# step is $w \leftarrow (1 - \eta_w) w \,\pm\, \eta_w$, so the mean of $w^2$, which is the squared
# gradient, rises to $\eta_w / (2 - \eta_w)$. With $\tilde S = \sigma_w = 1$, that is exactly the
# noise term of (75).
#
# **Only travel.** Two tasks have constant losses 0 and 2. Whenever the second is drawn it gains
# $2 \eta_p$ of weight, until it has all of it. The gap is what is lost on the way, about
# $1/(4 \eta_p T)$: a quarter of the first term of (87).


# %%
def noise_by_hand(T: int, eta_w: float) -> float:
    return eta_w / (2 - eta_w) * (1 - (1 - eta_w) ** (2 * np.arange(T))).mean()


def travel_by_hand(T: int, eta_p: float) -> float:
    """The mean of 2p₁, after a binomial number of draws of the second task."""
    draws = np.arange(math.ceil(1 / (4 * eta_p)))
    steps_spent = stats.binom.pmf(draws, np.arange(T)[:, None], 0.5).sum(0)
    return steps_spent @ (1 - 4 * eta_p * draws) / T


# %% [markdown]
# Now run Algorithm 1 on both problems, and set it beside these two answers and their bounds.

# %%
bowls, levels = Quad.on_line(-1, 1), Wave.on_line(0, math.pi, frequency=0)
# The iterates never leave [−1, 1], where these constants hold.
noisy = TheoryProblem(bowls, bowls, (2,), 0, constants=Constants(B=2, L=2, H=0, S=1, rho=0))
flat = TheoryProblem(levels, levels, (1, 1), 0, constants=WAVE)
T = given.T
shake = experiment(noisy, [0.0], given.trials, T=T, M=1, eta_w=0.5, eta_p=0)
climb = experiment(flat, [0.0], given.trials, T=T, M=1, eta_w=0.5, eta_p=0.01)
hand = pd.DataFrame(
    {
        "case": ["only noise: squared gradient", "only travel: weight gap"],
        "by hand": [noise_by_hand(T, 0.5), travel_by_hand(T, 0.01)],
        "Algorithm 1": [shake["gradient"], climb["gap"]],
        "standard error": [shake["gradient error"], climb["gap error"]],
        "bound": [
            sum(gradient_bound(noisy, [0.0], 1, T, 1, 0.5, 0).values()),
            bounds.weight_gap(flat, T, 1, 0.01),
        ],
    }
)
table(hand, f"{T} steps, with $\\eta_w = 0.5$ and, in the second row, $\\eta_p = 0.01$.", digits=3)

# %% [markdown]
# ## The dilemma of the weights' step
#
# The two bounds pull $\eta_p$ in opposite directions. The drift in (75) is small only if $\eta_p$
# is far below $\eta_w$, and (87) is small only if it is well above $1/T$. Here are both on Wave,
# with $\sigma_w^2 = G_w^2/M$, which bounds the variance everywhere.

# %%
wave, origin, rows = problems.wave(given.alpha, given.seed), [0.0, 0.0], []
for rate in sorted({0.0003, 0.003, 0.03, 0.3, given.eta_p}):
    steps = {"T": T, "M": given.M, "eta_w": 0.25 / bounds.smoothness(wave), "eta_p": rate}
    terms = gradient_bound(wave, origin, bounds.G_w(wave) ** 2 / given.M, **steps)
    limits = {"(75)": sum(terms.values()), "(87)": bounds.weight_gap(wave, T, given.M, rate)}
    share = {"drift's share": f"{terms['drift'] / limits['(75)']:.0%}"}
    rows.append(experiment(wave, origin, given.trials, **steps) | limits | share)
dilemma = pd.DataFrame(rows)
names = {
    "eta_p": "weights' step",
    "gradient": "squared gradient",
    "gap": "weight gap",
    "(75)": "bound (75)",
    "(87)": "bound (87)",
}
table(
    dilemma[["eta_p", "gradient", "(75)", "drift's share", "gap", "(87)"]].rename(columns=names),
    f"Means of {given.trials} runs of {T} steps, with $\\eta_w = 1/(4 \\tilde S)$. The drift term "
    "assumes that every move of the weights raises $\\phi$ as much as it could.",
    digits=3,
)


# %% [markdown]
# Now follow a whole run. The distance between the worst task's loss and the weighted loss shows how
# far the weights are from their best.


# %%
@cache
def history(eta_p: float, alpha: float, M: int) -> pd.DataFrame:
    problem, draws = problems.wave(alpha, given.seed), torch.Generator().manual_seed(given.seed)
    eta_w = 0.25 / bounds.smoothness(problem)
    path = run(problem, origin, draws, T=240, M=M, eta_w=eta_w, eta_p=eta_p, replicas=16)
    F, slopes = problem.tasks(path.w)
    series = {
        "gradient": squared_gradient(slopes, path.p),
        "worst task": F.amax(-1),
        "weighted": (path.p * F).sum(-1),
    }
    blocks = {name: values.reshape(40, -1).mean(1).numpy() for name, values in series.items()}
    return pd.DataFrame(blocks).assign(t=range(3, 240, 6))


# %%
curve = chart(width=270).mark_line(clip=True).encode(x=alt.X("t:Q", title="step"))
logarithmic = alt.Scale(type="log", domain={"unionWith": [1e-4, 1]})
slope = curve.encode(y=alt.Y("gradient:Q", title="squared gradient", scale=logarithmic))
losses = curve.transform_fold(["worst task", "weighted"]).encode(
    y=alt.Y("value:Q", title="loss", scale=alt.Scale(domain={"unionWith": [0, 1.3]})),
    color=alt.Color("key:N", title=None),
)
explore(
    history,
    slope.properties(title="The gradient in w")
    | losses.properties(title="The worst and the weighted loss"),
    "Means of 16 runs on Wave. Begin with `eta_p` = 0, which is MAML, and raise it. What happens "
    "to the worst task, and what does that cost in the gradient? Then try a larger `M`.",
    start={"eta_p": given.eta_p, "alpha": given.alpha, "M": given.M},
    eta_p=[0.0, 0.003, 0.03, 0.3],
    alpha=[0.0, 0.25, 0.5],
    M=[2, 16],
)


# %% [markdown] tags=["claim:CMS-G-thm2"]
# ## Where the exponents come from
#
# Let $\eta_w = T^{-b}$. The noise term is then of order $T^{-b}$, and the drift matches it if
# $\eta_p = T^{-2b}$. The weight gap is then of order $T^{2b - 1}$. To make the gradient's *norm*
# and the gap fall equally fast we need $b/2 = 1 - 2b$, so $b = \frac25$:
#
# $$
# \mathbb E \| \nabla_w \phi \|^2 = O(T^{-2/5}), \qquad \text{weight gap} = O(T^{-1/5}).
# $$
#
# Halving the norm and the gap takes 32 times the steps. Theorem 2 is stated in the main paper,
# which we did not have. So these step sizes are our reconstruction from the proposition; they give
# the rate in the paper's abstract.
#
# The two cases that we solved by hand have just these exponents, since their errors are about
# $\eta_w/2$ and $1/(4 \eta_p T)$. Wave should fall at least as fast. A slope over a finite range
# cannot refute a statement about large $T$, so this experiment does not follow the parameters
# above: it keeps $\alpha = \frac14$ and $M = 2$, where the weights have time to arrive.


# %%
def schedule(T: int) -> dict[str, float]:
    return {"eta_w": T ** (-2 / 5), "eta_p": T ** (-4 / 5)}


fixed, horizons = problems.wave(0.25, given.seed), given.horizons
scaling = pd.DataFrame(
    experiment(fixed, origin, given.runs, T=T, M=2, **schedule(T)) for T in horizons
)
exact = {
    "gradient": [noise_by_hand(T, schedule(T)["eta_w"]) for T in horizons],
    "gap": [travel_by_hand(T, schedule(T)["eta_p"]) for T in horizons],
}
rate = {key: replicas.exponent(horizons, scaling[key], scaling[f"{key} error"]) for key in exact}

fig, axes = plt.subplots(1, 2, figsize=(8, 3.3))
for ax, key, promise in zip(axes, exact, [-0.4, -0.2], strict=True):
    by_hand = f"by hand: {claims.log_slope(horizons, exact[key]):.2f}"
    ax.loglog(horizons, exact[key], color=GREY, label=by_hand)
    ax.plot(horizons, scaling[key], "o", color=BLUE, label=f"Wave: {rate[key].value:.2f}")
    ax.errorbar(horizons, scaling[key], 2 * scaling[f"{key} error"], fmt="none", color=BLUE)
    name_curves(ax).set(title=f"Promised slope: {promise}", xlabel="steps $T$", ylabel=names[key])
show(
    fig,
    f"Theorem 2's schedule, with each fitted slope. Points are means of {given.runs} runs, with "
    f"bars of two standard errors. Wave starts on a slope, which adds to its gradient a part that "
    "fades faster than the noise.",
)

# %% [markdown]
# Finally, we check how the output is chosen. We have averaged over all steps; the algorithm returns
# just one, at random. The two must agree in expectation.

# %%
path = run(fixed, origin, generator, T=8, M=2, replicas=4000, **schedule(8))
w, p = path.random_iterate(generator)
returned = squared_gradient(fixed.tasks(w)[1], p)
averaged = squared_gradient(fixed.tasks(path.w)[1], path.p).mean(0)
difference = replicas.mean(returned - averaged)
notebook.say(
    f"In {len(returned):,} runs of 8 steps, the returned pair has a mean squared gradient of "
    f"{returned.mean():.3f}, and the mean over all steps is {averaged.mean():.3f}."
)

# %% [markdown]
# ## Verdicts

# %%
proposition_claim = claims.claim(
    "CMS-G-prop2",
    "Proposition 2: at a random step of training, the expected squared gradient is within the "
    "bound (75), and the task weights' shortfall from the best weights is within (87).",
    claims.at_most(
        "squared gradient on Wave",
        dilemma["gradient"],
        dilemma["(75)"],
        sure * dilemma["gradient error"],
    ),
    claims.at_most(
        "weight gap on Wave", dilemma["gap"], dilemma["(87)"], sure * dilemma["gap error"]
    ),
    claims.at_most("both, on the problems solved by hand", hand["by hand"], hand["bound"]),
    claims.near(
        "runs against the hand calculation",
        hand["Algorithm 1"],
        hand["by hand"],
        hand["standard error"],
    ),
    claims.near("a random step against the mean over steps", difference.value, 0, difference.error),
)

# %%
variance = bounds.G_w(fixed) ** 2 / 2
along = [
    [
        sum(gradient_bound(fixed, origin, variance, T, 2, **schedule(T)).values()),
        bounds.weight_gap(fixed, T, 2, schedule(T)["eta_p"]),
    ]
    for T in horizons
]

# %%
theorem_claim = claims.claim(
    "CMS-G-thm2",
    r"Theorem 2: with $\eta_w \propto T^{-2/5}$ and $\eta_p \propto T^{-4/5}$, the squared "
    "gradient falls as $T^{-2/5}$ and the weight gap as $T^{-1/5}$, or faster.",
    claims.at_most(
        "the gradient's exponent on Wave",
        rate["gradient"].value,
        -0.4,
        sure * rate["gradient"].error,
    ),
    claims.at_most(
        "the weight gap's exponent on Wave", rate["gap"].value, -0.2, sure * rate["gap"].error
    ),
    claims.between(
        "the gradient's exponent by hand", claims.log_slope(horizons, exact["gradient"]), high=-0.4
    ),
    claims.between(
        "the weight gap's exponent by hand", claims.log_slope(horizons, exact["gap"]), high=-0.2
    ),
    claims.at_most("both bounds at these step sizes", scaling[["gradient", "gap"]], along),
)

# %%
margin = dilemma["(75)"] / dilemma["gradient"]
tight = hand["bound"] / hand["by hand"]
notebook.conclude(
    f"On a problem that is not convex, Proposition 2's bound on TR-MAML's squared gradient is "
    f"{margin.min():,.0f} to {margin.max():,.0f} times the true value. On problems solved by hand, "
    f"its two bounds are {tight[0]:.2f} and {tight[1]:.1f} times the true values. Theorem 2 "
    "promises that the squared gradient falls with the number of steps at an exponent of $-0.4$ or "
    f"better, and we measure ${rate['gradient'].value:.2f}$. For the task weights' shortfall it "
    f"promises $-0.2$, and we measure ${rate['gap'].value:.2f}$ (standard error "
    f"{rate['gap'].error:.2f}).",
    proposition_claim,
    theorem_claim,
)

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** In the case with only noise, show that the mean of $w^2$ settles at
# $\eta_w/(2 - \eta_w)$. What does that say about training for ever at a fixed learning rate?
#
# <details><summary>Solution</summary>
#
# The random sign is independent of $w$, so the mean square $v$ becomes
# $(1 - \eta_w)^2 v + \eta_w^2$ at each step. That leaves $v = \eta_w/(2 - \eta_w)$ unchanged. More
# steps do not lower this floor, which is why Theorem 2 shrinks the rate as $T$ grows.
#
# ```python
# v = 0.0
# for _ in range(200):
#     v = (1 - 0.2) ** 2 * v + 0.2**2
# assert math.isclose(v, 0.2 / 1.8)
# assert math.isclose(noise_by_hand(100_000, 0.2), v, rel_tol=1e-3)
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** Which $\eta_p$ makes the bound (87) on the weight gap smallest, and how does that
# bound then fall with $T$? Why does Theorem 2 not use this rate?
#
# <details><summary>Solution</summary>
#
# The two terms are equal at $\eta_p = \sqrt{2/T}/G_p$, and their sum $G_p \sqrt{2/T}$ falls as
# $T^{-1/2}$. But the drift in (75) is of order $\eta_p/\eta_w$ and the noise of order $\eta_w$, so
# the bound on the squared gradient could then fall no faster than $T^{-1/4}$. The theorem gives up
# speed in $p$ to gain it in $w$.
#
# ```python
# G_p = bounds.G_p(wave, 2)
# best = math.sqrt(2 / 1000) / G_p
# below, least, above = (bounds.weight_gap(wave, 1000, 2, k * best) for k in (0.9, 1, 1.1))
# assert least < min(below, above)
# assert math.isclose(least, G_p * math.sqrt(2 / 1000))
# ```
#
# </details>
