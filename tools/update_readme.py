"""Rewrites the README's findings, figures and tally from the stored results.

    python tools/update_readme.py [REPORT]

The findings come from the tables in reports/results. The tally comes from reports/verdicts.json,
which is first renewed from the folder of a built report if one is given.
"""

import json
import re
import sys
import textwrap
from pathlib import Path
from typing import Any

from nbsrc.experiments import errata
from nbsrc.experiments.tally import is_theory, of_the_papers, tally
from nbsrc.report.overview import Question
from nbsrc.views.findings import questions

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
FIGURES = ROOT / "reports" / "figures"
VERDICTS = ROOT / "reports" / "verdicts.json"
WRITTEN = re.compile(
    r"(?<=<!-- tools/update_readme.py writes from here -->\n).*(?=<!-- to h)", re.S
)


def verdicts(claims: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """What the tally needs of claims.json."""
    quoted = [claim for claim in of_the_papers(claims) if claim["verdict"] == "differs"]
    return [
        {key: claim[key] for key in ("id", "verdict", "ours", "parts")}
        | {"checks": is_theory(claim)}
        | {key: claim[key] for key in ("statement", "note") if claim in quoted}
        for claim in claims
    ]


def _paragraph(text: str) -> str:
    return textwrap.fill(text, 110, break_on_hyphens=False, break_long_words=False)


def section(asked: list[Question], claims: list[dict[str, Any]]) -> str:
    """Each question's answer with its figure, the other findings' headlines, and the tally."""
    blocks = []
    for question in asked:
        answer, *others = question.findings
        blocks += [
            f"### {question.words}",
            _paragraph(f"**{answer.headline}** {answer.text}"),
            f'<img src="reports/figures/{answer.name}.png" width="500" alt="{answer.alt}">',
            _paragraph(answer.basis),
            "The report has the numbers and a figure for each of our other findings:",
            "\n".join(f"- {finding.headline}." for finding in others),
        ]
    gaps = f"The report also lists {len(errata.GAPS)} gaps in proofs, whose results stand."
    blocks += [
        "### Do the papers' claims hold?",
        _paragraph(tally(claims)),
        _paragraph(f"The papers' slips are small. {errata.summary(claims)} {gaps}"),
    ]
    return "\n" + "\n\n".join(blocks) + "\n\n"


def main(report: str | None = None) -> None:
    if report:
        entries = verdicts(json.loads(Path(report, "claims.json").read_bytes()))
        lines = ",\n".join(json.dumps(entry, ensure_ascii=False) for entry in entries)
        VERDICTS.write_text(f"[\n{lines}\n]\n", encoding="utf-8")
    asked = questions()
    FIGURES.mkdir(exist_ok=True)
    for answer in (question.findings[0] for question in asked):
        (FIGURES / f"{answer.name}.png").write_bytes(answer.png)
    text = section(asked, json.loads(VERDICTS.read_bytes()))
    README.write_text(WRITTEN.sub(lambda _: text, README.read_text("utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
