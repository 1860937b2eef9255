"""The report's pages as HTML: a notebook's, the index, the reader's runs and their comparison.

`report` is always the pages of the folder's report, which the menu lists. It may be empty.
"""

import base64
import re
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from typing import Any

import vl_convert
from markupsafe import Markup
from pygments.formatters import HtmlFormatter

from nbsrc.experiments import errata, tally
from nbsrc.report.article import article, gaps
from nbsrc.report.catalog import PARTS
from nbsrc.report.folder import comparison_file
from nbsrc.report.html import FINDING, templates, verdict
from nbsrc.report.outputs import outputs
from nbsrc.report.overview import Question
from nbsrc.report.page import Page, tags


def assets() -> list[bytes]:
    """The content of `folder.ASSETS`. What is not ours comes from the package that maintains it."""
    own = files("nbsrc.report") / "templates"
    light, dark = (HtmlFormatter(style=style) for style in ("friendly", "github-dark"))
    colours = [
        *light.get_token_style_defs("pre"),
        "@media screen and (prefers-color-scheme: dark) {",
        "pre span[class] { color: inherit; font-style: normal; }",
        *(rule.replace("pre .", "pre span[class].") for rule in dark.get_token_style_defs("pre")),
        "}",
    ]
    font = Path(str(distribution("ziamath").locate_file("ziamath/fonts/STIXTwoMath-Regular.ttf")))
    return [
        (own / "report.css").read_bytes() + "\n".join(colours).encode(),
        (own / "report.js").read_bytes(),
        vl_convert.javascript_bundle().encode(),  # type: ignore[call-arg]
        font.read_bytes(),
    ]


def _render(template: str, file: str, report: list[Page], **values: Any) -> str:
    shared = {"root": "../" * file.count("/"), "report": report, "parts": PARTS}
    return templates().get_template(template).render(shared | values)


def notebook(page: Page, report: list[Page]) -> str:
    """A notebook's page. One of the reader's own opens with what they set, and what came of it."""
    place = report.index(page) if page.in_report else None
    own_run = [] if page.in_report or not page.parameters else page.tagged("your-run")
    return _render(
        "notebook.html",
        page.stem,
        report,
        page=page,
        article=article(page),
        own_run=[html for cell in own_run for html in outputs(cell)],
        before=report[place - 1] if place else None,
        after=report[place + 1] if place is not None and place + 1 < len(report) else None,
    )


def index(pages: list[Page], questions: list[Question], fault: str, preset: str) -> str:
    """The index: the answers, the findings behind them, where to go next, and then the claims."""
    claims = [claim for page in pages for claim in page.claims]
    by_id, theirs = {claim["id"]: claim for claim in claims}, tally.of_the_papers(claims)
    groups: dict[str, list[tally.Entry]] = {}
    for claim in theirs:
        kind = "theory" if tally.is_theory(claim) else "experiments"
        groups.setdefault(f"{claim['paper']}: {kind}", []).append(claim)
    discussed = {id: page.link(id) for page in pages for id in gaps(page)}
    return _render(
        "index.html",
        "index.html",
        pages,
        named={page.name: page for page in pages},
        questions=questions,
        fault=fault,
        preset=preset,
        robots=[html for page in pages for cell in page.tagged("robots") for html in outputs(cell)],
        theirs=theirs,
        groups=groups,
        tally_text=tally.tally(claims),
        ours=[claim for claim in claims if claim["ours"]],
        errata={kind: [by_id[id] for id in kind.ids if id in by_id] for kind in errata.KINDS},
        errata_ids=errata.ERRATA,
        errata_text=errata.summary(claims),
        gaps={id: (text, discussed[id]) for id, text in errata.GAPS.items() if id in discussed},
        png=lambda content: f"data:image/png;base64,{base64.b64encode(content).decode()}",
    )


def comparable(name: str, pages: list[Page]) -> list[Page]:
    """The finished runs of one notebook, the report's first and then by age."""
    runs = [page for page in pages if page.name == name and not page.error and page.executed]
    return sorted(runs, key=lambda page: (not page.in_report, page.made))


def your_runs(report: list[Page], pages: list[Page]) -> str:
    """The list of the pages that are no part of the report, by notebook."""
    names = dict.fromkeys(page.name for page in pages if not page.in_report and not page.error)
    runs = {name: [p for p in pages if p.name == name and not p.error] for name in sorted(names)}
    compared = {n: comparison_file(n) for n in names if len(comparable(n, pages)) > 1}
    return _render("your_runs.html", "your-runs.html", report, runs=runs, compared=compared)


def _results(page: Page) -> Iterator[tuple[tuple[str, int], Markup]]:
    """What each cell showed, by its heading and its place under that, less the conclusion.

    So runs still line up after an edit to the code. The reader's live run has no heading.
    """
    heading, places = "", Counter[str]()
    for cell in page.cells:
        concludes = any(FINDING in output.get("data", {}) for output in cell.get("outputs", []))
        if cell.cell_type == "markdown":
            heading = [heading, *re.findall(r"^#+ (.*)", cell.source, re.MULTILINE)][-1]
        elif not concludes and (html := Markup().join(outputs(cell))):
            under = "" if "your-run" in tags(cell) else heading
            places[under] += 1
            yield (under, places[under]), html


def comparison(runs: list[Page], report: list[Page]) -> str:
    """Runs of one notebook in columns: their parameters and findings, and all that differs."""
    results = [dict(_results(page)) for page in runs]
    keys = sorted(dict.fromkeys(k for shown in results for k in shown), key=lambda k: bool(k[0]))
    rows = [(key[0], [shown.get(key, Markup()) for shown in results]) for key in keys]
    verdicts = [{claim["id"]: verdict(claim) for claim in page.claims} for page in runs]
    ids = dict.fromkeys(id for own in verdicts for id in own)
    return _render(
        "comparison.html",
        comparison_file(runs[0].name),
        report,
        runs=runs,
        rows=[(heading, cells) for heading, cells in rows if len(set(cells)) > 1],
        changed=[id for id in ids if len({own.get(id) for own in verdicts}) > 1],
    )
