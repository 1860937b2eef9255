# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A.1 The meta-RL set-up
#
# **What exactly is compared, and is the comparison fair?** Gao & Sener (Appendix A.1) compare two
# ways to train on a family of reinforcement-learning (RL) tasks. Model-agnostic meta-learning, or
# MAML, trains a network to adapt to each task. Joint training fits one network to all of them, and
# the paper calls it *domain randomised search*, DRS. They train four such algorithms on eight
# families of tasks, test them at equal simulator steps, and turn five seeds into a probability that
# one is better. This notebook builds each piece and tries it. [A.2](A2_meta_rl_results.ipynb) uses
# them. The statistics are sound, apart from a misprint that gives the probability the wrong tail.
#
# **What this assumes.** You can read basic PyTorch, and have met policy gradients and Student's
# t-test. [MAML from scratch](../maml_from_scratch.ipynb) builds MAML without the RL.
#
# The default preset takes about a minute on two cores of an AMD EPYC. The paper's $L$, the episodes
# of a task in a batch, is `N` here.

# %% tags=["parameters"]
preset = "quick"
seed = 1
alpha = None  # inner learning rate of the cheetah that we train
M = None  # tasks in a batch
N = None  # episodes of each task
out = "runs"  # where runs are kept
results = None  # a folder with your own meta_rl.csv, to show in place of the stored one

# %%
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor
from torch.distributions import Distribution, Independent, Normal, kl_divergence

import nbsrc
from nbsrc import notebook, parts
from nbsrc.notebook import TABLE_1, claims, compile_seeds, drs_lead, explore, meta_rl, stored, table
from nbsrc.parts import Params, Settings

# %%
given = notebook.start(
    {
        "smoke": {"shown": ["HopperRandParams"], "alpha": 0.1, "searched": ([1e-3, 1e-2], [0.1])},
        "quick": {"shown": list(TABLE_1)[:6], "searched": ([1e-4, 1e-3], [0.01, 0.1])},
        "study": {"shown": list(TABLE_1), "searched": ([1e-4, 1e-3, 1e-2], [0.01, 0.05, 0.1])},
    },
    preset=preset,
    seed=seed,
    alpha=alpha,
    M=M,
    N=N,
    out=out,
    results=results,
)
rng = np.random.default_rng(given.seed)

# %% [markdown]
# ## Eight families of tasks
#
# The agent never sees which task it is in. It can only find out by acting.
#
# | Family | What differs between tasks | Reward for a step |
# |---|---|---|
# | HopperRandParams, Walker2DRandParams | mass, inertia, damping, friction | $1 + v$, while up |
# | HalfCheetahRandVel | a goal speed $g$ from 0 to 3 m/s | $-\lvert v - g\rvert$ |
# | Walker2DRandVel | a goal speed from 0 to 10 m/s | $15 - \lvert v - g\rvert$, while up |
# | ML1-Push, ML1-Reach | where the puck and the goal are | nearness to the goal |
# | ML10, ML45 | the skill itself; test skills are new | the skill's own |
#
# Here $v$ is the forward speed. The robots also pay a small cost for their controls. An *episode*
# is one attempt at a task, of at most `horizon` steps, and its *return* is the sum of its rewards.
# Below, an untrained policy plays each family in the real simulator. A cheetah that stood still
# would average $-200 \times 1.5 = -300$.

# %%
meta_rl.show_families(given.shown, given.seed, rng)

# %% [markdown]
# ## Four algorithms from two choices
#
# All four train a *policy* $\pi_\theta$, a network that turns an observation into a distribution
# over actions. MAML plays each task, takes one *inner step* from $\theta$ towards what worked
# there, and plays the task again. Its *outer step* then moves $\theta$ so that the second try goes
# better. DRS skips the inner step, and improves one policy on the pooled batch.
#
# The outer step is that of proximal policy optimisation (PPO) or of trust region policy
# optimisation (TRPO). Both keep the new policy near the one that gathered the data. The
# Kullback–Leibler divergence (KL) measures how far apart two distributions are.
#
# | Outer step | No inner step | With it |
# |---|---|---|
# | PPO: a few Adam steps, with no reward for moving far | DRS+PPO | ProMP |
# | TRPO: the best step within a KL of $\delta$ | DRS+TRPO | TRPO-MAML |
#
# ProMP is short for proximal meta-policy search. MAML samples two batches an iteration, so DRS gets
# twice the iterations. The rates are the paper's: `lr` is the outer step's, and α the inner step's.

# %%
meta_rl.show_rates()


# %% [markdown]
# ## ProMP and TRPO-MAML, line by line
#
# We now write both in plain PyTorch, and then check them against the built-in methods. The policy
# is a Gaussian. A small network gives its mean, and its standard deviation is learned too.


# %% tags=["algorithm"]
def policy(theta: Params, observations: Tensor) -> Distribution:
    x = torch.tanh(observations @ theta["weight0"] + theta["bias0"])
    x = torch.tanh(x @ theta["weight1"] + theta["bias1"])
    mean = x @ theta["weight2"] + theta["bias2"]
    return Independent(Normal(mean, theta["log_std"].exp()), 1)


# %% [markdown]
# An iteration's batch holds each task's steps from before its inner step, and those from after it.
# Every step has an *advantage* $A$, which says how much better than expected its action turned out.
# It is the discounted sum of the rewards that followed, less a linear baseline that is fitted to
# that task's batch. The batch keeps a few tasks in each padded tensor, so we first take them apart.


# %% tags=["algorithm"]
class Played(NamedTuple):
    observations: Tensor  # [step, observation]
    actions: Tensor  # [step, action]
    A: Tensor  # [step]
    sampler: Distribution  # The policy that drew the actions.


def one_by_one(chunks: list[parts.Steps]) -> list[Played]:
    played = []
    for steps in chunks:
        for i, real in enumerate(steps.counted.bool()):
            seen = steps.observations[i, real]
            sampler = policy({k: w[i] for k, w in steps.params.items()}, seen)
            played.append(Played(seen, steps.actions[i, real], steps.advantages[i, real], sampler))
    return played


def tasks_of(batch: parts.PolicyBatch) -> list[tuple[Played, Played]]:
    before = one_by_one([inner.steps for inner in batch.inner_steps])
    return list(zip(before, one_by_one(batch.scored), strict=True))


# %% [markdown]
# Let $\rho = \pi_\theta / \pi_{\text{sampling}}$ say how much likelier $\theta$ makes an action
# than the policy that drew it. The *surrogate* objective, $\operatorname{mean}(\rho A)$ over a
# task's steps, rises when good actions become likelier. It estimates what $\theta$ would gain,
# without playing again. That estimate holds only while
# $\operatorname{KL}(\pi_{\text{sampling}} \,\|\, \pi_\theta)$ is small.


# %% tags=["algorithm"]
def ratio(theta: Params, played: Played) -> Tensor:
    pi = policy(theta, played.observations)
    return (pi.log_prob(played.actions) - played.sampler.log_prob(played.actions)).exp()


def surrogate(theta: Params, played: Played) -> Tensor:
    return (ratio(theta, played) * played.A).mean()


def kl(theta: Params, played: Played) -> Tensor:
    return kl_divergence(played.sampler, policy(theta, played.observations)).mean()


# %% [markdown]
# The inner step goes up the gradient of an objective $J_i$ on task $i$'s first episodes:
#
# $$\theta_i' = \theta + \alpha \nabla_\theta J_i(\theta).$$
#
# The outer objective is measured on the second episodes, which $\theta_i'$ played. Its gradient has
# to go back through the inner step, second derivatives included, and `create_graph` allows that.


# %% tags=["algorithm"]
def inner_step(theta: Params, J: Tensor, alpha: float) -> Params:
    slopes = torch.autograd.grad(J, list(theta.values()), create_graph=True)
    return {k: theta[k] + alpha * slope for k, slope in zip(theta, slopes, strict=True)}


# %% [markdown]
# ### ProMP
#
# ProMP takes the surrogate as $J_i$. Its outer objective is the mean over tasks of
#
# $$\operatorname{mean} \min\big(\rho' A,\ \operatorname{clip}(\rho', 1 - \epsilon, 1 + \epsilon)\,
# A\big) - \eta \operatorname{KL}(\pi_{\text{sampling}} \,\|\, \pi_\theta).$$
#
# In the first term $\rho'$ is the ratio of $\theta_i'$ on the second episodes. The clip takes away
# any gain from moving it further than $\epsilon$ from 1. The second term is a penalty on the first
# episodes. It keeps $\theta$ near the policy that played them, since the inner step reuses them.


# %% tags=["algorithm"]
def promp_objective(theta: Params, before: Played, after: Played, settings: Settings) -> Tensor:
    adapted = inner_step(theta, surrogate(theta, before), settings.alpha)
    rho, epsilon, eta = ratio(adapted, after), settings.clip, settings.kl_penalty
    clipped = torch.minimum(rho * after.A, rho.clamp(1 - epsilon, 1 + epsilon) * after.A)
    return clipped.mean() - eta * kl(theta, before)


# %% [markdown]
# The outer step is a few Adam steps on the same batch. Each works out every $\theta_i'$ anew. Here
# $\eta$ is fixed, as the authors had it on the cheetah. On the two RandParams families the built-in
# method also halves or doubles it between iterations, to hold that KL near a target.


# %% tags=["algorithm"]
def promp_step(params: Params, batch: parts.PolicyBatch, settings: Settings) -> Params:
    tasks = tasks_of(batch)
    for _ in range(settings.epochs):
        theta = {k: w.detach().requires_grad_() for k, w in params.items()}
        objective = sum(promp_objective(theta, *task, settings) for task in tasks) / len(tasks)
        slopes = dict(zip(theta, torch.autograd.grad(-objective, [*theta.values()]), strict=True))
        params = parts.adam_step(params, slopes, batch.memory["adam"], settings.lr)
    return params


# %% [markdown]
# ### TRPO-MAML
#
# TRPO-MAML takes $J_i = \operatorname{mean}(A \log \pi_\theta)$. At the sampling policy that has
# the surrogate's gradient, but other second derivatives. In place of a clip it sets a hard limit:
#
# $$\max_\theta\ S(\theta) \quad \text{subject to} \quad D(\theta) \le \delta.$$
#
# $S$ is the surrogate and $D$ the KL of $\theta_i'$ on the second episodes, averaged over tasks.


# %% tags=["algorithm"]
def surrogate_and_kl(theta: Params, tasks: list[tuple[Played, Played]], alpha: float) -> Tensor:
    values = []
    for before, after in tasks:
        J = (before.A * policy(theta, before.observations).log_prob(before.actions)).mean()
        adapted = inner_step(theta, J, alpha)
        values.append(torch.stack([surrogate(adapted, after), kl(adapted, after)]))
    return torch.stack(values).mean(0)


# %% [markdown]
# For a small step $s$, $S$ rises by $g^\top s$ and $D$ is $\frac12 s^\top H s$, where $g$ is the
# gradient of $S$ and $H$ is the Hessian of $D$. The best step within the limit is then
#
# $$s = \sqrt{\frac{2\delta}{x^\top H x}}\; x, \qquad x = H^{-1} g.$$
#
# $H$ has a row for every parameter, so we never build it. The *conjugate gradient* method solves
# $Hx = g$ approximately from a few products $Hv$, and each of those is the gradient of
# $v^\top \nabla D$.


# %% tags=["algorithm"]
def full_step(theta: Tensor, S: Tensor, D: Tensor, delta: float) -> Tensor:
    [g] = torch.autograd.grad(S, theta, retain_graph=True)
    [kl_slope] = torch.autograd.grad(D, theta, create_graph=True)

    def hessian_times(v: Tensor) -> Tensor:
        return torch.autograd.grad(kl_slope @ v, theta, retain_graph=True)[0]

    x, Hx = parts.conjugate_gradient(hessian_times, g)
    return x * (2 * delta / (x @ Hx + 1e-8)).sqrt()


# %% [markdown]
# Those two approximations can fail over a whole step. So a *line search* shortens it until $S$
# really rises and $D$ really is within the limit. If no length will do, $\theta$ stays.


# %% tags=["algorithm"]
def line_search(
    theta: Tensor, step: Tensor, measure: Callable[[Tensor], Tensor], delta: float
) -> Tensor:
    start, _ = measure(theta)
    for k in range(15):
        S, D = measure(candidate := theta + 0.8**k * step)
        if start < S and delta >= D:
            return candidate
    return theta


# %% [markdown]
# Both functions see the parameters as one long vector. The outer step flattens them, calls the
# two, and gives the result its shapes back.


# %% tags=["algorithm"]
def trpo_maml_step(params: Params, batch: parts.PolicyBatch, settings: Settings) -> Params:
    tasks, sizes = tasks_of(batch), [w.numel() for w in params.values()]

    def shaped(vector: Tensor) -> Params:
        return {k: w.view_as(params[k]) for k, w in zip(params, vector.split(sizes), strict=True)}

    def measure(vector: Tensor) -> Tensor:
        return surrogate_and_kl(shaped(vector), tasks, settings.alpha)

    theta = torch.cat([w.ravel() for w in params.values()]).requires_grad_()
    step = full_step(theta, *measure(theta), settings.max_kl)
    return shaped(line_search(theta, step, measure, settings.max_kl).detach())


# %% [markdown]
# ### Are these the built-in methods?
#
# `nbsrc.Method` takes an outer step, so ours can train like any other method. With the same seed,
# it meets the same start and the same small batch of cheetahs as the built-in one. After one
# iteration the two should differ by rounding alone, far less than the length of the step.

# %%
tiny = {"iterations": 1, "M": 3, "N": 2, "horizon": 100, "alpha": 0.1, "lr": 1e-3, "max_kl": 0.01}
tiny |= {"preset": "smoke", "seed": given.seed, "out": given.out, "progress": False}
pairs = []
for name, outer in [("promp", promp_step), ("trpo-maml", trpo_maml_step)]:
    written = nbsrc.Method(f"{name} by hand", outer=outer)
    pairs.append([nbsrc.train("HalfCheetahRandVel", method, **tiny) for method in (written, name)])
meta_rl.show_agreement(pairs)

# %% [markdown]
# ## The inner step, where you can see it
#
# The cheetah is never told its goal speed. Before an update it can only run at one speed for all
# goals. After ProMP, one gradient step on its own rewards should move that speed towards the goal.
# This run is short, so its default rates are larger than Table 1's, yet within the paper's search.

# %%
sizes = {"preset": given.preset, "seed": given.seed, "M": given.M, "N": given.N, "out": given.out}
run = nbsrc.train("HalfCheetahRandVel", "promp", alpha=given.alpha, lr=1e-3, **sizes)
trained_alpha = run.settings["alpha"]
before, after = run.evaluate().groupby("updates")["score"].mean()
untrained = run.evaluate(checkpoint=0, updates=0)["score"].mean()
on_cheetah = (
    f"{run.history['samples'].iloc[-1]:,} steps of training with MAML take the cheetah's return on "
    f"new goals from **{untrained:.0f}** to **{before:.0f}**. One update at `alpha` = "
    f"{trained_alpha:g} then makes it **{after:.0f}**."
)
notebook.say(on_cheetah)

# %% [markdown]
# The sliders set the rate and the number of updates with which this cheetah adapts to three goals.

# %%
explore(
    lambda alpha, updates: meta_rl.speeds(run, [0.1, 0.8, 2.0], 16, alpha=alpha, updates=updates),
    meta_rl.speed_chart(),
    "Each curve is the mean of 16 episodes, and its goal is the dashed line of its colour. ProMP "
    f"was trained for one update at alpha = {trained_alpha:g}.",
    start={"alpha": trained_alpha, "updates": 1},
    alpha=[0.01, 0.05, 0.1, 0.2],
    updates=[0, 1, 2, 3],
)

# %% [markdown]
# ## The meta-test
#
# The *meta-test* asks how well a trained policy adapts to new tasks. The paper saves the policy at
# 21 *checkpoints*. At each it draws 1,000 test tasks, and scores each after 0 to 5 updates.
# The supplement describes the update as the inner step. The authors' code takes an Adam step
# instead, and a fresh Adam step moves *every* weight by about the rate, however small its gradient.
# At one rate, the two should behave very differently. The authors' Adam is gentler than the fresh
# one below, since it keeps its running averages from each test task to the next. That is
# `optimizer="carried-adam"`, with which A.2 checks its verdicts.

# %% tags=["your-run"]
tried = [("sgd", trained_alpha), ("adam", trained_alpha), ("adam", trained_alpha / 30)]
meta_rl.show_test_updates(run, tried, updates=5)

# %% [markdown]
# We use the plain step everywhere, since it is the one that MAML was trained for. Notice too that
# more updates need not help: advantages are normalised, so a step stays large when the policy is
# already good.
#
# ## Choosing the rates
#
# Table 1 came from a grid search. Here is the same search in small, on the cheetah. It must be
# scored on training tasks: a winner picked on test tasks would flatter whichever method has more
# rates to try. `sweeps/paper/grid_search.yaml` holds the full one.

# %%
lrs, alphas = given.searched
search = {"problem": "HalfCheetahRandVel", "lr": lrs, **sizes}
search["evaluate"] = {"split": "train", "at": "last"}
blocks = [search | {"method": "promp", "alpha": alphas}, search | {"method": "drs-ppo"}]
meta_rl.show_search(nbsrc.sweep(blocks, workers=1 if given.preset == "smoke" else None))

# %% [markdown]
# ## Does Meta-World learn?
#
# Meta-World is the simulated robot arm of the four ML families. It has changed since 2020.
# We set it back as far as it goes: the first rewards, an observation of only the hand and the
# object, 150 steps, and a hidden goal. Its returns run into the tens of thousands, so we record
# success too. An episode succeeds if any of its steps does.

# %%
if study := stored("meta_rl", ["problem", "method"], given.results):
    meta_rl.show_reach(study)

# %% [markdown] tags=["claim:GS-A1-var"]
# ## From five seeds to one probability
#
# A seed's score $R$ varies for two reasons: training is random, and so are the test tasks. The
# paper adds the two by the law of total variance,
#
# $$\operatorname{Var} R = \operatorname{Var}\, \mathbb{E}[R \mid s] +
# \mathbb{E} \operatorname{Var}[R \mid s].$$
#
# For equal groups this is an identity, so the two parts must add up to the variance of all the
# values pooled. (The authors' code gives each seed the variance of its *mean* over tasks, and so do
# we.)

# %%
values = rng.normal(rng.normal(0, 2, (5, 1)), rng.uniform(1, 3, (5, 1)), (5, 200))
groups = pd.DataFrame({"run": 0, "mean": values.mean(1), "std": values.std(1), "tasks": 1})
total = compile_seeds(groups, ["run"])["std"].item() ** 2
notebook.say(
    f"Five groups of 200 values: {values.mean(1).var():.3f} between and "
    f"{values.var(1).mean():.3f} within make **{total:.3f}**. Pooled, the variance is "
    f"**{values.var():.3f}**."
)

# %% [markdown] tags=["claim:GS-A1-welch", "claim:G1"]
# Welch's test then compares two methods. With $a = \sigma_{\text{drs}}^2/5$ and
# $b = \sigma_{\text{maml}}^2/5$,
#
# $$t = \frac{\mu_{\text{drs}} - \mu_{\text{maml}}}{\sqrt{a + b}}, \qquad
# \nu = \frac{4(a + b)^2}{a^2 + b^2}. \tag{14}$$
#
# A large lead for DRS gives a large $t$, and Student's distribution function $F_\nu(t)$ goes to 1.
# So the confidence that DRS is better is $F_\nu(t)$. The supplement says $1 - F_\nu(t)$, which is
# the p-value. Try a lead of 1 with both $\sigma = 1$, where $t = \sqrt{2.5}$ and $\nu = 8$.

# %%
a, b = rng.normal(0.5, 1, (200, 5)), rng.normal(0, 2, (200, 5))
ours = nbsrc.prob_better(a.mean(1), a.std(1, ddof=1), b.mean(1), b.std(1, ddof=1), seeds=5)
library = stats.ttest_ind(a, b, axis=1, equal_var=False, alternative="less").pvalue
corrected = nbsrc.prob_better(1, 1, 0, 1, seeds=5)
printed = 1 - stats.t.cdf(np.sqrt(2.5), 8)

# %% [markdown]
# For an independent check, draw each true mean from what five seeds leave plausible, and count how
# often DRS's is the larger.

# %%
plausible = stats.t.rvs(4, scale=np.sqrt(0.2), size=(2, 100_000), random_state=rng)
answers = {
    "as printed, 1 − F(t)": printed,
    "corrected, F(t)": corrected,
    "counted over plausible true means": np.mean(1 + plausible[0] > plausible[1]),
}
table(
    pd.DataFrame(answers.items(), columns=["P(DRS is better)", "value"]),
    "DRS leads by one standard deviation, over five seeds. The count has slightly heavier tails "
    "than Welch's approximation.",
    3,
)

# %% [markdown]
# The slip is in the sentence alone: the authors' code uses the right tail, so their figures point
# the right way. That code does divide $\nu$ by five, which pulls every probability towards one
# half.
#
# One more choice matters with five seeds. The authors' variance between seeds divides by $n$, which
# makes it a fifth too small on average. They then add the test tasks' variance, although it is
# already part of how the seeds' scores scatter. With 1,000 tasks that adds little, so their formula
# is too sure of itself. We use the sample variance, which divides by $n - 1$, as SciPy's Welch test
# does. To compare the two, give both methods the same true return: a confidence above 95% should
# then come up in 5% of studies.

# %%
studies = pd.MultiIndex.from_product(
    [range(2000), ["drs-ppo", "promp"], range(5)], names=["problem", "method", "seed"]
).to_frame(index=False)
studies = studies.assign(mean=rng.normal(size=len(studies)), std=1, tasks=1000)
leads = drs_lead(studies.assign(samples=1, updates=1), "drs-ppo", "promp")
alarms = (leads[["confidence", "paper_confidence"]] > 0.95).mean()
notebook.say(
    f"In {len(leads):,} such studies it comes up in **{alarms['confidence']:.1%}** with the sample "
    f"variance, and in **{alarms['paper_confidence']:.1%}** with the paper's formula. A.2 shows "
    "both, and decides by the first."
)

# %% [markdown]
# ## Departures from the paper and its code
#
# - **The test-time update** is the plain inner step, as the supplement says. The code uses Adam,
#   and carries its moments from task to task.
# - **A batch's score** is the mean over each simulator's first episode. The code takes the first
#   $L$ episodes to finish, which favours early falls.
# - **Checkpoints** come after 0, 50, …, 1,000 updates, so that both methods have had equal steps.
#   The code's come one update later.
# - **Meta-World runs** take the code's 10,000 and 20,000 iterations. Our text of the supplement
#   says 1,000 and 2,000.
# - **TRPO's Hessian product** is exact, where the code takes finite differences. The floor on the
#   policy's noise holds after the inner step too.
# - **Welch's $\nu$** is that of (14), not a fifth of it, and the variance is the sample variance.
# - **The physics** is MuJoCo 3, whose capsules weigh a little more than those of 1.31 and 1.50. We
#   refresh its derived constants after randomising a robot, and the code does not.
# - **Meta-World's scenes** are today's, and a task's goal is fixed. The version of 2020 may have
#   redrawn it at each reset.
#
# So compare orderings with the paper, not returns.
#
# ## Verdicts

# %%
on_statistics = (
    "The paper's way to combine seeds, and its test of which method is better, match independent "
    "computations. The probability that joint training is better has a misprint, which takes the "
    f"wrong tail: it gives **{printed:.3f}** where it should give **{corrected:.3f}**. The "
    "authors' code has it the right way round."
)
notebook.conclude(
    f"**Your run.** {on_cheetah}\n\n{on_statistics}" if given.own_run else on_statistics,
    claims.claim(
        "GS-A1-var",
        "The total variance is the variance within seeds plus the variance between them.",
        claims.equal("against the pooled variance", total, values.var(), 1e-10),
    ),
    claims.claim(
        "GS-A1-welch",
        "Equation (14) gives Welch's $t$ and its degrees of freedom.",
        claims.equal("against scipy's Welch test", ours, library, 1e-10),
    ),
    claims.claim(
        "G1",
        r"The probability that joint training (DRS) is better is $1 - F_\nu(t)$.",
        claims.between("with DRS ahead", printed, low=0.5),
        section="A.1",
        note=r"It is $F_\nu(t)$. The authors' code has the right tail, so the figures stand.",
    ),
)

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** What are the ratio $\rho$, the surrogate and the KL when $\theta$ is the policy
# that drew the actions? If the advantages have mean 0, why can a gradient step still gain
# something?
#
# <details><summary>Solution</summary>
#
# The ratio is 1, the surrogate is the mean advantage, and the KL is 0. The surrogate's value is
# then 0, but its gradient is not: that is the policy gradient.
#
# ```python
# theta = {k: w.clone().requires_grad_() for k, w in run.parameters.items()}
# seen = torch.ones(2, run.learner.problem.observation_size)
# sampler = policy(run.parameters, seen)
# played = Played(seen, sampler.mean + torch.tensor([[1.0], [0]]), torch.tensor([1, -1]), sampler)
# assert surrogate(theta, played) == 0 and kl(theta, played) == 0
# assert torch.autograd.grad(surrogate(theta, played), theta["bias2"])[0].min() > 0
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** Let $S = \theta_1 + \theta_2$ and $D = \frac12(\theta_1^2 + 4\theta_2^2)$,
# starting from 0. Which step does TRPO take for $\delta = 0.1$? Compare its direction with the
# gradient's.
#
# <details><summary>Solution</summary>
#
# Here $H^{-1} g = (1, 1/4)$, and scaling it until $D = \delta$ gives $(0.4, 0.1)$. The gradient
# treats both entries alike, while TRPO moves less where the policy is more sensitive.
#
# ```python
# theta = torch.zeros(2, requires_grad=True)
# step = full_step(theta, theta.sum(), (theta[0] ** 2 + 4 * theta[1] ** 2) / 2, delta=0.1)
# assert torch.allclose(step, torch.tensor([0.4, 0.1]), atol=1e-4)
# ```
#
# </details>

# %% [markdown]
# **Exercise 3.** One method leads by one standard deviation over seeds. Five seeds leave the
# confidence below 95%. How many seeds of each method does it take?
#
# <details><summary>Solution</summary>
#
# With $n$ seeds, $t = \sqrt{n/2}$ and $\nu = 2n - 2$. Six seeds give $t = 1.73$ against a critical
# value of 1.81, and seven give 1.87 against 1.78. So it takes seven.
#
# ```python
# assert nbsrc.prob_better(1, 1, 0, 1, seeds=6) < 0.95 < nbsrc.prob_better(1, 1, 0, 1, seeds=7)
# ```
#
# </details>
