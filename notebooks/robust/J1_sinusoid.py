# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # J.1 Sinusoid regression
#
# **What happens to the hardest task when hard tasks are rare?** Collins et al. (Appendix J.1) train
# on 95 small sine waves and 5 large ones, and test on every size between. MAML (model-agnostic
# meta-learning) looks for a network that fits a new task after one gradient step. It minimises the
# average loss, so it can afford to neglect the five. Task-robust MAML, or TR-MAML, minimises the
# worst task's loss. The paper claims that this lowers the worst error and the spread of the errors
# over tasks, and takes no more time. We write the algorithm out, and test those claims.
#
# **What this assumes.** You know gradient descent and can read basic PyTorch. The page defines
# everything else. [MAML from scratch](../maml_from_scratch.ipynb) is a slower way in.
#
# The default preset takes about a minute on two cores of an AMD EPYC. The paper's $C$ is `M` here,
# its $K$ is `N`, and its $\eta_p$ is `eta_p`.

# %% tags=["parameters"]
preset = "quick"
seed = 1  # the first seed
seeds = None  # runs of each method
alpha = None  # inner learning rate
M = None  # episodes in a batch
N = None  # shots; None runs both 5 and 10
eta_p = None  # task-weight learning rate
iterations = None
out = "runs"  # where runs are kept
results = None  # a folder with your own sinusoid.csv or weight_rate.csv, in place of ours

# %%
import time
from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import nbsrc
from nbsrc import notebook
from nbsrc.notebook import Report, sinusoid

# %%
given = notebook.start(
    {
        "smoke": {"seeds": 1, "workers": 1, "slider_iterations": 4, "timed_steps": 2, "tasks": 8},
        "quick": {"slider_iterations": 2000, "timed_steps": 64, "tasks": 50},
        "study": {"seeds": 5, "workers": None, "slider_iterations": 5000, "timed_steps": 512},
    },
    preset=preset,
    seed=seed,
    seeds=seeds,
    alpha=alpha,
    M=M,
    N=N,
    eta_p=eta_p,
    iterations=iterations,
    out=out,
    results=results,
)

# %% [markdown]
# ## The algorithm, in plain PyTorch
#
# ### Draw tasks
#
# A *task* is a band of amplitudes, 0.01 wide. Training has $n = 100$ of them: 95 from 0.1 to 1.05,
# and five *hard* ones from 4.95 to 5. Testing has all 490 from 0.1 to 5.
#
# An *episode* is one wave $y = A \sin(x - b)$, with $A$ from the task's band and a random phase
# $b$. The network adapts on $N$ of its points, the *support*, and is scored on $N$ others, the
# *query*. $N$ is also called the number of *shots*. A *batch* holds $M$ episodes, of tasks
# $i_1, \dots, i_M$ that are drawn uniformly.

# %% tags=["algorithm"]
amplitudes = np.array(nbsrc.PROBLEMS["sinusoid"].tasks("train"))  # The middle of each band.
n = len(amplitudes)


def draw(rng: np.random.Generator, M: int, N: int) -> tuple[Tensor, Tensor, Tensor]:
    """M tasks, and an episode of each: x and y as [episode, 2N points, 1]."""
    tasks = (n * rng.random(M)).astype(int)
    A = amplitudes[tasks] + rng.uniform(-0.005, 0.005, M)
    b = rng.uniform(0, np.pi, M)
    x = rng.uniform(-5, 5, (M, 2 * N, 1))
    y = A[:, None, None] * np.sin(x - b[:, None, None])
    return torch.tensor(tasks), torch.tensor(x).float(), torch.tensor(y).float()


# %% [markdown]
# ### Take the inner step
#
# The network has two hidden layers of 40 ReLU units, each of which outputs $\max(0, \text{input})$.
# Its weights and biases are $w$, and $f(w)$ is its mean squared error on some points.


# %% tags=["algorithm"]
def second_layer(w: list[Tensor], x: Tensor) -> Tensor:
    first_layer = torch.relu(x @ w[0].T + w[1])
    return torch.relu(first_layer @ w[2].T + w[3])


def f(w: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
    prediction = second_layer(w, x) @ w[4].T + w[5]
    return (prediction - y).square().mean()


# %% [markdown]
# Adapting is one gradient step on the support, the *inner step* or *update*. An episode's loss is
# the query's error after it:
#
# $$\ell(w) = f_{\text{query}}\left(w - \alpha \nabla f_{\text{support}}(w)\right).$$
#
# `create_graph=True` lets PyTorch differentiate through that step. Training can then look for a
# $w$ from which the step helps.


# %% tags=["algorithm"]
def episode_loss(w: list[Tensor], x: Tensor, y: Tensor, alpha: float) -> Tensor:
    (x_support, x_query), (y_support, y_query) = x.chunk(2), y.chunk(2)
    slopes = torch.autograd.grad(f(w, x_support, y_support), w, create_graph=True)
    adapted = [weight - alpha * slope for weight, slope in zip(w, slopes, strict=True)]
    return f(adapted, x_query, y_query)


# %% [markdown]
# ### Move the task weights
#
# Let $F_i(w)$ be the mean of $\ell(w)$ over task $i$'s episodes. TR-MAML gives each task a weight
# $p_i$. The weights lie on the *simplex* $\Delta$: none is negative, and they sum to 1. The largest
# weighted loss is then the worst task's loss, so TR-MAML solves
#
# $$\min_w \max_{p \in \Delta} \sum_{i=1}^n p_i F_i(w).$$
#
# The gradient in $p_i$ is $F_i(w)$, which the batch's losses $\ell_k$ estimate. So the weights take
# a step uphill, in which $e_i$ is the vector with a 1 in place $i$ and zeros elsewhere:
#
# $$p \leftarrow \Pi_\Delta \left(p + \eta_p \frac{n}{M} \sum_k \ell_k(w)\, e_{i_k}\right).$$
#
# The *projection* $\Pi_\Delta$ returns the nearest point of the simplex. It shifts every entry by
# the same amount and sets negative ones to 0, with the one shift that leaves a sum of 1.


# %% tags=["algorithm"]
def project(v: Tensor) -> Tensor:
    # Entry j is the shift that would be right if the j largest entries of v stayed positive.
    shifts = (1 - v.sort(descending=True).values.cumsum(0)) / torch.arange(1, len(v) + 1)
    return (v + shifts.min()).clamp(min=0)


def ascend(p: Tensor, tasks: Tensor, losses: Tensor, eta_p: float) -> Tensor:
    g_p = len(p) / len(tasks) * torch.zeros_like(p).index_add(0, tasks, losses.to(p))
    return project(p + eta_p * g_p)


# %% [markdown]
# Check it by hand. Take two tasks with losses 1 and 3, one episode of each, and $\eta_p = 0.1$. The
# weights go from $(0.5, 0.5)$ to $(0.6, 0.8)$, and the projection takes 0.2 from each. So we should
# get $(0.4, 0.6)$: the task that is doing worse gains weight.

# %%
easy, hard = ascend(torch.tensor([0.5, 0.5]), torch.tensor([0, 1]), torch.tensor([1.0, 3.0]), 0.1)
notebook.say(f"`ascend` gives **({easy:.2f}, {hard:.2f})**.")


# %% [markdown]
# ### The whole loop
#
# The network goes downhill on the weighted loss. Its gradient is
#
# $$\hat g_w = \frac{n}{M} \sum_k p_{i_k} \nabla \ell_k(w),$$
#
# and it takes the step with Adam, an optimiser that scales each weight's step by the recent size of
# its gradient, at the learning rate `lr`. This is the paper's Algorithm 1. With $\eta_p = 0$ the
# task weights stay at $1/n$, and it is MAML. Nothing else separates the two.


# %% tags=["algorithm"]
def tr_maml(
    start: Iterable[Tensor], batches: Iterable, alpha: float, lr: float, eta_p: float
) -> tuple[list[Tensor], Tensor]:
    w = [weight.clone().requires_grad_() for weight in start]
    p = torch.full((n,), 1 / n, dtype=torch.float64)
    adam = torch.optim.Adam(w, lr)
    for tasks, x, y in batches:
        losses = torch.stack([episode_loss(w, x[k], y[k], alpha) for k in range(len(tasks))])
        adam.zero_grad()
        (n / len(tasks) * p[tasks] * losses).sum().backward()  # The weighted gradient.
        adam.step()
        p = ascend(p, tasks, losses.detach(), eta_p)  # To p, the losses are just numbers.
    return w, p


# %% [markdown]
# The rest of this page trains with `nbsrc`, which does the same arithmetic in compiled code. Give
# our loop the same starting network and the same random numbers, at the paper's settings, and the
# two should differ only by rounding.

# %%
torch.set_num_threads(1)  # On tensors this small, more threads only wait for each other.
EARLY = 20  # iterations
start = sinusoid.state_after(0, "tr-maml", given.seed)["parameters"].values()
batches = [draw(sinusoid.random_numbers(given.seed, t), M=25, N=5) for t in range(1, EARLY + 1)]
w, p = tr_maml(start, batches, alpha=1e-3, lr=1e-3, eta_p=1e-4)

core = sinusoid.state_after(EARLY, "tr-maml", given.seed)
flat = torch.nn.utils.parameters_to_vector
notebook.say(
    f"In {EARLY} iterations the network's weights move by up to "
    f"{(flat(w) - flat(start)).abs().max():.2g}, and end within "
    f"**{(flat(w) - flat(core['parameters'].values())).abs().max():.1g}** of `nbsrc`'s. The task "
    f"weights end within **{(p - core['task_weights']).abs().max():.1g}** of its own. The five "
    f"hard tasks began with {5 / n:.0%} of the weight, and now have {p[-5:].sum():.0%}."
)

# %% [markdown]
# ## A live run
#
# A network that always answers 0 has the error $A^2/2$, which is far larger on a hard task than on
# an easy one. So we expect the task weights to run to the hard tasks, and TR-MAML to gain on large
# waves and pay on small ones. The `quick` preset raises the paper's `alpha` and `lr`, so that a
# short run has time to learn. It lowers `eta_p`, so that the network learns from all the tasks
# before the weights settle on five. A run's *budget* is the number of examples that it trains on.

# %%
chosen = {"alpha": given.alpha, "M": given.M, "eta_p": given.eta_p, "iterations": given.iterations}
shots = [given.N] if given.N else [5, 10]
grid = {"problem": "sinusoid", "preset": given.preset, "method": ["maml", "tr-maml"], "N": shots}
grid["seed"] = range(given.seed, given.seed + given.seeds)
grid["evaluate"] = sinusoid.evaluations(given.tasks)
live = sinusoid.comparable(nbsrc.sweep(grid | chosen, out=given.out, workers=given.workers))
notebook.say(sinusoid.describe(live))
sinusoid.show_statistics(live.rows)

# %% [markdown]
# Three numbers hide who pays and who gains. The error of each task shows it.

# %% tags=["your-run"]
sinusoid.show_errors(live.rows)

# %% [markdown]
# The task weights explain any difference, since nothing else separates the two methods.

# %%
sinusoid.show_training(live.rows)

# %% [markdown]
# A trained network adapts to any points that you give it. Here are a small wave and a large one.
# One update can only do so much, so we expect each network to stay near the size of wave that it
# was trained to care about: small for MAML, and large for TR-MAML.

# %%
sinusoid.show_fits(live.rows, given.out, given.seed)

# %% [markdown] tags=["claim:CMS-J1-*"]
# ## The paper's size
#
# These runs take too long for a page, so they are stored, and the parameters above do not change
# them. Look at the faint lines as well as the bold ones: they show how much depends on the seed.
# The [verdicts](#verdicts) below say how we judge the paper's claims from them.

# %%
study = notebook.stored("sinusoid", ["method", "N"], given.results)
if study:
    notebook.say(sinusoid.describe(study))
    sinusoid.show_statistics(study.rows, beside_authors=True)
    sinusoid.show_errors(study.rows)
    sinusoid.show_training(study.rows)
else:
    notebook.say("No study is stored. `nbsrc sweep sweeps/study/sinusoid.yaml` makes one.")

# %% [markdown]
# ## How often does a run stall?
#
# Training begins on a plateau, where one update hardly helps, and nothing guarantees that a run
# leaves it. To count such runs we need a line between adapting and not adapting.
#
# A network that ignores its support can do no better than answer with the average wave over all
# phases, $-\frac{2A}{\pi} \cos x$. Relative to the $A^2/2$ of always answering 0, its error is
# $1 - \frac{8}{\pi^2} \mathbb{E}[\cos^2 x]$. We put the line at a round number below that, so that
# only adapting can cross it: **a run has stalled if, on the five hardest test tasks, its last
# network has over half the error of always answering 0.** That includes a run that is merely slow.

# %%
STALLED_ABOVE = 0.5


def stalls(rows: pd.DataFrame) -> pd.DataFrame:
    hardest = sinusoid.final_errors(rows).query("task > 4.95")
    relative = hardest.assign(error=hardest["mean"] / (hardest["task"] ** 2 / 2))
    runs = relative.groupby(["N", "method", "seed"])[["error"]].mean()
    return runs.assign(stalled=runs["error"] > STALLED_ABOVE)


floor = 1 - 8 / np.pi**2 * np.mean(np.cos(np.linspace(-5, 5, 1001)) ** 2)
notebook.say(f"Without adapting, the least possible error is {floor:.0%} of that of answering 0.")
if study:
    sinusoid.show_stalls(stalls(study.rows))


# %% [markdown]
# ### What happens in the first iterations
#
# The authors start from tiny weights, with a standard deviation of about 0.01, and Adam moves each
# by about `lr` = 0.001 an iteration. A few iterations can therefore push a unit's input below 0 for
# every $x$. Such a unit is *dead*: it outputs 0, so no gradient reaches its weights, and it comes
# back only if the layer before it happens to change in its favour.
#
# We count the second layer's dead units. We also ask whether the living ones all have output
# weights of *one sign*. If so, they can only raise the prediction, or only lower it, and no unit
# can cancel another. We noticed that in seed 1, so only other seeds can test whether it matters.


# %%
def units(w: list[Tensor]) -> dict[str, float]:
    alive = (second_layer(w, torch.linspace(-5, 5, 201)[:, None]) > 0).any(dim=0)
    signs = w[4][0, alive].sign().unique()
    return {"dead": (~alive).sum().item() / len(alive), "one_sign": len(signs) < 2}


all_seeds = {*range(1, 21), *(study.rows["seed"] if study else [])}
at_start, early = (sinusoid.early_units(units, count, all_seeds) for count in (0, EARLY))
sinusoid.show_units(at_start, early, EARLY, seed=1)

# %% [markdown]
# A stored run began with these same iterations of its seed, so we can set them against how it
# ended. If dead units were the whole cause, the stalled runs would lie furthest right.

# %%
if study and not notebook.against_paper(study.rows, free=["N"])[1]:
    runs = stalls(study.rows).join(early, how="inner")
    sinusoid.show_stall_causes(runs, STALLED_ABOVE)
    notebook.say(sinusoid.dead_and_stalled(runs))
    notebook.say(
        "Do the task weights play a part? The two methods' runs with the same shots and seed share "
        f"their start and every batch, and differ only in $p$. {sinusoid.stalled_pairs(runs)}"
    )
else:
    notebook.say("This needs a stored study with the paper's settings.")

# %% [markdown]
# Whatever the cause, the start is part of the authors' experiment. We keep it, and a stalled run
# counts like any other in our verdicts.
#
# ## How much hangs on $\eta_p$
#
# The paper's supplement gives a rate of $2 \cdot 10^{-4}$ for 10 shots. The commands that ship with
# the authors' code amount to $5 \cdot 10^{-6}$, and at 0 we have MAML.

# %%
if rates := notebook.stored("weight_rate", ["eta_p"], given.results):
    sinusoid.show_weight_rates(rates)


# %% [markdown]
# ## Turn the knobs
#
# How fast do the weights move, and what does it cost the easy tasks? `eta_p = 0` is MAML. A small
# `M` makes the weights' gradient noisier, and `alpha` and `N` decide how much one update can
# repair.


# %%
def short_run(progress: bool | Report, **settings: float) -> pd.DataFrame:
    training, scoring = notebook.stages(progress, 9, 1)
    size = {"preset": given.preset, "iterations": given.slider_iterations, "seed": given.seed}
    run = nbsrc.train("sinusoid", "tr-maml", out=given.out, progress=training, **size, **settings)
    errors = run.evaluate(tasks=given.tasks // 2, episodes=25, progress=scoring)
    return sinusoid.slider_rows(run, errors)


# %%
knobs = {
    "eta_p": [0.0, 1e-5, 1e-4, 2e-4, 1e-3, 1e-2],
    "alpha": [0.0, 0.001, 0.003, 0.01, 0.03],
    "M": [1, 5, 10, 25, 50],
    "N": [1, 5, 10, 20],
}
used = notebook.resolve("sinusoid", "tr-maml", given.preset, N=shots[0], **chosen).settings
notebook.experiment(
    short_run,
    sinusoid.slider_chart(),
    f"TR-MAML with one seed. To answer quickly, these runs always take {given.slider_iterations:,} "
    "iterations. The sliders begin at the live run's settings.",
    live=knobs,
    stored={"eta_p": [0.0, 1e-5], "alpha": [0.001, 0.01], "M": [5, 25], "N": [5, 10]},
    start={name: getattr(used, name) for name in knobs},
)

# %% [markdown] tags=["claim:CMS-J-time"]
# ## Does robustness cost time?
#
# The paper reports no significant difference. TR-MAML adds `ascend` to each iteration, a fixed cost
# that counts for more the faster the rest is. We time the compiled code that trained the runs
# above. We alternate short blocks of the two methods, so that a busy machine slows both alike, and
# call a difference significant above 10%. That margin is ours.

# %%
MARGIN = 1.1
learners = [sinusoid.learner(method, given.seed) for method in ("maml", "tr-maml")]
seconds = np.zeros((31, 2))
with learners[0].working(workers=1, device="cpu"), learners[1].working(workers=1, device="cpu"):
    for block, which in np.ndindex(seconds.shape):
        began = time.thread_time()
        for step in range(given.timed_steps):
            learners[which].step(block * given.timed_steps + step)
        seconds[block, which] = time.thread_time() - began
ratio = notebook.mean_interval(seconds[1:, 1] / seconds[1:, 0])  # The first block warms up.
plain, robust = 1000 * seconds[1:].mean(axis=0) / given.timed_steps
notebook.say(
    f"An iteration of TR-MAML takes **{ratio}** times as long as one of MAML, with the 95% "
    f"interval in brackets. That is {robust:.2f} ms against {plain:.2f} ms."
)


# %% [markdown]
# ## Departures from the paper and its code
#
# - `eta_p` is the supplement's, read in Algorithm 1's units. The commands that ship with the
#   authors' code amount to a fortieth of it.
# - Every test task gets the same number of episodes, and its error is their plain mean. The
#   authors' final test draws tasks at random and divides by one more than the count, which is about
#   10% low.
# - The learning curves score a subset of the test tasks; the tables score all.
# - We had the supplement but not the main paper, so we test its orderings and quote no table of its
#   own.
#
# As in the paper, the worst error is the largest of 490 noisy averages. That overstates it, for
# both methods.
#
# ## Verdicts
#
# Five shots and ten are two experiments, so each gets its own verdicts. Runs of one seed share
# their initial network, so we take TR-MAML's statistic minus MAML's within each seed, and put
# Student's 95% interval on the mean of those gaps. The claim agrees if the interval is below 0, and
# differs if it is above. Every seed counts, stalled or not. A few seeds can miss a rare stall
# altogether, and the interval then knows nothing of it.
#
# A verdict needs the paper's training and its test: the last network, one step at its own `alpha`,
# and all 490 test tasks.


# %%
def lowers(robust: pd.Series, plain: pd.Series) -> bool | None:
    return notebook.has_sign(robust - plain, -1)


tables = [live.rows, *([study.rows] if study else [])]
on_study = sinusoid.finding(study.rows, stalls(study.rows)) if study else ""
notebook.conclude(
    f"{notebook.live_or_stored(given, sinusoid.changes(live.rows), on_study)} On this machine, an "
    f"iteration of TR-MAML takes {ratio.estimate:.2f} times as long as one of MAML.",
    *sinusoid.error_claims(tables, lowers),
    sinusoid.time_claim(ratio, MARGIN),
)

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** Project $(0.9, 0.5, -0.2)$ onto the simplex by hand. Why is it not enough to set
# the negative entry to 0 and divide by the sum?
#
# <details><summary>Solution</summary>
#
# Shift every entry by $-0.2$ and set the negative one to 0, which gives $(0.7, 0.3, 0)$. Dividing
# by the sum also lands on the simplex, but not at its nearest point.
#
# ```python
# v = torch.tensor([0.9, 0.5, -0.2])
# divided = v.clamp(min=0) / v.clamp(min=0).sum()
# assert torch.allclose(project(v), torch.tensor([0.7, 0.3, 0.0]))
# assert (project(v) - v).norm() < (divided - v).norm()
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** In the check by hand, suppose that the two losses stay at 1 and 3. After how many
# steps of `ascend` does the easy task have no weight left? What would the network then learn from
# that task?
#
# <details><summary>Solution</summary>
#
# Each step moves 0.1 of the weight, so it takes five. The easy task then adds nothing to the
# network's gradient, until its loss becomes the larger one.
#
# ```python
# weights, easy_weight = torch.tensor([0.5, 0.5]), []
# for _ in range(6):
#     weights = ascend(weights, torch.tensor([0, 1]), torch.tensor([1.0, 3.0]), 0.1)
#     easy_weight.append(weights[0].item())
# assert np.allclose(easy_weight, [0.4, 0.3, 0.2, 0.1, 0, 0], atol=1e-6)
# ```
#
# </details>

# %% [markdown]
# **Exercise 3.** What does MAML become at $\alpha = 0$? Check your answer on one episode.
#
# <details><summary>Solution</summary>
#
# The inner step does nothing, so an episode's loss is the network's plain error on the query. That
# is *joint training*: one network is fitted to all the tasks at once, and never adapts.
#
# ```python
# _, xs, ys = draw(np.random.default_rng(0), M=1, N=5)
# assert episode_loss(w, xs[0], ys[0], alpha=0) == f(w, xs[0, 5:], ys[0, 5:])
# assert episode_loss(w, xs[0], ys[0], alpha=0.1) != f(w, xs[0, 5:], ys[0, 5:])
# ```
#
# </details>
