"""What the holder of each token or client secret has open, and what they may still spend."""

import asyncio
from dataclasses import dataclass, field

from media_server.agent.limits import ReplyLimits
from media_server.call.call import Call
from media_server.turns.transcriber import MAX_RECORDING_MS
from sayline_core.token_bucket import TokenBucket

MAX_SECRET_CALLS = 4
# A live microphone sends 60 s of audio a minute, in each of a secret's sessions.
AUDIO_S_PER_MINUTE = 60 * (MAX_SECRET_CALLS + 1)
# A clip costs the transcriber much the same however short it is.
CLIPS_PER_MINUTE = 60
_MAX_HOLDERS = 10_000


@dataclass(eq=False)
class Holder:
    calls: list[Call] = field(default_factory=list)
    replies: ReplyLimits = field(default_factory=ReplyLimits)
    audio_s: TokenBucket = field(
        default_factory=lambda: TokenBucket(AUDIO_S_PER_MINUTE / 60, MAX_RECORDING_MS / 1000)
    )
    clips: TokenBucket = field(
        default_factory=lambda: TokenBucket(CLIPS_PER_MINUTE / 60, CLIPS_PER_MINUTE)
    )
    # Held while a call is being opened.
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)

    def adopt(self, call: Call) -> None:
        call.limit_replies(self.replies)
        self.calls.append(call)
        call.on_end.append(self.calls.remove)


class Holders:
    """A holder outlives their calls, so that calling again does not refill their limits."""

    def __init__(self) -> None:
        # The one that was asked for longest ago comes first.
        self._by_id: dict[str, Holder] = {}

    def get(self, id: str) -> Holder:
        holder = self._by_id.pop(id, None) or Holder()
        if len(self._by_id) >= _MAX_HOLDERS:
            idle = (id for id, each in self._by_id.items() if not each.calls)
            self._by_id.pop(next(idle, ""), None)
        self._by_id[id] = holder
        return holder
