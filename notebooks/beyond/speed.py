# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Speed
#
# **How much of the time is physics, and would another library be quicker?** Compute decides how
# much of these papers anyone can check. So we race the product against the bare simulator, which no
# method can beat, and against the libraries that you might use instead.
#
# The default preset shows the stored table and one short live race, in about 15 seconds on two
# cores of an AMD EPYC. The `study` preset runs every race at the paper's batch sizes, in about 45
# minutes, and wants an idle machine. The peers come with `pip install -e ".[bench]"`.

# %% tags=["parameters"]
preset = "quick"
races = None  # all, or some of: a robot, ppo meta_world sinusoid omniglot linear sweep growth start
rounds = None  # how often each side is measured
out = "runs"  # each race's rows go to speed-<race>.csv here
results = None  # a folder with your own speed-*.csv, to show in place of the stored ones

# %%
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import nn

import nbsrc
from nbsrc import notebook
from nbsrc.bench import limits, peers
from nbsrc.bench.gauges import afresh, megabytes, seconds, watched_iteration
from nbsrc.data import omniglot
from nbsrc.machine import cores
from nbsrc.parameters import ROBOTS, check_name
from nbsrc.runs.folder import provenance
from nbsrc.runs.recipe import Learner, resolve
from nbsrc.study.results import stored_files
from nbsrc.views.curves import panels
from nbsrc.views.style import BLUE, GREY, ORANGE, show, table

given = notebook.start(
    {
        "smoke": {"races": "HalfCheetahRandVel", "rounds": 1, "size": "smoke"},
        "quick": {"rounds": 3, "size": "study"},
        "study": {"races": "all", "size": "paper"},
    },
    preset=preset,
    races=races,
    rounds=rounds,
    out=out,
    results=results,
)
tiny = given.size == "smoke"


# %% [markdown]
# ## The rules
#
# A race gives both sides the same work on the same cores, one right after the other, so that a
# noisy machine slows both. Its result is the ratio *theirs ÷ ours*, in which more is better. We
# repeat it, and report the median ratio and the range. The targets were set before the tuning.


# %%
class Result(NamedTuple):
    work: str
    against: str
    target: float
    ours: float
    theirs: float
    unit: str = "s"
    sampling: float = np.nan  # The part of ours that the sampler took.


def learner(problem: str, method: str, **settings: int) -> Learner:
    return resolve(problem, method, given.size, 1, **settings).learner()


# %% [markdown]
# ## The robots against the physics
#
# The limit is open-loop `mujoco.rollout` on all cores, replaying the very controls that the sampler
# used. It needs no policy, and takes each episode in one call. We have to come back from MuJoCo at
# every control step, and then to learn. From one seed, ProMP and TRPO-MAML sample the same first
# two batches, so one replay serves both.


# %%
def robot(name: str) -> Iterator[Result]:
    promp, trpo = learner(name, "promp"), learner(name, "trpo-maml")
    with promp.working(cores(), "cpu"):
        whole, batches = watched_iteration(promp)
    limit = sum(limits.open_loop(promp.problem, batch, cores())[0] for batch in batches)
    with trpo.working(cores(), "cpu"):
        second, same = watched_iteration(trpo)
    assert np.array_equal(batches[1].episodes.actions, same[1].episodes.actions)
    sampling, again = (sum(batch.seconds for batch in own) for own in (batches, same))
    targets = (0.6, 0.4) if name == "HalfCheetahRandVel" else (0.75, 0.55)
    yield Result(f"Sampling, {name}", "the limit", 0.85, sampling, limit)
    yield Result(f"ProMP, {name}", "the limit", targets[0], whole, limit, sampling=sampling)
    yield Result(f"TRPO-MAML, {name}", "the limit", targets[1], second, limit, sampling=again)


# %% [markdown]
# ## The cheetah against other libraries
#
# envpool gets our controls and runs no policy. Stable-Baselines3 runs a whole PPO iteration with
# our network, batch and epochs, on `M` environments in one process. Both have Gymnasium's cheetah,
# which is our model with another reward.


# %%
def ppo() -> Iterator[Result]:
    drs = learner("HalfCheetahRandVel", "drs-ppo")
    with drs.working(cores(), "cpu"):
        whole, [batch] = watched_iteration(drs)
    if available("envpool"):
        theirs = peers.envpool_cheetah(batch, cores())
        yield Result("Sampling, HalfCheetahRandVel", "envpool", 1, batch.seconds, theirs)
    if available("stable_baselines3"):
        theirs = peers.stable_baselines_ppo(drs.settings)
        yield Result("DRS+PPO, HalfCheetahRandVel", "Stable-Baselines3", 3, whole, theirs)


def available(package: str) -> bool:
    if not find_spec(package):
        missing.add(f"`{package}` is not installed")
    return bool(find_spec(package))


# %% [markdown]
# Meta-World steps in Python, so there the yardstick is one process that only resets and steps. Our
# two workers also run the policy. A run starts them once, so their start is not counted.


# %%
def meta_world() -> Iterator[Result]:
    drs = learner("ML1-Reach", "drs-ppo")
    with drs.working(2, "cpu"):
        drs.step(1)
        _, [batch] = watched_iteration(drs, 2)
    theirs = limits.bare_loop(drs.problem.player(drs.settings.horizon).environment, batch)
    yield Result("Sampling, ML1-Reach, two workers", "a bare loop", 1.7, batch.seconds, theirs)


# %% [markdown]
# ## Supervised MAML against `higher`
#
# Our sinusoid run is whole: a new process imports, trains and writes its checkpoints. `higher`
# would take about an hour, so we time 300 of its iterations, scale them up, and spare it any
# start-up. On Omniglot both sides take ten iterations on the same episodes, after a warm-up.


# %%
def sinusoid() -> Iterator[Result]:
    if available("higher"):
        maml, timed = learner("sinusoid", "maml"), 2 if tiny else 300
        with tempfile.TemporaryDirectory() as folder:
            how = {"preset": given.size, "out": folder, "progress": False}
            ours = seconds(afresh, lambda: nbsrc.train("sinusoid", "maml", **how).status)
        theirs = peers.higher_maml(maml, nn.Sequential(*maml.problem.model()), timed)
        count = maml.settings.iterations
        yield Result(f"Sinusoid, {count:,} iterations", "higher", 25, ours, theirs / timed * count)


def images() -> Iterator[Result]:
    if not omniglot.is_present():
        missing.add("Omniglot is not on this machine")
    elif available("higher"):
        maml, timed = learner("omniglot", "maml", ways=5, N=1), 1 if tiny else 10
        with maml.working(cores(), "cpu"):
            ours = [seconds(maml.step, 1 + k) for k in range(1 + timed)][1:]
        theirs = [peers.higher_maml(maml, peers.plain_convnet(5), n) for n in (1, timed)][1]
        yield Result("Omniglot iteration", "higher", 1.35, np.mean(ours), theirs / timed)


# %% [markdown]
# ## The linear grid against a loop
#
# The loop draws every sample and visits every task for every `alpha`. We time one of its 1,000 data
# sets a cell and scale that up. It only fits the two estimates, where ours scores them too.


# %%
def linear() -> Iterator[Result]:
    larger = [5] if tiny else [5, 10, 25, *range(50, 401, 50)]
    grid = {"M": [2, *larger], "N": [1, *larger], "alpha": np.linspace(0, 1, 21).tolist()}
    ours = seconds(nbsrc.linear.win_rates, **grid, trials=1000)
    theirs = 1000 * seconds(peers.looped_estimates, np.random.default_rng(0), **grid)
    yield Result("The linear grid", "a NumPy loop", 1000, ours, theirs)


# %% [markdown]
# ## The product against itself
#
# Two workers should nearly halve a sweep of four equal jobs, their start included. Ten times the
# work should cost at most ten times the time, and ten times the memory beyond what a process that
# has warmed up holds anyway. Each size runs in a process of its own.


# %%
def sweep() -> Iterator[Result]:
    grid = {"problem": "HopperRandParams", "method": "drs-ppo", "seed": [1, 2, 3, 4]}
    grid |= {"preset": "smoke" if tiny else "study", "iterations": 2 if tiny else 16}
    grid["evaluate"] = {"at": "last", "tasks": 2}
    times = []
    for workers in (2, 1):
        with tempfile.TemporaryDirectory() as folder:
            times.append(seconds(nbsrc.sweep, grid, workers=workers, out=folder, progress=False))
    yield Result("A sweep on two workers", "one worker", 1.7, *times)


def cost(method: str, size: dict[str, int]) -> tuple[float, float, float]:
    """Seconds, added megabytes and all megabytes of a cheetah's iteration, or of its meta-test."""

    def work(**size: int) -> None:
        own = learner("HalfCheetahRandVel", method, **size)
        with own.working(cores(), "cpu"):
            if "tasks" in size:
                test = {"split": "test", "updates": 1, "tasks": None, "alpha": 0.01}
                own.evaluate(own.state["parameters"], lambda *_: None, **test)
            else:
                own.step(1)

    work(M=1, N=1)
    times = []
    before, peak = megabytes(lambda: times.append(seconds(work, **size)))
    return times[0], peak - before, peak


def growth() -> Iterator[Result]:
    base = {"M": 2, "N": 2} if tiny else {"M": 8, "N": 5}
    for name, size in [("M", base), ("N", base), ("tasks", base | {"tasks": base["M"]})]:
        small, large = (afresh(cost, "promp", size | {name: k * size[name]}) for k in (1, 10))
        for k, (what, unit) in enumerate([("Time", "s"), ("Memory", "MB")]):
            yield Result(f"{what} at 10 × {name}", "10 × as much", 1, large[k], 10 * small[k], unit)
    yield Result("Memory of a ProMP iteration", "2 GB", 1, afresh(cost, "promp", {})[2], 2000, "MB")


def start() -> Iterator[Result]:
    for word in ("--help", "list"):
        command = [sys.executable, "-c", "from nbsrc.cli import main; main()", word]
        took = seconds(partial(subprocess.run, command, check=True, capture_output=True))
        yield Result(f"nbsrc {word}", "a second", 1, took, 1)


# %% [markdown]
# ## The stored table


# %%
def summary(rows: pd.DataFrame) -> pd.DataFrame:
    races = rows.eval("ratio = theirs / ours").groupby(["work", "against", "unit"], sort=False)
    medians = races[["ours", "theirs", "ratio"]].median()
    spread = races["ratio"].agg(lowest="min", highest="max")
    result = pd.concat([medians, spread, races["target"].first()], axis=1).reset_index()
    return result.assign(reached=np.where(result["ratio"] >= result["target"], "yes", "no"))


def show_table(rows: pd.DataFrame, text: str) -> None:
    made = f"{rows['round'].nunique()} rounds on {' and '.join(rows['hardware'].unique())}"
    table(summary(rows), f"Medians of {made}. The ratio is theirs ÷ ours. {text}", 3)


RACES = {name: partial(robot, name) for name in ROBOTS}
RACES |= {"ppo": ppo, "meta_world": meta_world, "sinusoid": sinusoid}
RACES |= {"omniglot": images, "linear": linear, "sweep": sweep, "growth": growth, "start": start}
files = {path.stem: pd.read_csv(path) for path in stored_files("speed", given.results)}
kept = [files[f"speed-{name}"] for name in RACES if f"speed-{name}" in files]
stored = pd.concat(kept) if kept else None
if stored is not None:
    show_table(
        stored,
        "A robot's rows are one iteration at the paper's batch size, with an untrained policy. To "
        "remake it: `nbsrc run beyond/speed --preset study -p out reports/results`.",
    )

# %% [markdown]
# A ratio below 1 says that time goes elsewhere than the physics. Here is where.

# %%
if stored is not None and len(timed := stored.dropna(subset="sampling")):
    parts = timed.groupby("work")[["theirs", "sampling", "ours"]].median()[::-1]
    shares = parts.div(parts["ours"], axis=0)
    title = f"Physics is {shares['theirs'].min():.0%} to {shares['theirs'].max():.0%} of the time"
    figure, [ax] = panels([""], title)
    figure.set_size_inches(7.5, 3.6)
    for column, label, colour in [
        ("ours", "learning", BLUE),
        ("sampling", "rest of the sampler", ORANGE),
        ("theirs", "physics", GREY),
    ]:
        ax.barh(shares.index, 100 * shares[column], color=colour, label=label)
    ax.set(xlabel="share of an iteration (%)", xlim=(0, 100))
    figure.legend(loc="outside lower center", ncols=3, reverse=True)
    show(figure, "Physics is the limit's time. The cheetah is the cheapest robot to simulate.")

# %% [markdown]
# ## On this machine

# %%
chosen = list(RACES) if given.races == "all" else given.races.replace(",", " ").split()
for name in chosen:
    check_name("race", name, RACES)
if given.size == "paper" and given.races == "all":
    print("All races take about 45 minutes on two cores.", file=sys.stderr)
missing, measured, made = set(), [], provenance()
Path(given.out).mkdir(parents=True, exist_ok=True)
for name in chosen:
    rows = [(*result, k) for k in range(given.rounds) for result in RACES[name]()]
    if rows:
        frame = pd.DataFrame(rows, columns=[*Result._fields, "round"])
        measured.append(frame.assign(hardware=made["hardware"], commit=made["commit"]))
        measured[-1].to_csv(Path(given.out) / f"speed-{name}.csv", index=False, lineterminator="\n")
live = pd.concat(measured) if measured else None
if live is not None:
    caveat = "The targets are for the paper's batches and an idle machine; these are smaller."
    show_table(live, "" if given.size == "paper" else caveat)
if missing:
    notebook.say(f"**Some races were left out:** {'; '.join(sorted(missing))}.")

# %%
rows = live if stored is None or (given.size == "paper" and live is not None) else stored
if rows is None:
    notebook.conclude("**Nothing was measured**, and no table is stored.")
else:
    final = summary(rows)
    misses = "; ".join(
        f"{row.work} against {row.against} ({row.ratio:.3g} for {row.target:g})"
        for row in final.query("reached == 'no'").itertuples()
    )
    notebook.conclude(
        f"The product reaches **{(final['reached'] == 'yes').sum()} of {len(final)}** targets for "
        f"time and memory.{f' It misses: {misses}.' if misses else ''}"
    )
