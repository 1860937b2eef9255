"""Reads a sweep's YAML as people type it, and refuses one that would expand without bound."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, Node, YAMLError
from ruamel.yaml.reader import ReaderError

from nbsrc.parameters import BadInput

MAX_SIZE = 500_000  # Values in a sweep, with each YAML alias spelt out.


def _with_plain_spaces(file: Path) -> bytes:
    """The parser refuses a tab or a no-break space even where nobody can see it."""
    typed = file.expanduser().read_bytes().replace("\N{NO-BREAK SPACE}".encode(), b" ")
    indents = [re.match(rb"([ \t]*)[^\s#]", line) for line in typed.splitlines()]
    tabbed = [number for number, found in enumerate(indents, 1) if found and b"\t" in found[1]]
    if tabbed and any(found and b" " in found[1] for found in indents):  # Its depth is unknown.
        raise BadInput(f"{file} mixes tabs and spaces to indent. Use spaces on line {tabbed[0]}.")
    return typed.replace(b"\t", b" ")


def parsed(file: Path) -> Any:
    """What a YAML file holds."""
    typed = _with_plain_spaces(file)
    try:
        # Measured before it is built, as building it is what takes for ever.
        if size(YAML(typ="safe", pure=True).compose(typed), {}) <= MAX_SIZE:
            return YAML(typ="safe", pure=True).load(typed)
    except RecursionError:
        raise BadInput(f"{file} is nested too deeply to be a sweep.") from None
    except ReaderError as error:
        where = f"position {error.position}"
        raise BadInput(f"{file} is not plain text at {where}. Save it as UTF-8.") from None
    except (YAMLError, ValueError, TypeError, KeyError) as error:  # As for the date 2020-13-01.
        # The first paragraph names the fault and its line; the rest is advice for programmers.
        fault = str(error).partition("\nTo suppress")[0].strip().replace('"<byte string>", ', "")
        raise BadInput(f"{file} is not valid YAML: {fault:.1000}") from None
    raise BadInput(f"{file} is too large: with its aliases spelt out, over {MAX_SIZE:,} values.")


def size(item: Any, sizes: dict[int, float]) -> float:
    """How many values are in YAML nodes, or in lists and dicts, counting each time one is used."""
    content = item.value if isinstance(item, Node) else item
    if not isinstance(content, list | tuple | Mapping):
        return 1 + len(content) // 100 if isinstance(content, str) else 1
    if id(content) not in sizes:
        sizes[id(content)] = math.inf  # Whatever holds itself has no end.
        parts = content.values() if isinstance(content, Mapping) else content
        sizes[id(content)] = 1 + sum(size(part, sizes) for part in parts)
    return sizes[id(content)]
