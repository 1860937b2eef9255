"""The user's own copy of mini-ImageNet, in Ravi & Larochelle's split. We may not distribute it."""

from pathlib import Path

import pandas as pd

from nbsrc.data import folders
from nbsrc.data.pixels import Format
from nbsrc.data.store import Decoded, data_folder, decoded_files, rows_by
from nbsrc.parameters import BadInput

FORMAT = Format(84, 3)
CLASSES = {"train": 64, "validation": 16, "test": 20}


def _from_csv(table: Path) -> dict[str, list[Path]]:
    try:
        rows = pd.read_csv(table, dtype=str, usecols=["filename", "label"], index_col=False)
    except ValueError as error:
        raise BadInput(f"{table} must be a CSV file headed filename,label: {error}") from None
    rows = rows.dropna(how="all").apply(lambda column: column.str.strip())
    if len(wrong := rows[rows.isna().any(axis=1) | rows["filename"].duplicated()]):
        raise BadInput(f"{table} has a row that is incomplete or repeats a file: {wrong.values[0]}")
    groups = rows.sort_values("filename").groupby("label")["filename"]
    return {label: [table.parent / "images" / name for name in names] for label, names in groups}


def _split(root: Path, split: str) -> dict[str, list[Path]]:
    names = [name for name, meant in folders.SPLIT_FOLDERS.items() if meant == split]
    for place in (root / name for name in names):
        if place.is_dir():
            return folders.classes(place)
        if place.with_suffix(".csv").is_file():
            return _from_csv(place.with_suffix(".csv"))
    forms = f"{names[0]}/<class>/<image>, or {names[0]}.csv beside images/"
    if pickles := sorted(path.name for end in ("pkl", "pickle") for path in root.glob(f"*.{end}")):
        raise BadInput(
            f"{root} holds pickles ({', '.join(pickles)}), which are never opened here because "
            f"they can run code. docs/images.md has a recipe that converts them to {forms}."
        )
    raise BadInput(
        f"mini-ImageNet cannot be downloaded. Put your copy in {root}, as {forms}, and likewise "
        "for the other splits. NBSRC_DATA sets the folder above it; see docs/images.md."
    )


def load() -> tuple[Decoded, dict[tuple[str, str], range]]:
    """Every image, and the rows of each (split, class)."""
    root = data_folder("mini-imagenet")
    splits = {split: _split(root, split) for split in CLASSES}
    counts = {split: len(classes) for split, classes in splits.items()}
    if counts != CLASSES or len(set().union(*splits.values())) < sum(CLASSES.values()):
        raise BadInput(f"{root} must hold {CLASSES} classes, none in two splits; it has {counts}.")
    listed = [((s, name), file) for s in splits for name in splits[s] for file in splits[s][name]]
    return decoded_files([file for _, file in listed], FORMAT), rows_by(key for key, _ in listed)
