"""The kinds of value that a parameter may have, and the error for one that has another."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field


class BadInput(ValueError):
    """Something that the user gave is wrong. The message names it and what is allowed."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback, which would bury the message."""
        return [f"\x1b[31m{type(self).__name__}\x1b[0m: {self}"]


class Rule(NamedTuple):
    """A parameter's pydantic type, and the same in words."""

    type: Any
    allowed: str


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("true and false are not numbers")
    return value


def _number(value: object) -> object:
    """Read 1e5 as a number where a whole one is wanted; pydantic alone takes only digits."""
    return float(value) if isinstance(value, str) else _not_a_flag(value)


def whole(low: int, high: int) -> Rule:
    """A whole number within both limits."""
    kind = Annotated[int, Field(ge=low, le=high), BeforeValidator(_number)]
    return Rule(kind, f"a whole number from {low:,} to {high:,}")


def real(high: float, *, positive: bool = False) -> Rule:
    """A finite number from 0, or from above 0, to `high`."""
    limits = Field(gt=0, le=high) if positive else Field(ge=0, le=high)
    kind = Annotated[float, limits, Field(allow_inf_nan=False), BeforeValidator(_not_a_flag)]
    return Rule(kind, f"a number {'above 0, up' if positive else 'from 0'} to {high:,.0f}")


def one_of(*names: str) -> Rule:
    """One of a few names."""
    kind = Annotated[str, AfterValidator(lambda value: names[names.index(value)])]
    return Rule(kind, f"one of {', '.join(names)}")


FLAG = Rule(bool, "true or false")
TEXT = Rule(Annotated[str, Field(min_length=1)], "text")
FOLDER = Rule(Annotated[Path, AfterValidator(lambda p: str(p.expanduser()))], "a folder's path")
# Any finite number, and any whole one.
NUMBER = Rule(
    Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_a_flag)], "a number"
)
INTEGER = Rule(Annotated[int, BeforeValidator(_number)], "a whole number")
