import json
import re
import sys
from urllib.parse import unquote

import jupytext
import nbformat
import pytest

from nbsrc.experiments import statistics
from nbsrc.locations import PACKAGE
from nbsrc.report.catalog import catalog
from nbsrc.report.folder import ReportFolder

pytestmark = pytest.mark.xdist_group("report")

NOTEBOOKS = pytest.mark.parametrize("notebook", catalog(), ids=lambda notebook: notebook.name)


@NOTEBOOKS
def test_each_pair_is_in_step_and_holds_no_output(notebook):
    cells, script = (
        nbformat.read(notebook.path, 4).cells,
        jupytext.read(notebook.path.with_suffix(".py")).cells,
    )
    assert [(c.cell_type, c.source, c.metadata.get("tags")) for c in cells] == [
        (c.cell_type, c.source, c.metadata.get("tags")) for c in script
    ]
    assert not any(cell.get("outputs") for cell in cells)
    assert notebook.parameters["preset"] == "quick"


@NOTEBOOKS
def test_each_notebook_runs_under_papermill_to_its_finding(smoke_report, notebook):
    page = (smoke_report / f"{notebook.name}.html").read_text(encoding="utf-8")
    assert '<div class="finding">' in page, re.findall("This notebook failed.*", page)
    prose = re.sub(
        r'<details class="code".*?</details>|<script.*?</script>', "", page, flags=re.DOTALL
    )
    assert "Warning:" not in prose
    assert not re.search(r"<m[io]>\\[a-zA-Z]", prose), "a LaTeX command was not understood"
    for link in re.findall(r'href="([^":#]+)"', prose):
        assert ((smoke_report / notebook.name).parent / unquote(link)).exists()
    assert f'href="{notebook.path.name}"' in page
    executed = (smoke_report / f"{notebook.name}.ipynb").read_text(encoding="utf-8")
    for folder in (smoke_report.parent, PACKAGE.parent, sys.prefix):
        assert str(folder) not in executed + page


def test_claims_are_unique_complete_and_indexed(smoke_report, smoke_claims):
    assert len(json.loads((smoke_report / "claims.json").read_bytes())) == len(smoke_claims)
    index = (smoke_report / "index.html").read_text(encoding="utf-8")
    for id, claim in smoke_claims.items():
        assert all(claim[key] for key in ("paper", "section", "statement", "expected", "measured"))
        assert "budget_share" in claim
        assert f"<b>{id}</b>" in index
        assert f'href="{claim["notebook"]}.html#claim-{id}"' in index
        page = (smoke_report / f"{claim['notebook']}.html").read_text(encoding="utf-8")
        assert page.count(f'id="claim-{id}"') == 1


def test_each_claim_has_a_tagged_cell_that_tests_it(smoke_report):
    pages = ReportFolder(smoke_report).pages.values()
    assert len(pages) == len(catalog())
    assert [c["id"] for page in pages for c in page.claims if page.place(c["id"]) is None] == []


def test_the_index_is_fair_to_the_authors(smoke_report):
    index = " ".join((smoke_report / "index.html").read_text(encoding="utf-8").split())
    assert "Three constants need correcting, four assumptions need stating, and three" in index
    assert "None of this changes a rate of convergence or a conclusion" in index
    gaps = re.findall(r'href="([^"]*)#claim-(\w+)"', index.partition('id="gaps"')[2])
    assert sorted(id for _, id in gaps) == ["C3", "C7", "G3", "G6", "G7"]
    for file, id in gaps:
        assert f'id="claim-{id}"' in (smoke_report / file).read_text(encoding="utf-8")


def test_all_33_theory_claims_agree_and_all_10_errata_are_confirmed(smoke_claims):
    theory = [
        c["verdict"] for id, c in smoke_claims.items() if re.match("GS-(A1|B|C)|CMS-[A-I]", id)
    ]
    errata = {id: c["verdict"] for id, c in smoke_claims.items() if "-" not in id}
    assert theory == ["agrees"] * 33
    assert errata == dict.fromkeys(
        ["G1", "G2", "G4", "G5", "C1", "C2", "C4", "C5", "C6", "C8"], "differs"
    )


def test_the_papers_tally_leaves_out_our_own_claims_and_counts_none_twice(
    smoke_report, smoke_claims
):
    assert {id for id, c in smoke_claims.items() if c["ours"]} == {"CMS-A-const", "GS-C3-limit"}
    assert smoke_claims["CMS-J1-worst"]["parts"] == ["CMS-J1-5-worst", "CMS-J1-10-worst"]
    errata, ours, joined = 10, 2, 2
    theirs = len(smoke_claims) - errata - ours - joined
    index = (smoke_report / "index.html").read_text(encoding="utf-8")
    tally = re.search(rf">{theirs} claims of the papers</strong>(.*?)\.", index)[1]
    assert sum(map(int, re.findall(r"\d+", tally))) == theirs


def test_the_readmes_tally_counts_the_verdicts_of_todays_report(smoke_claims):
    stored = json.loads((PACKAGE.parent / "reports" / "verdicts.json").read_bytes())
    timing = {"CMS-J-time": None}  # Its verdict depends on the machine.
    assert {c["id"]: c["verdict"] for c in stored} | timing == {
        id: c["verdict"] for id, c in smoke_claims.items()
    } | timing, "Run `make report`, then `python tools/update_readme.py reports/html`."


def test_short_runs_settle_none_of_the_meta_rl_orderings(smoke_claims):
    orderings = {id: c for id, c in smoke_claims.items() if id.startswith("GS-A2-")}
    assert len(orderings) == 14
    assert orderings["GS-A2-HopperRandParams-ppo"]["verdict"] == "undecided"
    assert 0 < orderings["GS-A2-HopperRandParams-ppo"]["budget_share"] < 0.01
    assert orderings["GS-A2-ML45-ppo"]["verdict"] == "not_run"


def test_a_wrong_statistic_flips_its_verdict(verdicts, monkeypatch):
    import nbsrc

    right = nbsrc.prob_better
    monkeypatch.setattr(nbsrc, "prob_better", lambda *values, seeds: 1 - right(*values, seeds))
    compiled = statistics.compile_seeds  # Without the variance within seeds:
    monkeypatch.setattr(
        statistics, "compile_seeds", lambda rows, by: compiled(rows.assign(std=0), by)
    )
    found = verdicts("tradeoff/A1_meta_rl_setup", ("1 - stats.t.cdf(np", "stats.t.cdf(np"))
    assert found == {"GS-A1-var": "differs", "GS-A1-welch": "differs", "G1": "agrees"}
