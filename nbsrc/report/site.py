"""Runs notebooks, and writes their pages, the index and claims.json into a report's folder."""

import json
import os
from collections.abc import Callable, Iterator
from concurrent.futures import as_completed
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock
from tqdm import tqdm

from nbsrc.machine import cores, hardware, processes
from nbsrc.report import render
from nbsrc.report.catalog import RECORD, Notebook
from nbsrc.report.execute import anchor_data_folder, execute
from nbsrc.report.folder import (
    ASSETS,
    CLAIMS_FILE,
    INDEX,
    YOUR_RUNS,
    ReportFolder,
    comparison_file,
    is_reserved,
    page_files,
)
from nbsrc.report.overview import Question
from nbsrc.report.page import Page

AT_ONCE = 4  # The most notebooks that run at a time.


def run_one(notebook: Notebook, parameters: dict[str, Any], out: Path) -> Page:
    """Run one notebook and add its page to the reader's own runs. A report there stays as it is."""
    ReportFolder(out).check([YOUR_RUNS, *ASSETS, comparison_file(notebook.name)])
    anchor_data_folder()
    page = execute(notebook, parameters, out, bar=True)
    with _editing(out) as folder:
        page = folder.add(replace(page, hardware=hardware()))
        _write_pages(folder, [page])
        if not _report(folder) and folder.may_write(INDEX):
            folder.write(INDEX, render.your_runs([], list(folder.pages.values())))
    return page


def run_all(
    notebooks: list[Notebook],
    parameters: dict[str, Any],
    out: Path,
    overview: Callable[[], list[Question]],
) -> tuple[list[Page], str]:
    """Run every notebook, a few at a time, and write the report. A failure spares the others.

    `overview` computes the findings that open the index. Returns the pages, and what went wrong
    in `overview` if anything did.
    """
    names = [notebook.name for notebook in notebooks]
    own_files = [file for name in names if not is_reserved(name) for file in page_files(name)]
    ReportFolder(out).check(
        [INDEX, YOUR_RUNS, CLAIMS_FILE, *ASSETS, *own_files, *map(comparison_file, names)]
    )
    anchor_data_folder()
    workers = min(cores(), len(notebooks), AT_ONCE)
    # While short notebooks keep every core busy, starting more processes in each only costs time.
    busy = workers == cores() <= len(notebooks) / 4 and parameters["preset"] in ("smoke", "quick")
    with processes(workers, _use_one_core if busy else None) as pool:
        # Those that train go first, so that no long one starts last.
        jobs = {
            notebook: pool.submit(execute, notebook, parameters, out, bar=False)
            for notebook in sorted(notebooks, key=lambda notebook: not notebook.trains)
        }
        findings = pool.submit(overview)
        for job in tqdm(as_completed(jobs.values()), total=len(jobs), unit="notebook"):
            done = job.result()
            tqdm.write(f"{done.name}: {done.error or 'done'} ({done.seconds:.0f} s)")
        fault = f"{error!s}" if (error := findings.exception()) else ""
    ran = [replace(jobs[n].result(), hardware=hardware(), in_report=True) for n in notebooks]
    return publish(ran, [] if error else findings.result(), fault, parameters["preset"], out), fault


def publish(
    ran: list[Page], questions: list[Question], fault: str, preset: str, out: Path
) -> list[Page]:
    """Make these pages the folder's report, and return them with their places."""
    with _editing(out) as folder:
        folder.retire_report()
        pages = [folder.add(page) for page in ran]
        _write_pages(folder, pages)
        folder.write(INDEX, render.index(pages, questions, fault, preset))
        claims = [claim for page in pages for claim in page.claims]
        folder.write(CLAIMS_FILE, json.dumps(claims, indent=1, ensure_ascii=False))
    return pages


def _use_one_core() -> None:
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # `cores()` reads it, in each kernel started from here.


@contextmanager
def _editing(out: Path) -> Iterator[ReportFolder]:
    """The folder, which no other command changes meanwhile. It is written as the block ends."""
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / f"{RECORD}.lock"):
        folder = ReportFolder(out)
        yield folder
        folder.commit()


def _report(folder: ReportFolder) -> list[Page]:
    return [page for page in folder.pages.values() if page.in_report]


def _write_pages(folder: ReportFolder, pages: list[Page]) -> None:
    """These pages, the files that they load, and the list and comparisons that they join."""
    report, everything = _report(folder), list(folder.pages.values())
    for name, content in zip(ASSETS, render.assets(), strict=True):
        folder.write(name, content)
    for page in pages:
        folder.write(f"{page.stem}.html", render.notebook(page, report))
        if len(runs := render.comparable(page.name, everything)) > 1:
            folder.write(comparison_file(page.name), render.comparison(runs, report))
    folder.write(YOUR_RUNS, render.your_runs(report, everything))
