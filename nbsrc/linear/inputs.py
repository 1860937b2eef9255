"""Checks on what the user passes. Each error names the parameter and what is allowed."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbsrc.parameters import RULES, BadInput, check_rule
from nbsrc.rules import real, whole

# A task's samples are never stored here, so N may be far larger than in training.
_RULES = RULES | {"N": whole(1, 10**9), "p": whole(1, 500), "beta": real(1e6, positive=True)}
_LARGEST = 1e30  # Products of six entries and alpha² still fit in a double.
_AXIS_LENGTH = 1_000


def number(name: str, value: object) -> Any:
    """`value` as the number that `name` stands for."""
    return check_rule(name, value, _RULES[name])


def axis(name: str, values: ArrayLike) -> list[Any]:
    """One axis of a grid, sorted and without repeats. A single number is an axis of one."""
    listed = np.atleast_1d(np.asarray(values, dtype=object))
    if not 1 <= len(listed) <= _AXIS_LENGTH:
        raise BadInput(f"{name} must list 1 to {_AXIS_LENGTH:,} values, not {len(listed):,}.")
    return sorted({number(name, value) for value in listed})


def array(name: str, value: ArrayLike, *shape: int | str) -> np.ndarray:
    """A copy in double precision. In `shape`, a name is any length and "..." any leading axes."""
    try:
        values = np.asarray(value).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise BadInput(f"{name} must be a rectangular array of real numbers.") from None
    wanted = [length for length in shape if length != "..."]
    found = values.shape[-len(wanted) :] if "..." in shape else values.shape
    if (
        values.size == 0
        or len(found) != len(wanted)
        or any(isinstance(w, int) and w != f for w, f in zip(wanted, found, strict=True))
    ):
        layout = ", ".join(map(str, shape))
        raise BadInput(f"{name} must have the non-empty shape [{layout}], not {[*values.shape]}.")
    if not (np.abs(values) <= _LARGEST).all():
        raise BadInput(f"{name} must hold finite numbers, of size at most {_LARGEST:g}.")
    return values
