# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Your own method
#
# **Can I try my own idea against MAML?** MAML, or model-agnostic meta-learning, trains a network to
# adapt to a new task in one gradient step, the *inner step*. In `nbsrc` a method is three parts:
# how it adapts to a task, how it weighs the tasks of a batch, and its *outer step*, which improves
# the network that all tasks start from. Each of the four methods below replaces one part of MAML,
# in about ten lines. They then meet MAML on a table, and one of them trains a robot unchanged.
#
# **What this assumes.** You can write basic PyTorch, and have seen MAML written out, as in [MAML
# from scratch](../maml_from_scratch.ipynb). `docs/your-own-method.md` is the reference.
#
# The default preset takes about a minute on two cores of an AMD EPYC.

# %% tags=["parameters"]
preset = "quick"
seed = 1  # the first seed
seeds = None  # runs of each method
alpha = None  # inner learning rate
M = None  # tasks in a batch
N = None  # examples that a task adapts on
iterations = None
out = "runs"  # where runs are kept

# %%
import math

import numpy as np
import pandas as pd
import torch

import nbsrc
from nbsrc import notebook, parts
from nbsrc.notebook import name_curves, panels, seed_curves, show
from nbsrc.parts import Batch, Params, Settings, TaskLoss

given = notebook.start(
    {"smoke": {"seeds": 2, "workers": 1}, "quick": {"seeds": 3, "workers": None}},
    preset=preset,
    seed=seed,
    seeds=seeds,
    alpha=alpha,
    M=M,
    N=N,
    iterations=iterations,
    out=out,
)


# %% [markdown]
# ## How it adapts
#
# MAML's inner step moves every weight: $w' = w - \alpha \nabla f(w)$, where $f$ is a task's loss on
# the few examples that it adapts on. **ANIL**, for "almost no inner loop" (Raghu et al., 2020),
# asks whether moving the last layer is enough. `params` is a dict of tensors with one copy for each
# task, and an adaptation returns the entries that it changed.


# %% tags=["algorithm"]
def head_only(loss: TaskLoss, params: Params, settings: Settings) -> Params:
    head = dict(list(params.items())[-2:])  # The last layer's weight and bias.
    return parts.gradient_step(lambda moved: loss(params | moved), head, settings)


anil = nbsrc.Method("ANIL", adapt=head_only)


# %% [markdown]
# **Meta-SGD** (Li et al., 2017) learns a rate for every weight: $w' = w - a \odot \nabla f(w)$. The
# rates $a$ are extra parameters, which the outer step trains along with $w$.


# %% tags=["algorithm"]
class LearnedRates:
    def parameters(self, params: Params, settings: Settings) -> Params:
        return {f"rate of {k}": torch.full_like(w, settings.alpha) for k, w in params.items()}

    def __call__(self, loss: TaskLoss, params: Params, settings: Settings) -> Params:
        weights = {k: w for k, w in params.items() if not k.startswith("rate of ")}
        slopes = parts.gradient(loss(params), weights, differentiable=settings.second_order)
        return {k: w - params[f"rate of {k}"] * slopes[k] for k, w in weights.items()}


meta_sgd = nbsrc.Method("Meta-SGD", adapt=LearnedRates())


# %% [markdown]
# ## The outer step
#
# **Reptile** (Nichol et al., 2018) takes no gradient through the inner steps. It moves part of the
# way to where they end: $w \leftarrow w + \epsilon\, (\text{mean}\, w' - w)$. A keyword that is not
# a built-in setting, such as `epsilon`, becomes a setting of the method's own.


# %% tags=["algorithm"]
def towards_adapted(params: Params, batch: Batch, settings: Settings) -> Params:
    adapted = batch.adapted(params)  # One copy for each task.
    mean = {k: torch.tensordot(batch.weights.to(w), w, dims=1) for k, w in adapted.items()}
    return {k: w + settings.epsilon * (mean[k] - w) for k, w in params.items()}


reptile = nbsrc.Method("Reptile", outer=towards_adapted, inner_steps=5, epsilon=0.5)


# %% [markdown]
# ## How it weighs tasks
#
# MAML lowers the mean loss, and its task-robust form, TR-MAML, lowers the worst. The **conditional
# value at risk**, CVaR, lies between: it is the mean loss of the worst share of each batch.


# %% tags=["algorithm"]
def worst_share(batch: Batch, settings: Settings) -> torch.Tensor:
    count = math.ceil(settings.tail * len(batch.losses))
    weights = torch.zeros(len(batch.losses))
    weights[batch.losses.topk(count).indices] = 1 / count
    return weights


cvar = nbsrc.Method("CVaR", weigh=worst_share, tail=0.3)

# %% [markdown]
# ## All against MAML
#
# Each of 40 sites has a wave of its own height and phase, and we see 60 noisy points of it.
# `compare` gives every method the same samples. On validation sites, each picks its rate of
# adaptation, and whether to take one step or five. To save time we fix the test sites and the
# training rate, so this is a first look and no ranking of the five papers.

# %%
rng = np.random.default_rng(0)
height, phase = rng.uniform(0.5, 2, (40, 1)), rng.uniform(0, np.pi, (40, 1))
x = rng.uniform(-3, 3, (40, 60))
y = height * np.sin(x - phase) + rng.normal(0, 0.1, x.shape)
frame = pd.DataFrame({"site": np.arange(40).repeat(60), "x": x.ravel(), "y": y.ravel()})
sites = nbsrc.Table(frame, task="site", target="y", test=range(8))

# %% tags=["your-run"]
how = {"preset": given.preset, "seed": given.seed, "out": given.out}
sizes = {"alpha": given.alpha, "M": given.M, "N": given.N, "iterations": given.iterations}
methods = ["maml", anil, meta_sgd, reptile, cvar]
fixed = {"lr": 3e-3, "updates": [1, 5], "stop_early": False, "workers": given.workers}
result = nbsrc.compare(sites, methods, given.seeds, **how, **sizes, **fixed)
result

# %% [markdown]
# ## The same method on a robot
#
# `cvar` names no outer step, so it takes the problem's usual one. That is Adam on a table, and
# proximal policy optimisation (PPO) on a robot, where a task's loss is minus its return. MAML with
# PPO is called ProMP. Here the cheetah must run at a goal speed that it is not told, and `tail`
# sets the share of each batch that counts. The parameters `alpha`, `M`, `N` and `iterations` are
# the table's, so these two runs keep settings of their own.

# %%
rates = {"lr": 1e-3, "alpha": 0.1}  # Large enough for a short run to adapt.
runs = [nbsrc.train("HalfCheetahRandVel", m, **how, **rates) for m in ("promp", cvar)]
scores = pd.concat(
    run.evaluate(episodes=5).query("updates == 1").assign(method=run.method, seed=run.seed)
    for run in runs
)
scores["goal"] = scores["task"].str.split().str[0].astype(float) + 0.375  # Each band's middle.
fastest = scores.query("goal == goal.max()").set_index("method")["score"]
leader = notebook.method_name(fastest.idxmax())
figure, [ax] = panels([""], f"{leader} does better on the fastest goals")
seed_curves(scores, "goal", "score", ax, marker="o")
ax.set(xlabel="goal speed (m/s)", ylabel="return after one update")
ax.xaxis.set_major_formatter("{x:g}")
show(name_curves(ax), "One short run of each, scored on five goals from each of four bands.")

# %% [markdown]
# Edit any part above and run the cells again. Only that method trains anew, since a run is known by
# the code that computes it.

# %%
notebook.conclude(f"Four methods of about ten lines each meet MAML on a table. {result.verdict}")

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** Which values of `tail` turn CVaR into MAML, and into training on the single worst
# task of each batch? Check with four tasks.
#
# <details><summary>Solution</summary>
#
# `tail = 1` weighs all the tasks alike, which is MAML. Any `tail` up to $1/M$ keeps only the worst.
# That is noisier than TR-MAML, whose weights remember earlier batches.
#
# ```python
# from types import SimpleNamespace
#
# batch = SimpleNamespace(losses=torch.tensor([1.0, 4.0, 2.0, 3.0]))
# assert worst_share(batch, SimpleNamespace(tail=1)).tolist() == [0.25] * 4
# assert worst_share(batch, SimpleNamespace(tail=0.25)).tolist() == [0, 1, 0, 0]
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** CVaR counts a task fully or not at all. Write a smooth method whose weights are
# proportional to $e^{t \ell}$, where $\ell$ is a task's loss and $t$ is a setting. What does it
# become at $t = 0$, and for a large $t$?
#
# <details><summary>Solution</summary>
#
# The weights are a softmax of the losses. At $t = 0$ the method is MAML, and for a large $t$ it
# trains on the worst task alone. Add `tilted` to `methods` above to race it.
#
# ```python
# from types import SimpleNamespace
#
#
# def by_softmax(batch: Batch, settings: Settings) -> torch.Tensor:
#     return (settings.tilt * batch.losses).softmax(0)
#
#
# tilted = nbsrc.Method("Tilted", weigh=by_softmax, tilt=1.0)
# batch = SimpleNamespace(losses=torch.tensor([1.0, 4.0, 2.0, 3.0]))
# assert by_softmax(batch, SimpleNamespace(tilt=0)).tolist() == [0.25] * 4
# assert by_softmax(batch, SimpleNamespace(tilt=20))[1] > 0.999
# ```
#
# </details>
