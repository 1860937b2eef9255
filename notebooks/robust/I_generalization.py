# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # I. Generalisation
#
# **We trained on a few episodes of a few tasks. What does the worst of those losses say about fresh
# episodes, and about a new task?** Proposition 1, in section I of Collins et al.'s supplement,
# bounds the loss on fresh episodes. Theorem 4 extends that bound to any new task that is a
# *mixture* of the training tasks. We test both on a problem whose true losses we know exactly. One
# assumption needs stating: the losses must not be negative, or else one term must be doubled.
#
# **What this assumes.** You know what overfitting is, and that the mean of $m$ samples has an error
# of order $1/\sqrt m$. From [section A](A_assumptions.ipynb) you need tasks, episodes and the loss
# $\ell$ of an episode after adaptation. MAML minimises the mean of the tasks' losses, and TR-MAML
# the largest. Numbers in brackets, such as (98), are those of the supplement's equations.
#
# Runs in about 10 seconds on two cores of an AMD EPYC.
#
# Our `episodes` is the paper's $m_i$, the same for every task. The parameters $w$ lie in a set $W$,
# and no loss exceeds $B$.

# %% tags=["parameters"]
preset = "quick"
seed = 0
alpha = 0.5  # inner learning rate
episodes = 100  # training episodes of each task
delta = 0.1  # the chance with which a bound may fail
trials = None  # training sets drawn

# %%
import math
from functools import cache

import altair as alt
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from scipy import stats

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
    name_curves,
    show,
    table,
)
from nbsrc.theory import WAVE, Quad, TheoryProblem, Wave, doubles, replicas

# %%
presets = {"smoke": {"trials": 500}, "quick": {"trials": 4000}}
given = notebook.start(
    presets, preset=preset, seed=seed, alpha=alpha, episodes=episodes, delta=delta, trials=trials
)
if not 0 < given.delta < 1:
    raise BadInput(f"delta must lie strictly between 0 and 1, not {given.delta:g}.")
replicas.check_trials(given.trials)
check_size("trials", given.trials, 100_000)
rng, B = np.random.default_rng(given.seed), WAVE.B


# %% [markdown] tags=["claim:CMS-I1-prop1"]
# ## Luck, and the freedom to exploit it
#
# Let $F_i$ be task $i$'s loss on fresh episodes and $\hat F_i$ its mean loss on our $m$ training
# episodes. For a $w$ chosen in advance, they differ only by luck. But we choose $w$ *after* seeing
# the episodes, and will favour one at which luck ran our way. So the bound must hold at every $w$
# at once. With probability at least $1 - \delta$,
#
# $$
# F_i(w) \le \hat F_i(w) + \underbrace{2 \mathfrak{R}_i}_{\text{freedom}}
# + \underbrace{B \sqrt{\frac{\ln(1/\delta)}{2m}}}_{\text{luck}} \quad \text{for all } w, \qquad
# \mathfrak{R}_i = \mathbb E \max_w \frac1m \sum_{j=1}^m s_j \ell_{ij}(w).
# $$
#
# The $s_j$ are random signs, so $\mathfrak{R}_i$ measures how well some $w$ can line its losses up
# with pure noise. It is called the *Rademacher complexity*. The supplement cites the bound without
# stating or proving it; we read its form off (98). The usual proof has two steps. Swapping episodes
# at random with a second, imagined sample shows that the *deviation*, the largest excess of true
# loss over training loss, has a mean of at most $2 \mathfrak{R}_i$. Then, one episode moves that
# deviation by at most $B/m$, so it stays near its mean.
#
# To compute one by hand, let there be two values of $w$, with losses 0 and 2 on every episode. The
# best match to the signs takes the loss 2 when their sum is positive. For $m = 2$ both signs are
# positive a quarter of the time, so $\mathfrak{R} = \frac14 \cdot 2 = \frac12$.


# %%
def sample_means(losses: np.ndarray, m: int, trials: int, rng: np.random.Generator) -> np.ndarray:
    """Means [trial, w] of m draws from the equally likely rows of losses [kind, w]."""
    return rng.multinomial(m, np.full(len(losses), 1 / len(losses)), trials) @ losses / m


def rademacher(
    losses: np.ndarray, m: int, trials: int, rng: np.random.Generator
) -> replicas.Estimate:
    """An episode with a random sign is a draw from the rows and their negatives."""
    signed = sample_means(np.concatenate([losses, -losses]), m, trials, rng)
    return replicas.mean(doubles(signed.max(1)))


def luck(m: int, delta: float, span: float = B) -> float:
    return span * math.sqrt(math.log(1 / delta) / (2 * m))


two_point = rademacher(np.array([[0.0, 2.0]]), 2, given.trials, rng)
notebook.say(f"Simulation gives {two_point.value:.3f}, with standard error {two_point.error:.3f}.")

# %% [markdown]
# ## A world small enough to know
#
# We take three tasks of waves on a line. Each has twelve possible episodes, equally likely, so
# $F_i$ is an exact average. $W$ is a grid of 61 points, so a maximum over $w$ is exact too. A
# training set draws $m$ episodes of each task, with replacement.

# %%
n, kinds = 3, 12
grid = torch.linspace(-math.pi, math.pi, 61, dtype=torch.float64)[:, None]
phases = np.repeat([-1.2, 0.6, 1.0], kinds) + rng.uniform(-1, 1, (2, n * kinds))


def world(alpha: float) -> TheoryProblem:
    return TheoryProblem(Wave.on_line(*phases[0]), Wave.on_line(*phases[1]), (kinds,) * n, alpha)


def loss_table(alpha: float) -> np.ndarray:
    """ℓ [task, kind, w]."""
    return world(alpha).episodes(grid)[0].T.reshape(n, kinds, -1).numpy()


# %% [markdown]
# Draw one training set, and compare its loss with the true loss and the bound at every $w$.


# %%
@cache
def band(episodes: int, alpha: float) -> pd.DataFrame:
    losses, draws = loss_table(alpha)[0], np.random.default_rng(given.seed)
    seen = sample_means(losses, episodes, 1, draws)[0]
    margin = 2 * rademacher(losses, episodes, 1000, draws).value + luck(episodes, given.delta)
    curves = {"true loss": losses.mean(0), "training loss": seen, "bound": seen + margin}
    return pd.DataFrame(curves).assign(w=grid.ravel().numpy()).melt("w")


view = chart(title="The training loss, the truth and the bound", width=460).mark_line(clip=True)
view = view.encode(
    x=alt.X("w:Q", scale=alt.Scale(nice=False)),
    y=alt.Y(
        "value:Q", title="loss after adaptation", scale=alt.Scale(domain={"unionWith": [0, 3.5]})
    ),
    color=alt.Color("variable:N", title=None),
)
explore(
    band,
    view,
    "One training set of the first task. The bound is the training loss plus a margin that is the "
    "same at every $w$. Four times the `episodes` roughly halves that margin. Does `alpha` change "
    "it much?",
    start={"episodes": given.episodes, "alpha": given.alpha},
    episodes=[6, 25, 100, 400, 1600],
    alpha=[0.0, 0.25, 0.5, 1.0],
)

# %% [markdown]
# One training set proves nothing about a probability. So we draw many, and record for each the
# largest amount by which the truth exceeds the training loss anywhere. The bound may be exceeded in
# a share $\delta$ of them, so it should lie above the deviations' $1 - \delta$ *quantile*, which is
# the value that a share $\delta$ of them exceed. Both the bound and the deviations should shrink as
# $1/\sqrt m$.

# %%
losses, rows = loss_table(given.alpha), []
F = losses.mean(1)
for m in sorted({6, 25, 100, 400, 1600, given.episodes}):
    for i in range(n):
        deviation = (F[i] - sample_means(losses[i], m, given.trials, rng)).max(1)
        freedom = 2 * rademacher(losses[i], m, given.trials, rng).value
        bound = freedom + luck(m, given.delta)
        quantile, failures = np.quantile(deviation, 1 - given.delta), (deviation > bound).sum()
        rows.append([m, i, freedom, bound, deviation.mean(), quantile, failures])
found = pd.DataFrame(
    rows, columns=["m", "task", "freedom", "bound", "mean", "quantile", "failures"]
)
first, here = found[found["task"] == 0], found[found["m"] == given.episodes]

# %%
fig, ax = plt.subplots()
ax.loglog(first["m"], first["bound"], color=GREY, label="whole bound")
ax.plot(first["m"], first["freedom"], "--", color=GREEN, label="freedom term")
ax.plot(first["m"], first["quantile"], "o", color=GREY, label=f"{1 - given.delta:.0%} quantile")
ax.plot(first["m"], first["mean"], "s", color=GREEN, label="mean")
slopes = [claims.log_slope(first["m"], first[column]) for column in ("bound", "mean")]
ax.set(xlabel="training episodes $m$", ylabel="largest excess of true loss")
ax.set_title(f"The bound has slope {slopes[0]:.2f} and the deviations {slopes[1]:.2f}")
show(
    name_curves(ax),
    f"The first task, with {given.trials:,} training sets at each size. Each line bounds the "
    f"points of its colour.",
)

# %% [markdown] tags=["claim:CMS-I2-thm4"]
# ## A task that we never saw
#
# Training for the worst task gives a guarantee that training for the mean does not. Suppose that a
# new task draws each episode from training task $i$ with chance $a_i$. Its loss is then
# $\sum_i a_i F_i$ by (97), and no weighted mean exceeds a maximum. Apply Proposition 1 to each task
# with $\delta/n$, at the minimiser $w^*$ of the worst training loss:
#
# $$
# F_{\text{new}}(w^*) \le \min_w \max_i \hat F_i(w) + \sum_{i=1}^n a_i \left( 2 \mathfrak{R}_i +
# B \sqrt{\frac{\ln(n/\delta)}{2m}} \right). \tag{100}
# $$
#
# The first term does not depend on the mixture. MAML's training loss offers no such promise, since
# the new task may consist mostly of the very task that MAML neglected. We try every mixture at
# once: both sides are linear in $a$, so if the bound holds at the three pure tasks it holds for
# all.

# %%
m = given.episodes
seen = np.stack([sample_means(losses[i], m, given.trials, rng) for i in range(n)])
robust, plain = seen.max(0).argmin(1), seen.mean(0).argmin(1)
promise = seen.max(0).min(1) + here["freedom"].to_numpy()[:, None] + luck(m, given.delta / n)
broken = (F[:, robust] > promise).any(0).sum()
mixtures = {"even": [1 / 3] * 3, "mostly the first": [0.8, 0.1, 0.1], "only the first": [1, 0, 0]}
a = np.array(list(mixtures.values()))
new = pd.DataFrame(
    {
        "new task": list(mixtures),
        "MAML's loss": (a @ F[:, plain]).mean(1),
        "TR-MAML's loss": (a @ F[:, robust]).mean(1),
        "worst training loss": seen.max(0).min(1).mean(),
        "bound (100)": (a @ promise).mean(1),
    }
)
table(
    new, f"Each method's true loss on new tasks, as means over {given.trials:,} training sets.", 3
)

# %% [markdown]
# Identity (97) deserves a look of its own. We draw episodes of the second mixture one by one, adapt
# to each, and compare the mean loss with $\sum_i a_i F_i$.
#
# It matters that an episode's two halves come from the *same* task, which is how we read the
# paper's "mixture". Take two tasks that are single points $z = \pm 1$, with loss $(w - z)^2/2$ and
# $\alpha = 1$. One step lands on the train point, so both tasks have loss zero. Mix their *points*,
# and half the time we adapt to one and are tested on the other.

# %%
drawn = kinds * rng.choice(n, 10 * given.trials, p=a[1]) + rng.integers(
    kinds, size=10 * given.trials
)
fresh = replicas.mean(world(given.alpha).adapted_losses(grid[30], torch.from_numpy(drawn)).detach())
whole = TheoryProblem(Quad.on_line(-1, 1), Quad.on_line(-1, 1), (2,), alpha=1)
pointwise = TheoryProblem(Quad.on_line(-1, -1, 1, 1), Quad.on_line(-1, 1, -1, 1), (4,), alpha=1)
whole_loss, pointwise_loss = (task.tasks(doubles([0]))[0].item() for task in (whole, pointwise))
notebook.say(
    f"At $w = 0$ the drawn episodes average {fresh.value:.4f} (standard error {fresh.error:.4f}), "
    f"and (97) gives {a[1] @ F[:, 30]:.4f}. For the two points, mixing whole episodes gives a loss "
    f"of {whole_loss:g}, and mixing points gives {pointwise_loss:g}. The theorem covers new blends "
    f"of old tasks, not tasks that lie between them."
)


# %% [markdown] tags=["claim:C8"]
# ## An assumption to state: no loss is negative (erratum C8)
#
# We said that one episode moves the mean by at most $B/m$. That is so for losses in $[0, B]$. But
# Assumption 1 says $\vert f \vert \le B$, a range of $2B$, and then the luck term must be
# doubled.
#
# Let $W$ be a single point, so that $\mathfrak{R} = 0$, and let the loss be $\pm 1$ by a coin toss.
# The true loss is 0, and the chance that the bound fails is a binomial tail, which we sum exactly.


# %%
def failure_chance(margin: float, m: int = 100) -> float:
    """P(the mean of m random signs is below −margin)."""
    heads = np.arange(m + 1)
    return stats.binom.pmf(heads, m, 0.5)[2 * heads / m - 1 < -margin].sum()


allowed = np.geomspace(1e-6, 0.3, 120)
printed = [failure_chance(luck(100, d, span=1)) for d in allowed]
corrected = [failure_chance(luck(100, d, span=2)) for d in allowed]
printed_rate, corrected_rate = (failure_chance(luck(100, 0.01, span)) for span in (1, 2))

fig, ax = plt.subplots(figsize=(7, 3.2))
ax.loglog(allowed, printed, color=RED, label="printed")
ax.plot(allowed, allowed, ":", color="black", label="allowed")
ax.plot(allowed, corrected, color=BLUE, label="doubled")
ax.set(title="Losses that can be negative need the doubled term", xlabel=r"$\delta$")
ax.set_ylabel("chance of failure")
show(
    name_curves(ax),
    "Losses of $\\pm 1$ and 100 episodes. A valid bound stays under the dotted line.",
)

absolute = stats.binom(100, 0.5).expect(lambda heads: abs(heads / 50 - 1))
notebook.say(
    f"At $\\delta = 0.01$ the printed bound fails with probability {printed_rate:.3f}, and the "
    f"doubled one with {corrected_rate:.4f}. Some authors put an absolute value inside "
    f"$\\mathfrak{{R}}$, which "
    "would add slack here. That only postpones the trouble: at $\\delta = 10^{-6}$ such a bound "
    f"fails with probability {failure_chance(2 * absolute + luck(100, 1e-6, span=1)):.1e}."
)

# %% [markdown]
# Squared error and cross-entropy are nonnegative, so for the losses that the paper trains with, the
# printed constant is right. We had only the supplement; the main text may say so.
#
# ## Verdicts

# %%
proposition_claim = claims.claim(
    "CMS-I1-prop1",
    r"Proposition 1: for losses in $[0, B]$, with probability $1 - \delta$ the true loss nowhere "
    r"exceeds the training loss by more than $2\mathfrak{R} + B\sqrt{\ln(1/\delta)/(2m)}$.",
    claims.coverage(
        "failures at the worst task and size", found["failures"].max(), given.trials, given.delta
    ),
    claims.at_most("quantile of the deviation", here["quantile"], here["bound"]),
    claims.at_most(r"its mean against $2\mathfrak{R}$", found["mean"], found["freedom"]),
    claims.near(
        r"$\mathfrak{R}$ against a hand calculation", two_point.value, 0.5, two_point.error
    ),
    claims.at_most("exact chance of failure at one $w$", corrected, allowed),
)

# %%
theorem_claim = claims.claim(
    "CMS-I2-thm4",
    "Theorem 4: on a new task that mixes whole episodes of the training tasks, the loss is at most "
    "the worst training loss plus the margin in (100).",
    claims.near("a mixture's loss against (97)", fresh.value, a[1] @ F[:, 30], fresh.error),
    claims.coverage("failures over all mixtures at once", broken, given.trials, given.delta),
    claims.at_most("mean loss on the mixtures", new["TR-MAML's loss"], new["bound (100)"]),
)

# %%
printed_claim = claims.claim(
    "C8",
    r"As printed, the term $B\sqrt{\ln(1/\delta)/(2m)}$ in (98) is enough for losses in $[-B, B]$.",
    claims.at_most(r"chance of failure with losses of $\pm 1$", printed_rate, 0.01),
    section="I.2",
    note="It holds if no loss is negative, as in the paper's experiments. Theorem 4 stands.",
)

# %%
hardest = here.loc[here["quantile"].idxmax()]
notebook.conclude(
    f"With a training set of size {m:,} for each task, Proposition 1 lets the true loss exceed "
    "the training loss by "
    f"{hardest['bound']:.2g}, where {hardest['quantile']:.2g} would have been enough. Theorem 4's "
    f"bound for new mixtures of the training tasks was exceeded on {broken:,} of {given.trials:,} "
    "training sets. Both assume that no loss is negative: otherwise the printed margin can be "
    f"exceeded with probability {printed_rate:.3f}, where 0.01 is allowed.",
    proposition_claim,
    theorem_claim,
    printed_claim,
)

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** With $B = 2$ and $\delta = 0.05$, how many episodes bring the luck term down to
# 0.1? How many if the bound may fail only once in 400?
#
# <details><summary>Solution</summary>
#
# Solving for $m$ gives $m = B^2 \ln(1/\delta)/(2 \cdot 0.1^2)$, which rounds up to 600. Since
# $1/400 = 0.05^2$, the logarithm only doubles, and 1,199 episodes are enough. Confidence is cheap,
# and precision is dear.
#
# ```python
# assert luck(600, 0.05) <= 0.1 < luck(599, 0.05)
# assert luck(1199, 1 / 400) <= 0.1 < luck(1198, 1 / 400)
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** Take two tasks and two values of $w$. At the first, the tasks' true losses are 0.1
# and 0.9; at the second, both are 0.6. Which does MAML choose, and which TR-MAML? On which mixtures
# of the two tasks does TR-MAML's choice do better?
#
# <details><summary>Solution</summary>
#
# MAML takes the first, with mean 0.5, and TR-MAML the second. A mixture that gives the second task
# the share $a$ costs MAML's choice $0.1 + 0.8a$, which passes 0.6 at $a = \frac58$. So TR-MAML pays
# a little if the new task is like the training mix, and gains if it has moved far enough.
#
# ```python
# true = np.array([[0.1, 0.6], [0.9, 0.6]])  # [task, w]
# for_mean, for_worst = true.mean(0).argmin(), true.max(0).argmin()
# for share in (0, 0.5, 0.62, 0.63, 1):
#     mixed = np.array([1 - share, share]) @ true
#     assert (mixed[for_worst] < mixed[for_mean]) == (share > 5 / 8)
# ```
#
# </details>

# %% [markdown]
# **Exercise 3.** What is the Rademacher complexity if $W$ holds a single point? Can adding points
# to $W$ ever lower it? Compare one, three and all 61 points of the grid.
#
# <details><summary>Solution</summary>
#
# With one point there is nothing to choose, and the random signs average to zero. A maximum over
# more points is never smaller, so more freedom can only raise the complexity. We use the same signs
# for all three sets.
#
# ```python
# alone, few, every = (
#     rademacher(losses[0][:, ::skip], 25, 2000, np.random.default_rng(0)) for skip in (61, 21, 1)
# )
# assert abs(alone.value) < 4 * alone.error
# assert alone.value < few.value < every.value
# ```
#
# </details>
