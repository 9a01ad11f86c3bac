"""Runs one job against the synthesizer, for whichever dialect it came in."""

import asyncio
import logging
import time
from bisect import bisect_right
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import IO, Any

import numpy as np

from media_server.audio.encoding import Pipe
from sayline_core.audio.pcm import Pcm
from sayline_core.errors import ApiError, EngineError
from signaling.speech.job import SpeechJob, TextInput
from signaling.speech.record import RequestRecord
from signaling.speech.renderer import Renderer
from tts_engine.interface import Notice, Synthesizer, Utterance

logger = logging.getLogger(__name__)

# How long a client may read nothing, once it has had the time to play all that it was sent.
READER_TIMEOUT_S = 30.0
# A long chunk is handed on in parts, which bounds a WebSocket's frames and the wait for a cancel.
_PART_S = 0.5

_CANCELLATIONS = {
    "request_cancelled": "the request was cancelled",
    "deadline_exceeded": "the request ran past its timeout_sec",
    "disconnected": "the connection was lost",
    "slow_reader": "the audio was not read in time",
}

Send = Callable[[bytes], Awaitable[None]]


class Synthesis:
    """Whoever makes one must see that it ends, by running it or by cancelling it."""

    def __init__(
        self,
        synthesizer: Synthesizer,
        job: SpeechJob,
        text_input: TextInput,
        record: RequestRecord,
        on_end: Callable[["Synthesis"], None],
    ) -> None:
        self.job = job
        self.text_input = text_input
        self.record = record
        self._synthesizer = synthesizer
        self._on_end = on_end
        self._error: ApiError | None = None
        self._utterance: Utterance | None = None
        # Set while the synthesis runs. `end` interrupts it by bringing this timeout forward.
        self._scope: asyncio.Timeout | None = None
        self._deadline: asyncio.TimerHandle | None = None
        if job.timeout_s:
            loop = asyncio.get_running_loop()
            self._deadline = loop.call_later(job.timeout_s, self.cancel, "deadline_exceeded")
        # When a client that plays the audio as it comes will have none left.
        self._runs_dry_at = 0.0

    def describe(self) -> dict[str, Any]:
        self._update_record()
        return self.record.describe()

    def cancel(self, code: str = "request_cancelled") -> None:
        self.end(_cancellation(code))

    def end(self, error: ApiError | None) -> None:
        """Stops the work, if that is still going on. Only the first call counts."""
        if self.record.outcome:
            return
        self._update_record()
        self._error = error
        self.record.ended_at = time.monotonic()
        self.record.outcome = "completed"
        if error:
            self.record.outcome = "cancelled" if error.code in _CANCELLATIONS else "failed"
            self.record.reason = error.code
        self.text_input.discard()
        if self._deadline:
            self._deadline.cancel()
        if self._scope:
            self._scope.reschedule(0)
        self._on_end(self)

    async def stream(self, send: Send) -> None:
        """Send the file as it is made. Raises an `ApiError` unless all of it was sent."""
        pipe = Pipe()

        async def flush() -> None:
            try:
                if data := pipe.take():
                    async with self.timeout():
                        await send(data)
            except TimeoutError:
                raise _cancellation("slow_reader") from None
            except ConnectionError:
                raise _cancellation("disconnected") from None

        await self._run(pipe, flush)

    async def save(self, file: IO[bytes]) -> None:
        """Write the whole file, with its length in its header, or raise an `ApiError`."""
        await self._run(file, flush=lambda: asyncio.sleep(0))

    def timeout(self) -> asyncio.Timeout:
        """The timeout of a write. A player may stop reading for as long as it has audio."""
        return asyncio.timeout(max(0, self._runs_dry_at - time.monotonic()) + READER_TIMEOUT_S)

    async def _run(self, file: IO[bytes], flush: Callable[[], Awaitable[None]]) -> None:
        if self._error:
            raise self._error
        renderer = Renderer(self.job, file)

        async def write_audio(pcm: Pcm, rate: int) -> None:
            part = round(_PART_S * rate)
            for start in range(0, len(pcm), part):
                await renderer.write(pcm[start : start + part], rate)
                self._note_rendered(renderer.rendered_s)
                await flush()

        try:
            async with aclosing(renderer), asyncio.timeout(None) as self._scope:
                try:
                    async with self._synthesizer.speak(self.job.speech) as self._utterance:
                        await self._speak(self._utterance, write_audio)
                    await renderer.finish()
                    self._note_rendered(renderer.rendered_s)
                    await flush()
                finally:
                    self._scope = None
        except ApiError as error:
            self.end(error)
        except asyncio.CancelledError:
            self.cancel()
            raise
        except Exception:
            if not self._error:  # if there is one, this is the scope's `TimeoutError`
                ids = {"request_id": self.record.id}
                logger.exception("Request %s failed", self.record.id, extra=ids)
                self.end(ApiError("internal_error", "the server failed; its log has the cause"))
        self.end(None)
        if self._error:
            raise self._error

    async def _speak(
        self, utterance: Utterance, write_audio: Callable[[Pcm, int], Awaitable[None]]
    ) -> None:
        job, record = self.job, self.record
        taken = skipped = fragment = rate = 0

        async def pause() -> None:
            # It is stretched along with the speech, and must come out as long as was asked.
            samples = round((job.pause_s or 0) * job.speed * rate)
            await write_audio(np.zeros(samples, np.int16), rate)

        await self.text_input.read_to(utterance)
        async for item in utterance:
            if isinstance(item, Notice):
                if item.code == "no_audio":  # speech with a sentence missing is no success
                    raise EngineError(item.message)
                record.warnings.add(item.code)
                continue
            record.input_tokens += item.input_tokens
            record.output_tokens += item.output_tokens
            if not len(item.pcm):
                continue
            record.streaming_at = record.streaming_at or time.monotonic()
            previous, fragment = fragment, bisect_right(self.text_input.cuts, item.piece_start)
            pcm, rate = item.pcm, item.sample_rate
            if taken and fragment > previous and job.pause_s is not None:
                await pause()
                if not pcm.any():  # the engine's own pause, which the client's has replaced
                    skipped += len(pcm)
                    utterance.report_played(taken + skipped)
                    continue
            if job.max_duration_s:
                pcm = pcm[: round(job.max_duration_s * rate) - taken]
            await write_audio(pcm, rate)
            taken += len(pcm)
            if len(pcm) < len(item.pcm):
                record.warnings.add("max_frames")
                break
            utterance.report_played(taken + skipped)
        if taken:
            await pause()
        else:
            record.warnings.add("nothing_to_say")

    def _note_rendered(self, total_s: float) -> None:
        new_s = total_s - self.record.audio_s
        self._runs_dry_at = max(self._runs_dry_at, time.monotonic()) + new_s
        self.record.audio_s = total_s

    def _update_record(self) -> None:
        self.record.characters = self.text_input.chars
        if self._utterance:
            self.record.prefill_at = self._utterance.began_at


def _cancellation(code: str) -> ApiError:
    return ApiError(code, _CANCELLATIONS[code])
