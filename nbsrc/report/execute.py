"""Runs one notebook under papermill, on this interpreter, and leaves its source untouched."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jupytext
import papermill
import zmq
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from traitlets import default

from nbsrc.parameters import BadInput
from nbsrc.report.catalog import Notebook


class OwnKernel(AsyncKernelManager):
    """Starts ipykernel on this interpreter, whatever kernels are registered."""

    @default("kernel_spec_manager")
    def _no_registered_kernels(self) -> KernelSpecManager:
        return KernelSpecManager(kernel_dirs=[])

    @default("transport_encryption")
    def _encrypted(self) -> str:
        return "auto" if zmq.has("curve") else "disabled"


@dataclass(frozen=True)
class Outcome:
    """How a notebook's run ended. `error` is empty if it ran to its end."""

    notebook: Notebook
    seconds: float
    error: str


def check_pair(notebook: Notebook) -> None:
    """Refuse a pair whose files differ, since either could be the one that the user means."""
    script = notebook.path.with_suffix(".py")
    if script.exists():
        texts = [[c.source for c in jupytext.read(path).cells] for path in (notebook.path, script)]
        if texts[0] != texts[1]:
            raise BadInput(
                f"{script} and its .ipynb differ. `jupytext --sync` on either keeps the newer one."
            )


def execute(notebook: Notebook, parameters: dict[str, Any], out: Path, *, bar: bool) -> Outcome:
    """Write the executed notebook, whole or as far as it got, to `out`/<name>.ipynb."""
    target = out / f"{notebook.name}.ipynb"
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)  # An earlier run's output must not pass for this one's.
    if "out" in notebook.parameters:
        parameters = {"out": str(out / "runs")} | parameters
    logging.getLogger("papermill").setLevel(logging.ERROR)
    began, error = time.perf_counter(), ""
    try:
        check_pair(notebook)
        papermill.execute_notebook(
            _literal(notebook.path),
            _literal(target),
            parameters,
            kernel_name="python3",
            kernel_manager_class=OwnKernel,
            progress_bar=bar,
        )
    except papermill.PapermillExecutionError as failure:
        error = f"{failure.ename}: {failure.evalue}"
    except (BadInput, DeadKernelError) as failure:
        error = str(failure)
    return Outcome(notebook, time.perf_counter() - began, error)


def _literal(path: Path) -> str:
    """papermill reads a path as a format string."""
    return str(path).replace("{", "{{").replace("}", "}}")
