from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from markupsafe import Markup
from scipy import stats

from nbsrc import BadInput, prob_better
from nbsrc.experiments import claims
from nbsrc.experiments.statistics import (
    Interval,
    compile_seeds,
    drs_lead,
    mean_interval,
    welch_interval,
)
from nbsrc.report.html import claims_table


def test_welchs_confidence_has_the_right_tail():
    assert prob_better(1, 1, 0, 1, seeds=5) == pytest.approx(0.924, abs=5e-4)
    assert prob_better(0, 1, 1, 1, seeds=5) == pytest.approx(0.076, abs=5e-4)
    assert prob_better([1, 0, -1], 0, 0, 0, seeds=3).tolist() == [1, 0.5, 0]
    with pytest.raises(BadInput, match="at least 2"):
        prob_better(1, 1, 0, 1, seeds=1)


def test_seeds_compile_by_hand():
    rows = pd.DataFrame({"method": "drs-ppo", "mean": [1.0, 3.0], "std": [2.0, 4.0], "tasks": 4})
    [compiled] = compile_seeds(rows, ["method"]).itertuples()
    assert (compiled.mean, compiled.std**2, compiled.seeds) == pytest.approx(
        (2, 1 + (1 + 4) / 2, 2)
    )
    both = pd.concat([rows, rows.assign(method="promp", mean=[0.0, 2.0])])
    [lead] = drs_lead(
        both.assign(problem="p", samples=1, updates=1), "drs-ppo", "promp"
    ).itertuples()
    assert (lead.lead, lead.paper_confidence) == pytest.approx((1, stats.t.cdf(3.5**-0.5, 2)))


def test_confidence_and_its_interval_are_scipys_welch_test_even_with_unequal_seeds():
    a, b = [3.0, 4.5, 2.0, 6.0, 4.0], [1.0, 3.5, 2.5]
    rows = pd.DataFrame({"method": ["drs-ppo"] * 5 + ["promp"] * 3, "mean": a + b})
    rows = rows.assign(problem="p", samples=1, updates=1, std=9.0, tasks=10)
    [lead] = drs_lead(rows, "drs-ppo", "promp").itertuples()
    library = stats.ttest_ind(a, b, equal_var=False)
    assert lead.confidence == pytest.approx(1 - library.pvalue / 2)
    assert np.isnan(lead.paper_confidence)
    assert welch_interval(a, b)[1:] == pytest.approx(library.confidence_interval())
    assert welch_interval([2, 2], [1, 1]) == (1, 1, 1)
    assert drs_lead(rows.head(6), "drs-ppo", "promp")["confidence"].isna().all()
    assert drs_lead(rows.head(5), "drs-ppo", "promp").empty


def test_an_interval_is_students():
    values = [1.0, 2.5, 4.0, 1.5]
    assert mean_interval(values)[1:] == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    assert (str(mean_interval([2.0])), mean_interval([2.0]).sign) == ("2", 0)


@pytest.mark.parametrize(
    ("check", "passing", "failing"),
    [
        (claims.equal, ([1, 2], [1, 2.05], 0.1), ([1, 2], [1, 2.2], 0.1)),
        (claims.near, (1.3, 1, 0.1), (1.5, 1, 0.1)),
        (claims.at_most, ([1, -5], [1, 0]), ([1, 0.1], [2, 0])),
        (claims.between, (0.5, 0, 1), (-0.5, 0, 1)),
        (claims.coverage, (110, 1000, 0.1), (150, 1000, 0.1)),
    ],
)
def test_each_check_can_pass_and_fail(check, passing, failing):
    good, bad = check("x", *passing), check("x", *failing)
    assert claims.claim("GS-C3-x", "", good).verdict == "agrees"
    assert claims.claim("GS-C3-x", "", good, bad).verdict == "differs"


def test_a_pass_that_needs_its_allowance_shows_it():
    check = claims.at_most("x", 1.1, 1, slack=0.2)
    assert (check.passed, check.expected) == (True, "≤ 1 (+ 0.2 for error)")
    assert claims.at_most("x", 1, 1, slack=1e-12).expected == "≤ 1"


def test_the_table_pairs_each_checks_numbers_and_marks_the_one_that_fails():
    checks = claims.between("a; b", 2, high=3), claims.between("c", 5, high=4)
    html = claims_table([asdict(claims.claim("GS-B1-x", "So.", *checks))])
    rows = [row.partition("</tr>")[0].split("</td>")[:-1] for row in html.split("<tr>")[2:]]
    cells = [[Markup(cell).striptags() for cell in row] for row in rows]
    assert cells == [["a; b", "≤ 3", "2"], ["c", "≤ 4", "5 (fails)"]]


def test_nan_is_a_bug_and_not_a_counterexample():
    with pytest.raises(ValueError, match="NaN"):
        claims.at_most("x", np.nan, 1)


@pytest.mark.parametrize(
    ("holds", "share", "departures", "verdict"),
    [
        (True, 1, [], "agrees"),
        (False, 1, [], "differs"),
        (None, 1, [], "undecided"),
        (True, 0.5, [], "undecided"),
        (False, 0.5, [], "undecided"),
        (True, 1, ["alpha"], "undecided"),
    ],
)
def test_only_the_papers_own_protocol_settles_an_empirical_claim(holds, share, departures, verdict):
    claim = claims.empirical(
        "CMS-J1-worst",
        "",
        "",
        "",
        holds=holds,
        budget_share=share,
        settled_by="sinusoid",
        departures=departures,
    )
    assert (claim.verdict, claim.paper, claim.section) == (verdict, "Collins et al.", "J.1")
    assert ("sweeps/paper/sinusoid.yaml" in claim.note) == (verdict == "undecided")
    assert ("docs/departures.md" in claim.note) == (verdict == "differs")


def test_an_interval_in_the_thousands_is_written_out():
    assert str(Interval(-26_004.2, -47_000, 999.7)) == "-26,004 (-47,000 to 1,000)"
    assert str(Interval(0.012345, np.nan, np.nan)) == "0.0123"
