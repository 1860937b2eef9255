"""Lists the images in a tree of folders."""

import os
import unicodedata
import warnings
from pathlib import Path

from PIL import Image

from nbsrc.data.store import few
from nbsrc.parameters import BadInput

SPLIT_FOLDERS = {"train": "train", "val": "validation", "validation": "validation", "test": "test"}
_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")
_NO_PICTURES = (".h5", ".hdf", ".mpg", ".mpeg", ".pdf")  # Pillow knows them but cannot read them.

Tree = dict[tuple[str, ...], list[Path]]
"""The image files in each folder, which is known by the names on the way to it."""


def composed(name: str) -> str:
    """A name as it is typed: macOS may store é as e and an accent."""
    return unicodedata.normalize("NFC", name)


def _is_wanted(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER


def _refuse(error: OSError) -> None:
    raise BadInput(f"{error.filename} cannot be read as a folder: {error.strerror}.")


def tree(root: Path) -> Tree:
    """Every innermost folder, empty or not, and any other that holds images, in sorted order.

    What operating systems leave behind is skipped. Other files that are not images are named.
    """
    suffixes = Image.registered_extensions().keys() - _NO_PICTURES
    found, strays = {}, list[str]()
    for place, folders, names in os.walk(root, onerror=_refuse, followlinks=True):
        folders[:] = filter(_is_wanted, folders)
        files = [Path(place, name) for name in sorted(filter(_is_wanted, names), key=composed)]
        images = [file for file in files if file.suffix.lower() in suffixes]
        strays += [str(f.relative_to(root)) for f in files if f.suffix.lower() not in suffixes]
        if images or not folders:
            found[tuple(map(composed, Path(place).relative_to(root).parts))] = images
    if strays:
        warnings.warn(f"Left out, as Pillow reads no such files: {few(strays)}.", stacklevel=3)
    return dict(sorted(found.items()))


def classes(root: Path) -> dict[str, list[Path]]:
    """The images of each class in root/class/image."""
    found = tree(root)
    if wrong := [root.joinpath(*at) for at, files in found.items() if len(at) != 1 or not files]:
        raise BadInput(f"{root} must hold a folder of images for each class, but see {few(wrong)}.")
    return {at[0]: files for at, files in found.items()}
