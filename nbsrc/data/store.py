"""Where data sets live, and the cache that lets each image be decoded only once."""

import hashlib
import json
import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import platformdirs
from filelock import FileLock
from tqdm.auto import tqdm

from nbsrc.data import depths
from nbsrc.data.pixels import Format, deep_values
from nbsrc.files import write_whole
from nbsrc.parameters import BadInput

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)

DECODER = 2  # Raise it whenever `Format` would give other pixels.


class Decoded(NamedTuple):
    """Values to 255 as [image, channel, row, column], mapped from disk, and their checksum."""

    pixels: np.ndarray
    checksum: str


def cache_folder() -> Path:
    """The platform's cache folder for this package."""
    return platformdirs.user_cache_path("nbsrc")


def data_folder(name: str) -> Path:
    """Where a data set belongs."""
    return Path(os.environ.get("NBSRC_DATA") or cache_folder()).expanduser().resolve() / name


def checksum(value: object) -> str:
    """A short digest of plain values."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def few(items: Sequence[object], separator: str = ", ") -> str:
    """The first items of a list that may be long, for a message."""
    more = f"{separator}and {len(items) - 8:,} more" if len(items) > 8 else ""
    return separator.join(map(str, items[:8])) + more


def rows_by(keys: Iterable[Key]) -> dict[Key, range]:
    """The rows that each key takes up, where equal keys are next to each other."""
    rows, start = {}, 0
    for key, group in groupby(keys):
        rows[key] = range(start, start := start + len(list(group)))
    return rows


def decoded(
    source: object, images: Sequence[T], read: Callable[[T], np.ndarray], form: Format
) -> Decoded:
    """`images` from the cache, or else read into it. `source` must change whenever they do."""
    folder, key = cache_folder() / "decoded", checksum((DECODER, source, tuple(form)))
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f"{key}.lock"):
        for path in folder.glob(f"{key}-*.npy"):
            with suppress(ValueError, EOFError):  # A cut-off file is made again.
                return Decoded(np.load(path, mmap_mode="r"), path.stem.partition("-")[2])
        draft, digest, faults = folder / f"{key}.partial", hashlib.sha256(), []
        shape = (len(images), form.channels, form.size, form.size)
        try:
            with draft.open("wb") as file:
                header = {"descr": form.dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
                for image in tqdm(images, "Decoding images", leave=False, delay=2, disable=None):
                    try:
                        file.write(content := read(image).tobytes())
                        digest.update(content)
                    except BadInput as error:
                        faults.append(error)
            if faults:
                raise BadInput(f"Repair or remove these files. {few(faults, ' ')}")
            path = draft.replace(folder / f"{key}-{digest.hexdigest()[:16]}.npy")
        finally:
            draft.unlink(missing_ok=True)
    return Decoded(np.load(path, mmap_mode="r"), digest.hexdigest()[:16])


def _marks(files: Sequence[Path]) -> list[tuple[str, int, int, int]]:
    """Files are known by their names, sizes and times: reading them all would take minutes."""
    try:
        return [(str(f), (s := f.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for f in files]
    except OSError as error:
        raise BadInput(f"The image {error.filename} cannot be read: {error.strerror}.") from None


def decoded_files(files: Sequence[Path], form: Format) -> Decoded:
    """Image files, from the cache or else read into it."""
    return decoded(_marks(files), files, form.read, form)


def deep_ranges(files: Sequence[Path]) -> depths.Ranges:
    """Black and white for each type of deep image among these files. They too are cached."""
    path = cache_folder() / "decoded" / f"{checksum((DECODER, _marks(files)))}.json"
    with suppress(OSError, ValueError):
        return {kind: (low, high) for kind, (low, high) in json.loads(path.read_bytes()).items()}
    ends: dict[str, list[float]] = {}
    for file in tqdm(files, "Measuring images", leave=False, delay=2, disable=None):
        with suppress(BadInput):  # Decoding names all faulty files together.
            if (values := deep_values(file)) is not None:
                found = depths.extent(values)
                ends.setdefault(values.dtype.name, []).extend(found)
    ranges = {kind: depths.fitted_range(min(ends[kind]), max(ends[kind])) for kind in sorted(ends)}
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, json.dumps(ranges))
    return ranges
