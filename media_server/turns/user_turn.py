"""One turn of the caller's, from its first sound to its transcript."""

import secrets
from dataclasses import dataclass, field


@dataclass(eq=False)
class UserTurn:
    """Times ending in `_ms` are positions in the caller's audio, and `_at` on the call's clock."""

    id: str = field(default_factory=lambda: f"item_{secrets.token_hex(12)}")
    start_ms: int = 0
    end_ms: int = 0
    # Whether a client committed the audio. The agent does not answer such a turn unasked.
    manual: bool = False
    # The text is empty for a noise.
    text: str = ""
    problem: str | None = None
    last_sound_at: float = 0.0
    ended_at: float = 0.0
    transcribed_at: float = 0.0
