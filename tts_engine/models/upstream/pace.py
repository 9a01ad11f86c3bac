"""How many requests at once another server answers in real time, by its replies. No clock."""

import math

# A shorter reply says more about the server's latency than about its speed.
_MIN_AUDIO_S = 2.0
# A server that sends audio as fast as it is played is keeping up, give or take its timers.
_TOLERANCE = 1.1
# Others may share the server, so a limit is tried again after this long.
_MEMORY_S = 30.0


class ReplyPace:
    """A server cannot be timed under load without loading it, so it is trusted until it is slow."""

    def __init__(self) -> None:
        self._limit, self._until = 0, -math.inf

    def note(self, requests: int, audio_s: float, seconds: float, now: float) -> None:
        """A reply took this long, while so many requests were at the server, itself included."""
        if (
            audio_s >= _MIN_AUDIO_S
            and seconds > _TOLERANCE * audio_s
            and self.allows(requests, now)
        ):
            self._limit, self._until = max(1, requests - 1), now + _MEMORY_S

    def allows(self, requests: int, now: float) -> bool:
        return requests <= self._limit or now >= self._until
