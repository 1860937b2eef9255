"""A sweep's table on disk, with the .provenance.json that says which sweep wrote it.

A table is replaced only by its own sweep, and even then no finished row is lost.
"""

import gzip
import hashlib
import io
import json
import zlib
from pathlib import Path
from typing import Any

import pandas as pd

from nbsrc.experiments.plan import extends
from nbsrc.files import as_text, reading, write_together
from nbsrc.parameters import BadInput
from nbsrc.runs.folder import provenance

ENDINGS = (".csv", ".csv.gz")
Record = dict[str, Any]


def _stem(table: Path) -> str:
    return table.name.removesuffix(".gz").removesuffix(".csv")


def sidecar(table: Path) -> Path:
    """The file beside a table that says how it was made."""
    return table.with_name(f"{_stem(table)}.provenance.json")


def _digest(content: bytes) -> str:
    """It ignores the kind of line ending, which Git may change."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:12]


def owner(grids: list[Record], file: Path | None) -> Record:
    """What tells a sweep from others: its grids as JSON, and a digest of its file's path."""
    return {"sweep": grids} | ({"file": _digest(bytes(file.resolve()))} if file else {})


def read_record(table: Path) -> Record | None:
    """How a table was made, if the file beside it says."""
    if not (path := sidecar(table)).exists():
        return None
    with reading(path, "Restore it, or move it away."):
        record = json.loads(path.read_bytes())
        for key in ("sweep", "hardware"):
            if key not in record:
                raise KeyError(key)
        return record


def _text(table: Path) -> bytes:
    """A table's CSV, if it is as the sweep wrote it. Older sweeps stored no checksum."""
    record, content = read_record(table) or {}, table.read_bytes()
    text = gzip.decompress(content) if table.suffix == ".gz" else content
    if "checksum" in record and record["checksum"] != _digest(text):
        raise ValueError("it has changed since the sweep wrote it")
    if not text.endswith(b"\n"):
        raise ValueError("its last row is cut off")
    return text


def read_table(table: Path) -> pd.DataFrame:
    """A table's rows, checked, and with its text as it was before `as_text`."""
    remedy = f"Restore it, or if you edited it on purpose, move {sidecar(table).name} away."
    with reading(table, remedy):
        rows = pd.read_csv(io.BytesIO(_text(table)), low_memory=False)
    for name in rows.select_dtypes("str"):
        escaped = [c for c in rows[name].dropna().unique() if c[:1] == "'" and as_text(c[1:]) == c]
        rows[name] = rows[name].replace({cell: cell[1:] for cell in escaped})
    return rows


def check_table_path(table: Path, sweep: Record) -> None:
    """Refuse a path that holds anything but this sweep's own table, as it wrote it.

    A sweep is the same if it comes from the same file, or if it only adds to the earlier one.
    """
    if not table.name.endswith(ENDINGS):
        raise BadInput(f"table must end in .csv or .csv.gz, and {table} does not.")
    remedy = "Move it away, or give this sweep another path with --table (table= in Python)."
    for twin in (table.with_name(_stem(table) + ending) for ending in ENDINGS):
        if twin != table and twin.exists():
            raise BadInput(f"{twin} would share its {sidecar(table).name} with {table}. {remedy}")
    record = read_record(table)
    if not table.exists():
        return
    if record is None:
        raise BadInput(f"{table} exists, and has no {sidecar(table).name} of a sweep. {remedy}")
    with reading(sidecar(table), remedy):
        same_file = "file" in sweep and sweep["file"] == record.get("file")
        same = same_file or extends(sweep["sweep"], record["sweep"])
    if not same:
        raise BadInput(f"{table} is another sweep's table. {remedy}")
    try:
        _text(table)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error):
        raise BadInput(
            f"{table} has been edited or damaged since it was written. {remedy}"
        ) from None


def write_table(table: Path, rows: pd.DataFrame, sweep: Record) -> Path | None:
    """Write a table and its provenance, whole or not at all. No cell becomes a formula.

    Returns where the earlier table was kept, if it had finished rows that this one lacks.
    """
    check_table_path(table, sweep)
    words = rows.select_dtypes(["object", "str"])
    safe = rows.assign(**{name: words[name].map(as_text) for name in words})
    text = safe.rename(columns=as_text).to_csv(index=False, lineterminator="\n").encode()
    files: dict[Path, bytes | str] = {}
    earlier = None
    if table.exists():
        if (old := _text(table)) == text:
            return None
        if _loses_rows(old, text):
            earlier = table.with_name(f"earlier-{_digest(old)}-{table.name}")
            files |= {earlier: table.read_bytes(), sidecar(earlier): sidecar(table).read_bytes()}
    files[sidecar(table)] = json.dumps(sweep | {"checksum": _digest(text)} | provenance(), indent=1)
    files[table] = gzip.compress(text, mtime=0) if table.suffix == ".gz" else text
    write_together(files)
    return earlier


def _loses_rows(old: bytes, new: bytes) -> bool:
    before, after = (pd.read_csv(io.BytesIO(text), low_memory=False) for text in (old, new))
    results = before[before["status"] == "finished"] if "status" in before else before
    return not pd.concat([after, results]).duplicated().iloc[len(after) :].all()
