"""From `train`'s arguments to checked settings, a run's identity, and its learner."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from nbsrc.baselines.models import (
    BASELINES,
    Baseline,
    estimator_method,
    estimator_text,
    is_baseline,
    is_estimator,
)
from nbsrc.code_digest import CORE_DIGEST, code_digest, digest_if_readable
from nbsrc.learners.baseline import BaselineLearner
from nbsrc.learners.learner import Learner
from nbsrc.learners.model import check_module
from nbsrc.learners.supervised import SupervisedLearner
from nbsrc.methods.method import METHODS, Method
from nbsrc.parameters import BadInput, check, check_name, check_rule
from nbsrc.problems.catalog import PROBLEMS, is_built_in
from nbsrc.problems.problem import Problem
from nbsrc.problems.rl import RLProblem
from nbsrc.problems.splits import SPLITS
from nbsrc.problems.table import Table
from nbsrc.settings import METHOD_TRAITS, SETTINGS, Settings, usable_with

BUILT_IN = METHODS | BASELINES
# A baseline is fitted in one go. It keeps the settings that decide the episodes of an evaluation.
_FIT_AT_ONCE = {"iterations": 1, "checkpoints": 2}
EPISODE_SETTINGS = ("N", "M", "queries", "test_queries", "episodes")


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that makes a run: one problem, method, set of settings and seed."""

    problem: Problem
    method: Method
    seed: int
    settings: Settings
    model: nn.Module | None = None
    name: str | None = None
    own_problem: bool = False  # Whether the problem is not a built-in one.
    users_code: str | None = None  # A digest of the user's problem, method and model.

    def _key(self) -> tuple[Any, ...]:
        return (
            id(self.problem),
            id(self.method),
            id(self.model),
            self.seed,
            self.settings,
            self.name,
        )

    def __hash__(self) -> int:
        return hash(self._key())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and self._key() == other._key()

    @property
    def users_objects(self) -> list[object]:
        """Whatever of the problem, the method's parts and the model is the user's own."""
        method, problem = self.method, self.problem.users_code() if self.own_problem else None
        parts = None if method.name in BUILT_IN else (method.adapt, method.weigh, method.outer)
        return [found for found in (problem, parts, self.model) if found is not None]

    def learner(self) -> Learner:
        """A learner before its first step."""
        problem: Any = self.problem.prepared(self.settings, self.seed)
        if isinstance(problem, RLProblem):
            from nbsrc.learners.rl import RLLearner  # Here, since it imports the simulators.

            return RLLearner(problem, self.method, self.settings, self.seed)
        if is_baseline(self.method):
            return BaselineLearner(problem, self.method, self.settings, self.seed)
        return SupervisedLearner(problem, self.method, self.settings, self.seed, self.model)

    def identity(self, learner: Learner) -> dict[str, Any]:
        """Everything by which a run is known. Runs that differ in any of it are never confused."""
        own = not self.method.adapts_by_gradient_step
        code = {"core": CORE_DIGEST, "user": self.users_code}
        if estimator := estimator_text(self.method):
            own, code = True, code | {"estimator": estimator}
        return {
            "problem": self.problem.name,
            "own_problem": self.own_problem,
            "method": self.method.name,
            "adapts": "own" if own else self.method.adapt is not None,
            "seed": self.seed,
            "settings": dict(self.settings),
            "code": code | ({"adapt": digest_if_readable(self.method.adapt)} if own else {}),
            "data": learner.problem.digest(),
            "name": self.name,
            "model": None if self.model is None else outline(learner),
        } | _of_own_tasks(learner.problem)


def _of_own_tasks(problem: Problem) -> dict[str, Any]:
    """What `load` needs to split a problem as the run did, and to read a table's new rows."""
    is_table = isinstance(problem, Table)
    if not is_table and not problem.unsplit_tasks():
        return {}
    splits = {"splits": {split: list(problem.tasks(split)) for split in SPLITS}}
    return splits | ({"table": problem.description} if type(problem) is Table else {})


def outline(learner: Learner) -> dict[str, dict[str, list[int]]]:
    """The shapes of a model's tensors, the trained apart from the frozen."""
    assert isinstance(learner, SupervisedLearner)
    params = learner.state["parameters"]
    parts = dict(zip(("trained", "frozen"), learner.split(params), strict=True))
    if (kept := learner.network.fixed_statistics) and not learner.settings.format1:
        parts["fixed statistics"] = {name: params[name] for name in kept}
    return {kind: {k: list(v.shape) for k, v in part.items()} for kind, part in parts.items()}


def fingerprint(value: object) -> str:
    """A short digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def run_name(identity: Mapping[str, Any]) -> str:
    """The name of a run's folder."""
    return "{problem}-{method}-seed{seed}-".format_map(identity) + fingerprint(identity)


def find_problem(problem: str | Problem) -> Problem:
    """A problem, from itself or a built-in one's name."""
    if isinstance(problem, Problem):
        return problem
    check_name("problem", problem, PROBLEMS)
    return PROBLEMS[problem]


def find_method(method: Any, problem: Problem) -> Method:
    """A method that suits the problem, from itself, a built-in one's name, or an estimator."""
    rl, is_table = isinstance(problem, RLProblem), isinstance(problem, Table)
    method = estimator_method(method) if is_estimator(method) else method
    if isinstance(method, Method) and is_baseline(method) and not is_table:
        raise BadInput(f"{method.name} is for a Table, which {problem.name} is not.")

    def needs_rl(method: Method) -> bool:
        return bool({"ppo", "trpo"} & method.traits(rl=False))

    if isinstance(method, Method) and BUILT_IN.get(method.name) is not method:
        if method.name in BUILT_IN:
            raise BadInput(f"{method.name} is a built-in method's name. Give yours another.")
        if needs_rl(method) and not rl:
            raise BadInput(
                f"The method {method.name} has an outer step for RL, which {problem.name} is not."
            )
        return method
    name = method.name if isinstance(method, Method) else method
    fitting = [name for name, built_in in METHODS.items() if needs_rl(built_in) == rl]
    check_name(f"{problem.name} method", name, fitting + list(BASELINES) * is_table)
    return BUILT_IN[name]


def for_method(
    given: Mapping[str, Any], method: str | Method, all_methods: Iterable[Any]
) -> dict[str, Any]:
    """Of the settings given to several methods, all but those that belong to the others alone."""

    def own(method: Any) -> set[str]:
        return set(method.own_settings) if isinstance(method, Method) else set()

    others = set().union(*map(own, all_methods)) - own(method)
    return {name: value for name, value in given.items() if name not in others}


def _settings(problem: Problem, method: Method, preset: str, given: Mapping[str, Any]) -> Settings:
    """What is given, or else the method's default, the preset's, or the setting's own.

    A setting that the method has no use for, such as `lr` under TRPO, is checked and left out, so
    that one set of settings serves a comparison of methods.
    """
    known = [*usable_with(problem.traits | set(METHOD_TRAITS)), *method.own_settings]
    for name in given:
        check_name("parameter", name, known)
    for name in set(method.settings) - set(known):
        raise BadInput(
            f"{method.name} sets {name}, a built-in setting for {SETTINGS[name].users}, which "
            f"{problem.name} does not take. For a setting of your own, choose another name."
        )
    chosen = method.settings | {k: method.checked(k, v) for k, v in given.items() if v is not None}
    traits = method.traits(rl=isinstance(problem, RLProblem))
    if "robust" in traits and chosen.setdefault("sampling", "uniform") != "uniform":
        raise BadInput(f"sampling must be uniform for {method.name}: its estimates assume so.")
    presets = problem.defaults(check("preset", preset), chosen, traits)
    # A problem rules a setting out with a default of None. The user's parts may read any of theirs.
    used = [k for k in usable_with(problem.traits | traits) if presets.get(k, True) is not None]
    used += method.settings if method.has_own_parts else method.own_settings
    values = {k: chosen[k] if k in chosen else presets.get(k, SETTINGS[k].default) for k in used}
    spare = {"tasks", "episodes"} if values.get("tasks") or values.get("episodes") else set()
    if missing := [name for name, value in values.items() if value is None and name not in spare]:
        raise BadInput(f"The presets of {problem.name} lack {', '.join(missing)}.")
    problem.check(Settings(values))
    if isinstance(baseline := method.outer, Baseline):
        if baseline.setting:
            check_rule(baseline.setting, values[baseline.setting], baseline.rule)
        kept = {name: values[name] for name in (*EPISODE_SETTINGS, *method.own_settings)}
        return Settings(kept | _FIT_AT_ONCE | {"alpha": chosen.get("alpha", 1.0)})
    return Settings(values)


def resolve(
    problem: str | Problem,
    method: str | Method,
    preset: str = "quick",
    seed: int = 0,
    *,
    model: nn.Module | None = None,
    name: str | None = None,
    **given: Any,
) -> Recipe:
    """Check `train`'s arguments, and fill in from the preset what is not given."""
    problem = find_problem(problem)
    method = find_method(method, problem)
    if model is not None and isinstance(problem, RLProblem):
        raise BadInput(f"model is for supervised problems; {problem.name} has its own policy.")
    if model is not None and is_baseline(method):
        raise BadInput(f"model is for methods that train a network, which {method.name} does not.")
    if model is not None:
        check_module(model)
    settings = _settings(problem, method, preset, given)
    label = name if name is None else check("name", name)
    own_problem = not is_built_in(problem)
    recipe = Recipe(problem, method, check("seed", seed), settings, model, label, own_problem)
    return (
        replace(recipe, users_code=code_digest(users))
        if (users := recipe.users_objects)
        else recipe
    )
