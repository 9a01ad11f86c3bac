"""One call, whatever carries it: messages in, events out, and barge-in from ear to voice."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from media_server.errors import CallError
from media_server.leg import PACKET_S, CallLeg, Event
from media_server.listener import Hearing, Listener
from media_server.messages import Configure, Hangup, Interrupt, Message, Say, Talk, parse_message
from media_server.speaker import Speaker
from media_server.turns import Cue
from tts_engine.interface import InvalidRequest, Pcm, Synthesizer

logger = logging.getLogger(__name__)

CONNECT_TIMEOUT_S = 15.0
# After a goodbye, the far end's jitter buffer gets this many packets' time to play it out.
_LINGER_PACKETS = 15
_CLOSE_TIMEOUT_S = 5.0


class Call:
    """Implements `leg.Line` and `listener.Floor`. Whoever makes a call must also `run` it."""

    def __init__(self, leg: CallLeg, synthesizer: Synthesizer, hearing: Hearing) -> None:
        # The id is all that a client needs to control the call, so it must not be guessable.
        self.id = f"call_{secrets.token_hex(12)}"
        self.leg = leg
        self.state: Literal["connecting", "active", "ending", "ended"] = "connecting"
        self._synthesizer = synthesizer
        self._speaker = Speaker(synthesizer, leg.sample_rate, self._emit)
        self._listener = Listener(hearing, leg.sample_rate, self)
        self._watchers: list[Callable[[Event], None]] = [leg.send]
        self._created_at = time.monotonic()
        self._is_connected = False
        self._linger_packets = _LINGER_PACKETS
        self._ended = asyncio.Event()
        leg.attach(self)

    async def run(self, connect_timeout_s: float) -> None:
        """Wait for the call to end, then free all that it holds."""
        timer = asyncio.get_running_loop().call_later(connect_timeout_s, self._give_up)
        try:
            await self._ended.wait()
        finally:
            timer.cancel()
            with self._guard():
                async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                    await asyncio.gather(
                        self._speaker.close(), self._listener.close(), self.leg.close()
                    )

    def describe(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "state": self.state,
            "transport": self.leg.transport,
            "duration_ms": round((time.monotonic() - self._created_at) * 1000),
            "caller_speaking": self._listener.turns.in_turn,
            "echo": self._listener.echo.found,
            **self._speaker.figures(),
        }

    @contextmanager
    def watch(self, watcher: Callable[[Event], None]) -> Iterator[None]:
        """Give `watcher` each event. One that comes late still gets `call.started` first."""
        if self._is_connected:
            watcher({"type": "call.started", "call_id": self.id})
        self._watchers.append(watcher)
        try:
            yield
        finally:
            self._watchers.remove(watcher)

    def say(self, message: Say) -> str:
        if self.state in ("ending", "ended"):
            raise CallError("call_ending", "the call is ending")
        with _as_call_error():
            return self._speaker.say(message)

    def handle(self, message: Message) -> None:
        match message:
            case Say():
                self.say(message)
            case Interrupt():
                self._speaker.cancel()
            case Configure():
                self._configure(message)
            case Talk():
                if not self._listener.turns.settings.push_to_talk:
                    raise CallError("invalid_request", "configure push_to_talk first", "type")
                self._listener.press(message.pressed)
            case Hangup() if self.state != "ended":
                self.state = "ending"
                self._speaker.end_all_text()

    def connected(self) -> None:
        if not self._is_connected and self.state != "ended":
            self._is_connected = True
            if self.state == "connecting":
                self.state = "active"
            logger.info("%s started", self.id)
            self._emit({"type": "call.started", "call_id": self.id})

    def pull(self) -> Pcm:
        with self._guard():
            self._listener.tick()
            packet = self._speaker.pull(hold=self._listener.turns.holding)
            self._listener.echo.sent(packet)
            if self.state == "ending" and self._speaker.idle:
                self._linger_packets -= 1
                if not self._linger_packets:
                    self.end("hangup")
            return packet
        return np.zeros(round(self.leg.sample_rate * PACKET_S), np.int16)

    def hear(self, pcm: Pcm) -> None:
        with self._guard():
            self._listener.hear(pcm)

    def receive(self, message: str | bytes) -> None:
        with self._guard():
            parsed = None
            try:
                self.handle(parsed := parse_message(message))
            except CallError as error:
                about = {"id": parsed.id} if isinstance(parsed, Say) and parsed.id else {}
                self._emit({"type": "error", "code": error.code, "message": str(error), **about})

    def end(self, reason: str) -> None:
        if self.state != "ended":
            logger.info("%s ended: %s", self.id, reason)
            self.state = "ended"
            self._speaker.cancel()
            self._emit({"type": "call.ended", "call_id": self.id, "reason": reason})
            self._ended.set()

    @property
    def interruptible(self) -> bool:
        return self._speaker.interruptible

    def follow(self, cue: Cue) -> None:
        with self._guard():
            if cue is Cue.INTERRUPT:
                self._speaker.barge_in()
            else:
                self._emit({"type": "caller.started" if cue is Cue.STARTED else "caller.stopped"})

    def _configure(self, message: Configure) -> None:
        if message.voice is not None:
            with _as_call_error():
                self._speaker.voice = self._synthesizer.voices.choose(message.voice)
        if message.word_events is not None:
            self._speaker.word_events = message.word_events
        self._listener.configure(message.applied_to(self._listener.turns.settings))

    def _give_up(self) -> None:
        if not self._is_connected:
            self.end("connect_timeout")

    def _emit(self, event: Event) -> None:
        if not self._ended.is_set():
            for watcher in self._watchers:
                watcher(event)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """A bug ends this call, loudly. Left to the transport, it would leave the line dead."""
        try:
            yield
        except Exception:
            logger.exception("%s failed", self.id)
            self.end("error")


@contextmanager
def _as_call_error() -> Iterator[None]:
    try:
        yield
    except InvalidRequest as error:
        raise CallError(error.code, str(error), error.param) from None
