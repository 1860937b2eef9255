# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # B. How fast training converges
#
# **How many steps of training does each method need before its gradients are small?** *Joint
# training* lowers the mean loss over all tasks; Gao & Sener call it DRS, for domain randomised
# search. *MAML* lowers the mean loss after one gradient step on each task, the *inner step*.
# Section B of their supplement proves one bound for DRS (Theorem 1) and one for MAML (Theorem 2).
# We compare both with real runs of stochastic gradient descent (SGD).
#
# DRS's bound on the mean squared gradient falls as $1/\sqrt{T}$ over $T$ steps. MAML's falls in the
# same way but is larger, mostly because its constants are generous, and it also holds a term that
# no amount of training removes. One constant needs correcting: the square root printed in (19) and
# (23) is half of what the proof gives. That changes no rate.
#
# **What this assumes.** You know SGD, expectations and variances. [MAML from
# scratch](../maml_from_scratch.ipynb) introduces the two methods. In this paper a model is first
# *trained* on many tasks, and then *tested* by running more SGD on one new task. Numbers in
# brackets, such as (19), are those of the supplement's equations.
#
# This takes about 10 seconds on two cores of an AMD EPYC. The paper's α, M and N are our `alpha`
# (MAML's inner step), `M` (tasks in a batch) and `N` (gradients in each half of a task's data).
# We write $b$ for the SGD learning rate, which the paper calls β.

# %% tags=["parameters"]
preset = "quick"
seed = 0
alpha = 0.15  # Theorem 2 needs at most 1/6 here
M = 5
N = 5
steps = None  # SGD steps in training, and as many again at test time
trials = None  # independent runs behind each average

# %%
from collections.abc import Callable
from typing import NamedTuple

import altair as alt
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.optimize import brentq, minimize_scalar

from nbsrc import notebook
from nbsrc.notebook import (
    BLUE,
    GREEN,
    GREY,
    RED,
    BadInput,
    chart,
    check_size,
    claims,
    explore,
    method_colours,
    name_curves,
    show,
    table,
)

# %%
presets = {
    "smoke": {"steps": 200, "trials": 50, "draws": 20_000},
    "quick": {"steps": 2_000, "trials": 400, "draws": 400_000},
    "study": {"trials": 4_000},
}
given = notebook.start(
    presets, preset=preset, seed=seed, alpha=alpha, M=M, N=N, steps=steps, trials=trials
)
if not 0 < given.alpha <= 1 / 6:
    raise BadInput(f"Theorem 2 needs alpha above 0 and at most 1/6 here, not {given.alpha}.")
if given.trials < 30:
    raise BadInput(f"trials must be at least 30 to give a standard error, not {given.trials}.")
check_size("M × trials", given.M * given.trials, 5e6)
check_size("M × trials × steps", given.M * given.trials * given.steps, 2e9)
rng = np.random.default_rng(given.seed)


# %% [markdown]
# ## The idea of the proof
#
# Take one SGD step of size $b$ along a noisy gradient $g$, on a loss $f$ whose curvature is at most
# $\mu$. On average the loss falls by $b\|\nabla f\|^2$, less at most
# $\tfrac12\mu b^2\,\mathbb{E}\| g\|^2$ because the surface curves. But a bounded loss can only fall
# so far. Add up the steps of training and of testing, and divide by $b$:
#
# $$
# \sum_t \mathbb{E}\|\nabla f(\theta^t)\|^2 \le \frac{A}{b} + \frac{b\,C}{2} \tag{18}
# $$
#
# Here $A$ is the *height*, the most that the loss can fall, and $C$ is the sum over steps of
# $\mu\,\mathbb{E}\| g\|^2$. Small steps make the first term large, because they take long to
# descend. Large steps make the second term large, because they amplify the noise.
#
# Try $A = 2$ and $C = 1$ by hand. The rates $b = 1, 2, 4$ give $2.5, 2, 2.5$. The best rate makes
# the two terms equal, so it is $b = \sqrt{2A/C}$, and the bound there is
#
# $$
# \sqrt{2AC} \tag{19, corrected}
# $$
#
# The paper prints $\sqrt{0.5\,AC}$, which is 1 in our example: one of the two equal terms.
# Either way $C$ grows like the number of steps $T$, so the sum grows like $\sqrt{T}$ and the
# average squared gradient falls like $1/\sqrt{T}$.


# %%
class Budget(NamedTuple):
    """The constants of (18) or (22). The last three are per step."""

    height: float
    train: float
    test: float
    bias: float = 0.0

    def at_rates(self, T: int, train_rate: float, test_rate: float) -> float:
        noise = T * (train_rate * self.train + test_rate * self.test) / 2
        return self.height / min(train_rate, test_rate) + noise + T * self.bias

    def best_rate(self, T: int) -> float:
        return np.sqrt(2 * self.height / (T * (self.train + self.test)))

    def at_best(self, T: int, factor: float = 2.0) -> float:
        """(19) or (23), for T steps of training and T of testing. The paper prints factor 0.5."""
        return np.sqrt(factor * self.height * T * (self.train + self.test)) + T * self.bias


# %% [markdown] tags=["claim:GS-B1-moment"]
# ## The noise in a batch
#
# To fill in the constants we need tasks. Ours are two equally likely valleys,
# $R(\theta) = 1 - \cos(\theta \mp 1)$, and each sampled gradient or Hessian carries Gaussian noise
# of variance $V^d = 1$. Losses lie between 0 and $\Delta = 2$. The slope $L$, the curvature $\mu$
# and the curvature's own slope $\mu^H$ are all at most 1. The two tasks disagree most at
# $\theta = 0$, where their gradients $\pm\sin(1)$ have variance $V^t = \sin^2(1)$.
#
# DRS averages $2N$ gradients from each of $M$ tasks. More data on a task averages its noise away,
# but only more tasks average the disagreement away:
#
# $$
# \operatorname{Var} g \le \frac{V^t}{M} + \frac{V^d}{2NM}
# $$
#
# So we expect equality at $\theta = 0$, and room to spare wherever the tasks agree.

# %%
VALLEYS = np.array([-1.0, 1.0])
TASK_VARIANCE = np.sin(1) ** 2


def noise(samples: int, shape: tuple[int, ...]) -> np.ndarray:
    """The mean of that many unit Gaussian errors."""
    return rng.standard_normal(shape) / np.sqrt(samples)


def drs_gradient(theta: np.ndarray) -> np.ndarray:
    valley = VALLEYS[rng.integers(2, size=(given.M, len(theta)))]
    return np.mean(np.sin(theta - valley) + noise(2 * given.N, valley.shape), axis=0)


def drs_variance(M: int, N: int, task_variance: float = TASK_VARIANCE) -> float:
    return task_variance / M + 1 / (2 * N * M)


def mean_and_error(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return values.mean(axis=-1), values.std(axis=-1, ddof=1) / np.sqrt(values.shape[-1])


# %%
spots, batches = np.linspace(0, np.pi / 2, 4), max(given.draws // given.M, 2_000)
errors = [drs_gradient(np.full(batches, t)) - np.sin(t - VALLEYS).mean() for t in spots]
variance, variance_error = mean_and_error(np.square(errors))
allowed = drs_variance(given.M, given.N)
table(
    pd.DataFrame({"θ": spots, "variance": variance, "standard error": variance_error}).assign(
        **{"bound": allowed, "bound ÷ actual": allowed / variance}
    ),
    f"The variance of DRS's gradient, over {batches:,} batches at each point.",
    digits=3,
)
moment = claims.claim(
    "GS-B1-moment",
    "The variance of joint training's gradient is at most $V^t/M + V^d/(2NM)$, for $M$ tasks with "
    "$2N$ samples each.",
    claims.at_most("variance", variance, allowed, 4 * variance_error),
    claims.near(r"equality at $\theta = 0$", variance[0], allowed, variance_error[0]),
)

# %% [markdown] tags=["claim:GS-B1-thm1"]
# ## Theorem 1, on a problem where it is nearly tight
#
# For DRS, $A = \Delta + \Lambda$, where $\Lambda$ is the least average loss. A training step adds
# $\mu(L^2 + V^t/M + V^d/2NM)$ to $C$, and a test step adds $\mu(L^2 + V^d/N)$.
#
# The bound should be tightest where SGD really does descend the whole height, and then jumps around
# where the curvature is greatest. So we build a **ramp**: one task of height 10, with sides of
# slope 1 and a round bottom, and start near the top, at $\theta = 9$. With $M = N = 1$ and 500
# steps each of training and testing, we try a range of learning rates.

# %%
Field = Callable[[np.ndarray], np.ndarray]


def descend(theta: np.ndarray, slope: Field, noisy: Field, rate: float, T: int) -> np.ndarray:
    """Move every run in `theta` by T steps of SGD, and return each one's sum of slope²."""
    total = np.zeros_like(theta)
    for _ in range(T):
        total += slope(theta) ** 2
        theta -= rate * noisy(theta)
    return total


def with_noise(slope: Field, samples: int) -> Field:
    return lambda theta: slope(theta) + noise(samples, theta.shape)


# %%
def ramp_slope(theta: np.ndarray) -> np.ndarray:
    return np.sign(theta) * np.clip(np.minimum(abs(theta), 11 - abs(theta)), 0, 1)


def ramp_run(T: int, rate: float) -> tuple[np.ndarray, np.ndarray]:
    theta = np.full(given.trials, 9.0)
    training = descend(theta, ramp_slope, with_noise(ramp_slope, 2), rate, T)
    return mean_and_error(training + descend(theta, ramp_slope, with_noise(ramp_slope, 1), rate, T))


ramp = Budget(height=10, train=1 + drs_variance(1, 1, task_variance=0), test=1 + 1)
rates = ramp.best_rate(500) * 2.0 ** np.linspace(-2, 2, 9)
by_rate, by_rate_error = np.transpose([ramp_run(500, rate) for rate in rates])
lengths = np.array([250, 500, 1_000, 2_000, 4_000])
by_length, by_length_error = np.transpose([ramp_run(T, ramp.best_rate(T)) for T in lengths])
growth = claims.log_slope(lengths, by_length)

# %% [markdown] tags=["claim:G2"]
# ### A constant to correct (erratum G2)
#
# The figure compares these runs with (19), both as the paper prints it and as we derived it above.

# %%
fig, (left, right) = plt.subplots(1, 2, figsize=(8, 3.5), sharey=True)
ramp_bounds = np.array([ramp.at_rates(500, rate, rate) for rate in rates])
left.loglog(rates, ramp_bounds, color=GREY, label="(18)")
left.plot(rates, np.full(len(rates), ramp.at_best(500, 0.5)), ":", color=RED, label="(19), printed")
left.plot(rates, by_rate, "o", color="black", label="SGD")
excess = by_rate.min() / ramp.at_best(500, 0.5)
left.set(title=f"At best, {excess:.1f} × the printed bound", xlabel="learning rate b")
left.set_xticks([0.03, 0.1, 0.3], ["0.03", "0.1", "0.3"])
right.loglog(lengths, ramp.at_best(lengths), color=GREEN, label="(19), corrected")
right.plot(lengths, ramp.at_best(lengths, 0.5), ":", color=RED, label="(19), printed")
right.plot(lengths, by_length, "o", color="black", label="SGD")
right.set(title=f"The sum grows as $T^{{{growth:.2f}}}$", xlabel="steps T in each phase")
right.set_xticks(lengths, map(str, lengths))
left.set_yticks([70, 100, 200, 400], ["70", "100", "200", "400"])
left.set_ylabel("sum of squared gradients")
for ax in (left, right):
    ax.minorticks_off()
    name_curves(ax)
show(
    fig,
    f"SGD on the ramp, each point the mean of {given.trials:,} runs. Left: T = 500. "
    "Right: each length at the rate that minimises (18).",
)

# %%
spent, spent_error = by_length[1], by_length_error[1]
notebook.say(
    f"At T = 500 and the best rate, the runs sum to **{spent:.1f} ± {spent_error:.1f}** "
    f"(one standard error). The printed (19) allows {ramp.at_best(500, 0.5):.1f} and the corrected "
    f"one {ramp.at_best(500):.1f}, which is {ramp.at_best(500) / spent:.2f} times that sum. The "
    f"fitted exponent of T is {growth:.3f}, against the theorem's ½."
)
printed = claims.claim(
    "G2",
    r"As printed, (19) bounds the sum of squared gradients by $\sqrt{0.5\,AC}$, and (23) has the "
    "same factor.",
    claims.at_most("sum on the ramp", spent, ramp.at_best(500, 0.5), 4 * spent_error),
    section="B.1",
    note="The factor should be 2, which doubles the square root. Neither theorem's rate changes. "
    "Our counterexample is to (19) only.",
)


# %% [markdown]
# The slip is in the last line of algebra, and the same 0.5 appears in both theorems, so our copy of
# the text is unlikely to be its cause. Neither rate of convergence changes.

# %% [markdown] tags=["claim:GS-B2-smooth"]
# ## What MAML adds
#
# MAML trains on the loss after one step,
# $R^{\text{maml}}(\theta) = \mathbb{E}\,R(\theta - \alpha\nabla R(\theta))$. The same proof
# applies, with three changes.
#
# **A sharper surface.** The inner step can stretch distances by $\rho = 1 + \alpha\mu$, and the
# chain rule applies that factor twice. The paper allows a curvature of
# $\mu' = 4\mu + 2\mu^H\alpha L$, where the 4 stands in for $\rho^2$. On top of a single hill we
# should find exactly $\rho^2$.
#
# **A change of objective.** Training lowers $R^{\text{maml}}$, but testing starts from $R$. One
# step changes a loss by at most $\alpha L^2$, as it does on the straight part of the ramp, so
# that much is added to the height.


# %%
def task_loss(offset: np.ndarray, alpha: float) -> np.ndarray:
    """A valley's loss after one exact step, from `offset` = θ − its centre."""
    return 1 - np.cos(offset - alpha * np.sin(offset))


def objective(theta: np.ndarray, alpha: float) -> np.ndarray:
    return task_loss(np.subtract.outer(theta, VALLEYS), alpha).mean(axis=-1)


def objective_slope(theta: np.ndarray, alpha: float) -> np.ndarray:
    """By the complex step, which differentiates to machine precision."""
    return objective(theta + 1e-20j, alpha).imag / 1e-20


def curvature(f: Callable[..., np.ndarray], at: np.ndarray, h: float = 1e-4) -> np.ndarray:
    return (f(at + h, given.alpha) - 2 * f(at, given.alpha) + f(at - h, given.alpha)) / h**2


# %%
circle, rho = np.linspace(-np.pi, np.pi, 721), 1 + given.alpha
sharpest, sharpest_allowed = abs(curvature(objective, circle)).max(), 4 + 2 * given.alpha
hilltop = -curvature(task_loss, np.pi)
widest_gap = abs(objective(circle, given.alpha) - objective(circle, 0)).max()
one_step_gain = (task_loss(circle, 0) - task_loss(circle, given.alpha)).max()
rows = [
    ("curvature, both valleys", sharpest, sharpest_allowed),
    ("curvature, one hilltop", hilltop, sharpest_allowed),
    ("change of objective, both valleys", widest_gap, given.alpha),
    ("change of objective, one valley", one_step_gain, given.alpha),
]
surface = pd.DataFrame(rows, columns=["quantity", "largest", "bound"])
table(
    surface.assign(**{"bound ÷ actual": surface.bound / surface.largest}),
    f"MAML's surface at alpha = {given.alpha:g}, where ρ² = {rho**2:.4g}.",
)
smooth = claims.claim(
    "GS-B2-smooth",
    r"MAML's objective curves by at most $\mu' = 4\mu + 2\mu^H \alpha L$, and is within "
    r"$\alpha L^2$ of joint training's.",
    claims.at_most("curvature", [sharpest, hilltop], sharpest_allowed),
    claims.equal(r"curvature of $(1 + \alpha\mu)^2$ on a hilltop", hilltop, rho**2, 1e-6),
    claims.at_most("change of objective", [widest_gap, one_step_gain], given.alpha, 1e-15),
)


# %% [markdown] tags=["claim:GS-B2-bias"]
# **A biased gradient.** The third change matters most. A gradient estimate is *biased* if its mean
# is not the true gradient. The inner step uses a noisy gradient, so the outer gradient is taken at
# a point that is off by about $\alpha\sqrt{V^d/N}$. Gradients are not linear, so that error does
# not average out, however many tasks there are:
#
# $$
# \| \mathbb{E} g - \nabla R^{\text{maml}} \| \le \rho\,\alpha\mu\sqrt{V^d/N}
# $$
#
# In our valleys the bias is known exactly. Gaussian noise of variance $s^2$ shrinks the mean of a
# sine by $e^{-s^2/2}$, so the bias is $(e^{-\alpha^2 V^d/2N} - 1)\,\nabla R^{\text{maml}}$. That
# falls like $1/N$, faster than the bound. It is too small to see by sampling, so we average the
# estimate over its three sources of noise by *quadrature*, which is numerical integration.


# %%
def one_task_gradient(
    offset: np.ndarray, inner: np.ndarray, outer: np.ndarray, hessian: np.ndarray
) -> np.ndarray:
    """MAML's estimate, given the errors of its two gradients and of its one sampled Hessian."""
    adapted = offset - given.alpha * (np.sin(offset) + inner)
    return (1 - given.alpha * (np.cos(offset) + hessian)) * (np.sin(adapted) + outer)


def maml_gradient(theta: np.ndarray) -> np.ndarray:
    offset = theta - VALLEYS[rng.integers(2, size=(given.M, len(theta)))]
    errors = (noise(samples, offset.shape) for samples in (given.N, given.N, 1))
    return one_task_gradient(offset, *errors).mean(axis=0)


def exact_moment(theta: np.ndarray, N: int, power: int = 1) -> np.ndarray:
    """The mean of a power of one task's estimate, by Gauss–Hermite quadrature."""
    z, w = np.polynomial.hermite_e.hermegauss(8)
    offset = np.subtract.outer(theta, VALLEYS)[..., None, None, None]
    values = one_task_gradient(offset, *np.ix_(z / np.sqrt(N), z / np.sqrt(N), z)) ** power
    return (values @ w @ w @ w).mean(axis=-1) / w.sum() ** 3


# %%
shots = np.unique([1, 3, 10, 30, 100, 300, 1_000, given.N])
true_slope = objective_slope(circle, given.alpha)
bias = np.array([exact_moment(circle, n) - true_slope for n in shots])
predicted_bias = np.outer(np.expm1(-(given.alpha**2) / (2 * shots)), true_slope)
bias_bound = rho * given.alpha / np.sqrt(shots)
biased = claims.claim(
    "GS-B2-bias",
    r"The bias of MAML's gradient is at most $(1 + \alpha\mu)\,\alpha\mu\sqrt{V^d/N}$.",
    claims.at_most("bias", abs(bias).max(axis=1), bias_bound, 1e-12),
    claims.equal("exact bias in the valleys", bias, predicted_bias, 1e-12),
)
fig, ax = plt.subplots(figsize=(7, 3))
ax.loglog(shots, bias_bound, color=GREY, label="bound, ∝ 1/√N")
ax.plot(shots, abs(predicted_bias).max(axis=1), color=BLUE, label="closed form, ∝ 1/N")
ax.plot(shots, abs(bias).max(axis=1), "o", color=BLUE)
ax.set(title="The bias fades faster than its bound", xlabel="gradients N", ylabel="largest bias")
show(name_curves(ax), "The largest bias over θ. Points are the estimator's mean, by quadrature.")


# %% [markdown]
# The bound is proportional to the size of the noise. On a smooth loss the bias is proportional to
# its square, because an error to the left is as likely as one to the right, and their first effects
# cancel.

# %% [markdown] tags=["claim:GS-B2-thm2"]
# ## The two theorems side by side
#
# The last ingredient is the size of MAML's gradient, for which the paper cites this bound from
# earlier work:
#
# $$
# \mathbb{E}\| g\|^2 \le \left(2 + \frac{40}{M}\right)\rho^2L^2 + \frac{14V^t}{M}
# + \frac{3V^d(1 + \alpha^2\mu^2M)}{MN}
# $$
#
# Multiplied by $\mu'$, that is a training step's share of $C$. The height is
# $A = \Delta + \Lambda^{\text{maml}} + \alpha L^2$, and each of the $T^{\text{tr}}$ training steps
# adds the bias:
#
# $$
# \sum_t \mathbb{E}\|\nabla f(\theta^t)\|^2 \le \sqrt{2AC}
# + T^{\text{tr}}\alpha\mu\rho^2L\sqrt{V^d/N} \tag{23, corrected}
# $$


# %%
def maml_square(alpha: float, M: int, N: int, noise_variance: float = 1) -> float:
    sampling = 14 * TASK_VARIANCE / M + 3 * noise_variance * (1 + alpha**2 * M) / (M * N)
    return (2 + 40 / M) * (1 + alpha) ** 2 + sampling


def budgets(alpha: float, M: int, N: int) -> dict[str, Budget]:
    least = minimize_scalar(objective, bounds=(-1, 1), args=(alpha,)).fun
    train, bias = (4 + 2 * alpha) * maml_square(alpha, M, N), alpha * (1 + alpha) ** 2 / np.sqrt(N)
    return {
        "DRS": Budget(2 + (1 - np.cos(1)), 1 + drs_variance(M, N), 1 + 1 / N),
        "MAML": Budget(2 + least + alpha, train, 1 + 1 / N, bias),
    }


def valley_run(method: str, train_rate: float, test_rate: float) -> tuple[np.ndarray, np.ndarray]:
    """Train from high on the hillside, then run plain SGD on one fresh task."""
    alpha, gradient = (given.alpha, maml_gradient) if method == "MAML" else (0, drs_gradient)
    theta, T = np.full(given.trials, 2.5), given.steps
    training = descend(theta, lambda t: objective_slope(t, alpha), gradient, train_rate, T)
    offset = theta - rng.choice(VALLEYS, given.trials)
    testing = descend(offset, np.sin, with_noise(np.sin, given.N), test_rate, T)
    return mean_and_error(training + testing)


# %%
rows, ours = [], budgets(given.alpha, given.M, given.N)
for method, budget in ours.items():
    best = budget.best_rate(given.steps)
    pairs = [(best, best), (2 * best, best / 2), (best / 2, 2 * best)]
    if method == "MAML":
        pairs.append((ours["DRS"].best_rate(given.steps),) * 2)
    for pair in pairs:
        at_best = pair == (best, best)
        bound = budget.at_best(given.steps) if at_best else budget.at_rates(given.steps, *pair)
        rows.append((method, *pair, *map(float, valley_run(method, *pair)), bound))
runs = pd.DataFrame(rows, columns=["method", "train rate", "test rate", "sum", "error", "bound"])
runs["bound ÷ actual"] = runs.bound / runs["sum"]
table(
    runs.rename(columns={"sum": "sum of squared gradients", "error": "standard error"}),
    f"Sums of squared gradients in the valleys, over {given.steps:,} steps of training and as many "
    f"of testing; {given.trials:,} runs a row. Each method's first row is at its best rate, "
    "against the corrected (19) or (23). The others are against (18) or (22). The last row runs "
    "MAML at DRS's rate.",
    digits=3,
)

# %%
square = exact_moment(circle, given.N, 2) / given.M
square += (1 - 1 / given.M) * exact_moment(circle, given.N) ** 2
sampled, sampled_error = mean_and_error(
    maml_gradient(np.full(batches, circle[square.argmax()])) ** 2
)
square_bound = maml_square(given.alpha, given.M, given.N)
drs_runs, maml_runs = runs[runs.method == "DRS"], runs[runs.method == "MAML"]
notebook.say(
    f"At its largest, MAML's mean squared gradient is {square.max():.3g}, and the proof allows "
    f"{square_bound:.3g}. A bound that loose can hide a factor of 2: the printed (23) gives "
    f"{ours['MAML'].at_best(given.steps, 0.5):.0f}, and the runs sum to "
    f"{maml_runs['sum'].iloc[0]:.0f}. A loose bound also prescribes a small learning rate, which "
    f"can itself slow the runs. At DRS's rate, MAML sums to {maml_runs['sum'].iloc[-1]:.1f} beside "
    f"DRS's {drs_runs['sum'].iloc[0]:.1f}. So a larger bound is weak evidence of a slower method."
)


# %% [markdown]
# Under so loose a bound, these runs could pass even if Theorem 2 lacked its bias or its variance
# terms. So we build a case that needs each.
#
# - **The bias.** Let only one valley's gradients be noisy, with $M = N = 1$. Noise then weakens
#   that valley's pull alone, and the mean estimate is zero at a point where the true gradient is
#   not. Over $10^{20}$ steps the best rate is so small that SGD follows its mean gradient, and
#   spends nearly all of training at that point. We solve for it.
# - **The noise in training.** With $V^d = 400$ and $M = N = 1$, the noise is most of the
#   estimate's mean square.
# - **The noise at test time.** Where a valley is steepest, a test step's mean squared gradient is
#   exactly its allowance, $L^2 + V^d/N$.
#
# No case can need the term in $V^t$. Gradients no longer than $L$ have $V^t \le L^2$, and the term
# in $L^2$ has room for that.


# %%
def lopsided_mean(theta: float) -> float:
    """MAML's mean estimate at N = 1, if only the left valley's gradients are noisy."""
    left, right = one_task_gradient(theta - VALLEYS, 0, 0, 0)
    return (np.exp(-(given.alpha**2) / 2) * left + right) / 2


forever, lone = 1e20, budgets(given.alpha, M=1, N=1)["MAML"]
stuck = objective_slope(brentq(lopsided_mean, -1, 1), given.alpha) ** 2
inner, outer, hessian = rng.standard_normal((3, batches))
loud = one_task_gradient(rng.choice(VALLEYS, batches), 20 * inner, 20 * outer, hessian)
steepest = with_noise(np.sin, given.N)(np.full(batches, np.pi / 2))
rows = [
    ("bias", stuck, 0, *(b.at_best(forever) / forever for b in (lone, lone._replace(bias=0)))),
    (
        "noise in training",
        *mean_and_error(loud**2),
        *(maml_square(given.alpha, 1, 1, variance) for variance in (20**2, 0)),
    ),
    ("noise at test time", *mean_and_error(steepest**2), ours["MAML"].test, 1),
]
needed = pd.DataFrame(rows, columns=["term", "actual", "error", "bound", "bound without the term"])
table(
    needed.rename(columns={"error": "standard error"}),
    "Mean squared gradients of one step: the true gradient in the first row, and its estimate in "
    "the others. Without the term, the bound fails in "
    f"{(needed.actual > needed['bound without the term']).sum()} of the {len(needed)} cases.",
    digits=3,
)


# %%
def optimised(label: str, budget: Budget) -> claims.Check:
    search = minimize_scalar(lambda x: budget.at_rates(given.steps, np.exp(x), np.exp(x)))
    return claims.equal(label, budget.at_best(given.steps) / search.fun, 1, 1e-9)


theorem_1 = claims.claim(
    "GS-B1-thm1",
    "Theorem 1, corrected: over $T$ steps, joint training's squared gradients sum to at most (18), "
    r"which at the best learning rate is $\sqrt{2AC}$ and grows as $\sqrt{T}$.",
    claims.at_most("sum in the valleys", drs_runs["sum"], drs_runs.bound, 4 * drs_runs.error),
    claims.at_most("sum on the ramp at each rate", by_rate, ramp_bounds, 4 * by_rate_error),
    claims.at_most(
        "sum on the ramp at each length", by_length, ramp.at_best(lengths), 4 * by_length_error
    ),
    # Terms of order 1 beside √T bend the fit by about 1/√T.
    claims.equal("exponent of $T$", growth, 0.5, 1 / np.sqrt(lengths[0])),
    optimised("(19) over the minimum of (18)", ours["DRS"]),
)

# %%
theorem_2 = claims.claim(
    "GS-B2-thm2",
    "Theorem 2, corrected: MAML's squared gradients sum to at most (22), which at the best "
    r"learning rate is (23): a term that grows as $\sqrt{T}$, plus a bias at every step.",
    claims.at_most("sum in the valleys", maml_runs["sum"], maml_runs.bound, 4 * maml_runs.error),
    claims.at_most("mean squared estimate", square, square_bound),
    claims.near("its sampled against its exact value", sampled, square.max(), sampled_error),
    optimised("(23) over the minimum of (22)", ours["MAML"]),
    *(
        claims.at_most(
            f"a case that needs the {case.term}", case.actual, case.bound, 4 * case.error
        )
        for case in needed.itertuples()
    ),
    note="The bias and the two terms in $V^d$ are each needed in one case. The bound is too loose "
    "to test its term in $V^t$, or the constants of a training step.",
)


# %% [markdown]
# Dividing each bound by the number of steps shows what the theorems promise for a typical step.
# DRS's promise improves for ever. MAML's levels off at its bias. Which sliders lower that floor?


# %%
def promises(alpha: float, M: int, N: int) -> pd.DataFrame:
    T = np.logspace(1, 8, 15)
    curves = {name: budget.at_best(T) / (2 * T) for name, budget in budgets(alpha, M, N).items()}
    return pd.DataFrame({"T": T, **curves})


curves = (
    chart(width=460, title="Only DRS's bound falls to zero")
    .transform_fold(["DRS", "MAML"], as_=["method", "bound"])
    .mark_line(clip=True)
    .encode(
        alt.X("T:Q", title="steps T per phase").scale(type="log").axis(format="~s", grid=False),
        alt.Y("bound:Q", title="bound on the mean squared gradient")
        .scale(type="log", domain={"unionWith": [1e-4, 10]})
        .axis(values=[1e-4, 1e-3, 1e-2, 0.1, 1, 10], format="~g"),
        alt.Color("method:N", scale=method_colours("drs", "maml")),
        alt.StrokeDash("method:N", scale=alt.Scale(range=[[6, 3], [1, 0]]), legend=None),
    )
)
explore(
    promises,
    curves,
    "The corrected (19) and (23) in the valleys, per step. No squared gradient exceeds 1, so a "
    "bound above 1 says nothing. The floor moves with `alpha` and `N`, and not with `M`.",
    start={"alpha": given.alpha, "M": given.M, "N": given.N},
    alpha=[0.01, 0.05, 0.1, 0.15],
    M=[1, 5, 20, 100],
    N=[1, 5, 20, 100],
)

# %% [markdown] tags=["claim:G3", "claim:G7"]
# ## Gaps in the printed proofs
#
# These two steps of the proofs need mending. The results stand.
#
# - **Unequal rates (G3).** Let $r$ be the average loss when training ends. With the learning rates
#   $b^{\text{tr}}$ in training and $b^{\text{te}}$ in testing, $r$ enters the bound twice, as
#   $-r/b^{\text{tr}}$ and as $r/b^{\text{te}}$. Steps (17) and (21) put the smaller rate under
#   both, so that they cancel. That makes the negative term too large when training has the larger
#   rate. The repair is short. Both $r$ and $\Delta - r$ are nonnegative, so
#   $(\Delta - r)/b^{\text{tr}} + r/b^{\text{te}}$ is at most $\Delta$ over the smaller rate. Hence
#   (18) and (22) hold. The table's rows with unequal rates put that to the test.
# - **Notation (G7).** In B.2, the outer sum of MAML's gradient lacks its $1/N$. The left sides of
#   (18) to (23) should be expectations.
#
# The supplement holds the proofs but not the theorems' statements, so we read the assumptions off
# the proofs. Theorem 2 also needs the Hessian's noise to be small beside $1/\alpha$. One sampled
# Hessian is enough here.
#
# ## Verdicts

# %%
held = sum(c.verdict == "agrees" for c in (moment, theorem_1, smooth, biased, theorem_2))
notebook.conclude(
    f"With one constant corrected, {held} of section B's 5 results on the speed of training pass "
    f"their checks. On a problem where the bound is nearly tight, the squared gradients sum to "
    f"{spent:.0f}; the printed bound allows {ramp.at_best(500, 0.5):.0f} and the corrected one "
    f"{ramp.at_best(500):.0f}. On two cosine tasks, joint training's bound is "
    f"{drs_runs['bound ÷ actual'].iloc[0]:.1f} times the true sum and MAML's is "
    f"{maml_runs['bound ÷ actual'].iloc[0]:.1f} times. Only MAML's bound keeps a floor that "
    "training cannot lower.",
    moment,
    theorem_1,
    smooth,
    biased,
    theorem_2,
    printed,
)

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** You can afford 120 gradients in a batch of joint training, so $2NM = 120$. Which
# $M$ and $N$ give the least variance? Why might you still choose fewer tasks in practice?
#
# <details><summary>Solution</summary>
#
# The term $V^d/(2NM)$ is fixed by the budget, and $V^t/M$ falls with $M$. So take $M = 60$ tasks
# with $N = 1$. In practice a new task may cost far more than a new sample, and MAML's bias falls
# only with $N$.
#
# ```python
# splits = [(tasks, 60 // tasks) for tasks in (1, 2, 5, 12, 30, 60)]
# assert min(splits, key=lambda split: drs_variance(*split)) == (60, 1)
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** By Theorem 1, how many times more steps does it take to halve the bound on DRS's
# *mean* squared gradient? How much does the bound (18) grow if the learning rate is twice the best
# one?
#
# <details><summary>Solution</summary>
#
# The sum grows as $\sqrt T$, so the mean falls as $1/\sqrt T$, and halving it takes four times the
# steps. At the best rate the two terms of (18) are equal. Doubling the rate halves one and doubles
# the other, which adds only a quarter.
#
# ```python
# assert np.isclose(ramp.at_best(4000) / 4000, ramp.at_best(1000) / 1000 / 2)
# doubled = 2 * ramp.best_rate(1000)
# assert np.isclose(ramp.at_rates(1000, doubled, doubled), 1.25 * ramp.at_best(1000))
# ```
#
# </details>

# %% [markdown]
# **Exercise 3.** Find the floor of MAML's bound on the mean squared gradient, for $\alpha = 0.1$
# and $N = 4$. How large must $N$ be to make it ten times lower, and do more tasks help?
#
# <details><summary>Solution</summary>
#
# Half of the $2T$ steps add the bias $\alpha (1 + \alpha)^2/\sqrt N$, so the floor is $0.121/4$,
# about 0.03. It falls as $1/\sqrt N$, so $N$ must be 400. It does not depend on $M$.
#
# ```python
# def floor(M: int, N: int) -> float:
#     return budgets(0.1, M, N)["MAML"].at_best(1e20) / 2e20
#
#
# assert np.allclose([floor(1, 4), floor(1000, 4), 10 * floor(1, 400)], 0.121 / 4)
# ```
#
# </details>
