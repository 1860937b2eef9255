"""One run of one notebook, and what its outputs tell the report."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from nbsrc.report.html import CLAIMS, FINDING, WIDGET

INJECTED = "injected-parameters"  # papermill's tag for the cell that holds the given values.


@dataclass(frozen=True)
class Page:
    """A run of the notebook `name`, which a report's folder keeps as `stem`.html and .ipynb.

    `parameters` are those that differ from the notebook's own, as text to show. `inputs` is a
    digest of their values and `code` one of the code cells. `error` is empty if the notebook ran
    to its end. A page that is not `in_report` is one of the reader's own runs.
    """

    name: str
    title: str
    parameters: dict[str, str]
    inputs: str
    code: str
    seconds: float
    error: str
    hardware: str = ""
    made: str = ""
    stem: str = ""
    in_report: bool = False
    executed: Any = field(default=None, repr=False, compare=False)

    @property
    def part(self) -> str:
        """The folder that holds its notebook."""
        return self.name.rpartition("/")[0]

    @property
    def label(self) -> str:
        """What sets it apart from other runs of its notebook."""
        return ", ".join(f"{k} = {v}" for k, v in self.parameters.items()) or "default parameters"

    @property
    def cells(self) -> list[Any]:
        """The executed cells, or none if the notebook could not be read."""
        return self.executed.cells if self.executed else []

    @property
    def finding(self) -> str:
        """What the notebook concluded, as Markdown."""
        return " ".join(bundle["text"] for bundle in self._outputs(FINDING))

    @property
    def claims(self) -> list[dict[str, Any]]:
        """Its entries of claims.json."""
        return [
            claim | {"notebook": self.name, "link": self.link(claim["id"])}
            for bundle in self._outputs(CLAIMS)
            for claim in bundle["claims"]
        ]

    def link(self, id: str) -> str:
        """The address, within the report's folder, of the place that tests a claim."""
        return f"{self.stem}.html#claim-{id}"

    def tagged(self, tag: str) -> list[Any]:
        """The cells with this tag."""
        return [cell for cell in self.cells if tag in tags(cell)]

    def place(self, id: str) -> int | None:
        """The number of the first cell whose tag `claim:PATTERN` matches this id, if any does."""
        for number, cell in enumerate(self.cells):
            if any(fnmatchcase(f"claim:{id}", tag) for tag in tags(cell) if "claim:" in tag):
                return number
        return None

    def repeats(self, other: "Page") -> bool:
        """Whether it is the same result, so that `other` may be replaced by it.

        It must have the same parameters, and show the same. A page of a report need only have the
        same code, or every new build would set aside each page that shows a timing.
        """
        if (self.name, self.inputs) != (other.name, other.inputs):
            return False
        return (self.in_report and self.code == other.code) or self._shown() == other._shown()

    def file_label(self) -> str:
        """`label` as part of a file's name."""
        words = "-".join(f"{k}={v}" for k, v in self.parameters.items()) or "default"
        return re.sub(r"[^\w.=+-]", "_", words, flags=re.ASCII)[:80]

    def _shown(self) -> list[Any]:
        """Its outputs, apart from warnings and progress bars."""
        return [
            output.get("data") or output.get("text")
            for cell in self.cells
            for output in cell.get("outputs", [])
            if output.get("name") != "stderr" and WIDGET not in output.get("data", {})
        ]

    def _outputs(self, kind: str) -> Iterator[Any]:
        for cell in self.cells:
            for output in cell.get("outputs", []):
                if kind in output.get("data", {}):
                    yield output["data"][kind]


def tags(cell: Any) -> list[str]:
    """A cell's tags."""
    return cell.get("metadata", {}).get("tags", [])
