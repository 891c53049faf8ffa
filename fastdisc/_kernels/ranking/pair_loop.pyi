import numpy as np

SQUARED_HINGE: int
ROUNDED_HINGE: int
HINGE: int
LOGISTIC: int

def add_slopes(
    scores: np.ndarray,
    weight: np.ndarray,
    level_start: np.ndarray,
    jobs: np.ndarray,
    kind: int,
    margin: float,
    width: float,
    slopes: np.ndarray,
) -> tuple[float, float]: ...
def add_gradient(
    X: np.ndarray,
    coef: np.ndarray,
    order: np.ndarray,
    weight: np.ndarray,
    level_start: np.ndarray,
    jobs: np.ndarray,
    kind: int,
    margin: float,
    width: float,
    of_squares: bool,
    gradient: np.ndarray,
) -> tuple[float, float]: ...
def add_logistic_curvature(
    scores: np.ndarray,
    weight: np.ndarray,
    level_start: np.ndarray,
    jobs: np.ndarray,
    values: np.ndarray,
    degree: np.ndarray,
    image: np.ndarray,
) -> None: ...
