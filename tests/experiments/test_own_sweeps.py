import pandas as pd
import pytest

import nbsrc

MINE = """
import numpy as np, pandas as pd, torch, nbsrc

frame = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["x", "y"])
sites = nbsrc.Table(frame.assign(site=[*"abcdef"] * 20), task="site", target="y")

class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

def hardest(batch, settings):
    return (settings.sharpness * batch.losses).softmax(0)

soft = nbsrc.Method("soft", weigh=hardest, sharpness=1.0)
"""
FILE = """
problem: mine:sites
model: mine:Net
method: [maml, "mine:soft"]
sharpness: [0, 5]
preset: smoke
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "s.yaml").write_text(FILE)
    return tmp_path / "s.yaml"


def test_a_file_names_the_users_problem_model_and_method_and_an_edit_is_noticed(file, tmp_path):
    table = nbsrc.sweep(file, workers=2, out=tmp_path / "runs")
    last = table.query("checkpoint == 20 and updates == 1")
    assert last["method"].tolist() == ["maml", "soft", "soft"]
    plain, blunt, sharp = last["mean"]
    assert plain == pytest.approx(blunt, rel=1e-5)
    assert plain != pytest.approx(sharp, rel=1e-5)
    pd.testing.assert_frame_equal(nbsrc.sweep(file, workers=1, out=tmp_path / "runs"), table)
    (tmp_path / "mine.py").write_text(MINE.replace(".softmax(0)", ".neg().softmax(0)"))
    edited = nbsrc.sweep(file, workers=1, out=tmp_path / "runs")
    assert (edited["run"] == table["run"]).tolist() == (table["method"] == "maml").tolist()


def test_objects_can_be_swept_priced_and_searched_from_python(tmp_path):
    exec(MINE, mine := {"__name__": "__main__"})
    grid = {"problem": mine["sites"], "method": mine["soft"], "lr": [1e-6, 1e-2], "preset": "smoke"}
    grid["evaluate"] = {"split": "train", "at": "last"}
    table = nbsrc.sweep(grid, workers=1, out=tmp_path)
    assert nbsrc.best_settings(table)["mean"].item() == table.query("updates == 1")["mean"].min()
    assert nbsrc.sweep(grid, dry_run=True)["runs"].tolist() == [2]


def test_a_sweep_that_scores_twice_gives_the_mean_and_the_worst_of_compare(tmp_path):
    exec(MINE, mine := {"__name__": "__main__"})
    how = {"out": tmp_path, "workers": 1}
    problem = nbsrc.Table(
        mine["frame"].assign(site=[*"abcdef"] * 20), task="site", target="y", test=[*"abc"]
    )
    result = nbsrc.compare(
        problem, ["joint", "maml"], 1, preset="smoke", lr=3e-3, updates=1, stop_early=False, **how
    )
    picked = result.runs.set_index("method").loc["maml"]
    grid = {"problem": problem, "method": "maml", "preset": "smoke", "checkpoints": 5}
    grid["evaluate"] = {"at": "last", "alpha": picked["alpha"], "twice": True}
    row = nbsrc.sweep(grid, **how).iloc[-1]
    assert row["run"] == picked["path"].name
    assert [row["mean"], row["worst"]] == pytest.approx(
        result.summary.loc["maml", ["mean", "worst"]].tolist()
    )


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("mine:sites", "mine:site", "Did you mean sites"),
        ("mine:sites", "absent:sites", "absent:sites cannot be found"),
        ("mine:sites", "mine:frame", "must be a problem or return one"),
        ("mine:Net", "Net", "as module:name"),
        ("sharpness", "sharpnes", "Did you mean sharpness"),
    ],
)
def test_a_faulty_reference_is_named_before_any_work(file, old, new, words, tmp_path):
    file.write_text(FILE.replace(old, new))
    with pytest.raises(nbsrc.BadInput, match=words):
        nbsrc.sweep(file, out=tmp_path / "runs")
    assert not (tmp_path / "runs").exists()
