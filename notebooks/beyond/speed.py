# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Speed
#
# **How much quicker than MuJoCo is it, and would another library be quicker still?** Compute
# decides how much of these papers anyone can check. So we race `nbsrc` against MuJoCo, the physics
# simulator that the robots are defined in, with no policy and no learning. We also race it against
# the libraries that you might use instead.
#
# **What this assumes.** You have read [Start here](../start_here.ipynb). The tables name four
# algorithms, which [A.1](../tradeoff/A1_meta_rl_setup.ipynb) builds: ProMP and TRPO-MAML train a
# robot to adapt to each task, and DRS+PPO and DRS+TRPO train one policy for all tasks. A *kernel*
# is a routine that we compile to machine code.
#
# The default preset takes about 15 seconds on two cores of an AMD EPYC. It times one short race,
# and shows the stored results of the full benchmark.

# %% tags=["parameters"]
preset = "quick"
out = "runs"  # where runs are kept
results = None  # a folder with your own speed-*.csv, to show in place of the stored ones

# %%
import time

import pandas as pd

import nbsrc
from nbsrc import notebook
from nbsrc.notebook import read_table, show, speed, stored_files, table

given = notebook.start(preset=preset, out=out, results=results)

# %% [markdown]
# ## One race on this machine
#
# The four robots move in a plane. Our kernel solves MuJoCo's own equations for that case, on 8 or
# 16 robots with each instruction. So the same policy, scored on the same tasks with the same noise,
# should earn nearly the same on both, and take far less time on ours.

# %% tags=["your-run"]
run = nbsrc.train("HopperRandParams", "promp", preset=given.preset, iterations=2, out=given.out)
rows = []
for physics in ("planar", "mujoco"):
    run.evaluate(tasks=1, physics=physics)  # Loads whatever is loaded once.
    began = time.perf_counter()
    scores = run.evaluate(physics=physics, workers=1, progress=False).query("updates == 1")
    rows.append((physics, scores["score"].mean(), time.perf_counter() - began))
live = pd.DataFrame(rows, columns=["physics", "return after one update", "seconds"])
table(live, f"A hopping robot, scored on {len(scores)} test tasks on one core.", 5)

# %% [markdown]
# ## The full benchmark
#
# A race gives both sides the same work on the same cores, one right after the other, so that a
# noisy machine slows both. Its result is the ratio *theirs ÷ ours*, in which more is better. We
# repeat it, and report the median ratio and the range.
#
# `mujoco.rollout` is MuJoCo at its best. It replays the controls that our sampler used, with no
# policy and no learning, and takes each episode in one call. The *plain path* is our own code on
# MuJoCo and PyTorch's autograd, with no kernel.
#
# The targets were set before the tuning, on a processor with AVX-512. One with AVX2 alone does half
# as much arithmetic in an instruction.

# %%
rounds = pd.concat(map(read_table, stored_files("speed", given.results)), ignore_index=True)
races = speed.medians(rounds)
table(
    races,
    f"Medians of {rounds['round'].nunique()} rounds on {' and '.join(rounds['hardware'].unique())}"
    ". A robot's rows are one iteration at the paper's batch size, on one core unless they say "
    "otherwise. To remake it, in a clone: `python -m benchmarks --out reports/results`.",
    3,
)

# %% [markdown]
# Here is where an iteration's time goes. The network's kernels are float32 matrix products, close
# to the processor's limit. The rest is the objectives, in torch, and the baselines.

# %%
if "network" in rounds and rounds["network"].notna().any():
    show(speed.shares_figure(rounds), "Sampling holds the physics and the policy's actions.")

# %%
ours, theirs = live["seconds"]
on_live = (
    f"Scoring the hopper took **{ours:.2g} s** on our physics and **{theirs:.2g} s** on MuJoCo."
)
on_benchmark = (
    f"`nbsrc` reaches **{(races['reached'] == 'yes').sum()} of {len(races)}** of its targets for "
    f"time and memory. {speed.misses(races)}"
)
notebook.conclude(notebook.live_or_stored(given, on_live, on_benchmark))

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** Suppose that the machine was three times as slow during the first round of every
# race. What would that do to the reported ratios? What if it had slowed only our side, in every
# round?
#
# <details><summary>Solution</summary>
#
# Nothing, in the first case: both sides of a round run back to back, so the slowdown cancels. In
# the second case every ratio would fall to a third. That is why we never time the two sides apart.
#
# ```python
# slow = 1 + 2 * (rounds["round"] == rounds["round"].min())
# both = rounds.assign(ours=rounds["ours"] * slow, theirs=rounds["theirs"] * slow)
# one_side = rounds.assign(ours=3 * rounds["ours"])
# assert (speed.medians(both)["ratio"] / races["ratio"]).round(9).eq(1).all()
# assert (races["ratio"] / speed.medians(one_side)["ratio"]).round(9).eq(3).all()
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** Someone offers a physics engine that takes no time at all. From the figure, which
# would gain more on the cheetah: DRS+TRPO or TRPO-MAML? By what factor, at most?
#
# <details><summary>Solution</summary>
#
# If sampling is a share $s$ of the time, free sampling gives a speed-up of $1/(1 - s)$. This is
# Amdahl's law. TRPO-MAML spends more of its time on learning, so it gains less.
#
# ```python
# timed = rounds.dropna(subset="network").groupby("work")[["sampling", "ours"]].median()
# gain = 1 / (1 - timed["sampling"] / timed["ours"])
# assert gain["DRS+TRPO, HalfCheetahRandVel"] > gain["TRPO-MAML, HalfCheetahRandVel"] > 1
# ```
#
# </details>
