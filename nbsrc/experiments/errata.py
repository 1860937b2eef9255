"""The slips that we found in the papers' supplements, by how much they matter.

None changes a rate of convergence or a conclusion. A notebook tests each erratum as it is printed.
A gap is a step of a proof that fails although its result holds, so it has no verdict.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple


class Kind(NamedTuple):
    """A kind of erratum: its heading, what to say of one and of several, and its members."""

    heading: str
    one: str
    several: str
    ids: tuple[str, ...]


KINDS = (
    Kind(
        "Constants to correct",
        "constant needs correcting",
        "constants need correcting",
        ("G2", "G5", "C6"),
    ),
    Kind(
        "Assumptions to state",
        "assumption needs stating",
        "assumptions need stating",
        ("C1", "C2", "C4", "C8"),
    ),
    Kind(
        "Misprints",
        "line is a misprint, in the paper or in our machine-read (OCR) copy",
        "lines are misprints, in the papers or in our machine-read (OCR) copy",
        ("G1", "G4", "C5"),
    ),
)
ERRATA = {id for kind in KINDS for id in kind.ids}
GAPS = {
    "G3": "Steps (17) and (21) need equal learning rates in training and at test time. The "
    "bounds (18) and (22) hold without that, since every risk lies between 0 and $\\Delta$.",
    "G6": "The proof of Lemma 3 bounds centred terms by $\\beta\\eta$, but they can reach "
    "$2\\beta\\eta$. The lemma holds, by a sharper form of Bernstein's inequality.",
    "G7": "The gradient estimate in B.2 lacks a factor $1/N$, and C.3 has a slip in a projector "
    "and one in a cross-reference. Nothing depends on them.",
    "C3": "Steps (40) and (41) in the proof of Lemma 2 take matrices that differ between episodes "
    "out of an average. The lemma holds, as a direct bound on the Hessian shows.",
    "C7": "Step (92) does not follow from the printed definitions. It holds once the noise is "
    "defined as the exact gradient minus its estimate, and the exact gradient is projected.",
}
_NUMBERS = ("no", "one", "two", "three", "four")


def summary(claims: Iterable[Mapping[str, Any]]) -> str:
    """The errata that these claims confirm, counted by kind in a sentence or two."""
    confirmed = {claim["id"] for claim in claims if claim["verdict"] == "differs"}
    counts = {kind: len(confirmed.intersection(kind.ids)) for kind in KINDS}
    parts = [f"{_NUMBERS[n]} {k.one if n == 1 else k.several}" for k, n in counts.items() if n]
    if not parts:
        return ""
    listed = ", and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    return (
        f"{listed[0].upper()}{listed[1:]}. None of this changes a rate of convergence or a "
        "conclusion."
    )
