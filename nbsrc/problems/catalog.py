"""The built-in problems, by name. Those of RL load on first use, so others need no simulator."""

from collections.abc import Iterator, Mapping

from nbsrc.problems.mini_imagenet import MiniImageNet
from nbsrc.problems.omniglot import Omniglot
from nbsrc.problems.problem import Problem
from nbsrc.problems.sinusoid import Sinusoid

_SUPERVISED = {problem.name: problem for problem in (Sinusoid(), Omniglot(), MiniImageNet())}


def _rl() -> Mapping[str, Problem]:
    from nbsrc.problems.rl_catalog import RL_PROBLEMS

    return RL_PROBLEMS


class Catalog(Mapping[str, Problem]):
    """A read-only dict of the problems."""

    def __getitem__(self, name: str) -> Problem:
        return _SUPERVISED[name] if name in _SUPERVISED else _rl()[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*_SUPERVISED, *_rl()])

    def __len__(self) -> int:
        return len(_SUPERVISED) + len(_rl())

    def __repr__(self) -> str:
        return repr(dict(self))


PROBLEMS = Catalog()


def is_built_in(problem: Problem) -> bool:
    """Whether it is one of these very objects."""
    return (_rl() if "rl" in problem.traits else _SUPERVISED).get(problem.name) is problem
