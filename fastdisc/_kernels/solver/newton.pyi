import numpy as np

def descend(
    columns: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    penalty: np.ndarray,
    x: np.ndarray,
    tol: float,
    max_steps: int,
) -> list[tuple[float, int]]: ...
