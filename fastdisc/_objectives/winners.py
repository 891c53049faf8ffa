"""The decision that scores stand for. Scoring needs it without the losses and their kernels."""

from __future__ import annotations

import numpy as np


def winners(scores: np.ndarray) -> np.ndarray:
    """The class that each row of scores predicts."""
    return (scores[:, 0] > 0).view(np.uint8) if scores.shape[1] == 1 else scores.argmax(axis=1)
