"""A method is three independent choices: whether it adapts, its task weights, its outer step."""

from typing import Literal, NamedTuple


class Method(NamedTuple):
    """`adapts`: scored after the inner step. `robust`: its task weights ascend on the simplex."""

    adapts: bool
    robust: bool
    outer: Literal["adam", "ppo", "trpo"]


_PLAIN = {
    "joint": Method(adapts=False, robust=False, outer="adam"),
    "maml": Method(adapts=True, robust=False, outer="adam"),
    "drs-ppo": Method(adapts=False, robust=False, outer="ppo"),
    "promp": Method(adapts=True, robust=False, outer="ppo"),
    "drs-trpo": Method(adapts=False, robust=False, outer="trpo"),
    "trpo-maml": Method(adapts=True, robust=False, outer="trpo"),
}
METHODS = _PLAIN | {f"tr-{name}": method._replace(robust=True) for name, method in _PLAIN.items()}
