"""An executed notebook as an article: its cells as HTML, its contents, and its claims' anchors."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

from markupsafe import Markup

from nbsrc.experiments.errata import GAPS
from nbsrc.report.html import CLAIMS, markdown
from nbsrc.report.outputs import outputs
from nbsrc.report.page import INJECTED, Page, tags


class Section(NamedTuple):
    """One cell. `anchors` are the ids of the claims that it tests; it records `claims`."""

    anchors: list[str]
    prose: Markup
    code: str
    unfolded: bool
    outputs: list[Markup]
    claims: list[dict[str, Any]]


class Article(NamedTuple):
    """The sections, and each heading's HTML by its id."""

    sections: list[Section]
    contents: dict[str, Markup]


def gaps(page: Page) -> list[str]:
    """The ids of the gaps in proofs that this page discusses."""
    return [id for id in GAPS if page.place(id) is not None]


def _claim_ids(cell: Any) -> list[str]:
    bundles = (output.get("data", {}).get(CLAIMS) for output in cell.get("outputs", []))
    return [claim["id"] for bundle in bundles if bundle for claim in bundle["claims"]]


def _anchors(page: Page) -> dict[int, list[str]]:
    """The ids by cell. A claim without a tagged cell is anchored where the notebook records it."""
    places = {id: number for number, cell in enumerate(page.cells) for id in _claim_ids(cell)}
    anchors = defaultdict(list)
    for id in [*places, *gaps(page)]:
        tagged = page.place(id)
        anchors[places[id] if tagged is None else tagged].append(id)
    return anchors


def article(page: Page) -> Article:
    """Render a page's cells."""
    contents: dict[str, Markup] = {}
    ids: set[str] = set()

    def with_id(heading: re.Match[str]) -> str:
        level, html = heading[1], Markup(heading[2])
        id = "-".join(re.findall(r"\w+", html.striptags().lower())) or "section"
        while id in ids:
            id += "-again"
        ids.add(id)
        if level == "2":
            contents[id] = Markup(re.sub(r"</?a\b[^>]*>", "", html))
        return f'<h{level} id="{id}">{html}</h{level}>'

    sections, anchors, claims = [], _anchors(page), page.claims
    for number, cell in enumerate(page.cells):
        prose = Markup()
        if cell.cell_type == "markdown":
            html = markdown(cell.source.removeprefix(f"# {page.title}"))
            prose = Markup(re.sub(r"<h([1-4])>(.*?)</h\1>", with_id, html))
        code = cell.source if cell.cell_type == "code" and INJECTED not in tags(cell) else ""
        recorded = [claim for claim in claims if claim["id"] in _claim_ids(cell)]
        unfolded = "algorithm" in tags(cell)
        sections.append(
            Section(anchors.get(number, []), prose, code, unfolded, list(outputs(cell)), recorded)
        )
    return Article(sections, contents)
