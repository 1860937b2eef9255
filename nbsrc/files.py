"""Writing a file whole or not at all, and naming a stored file that turns out to be damaged."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from nbsrc.rules import BadInput

DRAFTS = ".*.partial"  # The names of files that are still being written.


def write_whole(path: Path, content: bytes | str) -> None:
    """Write a file, with text as UTF-8. After a kill or on a full disk, the old one is intact."""
    write_together({path: content})


def write_together(files: Mapping[Path, bytes | str]) -> None:
    """Write files that belong together. None is replaced until all of them are on the disk."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in files.items():
            target = path.resolve()  # A link stays a link.
            drafts[target] = target.with_name(f".{uuid.uuid4().hex}.partial")
            with writing(path), drafts[target].open("xb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
        for target, draft in drafts.items():
            with writing(target):
                draft.replace(target)
    except BaseException:
        for draft in filter(Path.exists, drafts.values()):
            draft.unlink()
        raise


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Put `path` in any OSError. That of a full disk names no file by itself."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextmanager
def reading(path: Path, remedy: str) -> Iterator[None]:
    """Turn whatever goes wrong in parsing `path` into a BadInput that names it and the remedy."""
    try:
        yield
    except (BadInput, PermissionError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise BadInput(f"{path} is missing. {remedy}") from error
    except Exception as error:  # Each parser has errors of its own, and damage can raise any.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        cause = cause.partition("\n")[0].partition(". ")[0].rstrip(".") or type(error).__name__
        raise BadInput(f"{path} is damaged: {cause:.150}. {remedy}") from error


def as_text(cell: object) -> object:
    """A CSV cell that no spreadsheet takes for a formula: such text gets a leading apostrophe."""
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{cell}" if risky else cell
