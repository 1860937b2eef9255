"""Claims, and the checks on numbers that decide their verdicts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

Verdict = Literal["agrees", "differs", "undecided", "not_run"]
VERDICTS: dict[bool | None, Verdict] = {True: "agrees", False: "differs", None: "undecided"}

# The chance that one check on random data fails although its claim is true. A report makes
# about a hundred such checks, so each must be strict about crying wolf.
FALSE_ALARM = 1e-4
STANDARD_ERRORS = 4

# Where each experiment departs from the authors' code even at the paper's settings.
_IMAGES = (
    "the weight update and its rate, scoring the last network and not the best, equal test "
    "episodes for each task, and an initial network for each seed"
)
OUR_DEPARTURES = {
    "meta_rl": "a plain test-time step for their Adam, scoring each simulator's first episode, "
    "checkpoints one update earlier, exact Hessian products, a floor on the adapted policy's "
    "noise, MuJoCo 3's physics with refreshed constants, and on Meta-World today's scenes with "
    "fixed goals",
    "sinusoid": "the supplement's $\\eta_p$, forty times that of their commands, and each test "
    "task's plain mean over equally many episodes",
    "images": _IMAGES,
    "mini_imagenet": f"which method samples uniformly, {_IMAGES}",
}
# The columns of a sweep's table in which runs commonly depart from a paper's.
WORDS = {
    "alpha": "the inner learning rate",
    "lr": "the outer learning rate",
    "eta_p": "the task weights' learning rate",
    "M": "the tasks in a batch",
    "N": "the samples that a task adapts on",
    "adapt_norm": "whether the inner step moves batch norm",
    "iterations": "the length of training",
    "checkpoints": "the points in training that are scored",
    "split": "the set of tasks that is scored",
    "tasks": "the number of test tasks",
    "updates": "the updates at test time",
    "test_alpha": "the learning rate at test time",
    "test_optimizer": "the optimiser at test time",
    "test_episodes": "the episodes that score a task",
    "test_queries": "the examples that score an episode",
}


@dataclass(frozen=True)
class Check:
    """One comparison, in words and as its outcome."""

    label: str
    expected: str
    measured: str
    passed: bool


@dataclass(frozen=True)
class Claim:
    """An entry of claims.json. `budget_share` is None where the paper has no budget to share.

    A claim that is `ours` is about the paper's model, but the paper does not make it. One with
    `parts` only joins the claims of those ids. Neither counts in the tally of the papers' claims.
    """

    id: str
    paper: str
    section: str
    statement: str
    expected: str
    measured: str
    budget_share: float | None
    verdict: Verdict
    note: str = ""
    checks: tuple[Check, ...] = ()
    ours: bool = False
    parts: tuple[str, ...] = ()


def _numbers(label: str, *values: ArrayLike) -> list[np.ndarray]:
    """Broadcast the values. A NaN raises, or a bug would pass for a counterexample."""
    arrays = np.broadcast_arrays(*(np.asarray(value, dtype=float) for value in values))
    if arrays[0].size == 0 or any(np.isnan(array).any() for array in arrays):
        raise ValueError(f"The check {label!r} was given NaN or no numbers.")
    return [array.ravel() for array in arrays]


def equal(label: str, measured: ArrayLike, expected: ArrayLike, tolerance: float) -> Check:
    """All entries agree to within an absolute `tolerance`."""
    got, wanted = _numbers(label, measured, expected)
    error = np.abs(got - wanted).max()
    if got.size == 1:
        words = f"{wanted[0]:.4g} ± {tolerance:.2g}", f"{got[0]:.4g}"
    else:
        words = f"error ≤ {tolerance:.2g}", f"largest error {error:.2g} in {got.size} values"
    return Check(label, *words, bool(error <= tolerance))


def near(label: str, estimate: ArrayLike, expected: ArrayLike, standard_error: ArrayLike) -> Check:
    """Monte Carlo estimates lie within four standard errors of their exact values."""
    got, wanted, errors = _numbers(label, estimate, expected, standard_error)
    distance = (np.abs(got - wanted) / errors).max()
    return Check(
        label,
        f"within {STANDARD_ERRORS} standard errors",
        f"{'at most ' if got.size > 1 else ''}{distance:.2g} standard errors off",
        bool(distance <= STANDARD_ERRORS),
    )


def at_most(label: str, actual: ArrayLike, bound: ArrayLike, slack: ArrayLike = 0) -> Check:
    """actual ≤ bound + slack everywhere, reported where it is tightest or most exceeded.

    `slack` is for rounding, or for a few standard errors where `actual` is an estimate.
    """
    got, limit, spare = _numbers(label, actual, bound, slack)
    positive, passed = got > 0, bool((got <= limit + spare).all())
    if not passed:
        i = np.argmax(got - limit - spare)
        times = f", and is {got[i] / limit[i]:.3g} times as large" if limit[i] > 0 else ""
        ratio = f", which exceeds the bound{times}"
    elif positive.any():
        i = np.flatnonzero(positive)[np.argmin(limit[positive] / got[positive])]
        ratio = f", bound ÷ actual = {limit[i] / got[i]:.3g}"
    else:
        i, ratio = np.argmin(limit - got), ""
    where = f" (the {'tightest' if passed else 'worst'} of {got.size:,})" if got.size > 1 else ""
    allowed = f" (+ {spare[i]:.2g} for error)" if spare[i] > 1e-6 * abs(limit[i]) else ""
    return Check(label, f"≤ {limit[i]:.4g}{allowed}", f"{got[i]:.4g}{ratio}{where}", passed)


def between(label: str, value: float, low: float = -np.inf, high: float = np.inf) -> Check:
    """low ≤ value ≤ high."""
    _numbers(label, value)
    span = f"{low:.3g} to {high:.3g}"
    span = f"≤ {high:.3g}" if np.isinf(low) else f"≥ {low:.3g}" if np.isinf(high) else span
    return Check(label, span, f"{value:.3g}", bool(low <= value <= high))


def log_slope(x: ArrayLike, y: ArrayLike) -> float:
    """The exponent k of the best fit y ∝ x^k."""
    return float(np.polyfit(np.log(x), np.log(y), 1)[0])


def coverage(label: str, failures: int, trials: int, delta: float) -> Check:
    """A bound fails with probability at most `delta`, up to binomial error."""
    test = stats.binomtest(int(failures), int(trials), delta, alternative="greater")
    measured = f"{int(failures):,} of {int(trials):,} fail ({failures / trials:.3g})"
    return Check(label, f"failure rate ≤ {delta:.3g}", measured, bool(test.pvalue > FALSE_ALARM))


def source(id: str) -> tuple[str, str]:
    """The paper and section in an id: GS-C3-thm3 is Gao & Sener, C.3. An erratum's has none."""
    paper = "Gao & Sener" if id.startswith("G") else "Collins et al."
    section = re.match(r"(?:GS|CMS)-([A-Z])(\d?)-", id)
    return paper, ".".join(filter(None, section.groups())) if section else ""


def claim(
    id: str, statement: str, *checks: Check, section: str = "", note: str = "", ours: bool = False
) -> Claim:
    """A claim that agrees if every check passes, and differs otherwise.

    An erratum (G1, C6, ...) states and checks the printed form, so a confirmed one differs. It
    gives its `section`, and says in `note` whether the paper's conclusion survives.
    """
    if not checks:
        raise ValueError(f"The claim {id} needs a check that could fail.")
    paper, from_id = source(id)
    return Claim(
        id,
        paper,
        section or from_id,
        statement,
        expected="; ".join(f"{c.label}: {c.expected}" for c in checks),
        measured="; ".join(f"{c.label}: {c.measured}" for c in checks),
        budget_share=None,
        verdict="agrees" if all(c.passed for c in checks) else "differs",
        note=note,
        checks=checks,
        ours=ours,
    )


def in_words(settings: Sequence[str]) -> str:
    """Settings and options of the meta-test, each in words with its name: "the rate (`lr`)"."""
    return ", ".join(
        f"{WORDS[name]} (`{name}`)" if name in WORDS else f"`{name}`" for name in settings
    )


def empirical(
    id: str,
    statement: str,
    expected: str,
    measured: str,
    *,
    holds: bool | None,
    budget_share: float,
    settled_by: str,
    departures: Sequence[str] = (),
    remark: str = "",
) -> Claim:
    """A claim about the paper's full training; `holds` is None where the interval cannot tell.

    A short run never confirms or refutes a claim about the end of a long one, and neither does
    one whose settings hold `departures` from the paper's. `settled_by` names the file in
    sweeps/paper that holds the full experiment. `remark` ends the note.
    """
    verdict, note = VERDICTS[holds], ""
    if budget_share < 1:
        verdict, note = "undecided", "The runs are shorter than the paper's."
    elif departures:
        verdict, note = "undecided", f"The runs differ from the paper's in {in_words(departures)}."
    elif holds is None:
        verdict, note = "undecided", "The seeds are too few to tell."
    if note:
        first = "" if budget_share < 1 or departures else ", add seeds to the file and run"
        note += f" To settle it{first}: {full_experiment(settled_by)}."
    if verdict == "differs":
        note = (
            "Our departures from the authors' code may be the cause: "
            f"{OUR_DEPARTURES[settled_by]} (`docs/departures.md`)."
        )
    note = f"{note} {remark}".strip()
    return Claim(id, *source(id), statement, expected, measured, budget_share, verdict, note)


def joined(id: str, statement: str, parts: Sequence[Claim]) -> Claim:
    """The claim that all of `parts` hold. It takes the verdict of the part that fares worst."""
    order = ["differs", "undecided", "not_run", "agrees"]
    worst = min(parts, key=lambda part: order.index(part.verdict))
    return replace(
        worst,
        id=id,
        statement=statement,
        expected="each part agrees",
        measured="; ".join(f"{part.id}: {part.verdict.replace('_', ' ')}" for part in parts),
        parts=tuple(part.id for part in parts),
    )


def full_experiment(name: str) -> str:
    """The commands that run one of the papers' experiments whole, and report on it."""
    sweep = f"nbsrc sweep sweeps/paper/{name}.yaml --table mine/{name}.csv"
    return f"`{sweep}`, then `nbsrc report --results mine`"


def not_run(id: str, statement: str, expected: str, needs: str) -> Claim:
    """A claim that this report lacked the data or the compute for. `needs` says which."""
    return Claim(id, *source(id), statement, expected, needs, 0.0, "not_run")
