"""How fast the peer on a stream may send, and how its audio reaches the call."""

import asyncio
import time
from collections.abc import Callable

from media_server.audio.pcm_codec import PcmCodec
from media_server.transports.websocket.dialect import BadFrame
from sayline_core.audio.pcm import Pcm
from sayline_core.token_bucket import TokenBucket

# The burst allows for all the audio that a stalled connection can hold up before it times out.
_AUDIO_S_PER_S, _BURST_AUDIO_S = 2, 30


class Intake:
    """Limits the rate of frames and of audio, and raises `BadFrame` if the peer exceeds it."""

    def __init__(self, frames_per_s: int, burst_frames: int) -> None:
        self._frames_per_s = frames_per_s
        self._frames = TokenBucket(frames_per_s, burst_frames)
        self._audio_s = TokenBucket(_AUDIO_S_PER_S, _BURST_AUDIO_S)

    def count_frame(self) -> None:
        if not self._frames.spend(1, time.monotonic()):
            raise BadFrame(f"more than {self._frames_per_s} frames a second")

    async def pass_on(
        self, data: bytes, codec: PcmCodec, chunk_bytes: int, hear: Callable[[Pcm], None]
    ) -> None:
        """Decodes a long frame in chunks, between which the other calls get their turn."""
        if not self._audio_s.spend(len(data) / (codec.rate * codec.sample_bytes), time.monotonic()):
            raise BadFrame("audio much faster than it can be spoken")
        for start in range(0, len(data), chunk_bytes):
            if start:
                await asyncio.sleep(0)
            if len(pcm := codec.decode(data[start : start + chunk_bytes])):
                hear(pcm)
