"""Meta linear regression, where MAML and joint training (DRS) have closed forms.

Gao & Sener, section C.
"""

from nbsrc.linear.estimators import fit_drs, fit_maml, fit_statistics
from nbsrc.linear.simulation import estimates, simulate, win_rates
from nbsrc.linear.tasks import TaskMixture, Tasks, UniformTasks

__all__ = [
    "TaskMixture",
    "Tasks",
    "UniformTasks",
    "estimates",
    "fit_drs",
    "fit_maml",
    "fit_statistics",
    "simulate",
    "win_rates",
]
