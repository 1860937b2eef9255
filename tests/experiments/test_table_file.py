"""A sweep's table replaces nothing but itself, holds no formula, and is checked when it is read."""

import csv
import errno
import json
import os
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import nbsrc
from nbsrc.experiments.plan import read
from nbsrc.experiments.results import stored
from nbsrc.experiments.table_file import check_table_path, owner, read_table, sidecar, write_table
from nbsrc.locations import shipped

GRID = {"problem": "sinusoid", "method": "maml", "preset": "smoke", "seed": 1}
GRID["evaluate"] = {"tasks": 2, "at": "last"}


@pytest.fixture(autouse=True)
def private_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sweep(table="t.csv", **changes):
    return nbsrc.sweep(GRID | changes, workers=1, table=table)


def sweep_file(path, **changes):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps(GRID | changes))
    return nbsrc.sweep(path, workers=1)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.provenance.json"])
def test_a_users_file_is_kept_and_nothing_is_trained(name):
    Path(name).write_text('{"mine": 1}')
    with pytest.raises(nbsrc.BadInput, match=re.escape(name)):
        sweep()
    assert files() == {Path(name): b'{"mine": 1}'}


@pytest.mark.parametrize("change", [{"method": "joint"}, {"seed": 2}, {"evaluate": {"tasks": 3}}])
def test_another_sweeps_table_is_kept(change):
    sweep()
    sweep_file("a/grid.yaml")
    before = files()
    with pytest.raises(nbsrc.BadInput, match=r"t\.csv is another sweep's"):
        sweep(**change)
    with pytest.raises(nbsrc.BadInput, match=r"grid\.csv is another sweep's"):
        sweep_file("b/grid.yaml", **change)
    Path("b/grid.yaml").unlink()
    assert files() == before


def test_a_table_that_the_user_edited_is_kept():
    sweep().assign(note="mine").to_csv("t.csv", index=False)
    with pytest.raises(nbsrc.BadInput, match=r"t\.csv has been edited"):
        sweep()
    assert set(pd.read_csv("t.csv")["note"]) == {"mine"}


def test_a_sweep_may_grow_and_an_edit_of_its_file_keeps_the_earlier_results():
    sweep()
    sweep(seed=[1, 2], method=["maml", "tr-maml"])
    assert [(path.name, len(pd.read_csv(path))) for path in Path().glob("*.csv")] == [("t.csv", 8)]
    sweep_file("grid.yaml")
    first = Path("runs/grid.csv").read_bytes()
    sweep_file("grid.yaml", method="joint")
    assert [path.read_bytes() for path in Path("runs").glob("earlier-*-grid.csv")] == [first]
    assert set(stored("grid", ["method"], "runs").rows["method"]) == {"joint"}


def test_a_full_disk_leaves_the_table_as_it_was(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    sweep()
    sweep("other.csv", seed=[1, 2])
    before = files()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*t\.provenance"):
        sweep(seed=[1, 2])
    assert files() == before


def test_no_cell_is_a_formula_and_the_text_reads_back():
    words = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1", "'tis", "plain"]
    rows = pd.DataFrame({"task": words, "=head": -1.5, "error": [None, *words[:-1]]})
    write_table(table := Path("t.csv"), rows, owner([GRID], None))
    cells = {cell for row in csv.reader(table.read_text().splitlines()) for cell in row}
    assert {cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))} == {"-1.5"}
    assert read_table(table)["task"].tolist() == words


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_a_damaged_table_or_provenance_is_named(name):
    sweep(name)
    for file in (Path(name), Path("t.provenance.json")):
        intact = file.read_bytes()
        rows = intact.splitlines(keepends=True)
        for damaged in (b"", intact[:-9], b"".join(rows[:-1]), intact[:40] + b"7" + intact[40:]):
            file.write_bytes(damaged)
            if file.suffix != ".json" or len(damaged) < len(intact):
                with pytest.raises(nbsrc.BadInput, match=re.escape(f"{file} is damaged")):
                    stored("t", ["method"], ".")
        file.write_bytes(intact)
    assert len(stored("t", ["method"], ".").rows) == 2


def test_a_cut_table_from_before_checksums_is_named():
    table = Path(shutil.copy(shipped("reports") / "results/weight_rate.csv.gz", "."))
    table.write_bytes(table.read_bytes()[:-20])
    with pytest.raises(nbsrc.BadInput, match=r"weight_rate\.csv\.gz is damaged"):
        stored("weight_rate", ["eta_p"], ".")


def test_each_stored_study_is_intact_and_its_sweep_file_may_remake_it():
    tables = sorted((shipped("reports") / "results").glob("*.csv.gz"))
    assert tables
    for table in tables:
        file = shipped("sweeps") / "study" / table.name.replace(".csv.gz", ".yaml")
        assert sidecar(table).exists()
        check_table_path(table, owner(read(file), file))
