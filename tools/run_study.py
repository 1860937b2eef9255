"""Runs sweep files that take days, and adds each run to its table as soon as it is scored.

    python tools/run_study.py sweeps/study/locomotion-cheetah.yaml ... --out RUNS --tables TABLES

`nbsrc sweep` writes its table only at the end, and needs every run's folder until then. Here a run
that is in its table is done, so the study can stop at any time and go on from the tables alone, on
any machine. Seeds come in order, so the first curves of every method can be read early.
"""

import tempfile
from concurrent.futures import as_completed
from pathlib import Path
from typing import Any

import click
import pandas as pd

import nbsrc
from nbsrc.experiments.plan import expand, read, single_runs
from nbsrc.experiments.table_file import (
    check_table_path,
    owner,
    read_record,
    read_table,
    write_table,
)
from nbsrc.learners.devices import default_processes
from nbsrc.machine import processes
from nbsrc.runs.recipe import find_problem, run_name

Block = dict[str, Any]


def named_runs(grids: list[Block]) -> dict[str, Block]:
    """The runs by name, in the order of their seeds. Each has the evaluations of all its grids."""
    runs: dict[str, Block] = {}
    recipes = [(*expand([run]), run) for run in single_runs(grids)]
    for recipe, run in sorted(recipes, key=lambda pair: pair[0].seed):
        name = run_name(recipe.identity(recipe.learner()))
        earlier = runs[name]["evaluate"] if name in runs else []
        runs[name] = run | {"evaluate": earlier + run["evaluate"]}
    return runs


def runs_left(file: Path, table: Path) -> dict[str, Block]:
    """The file's runs that the table lacks.

    A run's name holds a digest of its code and settings. So a name in the table that the file does
    not give means that the new runs could not be averaged with the old.
    """
    grids = read(file)
    check_table_path(table, owner(grids, file))
    runs = named_runs(grids)
    if not (table.exists() and (record := read_record(table))):
        return runs
    done = set(read_table(table)["run"])
    if foreign := sorted(done - set(runs)):
        commit = record.get("commit") or "unknown"
        raise nbsrc.BadInput(
            f"{table} holds {foreign[0]}, which this code does not make from {file}. "
            f"Go on from the commit that made the table ({commit}), or move the table away."
        )
    scored = named_runs(record["sweep"])
    if changed := sorted(n for n in done if runs[n]["evaluate"] != scored[n]["evaluate"]):
        raise nbsrc.BadInput(
            f"{file} no longer asks for the evaluations that {table} holds of {changed[0]}. "
            "Restore them, or move the table away to score its runs again."
        )
    return {name: run for name, run in runs.items() if name not in done}


def train_and_score(run: Block, out: Path) -> pd.DataFrame:
    """One run's rows."""
    with tempfile.TemporaryDirectory() as folder:
        return nbsrc.sweep(run, workers=1, out=out, table=f"{folder}/run.csv", progress=False)


def add(rows: pd.DataFrame, table: Path, file: Path) -> None:
    """Replace the table, whole, by one that holds these rows too."""
    if table.exists():
        rows = pd.concat([read_table(table), rows])
    write_table(table, rows, owner(read(file), file))


@click.command(help=__doc__)
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), help="Where runs go.")
@click.option("--tables", required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--workers", type=click.IntRange(1), help="Runs at once: one for each core, or one on a GPU."
)
def main(files: list[Path], out: Path, tables: Path, workers: int | None) -> None:
    table_of = {file: tables / f"{file.stem}.csv.gz" for file in files}
    try:
        left = [
            (file, name, run)
            for file, table in table_of.items()
            for name, run in runs_left(file, table).items()
        ]
    except nbsrc.BadInput as error:
        raise click.ClickException(str(error)) from None
    problems = [find_problem(run["problem"]) for *_, run in left]
    failures = 0
    default = default_processes("auto", problems)  # Finds the GPU too, for the table to name it.
    with processes(workers or default) as pool:
        jobs = {pool.submit(train_and_score, run, out): (file, name) for file, name, run in left}
        for job in as_completed(jobs):
            (file, name), rows = jobs[job], job.result()
            if len(errors := rows.loc[rows["status"] == "failed", "error"]):
                failures += 1
                click.echo(f"{name} failed, and stays out of its table: {errors.iloc[0]}")
            else:
                add(rows, table_of[file], file)
                note = ", and it diverged" if (rows["status"] == "diverged").any() else ""
                click.echo(f"{name} is in {table_of[file].name}{note}")
    if failures:
        raise click.ClickException(f"{failures} of {len(left)} runs failed.")


if __name__ == "__main__":
    main()
