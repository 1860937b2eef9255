"""Collins et al.'s Table 4 (Appendix J.2): its six columns for our runs, and the verdicts on them.

The frames are an image sweep's rows. The rules are those of `robustness`, and notebook J.2 gives
the reasons for them.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nbsrc.experiments import claims
from nbsrc.experiments.results import against_paper
from nbsrc.experiments.robustness import Published, all_hold, has_sign, reproduces
from nbsrc.experiments.statistics import mean_interval

COLUMNS = ["Train weighted", "Train mean", "Train worst", "Test mean", "Test worst", "Test std"]
ROW = ["ways", "N", "variant"]  # These pick a row of the table.
LEARNERS = ("TR-MAML", "MAML")
SEEDS = 3  # The paper's number of runs. A study that has fewer so far is not judged early.


def printed(rows: Mapping[tuple[int, int, str], str]) -> pd.DataFrame:
    """The paper's table as a frame of text, from a line of six cells for each row."""
    index = pd.MultiIndex.from_tuples(rows, names=ROW)
    return pd.DataFrame([line.split() for line in rows.values()], index, COLUMNS)


def named(rows: pd.DataFrame) -> pd.DataFrame:
    """A sweep's rows, with the learner's name as `variant`. The functions below need it."""
    plain = np.where(rows["sampling"] == "uniform", "Uniform MAML", "MAML")
    return rows.assign(variant=np.where(rows["method"] == "tr-maml", "TR-MAML", plain))


def adapted(rows: pd.DataFrame, evaluation: str) -> pd.DataFrame:
    """The rows of one evaluation that were scored after all the inner steps."""
    return rows[(rows["evaluation"] == evaluation) & (rows["updates"] == rows["inner_steps"])]


def _six_columns(run: pd.DataFrame) -> pd.Series:
    train, test = (run.loc[run["split"] == split, "mean"] for split in ("train", "test"))
    weighted = train @ run.loc[train.index, "frequency"]
    values = [weighted, train.mean(), train.min(), test.mean(), test.min(), test.std(ddof=0)]
    return 100 * pd.Series(values, COLUMNS)


def per_seed(rows: pd.DataFrame) -> pd.DataFrame:
    """The table's row for each run, in percent, from the run's final accuracy on each task."""
    runs = adapted(rows, "final").groupby([*ROW, "seed"])
    return runs[["split", "mean", "frequency"]].apply(_six_columns)


def budget(rows: pd.DataFrame) -> tuple[float, list[str]]:
    """The share of the paper's training episodes, and the settings that depart from its own."""
    share, departures = against_paper(rows, free=["ways", "N", "sampling"])
    return share, [name for name in departures if name != "weight_rule"]  # The paper has both.


def _has_both(rows: pd.DataFrame) -> bool:
    return set(LEARNERS) <= set(rows["variant"])


def _nearness(rows: pd.DataFrame) -> tuple[bool, bool, float]:
    """Orders studies by how near they come to the paper's experiment."""
    share, departures = budget(rows)
    return _has_both(rows), not departures, share


def by_size(studies: Sequence[pd.DataFrame]) -> dict[Any, pd.DataFrame]:
    """For each pair (ways, shots), its runs in whichever study is nearest the paper's."""
    groups = [group for rows in studies for group in rows.groupby(["ways", "N"])]
    return dict(sorted(groups, key=lambda group: _nearness(group[1])))


def judge(
    id: str,
    statement: str,
    studies: Sequence[pd.DataFrame],
    column: str,
    target: int | list[Published],
    *,
    sweep: str,
    needs: str,
) -> claims.Claim:
    """Judge one column in whichever of the `studies` is nearest the paper's.

    `target` is the sign of TR-MAML minus MAML, or else the paper's figures for the two. If no
    study has both learners, the claim says what it `needs`, and names the `sweep` that settles it.
    """
    expected = "each learner's figure lies in the paper's interval"
    if isinstance(target, int):
        side = "above" if target > 0 else "below"
        expected = f"TR-MAML minus MAML is {side} 0, with 95% confidence"
    if not any(map(_has_both, studies)):
        return claims.not_run(id, statement, expected, f"{needs}: {claims.full_experiment(sweep)}")
    rows = max(filter(_has_both, studies), key=_nearness)
    share, departures = budget(rows)
    scores = per_seed(rows)[column].unstack("variant")
    if isinstance(target, int):
        gaps = (scores["TR-MAML"] - scores["MAML"]).dropna().groupby("N")
        holds = all_hold(has_sign(own, target) for _, own in gaps)
        measured = [f"{shots}-shot: {mean_interval(own)} points" for shots, own in gaps]
    else:
        holds = reproduces([scores[name].dropna() for name in LEARNERS], target)
        measured = [f"{name}: {mean_interval(scores[name].dropna())}" for name in LEARNERS]
    seeds = int(scores[list(LEARNERS)].notna().all(axis=1).groupby("N").sum().min())
    too_few = f"A verdict needs {SEEDS} seeds of both learners, not {seeds}."
    return claims.empirical(
        id,
        statement,
        expected,
        "; ".join(measured),
        holds=holds if seeds >= SEEDS else None,
        budget_share=share,
        settled_by=sweep,
        departures=departures,
        remark="" if seeds >= SEEDS else too_few,
    )


def judge_columns(
    paper: pd.DataFrame,
    columns: Mapping[str, tuple[str, str]],
    studies: Sequence[pd.DataFrame],
    needs: str,
) -> list[claims.Claim]:
    """A claim for each of these columns, at each number of ways and shots in the `paper`'s table.

    `columns` gives each the end of its claim's id, and its meaning in words. Where the paper's
    two intervals are apart the claim is their order, and where they overlap it is the two figures.
    """
    verdicts = []
    for ways, shots in paper.index.droplevel("variant").unique():
        alike = [rows[(rows["ways"] == ways) & (rows["N"] == shots)] for rows in studies]
        for column, (suffix, words) in columns.items():
            cells = [paper.loc[(ways, shots, name), column] for name in LEARNERS]
            target, finding = _papers_result(cells, words)
            id = f"CMS-J2-{ways}-{shots}-{suffix}"
            statement = f"At {ways} ways and {shots} shot{'s' * (shots > 1)}, {finding}."
            verdicts.append(
                judge(id, statement, alike, column, target, sweep="images", needs=needs)
            )
    return verdicts


def _papers_result(cells: list[str], words: str) -> tuple[int | list[Published], str]:
    """What TR-MAML's cell and MAML's show, as a target for `judge` and in words."""
    robust, plain = (Published(*map(float, cell.split("±"))) for cell in cells)
    if robust.overlaps(plain):
        return [robust, plain], f"TR-MAML scores {cells[0]} and MAML {cells[1]} on {words}"
    sign, side = (1, "above") if robust.figure > plain.figure else (-1, "below")
    return sign, f"TR-MAML is {side} MAML on {words} ({' against '.join(cells)})"
