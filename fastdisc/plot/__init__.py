"""Pictures of models and of how they are fitted. They need the `plot` extra.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

try:
    import matplotlib.pyplot  # noqa: F401
except ModuleNotFoundError as missing:
    raise ImportError("fastdisc.plot needs matplotlib: pip install 'fastdisc[plot]'.") from missing

from fastdisc.plot._calibration import calibration
from fastdisc.plot._effects import coefficients, effects
from fastdisc.plot._path import path
from fastdisc.plot._progress import convergence, descent_paths
from fastdisc.plot._regions import decision_regions, perceptron_steps

__all__ = [
    "calibration",
    "coefficients",
    "convergence",
    "decision_regions",
    "descent_paths",
    "effects",
    "path",
    "perceptron_steps",
]
