"""Finds the notebooks and reads their titles and parameters, without running them."""

import ast
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nbsrc.files import reading
from nbsrc.locations import shipped
from nbsrc.parameters import BadInput, check_name

# The report's order. Folders of the user's own come last.
PARTS = {
    "": "Start",
    "tradeoff": "Gao & Sener: MAML or joint training?",
    "robust": "Collins et al.: the worst task",
    "beyond": "Beyond the papers",
}
FIRST = "start_here"
RECORD = ".nbsrc-report.json"  # In a report's folder, it lists the files that we wrote there.


def literals(source: str) -> dict[str, Any]:
    """The values that a cell's lines of `name = literal` set."""
    lines: list[Any] = ast.parse(source).body
    names: list[Any] = [n.target if hasattr(n, "target") else n.targets[0] for n in lines]
    return {n.id: ast.literal_eval(line.value) for n, line in zip(names, lines, strict=True)}


@dataclass(frozen=True)
class Notebook:
    """A notebook's name, such as robust/J1_sinusoid, and its .ipynb file."""

    name: str
    path: Path

    @cached_property
    def _cells(self) -> list[dict[str, Any]]:
        # Plain JSON, since importing nbformat would take `nbsrc list` past a second.
        try:
            return [
                {
                    "type": cell["cell_type"],
                    "source": "".join(cell["source"]),
                    "tags": cell.get("metadata", {}).get("tags", []),
                }
                for cell in json.loads(self.path.read_bytes())["cells"]
            ]
        except (ValueError, KeyError, TypeError, OSError) as error:
            raise BadInput(f"{self.path} is not a notebook: {error}") from None

    @property
    def part(self) -> str:
        """The folder that holds it."""
        return self.name.rpartition("/")[0]

    @property
    def title(self) -> str:
        """Its first heading, or else its name."""
        with suppress(BadInput):  # Running it will say what is wrong.
            for cell in self._cells:
                if cell["type"] == "markdown" and cell["source"].startswith("# "):
                    return cell["source"].splitlines()[0][2:]
        return self.name

    @property
    def trains(self) -> bool:
        """Whether it keeps training runs, which makes it one of the slow ones."""
        with suppress(BadInput):
            return "out" in self.parameters
        return False

    @property
    def parameters(self) -> dict[str, Any]:
        """The literals in its parameters cell."""
        cells = [cell for cell in self._cells if "parameters" in cell["tags"]]
        try:
            return literals("\n".join(cell["source"] for cell in cells))
        except (AttributeError, SyntaxError, ValueError):
            raise BadInput(
                f"The parameters cell of {self.path} must hold only lines of `name = literal`: "
                "a derived value would keep its default when papermill sets another."
            ) from None


def _outputs(folder: Path) -> set[Path]:
    """The files under `folder` that `nbsrc run` or `nbsrc report` wrote."""
    written = set()
    for record in folder.rglob(RECORD):
        with reading(record, "Move its report out of the folder of notebooks."):
            written |= {record.parent / name for name in json.loads(record.read_bytes())["files"]}
    return written


def catalog(folder: Path | None = None) -> list[Notebook]:
    """The notebooks under `folder`, or the project's own, in the report's order."""
    folder = folder or shipped("notebooks")
    paths = set(folder.rglob("*.ipynb")) - _outputs(folder)
    names = (path.relative_to(folder).with_suffix("") for path in paths)
    found = [
        Notebook(name.as_posix(), folder / f"{name}.ipynb")
        for name in names
        if not any(part.startswith(".") for part in name.parts)
    ]
    if not found:
        raise BadInput(f"There are no notebooks in {folder}.")
    order = {part: rank for rank, part in enumerate(PARTS)}
    return sorted(found, key=lambda n: (order.get(n.part, len(order)), n.name != FIRST, n.name))


def find(name: str, folder: Path | None = None) -> Notebook:
    """The notebook with this name or path."""
    known = {notebook.name: notebook for notebook in catalog(folder)}
    path = Path(name).resolve()
    if path.suffix in (".ipynb", ".py") and (path := path.with_suffix(".ipynb")).is_file():
        listed = (notebook for notebook in known.values() if notebook.path.resolve() == path)
        return next(listed, Notebook(path.stem, path))
    check_name("notebook", name, known)
    return known[name]
