"""The data and the charts behind the cheetah's sliders in A.1 and A.2."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from nbsrc.runs.progress import Report
from nbsrc.runs.run import Run
from nbsrc.tensors import per_task
from nbsrc.views.experiment import by_run, stages
from nbsrc.views.sliders import chart
from nbsrc.views.style import method_name

FORWARD_SPEED = 8  # Its place in the cheetah's observation.


def speeds(run: Run, goals: Iterable[float], episodes: int, **adaptation: Any) -> pd.DataFrame:
    """The cheetah's mean speed in each of ten seconds, after `run.adapt` to each of the goals."""
    frames = []
    for goal in goals:
        policy = per_task(run.adapt(goal, **adaptation).parameters, 1)
        with run.learner.problem.sampler(N=episodes, horizon=200, workers=1) as sample:
            seen = sample(policy, [goal], np.random.default_rng(run.seed), "score").observations
        speed = seen[..., FORWARD_SPEED].reshape(10, -1).mean(1)
        frames.append(pd.DataFrame({"time": np.arange(1, 11), "speed": speed, "goal": goal}))
    return pd.concat(frames)


def speed_chart() -> alt.TopLevelMixin:
    """Draws `speeds`, with each goal as a dashed line."""
    base = chart(title="How fast the cheetah runs after adapting", width=480, height=280).encode(
        alt.Color("goal:N", title="goal (m/s)")
    )
    scale = alt.Scale(domain={"unionWith": [-0.25, 2.25]}, nice=False)
    axis: dict[str, Any] = {"title": "speed (m/s)", "scale": scale}
    curves = base.mark_line(point=True).encode(
        alt.X("time:Q", title="time (s)"), alt.Y("speed:Q", **axis)
    )
    return curves + base.mark_rule(strokeDash=[4, 4]).encode(alt.Y("mean(goal):Q", **axis))


# A folder names one run for good, and joint training's is the same for every `alpha`.
_curves: dict[Path, pd.DataFrame] = {}


def learning_curve(run: Run, progress: bool | Report = False) -> pd.DataFrame:
    """The mean test return after one update, at each of a finished run's checkpoints."""
    if run.path not in _curves:
        rows, bars = [], stages(progress, *[1] * len(run.checkpoints))
        for at, bar in zip(run.checkpoints, bars, strict=True):
            scores = run.evaluate(checkpoint=at, progress=bar).query("updates == 1")["score"]
            samples = at * run.learner.samples_per_iteration
            rows.append((method_name(run.method), samples, scores.mean()))
        _curves[run.path] = pd.DataFrame(rows, columns=["method", "samples", "after"])
    return _curves[run.path]


def race_chart() -> alt.TopLevelMixin:
    """Draws each `learning_curve`."""
    return (
        chart(title="The cheetah's return while it trains", width=560)
        .mark_line()
        .encode(
            alt.X("samples:Q", title="training steps").axis(format="~s"),
            alt.Y("after:Q", title="return after one update").scale(zero=False),
            by_run(),
            alt.StrokeDash("method:N", title=None, sort=["ProMP"]),
        )
    )
