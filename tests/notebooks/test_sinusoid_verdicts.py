import numpy as np
import pytest

from nbsrc import notebook
from nbsrc.experiments.results import stored


def test_five_and_ten_shots_are_judged_apart(verdicts, tmp_path):
    rows = stored("sinusoid", ["method", "N"]).rows.query("seed <= 4")
    # TR-MAML doubles every error with 5 shots, and halves it with 10.
    factor = np.where(rows["method"] == "maml", 1, np.where(rows["N"] == 5, 2, 0.5))
    errors = factor * np.random.default_rng(0).uniform(size=len(rows))
    rows.assign(mean=errors).to_csv(tmp_path / "sinusoid.csv", index=False)
    found = verdicts("robust/J1_sinusoid", ("results = None", 'results = "."'))
    for statistic in ("worst", "spread"):
        ids = [f"CMS-J1-{shots}{statistic}" for shots in ("5-", "10-", "")]
        assert [found[id] for id in ids] == ["differs", "agrees", "differs"]


@pytest.mark.parametrize(
    ("overrides", "opening"),
    [({"iterations": 4}, "**Your run.**"), ({"out": "elsewhere"}, "stored"), ({}, "stored")],
)
def test_a_finding_leads_with_the_run_whose_parameters_the_reader_chose(
    monkeypatch, overrides, opening
):
    declared = {"preset": "quick", "iterations": None, "out": "runs"}
    monkeypatch.setattr(notebook, "_declared", lambda: declared)
    given = notebook.start(**declared | overrides)
    assert notebook.live_or_stored(given, "live", "stored").startswith(opening)


@pytest.mark.xdist_group("report")
def test_a_smoke_page_opens_on_its_own_20_iterations(smoke_report):
    page = (smoke_report / "robust" / "J1_sinusoid.html").read_text(encoding="utf-8")
    first = page.partition('<div class="finding">')[2].partition("</p>")[0]
    assert "trained for 20 iterations, 0.029% of" in first  # The paper has 70,000.
