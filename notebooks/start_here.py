# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Start here
#
# You have a family of related tasks: robots with different goals, patients, alphabets. You want one
# starting point that adapts quickly to any of them. *MAML*, or model-agnostic meta-learning, trains
# a network for just that. Two papers of NeurIPS 2020 ask the two questions that come first.
#
# 1. **Is MAML worth it at my budget, or is it better to train on all the tasks together?** Gao and
#    Sener ask this. The *budget* is the amount of data that training may use.
# 2. **What happens to my worst task?** Collins, Mokhtari and Shakkottai ask this.
#
# **What this assumes.** You know that a neural network is trained by gradient steps. You need not
# have read either paper, or know any reinforcement learning.
#
# This tour answers each question with one picture. It takes five minutes to read, and about 30 s to
# run on two cores of an AMD EPYC.

# %% tags=["parameters"]
preset = "quick"
seed = 1
out = "runs"  # where runs are kept

# %%
import gymnasium
import numpy as np
import pandas as pd
from matplotlib.ticker import EngFormatter

import nbsrc
from nbsrc import notebook
from nbsrc.notebook import SKY, animate, limbs, line, name_curves, panels, shipped, show

given = notebook.start(
    {"smoke": {"steps": 10}, "quick": {"steps": 120}}, preset=preset, seed=seed, out=out
)
how = {"preset": given.preset, "seed": given.seed, "out": given.out}

# %% [markdown]
# ## What adapting looks like
#
# This cheetah was trained with MAML to run at a goal speed that it is never told. It tries a task a
# few times, takes **one** gradient step on the rewards that it got, and tries again. That step is
# called an *update*, and the network that chooses the robot's moves is called its *policy*.

# %%
cheetah = nbsrc.load(shipped("reports") / "results" / "cheetah")


def run_at(goal: float, updates: int) -> np.ndarray:
    """The robot's pose at each step, after adapting to a goal speed."""
    policy, rng = cheetah.adapt(goal, updates), np.random.default_rng(given.seed)
    env = gymnasium.make("nbsrc.envs:HalfCheetahRandVel-v0", task=goal).unwrapped
    (observation, _), poses = env.reset(seed=given.seed), []
    for _ in range(given.steps):
        observation, *_ = env.step(policy.act(observation, rng))
        poses.append(limbs(env.model, env.data))
    return np.array(poses)


# %% tags=["robots"]
lanes = {}
for title, goal, updates in [
    ("Before adapting", 0.0, 0),
    ("Adapted to 0.2 m/s", 0.2, 1),
    ("Adapted to 2 m/s", 2.0, 1),
]:
    poses = run_at(goal, updates)
    speed = (poses[-1] - poses[0])[..., 0].mean() / (0.05 * (given.steps - 1))
    lanes[f"{title}: it averages {speed:.1f} m/s"] = poses
animate(
    lanes,
    0.05,
    "One simulated cheetah before adapting, and after one gradient step towards each of two goal "
    "speeds, in real time. It is never told the goal, and learns it from its rewards. A stored "
    f"ProMP run of {cheetah.history['samples'].iloc[-1]:,} steps trained it; ProMP is MAML for "
    "learning from rewards.",
)


# %% [markdown]
# ## 1. Is MAML worth it?
#
# *Joint training* looks for one policy that does well on all tasks at once. MAML looks for one that
# does well after an update on the task at hand. MAML aims at the better target, but its gradient is
# noisier and costs twice the samples.
#
# Take a point that must walk to a hidden goal. Its *return* is the sum of its rewards, which here
# is minus the sum of its distances from the goal, so higher is better. Both methods train for the
# same number of simulator steps, with the same optimiser, proximal policy optimisation (PPO). Gao
# and Sener call joint training *domain randomised search*, so the code knows it as `drs-ppo`. MAML
# with PPO is *proximal meta-policy search*, `promp`.
#
# A jointly trained policy can take an update too. To compare like with like, we score both methods
# before an update and after one. Each gets the step size that serves it best on *validation* goals,
# which are kept apart from the test goals.


# %%
def test_returns(run: nbsrc.Run) -> pd.DataFrame:
    """The mean return by training steps and number of updates, at this run's best step size."""
    validated = {
        size: run.evaluate("validation", alpha=size).query("updates == 1")["score"].mean()
        for size in (0.003, 0.03, 0.1, 0.3, 1.0)
    }
    best = max(validated, key=validated.get)
    steps = run.history.set_index("iteration")["samples"]
    scores = {steps.get(at, 0): run.evaluate(checkpoint=at, alpha=best) for at in run.checkpoints}
    return pd.concat(scores, names=["steps"]).pivot_table("score", "steps", "updates")


joint = test_returns(nbsrc.train("PointNavigation", "drs-ppo", **how))
maml = test_returns(nbsrc.train("PointNavigation", "promp", **how))

# %% tags=["your-run"]
leader = "MAML" if maml[1].iloc[-1] > joint[1].iloc[-1] else "Joint training"
figure, axes = panels(
    ["Before an update", "After one update"], f"{leader} ends ahead after one update", sharey=True
)
for updates, ax in enumerate(axes):
    ax.plot(joint[updates], marker="o", **line("joint"))
    ax.plot(maml[updates], marker="o", **line("maml"))
    ax.set(xlabel="training steps")
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
axes[0].set(ylabel="return on test goals")
name_curves(axes[1])
show(
    figure,
    "A point walks to a hidden goal, and higher is better. Both methods meet the same test goals, "
    "each with its best step size. This is one seed, so a small gap could be luck.",
)

# %% [markdown]
# No single policy can walk to every goal, so this problem leaves much to gain by adapting. MAML
# can only win by that gain, and it pays for it with slower training. Where tasks are more alike and
# learning is slow, that may be a poor bargain: [A.2](tradeoff/A2_meta_rl_results.ipynb) measures
# it on the paper's robots.
#
# ## 2. What happens to the worst task?
#
# MAML minimises an average, and an average can ignore what is rare. Let one goal in 25 lie far
# *behind* the start. *Task-robust* MAML, or TR-MAML, changes two things. It draws each kind of goal
# equally often. It also keeps a weight for each kind, and moves weight to whichever is doing worst.
# To tell the two apart, we also train a MAML that only draws the goals equally often.

# %%
rare = {
    "MAML": nbsrc.train("PointNavigationRare", "promp", **how),
    "MAML, equal draws": nbsrc.train("PointNavigationRare", "promp", sampling="uniform", **how),
    "TR-MAML": nbsrc.train("PointNavigationRare", "tr-promp", **how),
}
after = {name: run.evaluate().query("updates == 1") for name, run in rare.items()}
costs = pd.DataFrame({name: -rows.set_index("task")["score"] for name, rows in after.items()})
worst = costs.max()
figure, [ax] = panels([""], f"The worst goal costs least under {worst.idxmin()}")
costs.plot.bar(ax=ax, color=[line("maml")["color"], SKY, line("tr-maml")["color"]], rot=0)
ax.set(xlabel="where the goal lies", ylabel="cost (minus the return)")
show(figure, "All three are scored after one update, and lower is better. This is one seed.")

# %% [markdown]
# [Task-robust meta-RL](beyond/robust_meta_rl.ipynb) repeats this over several seeds, and shows what
# the common goals pay for it.
#
# ## One class of 90 minutes
#
# This path needs no download. Have everyone install and run these four notebooks once beforehand:
# the first run compiles some code, and finished training runs are kept.
#
# | Minutes | Notebook | What the class does |
# |---|---|---|
# | 0–15 | This page | Predicts each picture before running its cell, then does Exercise 1 |
# | 15–45 | [MAML from scratch](maml_from_scratch.ipynb) | Builds the three methods |
# | 45–60 | [C.4](tradeoff/C4_adaptation.ipynb) | Moves sliders until the winner changes |
# | 60–80 | [J.1](robust/J1_sinusoid.ipynb) | Runs three values of `eta_p`, and sees who pays |
# | 80–90 | This page | Does Exercise 2, and discusses the two questions |
#
# The other exercises of those notebooks make a homework. Every solution is folded below its
# exercise.
#
# ## Where to go next
#
# - **For the algorithms, line by line:** [MAML from scratch](maml_from_scratch.ipynb).
# - **For your own data or environment:** [Your own problem](beyond/your_own_problem.ipynb).
# - **For the trade-off in its simplest form:** the [linear model](tradeoff/C1_linear_model.ipynb),
#   its [estimation error](tradeoff/C3_estimation_error.ipynb), and the [map of where MAML
#   wins](tradeoff/C4_adaptation.ipynb). The [convergence bounds](tradeoff/B_convergence.ipynb)
#   cover the nonconvex case.
# - **For the robots:** the [set-up](tradeoff/A1_meta_rl_setup.ipynb) and the
#   [results](tradeoff/A2_meta_rl_results.ipynb).
# - **For TR-MAML at work:** [sinusoids](robust/J1_sinusoid.ipynb) and
#   [handwriting](robust/J2_few_shot_images.ipynb).
# - **For what it all costs:** [Speed](beyond/speed.ipynb).
# - **For why it converges:** the [assumptions](robust/A_assumptions.ipynb), the [gradient
#   estimates](robust/B_gradient_estimates.ipynb) and their [variance](robust/F_variance.ipynb);
#   then [strong convexity](robust/D_strong_convexity.ipynb) and
#   [smoothness](robust/E_smoothness.ipynb); then the [convex](robust/C_convex_rate.ipynb),
#   [nonconvex](robust/G_nonconvex_rate.ipynb) and [projected](robust/H_projected_rate.ipynb) rates;
#   and last, [generalisation](robust/I_generalization.ipynb).
#
# Four names mean the same in every notebook: `alpha` is the inner learning rate, `M` the tasks in a
# batch, `N` the examples or episodes that a task adapts on, and `eta_p` the rate of the task
# weights.

# %%
notebook.conclude(
    "**Is MAML worth it?** On a toy where a point walks to hidden goals, one adapting step takes "
    f"MAML's score from {maml[0].iloc[-1]:.1f} to **{maml[1].iloc[-1]:.1f}**, and higher is "
    "better. Joint training fits one network to all goals, and such a step takes it from "
    f"{joint[0].iloc[-1]:.1f} to **{joint[1].iloc[-1]:.1f}**. {leader} ends ahead.\n\n"
    f"**And the worst task?** When a hard goal is rare, MAML's worst score is "
    f"**{-worst['MAML']:.1f}**. Drawing all goals equally often makes it "
    f"**{-worst['MAML, equal draws']:.1f}**. Task-robust MAML also gives the worst goal more "
    f"weight, and makes it **{-worst['TR-MAML']:.1f}**."
)

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** Under question 1, the goals are spread evenly over a square of side 2, and an
# attempt lasts 20 steps. What is the highest mean return that a policy can earn without an update?
# Compare your answer with the two panels.
#
# <details><summary>Solution</summary>
#
# It cannot see the goal, so it can do no better than to stand at the square's centre from the first
# step. The mean distance from there is $(\sqrt 2 + \operatorname{arsinh} 1)/3$, and 20 steps make
# the return about $-15.3$. A curve that lies well above that must owe it to the update.
#
# ```python
# goals = np.random.default_rng(0).uniform(-1, 1, (100_000, 2))  # Measured from the centre.
# ceiling = -20 * np.linalg.norm(goals, axis=1).mean()
# assert abs(ceiling + 20 * (np.sqrt(2) + np.arcsinh(1)) / 3) < 0.1
# assert ceiling > -20 * np.linalg.norm(goals - [0.3, 0], axis=1).mean()
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** Under question 2, suppose that MAML could cut the cost of the goal behind by
# 20, at a price of 1 on each of the others. Would it take the bargain? Would TR-MAML?
#
# <details><summary>Solution</summary>
#
# MAML would not. One goal in 25 lies behind, so the mean cost would fall by 0.8 and rise by 0.96.
# TR-MAML minds only the largest cost, so it would, as long as that goal stays the worst.
#
# ```python
# share = rare["MAML"].learner.problem.frequencies()
# change = np.where(costs.index == "behind", -20, 1)
# assert np.isclose(share @ change, 0.96 - 0.8)
# ```
#
# </details>

# %% [markdown]
# **Exercise 3.** Does the stored cheetah gain more from its update when the goal is 1.5 m/s, the
# middle of its training goals, or when it is 0.2 m/s? Use `cheetah.evaluate(tasks=[...])`.
#
# <details><summary>Solution</summary>
#
# Before an update it runs at one speed for all goals, and training has put that speed near the
# middle. So the update has more to repair at 0.2 m/s. At 1.5 m/s it even does harm:
# its size is fixed, so it also moves a policy that was already good.
#
# ```python
# scores = cheetah.evaluate(tasks=[0.2, 1.5]).pivot_table("score", "task", "updates")
# slow, middle = scores[1] - scores[0]
# assert slow > 0 > middle
# ```
#
# </details>
