"""The settings of a supervised run."""

from dataclasses import dataclass
from typing import Any

from nbsrc.meta.methods import Method
from nbsrc.parameters import check_size


@dataclass(frozen=True)
class Settings:
    """The presets give the paper's values (J.1, J.2). What a method has no use for is None."""

    iterations: int
    checkpoints: int
    M: int  # Episodes in a batch: the paper's C.
    N: int  # Support examples: the paper's K.
    queries: int  # Query examples in training: the paper's J.
    alpha: float  # The inner rate; for joint training, only the rate of fine-tuning.
    inner_steps: int
    second_order: bool
    lr: float
    eta_p: float  # In Algorithm 1's units.
    sampling: str
    episodes: int  # For each task in an evaluation.
    test_queries: int

    def __post_init__(self) -> None:
        examples = self.M * (self.N * self.inner_steps + self.queries)
        check_size("M × (N × inner_steps + queries)", examples, 2_000_000)


def method_settings(method: Method, eta_p: float) -> dict[str, Any]:
    """The defaults that follow from the method, whatever the problem."""
    weights = {"sampling": "uniform", "eta_p": eta_p} if method.robust else {"sampling": "natural"}
    return weights | ({"second_order": True} if method.adapts else {})
