"""Runs sweep files that take days, and adds each run to its table as soon as it is scored.

    python tools/run_study.py sweeps/study/locomotion-cheetah.yaml ... --out RUNS --tables TABLES

`nbsrc sweep` writes its table only at the end, and needs every run's folder until then. Here a run
that is in its table is done, so the study can stop at any time and go on from the tables alone, on
any machine. Seeds come in order, so the first curves of every method can be read early.
"""

import tempfile
from concurrent.futures import as_completed
from itertools import product
from pathlib import Path
from typing import Any

import click
import pandas as pd

import nbsrc
from nbsrc.experiments.plan import read
from nbsrc.experiments.table_file import check_table_path, owner, read_table, write_table
from nbsrc.machine import cores, processes

Block = dict[str, Any]


def single_runs(file: Path) -> list[Block]:
    """The file's runs by seed. Its only axes must be `seed` and `method`."""
    runs = []
    for block in read(file):
        methods = block["method"] if isinstance(block["method"], list) else [block["method"]]
        runs += [block | {"seed": s, "method": m} for s, m in product(block["seed"], methods)]
    return sorted(runs, key=lambda run: run["seed"])


def is_in(table: Path, run: Block) -> bool:
    """Whether the table has the run's rows."""
    if not table.exists():
        return False
    rows = read_table(table)
    return bool(((rows["method"] == run["method"]) & (rows["seed"] == run["seed"])).any())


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
@click.option("--workers", type=click.IntRange(1), default=cores())
def main(files: list[Path], out: Path, tables: Path, workers: int) -> None:
    table_of = {file: tables / f"{file.stem}.csv.gz" for file in files}
    for file, table in table_of.items():
        check_table_path(table, owner(read(file), file))
    with processes(workers) as pool:
        jobs = {
            pool.submit(train_and_score, run, out): (file, run)
            for file in files
            for run in single_runs(file)
            if not is_in(table_of[file], run)
        }
        for job in as_completed(jobs):
            (file, run), rows = jobs[job], job.result()
            name = f"{run['method']} on {run['problem']}, seed {run['seed']}"
            if len(errors := rows.loc[rows["status"] == "failed", "error"]):
                click.echo(f"{name} failed, and stays out of its table: {errors.iloc[0]}")
            else:
                add(rows, table_of[file], file)
                click.echo(f"{name} is in {table_of[file].name}")


if __name__ == "__main__":
    main()
