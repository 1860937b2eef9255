# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # F. The variance
#
# **Where does the noise in TR-MAML's gradient come from, and what removes it?** Lemma 4, in section
# F of Collins et al.'s supplement, splits its variance into a part within tasks and a part between
# them, both divided by the batch size. This is an identity, and listing every batch confirms it to
# rounding error. One line of the printed derivation has a misprint. The split also shows a cost of
# robustness: weights that single out one task can make the gradient noisier.
#
# **What this assumes.** You know that the variances of uncorrelated terms add. From [section
# A](A_assumptions.ipynb) you need tasks, episodes, the task weights $p$ and our test problem Wave.
# From [section B](B_gradient_estimates.ipynb) you need $\hat g_w$, the estimate of the gradient in
# the parameters $w$ that the paper's Algorithm 1 (TR-MAML) makes from a batch.
#
# Runs in about 10 seconds on two cores of an AMD EPYC.
#
# Our `M` is the paper's batch size $C$, not its smoothness constant $\hat M$.

# %% tags=["parameters"]
preset = "quick"
seed = 0
alpha = 0.5  # inner learning rate
M = 3  # episodes in a batch, at most 10

# %%
import altair as alt
import pandas as pd
import torch
from torch import Tensor

from nbsrc import notebook
from nbsrc.notebook import chart, claims, explore, table
from nbsrc.theory import Quad, TheoryProblem, doubles, every_batch, problems

given = notebook.start(preset=preset, seed=seed, alpha=alpha, M=M)


# %% [markdown] tags=["claim:CMS-F-lemma4"]
# ## Two sources of noise
#
# Each draw of Algorithm 1 makes two random choices: first one of the $n$ tasks, $i$, and then one
# of its $m_i$ episodes, $j$. The draw's estimate is $n X_{ij}$, where
# $X_{ij} = p_i \nabla \ell_{ij}$ is the episode's gradient times its task's weight. Its error has
# two parts: the episode's difference from its task's mean, and that mean's difference from the true
# gradient $g_w$. The first averages to zero whichever task came up, so the two are uncorrelated and
# their variances add. A batch averages $M$ independent draws, which divides the sum by $M$:
#
# $$
# \mathbb E \| \hat g_w - g_w \|^2
# = \frac{n}{M} \left( \sum_{i=1}^n \sigma_i^2 + \sigma^2 \right),
# $$
#
# $$
# \sigma_i^2 = \frac{1}{m_i} \sum_{j=1}^{m_i} \| X_{ij} - p_i \nabla \hat F_i \|^2,
# \qquad
# \sigma^2 = \sum_{i=1}^n \| p_i \nabla \hat F_i - g_w / n \|^2.
# $$
#
# Here $\sigma_i^2$ is the part within task $i$, and $\sigma^2$ the part between tasks.
#
# Take two tasks of equal weight, so that the estimate is just the episode's gradient. The first has
# gradients 1 and 3, and the second has the single gradient $-2$. A draw gives 1, 3 or $-2$ with
# chances $\frac14$, $\frac14$ and $\frac12$, so its mean is 0 and its variance $4.5$. The task
# means $\pm 2$ account for 4 of that. The rest is the first task's own variance of 1, which counts
# half, since that task is drawn half the time.


# %%
def weighted_gradients(problem: TheoryProblem, w: Tensor, p: Tensor) -> tuple[Tensor, ...]:
    """X_ij: an [episode, d] tensor for each task."""
    return (p[problem.task_of, None] * problem.episodes(w)[1]).split(problem.sizes)


def lemma(problem: TheoryProblem, w: Tensor, p: Tensor, M: int) -> dict[str, float]:
    X, n = weighted_gradients(problem, w, p), problem.n
    means = torch.stack([x.mean(0) for x in X])
    within = sum((x - x.mean(0)).square().sum().item() / len(x) for x in X)
    between = (means - means.sum(0) / n).square().sum().item()
    return {"within": n / M * within, "between": n / M * between}


def listed(problem: TheoryProblem, w: Tensor, p: Tensor, M: int) -> float:
    """The variance of Algorithm 1's own estimate, over every batch that it can draw."""
    chance, g_w, _ = every_batch(problem, w, p, M)
    return (chance @ (g_w - chance @ g_w).square().sum(1)).item()


bowls = Quad.on_line(-1, -3, 2)  # Their slopes at w = 0 are 1, 3 and −2.
small = TheoryProblem(bowls, bowls, sizes=(2, 1), alpha=0), doubles([0]), doubles([0.5, 0.5])
hand = lemma(*small, M=1)
notebook.say(
    f"The lemma gives {hand['within']:g} within tasks and {hand['between']:g} between them. "
    f"Listing every possible draw gives a variance of {listed(*small, M=1):g}."
)

# %% [markdown]
# ## The same on Wave
#
# Now we add adaptation, uneven weights, and tasks of two, three and four episodes. The last column
# should hold nothing but rounding error.

# %%
wave = problems.wave(given.alpha, given.seed)
w, p = doubles([1.2, 0.1]), doubles([0.6, 0.3, 0.1])
sizes = sorted({1, 2, 4, 6, given.M})
split = pd.DataFrame({"M": M} | lemma(wave, w, p, M) for M in sizes)
split["their sum"] = split["within"] + split["between"]
split["every batch"] = [listed(wave, w, p, M) for M in sizes]
split["relative difference"] = split["their sum"] / split["every batch"] - 1
parts = {"within": "within tasks", "between": "between tasks"}
table(
    split.rename(columns=parts | {"M": "batch size M", "every batch": "over every batch"}),
    "The variance of $\\hat g_w$ by the lemma, and by listing every possible batch.",
    digits=3,
)


# %% [markdown]
# ## The price of leaning on one task
#
# "Between tasks" sounds as if it measured how much the tasks disagree. But it compares *weighted*
# gradients, so it is also large when the weights are uneven, even for identical tasks. Put all the
# weight on one task: most draws then contribute nothing, and one in $n$ counts $n$ times. For
# identical tasks with gradient $g$, the variance climbs from zero to
# $(n - 1) \| g \|^2 / M$.
#
# So where tasks agree, TR-MAML's uneven weights make its steps noisier than MAML's. Where they pull
# against each other, the choice of task is noisy even at equal weights. The chart shows both cases.


# %%
def leaning(alpha: float, M: int) -> pd.DataFrame:
    wave, last = problems.wave(alpha, given.seed), torch.arange(5, 9).repeat(3)
    copies = TheoryProblem(wave.train[last], wave.test[last], (4, 4, 4), alpha)
    return (
        pd.DataFrame(
            {"tasks": name, "first": x}
            | lemma(problem, w, doubles([x, (1 - x) / 2, (1 - x) / 2]), M)
            for name, problem in {"copies": copies, "Wave": wave}.items()
            for x in (k / 12 for k in range(13))
        )
        .rename(columns=parts)
        .melt(["tasks", "first"], var_name="source")
    )


# %%
areas = chart(width=270).mark_area()
areas = areas.encode(
    x=alt.X("first:Q", title="weight of the first task (MAML's is 1/3)"),
    y=alt.Y("value:Q", title="variance of the gradient", stack="zero"),
    color=alt.Color("source:N", title=None),
)
alike = areas.transform_filter("datum.tasks == 'copies'").properties(
    title="Three copies of one task"
)
opposed = areas.transform_filter("datum.tasks == 'Wave'").properties(
    title="Wave's three different tasks"
)
explore(
    leaning,
    (alike | opposed).resolve_scale(y="shared"),
    "The two parts of the variance at one $w$. They are stacked, so the upper edge is their sum. "
    "The other two tasks share the remaining weight equally. Doubling `M` halves both parts, which "
    "shows on the vertical axis.",
    start={"alpha": given.alpha, "M": given.M},
    alpha=[0.0, 0.25, 0.5, 1.0],
    M=[1, 2, 4, 8, 16],
)


# %% [markdown] tags=["claim:C5"]
# ## A misprint in the proof (erratum C5)
#
# In the last line but one of the proof, the part within task $i$ is printed as the mean over $j$ of
#
# $$
# \| p_i X_{ij} - p_i \sum_{k} X_{ik} \|^2 \qquad \text{in place of} \qquad
# \| X_{ij} - \frac{1}{m_i} \sum_{k} X_{ik} \|^2.
# $$
#
# $X_{ij}$ already contains $p_i$, and the inner sum should be a mean. To see that it matters, take
# one task with two identical episodes of gradient 1. Nothing is random, yet the printed line gives
# $(1 - 2)^2 = 1$.


# %%
def printed(problem: TheoryProblem, w: Tensor, p: Tensor, M: int) -> float:
    X = weighted_gradients(problem, w, p)
    within = sum((p[i] * (x - x.sum(0))).square().sum().item() / len(x) for i, x in enumerate(X))
    return problem.n / M * within + lemma(problem, w, p, M)["between"]


twins = Quad.on_line(-1, -1)
cases = {
    "identical episodes": (
        TheoryProblem(twins, twins, (2,), alpha=0),
        doubles([0]),
        doubles([1]),
        1,
    ),
    "the two tasks above": (*small, 1),
    "Wave": (wave, w, p, given.M),
}
forms = pd.DataFrame(
    [(k, printed(*case), sum(lemma(*case).values()), listed(*case)) for k, case in cases.items()],
    columns=["case", "printed line", "corrected line", "every batch"],
)
table(forms, "The variance by each form of the line, and by listing every batch.")

# %% [markdown]
# The line before it in the proof is right, and so is the line after it, with $\sigma_i^2$ as we
# define it above. The misprint may be in the paper, or only in our copy, which a program read from
# the PDF. The later theorems use only that the variance falls as $1/M$.
#
# ## Verdicts

# %%
here, still = split.set_index("M").loc[given.M], forms.iloc[0]
lemma_claim = claims.claim(
    "CMS-F-lemma4",
    r"Lemma 4: the variance of the gradient estimate is $(n/M)(\sum_i \sigma_i^2 + \sigma^2)$, "
    "a part within tasks plus a part between them.",
    claims.equal(
        "relative difference from listing every batch", split["relative difference"], 0, 1e-12
    ),
    claims.equal("the two parts by hand", list(hand.values()), [0.5, 4], 1e-12),
)

# %%
printed_claim = claims.claim(
    "C5",
    "As printed, the last line but one of Lemma 4's proof equals the variance.",
    claims.equal(
        "variance with identical episodes", still["printed line"], still["every batch"], 1e-12
    ),
    section="F",
    note="The misprint is in one line, and perhaps only in our copy. The lemma stands.",
)

# %%
notebook.conclude(
    "Lemma 4 splits the variance of TR-MAML's gradient into two parts. Their sum matches the "
    "variance over all possible batches, with a relative error of "
    f"{split['relative difference'].abs().max():.0e} at most. At our test point, "
    f"{here['between'] / here['their sum']:.0%} of the noise comes from which task is drawn, and "
    "the rest from which episode. One line of the proof has a misprint, which gives "
    f"{still['printed line']:g} where the variance is {still['every batch']:g}.",
    lemma_claim,
    printed_claim,
)

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** In the two-task example, move the weights to $p = (\frac34, \frac14)$. Compute
# both parts of the variance by hand, for $M = 1$.
#
# <details><summary>Solution</summary>
#
# The values of $X_{ij}$ are $\frac34$ and $\frac94$ for the first task, and $-\frac12$ for the
# second. So $\sigma_1^2 = \frac{9}{16}$ and $\sigma_2^2 = 0$. The task means $\frac32$ and
# $-\frac12$ are each 1 away from their own mean, so $\sigma^2 = 2$. Multiplying by $n = 2$ gives
# $\frac98$ within tasks and 4 between them.
#
# ```python
# leaning_pair = *small[:2], doubles([0.75, 0.25])
# assert lemma(*leaning_pair, M=1) == {"within": 9 / 8, "between": 4}
# assert abs(listed(*leaning_pair, M=1) - 41 / 8) < 1e-12
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** Take $n$ identical tasks, each with one episode of gradient $g$, and put all the
# weight on the first. Derive the variance $(n - 1) g^2/M$. With $n = 4$, how large must the batch
# be for the noise to be no larger than $g$ itself?
#
# <details><summary>Solution</summary>
#
# A draw gives $ng$ with chance $1/n$, and otherwise 0. Its mean is $g$ and its mean square $n g^2$,
# so its variance is $(n - 1) g^2$. The batch must hold $n - 1 = 3$ episodes. The more tasks there
# are, the larger the batch that TR-MAML needs.
#
# ```python
# same = Quad.on_line(-2, -2, -2, -2)  # Each has the gradient 2 at w = 0.
# four = TheoryProblem(same, same, (1, 1, 1, 1), alpha=0)
# assert abs(listed(four, doubles([0]), doubles([1, 0, 0, 0]), M=3) - 2**2) < 1e-12
# ```
#
# </details>

# %% [markdown]
# **Exercise 3.** Change the algorithm so that a batch holds exactly one episode of every task, and
# the estimate is $\sum_i X_{ij}$. Which part of the variance disappears? Compare it with Algorithm
# 1 at $M = 2$ in the two-task example.
#
# <details><summary>Solution</summary>
#
# No task is chosen at random any more, so the part between tasks is gone, and the variance is
# $\sum_i \sigma_i^2 = \frac14$. Algorithm 1 has $\frac94$ with the same number of episodes. This is
# called stratified sampling, and it needs a batch as large as the number of tasks.
#
# ```python
# first, second = weighted_gradients(*small)
# stratified = (first + second.T).var(correction=0).item()  # Over every pair of episodes.
# assert stratified == lemma(*small, M=2)["within"] == 1 / 4
# assert abs(listed(*small, M=2) - 9 / 4) < 1e-12
# ```
#
# </details>
