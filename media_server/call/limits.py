"""What one call may use up. No I/O, no clock."""

from dataclasses import dataclass

from media_server.call.leg import PACKET_S
from sayline_core.token_bucket import TokenBucket

# The longest utterance, sent a character at a time, fits in one burst.
MESSAGES_PER_S, MAX_MESSAGES_AT_ONCE = 1000, 20_000


@dataclass(frozen=True)
class CallLimits:
    """Zero is no limit."""

    length_s: float = 0
    idle_s: float = 0


class UsageLimiter:
    """Its time is the count of packets."""

    def __init__(self, limits: CallLimits) -> None:
        self._limits = limits
        self._messages = TokenBucket(MESSAGES_PER_S, MAX_MESSAGES_AT_ONCE)
        self._packets = self._idle_packets = 0

    def count_message(self, now: float) -> bool:
        """False if it is one too many."""
        self._idle_packets = 0
        return self._messages.spend(1, now)

    def count_packet(self, *, in_use: bool) -> str | None:
        """The reason to end the call, if there is one now."""
        self._packets += 1
        self._idle_packets = 0 if in_use else self._idle_packets + 1
        if 0 < self._limits.length_s <= self._packets * PACKET_S:
            return "max_duration"
        return "idle_timeout" if 0 < self._limits.idle_s <= self._idle_packets * PACKET_S else None
