"""Counts the verdicts of a report's claims, for its index and for the README."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from nbsrc.experiments.errata import ERRATA

Entry = Mapping[str, Any]  # An entry of claims.json.

# What to say of one claim with this verdict, and of several.
VERBS = {
    "agrees": ("agrees", "agree"),
    "differs": ("differs", "differ"),
    "undecided": ("is undecided", "are undecided"),
    "not_run": ("was not run", "were not run"),
}


def of_the_papers(claims: Iterable[Entry]) -> list[Entry]:
    """The claims that count: no erratum, none of our own, and none that only joins others."""
    return [c for c in claims if not (c["id"] in ERRATA or c["ours"] or c["parts"])]


def is_theory(claim: Entry) -> bool:
    """Whether exact checks decide it, as against an interval over training runs."""
    return bool(claim["checks"])


def _counted(claims: list[Entry]) -> str:
    counts = Counter(claim["verdict"] for claim in claims)
    if len(counts) == 1 and len(claims) > 1:
        return f"all {VERBS[claims[0]['verdict']][1]}"
    parts = [f"{n} {verbs[n > 1]}" for verdict, verbs in VERBS.items() if (n := counts[verdict])]
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def tally(claims: Iterable[Entry]) -> str:
    """How the papers' claims fare, in a paragraph of Markdown."""
    theirs = of_the_papers(claims)
    if not theirs:
        return ""
    sentences = [f"Of **{len(theirs)} claims of the papers**, {_counted(theirs)}."]
    if theory := [claim for claim in theirs if is_theory(claim)]:
        sentences.append(
            f"Of the {len(theory)} that are theory, which we test with the errata corrected, "
            f"{_counted(theory)}."
        )
    differ = [claim for claim in theirs if claim["verdict"] == "differs"]
    if len(differ) == 1:
        sentences += [f"The one that differs is “{differ[0]['statement']}”", differ[0]["note"]]
    return " ".join(sentences).strip()
