"""Runs one notebook under papermill, on this interpreter, and leaves its source untouched."""

import hashlib
import json
import logging
import os
import re
import sys
import tempfile
import threading
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import jupytext
import nbformat
import zmq
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from papermill import PapermillExecutionError
from papermill.engines import NBClientEngine
from papermill.execute import ERROR_MARKER_TAG, raise_for_execution_errors
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook
from traitlets import default

from nbsrc.locations import PACKAGE
from nbsrc.parameters import BadInput
from nbsrc.report.catalog import Notebook
from nbsrc.report.page import INJECTED, Page, tags

FOLDERS = ("out", "results")  # The parameters that name a folder.
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
KERNEL_STARTS = 3
# Altair imports jsonschema, which imports this optional parser of web addresses if it can. Its
# grammar takes two seconds to build in every kernel, and no chart needs it.
SKIP_SLOW_IMPORT = "__import__('sys').modules['rfc3987_syntax'] = None"


class OwnKernel(AsyncKernelManager):
    """Starts ipykernel on this interpreter, whatever kernels are registered."""

    @default("kernel_spec_manager")
    def _no_registered_kernels(self) -> KernelSpecManager:
        return KernelSpecManager(kernel_dirs=[])

    @default("transport_encryption")
    def _encrypted(self) -> str:
        return "auto" if zmq.has("curve") else "disabled"

    async def shutdown_kernel(self, now: bool = False, restart: bool = False) -> None:  # type: ignore[override]
        """After Ctrl+C, kill it. Asked to end in the middle of a cell, it prints a traceback."""
        interrupted = isinstance(sys.exception(), KeyboardInterrupt)
        await super().shutdown_kernel(now or interrupted, restart)


def check_pair(notebook: Notebook) -> None:
    """Refuse a pair whose files differ, since either could be the one that the user means."""
    script = notebook.path.with_suffix(".py")
    if script.exists():
        texts = [[c.source for c in jupytext.read(path).cells] for path in (notebook.path, script)]
        if texts[0] != texts[1]:
            raise BadInput(
                f"{script} and its .ipynb differ. `jupytext --sync` on either keeps the newer one."
            )


def execute(notebook: Notebook, parameters: dict[str, Any], out: Path, *, bar: bool) -> Page:
    """Run a notebook in its own folder, with those of the `parameters` that it takes.

    Whatever goes wrong becomes the page's `error`, so that one notebook cannot end a report.
    """
    logging.getLogger("papermill").setLevel(logging.ERROR)
    began, error = time.perf_counter(), ""
    given: dict[str, Any] = {}
    executed: Any = None
    try:
        given = _given(notebook.parameters, parameters, out)
        check_pair(notebook)
        executed = _prepared(notebook, given)
        _run_cells(executed, notebook.path.parent, bar=bar)
        raise_for_execution_errors(executed, None)
    except PapermillExecutionError as failure:
        error = f"{failure.ename}: {failure.evalue}"
    except Exception as failure:
        error = str(failure) or type(failure).__name__
    folders = {given[name]: Path(given[name]).name for name in FOLDERS if name in given}
    machine = folders | _machine_folders(notebook)
    shareable = executed and _shareable(executed, folders, machine)
    cells = shareable.cells if shareable else []
    given.pop("out", None)  # Where the runs are kept has no effect on the result.
    return Page(
        notebook.name,
        notebook.title,
        parameters={name: _shortened(str(value), machine) for name, value in given.items()},
        inputs=_digest(given),
        code=_digest(
            [c.source for c in cells if c.cell_type == "code" and INJECTED not in tags(c)]
        ),
        seconds=time.perf_counter() - began,
        error=_shortened(error, machine),
        made=f"{datetime.now():%Y-%m-%d %H:%M}",
        executed=shareable,
    )


def _run_cells(node: Any, folder: Path, *, bar: bool) -> None:
    """Run a notebook's cells in place. A kernel that fails to start is replaced, a few times.

    Jupyter picks free ports and lets go of them before the kernel binds them. Another program,
    such as the next notebook's kernel, can take one in between.
    """
    started = threading.Event()
    for starts_left in reversed(range(KERNEL_STARTS)):
        try:
            NBClientEngine.execute_notebook(
                node,
                KERNEL["name"],
                progress_bar=bar,
                kernel_manager_class=OwnKernel,
                extra_arguments=[f"--IPKernelApp.code_to_run={SKIP_SLOW_IMPORT}"],
                resources={"metadata": {"path": str(folder)}},
                on_notebook_start=lambda notebook: started.set(),
            )
            return
        except RuntimeError:
            if started.is_set() or not starts_left:
                raise


def anchor_data_folder() -> None:
    """Make a relative NBSRC_DATA mean the same in each notebook's folder as it does here."""
    if folder := os.environ.get("NBSRC_DATA"):
        os.environ["NBSRC_DATA"] = str(Path(folder).expanduser().resolve())


def _given(defaults: dict[str, Any], parameters: dict[str, Any], out: Path) -> dict[str, Any]:
    """The values that override the notebook's own, with folders as absolute paths."""
    wanted = {"out": str(out / "runs")} | parameters
    given = {name: wanted[name] for name in defaults if name in wanted}
    given |= {name: str(Path(given[name]).resolve()) for name in FOLDERS if name in given}
    return {name: value for name, value in given.items() if value != defaults[name]}


def _prepared(notebook: Notebook, given: dict[str, Any]) -> Any:
    """The notebook with these values, and nothing that an earlier run of papermill left in it."""
    node = load_notebook_node(str(notebook.path.resolve()))
    node.metadata.kernelspec = nbformat.from_dict(KERNEL)
    node.cells = [cell for cell in node.cells if not {INJECTED, ERROR_MARKER_TAG} & set(tags(cell))]
    return parameterize_notebook(node, given) if given else node


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()


def _machine_folders(notebook: Notebook) -> dict[str, str]:
    """The folders that tracebacks and warnings name, each with what to show in its place."""
    folders = [sys.prefix, sys.base_prefix, PACKAGE.parent, notebook.path.resolve().parent]
    folders += [Path.cwd(), Path.home(), tempfile.gettempdir()]
    return {str(folder): "…" for folder in folders if Path(str(folder)).name}


def _shortened(value: Any, folders: dict[str, str]) -> Any:
    """`value` with each of the `folders` replaced, in all the text that it holds."""
    if isinstance(value, dict):
        return {
            k: v if k.startswith("image/") else _shortened(v, folders) for k, v in value.items()
        }
    if isinstance(value, list):
        return [_shortened(item, folders) for item in value]
    if isinstance(value, str) and folders:
        longest_first = "|".join(map(re.escape, sorted(folders, key=len, reverse=True)))
        return re.sub(rf"(?:{longest_first})(?![\w-])", lambda path: folders[path[0]], value)
    return value


def _shareable(executed: Any, given_folders: dict[str, str], machine: dict[str, str]) -> Any:
    """The executed notebook without the names of this machine's folders.

    Errors and warnings lose all such folders. Other output is the notebook's result, and loses
    only the folders that we passed in.
    """
    cells = []
    for cell in executed.cells:
        if INJECTED in tags(cell):
            cell.source = re.sub(r"^out = .*\n", "", cell.source, flags=re.MULTILINE)
            cell.source = re.sub(r'^(results = ").*[/\\]', r"\1", cell.source, flags=re.MULTILINE)
            if " = " not in cell.source:
                continue
        for k, output in enumerate(cell.get("outputs", [])):
            diagnostic = output.output_type == "error" or output.get("name") == "stderr"
            cell.outputs[k] = _shortened(output, machine if diagnostic else given_folders)
        if ERROR_MARKER_TAG not in tags(cell):
            cells.append(cell)
    metadata = {key: value for key, value in executed.metadata.items() if key != "papermill"}
    return nbformat.from_dict({**executed, "cells": cells, "metadata": metadata})
