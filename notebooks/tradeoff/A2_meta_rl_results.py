# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A.2 Meta-RL results
#
# **At equal simulator steps, does MAML beat joint training?** MAML, or model-agnostic
# meta-learning, trains a robot to adapt to each task in one gradient step. Joint training fits one
# policy to all the tasks, and Gao & Sener call it *domain randomised search*, DRS. They find
# (Appendix A.2, Figures 4 and 5) that DRS is ahead throughout where the physics varies. Where only
# the reward varies, DRS leads early and MAML may catch up. Their *budget* is 320 million simulator
# steps or more for each run. Shorter runs, such as this page's live ones, show how the race starts
# and cannot say how it ends. We also ask how much hangs on $\alpha$, the size of MAML's adapting
# step.
#
# **What this assumes.** You have read [Start here](../start_here.ipynb), and know what a confidence
# interval is. [A.1](A1_meta_rl_setup.ipynb) explains the algorithms and the statistics in full, and
# lists every departure from the paper.
#
# The default preset takes about two minutes on two cores of an AMD EPYC. The paper's $L$ is `N`
# here.

# %% tags=["parameters"]
preset = "quick"
environment = "HalfCheetahRandVel"  # any of the paper's eight, or PointNavigation
seed = 1  # the first seed
seeds = None  # runs of each method
alpha = None  # inner learning rate, and every method's rate at test time
M = None  # tasks in a batch
N = None  # episodes of each task
iterations = None  # MAML's; DRS gets twice as many
out = "runs"  # where runs are kept
results = None  # a folder with your own meta_rl.csv or crossover.csv, in place of ours

# %%
import pandas as pd

import nbsrc
from nbsrc import notebook
from nbsrc.notebook import CLOSES, NOISY, SIMILAR, THROUGHOUT, Report, meta_rl, stored, usable

given = notebook.start(
    {"smoke": {"seeds": 2, "workers": 1}, "quick": {"workers": None}, "study": {"seeds": 5}},
    preset=preset,
    environment=environment,
    seed=seed,
    seeds=seeds,
    alpha=alpha,
    M=M,
    N=N,
    iterations=iterations,
    out=out,
    results=results,
)

# %% [markdown]
# ## The trade-off on the cheetah
#
# The goal speed is hidden, so the best that DRS can do is to run at the middle of the goals. MAML
# can do better, but only if its one update carries real information. With a tiny `alpha` it is DRS
# at half the pace. With few episodes `N` the update is mostly noise. And with few tasks `M`, so is
# the outer step of both.
#
# The *outer step* improves the policy that all tasks start from. It is that of proximal policy
# optimisation (PPO) or of trust region policy optimisation (TRPO). With PPO, MAML is called ProMP,
# for proximal meta-policy search, and with TRPO it is TRPO-MAML. At the rates in the paper's Table
# 1 they need millions of steps to begin adapting on the cheetah. A short run takes these rates,
# which are larger but also among those that the paper tried.

# %%
LARGER_RATES = {"promp": {"lr": 1e-3, "alpha": 0.1}, "trpo-maml": {"max_kl": 0.01, "alpha": 0.1}}
SHORT = "smoke" if given.preset == "smoke" else "quick"


def race(progress: bool | Report, alpha: float, M: int, N: int) -> pd.DataFrame:
    how = {"preset": SHORT, "M": M, "N": N, "seed": given.seed, "out": given.out}
    bars = iter(notebook.stages(progress, 3, 1, 3, 1))  # Each method trains, and is then scored.
    curves = []
    for method, rates in [("drs-ppo", {}), ("promp", LARGER_RATES["promp"] | {"alpha": alpha})]:
        run = nbsrc.train("HalfCheetahRandVel", method, progress=next(bars), **how, **rates)
        curves.append(meta_rl.learning_curve(run, next(bars)))
    return pd.concat(curves, ignore_index=True)


# %%
first = notebook.resolve("HalfCheetahRandVel", "promp", SHORT, M=given.M, N=given.N).settings
first_alpha = LARGER_RATES["promp"]["alpha"] if given.alpha is None else given.alpha
notebook.experiment(
    race,
    meta_rl.race_chart(),
    "One seed on the cheetah, with every point scored on the same test goals. To answer quickly, "
    f"ProMP always takes {first.iterations} iterations here, so a larger batch makes a longer run. "
    "`alpha` does not change DRS+PPO, which takes its update at its training rate.",
    live={"alpha": [0.003, 0.01, 0.03, 0.1, 0.3], "M": [1, 3, 10, 20, 40], "N": [1, 2, 5, 10, 20]},
    stored={"alpha": [0.01, 0.1], "M": [3, 10], "N": [2, 5]},
    start={"alpha": first_alpha, "M": first.M, "N": first.N},
)

# %% [markdown]
# ## A live run of all four algorithms
#
# Unless you set `alpha`, they train at Table 1's rates, and a short run on the cheetah gives MAML
# the larger ones. Each *checkpoint*, a copy of the policy saved during training, then meets fresh
# tasks. It is scored after 0 to 5 updates.

# %%
short = given.environment == "HalfCheetahRandVel" and given.preset in ("smoke", "quick")
common = {"problem": given.environment, "preset": given.preset, "evaluate": {"updates": 5}}
common |= {"M": given.M, "N": given.N, "seed": range(given.seed, given.seed + given.seeds)}
blocks = []
for drs, maml in meta_rl.PAIRS.values():
    blocks.append(common | {"method": drs, "iterations": given.iterations and 2 * given.iterations})
    rates = LARGER_RATES[maml] if short else {}
    blocks.append(common | {"method": maml, "iterations": given.iterations} | rates)
if given.alpha is not None:
    blocks = [block | {"alpha": given.alpha} for block in blocks]
live = usable(nbsrc.sweep(blocks, out=given.out, workers=given.workers), ["problem", "method"])
if live.rows.empty:
    raise notebook.BadInput(f"There is nothing to compare. {live.origin}")

# %% [markdown]
# Each *pair* is DRS and MAML with the same outer step. The curves show their returns after one
# update. The maps show how sure the seeds make us that DRS is the better of the two.

# %% tags=["your-run"]
meta_rl.show_curves(
    live.rows,
    ["ppo", "trpo"],
    "The live run, drawn as the paper's Figures 4 and 5. DRS is joint training, and ProMP and "
    "TRPO-MAML are two forms of MAML.",
)

# %%
notebook.say(f"{meta_rl.describe(live.rows)} {live.origin}")
meta_rl.show_maps(live.rows)

# %% [markdown]
# In the same steps DRS takes twice as many outer steps, and each of them is a plain policy
# gradient. MAML spends half of its samples on an inner step that is worth little until the policy
# is good. That is the paper's *optimisation* cost, which adapting has to earn back.
#
# ## Figures 4 and 5 from the stored study
#
# These runs are stored, so the parameters above do not change them.
#
# As in the authors' code, each method has its own rate at test time: $\alpha$ for MAML, the
# training rate for DRS+PPO, and zero for DRS+TRPO. So the updates can part a pair even at step 0,
# where both hold the same untrained policy.

# %%
study, full = meta_rl.stored_studies(given.results)
if study:
    notebook.say(meta_rl.describe_study(study))
    for rows in meta_rl.by_length(study.rows):  # Runs of the paper's length first, then short ones.
        notebook.say(meta_rl.describe(rows))
        meta_rl.show_curves(rows, ["ppo"], "The paper's Figure 4: DRS+PPO against ProMP.")
        meta_rl.show_curves(rows, ["trpo"], "The paper's Figure 5: DRS+TRPO against TRPO-MAML.")
        meta_rl.show_maps(rows)
else:
    notebook.say("No study is stored. The files `sweeps/study/meta_rl-*.yaml` make one.")

# %% [markdown]
# ## Is varied physics harder to meta-learn?
#
# The paper ends A.2 with a suggestion: a starting policy that adapts well is harder to learn when
# the tasks differ in their physics than when they differ in their goal. If so, MAML's update should
# add little where the physics varies, and MAML should not end ahead of DRS there.
#
# The same pattern could have another cause. A robot feels its own mass and friction as it moves, so
# one policy may suit all bodies and leave an update little to add. It can never feel a hidden goal.
# These runs cannot tell "harder to learn" from "less to gain", so we give no verdict.

# %%
VARIES = dict.fromkeys(["HopperRandParams", "Walker2DRandParams"], "physics")
VARIES |= dict.fromkeys(["HalfCheetahRandVel", "Walker2DRandVel", "ML1-Push", "ML1-Reach"], "goal")
if study:
    notebook.say(meta_rl.show_what_varies(study.rows, VARIES))

# %% [markdown]
# ## The runs at the paper's whole budget
#
# These are all the long runs that have finished. Once both methods of a pair have five seeds, their
# runs take the short ones' place above, and the verdicts below are theirs. Until then they settle
# nothing. A run that diverges is named here, and its pair stays undecided: another seed in its
# place would flatter its method.

# %%
if full:
    meta_rl.show_full_runs(full)
else:
    notebook.say("None has finished.")


# %% [markdown]
# ## How much hangs on α
#
# The other side of the trade-off is *modelling*: one policy cannot run at every speed. If a cheetah
# ignores its goal $g \sim U(0, 3)$, its best speed is the median, and over 200 steps it loses
#
# $$200 \cdot \mathbb{E} \lvert g - 1.5 \rvert = 150.$$
#
# No such policy can average more than −150 over many goals. A few goals can lie closer or wider, so
# we work out the same limit for the very goals of the test. A return well above it proves that the
# update adapts.
#
# Table 1 gives ProMP $\alpha = 0.01$ and a rate of $10^{-4}$, the low ends of the paper's grid. We
# train each method at Table 1's rates and at one other setting from that grid. At test time every
# run may use $\alpha = 0.01$ or $0.1$, and validation goals choose.


# %%
def best_without_adapting(goals: pd.Series) -> float:
    """The return of a cheetah that runs at the median of these goals, at no cost."""
    return -200 * (goals - goals.median()).abs().mean()


crossover = stored("crossover", ["method", "lr", "alpha"], given.results)
on_alpha = meta_rl.show_crossover(crossover, best_without_adapting) if crossover else ""

# %% [markdown] tags=["claim:GS-A2-*"]
# ## Verdicts
#
# The supplement states an ordering for some panels, in words. We turn each into a rule, and fixed
# the rules before any full-length run existed. All use DRS's *lead*: its return after one update,
# minus MAML's. A seed that is lucky at one checkpoint tends to be lucky at the next, so checkpoints
# are no independent evidence. We average each seed over each quarter of training, and put Welch's
# 95% interval on the lead in those averages.
#
# | The paper says | It agrees if the intervals show that | It differs if they show that |
# |---|---|---|
# | DRS is ahead throughout | the lead is above 0 in all four quarters | it is below 0 in one |
# | MAML closes in | DRS leads at first, then loses a tenth of its lead | either part is false |
# | The two are similar | the lead is inside the margin in all quarters | it is outside in one |
# | They are too noisy to order | 0 is possible in all quarters | one leads, or they are similar |
#
# Anything else is undecided, and so is "throughout" if a single checkpoint shows MAML ahead. "At
# first" is the first trained checkpoint or the first quarter. The lead that must shrink is the
# largest of those two and the second quarter's, and it is compared with the last quarter's. Where
# one interval of several would be enough for a verdict, each is widened to allow for the extra
# chances.
#
# **The margin** for "similar" is a tenth of what training gains: the two methods' mean return in
# the last quarter, less their untrained return. The paper judges by eye, from plots whose height is
# about that gain, and curves within a tenth of the height look alike. A share of the return itself
# would not do, since a bonus for staying alive raises it without telling methods apart. By the same
# reasoning, a lead that keeps over nine tenths of its size has not visibly shrunk.
#
# A verdict needs five seeds of each method, the paper's training, and its meta-test: 21
# checkpoints, 1,000 test tasks, and a plain step at each method's own rate. Where the last
# checkpoint was scored again on MuJoCo or with the authors' Adam step, we move each seed's last
# quarter by as much as that score moved, and the note says whether the verdict would change.
#
# Our text of the supplement does not name its panels, so we match them to Table 1's order.

# %%
ORDERINGS = {
    "HopperRandParams": {"ppo": THROUGHOUT, "trpo": THROUGHOUT},
    "Walker2DRandParams": {"ppo": THROUGHOUT, "trpo": THROUGHOUT},
    "HalfCheetahRandVel": {"ppo": CLOSES, "trpo": CLOSES},
    "Walker2DRandVel": {"ppo": SIMILAR},
    "ML1-Push": {"ppo": CLOSES, "trpo": SIMILAR},
    "ML1-Reach": {"ppo": CLOSES, "trpo": SIMILAR},
    "ML10": {"ppo": NOISY},
    "ML45": {"ppo": NOISY, "trpo": NOISY},
}

# %% [markdown]
# Each ordering is judged on the longest runs that hold both of its methods, live or stored.

# %%
verdicts = [
    meta_rl.verdict(name, pair, ordering, [live, study])
    for name, pairs in ORDERINGS.items()
    for pair, ordering in pairs.items()
]
meta_rl.show_last_leads((study or live).rows)
on_study = f"{meta_rl.standing(study.rows)} {on_alpha}" if study else ""
finding = notebook.live_or_stored(given, meta_rl.standing(live.rows), on_study)
notebook.conclude(f"{finding} {meta_rl.settled(verdicts)}", *verdicts)

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** Suppose that the cheetah's goal speeds lay between 1.25 and 1.75 m/s, and not
# between 0 and 3. How much return could adapting gain at most? Which method would you then expect
# to win?
#
# <details><summary>Solution</summary>
#
# A perfect cheetah earns 0. One that ignores its goal misses by 0.125 m/s on average, so adapting
# can gain at most $200 \times 0.125 = 25$, and not 150. MAML's costs stay the same, so the
# trade-off moves towards joint training.
#
# ```python
# narrow = pd.Series([1.25 + 0.5 * (k + 0.5) / 100 for k in range(100)])
# assert abs(best_without_adapting(narrow) + 25) < 1e-6
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** DRS takes twice as many outer steps as MAML. Show from `live.rows` that the race
# is fair all the same.
#
# <details><summary>Solution</summary>
#
# The budget is counted in simulator steps. MAML plays each task before its inner step and again
# after it, so half the iterations use the same number of steps.
#
# ```python
# used = live.rows.groupby("method")[["iterations", "samples"]].max()
# for drs, maml in meta_rl.PAIRS.values():
#     assert used.loc[drs, "iterations"] == 2 * used.loc[maml, "iterations"]
#     assert used.loc[drs, "samples"] == used.loc[maml, "samples"]
# ```
#
# </details>

# %% [markdown]
# **Exercise 3.** Two seeds end at returns of −200 and −180. Work out the half-width of the paper's
# band, $1.96\sigma/\sqrt{n}$, and that of Student's 95% interval. Would you trust a gap between two
# such bands?
#
# <details><summary>Solution</summary>
#
# With the sample's $\sigma$, the standard error is 10, so the band reaches 19.6 to each side. Two
# seeds say very little about $\sigma$, and Student's factor is 12.7 where the band has 1.96. The
# interval reaches 127 to each side, so bands of two seeds that do not touch prove little.
#
# ```python
# interval = notebook.mean_interval([-200, -180])
# assert round(interval.high - interval.estimate) == 127
# ```
#
# </details>
