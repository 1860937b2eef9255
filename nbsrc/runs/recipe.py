"""From `train`'s arguments to checked settings, a run's identity, and its learner."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from typing import Any, NamedTuple

from torch import nn

from nbsrc.meta.methods import METHODS
from nbsrc.parameters import BadInput, check, check_all, check_name
from nbsrc.rl import learner as rl
from nbsrc.rl.point import PointNavigation
from nbsrc.rl.robots import ROBOTS
from nbsrc.runs.presets import rl_preset, sinusoid_preset
from nbsrc.supervised import learner as supervised
from nbsrc.supervised.sinusoid import Sinusoid

Learner = rl.PolicyLearner | supervised.FewShotLearner


class Entry(NamedTuple):
    """A built-in problem: its kind of settings, their defaults, and how to build it from them."""

    settings: type[rl.Settings | supervised.Settings]
    defaults: Callable[[str, str, str, dict[str, Any]], dict[str, Any]]
    build: Callable[[str, Any], Any]

    @property
    def is_rl(self) -> bool:
        """Whether its tasks are environments."""
        return issubclass(self.settings, rl.Settings)

    @property
    def options(self) -> tuple[str, ...]:
        """The arguments of `Run.evaluate` that only this kind of problem has."""
        return ("optimizer",) if self.is_rl else ("episodes",)


PROBLEMS = {
    "sinusoid": Entry(supervised.Settings, sinusoid_preset, lambda *_: Sinusoid()),
    "PointNavigation": Entry(rl.Settings, rl_preset, lambda *_: PointNavigation()),
    **dict.fromkeys(ROBOTS, Entry(rl.Settings, rl_preset, lambda name, _: ROBOTS[name])),
}


@dataclass(frozen=True)
class Recipe:
    """One problem, method, set of settings and seed."""

    problem: str
    method: str
    seed: int
    settings: rl.Settings | supervised.Settings

    def learner(self, model: nn.Module | None = None) -> Learner:
        """A learner before its first step."""
        problem = PROBLEMS[self.problem].build(self.problem, self.settings)
        method = METHODS[self.method]
        if isinstance(self.settings, supervised.Settings):
            return supervised.FewShotLearner(problem, method, self.settings, self.seed, model)
        if model is not None:
            raise BadInput(f"model is for supervised problems; {self.problem} has its own policy.")
        return rl.PolicyLearner(problem, method, self.settings, self.seed)

    def identity(self, learner: Learner, name: str | None, own_model: bool) -> dict[str, Any]:
        """Everything by which a run is known. Runs that differ in any of it are never confused."""
        tensors = learner.state["parameters"]
        return {
            "problem": self.problem,
            "method": self.method,
            "seed": self.seed,
            "settings": {k: v for k, v in asdict(self.settings).items() if v is not None},
            "method_version": learner.VERSION,
            "data": learner.problem.digest(),
            "name": name,
            "model": {k: list(v.shape) for k, v in tensors.items()} if own_model else None,
        }


def fingerprint(value: object) -> str:
    """A short digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def setting_names(problem: str) -> list[str]:
    """The settings that a problem takes."""
    return [field.name for field in fields(PROBLEMS[problem].settings)]


def assemble(problem: str, method: str, seed: int, settings: dict[str, Any]) -> Recipe:
    """The recipe of settings that are complete and checked."""
    complete: dict[str, Any] = {name: settings.get(name) for name in setting_names(problem)}
    return Recipe(problem, method, seed, PROBLEMS[problem].settings(**complete))


def resolve(
    problem: str, method: str, preset: str = "quick", seed: int = 0, **given: Any
) -> Recipe:
    """Check the arguments, and fill in from the preset what is not given.

    A setting that the method has no use for, such as `lr` under TRPO, is checked and left out,
    so that one set of settings serves a comparison of methods.
    """
    check_name("problem", problem, PROBLEMS)
    entry = PROBLEMS[problem]
    fitting = [
        name for name, choices in METHODS.items() if (choices.outer != "adam") == entry.is_rl
    ]
    check_name(f"{problem} method", method, fitting)
    given = check_all(given, dict.fromkeys(setting_names(problem)))
    if METHODS[method].robust and given.get("sampling") == "natural":
        raise BadInput(f"sampling must be uniform for {method}: its estimates assume so.")
    defaults = entry.defaults(problem, method, check("preset", preset), given)
    settings = {name: given.get(name, default) for name, default in defaults.items()}
    return assemble(problem, method, check("seed", seed), settings)
