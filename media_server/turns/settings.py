"""What a client may set of its call's turn-taking."""

from dataclasses import dataclass
from typing import Literal

BACKCHANNELS = (
    *("yeah", "yeh", "yes", "yep", "yup", "okay", "ok", "right", "all right", "alright", "sure"),
    *("I see", "got it", "good", "cool", "wow", "aha", "ah", "oh"),
    *("mm-hm", "uh-huh", "mm", "hm", "uh", "um"),
)
STOP_WORDS = ("stop", "wait", "no", "hold on", "hang on", "pause", "sorry", "excuse me")

# What ends a turn: its words, its sound and silence together; silence alone; or its sound alone.
TurnDetection = Literal["auto", "silence", "semantic_vad"]


@dataclass(frozen=True)
class TurnSettings:
    barge_in: bool = True
    sensitivity: float = 0.5
    end_of_turn_ms: int = 500
    turn_detection: TurnDetection = "auto"
    # Except under `silence`: how long a caller who has not finished may think.
    longest_pause_ms: int = 4000
    push_to_talk: bool = False
    backchannels: tuple[str, ...] = BACKCHANNELS
    stop_words: tuple[str, ...] = STOP_WORDS
