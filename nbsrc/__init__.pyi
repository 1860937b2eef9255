from . import linear as linear
from .meta.simplex import project_simplex as project_simplex
from .parameters import BadInput as BadInput
from .runs.run import Run as Run
from .runs.run import load as load
from .runs.training import Diverged as Diverged
from .runs.training import train as train
from .study.statistics import prob_better as prob_better
