# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # C.3. How close the estimates get
#
# **With $M$ tasks of $2N$ samples each, how far does each method land from the point it [aims
# at](C1_linear_model.ipynb)?** Section C.3 of Gao & Sener bounds that distance by way of five
# lemmas: Theorem 3 for joint training, which they call DRS (domain randomised search), and Theorem
# 4 for MAML.
#
# We test each lemma, and measure how far the two bounds lie above the real error. The bounds also
# blur a real difference: more tasks take DRS all the way to its aim, while MAML with few samples a
# task converges to a different point. One constant needs correcting, a variance in Lemma 5, and
# Lemma 1 has a misprint. Neither changes a rate.
#
# **What this assumes.** You have read [C.1–C.2](C1_linear_model.ipynb), where a task has a true
# solution $\theta_\gamma$, a curvature $Q_\gamma$ and noise of variance $\sigma_\gamma^2$. You know
# least squares in matrix form, and have met a bound such as Hoeffding's on how far a mean strays
# from its expectation. Numbers in brackets, such as (12), are those of the supplement's equations.
#
# This takes about 15 seconds on two cores of an AMD EPYC. The paper's α, M and N are our `alpha`
# (MAML's inner step), `M` (tasks) and `N` (samples in each half of a task's data). Its failure
# probabilities ϱ and δ are both `delta`.

# %% tags=["parameters"]
preset = "quick"
seed = 0
alpha = 0.2  # at most 1/β, which is 1 for the tasks on this page
M = 1000
N = 1000
delta = 0.1  # the chance with which a bound may fail
trials = None  # data sets behind each estimate

# %%
from collections.abc import Sequence

import altair as alt
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats
from scipy.sparse.linalg import lsqr

from nbsrc import linear, notebook
from nbsrc.notebook import (
    BLUE,
    GREY,
    RED,
    BadInput,
    chart,
    check_size,
    claims,
    explore,
    line,
    method_colours,
    name_curves,
    show,
    table,
)

# %%
presets = {
    "smoke": {"trials": 60, "task_counts": [100, 300, 900]},
    "quick": {"trials": 500, "task_counts": [100, 300, 1_000, 3_000]},
    "study": {"trials": 5_000},
}
given = notebook.start(
    presets, preset=preset, seed=seed, alpha=alpha, M=M, N=N, delta=delta, trials=trials
)
if given.alpha > 1:
    raise BadInput(f"alpha must be at most 1 for these tasks, not {given.alpha}.")
if not 1e-12 <= given.delta <= 0.5:
    raise BadInput(f"delta must be a number from 1e-12 to 0.5, not {given.delta}.")
if given.trials < 50:
    raise BadInput(f"trials must be at least 50 to give a standard error, not {given.trials}.")
check_size("(M + 5,000) × trials", (given.M + 5_000) * given.trials, 3e8)
rng = np.random.default_rng(given.seed)

# %% [markdown] tags=["claim:GS-C3-lemma1"]
# ## Both estimates are least squares (Lemma 1)
#
# Start as small as possible: one task, $N = 1$, and the two points $(x, y) = (1, 1)$ and $(2, 2)$.
# They lie on $y = x$, so any sensible method should answer $\theta = 1$.
#
# MAML adapts on the first point. With $\alpha = \tfrac14$, that takes $\theta$ to
# $\tfrac34\theta + \tfrac14$. Its prediction at the second point is then $1.5\,\theta + 0.5$, which
# is right when $\theta = 1$. The lesson is that the adapted prediction is still *linear* in
# $\theta$. So MAML is ordinary least squares on altered inputs $W$ and targets $Z$. Let the columns
# of $X_1$ be the inputs that a task adapts on, and those of $X_2$ the inputs that it is scored on,
# with targets $Y_1$ and $Y_2$. Write $A^+$ for the *pseudoinverse* of a matrix $A$, which gives the
# shortest least-squares solution. Then, with all tasks side by side in $W$ and $Z$:
#
# $$
# W = \left(I - \frac{\alpha}{N}X_1X_1^\top\right)X_2, \qquad
# Z = Y_2 - \frac{\alpha}{N}X_2^\top X_1Y_1, \qquad \hat\theta_{\text{maml}} = (W^\top)^+Z
# $$

# %% [markdown] tags=["claim:G4"]
# ### A misprint (erratum G4)
#
# The lemma prints $X_1X_2^\top$ in place of $X_1X_1^\top$. We try both on the two points. Then we
# compare the formula with an iterative solver that only ever takes the gradient step, on data with
# too few points to determine $\theta$ as well as on data with enough.

# %%
Data = Sequence[np.ndarray]  # x [M, N, p] and y [M, N] of the first half, then of the second


def lemma_1(data: Data, alpha: float, printed: bool = False) -> np.ndarray:
    x1, y1, x2, y2 = data
    step = alpha / x1.shape[1] * x1.mT
    W = (np.eye(x1.shape[2]) - step @ (x2 if printed else x1)) @ x2.mT
    Z = y2 - (x2 @ step @ y1[..., None])[..., 0]
    return np.linalg.pinv(np.hstack(W).T) @ Z.ravel()


def iterate(data: Data, alpha: float) -> np.ndarray:
    """Minimise (12) by LSQR. From a start at zero, it finds the shortest minimiser."""
    x1, y1, x2, y2 = data

    def misses(theta: np.ndarray) -> np.ndarray:
        adapted = theta - alpha * np.mean((x1 @ theta - y1)[..., None] * x1, axis=1)
        return (np.einsum("jip,jp->ji", x2, adapted) - y2).ravel()

    at_zero = misses(np.zeros(x1.shape[2]))
    slopes = np.transpose([misses(unit) - at_zero for unit in np.eye(x1.shape[2])])
    return lsqr(slopes, -at_zero, atol=1e-14, btol=1e-14, iter_lim=1_000)[0]


# %%
two_points = [np.array(part, dtype=float) for part in ([[[1]]], [[1]], [[[2]]], [[2]])]
misprinted, mended = (lemma_1(two_points, 0.25, printed)[0] for printed in (True, False))
drs_gaps, maml_gaps = [], []
for size in [(5, 4, 2), (3, 1, 2), (1, 2, 6), (2, 1, 6)]:
    data = [rng.standard_normal(shape) for shape in (size, size[:2]) * 2]
    x, y = np.hstack(data[::2]), np.hstack(data[1::2])
    drs_forms = np.linalg.pinv(np.vstack(x)) @ y.ravel(), linear.fit_drs(*data)
    maml_forms = lemma_1(data, given.alpha), linear.fit_maml(*data, given.alpha)
    drs_gaps.append(abs(drs_forms - iterate([x, y, x, y], 0)).max())
    maml_gaps.append(abs(maml_forms - iterate(data, given.alpha)).max())
notebook.say(
    f"On the two points, the form above gives **{mended:.3g}** and the printed one "
    f"**{misprinted:.3g}**. On four random data sets, two with too few points, the "
    f"pseudoinverses and the solver differ by at most {max(*drs_gaps, *maml_gaps):.1g}. The "
    "lemma's own proof uses the form above, so the stray subscript is a misprint, and may belong "
    "to our machine-read copy of the paper."
)

# %% [markdown] tags=["claim:GS-C3-lemma[2-5]"]
# ## Three ways to be unlucky
#
# Least squares solves $H\theta = g$, where $H$ and $g$ are averages over the data. If both are
# near their expectations and $H$ is safely invertible, the estimate is near its aim. The proof
# lists everything that could spoil those averages, and gives each a lemma:
#
# 1. We drew **unrepresentative tasks**, so the mean of $Q_j$ or of $Q_j\theta_j$ is off
#    (Lemmas 2 and 3).
# 2. A task's **inputs** look unlike its $Q_j$ (Lemma 4).
# 3. A task's **noise** happens to line up with its inputs (Lemma 5).
#
# Lemmas 2, 3 and 5 are Bernstein's inequality. For $n$ independent terms of size at most $z$ and
# variance $v$, the chance that their mean strays further than
#
# $$
# \sqrt{\frac{2v\omega}{n}} + \frac{2z\omega}{3n}
# $$
#
# is at most $e^{-\omega}$ times a factor for the dimension $p$. So a larger $\omega$ buys more
# confidence with a wider margin. Lemma 4 has the same shape:
# $e(n) = \beta CK^2\left(\sqrt{(p + \omega)/n} + (p + \omega)/n\right)$, where $\beta$ bounds
# $\|Q\|$ and $CK^2$ is a constant that depends on how heavy the inputs' tails are.
#
# The theorems need bounded data, which rules out Gaussians. So we toss coins: two equally likely
# tasks in the plane, with inputs $x = Q^{1/2}s$ and noise $\sigma s_0$ made of random signs. The
# paper leaves $CK^2$ open. Here the only random entry of $ss^\top$ is one more sign, and
# Hoeffding's inequality lets us take $CK^2 = \sqrt2$.

# %%
coins = linear.TaskMixture(
    probability=[0.5, 0.5],
    Q=[[[1, 0], [0, 0.5]], [[0.75, 0.25], [0.25, 0.75]]],
    theta=[[1, 0], [0, 1]],
    noise_std=[0.5, 1],
)
spectrum, axes = np.linalg.eigh(coins.Q)
roots = axes * np.sqrt(spectrum)[:, None, :] @ axes.mT
leaning = roots @ [[0, 1], [1, 0]] @ roots  # xx' is Q plus s₁s₂ times this matrix.


def toss(task: np.ndarray, N: int) -> tuple[np.ndarray, np.ndarray]:
    """XX'/N and Xe/N for N samples of each task. Only the counts of (s₁s₀, s₂s₀) matter."""
    signs = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
    share = rng.multinomial(N, [0.25] * 4, task.shape) / N
    lean = (share @ signs.prod(axis=1))[..., None, None]
    Q, R, root = (each.take(task, axis=0) for each in (coins.Q, leaning, roots))
    return Q + lean * R, coins.noise_std[task, None] * np.einsum("jab,jb->ja", root, share @ signs)


# %%
def bernstein(n: int, size: float, variance: float, omega: float) -> float:
    return np.sqrt(2 * variance * omega / n) + 2 * size * omega / (3 * n)


def covariance_bound(tasks: linear.TaskMixture, n: int, omega: float) -> float:
    return tasks.beta * np.sqrt(2) * (np.sqrt((tasks.p + omega) / n) + (tasks.p + omega) / n)


def weights(tasks: linear.TaskMixture, alpha: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Each task's S = (I − αQ)Q(I − αQ) and Sθ as a column, and μ = max ‖I − αQ‖."""
    shrink = np.eye(tasks.p) - alpha * tasks.Q
    S = shrink @ tasks.Q @ shrink
    return S, S @ tasks.theta[..., None], np.linalg.norm(shrink, 2, axis=(1, 2)).max()


def spread(tasks: linear.TaskMixture, Z: np.ndarray) -> float:
    """‖Var Z‖ for symmetric matrices, and tr Var Z for columns."""
    centred = Z - np.tensordot(tasks.probability, Z, 1)
    return np.linalg.norm(np.tensordot(tasks.probability, centred.mT @ centred, 1), 2)


# %% [markdown]
# With two tasks, Lemmas 2 and 3 need no simulation. A sum over tasks depends only on how many of
# each we drew, so its whole distribution is binomial. Lemmas 4 and 5 we sample, one task at a time.
# Every lemma should fail less often than `delta`, and every error should shrink like $1/\sqrt{n}$.
# MAML needs Lemmas 2 and 3 for its own curvature, $S = (I - \alpha Q)\,Q\,(I - \alpha Q)$.

# %%
rows, counts = [], [100, 1_000, 10_000]
for name, step in [("Q", 0), ("S", given.alpha)]:
    S, pull, mu = weights(coins, step)
    for lemma, term, Z, dimension in [(2, name, S, 2), (3, name + "θ", pull, 3)]:
        for n in counts:
            firsts, drawn = np.arange(n + 1), stats.binom(n, 0.5)
            error = abs(firsts / n - 0.5) * np.linalg.norm(Z[0] - Z[1], 2)
            bound = bernstein(n, mu**2, spread(coins, Z), np.log(2 * dimension / given.delta))
            chance, quantile = drawn.pmf(firsts), error[int(drawn.isf(given.delta / 2))]
            moments = chance @ error, chance @ error**2 * n / spread(coins, Z)
            rows.append((lemma, term, n, chance[error > bound].sum(), bound, quantile, *moments))
columns = ["lemma", "term", "n", "fails", "bound", "quantile", "mean", "square ÷ predicted"]
exact = pd.DataFrame(rows, columns=columns)

# %%
noise_variance = coins.noise_std**2 * np.trace(coins.Q, axis1=1, axis2=2)
rows, draws = [], 40 * given.trials
for task in (0, 1):
    for n in counts:
        gram, noise = toss(np.full(draws, task), n)
        error = np.linalg.norm(gram - coins.Q[task], 2, axis=(1, 2))
        bound = covariance_bound(coins, n, np.log(2 / given.delta))
        rows.append((4, f"xxᵀ, task {task + 1}", n, error, bound))
        bound = bernstein(n, np.sqrt(2), noise_variance[task], np.log(6 / given.delta))
        rows.append((5, f"xε, task {task + 1}", n, np.linalg.norm(noise, axis=1), bound))
sampled = pd.DataFrame(rows, columns=["lemma", "term", "n", "errors", "bound"])
sampled["fails"] = [np.mean(row.errors > row.bound) for row in sampled.itertuples()]
sampled["quantile"] = [np.quantile(errors, 1 - given.delta) for errors in sampled.errors]

# %%
lemmas = pd.concat([exact, sampled]).assign(ratio=lambda rows: rows.bound / rows["quantile"])
summary = lemmas.groupby(["lemma", "term"]).apply(
    lambda rows: pd.Series(
        {
            "worst failure rate": rows.fails.max(),
            "least bound ÷ actual": rows.ratio.min(),
            "exponent of n": claims.log_slope(rows.n, rows["quantile"]),
        }
    )
)
table(
    summary.reset_index(),
    f"Means of n = 100, 1,000 and 10,000 terms, with `delta` = {given.delta:g}. “Actual” is the "
    f"error's {1 - given.delta:.4g} quantile. Lemmas 2 and 3 are exact. "
    f"Lemmas 4 and 5 use {draws:,} draws for each n, and each task's own variance.",
    digits=3,
)
notebook.say(
    f"Taken singly, the lemmas allow {lemmas.ratio.min():.1f} to {lemmas.ratio.max():.1f} times "
    "the actual error. Compare that with the theorems below, which are built from them."
)


# %%
def root_n(label: str, sizes: Sequence[int], errors: Sequence[np.ndarray]) -> claims.Check:
    """The root-mean-square error falls like 1/√n: to four standard errors, plus order 1/n."""
    squares, x = np.square(list(errors)), np.log(sizes) - np.log(sizes).mean()
    log_errors = squares.std(axis=1) / squares.mean(axis=1) / (2 * np.sqrt(squares.shape[1]))
    tolerance = 4 * np.linalg.norm(x * log_errors) / (x @ x) + 1 / min(sizes)
    return claims.equal(label, claims.log_slope(sizes, squares.mean(axis=1)) / 2, -0.5, tolerance)


def exact_checks(lemma: int) -> list[claims.Check]:
    rows = exact[exact.lemma == lemma]
    slopes = [claims.log_slope(term.n, term.n * term["mean"]) for _, term in rows.groupby("term")]
    return [
        claims.between("exact chance of exceeding the bound", rows.fails.max(), high=given.delta),
        claims.at_most("quantile of the error", rows["quantile"], rows.bound),
        claims.equal(
            "mean squared error over its predicted value", rows["square ÷ predicted"], 1, 1e-9
        ),
        claims.equal("the sum's exponent of $M$ against $1/2$", slopes, 0.5, 1 / min(counts)),
    ]


# %%
def sampled_checks(lemma: int) -> list[claims.Check]:
    rows = sampled[sampled.lemma == lemma]
    return [
        claims.coverage(
            "failures at the worst task and size",
            round(rows.fails.max() * draws),
            draws,
            given.delta,
        ),
        claims.at_most("quantile of the error", rows["quantile"], rows.bound),
        root_n("the error's exponent of $N$", counts, rows.errors.iloc[-len(counts) :]),
    ]


# %% [markdown] tags=["claim:G5"]
# ## A constant to correct: the variance in Lemma 5 (erratum G5)
#
# So far we gave each task its own noise variance. The paper fixes a task, and then uses the
# variance *averaged over tasks*. But a task's samples all come from that one task, so it does not
# matter how little noise the others have. In Bernstein's formula:
#
# $$
# \text{printed: } v = \mathbb{E}_\gamma\left[\sigma_\gamma^2\operatorname{tr}Q_\gamma\right],
# \qquad \text{corrected: } v = \sigma_j^2\operatorname{tr}Q_j
# $$
#
# To see the difference, let $x = \pm1$. One task in a hundred has noise $\pm1$, and the rest have
# none. The averaged variance is 0.01, so the printed threshold suits a sum whose standard deviation
# is a tenth of the noisy task's. We take $N = 10^4$ and $\omega = 8$, and compute the binomial
# tail.


# %%
def walk_exceeds(steps: int, distance: float) -> float:
    """The chance that a sum of random signs ends further than `distance` from zero."""
    return 2 * stats.binom.sf((steps + distance) / 2, steps, 0.5)


rare, n, omega = 0.01, 10_000, 8
promised, rows = 4 * np.exp(-omega), []
for form, variance in [("printed: mean over tasks", rare), ("corrected: the task's own", 1)]:
    threshold = n * bernstein(n, 1, variance, omega)
    tail = walk_exceeds(n, threshold)
    rows.append((form, threshold, tail, rare * tail, promised))
columns = ["variance", "threshold", "fails on the noisy task", "fails overall", "promised"]
lopsided = pd.DataFrame(rows, columns=columns)
table(lopsided, "Exact chances that ‖Xe‖ exceeds Lemma 5's threshold.", digits=3)


# %% [markdown]
# The printed threshold is exceeded too often on the noisy task, and still too often if we average
# over which task was drawn. The same average runs through the proof and both theorems, so this is
# no misprint. The theorems need the largest variance of any task instead. That changes a constant,
# and no rate.

# %% [markdown] tags=["claim:GS-C3-thm3", "claim:GS-C3-thm4"]
# ## Assembling Theorems 3 and 4
#
# Choose $\omega$ so large that, with probability $1 - \delta$, none of these accidents happens in
# any of the $M$ tasks. Then divide the worst error in $g - H\theta^*$ by the least that $H$ can be.
# For DRS:
#
# $$
# \|\hat\theta - \theta^*\| \le
# \frac{b_2 + \|\theta^*\|\,b_1 + \tau\,e(2N) + \nu(2N)}{\lambda_{\min}(\mathbb{E}Q) - b_1 - e(2N)}
# $$
#
# Here $b_1$, $b_2$, $e$ and $\nu$ are the bounds of Lemmas 2 to 5, and $\tau$ is the distance from
# $\theta^*$ to the furthest task. MAML's bound has $S$ for $Q$. Its $H$ is a product of three noisy
# matrices, each estimated from $N$ points and not $2N$, so $e$ and $\nu$ enter with larger factors.
# Where a denominator is not positive, the theorem says nothing, and we call it *silent*.


# %%
def terms(
    method: str, tasks: linear.TaskMixture, M: int, N: int, alpha: float, delta: float, v: float
) -> dict[str, float]:
    """Theorem 3's or 4's terms, or NaN where it is silent. Here ‖x‖² ≤ p and |ε| = σ."""
    alpha, n, halves = (alpha, N, 2) if method == "maml" else (0, 2 * N, 1)
    p, beta, aim = tasks.p, tasks.beta, tasks.maml_optimum(alpha)
    omega = np.log(2 * (halves * (p + 2) * M + 2 * p + 1) / delta)
    S, pull, mu = weights(tasks, alpha)
    eta, tau = (np.linalg.norm(tasks.theta - centre, axis=1).max() for centre in (0, aim))
    b1 = bernstein(M, beta * mu**2, spread(tasks, S), omega)
    b2 = bernstein(M, beta * mu**2 * eta, spread(tasks, pull), omega)
    e = covariance_bound(tasks, n, omega)
    nu = bernstein(n, np.sqrt(p) * tasks.noise_std.max(), v, omega)
    errors = {
        "tasks": b2 + np.linalg.norm(aim) * b1,
        "inputs": tau * ((mu + alpha * e) ** 2 * (beta + e) - mu**2 * beta),
        "noise": (mu + alpha * e) * (1 + alpha * (beta + e)) * nu,
    }
    least = np.linalg.eigvalsh(tasks.bowl(alpha).curvature)[0]
    least -= b1 + mu**2 * e + 2 * alpha * mu * e * (beta + e)
    return {name: error / least if least > 0 else np.nan for name, error in errors.items()}


# %% [markdown]
# Each theorem's bound is the sum of its three terms.


# %%
def theorem(
    method: str, tasks: linear.TaskMixture, M: int, N: int, alpha: float, delta: float, v: float
) -> float:
    return sum(terms(method, tasks, M, N, alpha, delta, v).values())


def coin_bound(method: str, M: int, N: int, alpha: float) -> float:
    return theorem(method, coins, M, N, alpha, given.delta, noise_variance.max())


# %%
def distances(M: int, N: int, tasks: linear.TaskMixture, alpha: float) -> np.ndarray:
    """How far DRS and MAML land from their aims on data sets of tossed coins: [method, trial]."""
    estimates = []
    for _ in range(given.trials):
        task, halves = rng.integers(2, size=M), []
        for gram, noise in (toss(task, N), toss(task, N)):
            target = np.einsum("jab,jb->ja", gram, tasks.theta.take(task, axis=0)) + noise
            halves.append(np.dstack([gram, target]))
        estimates.append(linear.fit_statistics(*halves, alpha))
    aims = [tasks.drs_optimum(), tasks.maml_optimum(alpha)]
    return np.linalg.norm(np.subtract(estimates, aims), axis=2).T


rows, plenty = [], 10**8
for size in [(given.M, given.N), *((m, plenty) for m in given.task_counts)]:
    landed = distances(*size, coins, given.alpha)
    for method, errors in zip(("drs", "maml"), landed, strict=True):
        bound = coin_bound(method, *size, given.alpha)
        rows.append((method, *size, errors, np.quantile(errors, 1 - given.delta), bound))
fits = pd.DataFrame(rows, columns=["method", "M", "N", "errors", "quantile", "bound"])

# %%
fig, ax = plt.subplots()
for method, rows in fits[fits.N.eq(plenty)].groupby("method"):
    style = line(method)
    ax.loglog(rows.M, rows.bound, **style | {"label": f"{style['label']}, bound"})
    marks = {"marker": "s", "markersize": 9, "fillstyle": "none"} if method == "drs" else {}
    style |= {"label": f"{style['label']}, actual", "linestyle": "", "marker": "o"} | marks
    ax.plot(rows.M, rows["quantile"], **style)
closest = (fits.bound / fits["quantile"])[fits.N.eq(plenty)].min()
ax.set(title=f"The bounds are at least {closest:.1f} times the error", xlabel="tasks M")
ax.set_ylabel("distance from the aim")
show(
    name_curves(ax),
    f"Theorems 3 and 4 with N = 10⁸, so that only the draw of tasks matters. Points: the "
    f"{1 - given.delta:.4g} quantile over {given.trials:,} data sets, at alpha = {given.alpha:g}.",
)


# %%
def in_words(method: str, name: str) -> str:
    row = fits[fits.method == method].iloc[0]
    if np.isnan(row.bound):
        return f"{name} is silent, as its denominator is not positive"
    return f"{name} allows {row.bound / row['quantile']:.0f} times the actual error"


looseness = (
    f"With $M = {given.M}$ tasks and $N = {given.N}$, {in_words('drs', 'Theorem 3')}, and "
    f"{in_words('maml', 'Theorem 4')}."
)
notebook.say(
    f"{looseness} Much is lost in one step: the proof adds up the *sizes* of the tasks' sampling "
    "errors, where the errors themselves point in all directions and cancel. So its terms in N "
    "never shrink with M. They even grow, since it must allow for bad luck in every task."
)


# %%
def promises(alpha: float, N: int) -> pd.DataFrame:
    sizes = np.logspace(1, 7, 13).round()
    both = {m.upper(): [coin_bound(m, size, N, alpha) for size in sizes] for m in ("drs", "maml")}
    return pd.DataFrame({"M": sizes, **both})


curves = (
    chart(width=460, title="More tasks take neither bound to zero")
    .transform_fold(["DRS", "MAML"], as_=["method", "bound"])
    .mark_line(clip=True, point={"clip": True})
    .encode(
        alt.X("M:Q", title="tasks M")
        .scale(type="log", domain=[10, 1e7])
        .axis(format="~s", grid=False),
        alt.Y("bound:Q", title="bound on the distance from the aim")
        .scale(type="log", domain=[0.01, 100])
        .axis(values=[0.01, 0.1, 1, 10, 100], format="~g"),
        alt.Color("method:N", scale=method_colours("drs", "maml")),
    )
)
explore(
    promises,
    curves,
    "Theorems 3 and 4 for the coin-toss tasks. A curve is missing where its theorem is silent.",
    start={"alpha": given.alpha, "N": given.N},
    alpha=[0.0, 0.2, 0.5, 1.0],
    N=[300, 1_000, 10_000, 100_000, 1_000_000],
)

# %% [markdown]
# A loose bound can hide the wrong variance in Lemma 5, but not always. If every task has the same
# solution and the noisy task is one in a million, the error exceeds Theorem 3's bound with the
# printed variance more often than the theorem allows.

# %%
rarer, few, many, unlikely = 1e-6, 50, 10**8, 1e-5
quiet = linear.TaskMixture([1 - rarer, rarer], [[[1]], [[1]]], [[0], [0]], [0, 1])
# With exactly one noisy task among those drawn, the estimate is a sum of 2N signs over 2NM.
inherited, repaired = (
    stats.binom.pmf(1, few, rarer)
    * walk_exceeds(2 * many, 2 * many * few * theorem("drs", quiet, few, many, 0, unlikely, v))
    for v in (rarer, 1)
)
notebook.say(
    f"With M = {few}, N = 10⁸ and δ = {unlikely:g}, data sets with exactly one noisy task exceed "
    f"the printed bound with probability {inherited:.2g}, which is {inherited / unlikely:.1f} "
    f"times δ. With the largest variance, that chance is {repaired:.2g} in double precision."
)

# %% [markdown] tags=["claim:GS-C3-limit"]
# ## Is the floor real?
#
# Neither bound reaches zero at a fixed $N$. For DRS that is a weakness of the proof alone, since
# its $H$ and $g$ are unbiased averages. MAML's are not. Its $H$ uses the same noisy $X_1X_1^\top$
# twice, and a square does not average to the square of the mean. For Gaussian inputs its weights
# average to
#
# $$
# A_\gamma = S_\gamma
# + \frac{\alpha^2}{N}\left(Q_\gamma^3 + Q_\gamma\operatorname{tr}Q_\gamma^2\right)
# $$
#
# So we predict that more tasks take MAML to
# $\theta_A = \mathbb{E}[A_\gamma]^{-1}\mathbb{E}[A_\gamma\theta_\gamma]$, which is of order $1/N$
# away from $\theta^*_{\text{maml}}$. The supplement meets $\theta_A$ in C.4, but this limit is our
# own deduction. We test it on three Gaussian tasks in one dimension, with $\alpha = 0.5$ and
# $N = 10$.

# %%
three = linear.TaskMixture(
    [0.5, 0.3, 0.2], Q=[[[0.5]], [[1]], [[2]]], theta=[[-1], [0.5], [2]], noise_std=[0.5, 1, 0.25]
)
drs_aim, maml_aim, limit = three.drs_optimum(), three.maml_optimum(0.5), three.maml_optimum(0.5, 10)
sizes = [3, 10, 30, *given.task_counts]
drs, maml = np.stack(
    [linear.estimates(three, m, 10, 0.5, given.trials, rng.integers(2**32)) for m in sizes], axis=1
)[..., 0]
shots = [1_000, 10_000, 100_000]
drift = claims.log_slope(shots, [abs(three.maml_optimum(0.5, n) - maml_aim)[0] for n in shots])

# %%
fig, ax = plt.subplots()
for found, colour in [(drs, RED), (maml, BLUE)]:
    low, middle, high = np.quantile(found, [0.1, 0.5, 0.9], axis=1)
    ax.fill_between(sizes, low, high, color=colour, alpha=0.15, linewidth=0)
    ax.semilogx(sizes, middle, "o", color=colour)
ends = [sizes[0], sizes[-1]]
ax.plot(ends, [drs_aim[0]] * 2, "--", color=RED, label="DRS's aim")
ax.plot(ends, [limit[0]] * 2, color=BLUE, label="MAML's limit at N = 10")
ax.plot(ends, [maml_aim[0]] * 2, ":", color=GREY, label="MAML's aim")
ax.set(title="With ten samples a task, MAML never reaches its aim", xlabel="tasks M")
ax.set_ylabel("estimate of θ")
show(name_curves(ax), f"Medians over {given.trials:,} data sets, and bands that hold 80% of them.")

# %% [markdown]
# This is no flaw in MAML. $\theta_A$ is the best start for a learner who will adapt on ten noisy
# samples, which is what it was trained for. [C.4](C4_adaptation.ipynb) goes on from here.
#
# ## Is each term needed?
#
# A loose bound could pass our checks with a term missing. So for each of its three terms we build a
# case in which the other two vanish, or nearly.
#
# - **The draw of tasks** is all that is left at $N = 10^8$, as above.
# - **The noise** is all that is left if both coin-toss tasks have the solution 0.
# - **The inputs** are all that is left without noise and with $M = 10^{20}$. We cannot draw that
#   many tasks, but MAML's estimate is then its limit $\theta_A$. For the coins,
#   $X_1X_1^\top/N$ is $Q$ plus a mean of $N$ signs times a fixed matrix $R$, so
#   $A = S + \alpha^2 RQR/N$.
#
# DRS has no case of the last kind. Its input errors average out over tasks as fast as the draw of
# tasks does, and are smaller, so the first term covers them.

# %%
shared = linear.TaskMixture(coins.probability, coins.Q, 0 * coins.theta, coins.noise_std)
noiseless = linear.TaskMixture(coins.probability, coins.Q, coins.theta, 0 * coins.noise_std)
step, samples, loudest = 0.5, 10**5, noise_variance.max()
cases = []
for name, tasks, n in [("tasks", coins, plenty), ("noise", shared, samples)]:
    landed = distances(300, n, tasks, step)
    for method, errors in zip(("drs", "maml"), landed, strict=True):
        parts = terms(method, tasks, 300, n, step, given.delta, loudest)
        cases.append((method, name, np.quantile(errors, 1 - given.delta), parts))

A = weights(coins, step)[0] + step**2 * leaning @ coins.Q @ leaning / samples
coin_limit = np.linalg.solve(A.sum(axis=0), np.einsum("jab,jb->a", A, coins.theta))
parts = terms("maml", noiseless, 1e20, samples, step, given.delta, 0)
cases.append(("maml", "inputs", np.linalg.norm(coin_limit - coins.maml_optimum(step)), parts))

# %%
needed = pd.DataFrame(
    [
        (method, name, actual, sum(parts.values()), sum((parts | {name: 0}).values()))
        for method, name, actual, parts in cases
    ],
    columns=["method", "term", "actual", "bound", "bound without the term"],
)
table(
    needed.assign(method=needed.method.str.upper()),
    f"The distance from the aim at alpha = {step}: its {1 - given.delta:.4g} quantile over "
    f"{given.trials:,} data sets of 300 tasks, or in the last row its limit. Without the term, the "
    f"bound fails in {(needed.actual > needed['bound without the term']).sum()} of the "
    f"{len(needed)} cases.",
    digits=3,
)


# %% [markdown] tags=["claim:G6"]
# ## Gaps in the printed proofs
#
# These two steps of the proofs need mending. The results stand.
#
# - **Lemma 3's range (G6).** Bernstein's inequality needs a bound on the *centred* terms. If $\eta$
#   bounds the tasks' solutions, the terms $Q_j\theta_j$ have a size of at most $\beta\eta$. After
#   their mean is taken away, the bound is $2\beta\eta$, and the proof uses $\beta\eta$, so its
#   first tail estimate is too small. The lemma stands: a sharper form of the inequality has
#   $z\omega/3n$ in place of $2z\omega/3n$, which makes up for the factor of 2.
# - **Notation (G7).** In the proof of Lemma 1, $U(DD^\top)^+DD^\top U^\top$ projects onto the span
#   of the data and need not be diagonal; the proof needs only that it is a projection. “Proposition
#   1” means Lemma 1.
#
# ## Verdicts


# %%
def theorem_checks(method: str) -> list[claims.Check]:
    rows = fits[fits.method == method]
    sweep, spoken = rows[rows.N.eq(plenty)], rows.dropna(subset="bound")
    if spoken.empty:
        raise BadInput("The theorem is silent at every size here. Raise delta or lower alpha.")
    failures = max(np.sum(row.errors > row.bound) for row in spoken.itertuples())
    return [
        claims.coverage("failures at the worst size", failures, given.trials, given.delta),
        claims.at_most("quantile of the error", spoken["quantile"], spoken.bound),
        root_n("the error's exponent of $M$", given.task_counts, sweep.errors),
        *(
            claims.at_most(f"error from the {case.term} alone", case.actual, case.bound)
            for case in needed[needed.method == method].itertuples()
        ),
    ]


# %%
lemma_claims = [
    claims.claim(
        "GS-C3-lemma1",
        "Lemma 1: both estimates are least-squares solutions, even where the data are too few to "
        "determine them.",
        claims.equal("estimate from two points", mended, 1, 1e-12),
        claims.equal("joint training against a solver", drs_gaps, 0, 1e-8),
        claims.equal("MAML against a solver", maml_gaps, 0, 1e-8),
    ),
    claims.claim(
        "GS-C3-lemma2",
        r"Lemma 2: the mean curvature of $M$ tasks strays by an amount of order $1/\sqrt{M}$.",
        *exact_checks(2),
    ),
    claims.claim(
        "GS-C3-lemma3",
        "Lemma 3: the mean over $M$ tasks of curvature times solution strays by an amount of order "
        r"$1/\sqrt{M}$.",
        *exact_checks(3),
    ),
]

# %%
squares = np.square(sampled[sampled.lemma == 5].errors.iloc[-1]) * counts[-1]
lemma_claims += [
    claims.claim(
        "GS-C3-lemma4",
        r"Lemma 4: $N$ inputs estimate a task's curvature $Q$ to within about $1/\sqrt{N}$.",
        *sampled_checks(4),
    ),
    claims.claim(
        "GS-C3-lemma5",
        "Lemma 5, with the task's own variance: the mean of noise times input over $N$ samples is "
        r"within about $1/\sqrt{N}$ of zero.",
        *sampled_checks(5),
        claims.near(
            "mean squared size against its exact value",
            squares.mean(),
            noise_variance[1],
            stats.sem(squares),
        ),
        claims.at_most(
            "chance of failure on a rare noisy task",
            lopsided["fails on the noisy task"][1],
            promised,
        ),
    ),
]

# %%
results = [
    *lemma_claims,
    claims.claim(
        "GS-C3-thm3",
        "Theorem 3, with the largest task variance, bounds joint training's distance from its aim.",
        *theorem_checks("drs"),
        note="The terms for the tasks and the noise are each needed in one case. The bound is too "
        "loose to test its term for the inputs, its denominator's corrections, or its constants.",
    ),
    claims.claim(
        "GS-C3-thm4",
        "Theorem 4, with the largest task variance, bounds MAML's distance from its aim.",
        *theorem_checks("maml"),
        note="Each of the three terms is needed in one case. The bound is too loose to test its "
        "denominator's corrections or its constants.",
    ),
]

# %%
results += [
    claims.claim(
        "GS-C3-limit",
        "Our deduction: with $N$ samples a task, more tasks take MAML to a point "
        r"$\theta_A$ whose distance from its aim is of order $1/N$.",
        root_n(
            r"exponent of $M$ in MAML's distance from $\theta_A$",
            given.task_counts,
            maml[3:] - limit,
        ),
        root_n("the same for joint training and its aim", given.task_counts, drs[3:] - drs_aim),
        claims.equal(
            r"exponent of $N$ in $\theta_A$'s distance from the aim", drift, -1, 10 / min(shots)
        ),
        ours=True,
    ),
]

# %%
errata = [
    claims.claim(
        "G4",
        r"As printed, Lemma 1 builds MAML's inputs from $(I - (\alpha/N) X_1 X_2^\top) X_2$.",
        claims.equal("estimate from two points", misprinted, iterate(two_points, 0.25)[0], 1e-8),
        section="C.3",
        note="The misprint is perhaps only in our copy of the text. The proof has "
        r"$X_1 X_1^\top$, and everything that follows stands.",
    ),
    claims.claim(
        "G5",
        "As printed, Lemma 5 and Theorem 3 bound a task's noise by the variance averaged over "
        "tasks.",
        claims.at_most("Lemma 5's failure rate", lopsided["fails overall"][0], promised),
        claims.at_most("Theorem 3's failure rate", inherited, unlikely),
        section="C.3",
        note="Theorems 3 and 4 stand, at the same rates, with the largest task variance in "
        "place of the mean.",
    ),
]

# %%
held = [result.verdict == "agrees" for result in results if not result.ours]
notebook.conclude(
    f"With a misprint and one variance corrected, {sum(held)} of the paper's {len(held)} results "
    f"on how accurately each method finds its aim pass their checks. {looseness} MAML also has a "
    f"bias that more tasks do not remove. With ten samples a task, its estimate from {sizes[-1]:,} "
    f"tasks averages {maml[-1].mean():.2f}. Exact gradients would aim at {maml_aim[0]:.2f}, and "
    f"our formula for ten samples predicts {limit[0]:.2f}.",
    *results,
    *errata,
)

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** Take one task with $N = 1$ that adapts on the point $(1, 1)$ and is scored on
# $(2, 3)$. With $\alpha = \frac14$, work out both methods' estimates by hand.
#
# <details><summary>Solution</summary>
#
# DRS fits both points, so its slope is $(1 + 6)/(1 + 4) = \frac75$. MAML's adapted prediction is
# $1.5\,\theta + 0.5$, which equals 3 at $\theta = \frac53$. MAML starts beyond the second point's
# slope of $\frac32$, because it knows that the inner step will pull it back.
#
# ```python
# points = [*two_points[:3], np.array([[3.0]])]
# assert np.allclose(linear.fit_drs(*points), 7 / 5)
# assert np.allclose([lemma_1(points, 0.25), iterate(points, 0.25)], 5 / 3)
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** Bernstein's bound has a term in $1/\sqrt n$ and a term in $1/n$. At which $n$ are
# they equal? Evaluate it for $z = 1$ and $\omega = 9$, with $v = 1$ and with $v = 0.01$. When does
# a small variance help?
#
# <details><summary>Solution</summary>
#
# They are equal at $n = 2z^2\omega/(9v)$, which is 2 for $v = 1$ and 200 for $v = 0.01$. Below that
# size the bound is ruled by the range $z$, so a small variance helps only once there are enough
# samples.
#
# ```python
# for size, v in [(2, 1), (200, 0.01)]:
#     assert np.isclose(bernstein(size, 0, v, 9), bernstein(size, 1, 0, 9))
# ```
#
# </details>

# %% [markdown]
# **Exercise 3.** Two tasks are equally likely, with curvatures 1 and 2 and solutions 0 and 1. The
# inputs are Gaussian, and $\alpha = \frac12$. Find MAML's aim, and its limit $\theta_A$ with
# $N = 10$ samples a task.
#
# <details><summary>Solution</summary>
#
# An exact step solves the second task from anywhere, so $S = (\frac14, 0)$ and MAML aims at 0. In
# one dimension $A = S + 2\alpha^2 q^3/N$, which is $(0.3, 0.4)$, so $\theta_A = \frac47$. A noisy
# step does not solve the steep task, so it pays to start nearer to it.
#
# ```python
# two = linear.TaskMixture([0.5, 0.5], Q=[[[1]], [[2]]], theta=[[0], [1]], noise_std=[0, 0])
# assert np.allclose([two.maml_optimum(0.5), two.maml_optimum(0.5, 10)], [[0], [4 / 7]])
# found = linear.estimates(two, M=500, N=10, alpha=0.5, trials=50)[1]
# assert abs(found.mean() - 4 / 7) < 4 * stats.sem(found[:, 0])
# ```
#
# </details>
