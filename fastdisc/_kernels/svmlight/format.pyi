import numpy as np
from numpy.typing import NDArray

def format_rows(
    labels: NDArray[np.float64],
    qids: NDArray[np.int64] | None,
    row_ends: NDArray[np.int64],
    indices: NDArray[np.int64],
    values: NDArray[np.float64],
) -> bytes: ...
