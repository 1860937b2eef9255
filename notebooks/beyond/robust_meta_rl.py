# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Task-robust meta-RL
#
# **Can task weights protect the worst task in reinforcement learning (RL) too?** Neither paper
# tries it. Gao and Sener vary whether a method adapts to each task. Collins et al. vary whether it
# minds the average task or the worst one. The two choices are independent, so we run all four
# combinations, on a toy and on a simulated cheetah.
#
# | | Minds the average | Minds the worst (task-robust, TR) |
# |---|---|---|
# | Joint training: one policy for all tasks | DRS+PPO | TR-DRS+PPO |
# | MAML: a policy that adapts in one gradient step | ProMP | TR-ProMP |
#
# DRS, for domain randomised search, is Gao and Sener's name for joint training. ProMP, for proximal
# meta-policy search, is a form of model-agnostic meta-learning (MAML). All four train with proximal
# policy optimisation (PPO).
#
# **What this assumes.** You know TR-MAML's task weights from [J.1](../robust/J1_sinusoid.ipynb),
# and returns and advantages from [A.1](../tradeoff/A1_meta_rl_setup.ipynb).
#
# The default preset takes about a minute on two cores of an AMD EPYC.

# %% tags=["parameters"]
preset = "quick"
seed = 1  # the first seed
seeds = None  # runs of each method
alpha = None  # inner learning rate
M = None  # tasks in a batch
N = None  # episodes of each task
eta_p = None  # task-weight learning rate
out = "runs"  # where runs are kept
results = None  # a folder with your own robust_meta_rl.csv, to show in place of the stored one

# %%
import pandas as pd

import nbsrc
from nbsrc import notebook
from nbsrc.notebook import Report, experiment, meta_rl, method_name, stored

given = notebook.start(
    {
        "smoke": {"seeds": 1, "workers": 1},
        "quick": {"seeds": 3, "workers": None},
        "study": {"seeds": 10},
    },
    preset=preset,
    seed=seed,
    seeds=seeds,
    alpha=alpha,
    M=M,
    N=N,
    eta_p=eta_p,
    out=out,
    results=results,
)
how = {"preset": given.preset, "seed": given.seed, "out": given.out, "M": given.M, "N": given.N}

# %% [markdown]
# ## From losses to returns
#
# Sort the tasks into $n$ groups and keep a weight $p_i$ for each. As in TR-MAML, a batch draws its
# $M$ tasks from uniformly chosen groups, and task $k$ counts $n\, p_{i_k}$ times in the policy's
# objective. The weights then move towards the groups with the lowest return $R_k$:
#
# $$p \leftarrow \Pi_\Delta \left(p + \eta_p \frac{n}{M} \sum_k \frac{\bar R - R_k}{s}\,
# e_{i_k}\right).$$
#
# Here $e_i$ has a 1 in place $i$ and zeros elsewhere, and the projection $\Pi_\Delta$ returns the
# nearest weights that are not negative and sum to 1.
#
# The weights have to follow the *return*, the sum of an episode's rewards. Advantages would not do:
# they are normalised within each task, so every task would look equally good.
#
# The scale $s$ is the widest spread of returns that a batch has shown so far. It is the same for
# all tasks, and frees `eta_p` from the rewards' unit. Subtracting the batch's mean $\bar R$ only
# removes noise: on average it shifts every group alike, and the projection undoes that. A short
# preset holds a larger `eta_p`, so that the weights can travel.
#
# A robust method changes two things at once: it draws the rare groups more often, and it weights
# them. So each plain method also runs as its *uniform twin*, which draws all groups equally often
# and does not weight them.
#
# ## A point with rare hard goals
#
# Three groups of goals lie a short way ahead. One goal in 25 lies far behind. A policy that is
# trained not to adapt has to choose a direction, so robustness should cost it dearly. One that is
# trained to adapt might serve both. To be fair to the first, every run is fine-tuned at test time
# with one update, at the rate that gave it the best mean on validation goals.

# %%
methods = ["drs-ppo", "tr-drs-ppo", "promp", "tr-promp"]
result = nbsrc.compare(
    "PointNavigationRare",
    methods,
    given.seeds,
    alpha=given.alpha,
    eta_p=given.eta_p,
    lr=3e-3,
    updates=1,
    stop_early=False,
    workers=given.workers,
    **how,
)
meta_rl.show_summary(result.summary)

# %% [markdown]
# Plotting the worst group against the mean shows how each method trades one for the other.

# %% tags=["your-run"]
point = result.scores.query("samples == samples.max()")
meta_rl.show_frontier(point, f"The point, after {point['samples'].max():,} steps of training.")

# %%
notebook.say(meta_rl.effects(point))


# %% [markdown]
# ## The price of robustness
#
# At `eta_p = 0` the weights never move, and we have the uniform twins. As it grows, the worst group
# takes over the objective.


# %%
def frontier(progress: bool | Report, eta_p: float) -> pd.DataFrame:
    points, bars = [], iter(notebook.stages(progress, 9, 1, 9, 1))  # Train, then score, twice.
    for method, rate in [("tr-drs-ppo", None), ("tr-promp", given.alpha)]:
        run = nbsrc.train(
            "PointNavigationRare", method, eta_p=eta_p, alpha=rate, progress=next(bars), **how
        )
        scores = run.evaluate(progress=next(bars)).query("updates == 1")["score"]
        points.append(
            (method_name(method), run.learner.problem.frequencies() @ scores, scores.min())
        )
    return pd.DataFrame(points, columns=["method", "mean", "worst"])


# %%
used = notebook.resolve("PointNavigationRare", "tr-promp", given.preset, eta_p=given.eta_p).settings
experiment(
    frontier,
    meta_rl.frontier_chart(),
    "One seed, after one update at the rate that each method trained with. Up and to the right is "
    "better.",
    live={"eta_p": [0.0, 0.002, 0.01, 0.05, 0.2, 1.0]},
    stored={"eta_p": [0.0, 0.01, 0.05, 0.5]},
    start={"eta_p": used.eta_p},
)

# %% [markdown]
# ## A cheetah with rare high speeds
#
# Three groups of goal speeds lie below 0.75 m/s. One goal in 25 lies between 2 and 2.25 m/s, and to
# reach it the cheetah must first learn to run. The worst group is picked and scored on the same
# episodes here; with four groups this far apart, that costs little. These runs are stored, so the
# parameters above do not change them.

# %%
cheetah = ""
if study := stored("robust_meta_rl", ["method", "sampling"], given.results):
    groups = meta_rl.last_rows_by_group(study.rows)
    scores = meta_rl.mean_and_worst(groups)
    size = f"{groups['samples'].max():,} steps a run and {groups['seed'].nunique()} seeds."
    meta_rl.show_frontier(scores, f"{size} {study.origin}")
    meta_rl.show_groups(groups)
    cheetah = f"On the cheetah, one goal speed in 25 is high. {meta_rl.effects(scores)}"

# %% [markdown]
# A policy that cannot adapt has one speed for all goals. Its best worst case is halfway between the
# slowest goal and the fastest, which serves nobody well. A policy that adapts can keep the common
# goals and still learn the rare one. So we expect robustness to be far cheaper with MAML than
# without. In the sentences below, brackets hold 95% intervals over paired seeds. Where one holds 0,
# these seeds cannot tell the weights from uniform sampling.

# %%
toy = f"On a toy, one goal in 25 lies far from the others. {meta_rl.effects(point)}"
notebook.conclude(notebook.live_or_stored(given, toy, cheetah))

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** Four groups have equal weights and returns of −5, −6, −7 and −30. A batch holds
# one task of each. Take one step of the weights with $\eta_p / s = 0.01$. Then repeat it without
# subtracting the mean.
#
# <details><summary>Solution</summary>
#
# The mean is −12, so the weights change by −0.07, −0.06, −0.05 and +0.18. Without the mean, every
# entry gains another 0.12, which the projection takes off again.
#
# ```python
# returns = pd.Series([-5.0, -6.0, -7.0, -30.0]).to_numpy()
# for baseline in (returns.mean(), 0):
#     p = nbsrc.project_simplex(0.25 + 0.01 * (baseline - returns))
#     assert abs(p - [0.18, 0.19, 0.20, 0.43]).max() < 1e-9
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** A cheetah that cannot adapt meets a goal of 0.5 m/s 24 times in 25, and otherwise
# one of 2 m/s. It loses its distance from the goal speed. Which speed is best on average, and which
# in the worst case? What does the second cost on average?
#
# <details><summary>Solution</summary>
#
# On average it is best to run at 0.5 m/s and give up on the rare goal, for a mean loss of 0.06. The
# worst case is least at 1.25 m/s, where both goals lose 0.75. So robustness makes the mean loss
# 12.5 times as large. A cheetah that adapts does not have to choose.
#
# ```python
# speeds = pd.Series({k / 100: k / 100 for k in range(301)})
# losses = pd.DataFrame({"common": abs(speeds - 0.5), "rare": abs(speeds - 2)})
# mean_loss, worst_loss = losses @ [0.96, 0.04], losses.max(axis=1)
# assert (mean_loss.idxmin(), worst_loss.idxmin()) == (0.5, 1.25)
# assert round(mean_loss[1.25] / mean_loss[0.5], 6) == 12.5
# ```
#
# </details>
