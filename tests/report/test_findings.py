"""The findings follow the stored tables, and the README follows the findings."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from PIL import Image

from nbsrc.views.findings import questions, worst_task, worth_it

ROOT = Path(__file__).parents[2]
STALE = "Run `python tools/update_readme.py`."


def table(name):
    files = sorted((ROOT / "reports" / "results").glob(f"{name}*.csv.gz"))
    return pd.concat((pd.read_csv(file, low_memory=False) for file in files), ignore_index=True)


@pytest.fixture(scope="module")
def asked():
    return questions()


def by_name(findings):
    return {finding.name: finding for finding in findings}


def test_the_readmes_findings_figures_and_tally_are_current(asked):
    tool = SimpleNamespace(**runpy.run_path(str(ROOT / "tools" / "update_readme.py")))
    written = tool.WRITTEN.search(tool.README.read_text(encoding="utf-8"))[0]
    assert written == tool.section(asked, json.loads(tool.VERDICTS.read_bytes())), STALE
    drawn = {}
    for file in tool.FIGURES.iterdir():
        with Image.open(file) as figure:
            drawn[file.stem] = figure.text["Plotted"]
    assert drawn == {q.findings[0].name: q.findings[0].plotted for q in asked}, STALE


def test_the_sinusoids_numbers_are_those_of_its_table(asked):
    rows = table("sinusoid").query("evaluation == 'final' and updates == 1")
    worst = rows.groupby(["N", "seed", "method"])["mean"].max().unstack()
    found = by_name(asked[1].findings)
    lower = (worst["tr-maml"] < worst["maml"]).sum()
    assert f"**{lower} of {len(worst)}**" in found["paired_runs"].text
    change = worst.loc[10, "tr-maml"].mean() / worst.loc[10, "maml"].mean() - 1
    assert f"the worst error by {abs(change):.0%}" in found["worst_task"].text


def test_the_answer_on_the_worst_task_turns_when_the_methods_trade_places(asked, tmp_path):
    rows = table("sinusoid").query("evaluation == 'final' and N == 10")
    swapped = rows["method"].map({"maml": "tr-maml", "tr-maml": "maml"})
    rows.assign(method=swapped).to_csv(tmp_path / "sinusoid.csv", index=False)
    for name in ("images", "robust_meta_rl"):  # One method alone supports no finding.
        alone = table(name).query("method in ['tr-maml', 'promp']")
        alone.to_csv(tmp_path / f"{name}.csv", index=False)
    ours, found = by_name(asked[1].findings), by_name(worst_task.findings(str(tmp_path)))
    assert list(found) == ["worst_task", "paired_runs"]
    assert found["worst_task"].headline == "A worse worst task, and a better average."
    assert "raises the worst error" in found["worst_task"].text
    assert "half of the runs or fewer" in found["paired_runs"].headline
    assert found["worst_task"].plotted != ours["worst_task"].plotted


def test_the_answer_on_maml_turns_with_the_returns_and_says_when_runs_are_short(asked, tmp_path):
    cheetah, walker = table("crossover"), table("meta_rl-walker-vel")
    cheetah["mean"] -= 1000 * (cheetah["method"] == "promp")
    cheetah.to_csv(tmp_path / "crossover.csv", index=False)
    walker["mean"] -= 1e6 * walker["method"].str.startswith("drs")
    walker["iterations"] = 10**6  # Longer than the paper's.
    walker.to_csv(tmp_path / "meta_rl.csv", index=False)
    found = by_name(worth_it.findings(str(tmp_path)))
    assert found["maml_or_joint"].headline.startswith("Not in these runs")
    assert "behind tuned joint training in 3 of 3" in found["maml_or_joint"].text
    assert "short" in found["maml_or_joint"].basis
    assert found["learning_rates"].headline == "MAML ends behind at every rate that we tried"
    long = found["papers_budget"]
    assert long.headline == "At the paper's learning rates and budget, MAML usually ends ahead"
    assert "**0 of 2**" in long.text
    assert "short" not in f"{long.text} {long.basis}".lower()
