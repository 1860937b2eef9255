"""The runs that have had the paper's whole budget, and when they take the short ones' place."""

import pandas as pd

from nbsrc.experiments.meta_test import meta_test
from nbsrc.experiments.orderings import RESCORINGS, SEEDS
from nbsrc.experiments.results import Study, stored, stored_files
from nbsrc.views.curves import panels, seed_curves
from nbsrc.views.meta_rl.results import AXES, comparisons
from nbsrc.views.style import method_name, name_curves, show, table

RUNS = ["problem", "method"]


def promoted(short: Study | None, full: Study | None) -> Study | None:
    """The short study, but with the full-budget runs of each pair that has all its seeds."""
    if not full:
        return short
    names = comparisons(full.rows)
    seeds = full.rows.groupby([names, "method"])["seed"].nunique()
    ready = [name for name, own in seeds.groupby(level=0) if len(own) == 2 and own.min() >= SEEDS]
    if not ready:
        return short
    rows = full.rows[names.isin(ready)]
    if not short:
        return Study(rows, full.origin)
    kept = short.rows[~comparisons(short.rows).isin(ready)]
    return Study(pd.concat([rows, kept], ignore_index=True), f"{full.origin} {short.origin}")


def stored_studies(results: str | None) -> tuple[Study | None, Study | None]:
    """The study behind Figures 4 and 5, and all the full-budget runs.

    Our runs never take the place of a study in the user's `results` folder.
    """
    short, full = (stored(name, RUNS, results) for name in ("meta_rl", "locomotion"))
    own_short, own_full = (
        stored_files(name, results) != stored_files(name) for name in ("meta_rl", "locomotion")
    )
    return short if own_short and not own_full else promoted(short, full), full


def last_returns(rows: pd.DataFrame) -> pd.DataFrame:
    """Each method's mean return at its last checkpoint, in every way that it was scored there."""
    rows = rows[rows["checkpoint"] == rows["iterations"]]
    tested, most = meta_test(rows), int(rows["updates"].max())
    ways = {"before updating": tested.query("updates == 0")}
    ways |= {"after one update": tested.query("updates == 1")}
    if most > 1:
        ways[f"after {most}"] = meta_test(rows, most).query("updates == @most")
    for name, how in RESCORINGS.items():
        ways[f"after one, {how}"] = rows[(rows["evaluation"] == name) & (rows["updates"] == 1)]
    means = {way: own.groupby(RUNS)["mean"].mean() for way, own in ways.items() if len(own)}
    return pd.DataFrame({"seeds": tested.groupby(RUNS)["seed"].nunique()} | means).reset_index()


def show_full_runs(study: Study) -> None:
    """Their curves and last returns, paired or not."""
    once = meta_test(study.rows).query("updates == 1")
    families = dict(list(once.groupby("problem", sort=False)))
    finished = once.groupby([*RUNS, "seed"]).ngroups
    runs = "1 run has" if finished == 1 else f"{finished} runs have"
    figure, axes = panels(list(families), f"{runs} had the paper's whole budget")
    for ax, own in zip(axes, families.values(), strict=True):
        name_curves(seed_curves(own, "samples", "mean", ax)).set(**AXES)
    show(figure, f"{once['tasks'].min():,.0f} test tasks at each checkpoint. {study.origin}")
    last = last_returns(study.rows)
    table(
        last.assign(method=last["method"].map(method_name)).rename(
            columns={"problem": "environment"}
        ),
        "The mean return at the last checkpoint. The runs use our own simulator of MuJoCo's "
        "equations, and a plain gradient step at test time. The authors' code takes an Adam step, "
        "and carries Adam's moments from each task to the next.",
    )
