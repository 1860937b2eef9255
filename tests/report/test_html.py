"""Markdown, claims and cells become the HTML that a reader expects, and text stays text."""

import re

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from nbsrc.experiments import claims, errata
from nbsrc.experiments.tally import tally
from nbsrc.report import render
from nbsrc.report.html import CLAIMS, FINDING, claims_table, markdown, phrase
from nbsrc.report.page import Page


def test_text_stays_text_and_mathematics_becomes_mathml():
    html = markdown(r"<img src=x> $\frac{a}{b}$, [next](B.ipynb) $$x \tag{3}$$")
    assert "&lt;img" in html
    assert "<mfrac>" in html
    assert 'href="B.html"' in html
    assert "(3)" in html
    assert "<mo>&#x0223C;</mo>" in markdown(r"$g \sim U$")
    claim = dict.fromkeys(["id", "section", "statement", "expected", "measured", "verdict"], "<i>")
    assert "<i>" not in claims_table([claim | {"paper": "<i>", "note": "<i>"}])


@pytest.mark.parametrize(
    "text",
    [r"$\text{</mtext><i>}$", r"$x^{$ <i>", "`<i>`", "<details><summary><i></summary>\n</details>"],
)
def test_html_stays_text_inside_mathematics_and_folds(text):
    assert "<i>" not in markdown(text) + phrase(text)


def test_a_phrase_has_mathematics_and_code_but_no_emphasis():
    html = phrase(r"θ*_a and θ*_b, `lr`, $\hat g_p$")
    assert ("θ*_a and θ*_b" in html, "<code>lr</code>" in html, "<msub>" in html) == (True,) * 3


def test_a_solution_is_folded_with_its_code_and_mathematics():
    html = markdown(
        "**Exercise 1.** Why?\n<details><summary>Solution</summary>\n\nSince $x$.\n\n"
        "```python\nassert 1 < 2\n```\n\n</details>\n\nAfter."
    )
    before, folded, after = re.split(r"</?details[^>]*>", html)
    assert ("Why?" in before, "After." in after) == (True, True)
    assert "<math" in folded
    assert '<span class="k">assert</span>' in folded


def test_a_violated_bound_is_reported_where_it_is_violated():
    check = claims.at_most("x", [0.5, 6, 3], [0.4, 2, 4], slack=[0.2, 0, 0])
    assert not check.passed
    assert check.measured == "6, which exceeds the bound, and is 3 times as large (the worst of 3)"


def entry(id, verdict="agrees", **more):
    return vars(claims.Claim(id, "P", "", f"{id} holds.", "", "", None, verdict)) | more


def test_the_tally_and_the_errata_count_what_the_claims_say():
    listed = [
        entry("GS-B1-a", checks=[1]),
        entry("GS-B1-b", checks=[1]),
        entry("GS-A2-c", "differs"),
        entry("GS-A2-d", "not_run"),
        entry("GS-A2-both", parts=["GS-A2-c", "GS-A2-d"]),
        entry("GS-C3-e", ours=True),
        *(entry(id, "differs") for id in ("G2", "C6", "C1")),
        entry("G1"),
    ]
    assert tally(listed) == (
        "Of **4 claims of the papers**, 2 agree, 1 differs and 1 was not run. Of the 2 that are "
        "theory, which we test with the errata corrected, all agree. The one that differs is "
        "“GS-A2-c holds.”"
    )
    assert errata.summary(listed).startswith(
        "Two constants need correcting, and one assumption needs stating."
    )


def test_anchors_stand_at_tagged_cells_and_a_users_run_comes_first():
    def shows(data, **metadata):
        return new_code_cell("", outputs=[new_output("display_data", data)], metadata=metadata)

    cells = [
        new_markdown_cell("## Stored study"),
        new_markdown_cell("## Tested here", metadata={"tags": ["claim:GS-A2-*", "claim:G3"]}),
        shows({"text/markdown": "Live figure"}, tags=["your-run"]),
        new_markdown_cell("## Tested here"),
        shows({"text/markdown": "So.", FINDING: {"text": "So."}}),
        shows({CLAIMS: {"claims": [entry("GS-A2-c"), entry("GS-B1-a")]}}),
    ]
    page = Page("n", "N", {"M": "7"}, "", "", 1, "", stem="n", executed=new_notebook(cells=cells))
    html = render.notebook(page, [])
    order = ["M = 7</code>", "Live figure", 'href="#stored-study"', 'id="stored-study"']
    order += ['id="claim-GS-A2-c"', 'id="claim-G3"', 'id="tested-here"', 'id="tested-here-again"']
    places = [html.index(piece) for piece in [*order, 'id="claim-GS-B1-a"']]
    assert places == sorted(places)
