"""Greedy decoding, sped up by a draft: one pass checks many of the draft's tokens."""

from collections.abc import Sequence

import numpy as np

from stt_engine.nn.batching import Decoding
from stt_engine.nn.decoder import Cache, Feed, softmax
from stt_engine.nn.interface import Cancellation, Generation
from stt_engine.nn.vocabulary import Vocabulary

# Every token that is checked costs a little, and those after a mismatch are wasted.
_MAX_CHECKED = 32
# After a mismatch, the draft is taken up again if the new token is among this many of its next.
_LOOK_AHEAD = 4


def greedy(
    cache: Cache,
    vocabulary: Vocabulary,
    prompt: list[int],
    most: int,
    suppressed: Sequence[int],
    draft: Sequence[int],
    cancellation: Cancellation,
) -> Decoding[Generation]:
    """If it is cancelled, it returns early. An error's traceback would form a cycle with the
    batch, and hold the clip's many megabytes until the next garbage collection."""
    never = np.array(suppressed, int)
    never_first = [vocabulary.end, vocabulary.ids["Ġ"]]
    ids: list[int] = []
    total, guesses = 0.0, draft[: min(_MAX_CHECKED, most)]
    scored = [prompt.index(vocabulary.start), *range(len(prompt) - 1, len(prompt) + len(guesses))]
    logits = yield Feed(cache, [*prompt, *guesses], scored)
    no_speech, logits = float(softmax(logits[0])[vocabulary.no_speech]), logits[1:]
    logits[0, never_first] = -np.inf
    while True:
        for at, row in enumerate(logits):
            row[never] = -np.inf
            chosen = int(row.argmax())
            total += float(np.log(softmax(row)[chosen]))
            if chosen != vocabulary.end:
                ids.append(chosen)
            if chosen == vocabulary.end or len(ids) >= most or cancellation.is_cancelled:
                return Generation(ids, total / (len(ids) + 1), no_speech)
            if at == len(guesses) or chosen != guesses[at]:
                break
        cache.length = len(prompt) + len(ids) - 1
        draft, guesses = draft[at:], ()
        if chosen in draft[:_LOOK_AHEAD]:
            draft = draft[draft.index(chosen) + 1 :]
            guesses = draft[: min(_MAX_CHECKED, most - len(ids))]
        logits = yield Feed(cache, [chosen, *guesses], range(1 + len(guesses)))
