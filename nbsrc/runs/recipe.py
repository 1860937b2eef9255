"""From `train`'s arguments to checked settings, a run's identity, and its learner."""

import hashlib
import json
from dataclasses import asdict, dataclass, fields
from typing import Any

from torch import nn

from nbsrc.meta.methods import METHODS
from nbsrc.meta.problem import BaseProblem
from nbsrc.parameters import BadInput, check, check_all, check_name
from nbsrc.rl.family import Family
from nbsrc.rl.learner import PolicyLearner
from nbsrc.rl.manipulation import META_WORLD
from nbsrc.rl.point import POINTS
from nbsrc.rl.robots import ROBOTS
from nbsrc.supervised.catalog import SUPERVISED
from nbsrc.supervised.learner import FewShotLearner

Learner = PolicyLearner | FewShotLearner

PROBLEMS: dict[str, BaseProblem] = {
    problem.name: problem for problem in (*SUPERVISED, *POINTS, *ROBOTS.values(), *META_WORLD)
}


@dataclass(frozen=True)
class Recipe:
    """One problem, method, set of settings and seed."""

    problem: str
    method: str
    seed: int
    settings: Any
    own: BaseProblem | None  # The problem, if it is not built in.

    @property
    def source(self) -> BaseProblem:
        """The problem before it is prepared for this run."""
        return self.own or PROBLEMS[self.problem]

    def learner(self, model: nn.Module | None = None) -> Learner:
        """A learner before its first step."""
        if model is not None and isinstance(self.source, Family):
            raise BadInput(f"model is for supervised problems; {self.problem} has its own policy.")
        problem: Any = self.source.prepared(self.settings, self.seed)
        if isinstance(problem, Family):
            return PolicyLearner(problem, METHODS[self.method], self.settings, self.seed)
        return FewShotLearner(problem, METHODS[self.method], self.settings, self.seed, model)

    def identity(self, learner: Learner, name: str | None, own_model: bool) -> dict[str, Any]:
        """Everything by which a run is known. Runs that differ in any of it are never confused."""
        return {
            "problem": self.problem,
            "method": self.method,
            "seed": self.seed,
            "settings": {k: v for k, v in asdict(self.settings).items() if v is not None},
            "method_version": learner.VERSION,
            "data": learner.problem.digest(),
            "name": name,
            "model": outline(learner) if own_model else None,
        }


def outline(learner: Learner) -> dict[str, dict[str, list[int]]]:
    """The shapes of a model's tensors, the trained apart from the frozen."""
    assert isinstance(learner, FewShotLearner)
    parts = zip(("trained", "frozen"), learner.split(learner.state["parameters"]), strict=True)
    return {kind: {name: list(v.shape) for name, v in part.items()} for kind, part in parts}


def fingerprint(value: object) -> str:
    """A short digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def setting_names(problem: BaseProblem) -> list[str]:
    """The settings that a problem takes."""
    return [field.name for field in fields(problem.settings_type)]


def assemble(problem: BaseProblem, method: str, seed: int, settings: dict[str, Any]) -> Recipe:
    """The recipe of settings that are complete and checked."""
    complete = problem.settings_type(
        **{name: settings.get(name) for name in setting_names(problem)}
    )
    return Recipe(
        problem.name, method, seed, complete, None if problem.name in PROBLEMS else problem
    )


def resolve(
    problem: str | BaseProblem, method: str, preset: str = "quick", seed: int = 0, **given: Any
) -> Recipe:
    """Check the arguments, and fill in from the preset what is not given.

    A setting that the method has no use for, such as `lr` under TRPO, is checked and left out,
    so that one set of settings serves a comparison of methods.
    """
    if not isinstance(problem, BaseProblem):
        check_name("problem", problem, PROBLEMS)
        problem = PROBLEMS[problem]
    is_rl = isinstance(problem, Family)
    fitting = [name for name, choices in METHODS.items() if (choices.outer != "adam") == is_rl]
    check_name(f"{problem.name} method", method, fitting)
    given = check_all(given, dict.fromkeys(setting_names(problem)))
    if METHODS[method].robust and given.get("sampling") == "natural":
        raise BadInput(f"sampling must be uniform for {method}: its estimates assume so.")
    defaults = problem.defaults(METHODS[method], check("preset", preset), given)
    settings = {name: given.get(name, default) for name, default in defaults.items()}
    return assemble(problem, method, check("seed", seed), settings)
