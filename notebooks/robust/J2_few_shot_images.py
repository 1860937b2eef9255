# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # J.2 Few-shot images
#
# **Does a learner that rarely meets an alphabet read it worse, and does TR-MAML repair that?**
# MAML, or model-agnostic meta-learning, trains a network to learn new characters from a few
# drawings. Its task-robust form, TR-MAML, gives more weight to the tasks on which it does worst.
# Collins et al. (Appendix J.2, Table 4) make each alphabet of the Omniglot data set a task. Their
# MAML meets large alphabets far more often than small ones, and ends far worse on its weakest
# training alphabet than TR-MAML does. But their TR-MAML also meets all alphabets equally often. So
# we add a third learner that only does that, to tell the sampling from the weights.
#
# **What this assumes.** You know MAML and TR-MAML from [J.1](J1_sinusoid.ipynb), and what an image
# classifier is. The live runs need Omniglot, and the page says how to fetch it if it is missing.
#
# The default preset trains all three on the real images, just enough to see them start to learn.
# A stored study trains them for longer, and shows how the race starts. To confirm or refute the
# paper's orderings takes runs of its full length.
# **We have not run mini-ImageNet on its real images**, which we may not distribute.
#
# It takes about a minute and a half on two cores of an AMD EPYC. The paper's $C$ is `M` here, its
# $N$ is `ways`, its $K$ is `N`, its $J$ is `queries`, and its $\eta_p$ is `eta_p`.

# %% tags=["parameters"]
preset = "quick"
seed = 1  # the first seed
seeds = None  # runs of each learner
ways = 10  # characters in an episode; Table 4 has 10
N = 1  # shots; Table 4 has 1 and 5
M = None  # episodes in a batch
queries = None  # query images of each character
alpha = None  # inner learning rate
eta_p = None  # task-weight learning rate
weight_rule = "algorithm"  # or "authors": the update in their code
iterations = None
out = "runs"  # where runs are kept
results = None  # a folder with your own images.csv or mini_imagenet.csv

# %%
import math

import numpy as np
import pandas as pd

import nbsrc
from nbsrc import notebook
from nbsrc.notebook import Report, claims, image_text, images, omniglot, table_4

# %%
given = notebook.start(
    {
        "smoke": {"seeds": 1, "workers": 1, "size": {}, "curve": {"tasks": 2}},
        "quick": {"workers": None, "M": 2, "queries": 2, "iterations": 51}
        | {"size": {"checkpoints": 4, "episodes": 3}, "curve": {"tasks": 10, "episodes": 2}},
        "study": {"seeds": 3, "M": None, "queries": None, "iterations": None}
        | {"size": {}, "curve": {"episodes": 10}},
    },
    preset=preset,
    seed=seed,
    seeds=seeds,
    ways=ways,
    N=N,
    M=M,
    queries=queries,
    alpha=alpha,
    eta_p=eta_p,
    weight_rule=weight_rule,
    iterations=iterations,
    out=out,
    results=results,
)

# %%
NAMES = ("preset", "ways", "N", "M", "queries", "alpha", "eta_p", "weight_rule", "iterations")
chosen = {name: getattr(given, name) for name in NAMES} | given.size
recipe = notebook.resolve("omniglot", "tr-maml", seed=given.seed, **chosen)
have_data = omniglot.is_present()
BY = ["method", "sampling", "ways", "N"]
STUDIES = ("images", "table_4", "mini_imagenet")
studies = {name: notebook.stored(name, BY, given.results) for name in STUDIES}
FETCH = 'python -c "from nbsrc.data import omniglot; omniglot.load()"'
if not have_data:
    notebook.say(
        "**Omniglot is not on this machine, so nothing is trained here.** This notebook never "
        f"downloads. To fetch the two archives once, run `{FETCH}`. Or set `NBSRC_DATA` to a "
        "folder that holds `omniglot/images_background.zip` and `omniglot/images_evaluation.zip`."
    )

# %% [markdown]
# ## An episode
#
# Omniglot (Lake, Salakhutdinov and Tenenbaum, 2015) holds 20 drawings of each character in 50
# alphabets. We train on 25 alphabets and test on 20 others. An episode takes `ways` characters of
# one alphabet and labels them at random. The network takes one gradient step on the *support*
# images, and then has to label other drawings of the same characters, the *queries*. The number of
# support images of each character, `N`, is called the *shots*.

# %%
if have_data:
    problem, s = recipe.learner().problem, recipe.settings
    rng, alphabets = np.random.default_rng(given.seed), problem.tasks("train")
    halves = problem.episodes(rng, "train", np.array([alphabets.index("Greek")]), s.N, s.queries)
    support, query = (half.x.reshape(s.ways, -1, 28, 28).numpy() for half in halves)
    images.show_episode(support, query, "Greek")

    rows, _ = problem.draw(rng, "train", np.repeat(range(len(alphabets)), 20), s.N + s.queries)
    shared = sum(len(np.intersect1d(drawn[:, : s.N], drawn[:, s.N :])) for drawn in rows)
    notebook.say(
        f"A query that was also a support image would be a free point. In {len(rows)} episodes "
        f"drawn here, support and query share **{shared}** images."
    )

# %% [markdown]
# ## Why some alphabets are rare
#
# The paper's MAML gives every possible set of characters the same chance. An alphabet of $c_i$
# characters then comes up with probability
#
# $$q_i \propto \binom{c_i}{\text{ways}}.$$
#
# For two ways, an alphabet of four characters offers six pairs and one of three offers three: a
# third more characters, twice the episodes. With ten ways the effect should be enormous.

# %%
if have_data:
    images.show_shares(pd.Series(problem.frequencies(), alphabets), s.ways)
elif (short := studies["images"]) and len(short.rows):  # Its table holds the frequencies too.
    rows = short.rows.query("split == 'train' and ways == ways.max()")
    images.show_shares(rows.groupby("task")["frequency"].first(), rows["ways"].iloc[0])

# %% [markdown]
# | Learner | Draws alphabets | Minimises |
# |---|---|---|
# | MAML | by $q$ | $\sum_i q_i F_i(w)$ |
# | Uniform MAML | equally | $\frac{1}{n} \sum_i F_i(w)$ |
# | TR-MAML | equally | $\max_p \sum_i p_i F_i(w)$, the worst alphabet's loss |
#
# Here $F_i(w)$ is the query loss on alphabet $i$ after the inner step. Given enough training, MAML
# should lead on the mean weighted by $q$, and TR-MAML on the worst training alphabet. Neither
# objective promises anything for alphabets that it never saw.
#
# ## What the paper found

# %%
# The columns: train weighted, train mean, train worst, test mean, test worst, test std.
TABLE_4 = {  # (ways, shots, learner): accuracy in percent, with the half-width of a 95% interval
    (10, 1, "MAML"): "98.5±1.2 91.0±0.4 54.5±2.5 85.9±0.3 71.0±1.2 6.3±0.1",
    (10, 1, "TR-MAML"): "95.6±0.3 94.0±0.1 89.5±1.0 83.6±0.5 70.2±2.4 6.6±0.3",
    (10, 5, "MAML"): "99.1±0.1 95.0±0.1 70.1±2.8 92.1±0.1 82.9±0.1 3.8±0.1",
    (10, 5, "TR-MAML"): "98.5±0.4 98.6±0.4 96.2±1.0 93.8±0.7 87.7±1.4 3.2±0.5",
}
paper = table_4.printed(TABLE_4)
image_text.show_table(
    paper,
    "**The paper's numbers** (Table 4): accuracy in percent after 60,000 iterations, with 95% "
    "intervals over three runs. *Weighted* averages the training alphabets by $q$; *worst* and "
    "*std* are the minimum and the standard deviation over alphabets.",
)

# %% [markdown]
# ## A live run
#
# For each seed, the three learners start from the same network and are scored on the same episodes.

# %%
live = None
if have_data:
    grid = chosen | {"problem": "omniglot", "seed": range(given.seed, given.seed + given.seeds)}
    grid["evaluate"] = [
        {"name": "final", "at": "last", "by_task": True, "split": ["train", "test"]},
        {"name": "curve", **given.curve},
        {"name": "weights", "split": "train", "by_task": True, "updates": 0, "episodes": 1},
    ]
    learners = [{"method": "maml", "sampling": ["natural", "uniform"]}, {"method": "tr-maml"}]
    swept = nbsrc.sweep([grid | each for each in learners], out=given.out, workers=given.workers)
    finished = notebook.usable(swept, BY)
    if finished.rows.empty:
        cause = swept["error"].dropna().iloc[0]
        raise notebook.BadInput(f"No run finished. {finished.origin} {cause}")
    live = table_4.named(finished.rows)

# %% tags=["your-run"]
if live is not None:
    images.show_training(live)

# %%
if live is not None:
    notebook.say(f"{image_text.describe(live)} {finished.origin}")
    for remark in image_text.changed_rates(live):
        notebook.say(remark)
    image_text.show_beside_paper(live, paper)
    answers = s.episodes * s.ways * s.test_queries
    notebook.say(
        f"In each run, an alphabet's accuracy rests on {answers:,} answers, so chance alone moves "
        f"it by some {50 / math.sqrt(answers):.1f} points. That pulls *worst* down and *std* up "
        "for every learner. The weights are noisy too: an alphabet gains weight whenever it is "
        "drawn, and only a long run averages that out."
    )
    images.show_alphabets(live)
else:
    notebook.say("Not run: Omniglot is not on this machine.")


# %% [markdown]
# ## Turn the knobs
#
# A larger `eta_p` lets the weights answer sooner, but it also lets the luck of the draw decide
# them. An alphabet whose weight has fallen to zero teaches the network nothing.


# %%
def short_run(progress: bool | Report, **settings: float) -> pd.DataFrame:
    how = {"seed": given.seed, "out": given.out, "progress": progress}
    run = nbsrc.train("omniglot", "tr-maml", **how, **chosen | settings)
    return images.run_summary(run.task_weights, run.history)


if have_data:
    knobs = {"alpha": [0.01, 0.03, 0.1, 0.4], "M": [1, 2, 4, 8], "N": [1, 2, 5]}
    knobs["eta_p"] = [0.0, 1e-5, 1e-4, 1e-3, 1e-2]
    notebook.experiment(
        short_run,
        images.summary_chart(),
        f"TR-MAML for {s.iterations:,} iterations, one seed.",
        live=knobs,
        stored={"eta_p": [s.eta_p, 10 * s.eta_p or 1e-3]},
        start={name: getattr(s, name) for name in knobs},
    )
else:
    notebook.say("Not run: Omniglot is not on this machine.")


# %% [markdown]
# ## The stored studies
#
# These runs are stored, so the parameters above do not change them. Runs of the paper's length need
# a GPU. Any that have finished follow the short study, and the figures then show those.


# %%
def show_stored(name: str) -> pd.DataFrame | None:
    """Show a stored sweep's statistics and return its rows, if there is one."""
    study = studies[name]
    if study is None or study.rows.empty:
        notebook.say(
            f"{study.origin if study else 'No study is stored.'} To make one and see it here: "
            f"{claims.full_experiment(name)}. Add `--dry-run` to the sweep to see its cost first."
        )
        return None
    rows = table_4.named(study.rows)
    notebook.say(f"{study.origin} {image_text.describe(rows)}")
    image_text.show_beside_paper(rows, paper)
    return rows


kept = [show_stored("images"), show_stored("table_4") if studies["table_4"] else None]
kept = [rows for rows in kept if rows is not None]

# %%
shown = None  # The stored runs at one number of ways and shots: the chosen ones, if there are any.
if shapes := table_4.by_size(kept):
    shape = (given.ways, given.N) if (given.ways, given.N) in shapes else min(shapes)
    shown = shapes[shape]
    if len(shapes) > 1:
        notebook.say(f"What follows is of the {shape[0]}-way, {shape[1]}-shot runs.")
    for remark in image_text.changed_rates(shown):
        notebook.say(remark)
    images.show_training(shown)
    images.show_alphabets(shown)

# %% [markdown]
# ### The sampling or the weights?
#
# TR-MAML changes two things at once, and Uniform MAML only the first. So the gap from MAML to
# Uniform MAML belongs to the sampling, and the rest to the weights. Brackets hold 95% intervals of
# the differences within each seed.

# %%
if shown is not None and "Uniform MAML" not in set(shown["variant"]):
    notebook.say("These runs do not yet include Uniform MAML, so they cannot part the two.")
elif shown is not None:
    for column in ("Train worst", "Train weighted", "Test worst", "Test mean"):
        if words := image_text.credit(shown, column):
            notebook.say(f"**{column}.** {words}")

# %% [markdown] tags=["claim:CMS-J2-mini-imagenet"]
# ## mini-ImageNet
#
# The second experiment deals 64 classes of photographs into 8 training tasks of unequal size, and
# 36 others into 4 test tasks. It takes five inner steps on 84 × 84 colour images. The protocol is
# implemented, and tested on small generated copies. With your own copy of the images, as
# `docs/images.md` describes, you can run it.

# %%
mini = show_stored("mini_imagenet")

# %% [markdown]
# ## Departures from the paper and its code
#
# - **The weight update** is Algorithm 1's. The authors' code, which made Table 4, also multiplies
#   each alphabet's step by $n p_i$, so a weight that reaches zero never recovers.
#   `weight_rule = "authors"` runs that rule.
# - **`eta_p`** is in Algorithm 1's units: the printed rate times $C/n$, a factor that the authors'
#   step leaves out. At equal weights the two steps are the same.
# - **The last network is scored**, as the supplement says. The authors' code picks the epoch with
#   the best training accuracy.
# - **Each alphabet gets equally many test episodes**; the authors draw alphabets at random.
# - **Each seed has its own initial network**; the authors' three runs share one.
# - **Rotation** is by one angle for each character of a training episode, as in the authors' code.
#   The supplement can also be read as one angle for the whole episode.
# - **On mini-ImageNet**, MAML draws tasks by $q$ and TR-MAML equally, as on Omniglot. The authors'
#   code has the two the other way round. Both are scored on 5,000 episodes, where that code gives
#   TR-MAML 3,000.
# - **Stray configurations** of the authors' are left out: three inner steps at 20 ways, and one
#   10-way run with a lower `eta_p`.
# - We had the supplement but not the main paper, so we quote no 5-way, 20-way or mini-ImageNet
#   numbers as theirs. The mini-ImageNet claim below is what the method is meant to achieve.

# %% [markdown] tags=["claim:CMS-J2-10-*"]
# ## Verdicts
#
# Each column of Table 4 gives one claim at 1 shot and one at 5 shots. Where the two learners'
# intervals are apart, the paper shows an ordering. We test it by Student's 95% interval on TR-MAML
# minus MAML, taken within each seed.
#
# Where they overlap it shows none, so we test each learner's figure against the paper's interval.
# The claim differs if our interval misses the paper's; ours is widened there, since two learners
# are two chances to miss. It agrees if our mean lies in the paper's interval, and our whole
# interval within twice its width. That margin allows once for the paper's uncertainty and once for
# that of an equally precise repeat, and it keeps a very wide interval from passing for agreement.
#
# A verdict needs the paper's three runs, its training and its test: the last network, its own inner
# steps, and 5,000 episodes over all the training tasks and as many over all the test tasks.

# %%
ORDERINGS = {  # column: the end of its claims' ids, and what it measures
    "Train weighted": ("weighted", "the weighted mean over training alphabets"),
    "Train mean": ("train-mean", "the plain mean over training alphabets"),
    "Train worst": ("train-worst", "the worst training alphabet"),
    "Test mean": ("test-mean", "the mean over test alphabets"),
    "Test worst": ("test-worst", "the worst test alphabet"),
    "Test std": ("test-std", "the standard deviation over test alphabets"),
}
available = kept if live is None else [*kept, live]
needs = f"Needs {'' if have_data else 'Omniglot, and '}the full runs"
verdicts = table_4.judge_columns(paper, ORDERINGS, available, needs)
mini_verdict = table_4.judge(
    "CMS-J2-mini-imagenet",
    "On mini-ImageNet, TR-MAML is above MAML on the worst training task.",
    [] if mini is None else [mini],
    "Train worst",
    target=+1,  # the sign of TR-MAML minus MAML
    sweep="mini_imagenet",
    needs="Not run on the real images. Needs your own copy of them",
)

# %%
if available:
    on_live, on_study = ("" if rows is None else image_text.finding(rows) for rows in (live, shown))
    finding = f"{notebook.live_or_stored(given, on_live, on_study)} {image_text.settled(verdicts)}"
    if live is None:
        finding = f"Omniglot is not on this machine, so this is a stored study. {finding}"
else:
    finding = "**Nothing was run:** Omniglot is not on this machine, and no study is stored."
if mini is None:
    finding += " mini-ImageNet was not run on its real images."
notebook.conclude(finding, *verdicts, mini_verdict)

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** One alphabet has 40 characters and another has 20. At 10 ways, how many times as
# often does the paper's MAML meet the first? What would the answer be at 2 ways?
#
# <details><summary>Solution</summary>
#
# The ratio is $\binom{40}{10} / \binom{20}{10}$, which is about 4,600. At 2 ways it is about 4. So
# the imbalance comes from the way of drawing, much more than from the alphabets' sizes.
#
# ```python
# assert round(math.comb(40, 10) / math.comb(20, 10), -2) == 4600
# assert round(math.comb(40, 2) / math.comb(20, 2)) == 4
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** Suppose that a learner is right 70% of the time on every one of 25 alphabets, and
# that each is scored on 60 answers. What will its "worst alphabet" typically read?
#
# <details><summary>Solution</summary>
#
# About 58%. One score has a standard deviation of $\sqrt{0.7 \cdot 0.3 / 60}$, or 6 points, and the
# least of 25 lies about two of those below the mean. A worst case needs far more test data than a
# mean does.
#
# ```python
# scored = np.random.default_rng(0).binomial(60, 0.7, (2000, 25)) / 60
# assert abs(scored.min(axis=1).mean() - 0.58) < 0.01
# ```
#
# </details>

# %% [markdown]
# **Exercise 3.** In Table 4 at one shot, how much does TR-MAML gain on the worst training alphabet,
# and on the worst test alphabet? Why are the two so unlike?
#
# <details><summary>Solution</summary>
#
# It gains 35 points on the first, and loses 0.8 on the second, which is within the intervals. Its
# objective covers only mixtures of the training tasks. [Appendix I](I_generalization.ipynb) says
# what carries over to new ones.
#
# ```python
# means = paper.map(lambda cell: float(cell.partition("±")[0]))
# gain = (means.loc[10, 1, "TR-MAML"] - means.loc[10, 1, "MAML"]).round(1)
# assert (gain["Train worst"], gain["Test worst"]) == (35, -0.8)
# ```
#
# </details>
