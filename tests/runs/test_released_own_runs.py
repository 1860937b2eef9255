"""Runs of a user's own models, images and environments that commit ea94d7e stored.

Each met a default that has since changed. To store them anew, run this file as a script with that
commit's package on the path.
"""

import shutil
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from PIL import Image
from torch import nn

import nbsrc

STORED = Path(__file__).with_name("format1")


def batch_norm(_):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(1, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))
    return "sinusoid", "maml", {"model": model}


def deep_images(folder):
    rng = np.random.default_rng(0)
    for task, label, shot in np.ndindex(3, 2, 6):
        (place := folder / f"{task}" / f"{task}{label}").mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(4000 + 200 * label, size=(16, 16), dtype=np.uint16)
        Image.fromarray(pixels).save(place / f"{shot}.png")
    torch.manual_seed(0)
    model = nn.Sequential(nn.AvgPool2d(8), nn.Flatten(), nn.Linear(4, 2, bias=False))
    return nbsrc.ImageFolder(folder, size=16, channels=1), "maml", {"model": model}


class Dial(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(0, 3, (1,), np.int64)

    def __init__(self, task):
        self.task = task

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(self.task * action[0]), True, False, {}


def whole_actions(_):
    return nbsrc.EnvFamily(Dial, train=[1, 2], test=[3]), "promp", {}


@pytest.mark.parametrize("case", [batch_norm, deep_images, whole_actions])
def test_it_evaluates_as_it_did(case, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    problem, _, given = case(tmp_path / "data")
    own = None if isinstance(problem, str) else problem
    run = nbsrc.load(STORED / case.__name__, problem=own, **given)
    expected = pd.read_csv(STORED / f"{case.__name__}.csv")["score"]
    np.testing.assert_allclose(run.evaluate(tasks=1, workers=1)["score"], expected, rtol=1e-4)


def test_the_built_in_image_network_of_a_released_run_adapts_batch_norm():
    from nbsrc.settings import unrecorded

    assert unrecorded(nbsrc.PROBLEMS["omniglot"].traits)["adapt_norm"] is True


if __name__ == "__main__":
    for case in (batch_norm, deep_images, whole_actions):
        problem, method, given = case(Path(tempfile.mkdtemp()))
        small = {"preset": "smoke", "iterations": 2, "checkpoints": 2, "workers": 1}
        run = nbsrc.train(problem, method, out=tempfile.mkdtemp(), **small, **given)
        shutil.copytree(run.path, STORED / case.__name__, ignore=shutil.ignore_patterns("lock"))
        run.evaluate(tasks=1, workers=1).to_csv(STORED / f"{case.__name__}.csv", index=False)
