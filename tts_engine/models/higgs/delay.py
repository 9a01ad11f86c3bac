"""The delay pattern. The LLM reads and writes rows; the codec takes frames.

Codebook `c` runs `c` rows late, so that each is written knowing the coarser ones of its frame.
With three codebooks, the frames a and b are:

    BEGIN  a0     b0     END  END  END
    BEGIN  BEGIN  a1     b1   END  END
    BEGIN  BEGIN  BEGIN  a2   b2   END

The first row and the last hold only markers.
"""

from collections import deque

import numpy as np
from numpy.typing import NDArray

CODEBOOKS = 8
CODES = 1024
BEGIN, END = CODES, CODES + 1
CANDIDATES = CODES + 2
# How many more rows than frames there are, between the first row and the last.
DELAY_ROWS = CODEBOOKS - 1

# One row or frame, or an array of them: [..., codebook].
Codes = NDArray[np.int64]


def to_rows(frames: Codes) -> Codes:
    """All the rows for a recording, the first and last included."""
    rows = np.full((len(frames) + DELAY_ROWS + 2, CODEBOOKS), END)
    for codebook in range(CODEBOOKS):
        first = codebook + 1
        rows[:first, codebook] = BEGIN
        rows[first : first + len(frames), codebook] = frames[:, codebook]
    return rows


class Pattern:
    """Follows one stream's rows after the first, and keeps only those that a frame still needs."""

    def __init__(self) -> None:
        self._rows: deque[Codes] = deque(maxlen=CODEBOOKS)
        self._count = 0
        self._rows_since_end = 0
        self.ended = False

    def mark(self, row: Codes) -> None:
        """Write into the next row the markers that the model has no say in."""
        row[self._count + 1 :] = BEGIN
        row[: self._rows_since_end] = END

    def add(self, row: Codes) -> Codes | None:
        """The frame that this row completes, if any."""
        ends = row == END
        self._count += 1
        self._rows_since_end += bool(self._rows_since_end or ends.any())
        self._rows.append(row)
        self.ended = bool(ends.all())
        if self.ended or len(self._rows) < CODEBOOKS:
            return None
        # A marker out of place becomes the nearest code, as in transformers.
        return np.minimum(np.diagonal(np.array(self._rows)), CODES - 1)
