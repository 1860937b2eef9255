"""The built-in supervised problems."""

from nbsrc.supervised.benchmarks import MiniImageNet, Omniglot
from nbsrc.supervised.problem import Problem
from nbsrc.supervised.sinusoid import Sinusoid

SUPERVISED: list[Problem] = [Sinusoid(), Omniglot(), MiniImageNet()]
