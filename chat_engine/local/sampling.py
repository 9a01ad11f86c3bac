"""Chooses a small model's next token, and where its reply ends. No I/O."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# So small a model does not heed "be brief". It is stopped at the first sentence's end after this.
ENOUGH_TOKENS = 24
MAX_TOKENS = 80
_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b\d)(?<!\b[DMS][rst])(?<!\bMrs)[.!?][\"”)]*$")
_REPETITION_PENALTY = 1.1
_MAX_REPEAT = 4


def next_token(logits: NDArray[np.float32], written: Sequence[int]) -> int:
    """The likeliest that does not repeat too much of the reply. It changes `logits`."""
    seen = list(set(written))
    logits[seen] *= np.where(logits[seen] > 0, 1 / _REPETITION_PENALTY, _REPETITION_PENALTY)
    for at in range(_MAX_REPEAT, len(written)):
        if written[at - _MAX_REPEAT : at] == written[-_MAX_REPEAT:]:
            logits[written[at]] = -np.inf
    return int(logits.argmax())


def has_said_enough(text: str, tokens: int, following: str) -> bool:
    """A reply ends at a new line, after which the model writes a list or the caller's part."""
    wants_end = "\n" in following or (tokens >= ENOUGH_TOKENS and following[:1].isspace())
    return wants_end and bool(_SENTENCE_END.search(text))
