"""A.2's tables, on returns that are planted in a real sweep's rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nbsrc
from nbsrc.experiments.plan import read
from nbsrc.locations import shipped
from nbsrc.views import style
from nbsrc.views.meta_rl.full_runs import last_returns
from nbsrc.views.meta_rl.what_varies import benefits, show_what_varies

CHEETAH = "HalfCheetahRandVel"


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """The full study's evaluations. Training adds 100, and each update 1 to DRS and 20 to MAML."""
    grid, _ = read(shipped("sweeps") / "study" / "locomotion-cheetah.yaml")
    grid |= {"preset": "smoke", "seed": [1, 2, 3], "method": ["drs-ppo", "promp"]}
    grid["evaluate"] = [way | {"every": 1} for way in grid["evaluate"]]
    rows = nbsrc.sweep(grid, out=tmp_path_factory.mktemp("runs"), workers=1, progress=False)
    step = np.where(rows["method"] == "promp", 19 + rows["seed"] / 2, 1)
    other_way = rows["evaluation"].map({"test": 0, "updates": 0, "mujoco": -3, "adam": -7})
    trained = rows["checkpoint"] / rows["iterations"]
    return rows.assign(mean=trained * (98 + rows["seed"] + step * rows["updates"]) + other_way)


def test_the_last_returns_keep_each_way_of_scoring_apart(rows):
    last = last_returns(rows).set_index("method").drop(columns="problem")
    assert list(last.loc["drs-ppo"]) == [3, 100, 101, 105, 98, 94]
    assert list(last.loc["promp"]) == [3, 100, 120, 200, 117, 113]
    assert "MuJoCo" in last.columns[-2] and "Adam" in last.columns[-1]


def test_the_updates_worth_is_paired_and_the_lead_is_welchs(rows):
    [found] = benefits(rows, {CHEETAH: "goal", "HopperRandParams": "physics"}).itertuples()
    assert found.gain == pytest.approx((101 + 120) / 2)
    update = stats.ttest_1samp([19.5, 20, 20.5], 0).confidence_interval()
    lead = stats.ttest_ind([118.5, 120, 121.5], [100, 101, 102], equal_var=False)
    assert found.update == pytest.approx((20, *update))
    assert found.lead == pytest.approx((19, *lead.confidence_interval()))


def test_the_sentence_counts_only_what_is_sure_and_owns_up_to_short_runs(rows, monkeypatch):
    monkeypatch.setattr(style, "display", lambda *_, **__: None)
    text = show_what_varies(rows, {CHEETAH: "goal"})
    assert "helps in 1 of 1" in text and "adds 18% of" in text and "cannot test" in text
    assert "ahead of DRS in 1, and behind it in 0" in text
    one_seed = show_what_varies(rows[rows["seed"] == 1], {CHEETAH: "goal"})
    assert "helps in 0 of 1" in one_seed and "adds" not in one_seed
    longer = rows.assign(problem="Walker2DRandVel", setup=rows["setup"] + "+", iterations=10**9)
    both = show_what_varies(pd.concat([rows, longer]), {CHEETAH: "goal", "Walker2DRandVel": "goal"})
    assert both.count("helps in 1 of 1") == 2 and both.index("full-length") < both.index("short")
    alone = show_what_varies(rows[rows["method"] == "promp"], {CHEETAH: "goal"})
    assert alone.startswith("No environment")
