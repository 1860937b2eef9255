"""Reads sweeps' tables for the notebooks: ours, stored with the project, or the user's own."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from nbsrc.experiments.meta_test import meta_test_departures
from nbsrc.experiments.table import SCORES
from nbsrc.experiments.table_file import read_record, read_table
from nbsrc.locations import shipped
from nbsrc.parameters import BadInput
from nbsrc.problems.catalog import PROBLEMS
from nbsrc.runs.recipe import resolve
from nbsrc.settings import SETTINGS

# A sweep's evaluation can override these, so the rows that it scored say what was used.
META_TEST_SETTINGS = {"checkpoints", "tasks", "episodes", "test_queries"}
# These choose how the same numbers are computed, so they are no part of a protocol.
BACK_END_SETTINGS = {"physics", "kernels"}


class Study(NamedTuple):
    """The rows that may be averaged, and in Markdown where they come from and what is missing."""

    rows: pd.DataFrame
    origin: str


def usable(table: pd.DataFrame, by: list[str], origin: str = "") -> Study:
    """Set aside, by name, each run with a job that did not finish, and refuse to pool unlike runs.

    Within each group of `by`, runs must differ in their seed alone.
    """
    faults = table[table["status"] != "finished"].drop_duplicates([*by, "seed"])
    rows = table[~table.set_index([*by, "seed"]).index.isin(faults.set_index([*by, "seed"]).index)]
    for group, runs in rows.groupby(by, dropna=False):
        if runs["setup"].nunique() > 1:
            settings = runs.loc[:, :"status"].drop(
                columns=["seed", "setup", "run"], errors="ignore"
            )
            differing = [name for name in settings if settings[name].nunique(dropna=False) > 1]
            raise BadInput(
                f"The runs of {dict(zip(by, group, strict=True))} differ in "
                f"{', '.join(differing) or 'the code that made them'}, so they cannot be pooled."
            )
    if len(faults):
        names = (
            f"{f.method} on {f.problem}, seed {f.seed} ({f.status})" for f in faults.itertuples()
        )
        origin += f" **{len(faults)} of the runs are left out:** {'; '.join(names)}."
    return Study(rows, origin.strip())


def stored_files(name: str, folder: str | None = None) -> list[Path]:
    """The tables `name`*.csv[.gz] in the user's `folder`, or else ours."""
    if folder and not Path(folder).is_dir():
        raise BadInput(f"results must be a folder of sweeps' tables, but {folder} is not a folder.")
    for place in [*([Path(folder)] if folder else []), shipped("reports") / "results"]:
        if paths := [path for end in ("csv", "csv.gz") for path in place.glob(f"{name}*.{end}")]:
            return sorted(paths)
    return []


def stored(name: str, by: list[str], folder: str | None = None) -> Study | None:
    """The study in those tables, if there are any."""
    if not (paths := stored_files(name, folder)):
        return None
    tables = [read_table(path) for path in paths]
    for path, table in zip(paths, tables, strict=True):
        if missing := {"status", "setup", *SCORES} - set(table):
            raise BadInput(f"{path} is not a sweep's table: it lacks {sorted(missing)}.")
    return usable(pd.concat(tables, ignore_index=True).drop_duplicates(), by, _origin(paths))


def _origin(paths: list[Path]) -> str:
    """Which tables these are, on what they were made and, for ours, how to remake them."""
    records = [record for path in paths if (record := read_record(path))]
    machines = " and ".join(dict.fromkeys(record["hardware"] for record in records))
    text = f"From {', '.join(f'`{path.name}`' for path in paths)}"
    text += f", which `nbsrc sweep` made on {machines}." if records else "."
    name = paths[0].name.partition(".")[0] if len(paths) == 1 else "NAME"
    if paths[0].parent == shipped("reports") / "results":
        command = f"nbsrc sweep sweeps/study/{name}.yaml --table reports/results/{name}.csv.gz"
        text += f" To remake {'it' if len(paths) == 1 else 'one'}: `{command}`."
    return text


def against_paper(rows: pd.DataFrame, free: Collection[str] = ()) -> tuple[float, list[str]]:
    """These runs' least share of the paper's budget, and the settings in which they depart.

    That covers training and the meta-test. The paper itself varies the settings that are `free`.
    A setting that the table does not record departs, unless we know what it was before it existed.
    """
    shares, departures = [], set()
    for _, own in rows.groupby(["setup", "seed"]):
        run = {k: v.unrecorded for k, v in SETTINGS.items()} | own.iloc[0].dropna().to_dict()
        varied = {name: run[name] for name in free if pd.notna(run.get(name))}
        paper = resolve(run["problem"], run["method"], "paper", **varied).settings
        theirs = dict(paper)
        sizes = [name for name in ("iterations", "M", "N", "horizon") if name in theirs]
        shares.append(math.prod(run[n] / theirs[n] for n in sizes if pd.notna(run.get(n))))
        training = set(theirs) - {"iterations"} - META_TEST_SETTINGS - BACK_END_SETTINGS
        departures |= {name for name in training if run.get(name) != theirs[name]}
        departures |= {"iterations"} if run["iterations"] > paper.iterations else set()
        departures |= meta_test_departures(own, paper)
    return min(shares, default=0.0), sorted(departures)


def best_settings(table: pd.DataFrame) -> pd.DataFrame:
    """A grid search's winners: for each problem and method, the rows' best mean over seeds.

    It looks at the last checkpoint and update on training or validation tasks, never test tasks.
    """
    rows = usable(table, ["setup"]).rows.query("split != 'test'")
    if rows.empty:
        raise BadInput("A search must be scored off the test tasks: evaluate with `split: train`.")
    for column in ("checkpoint", "updates"):
        rows = rows[rows[column] == rows.groupby("setup")[column].transform("max")]
    rows = rows.assign(mean=rows.groupby(["setup", "test_alpha"])["mean"].transform("mean"))
    built_in = rows["problem"].map({name: p.higher_is_better for name, p in PROBLEMS.items()})
    higher = rows.get("higher_is_better", built_in).fillna(built_in).astype(bool)
    merit = rows["mean"].where(higher, -rows["mean"])
    return rows.loc[merit.groupby([rows["problem"], rows["method"]], sort=False).idxmax()]
