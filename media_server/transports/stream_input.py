"""The incoming side of a call over TCP, which WebSocket and AudioSocket legs share."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from media_server.audio.pcm_codec import PcmCodec
from media_server.call.leg import CallHandler
from media_server.transports.websocket.dialect import BadFrame
from sayline_core.token_bucket import TokenBucket

logger = logging.getLogger(__name__)

# The burst allows for all the audio that a stalled connection can hold up before it times out.
_AUDIO_S_PER_S, _BURST_AUDIO_S = 2, 30
_CHUNK_S = 0.1


class StreamInput:
    """Limits the rate of frames and of audio, and raises `BadFrame` if the peer exceeds it."""

    def __init__(self, name: str, handler: CallHandler, frames_per_s: int, burst: int) -> None:
        self._name, self._handler, self._frames_per_s = name, handler, frames_per_s
        self._frames = TokenBucket(frames_per_s, burst)
        self._audio_s = TokenBucket(_AUDIO_S_PER_S, _BURST_AUDIO_S)
        self._has_ignored = False

    def count_frame(self) -> None:
        if not self._frames.spend(1, time.monotonic()):
            raise BadFrame(f"more than {self._frames_per_s} frames a second")

    async def hear(self, data: bytes, codec: PcmCodec) -> None:
        """Decodes a long frame in chunks, between which the other calls get their turn."""
        bytes_per_s = codec.rate * codec.sample_bytes
        if not self._audio_s.spend(len(data) / bytes_per_s, time.monotonic()):
            raise BadFrame("audio much faster than it can be spoken")
        chunk_bytes = round(_CHUNK_S * bytes_per_s)
        for start in range(0, len(data), chunk_bytes):
            if start:
                await asyncio.sleep(0)
            if len(pcm := codec.decode(data[start : start + chunk_bytes])):
                self._handler.hear(pcm)

    def ignore(self, what: str) -> None:
        if not self._has_ignored:
            self._has_ignored = True
            logger.warning("Ignoring %s, and any more such, on %s call", what, self._name)

    @contextmanager
    def ending_call_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BadFrame as problem:
            logger.warning("Ending %s call whose peer sent %s", self._name, problem)
            self._handler.end("protocol_error")
        except TimeoutError:
            logger.warning("Ending %s call whose peer has gone silent", self._name)
            self._handler.end("peer_timeout")
        except OSError:
            self._handler.end("disconnected")
        except Exception:
            logger.exception("Reading %s call failed", self._name)
            self._handler.end("error")
