"""One call's trials: the voice starts, the caller makes a sound, and both fall quiet again."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle, takewhile

import aiohttp
import numpy as np

from media_server.playout.speech_queue import MAX_UTTERANCE_CHARS
from sayline.bench.barge_in.material import Clip, audible
from sayline.bench.barge_in.timeline import Timeline
from sayline.bench.simulators.phone_caller import Phone
from sayline.bench.simulators.webrtc_caller import Caller, Received
from sayline.settings.options import UsageError
from sayline_core.audio.pcm import Pcm

# The voice is under way for at least this long before an onset.
_LEAD_S = 0.8
# The effects of a sound or of a stop have reached the other end within this time.
_AFTERMATH_S = 0.25
# A voice that is not back this long after a clip counts as never resumed.
_SETTLE_TIMEOUT_S = 4.0
_TIMEOUT_S = 30.0
# The polling interval for an event that is being timed. Other events are polled less often.
_CLOSE_LOOK_S = 0.003
# This rate is faster than any voice, so that a text outlasts its trial.
_MAX_CHARS_PER_S = 30


@dataclass(frozen=True)
class Trial:
    clip: Clip
    text: str
    timeline: Timeline
    # All the audio that the caller received.
    pcm: Pcm
    # The time from `speech.ended` until the engine had no request left, if it was measured.
    freed_s: float | None = None


class Trials:
    """`lines` are what the voice says, in turn. The engine can be timed only in a call alone."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        caller: Caller | Phone,
        lines: Sequence[str],
        *,
        time_engine: bool = False,
    ) -> None:
        self._session = session
        self._caller = caller
        self._lines = cycle(lines)
        self._time_engine = time_engine
        # Since when this trial has run, and what has come in that time.
        self._asked_at = 0.0
        self._packets: list[Received] = []
        self._sounds: list[float] = []

    async def talk_over(self, clip: Clip) -> Trial:
        text = self._text_for(_LEAD_S + clip.length_s + _SETTLE_TIMEOUT_S)
        return await self.cut(text, max(_LEAD_S, clip.onset_s), clip)

    async def cut(self, text: str, onset_s: float, clip: Clip) -> Trial:
        """Play `clip` so that its onset comes `onset_s` after the voice's."""
        await self._say(text)
        await asyncio.sleep(onset_s - clip.onset_s)
        onset = await self._caller.talk(clip.pcm) + clip.onset_s
        over = onset - clip.onset_s + clip.length_s + _AFTERMATH_S
        freed_s = await self._time_release(over) if self._time_engine else None
        await asyncio.sleep(over - time.monotonic())
        await self._wait(lambda timeline: timeline.settled, _SETTLE_TIMEOUT_S)
        await self._fall_quiet()
        timeline = self._timeline(onset)
        return Trial(clip, text, timeline, np.concatenate([p.pcm for p in self._packets]), freed_s)

    async def listen(self, seconds: float) -> Timeline:
        """Let the voice speak, and say nothing."""
        await self._say(self._text_for(seconds))
        await asyncio.sleep(seconds)
        await self._fall_quiet()
        await asyncio.sleep(2 * _AFTERMATH_S)  # the echo of the last word is still on its way
        await self._fall_quiet()
        return self._timeline()

    def _text_for(self, seconds: float) -> str:
        text = next(self._lines)
        while len(text) < seconds * _MAX_CHARS_PER_S:
            text += " " + next(self._lines)
        return text[:MAX_UTTERANCE_CHARS]

    async def _say(self, text: str) -> None:
        self._asked_at, self._packets, self._sounds = time.monotonic(), [], []
        self._caller.send("say", text=text)
        if not await self._wait(lambda t: t.times("speech.started") or t.times("speech.ended")):
            raise TimeoutError("the voice did not start")

    async def _fall_quiet(self) -> None:
        if not self._timeline().times("speech.ended"):
            self._caller.send("interrupt")
        if not await self._wait(lambda timeline: timeline.times("speech.ended")):
            raise TimeoutError("no speech.ended came after an interrupt")
        if not await self._wait(lambda timeline: not timeline.in_turn):
            raise TimeoutError("no caller.stopped came after the caller fell silent")
        ended = self._timeline().times("speech.ended")[0]
        await asyncio.sleep(ended + _AFTERMATH_S - time.monotonic())

    async def _time_release(self, deadline: float) -> float | None:
        if not await self._wait(lambda t: t.barged_in, deadline - time.monotonic(), _CLOSE_LOOK_S):
            return None
        async with asyncio.timeout(_TIMEOUT_S):
            while await self._active_requests():  # noqa: ASYNC110
                await asyncio.sleep(_CLOSE_LOOK_S)
        return time.monotonic() - self._timeline().times("speech.ended")[0]

    async def _active_requests(self) -> int:
        async with self._session.get("/v1/stats", raise_for_status=True) as response:
            return int((await response.json())["active_requests"])

    async def _wait(
        self, done: Callable[[Timeline], object], timeout: float = _TIMEOUT_S, look_s: float = 0.04
    ) -> bool:
        deadline = time.monotonic() + timeout
        while not done(self._timeline()):
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(look_s)
        return True

    def _catch_up(self) -> None:
        seen_at = self._packets[-1].at if self._packets else self._asked_at
        new = [*takewhile(lambda packet: packet.at > seen_at, reversed(self._caller.received))]
        self._packets += reversed(new)
        self._sounds += (packet.at for packet in reversed(new) if audible(packet.pcm).any())

    def _timeline(self, zero: float = 0.0) -> Timeline:
        """Raises if the server failed to speak, which would otherwise pass for a missed clip."""
        events = [(at - zero, event) for at, event in self._caller.arrivals if at >= self._asked_at]
        for _, event in events:
            if event["type"] == "error":
                raise UsageError(f"The server reported {event['code']}: {event['message']}.")
            if event["type"] == "call.ended":
                raise UsageError(f"The server ended the call ({event['reason']}).")
        self._catch_up()
        return Timeline([at - zero for at in self._sounds], events)
