from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

class Fault(IntEnum):
    NONE = 0
    BAD_LABEL = 1
    BAD_QID = 2
    MISSING_QID = 3
    BAD_ENTRY = 4
    INDEX_OUT_OF_RANGE = 5
    REPEATED_INDEX = 6
    NARROW_INDICES = 7
    NO_ROOM = 8

def count(text: bytes | memoryview) -> tuple[int, int, int]: ...

class Parser:
    saw_zero: bool
    highest_index: int
    highest_index_line: int
    line: int
    line_start: int
    token_start: int
    bad_index: int
    def __init__(
        self, needs_qid: bool, lowest: int, highest: int, checkpoint: Callable[[], None]
    ) -> None: ...
    def parse(
        self,
        text: bytes | memoryview,
        labels: NDArray[np.float64],
        qids: NDArray[np.int64],
        row_ends: NDArray[np.int64],
        indices: NDArray[np.signedinteger[Any]],
        values: NDArray[np.floating[Any]],
    ) -> Fault: ...
