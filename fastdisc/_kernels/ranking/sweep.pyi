import numpy as np

def sort_lists(values: np.ndarray, spans: np.ndarray) -> np.ndarray: ...
def partner_sums(
    scores: np.ndarray,
    order: np.ndarray,
    level: np.ndarray,
    spans: np.ndarray,
    values: np.ndarray,
    margin: float,
    as_winner: bool,
) -> np.ndarray: ...
def partner_differences(
    scores: np.ndarray,
    order: np.ndarray,
    level: np.ndarray,
    spans: np.ndarray,
    rows: np.ndarray,
    weight: np.ndarray,
    values: np.ndarray,
    margin: float,
    least_lead: float,
    factor: float,
    sides: tuple[bool, ...],
) -> tuple[np.ndarray, np.ndarray]: ...
