"""Omniglot (Lake, Salakhutdinov & Tenenbaum 2015, MIT licence): 50 alphabets, in two archives."""

import hashlib
from contextlib import ExitStack
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from PIL import Image

from nbsrc.data.pixels import Format
from nbsrc.data.store import Decoded, cache_folder, data_folder, decoded, rows_by
from nbsrc.parameters import BadInput

URL = "https://github.com/brendenlake/omniglot/raw/master/python"
# The md5 of each official archive, and of one rebuilt from the same files, uncompressed.
ARCHIVES = {
    "images_background": ("68d2efa1b9178cc56df9314c21c6e718", "9e75925548a16d1cdc073c74590ad752"),
    "images_evaluation": ("6b91aef0f799c5bb55b94e3f2daec811", "2aef58c26acb300513a8e4b7c3e36d58"),
}
# The authors ask Pillow for Lanczos, but it resizes 1-bit files by nearest neighbour.
FORMAT = Format(28, 1, Image.Resampling.NEAREST)

Characters = dict[tuple[str, ...], range]
"""The rows of each (archive, alphabet, character)."""


def _path(name: str) -> Path:
    return data_folder("omniglot") / f"{name}.zip"


def _md5(path: Path) -> str:
    return hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()


def is_present() -> bool:
    """Whether `load` can do without a download."""
    return all(_path(name).is_file() for name in ARCHIVES)


def _download(name: str) -> None:
    """Fetch an archive. Only one that passes its checksum is kept."""
    import pooch  # Here, because it is slow to import and seldom needed.

    path, url = _path(name), f"{URL}/{name}.zip"
    advice = f"Put a copy at {path}, or set NBSRC_DATA to a folder that holds omniglot/{path.name}."
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch) / path.name
            pooch.HTTPDownloader(progressbar=True)(url, str(draft), None)
            if _md5(draft) not in ARCHIVES[name]:
                raise BadInput(f"What came from {url} fails its checksum. {advice}")
            draft.replace(path)
    except OSError as error:  # The network's errors are of this kind too.
        raise BadInput(f"Could not download {url}. {advice} The cause: {error}") from None


def _checked(name: str) -> tuple[Path, str]:
    """An archive, downloaded if need be, and its md5."""
    if not (path := _path(name)).exists():
        _download(name)
    if (md5 := _md5(path)) not in ARCHIVES[name]:
        raise BadInput(
            f"{path} fails its checksum. Delete it to download it again, "
            f"or replace it with a copy of {URL}/{name}.zip."
        )
    return path, md5


def load() -> tuple[Decoded, Characters]:
    """Every drawing, with ink 0 and paper 255. Downloads the archives on first use."""
    return _read(tuple(map(_checked, ARCHIVES)), cache_folder())


@lru_cache(maxsize=1)
def _read(archives: tuple[tuple[Path, str], ...], _cache: Path) -> tuple[Decoded, Characters]:
    with ExitStack() as stack:
        opened = [stack.enter_context(ZipFile(path)) for path, _ in archives]
        holder = {
            name: archive
            for archive in opened
            for name in archive.namelist()
            if name.endswith(".png") and name.partition("/")[0] in ARCHIVES
        }
        names, md5s = sorted(holder), [md5 for _, md5 in archives]
        images = decoded(md5s, names, lambda n: FORMAT.read(BytesIO(holder[n].read(n))), FORMAT)
    return images, rows_by(tuple(name.split("/")[:3]) for name in names)
