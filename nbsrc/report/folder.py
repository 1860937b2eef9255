"""A report's folder, in which we replace only what we wrote, and no result by a different one.

A hidden record lists the pages, and the digest of each file that we wrote. A file with another
digest is the user's, be it their own or ours after an edit.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from itertools import count
from pathlib import Path
from urllib.parse import quote

import nbformat

from nbsrc.files import reading, write_together
from nbsrc.parameters import BadInput
from nbsrc.report.catalog import RECORD
from nbsrc.report.page import Page

INDEX, YOUR_RUNS, CLAIMS_FILE = "index.html", "your-runs.html", "claims.json"
ASSETS = ("assets/report.css", "assets/report.js", "assets/vega.js", "assets/math.ttf")


def comparison_file(name: str) -> str:
    """Where the runs of one notebook stand side by side."""
    return f"compare/{name}.html"


def page_files(stem: str) -> list[str]:
    """A page and its executed notebook."""
    return [f"{stem}.html", f"{stem}.ipynb"]


def is_reserved(stem: str) -> bool:
    """Whether a page of this name would take the place of one of the report's own."""
    return f"{stem}.html".casefold() in (INDEX, YOUR_RUNS) or stem.startswith("compare/")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class ReportFolder:
    """The pages in a folder. Changes gather in memory, and `commit` writes all of them or none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.pages: dict[str, Page] = {}
        self._digests: dict[str, list[str]] = {}
        self._pending: dict[str, bytes] = {}
        if (path / RECORD).exists():
            with reading(path / RECORD, "Choose another folder with --out."):
                record = json.loads((path / RECORD).read_bytes())
                self._digests = dict(record["files"])
                pages = [Page(**page) for page in record["pages"]]
            self.pages = {p.stem: self._opened(p) for p in pages if self._exists(f"{p.stem}.html")}

    def may_write(self, name: str) -> bool:
        """Whether nothing has this name, or a file that is still as we wrote it."""
        file = self.path / name
        if not self._exists(name):
            return not any(folder.is_file() for folder in file.parents)
        ours = file.is_file() and not file.is_symlink()
        return ours and _digest(file.read_bytes()) in self._digests.get(name, [])

    def check(self, names: Iterable[str]) -> None:
        """Refuse to go on if one of these files is the user's."""
        if taken := [str(self.path / name) for name in names if not self.may_write(name)]:
            more = f" and {len(taken) - 3} more" if len(taken) > 3 else ""
            raise BadInput(
                f"This would overwrite {', '.join(taken[:3])}{more}, which nbsrc has no record of "
                "writing, or which changed since. Move what you want to keep and delete the rest, "
                "or choose another folder with --out."
            )

    def add(self, page: Page) -> Page:
        """Give a page its place, and return it with its `stem`.

        A page of the report takes its notebook's name, and so does the first run of a notebook.
        Others add their parameters to the name. A failed run displaces no result.
        """
        same = [p for p in self.pages.values() if p.name == page.name and self._is_intact(p.stem)]
        own = [p for p in same if not p.in_report and not p.error and p.inputs == page.inputs]
        if page.error:
            failed = (p.stem for p in same if p.error and p.in_report <= page.in_report)
            stem = next(failed, None) or self._free_stem(page.name, "failed")
        elif page.in_report and not is_reserved(page.name):
            stem = page.name
        elif own:  # The same parameters again: the newest run keeps the address.
            stem = min(reversed(own), key=lambda p: not p.repeats(page)).stem
        else:
            failed = (p.stem for p in same if p.error and not p.in_report and p.stem == page.name)
            stem = next(failed, None) or self._free_stem(page.name, page.file_label())
        if (earlier := self.pages.pop(stem, None)) and not (earlier.error or earlier.repeats(page)):
            self._keep(earlier)
        self.pages[stem] = replace(page, stem=stem)
        if page.executed:
            self.write(f"{stem}.ipynb", nbformat.v4.writes(page.executed))
        return self.pages[stem]

    def retire_report(self) -> None:
        """Count the pages of the last report among the reader's runs, to make way for another."""
        self.pages = {stem: replace(page, in_report=False) for stem, page in self.pages.items()}

    def write(self, name: str, content: bytes | str) -> None:
        """Have `commit` write this file."""
        self._pending[name] = content.encode() if isinstance(content, str) else content

    def commit(self) -> None:
        """Write the files. The record goes first and knows each file's old digest too, so that
        after a kill halfway every file is still known as ours."""
        self.check(self._pending)
        for name, content in self._pending.items():
            old = [_digest((self.path / name).read_bytes())] if self._exists(name) else []
            self._digests[name] = [_digest(content), *old]
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        names = [field.name for field in fields(Page) if field.name != "executed"]
        pages = [{name: getattr(page, name) for name in names} for page in self.pages.values()]
        record = json.dumps({"files": self._digests, "pages": pages}, indent=1).encode()
        files = {RECORD: record} | self._pending
        write_together({self.path / name: content for name, content in files.items()})

    def _exists(self, name: str) -> bool:
        return os.path.lexists(self.path / name)

    def _is_intact(self, stem: str) -> bool:
        return all(map(self.may_write, page_files(stem)))

    def _opened(self, page: Page) -> Page:
        """The page with its executed notebook, unless the user has edited or removed that."""
        name = f"{page.stem}.ipynb"
        if not (self._exists(name) and self.may_write(name)):
            return page
        return replace(page, executed=nbformat.v4.reads((self.path / name).read_bytes()))

    def _free_stem(self, name: str, label: str, *, plain: bool = True) -> str:
        """The first of `name`, `name-label`, `name-label-2`, ... that nothing else has."""

        def stems() -> Iterator[str]:
            base = name.replace("/", "-", 1) if name.startswith("compare/") else name
            yield from [base] if plain and not is_reserved(base) else []
            yield f"{base}-{label}"
            yield from (f"{base}-{label}-{number}" for number in count(2))

        return next(
            stem
            for stem in stems()
            if stem not in self.pages and not any(map(self._exists, page_files(stem)))
        )

    def _keep(self, page: Page) -> None:
        """Copy a page that is about to be displaced to a name of its own."""
        stem = self._free_stem(page.name, page.file_label(), plain=False)
        old, new = (
            f'href="{quote(s.rpartition("/")[2])}.ipynb"'.encode() for s in (page.stem, stem)
        )
        for source, target in zip(page_files(page.stem), page_files(stem), strict=True):
            if self._exists(source):
                self.write(target, (self.path / source).read_bytes().replace(old, new))
        self.pages[stem] = replace(page, stem=stem)
