"""Each race gives both sides the same work on the same cores, one right after the other."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from torch import nn

import nbsrc
from benchmarks import limits, peers
from benchmarks.gauges import afresh, megabytes, seconds, watched_iteration
from benchmarks.meta_world import bare_physics
from nbsrc.data import omniglot
from nbsrc.learners.learner import Learner
from nbsrc.machine import cores
from nbsrc.parameters import ROBOTS
from nbsrc.runs.recipe import resolve
from nbsrc.views.style import method_name


class Result(NamedTuple):
    work: str
    against: str
    target: float
    ours: float
    theirs: float
    unit: str = "s"
    sampling: float = np.nan  # The part of ours that the sampler took,
    network: float = np.nan  # and the part that the network's kernels took in learning.


def learner(problem: str, method: str, preset: str, **settings: int) -> Learner:
    return resolve(problem, method, preset, 1, **settings).learner()


# Both sides have one core. MuJoCo's is `mujoco.rollout` at its best: it replays the very controls
# that the sampler used, with no policy, and takes each episode in one call. We time it on a fifth
# of a batch and scale that up to the steps that our side is credited with, its `samples`.
TARGETS = {
    "HopperRandParams": {"promp": 7},
    "Walker2DRandParams": {"promp": 7},
    "HalfCheetahRandVel": {"promp": 4, "drs-ppo": 6, "drs-trpo": 4, "trpo-maml": 2},
    "Walker2DRandVel": {"promp": 12},
}


def robot(name: str, preset: str) -> Iterator[Result]:
    learners = {method: learner(name, method, preset) for method in TARGETS[name]}
    timed = {method: watched_iteration(own, workers=1) for method, own in learners.items()}
    promp = learners["promp"]
    batch = limits.first_tasks(timed["promp"].batches[0], max(1, promp.settings.M // 5))
    limits.planar_loop(promp.problem, batch)  # Loads the kernel.
    ours, theirs = (
        loop(promp.problem, batch)[0] / batch.episodes.simulated
        for loop in (limits.planar_loop, limits.open_loop)
    )
    yield Result(f"A control step, {name}", "mujoco.rollout", 20, 1e6 * ours, 1e6 * theirs, "µs")
    for method, (whole, network, batches) in timed.items():
        work, bare = (
            f"{method_name(method)}, {name}",
            theirs * learners[method].samples_per_iteration,
        )
        parts = {"sampling": sum(batch.seconds for batch in batches), "network": network}
        yield Result(work, "mujoco.rollout", TARGETS[name][method], whole, bare, **parts)
    if name == "HalfCheetahRandVel":
        took, steps = meta_test(promp, workers=1, tasks=4 * promp.settings.M)
        yield Result(f"The meta-test, {name}", "mujoco.rollout", 12, took, theirs * steps)
        both = watched_iteration(learner(name, "promp", preset), workers=2).seconds
        yield Result(f"ProMP, {name}, two workers", "one worker", 1.7, both, timed["promp"].seconds)


def meta_test(own: Learner, workers: int, tasks: int) -> tuple[float, int]:
    """The seconds and the steps of scoring tasks before and after one update."""
    test = {"split": "test", "tasks": tasks, "alpha": own.settings.alpha}
    with own.working(workers, "cpu"):
        took = seconds(
            own.evaluate, own.state["parameters"], lambda *_: None, updates=[0, 1], **test
        )
    return took, own.evaluation_samples(updates=1, **test)


# envpool gets our controls and runs no policy. Stable-Baselines3 runs a whole PPO iteration with
# our network, batch and epochs, on `M` environments in one process. Both have Gymnasium's cheetah,
# which is our model with another reward.
def ppo(preset: str) -> Iterator[Result]:
    drs = learner("HalfCheetahRandVel", "drs-ppo", preset)
    whole, _, [batch] = watched_iteration(drs, cores())
    if available("envpool"):
        theirs = peers.envpool_cheetah(batch, cores())
        yield Result("Sampling, HalfCheetahRandVel", "envpool", 1, batch.seconds, theirs)
    if available("stable_baselines3"):
        theirs = peers.stable_baselines_ppo(drs.settings)
        yield Result("DRS+PPO, HalfCheetahRandVel", "Stable-Baselines3", 35, whole, theirs)


def available(package: str) -> bool:
    if not find_spec(package):
        print(f"Left out: {package} is not installed.", file=sys.stderr)
    return bool(find_spec(package))


# Meta-World is not planar, so MuJoCo steps it, and there the bare physics is our limit. Our side
# also runs the policy and works out the rewards. A run starts its workers once, so their start is
# not counted.
def meta_world(preset: str) -> Iterator[Result]:
    for name in ("ML1-Reach", "ML1-Push"):
        drs = learner(name, "drs-ppo", preset)
        [batch] = watched_iteration(drs, workers=1).batches
        environment = drs.problem.player(drs.settings.horizon).environment
        theirs = bare_physics(environment, batch.tasks, batch.episodes)
        yield Result(f"Sampling, {name}", "its bare physics", 0.7, batch.seconds, theirs)
    [shared] = watched_iteration(learner(name, "drs-ppo", preset), workers=2).batches
    yield Result(f"Sampling, {name}, two workers", "one worker", 1.7, shared.seconds, batch.seconds)


# Our sinusoid run is whole: a new process imports, trains and writes its checkpoints. `higher`
# would take about an hour, so we time 300 of its iterations, scale them up, and spare it any
# start-up. On Omniglot both sides take ten iterations on the same episodes, after a warm-up.
def sinusoid(preset: str) -> Iterator[Result]:
    if available("higher"):
        maml, timed = learner("sinusoid", "maml", preset), 2 if preset == "smoke" else 300
        with tempfile.TemporaryDirectory() as folder:
            how = {"preset": preset, "out": folder, "progress": False}
            ours = seconds(afresh, lambda: nbsrc.train("sinusoid", "maml", **how).status)
        theirs = peers.higher_maml(maml, nn.Sequential(*maml.problem.model()), timed)
        count = maml.settings.iterations
        yield Result(f"Sinusoid, {count:,} iterations", "higher", 100, ours, theirs / timed * count)


def images(preset: str) -> Iterator[Result]:
    if not omniglot.is_present():
        print("Left out: Omniglot is not on this machine.", file=sys.stderr)
    elif available("higher"):
        maml, timed = (
            learner("omniglot", "maml", preset, ways=5, N=1, adapt_norm=True),  # As higher does.
            1 if preset == "smoke" else 10,
        )
        with maml.working(cores(), "cpu"):
            ours = [seconds(maml.step, 1 + k) for k in range(1 + timed)][1:]
        theirs = [peers.higher_maml(maml, peers.plain_convnet(5), n) for n in (1, timed)][1]
        yield Result("Omniglot iteration", "higher", 1.35, np.mean(ours), theirs / timed)


# The loop draws every sample and visits every task for every `alpha`. We time one of its 1,000 data
# sets a cell and scale that up. It only fits the two estimates, where ours scores them too.
def linear(preset: str) -> Iterator[Result]:
    larger = [5] if preset == "smoke" else [5, 10, 25, *range(50, 401, 50)]
    grid = {"M": [2, *larger], "N": [1, *larger], "alpha": np.linspace(0, 1, 21).tolist()}
    ours = seconds(nbsrc.linear.win_rates, **grid, trials=1000)
    theirs = 1000 * seconds(peers.looped_estimates, np.random.default_rng(0), **grid)
    yield Result("The linear grid", "a NumPy loop", 1000, ours, theirs)


# Two workers should nearly halve a sweep of four equal jobs, their start included. No call should
# be slower than on the *plain path*, which is MuJoCo and autograd. Ten times the work should cost
# at most ten times the time, and ten times the memory beyond what a process that has warmed up
# holds anyway. Each size runs in a process of its own.
def sweep(preset: str) -> Iterator[Result]:
    grid = {"problem": "HopperRandParams", "method": "drs-ppo", "seed": [1, 2, 3, 4]}
    grid |= {
        "preset": "smoke" if preset == "smoke" else "study",
        "iterations": 2 if preset == "smoke" else 200,
    }
    grid["evaluate"] = {"at": "last", "tasks": 2}
    times = []
    for workers in (2, 1):
        with tempfile.TemporaryDirectory() as folder:
            times.append(seconds(nbsrc.sweep, grid, workers=workers, out=folder, progress=False))
    yield Result("A sweep on two workers", "one worker", 1.7, *times)


def each_call(**settings: object) -> dict[str, float]:
    """The seconds of what users call, on the hopper, with every core."""
    with tempfile.TemporaryDirectory() as folder:
        how, problem = {"out": folder, "progress": False}, "HopperRandParams"
        times = {"train": seconds(nbsrc.train, problem, "promp", **how, **settings)}
        run = nbsrc.train(problem, "promp", **how, **settings)
        times["evaluate"] = seconds(run.evaluate, updates=2, progress=False)
        times["adapt"] = seconds(run.adapt, {"body_mass": 2})
        grid = {"problem": problem, "method": "drs-trpo", "seed": [1, 2]} | settings
        times["sweep"] = seconds(nbsrc.sweep, grid, **how)
        methods = ["drs-ppo", "trpo-maml"]
        few_candidates = {"lr": 1e-3, "max_kl": 0.1, "updates": 1, "stop_early": False}
        times["compare"] = seconds(
            nbsrc.compare, problem, methods, 2, **how, **few_candidates, **settings
        )
    return times


def calls(preset: str) -> Iterator[Result]:
    for M, N in [(2, 1)] if preset == "smoke" else [(3, 1), (7, 5)]:
        size = {"M": M, "N": N, "iterations": 2, "tasks": M}
        size |= {"horizon": 5} if preset == "smoke" else {}
        ours, theirs = each_call(**size), each_call(**size, kernels=False, physics="mujoco")
        for call in ours:
            yield Result(f"{call} at {M} × {N}", "the plain path", 1, ours[call], theirs[call])


def cost(method: str, preset: str, size: dict[str, int]) -> tuple[float, float, float]:
    """Seconds, added megabytes and all megabytes of a cheetah's iteration, or of its meta-test."""

    def work(**size: int) -> None:
        own = learner("HalfCheetahRandVel", method, preset, **size)
        if "tasks" in size:
            meta_test(own, cores(), size["tasks"])
        else:
            with own.working(cores(), "cpu"):
                own.step(1)

    work(M=1, N=1)
    times = []
    before, peak = megabytes(lambda: times.append(seconds(work, **size)))
    return times[0], peak - before, peak


def growth(preset: str) -> Iterator[Result]:
    base = {"M": 2, "N": 2} if preset == "smoke" else {"M": 8, "N": 5}
    for name, size in [("M", base), ("N", base), ("tasks", base | {"tasks": base["M"]})]:
        small, large = (
            afresh(cost, "promp", preset, size | {name: k * size[name]}) for k in (1, 10)
        )
        for k, (what, unit) in enumerate([("Time", "s"), ("Memory", "MB")]):
            yield Result(f"{what} at 10 × {name}", "10 × as much", 1, large[k], 10 * small[k], unit)
    peak = afresh(cost, "trpo-maml", preset, {})[
        2
    ]  # It keeps the most, for its Hessian-vector products.
    yield Result("Memory of a TRPO-MAML iteration", "2 GB", 1, peak, 2000, "MB")


def in_python(code: str, *arguments: str, **variables: str) -> float:
    command, environment = [sys.executable, "-c", code, *arguments], os.environ | variables
    return seconds(subprocess.run, command, check=True, capture_output=True, env=environment)


def start(preset: str) -> Iterator[Result]:
    for word in ("--help", "list"):
        took = in_python("from nbsrc.cli import main; main()", word)
        yield Result(f"nbsrc {word}", "a second", 1, took, 1)
    if preset != "smoke":  # TRPO-MAML needs every kernel of a robot's.
        code = "import nbsrc, sys; nbsrc.train(*sys.argv[1:3], preset='smoke', out=sys.argv[3])"
        with tempfile.TemporaryDirectory() as empty:
            took = in_python(code, "HopperRandParams", "trpo-maml", empty, NUMBA_CACHE_DIR=empty)
        yield Result("The first call, which compiles", "30 seconds", 1, took, 30)


RACES: dict[str, Callable[[str], Iterator[Result]]] = {
    name: partial(robot, name) for name in ROBOTS
}
RACES |= {"ppo": ppo, "meta_world": meta_world, "sinusoid": sinusoid, "omniglot": images}
RACES |= {"linear": linear, "sweep": sweep, "calls": calls, "growth": growth, "start": start}
