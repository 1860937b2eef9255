# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # MAML from scratch
#
# **How do you train a network so that it learns a new task from ten examples?** We build three
# answers in plain PyTorch, a few lines at a time. *Joint training* fits one network to all the
# tasks at once. *MAML* (model-agnostic meta-learning) looks for a network that is good after one
# gradient step on the task at hand. *TR-MAML* (task-robust MAML) does the same for whichever task
# is doing worst. At the end we give the same problem to `nbsrc.train`, and compare its numbers
# with ours.
#
# **What this assumes.** You know what gradient descent is, and have trained a small network in
# PyTorch. You need not have read either paper. The notebook runs in about 15 seconds.

# %% tags=["parameters"]
preset = "quick"
seed = 0
alpha = 0.03  # the size of the gradient step by which a network adapts to a task
lr = 0.01  # the learning rate of training
eta_p = 0.01  # the learning rate of TR-MAML's task weights
M = 10  # episodes in a batch
N = 10  # examples that a network adapts on
iterations = None  # training steps; None takes the preset's number
out = "runs"  # where nbsrc keeps its runs

# %%
from collections.abc import Callable

import altair as alt
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.func import grad, vmap

import nbsrc
from nbsrc import notebook
from nbsrc.notebook import GREY, chart, explore, generator, line, method_name, show, table

# %%
given = notebook.start(
    {"smoke": {"iterations": 10, "episodes": 10}, "quick": {"iterations": 300, "episodes": 200}},
    preset=preset,
    seed=seed,
    alpha=alpha,
    lr=lr,
    eta_p=eta_p,
    M=M,
    N=N,
    iterations=iterations,
    out=out,
)
notebook.check_size("max(M, 200) × N", max(given.M, 200) * given.N, 200_000)
torch.set_num_threads(1)  # On tensors this small, more threads only wait for each other.

# %% [markdown]
# ## 1. Tasks and episodes
#
# A *task* is a source of examples. Ours are sine waves, $y = A \sin(x - b)$, and each of our
# $n = 5$ tasks has its own phase $b$. Four of the phases are close together. The fifth is half a
# period away, so its waves are upside down.
#
# An *episode* is one visit to a task. We draw a height $A$ between 1 and 2, and then $2N$ points
# of that wave. The network may learn from the first $N$ points, which are called the *support*.
# It is scored on the other $N$, the *query*. It is never told which task an episode came from.

# %% tags=["algorithm"]
PHASES = np.array([0.0, 0.3, 0.6, 0.9, 3.6])
n, N = len(PHASES), given.N


def draw(rng: np.random.Generator, tasks: np.ndarray, points: int) -> tuple[Tensor, Tensor]:
    """One episode of each task in the list. Both x and y have the shape [episode, point, 1]."""
    uniform = rng.random((len(tasks), 1 + points, 1))
    height, x = 1 + uniform[:, :1], 6 * uniform[:, 1:] - 3
    return torch.tensor(x), torch.tensor(height * np.sin(x - PHASES[tasks, None, None]))


# %%
x, y = draw(np.random.default_rng(given.seed), np.arange(n), 2 * N)
fig, axes = plt.subplots(1, n, figsize=(8, 2.3), sharex=True, sharey=True)
for task, ax in enumerate(axes):
    ax.plot(x[task, :N], y[task, :N], "o", color="black", markersize=4)
    ax.plot(x[task, N:], y[task, N:], "o", color=GREY, markersize=4, fillstyle="none")
    ax.set(title=f"Task {task + 1}", xlabel="x")
axes[0].set_ylabel("y")
show(fig, "One episode of each task. Filled points are the support, and open ones the query.")

# %% [markdown]
# ## 2. A network as a function of its parameters
#
# A PyTorch module keeps its parameters inside itself. We are about to give every episode its own
# copy of them, so it is easier to pass them in as an argument. We let PyTorch draw a network with
# one hidden layer, take out its four tensors as a list `w`, and write the forward pass ourselves.
# The function $f(w)$ is the network's mean squared error on some points.

# %% tags=["algorithm"]
torch.manual_seed(given.seed)
network = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 1)).double()
start = [tensor.detach() for tensor in network.parameters()]


def predict(w: list[Tensor], x: Tensor) -> Tensor:
    hidden = torch.tanh(x @ w[0].T + w[1])
    return hidden @ w[2].T + w[3]


def f(w: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
    return (predict(w, x) - y).square().mean()


# %% [markdown]
# ## 3. Adapting is one gradient step
#
# To *adapt* to an episode, a network takes one step of gradient descent on the support. This is
# called the *inner step*, and its size is $\alpha$:
#
# $$w' = w - \alpha \nabla f_{\text{support}}(w).$$
#
# `grad(f)` is the function that returns the gradient of `f` in its first argument. Notice that
# `adapt` returns new tensors and leaves `w` as it was, ready for the next episode.


# %% tags=["algorithm"]
def adapt(w: list[Tensor], x: Tensor, y: Tensor) -> list[Tensor]:
    slopes = grad(f)(w, x, y)
    return [tensor - given.alpha * slope for tensor, slope in zip(w, slopes, strict=True)]


def error_before(w: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
    """The error on one episode's query, without adapting."""
    return f(w, x[N:], y[N:])


def error_after(w: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
    """The error on one episode's query, after adapting on its support."""
    return f(adapt(w, x[:N], y[:N]), x[N:], y[N:])


# %% [markdown]
# All three methods will take the same test. For each task we draw fresh episodes, and average the
# error over them. `vmap` turns a function of one episode into a function of many, as a loop would,
# but much faster.
#
# `generator` is the only thing that we borrow from `nbsrc`. It makes an ordinary NumPy random
# generator from a seed and a label. Under the same label every method meets the same episodes, so
# luck in the draw cannot favour one of them.

# %% tags=["algorithm"]
EpisodeLoss = Callable[[list[Tensor], Tensor, Tensor], Tensor]


def each_episode(loss: EpisodeLoss, w: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
    return vmap(loss, in_dims=(None, 0, 0))(w, x, y)  # One w, and each episode's own x and y.


def score(w: list[Tensor], error: EpisodeLoss = error_after) -> np.ndarray:
    """Each task's mean error over fresh episodes."""
    means = []
    for task in range(n):
        x, y = draw(generator(given.seed, "test", task), np.full(given.episodes, task), 2 * N)
        means.append(each_episode(error, w, x, y).mean().item())
    return np.array(means)


notebook.say(
    f"After adapting, the untrained network has a mean error of {score(start).mean():.2f}."
)


# %% [markdown]
# ## 4. Joint training
#
# The simplest plan ignores the tasks. Draw a *batch* of $M$ episodes, and lower the error on all
# their points together:
#
# $$\min_w \; \mathbb{E}\, f_{\text{support and query}}(w).$$
#
# This is an ordinary training loop with the Adam optimiser. Its step is called the *outer step*,
# to tell it from the inner one. We pass the loss of an episode as an argument, because that is the
# only thing that MAML will change.


# %% tags=["algorithm"]
def batch(iteration: int) -> tuple[Tensor, Tensor, Tensor]:
    """M tasks, each equally likely, and an episode of each."""
    rng = generator(given.seed, "step", iteration)
    tasks = (n * rng.random(given.M)).astype(int)
    return torch.tensor(tasks), *draw(rng, tasks, 2 * N)


def train(loss: EpisodeLoss, iterations: int) -> list[Tensor]:
    w = [tensor.clone().requires_grad_() for tensor in start]
    adam = torch.optim.Adam(w, given.lr)
    for iteration in range(1, iterations + 1):
        _, x, y = batch(iteration)
        losses = each_episode(loss, w, x, y)
        adam.zero_grad()
        losses.mean().backward()
        adam.step()
    return [tensor.detach() for tensor in w]


# %% tags=["algorithm"]
joint = train(f, given.iterations)
notebook.say(
    f"The jointly trained network has a mean error of {score(joint, error_before).mean():.2f} "
    f"before it adapts, and **{score(joint).mean():.2f}** after."
)

# %% [markdown]
# ## 5. MAML
#
# We test a network after it adapts, but joint training scored it before. MAML removes that
# mismatch, and trains on the very number that the test measures:
#
# $$
# \min_w \; \mathbb{E}\, \ell(w), \qquad
# \ell(w) = f_{\text{query}}\left(w - \alpha \nabla f_{\text{support}}(w)\right).
# $$
#
# The loss $\ell$ contains a gradient, so its own gradient contains second derivatives. By the
# chain rule,
#
# $$
# \nabla \ell(w) = \left(I - \alpha \nabla^2 f_{\text{support}}(w)\right)
# \nabla f_{\text{query}}(w').
# $$
#
# We need not program that, because PyTorch differentiates through `adapt` as it does through any
# other function. We have already written $\ell$ as `error_after`, so MAML takes one line.

# %% tags=["algorithm"]
maml = train(error_after, given.iterations)

# %%
notebook.say(
    f"MAML's network has a mean error of {score(maml, error_before).mean():.2f} before it adapts, "
    f"and **{score(maml).mean():.2f}** after. But a mean hides how the tasks differ: after "
    f"adapting, their errors run from {score(maml).min():.2f} on task {score(maml).argmin() + 1} "
    f"to {score(maml).max():.2f} on task {score(maml).argmax() + 1}."
)


# %% [markdown]
# ## 6. TR-MAML
#
# MAML minimises an average, so four similar tasks can outvote a fifth. Suppose that we care about
# the worst task instead. Write $F_i(w)$ for the mean of $\ell(w)$ over task $i$'s episodes, and
# give each task a *weight* $p_i$. The weights may not be negative and must sum to 1; the set of all
# such weights is called the *simplex*. A weighted mean is largest when all the weight is on the
# largest number, so
#
# $$\min_w \max_i F_i(w) = \min_w \max_p \sum_{i=1}^n p_i F_i(w).$$
#
# The right side is a game for two players, and each can play it by gradient steps. The network
# goes downhill, and the weights go uphill. The gradient in $p_i$ is just $F_i(w)$, which we
# estimate by adding up the losses of task $i$'s episodes in the batch. A task fills $M/n$ places
# in a batch on average, so we multiply that sum by $n/M$.
#
# A step uphill leaves the simplex, because every weight grows. We return to the nearest point of
# it, the *projection*. That subtracts the same amount from every weight and sets negative ones to
# zero, where the amount is the one that leaves a sum of 1.


# %% tags=["algorithm"]
def project(v: Tensor) -> Tensor:
    # If the k largest entries stay positive, the amount is (their sum - 1) / k. Any other k gives
    # too little, so the right amount is the largest.
    amounts = (v.sort(descending=True).values.cumsum(0) - 1) / torch.arange(1, len(v) + 1)
    return (v - amounts.max()).clamp(min=0)


def ascend(p: Tensor, tasks: Tensor, losses: Tensor, eta_p: float) -> Tensor:
    sums = torch.zeros_like(p).index_add(0, tasks, losses)  # Each task's losses, added up.
    return project(p + eta_p * len(p) / len(tasks) * sums)


# %% [markdown]
# The training loop gains two things, which the comments mark. Each episode's loss counts by its
# task's weight, and the weights take their own step at the rate $\eta_p$. This is Algorithm 1 of
# Collins, Mokhtari and Shakkottai.


# %% tags=["algorithm"]
def train_robust(eta_p: float, iterations: int) -> tuple[list[Tensor], Tensor]:
    """The trained parameters, and the task weights at every iteration."""
    w = [tensor.clone().requires_grad_() for tensor in start]
    adam = torch.optim.Adam(w, given.lr)
    p = [torch.full((n,), 1 / n, dtype=torch.float64)]
    for iteration in range(1, iterations + 1):
        tasks, x, y = batch(iteration)
        losses = each_episode(error_after, w, x, y)
        adam.zero_grad()
        (n * p[-1][tasks] * losses).mean().backward()  # New: the losses are weighted.
        adam.step()
        p.append(ascend(p[-1], tasks, losses.detach(), eta_p))  # New: the weights move.
    return [tensor.detach() for tensor in w], torch.stack(p)


tr_maml, weights = train_robust(given.eta_p, given.iterations)

# %%
fig, ax = plt.subplots(figsize=(7, 3))
for task in range(n):
    ax.plot(weights[:, task], label=f"task {task + 1}")
favourite = weights[1:].mean(0).argmax().item() + 1
title = f"Task {favourite} holds the most weight on average" if given.eta_p else "No weight moves"
ax.set(title=title, xlabel="iteration", ylabel="task weight $p_i$")
show(
    notebook.name_curves(ax),
    "TR-MAML's task weights during training. A task gains weight for as long as it does worse "
    "than the others. Tasks are still drawn equally often, so one whose weight has reached zero "
    "can win it back.",
)

# %% [markdown]
# ## 7. Who gains, and who pays?
#
# Make a prediction before you look. Which method should have the lowest mean error, and which the
# lowest error on its worst task?

# %% tags=["your-run"]
trained = {"joint": joint, "maml": maml, "tr-maml": tr_maml}
errors = pd.DataFrame({method: score(w) for method, w in trained.items()})
mean, worst = errors.mean(), errors.max()
fig, ax = plt.subplots()
for shift, method in zip([-0.27, 0, 0.27], trained, strict=True):
    look = line(method)
    bars = ax.bar(errors.index + 1 + shift, errors[method], 0.27, color=look["color"])
    bars.set_label(look["label"])
    ax.bar_label(bars, fmt="%.2f", fontsize=7)
best = [" and ".join(map(method_name, s.index[np.isclose(s, s.min())])) for s in (mean, worst)]
ax.set_title(f"Best on average: {best[0]}. Best on its worst task: {best[1]}")
ax.set(xlabel="task", ylabel="mean squared error after adapting")
ax.legend()
show(
    fig,
    f"Each bar is the mean of {given.episodes} fresh episodes, after one inner step. Lower is "
    f"better. Each method trained once, for {given.iterations:,} iterations.",
)


# %% [markdown]
# The sliders show one episode being learnt. Set `updates`, the number of inner steps, to 0 to see
# where each method starts. Joint training aims at the average wave. MAML and TR-MAML are never
# scored at their start, so it only has to be a good place from which to take a step.


# %%
def fits(task: int, updates: int) -> pd.DataFrame:
    x, y = (half[0] for half in draw(np.random.default_rng(given.seed), np.array([task - 1]), N))
    grid = torch.linspace(-3, 3, 41, dtype=torch.float64)[:, None]
    frames = [pd.DataFrame({"curve": "support", "x": x.ravel(), "y": y.ravel()})]
    for method, w in trained.items():
        for _ in range(updates):
            w = adapt(w, x, y)
        curve = {"x": grid.ravel(), "y": predict(w, grid).ravel()}
        frames.append(pd.DataFrame({"curve": method_name(method), **curve}))
    return pd.concat(frames)


# %%
plane = chart(width=460).encode(
    x=alt.X("x:Q").scale(domain=[-3, 3]), y=alt.Y("y:Q").scale(domain=[-2.5, 2.5])
)
points = plane.transform_filter("datum.curve == 'support'").mark_circle(color=GREY, size=60)
curves = plane.transform_filter("datum.curve != 'support'").mark_line(clip=True)
curves = curves.encode(alt.Color("curve:N", title=None, scale=notebook.method_colours(*trained)))
explore(
    fits,
    (curves + points).properties(title="Three networks adapt to the same points"),
    "Each method's prediction after some inner steps on the grey points. MAML and TR-MAML were "
    "trained for exactly one step.",
    start={"task": n, "updates": 1},
    task=range(1, n + 1),
    updates=[0, 1, 2, 5],
)


# %% [markdown]
# ## 8. The same numbers from `nbsrc`
#
# The other notebooks train with `nbsrc.train`, which adds checkpoints, resuming and faster code.
# It should add no mathematics. To check that, we describe our tasks to it: a problem needs a name,
# a list of tasks, and a way to draw the two halves of some episodes.


# %% tags=["algorithm"]
class Waves(nbsrc.SupervisedProblem):
    name = "waves"

    def tasks(self, split: str) -> list[int]:
        return list(range(1, n + 1))

    def episodes(
        self, rng: np.random.Generator, split: str, tasks: np.ndarray, N: int, queries: int
    ) -> tuple[nbsrc.Examples, nbsrc.Examples]:
        x, y = draw(rng, tasks, N + queries)
        return nbsrc.Examples(x[:, :N], y[:, :N]), nbsrc.Examples(x[:, N:], y[:, N:])


# %% [markdown]
# It starts from the same network, and the same seed gives it the same episodes. So its parameters,
# task weights and scores should differ from ours only by rounding, which in double precision begins
# at about $10^{-16}$. Large learning rates can make that grow as training goes on.

# %% tags=["algorithm"]
shared = ["seed", "alpha", "lr", "eta_p", "M", "N", "iterations", "episodes", "out"]
settings = {name: getattr(given, name) for name in shared} | {"queries": N, "test_queries": N}
runs = {
    method: nbsrc.train(Waves(), method, model=network, progress=False, **settings)
    for method in trained
}

# %%
flat, rows = nn.utils.parameters_to_vector, []
for method, run in runs.items():
    theirs = run.evaluate(progress=False).query("updates == 1")["score"].to_numpy()
    p = weights[-1].numpy() if method == "tr-maml" else 1 / n
    differences = {
        "parameters": (flat(trained[method]) - flat(run.parameters.values())).numpy(),
        "task weights": p - run.task_weights.to_numpy(),
        "task errors": errors[method].to_numpy() - theirs,
    }
    row = {"method": method_name(method), "our mean error": mean[method], "nbsrc's": theirs.mean()}
    rows.append(row | {f"gap in {name}": abs(gap).max() for name, gap in differences.items()})
comparison = pd.DataFrame(rows)
table(comparison, "Each gap is the largest difference between our numbers and `nbsrc`'s.", 3)

# %% [markdown]
# ## Where to go next
#
# This was one seed on an easy problem, and we tested on new waves of the tasks that we trained on.
# It shows how the methods work, and is weak evidence of which is better.
#
# - [When MAML is worth it](tradeoff/C4_adaptation.ipynb) shows that joint training can win when
#   data are scarce.
# - [Sinusoid regression](robust/J1_sinusoid.ipynb) is the TR-MAML paper's own experiment, with
#   many seeds and with test tasks that training never saw.
# - [Your own method](beyond/your_own_method.ipynb) replaces one part of the loop above, and
#   [Your own problem](beyond/your_own_problem.ipynb) replaces the waves.

# %%
gap = comparison.filter(like="gap").to_numpy().max()
notebook.conclude(
    f"On five sine-wave tasks, the mean error after one gradient step is **{mean['joint']:.2f}** "
    f"for joint training, **{mean['maml']:.2f}** for MAML and **{mean['tr-maml']:.2f}** for "
    f"TR-MAML. On each method's worst task it is **{worst['joint']:.2f}**, "
    f"**{worst['maml']:.2f}** and **{worst['tr-maml']:.2f}**. After {given.iterations:,} "
    f"iterations, our parameters, task weights and errors are within {gap:.0e} of `nbsrc.train`'s."
)

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** Three tasks have the weights $(0.5, 0.4, 0.1)$. A batch holds one episode of
# each, with the losses $(4, 2, 0)$, and $\eta_p = 0.1$. Work out the next weights by hand. Then say
# what TR-MAML becomes when $\eta_p = 0$, and check both answers.
#
# <details><summary>Solution</summary>
#
# Here $n/M = 1$, so the step leads to $(0.9, 0.6, 0.1)$. Taking 0.2 from each entry would make the
# third negative. So the third becomes 0, and the other two lose 0.25 each. With $\eta_p = 0$ every
# weight stays at $1/n$, each loss is multiplied by $n p_i = 1$, and the method is MAML.
#
# ```python
# p, losses = torch.tensor([0.5, 0.4, 0.1]), torch.tensor([4.0, 2.0, 0.0])
# assert torch.allclose(ascend(p, torch.arange(3), losses, 0.1), torch.tensor([0.65, 0.35, 0.0]))
# frozen, _ = train_robust(eta_p=0, iterations=5)
# assert torch.allclose(flat(frozen), flat(train(error_after, iterations=5)))
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** *First-order MAML* saves time by treating the inner step's gradient as a constant,
# which drops the second derivatives from $\nabla \ell$. Write its loss. Then nudge one parameter up
# and down to measure the true slope of $\ell$, and see which of the two gradients matches it.
#
# <details><summary>Solution</summary>
#
# `detach` makes a tensor a constant. The two losses have the same value, but only MAML's gradient
# is the slope of that value, unless $\alpha = 0$. We nudge the last parameter, which is the bias of
# the output.
#
# ```python
# def first_order(w: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
#     slopes = grad(f)(w, x[:N], y[:N])
#     adapted = [t - given.alpha * s.detach() for t, s in zip(w, slopes, strict=True)]
#     return f(adapted, x[N:], y[N:])
#
#
# x, y = (half[0] for half in batch(1)[1:])
# up, down = (error_after([*start[:3], start[3] + h], x, y) for h in (1e-5, -1e-5))
# true_slope = (up - down) / 2e-5
# assert abs(grad(error_after)(start, x, y)[3] - true_slope) < 1e-8
# assert abs(grad(first_order)(start, x, y)[3] - true_slope) > 1e-3
# ```
#
# </details>

# %% [markdown]
# **Exercise 3.** Without adapting, a network must give one answer for each $x$, whatever the task.
# Which answer has the least mean squared error, and how large is that error? Check that none of
# our three networks does better before it adapts.
#
# <details><summary>Solution</summary>
#
# The best single answer is the mean of $y$ over tasks and heights, which is 1.5 times the mean of
# $\sin(x - b)$. Its error is the variance of $y$ at each $x$. No amount of joint training goes
# below this floor: only adapting can.
#
# ```python
# x, y = draw(np.random.default_rng(1), np.arange(n).repeat(2000), 5)
# average_wave = 1.5 * torch.sin(x - torch.tensor(PHASES)).mean(-1, keepdim=True)
# floor = (average_wave - y).square().mean()
# print(f"The floor is {floor:.2f}.")
# assert all(f(w, x, y) > floor - 0.01 for w in trained.values())  # 0.01 allows for sampling.
# ```
#
# </details>
