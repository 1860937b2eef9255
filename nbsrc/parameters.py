"""The names that `train`, papermill and the command line share, each with its allowed values.

Imports nothing heavy: parameters are checked before torch or a kernel starts.
"""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from nbsrc.rules import FLAG, FOLDER, TEXT, BadInput, Rule, one_of, real, whole
from nbsrc.settings import SETTINGS

PRESETS = ("smoke", "quick", "study", "paper")
ROBOTS = ("HopperRandParams", "Walker2DRandParams", "HalfCheetahRandVel", "Walker2DRandVel")
META_WORLD = ("ML1-Push", "ML1-Reach", "ML10", "ML45")

# A run's settings, and the arguments that are no setting of a run.
RULES: dict[str, Rule] = {name: setting.rule for name, setting in SETTINGS.items()} | {
    "preset": one_of(*PRESETS),
    "seed": whole(0, 2**32 - 1),
    "seeds": whole(1, 1_000),
    "out": FOLDER,
    "results": FOLDER,
    "name": TEXT,
    "workers": whole(1, 1_024),
    "environment": one_of(*ROBOTS, *META_WORLD, "PointNavigation"),
    "split": one_of("train", "validation", "test"),
    "updates": whole(0, 1_000),
    "device": one_of("auto", "cpu", "cuda"),
    "optimizer": one_of("sgd", "adam", "carried-adam"),
    "trials": whole(1, 10_000_000),
}

# A notebook's own parameter follows the rule for the type of its default.
_BY_TYPE = {
    bool: FLAG,
    int: whole(1, 1_000_000_000),
    float: real(1e9),
    str: TEXT,
}


def suggestion(word: object, known: Collection[str]) -> str:
    """' Did you mean alpha?', or nothing where no known name is close."""
    by_case = {name.casefold(): name for name in known}
    close = get_close_matches(str(word)[:200].casefold(), by_case, n=1)
    return f" Did you mean {by_case[close[0]]}?" if close else ""


def check_name(kind: str, name: object, known: Collection[str]) -> None:
    """Refuse a name that is not known, and list those that are."""
    if not isinstance(name, str) or name not in known:
        choices = f"{suggestion(name, known)} Choose from: {', '.join(known)}."
        raise BadInput(f"Unknown {kind} {name!r:.200}.{choices}")


@cache
def _adapter(rule: Rule) -> TypeAdapter[Any]:
    return TypeAdapter(rule.type)


def check(name: str, value: object, default: object = None) -> Any:
    """`value` as the type that `name` has everywhere. Text such as '1e-3' becomes a number."""
    rule = RULES.get(name) or _BY_TYPE.get(type(default))
    return value if rule is None else check_rule(name, value, rule)


def check_rule(name: str, value: object, rule: Rule) -> Any:
    """`value` as the rule's type."""
    try:
        return _adapter(rule).validate_python(value)
    except ValidationError:
        raise BadInput(f"{name} must be {rule.allowed}, not {value!r:.200}.") from None


def check_all(given: Mapping[str, object], defaults: Mapping[str, object]) -> dict[str, Any]:
    """Check names and values. A `None` is left out: it stands for the default or the preset's."""
    for name in given:
        check_name("parameter", name, defaults)
    return {k: check(k, v, defaults[k]) for k, v in given.items() if v is not None}


def check_size(formula: str, size: float, cap: float) -> None:
    """Refuse a product of parameters that would not fit in memory, before it is allocated."""
    if size > cap:
        raise BadInput(f"{formula} is {size:,.0f}, over the cap of {cap:,.0f}. Lower one of them.")


def at_preset(presets: Mapping[str, Mapping[str, Any]], preset: str) -> dict[str, Any]:
    """A preset's settings. Each lists only what it changes from the next smaller preset."""
    up_to = PRESETS[: PRESETS.index(preset) + 1]
    return {name: value for size in up_to for name, value in presets.get(size, {}).items()}
