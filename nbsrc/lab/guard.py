"""Makes each cell use the parameters that are shown, or stop.

A kernel keeps its variables when the parameters cell changes or is refused, so later cells would
go on with results of the earlier values. The guard moves every variable that was made since
`notebook.start` into `earlier`. A cell that needs one of them then stops, and says what to rerun.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from inspect import isclass, ismodule, isroutine
from types import SimpleNamespace, TracebackType
from typing import Any

from IPython import get_ipython
from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell

from nbsrc.report.catalog import literals
from nbsrc.rules import BadInput

earlier = SimpleNamespace()
"""The variables that were set aside, so that none is lost. Users know it as `notebook.earlier`."""

CHANGED = "The parameters have changed. Run the cells again, from the parameters cell down."


def _imported(value: object) -> bool:
    defined_elsewhere = (isclass(value) or isroutine(value)) and value.__module__ != "__main__"
    return ismodule(value) or defined_elsewhere


class Guard:
    """Watches one kernel's cells, from its first call of `notebook.start`."""

    def __init__(self, shell: InteractiveShell) -> None:
        self.shell, self.variables = shell, shell.user_ns
        self.made_before = set(self.variables)
        self.shown: dict[str, Any] = {}  # What the parameters cell last assigned.
        self.started_with = ""  # The arguments of `notebook.start`, as text.
        self.starting = False  # Whether the running cell has called it.
        self.fault = ""  # Why cells must stop, or nothing if they may run.
        self.listeners: list[Callable[[], None]] = []
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)
        shell.set_custom_exc((NameError,), lambda _, *error, **how: self._explain(*error, **how))

    def start(self, given: Mapping[str, Any]) -> None:
        """`notebook.start` was called with these values. They hold unless its cell fails."""
        if self.started_with not in ("", repr(given)) and not self.fault:
            self._set_aside()
        self.shown = {name: self.variables[name] for name in given if name in self.variables}
        self.started_with, self.starting, self.fault = repr(given), True, ""

    def _before_cell(self, cell: ExecutionInfo) -> None:
        # A later loop over M must not pass for the M that is shown.
        if "notebook.start(" in (cell.raw_cell or ""):
            self.variables.update(self.shown)

    def _after_cell(self, result: Any) -> None:
        error = result.error_before_exec or result.error_in_exec
        if self.starting:  # The notebook's own checks follow `notebook.start` in the same cell.
            self.starting = False
            if error:
                self._refuse(error)
        elif names := self._parameters_in(result.info.raw_cell):
            if error:  # Some of the names may still have their old values.
                self._refuse(error)
                for name in self.shown.keys() & names:
                    del self.shown[name]
                    self.variables.pop(name, None)
                return
            now = self.shown | {name: self.variables.get(name) for name in names}
            if any(repr(now[name]) != repr(self.shown.get(name, now[name])) for name in names):
                self.fault = CHANGED
                self._set_aside()
            self.shown = now
            self.variables.update(now)

    def _parameters_in(self, source: str) -> list[str]:
        """The names that a cell sets, if it is the parameters cell or only overrides parameters."""
        if re.search(r"^preset *=", source, re.MULTILINE):
            return re.findall(r"^(\w+) *=(?!=)", source, re.MULTILINE)
        with suppress(AttributeError, SyntaxError, ValueError):  # It holds more than literals.
            if (names := literals(source).keys()) <= self.shown.keys():
                return list(names)
        return []

    def _refuse(self, error: BaseException) -> None:
        self.fault = (
            f"The parameters were refused: {str(error).rstrip('.')}. Correct them, and run the "
            "cells again from the parameters cell down."
        )
        self._set_aside()

    def _set_aside(self) -> None:
        while self.listeners:
            self.listeners.pop()()
        for name in self.variables.keys() - self.made_before - self.shell.user_ns_hidden.keys():
            if not _imported(self.variables[name]):
                setattr(earlier, name, self.variables.pop(name))

    def _explain(
        self, kind: type, error: NameError, trace: TracebackType, tb_offset: int | None = None
    ) -> None:
        """Show a missing variable as what the user has to do about it, if it is our doing."""
        message = self.fault
        if not message and error.name in vars(earlier):
            message = (
                f"{error.name} was made with earlier parameters. Run the cells above this one "
                f"again. Its old value is kept as notebook.earlier.{error.name}."
            )
        shown = (BadInput, BadInput(message), None) if message else (kind, error, trace)
        self.shell.showtraceback(shown, tb_offset=tb_offset)


_guard_of = cache(Guard)


def is_live() -> bool:
    """Whether a person is at this kernel. JupyterLab lets cells ask for input; papermill won't."""
    shell = get_ipython()
    return hasattr(shell, "kernel") and bool(shell.get_parent()["content"].get("allow_stdin"))


def watch(given: Mapping[str, Any]) -> None:
    """Hold the cells that follow to these parameters. Outside IPython there is nothing to do."""
    if shell := get_ipython():
        _guard_of(shell).start(given)


def require_current() -> None:
    """Stop if the parameters have been refused, or have changed since `notebook.start`."""
    if (shell := get_ipython()) and (fault := _guard_of(shell).fault):
        raise BadInput(fault)


def when_outdated(listener: Callable[[], None]) -> None:
    """Call `listener` once, when the parameters next change or are refused."""
    if shell := get_ipython():
        _guard_of(shell).listeners.append(listener)
