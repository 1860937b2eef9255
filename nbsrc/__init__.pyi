from .meta.simplex import project_simplex as project_simplex
from .runs.run import Run as Run
from .runs.run import load as load
from .runs.training import train as train
from .study.statistics import prob_better as prob_better
