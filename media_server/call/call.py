"""One call, whatever carries it: messages in, events out, and barge-in from ear to voice."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Protocol

import numpy as np

from media_server.agent.agent import Agent, AgentConfig
from media_server.agent.events import News, event_for
from media_server.call.error_boundary import ErrorBoundary
from media_server.call.leg import PACKET_S, CallLeg, Event
from media_server.call.limits import MESSAGES_PER_S, CallLimits, UsageLimiter
from media_server.call.messages import (
    Ask,
    Configure,
    Hangup,
    Interrupt,
    Message,
    Say,
    Talk,
    ToolResult,
    parse_message,
)
from media_server.playout.speech_queue import SpeechQueue
from media_server.turns.detector import TurnAction
from media_server.turns.listener import Listener, ListenerConfig
from media_server.turns.transcriber import TurnNews
from sayline_core.audio.pcm import Pcm
from sayline_core.errors import ApiError, InvalidRequest
from sayline_core.tasks import Tasks
from tts_engine.interface import Synthesizer

logger = logging.getLogger(__name__)

CONNECT_TIMEOUT_S = 15.0
# After a goodbye, the far end's jitter buffer gets this many packets' time to play it out.
_LINGER_PACKETS = 15
_CLOSE_TIMEOUT_S = 5.0
_WORD_EVENTS = ("speech.word", "caller.partial")


class Tap(Protocol):
    """Is shown a call's audio, which it must neither change nor be slow over."""

    def sent(self, pcm: Pcm) -> None: ...

    def heard(self, pcm: Pcm) -> None: ...


class Call:
    """Implements `leg.Line` and `listener.Floor`. Whoever makes a call must also `run` it."""

    def __init__(
        self,
        leg: CallLeg,
        synthesizer: Synthesizer,
        listener_config: ListenerConfig,
        agent_config: AgentConfig | None = None,
        owner: str = "local_0",
        limits: CallLimits | None = None,
    ) -> None:
        # The id is all that a client needs to control the call, so it must not be guessable.
        self.id = f"call_{owner}_{secrets.token_hex(12)}"
        self._log_ids = {"call_id": self.id}
        self._guard = partial(ErrorBoundary, self._log_ids, self._fail)
        self.leg = leg
        self._leg_figures = getattr(leg, "figures", dict)  # if it counts packets
        self.state: Literal["connecting", "active", "ending", "ended"] = "connecting"
        self._synthesizer = synthesizer
        self._agent_config = agent_config = agent_config or AgentConfig()
        self._tasks = Tasks(self._fail)
        self._speaker = SpeechQueue(synthesizer, leg, self._follow_speech)
        self.listener = Listener(listener_config, leg.sample_rate, self, self._tasks)
        self.agent = Agent(agent_config, self._speaker, self.listener, self._tasks, self._announce)
        self.greeting = agent_config.greeting
        # For dialects that tell more than the events do. They are called at once, in order.
        self.observers: list[Callable[[News], None]] = []
        self.taps: list[Tap] = []
        self.on_end: list[Callable[[Call], object]] = []
        self._meter = UsageLimiter(limits or CallLimits())
        self._watchers: list[Callable[[Event], None]] = [leg.send]
        self._word_events = self._transcripts = False
        self._about: dict[str, Any] = {}
        self._created_at = time.monotonic()
        self._is_connected = False
        self._linger_packets = _LINGER_PACKETS
        self._ended = asyncio.Event()
        self._configure(Configure(agent=agent_config.enabled))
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
                        self._speaker.close(), self._tasks.close(), self.leg.close()
                    )

    def describe(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "state": self.state,
            "transport": self.leg.transport,
            "duration_ms": round((time.monotonic() - self._created_at) * 1000),
            "caller_speaking": self.listener.turns.in_turn,
            "echo": self.listener.echo.found,
            "agent": self.agent.enabled,
            **self._speaker.figures(),
            **self._leg_figures(),
            **self._about,
        }

    @contextmanager
    def watch(self, watcher: Callable[[Event], None]) -> Iterator[None]:
        """Give `watcher` each event. One that comes late still gets `call.started` first."""
        if self._is_connected:
            watcher(self._started_event())
        self._watchers.append(watcher)
        try:
            yield
        finally:
            self._watchers.remove(watcher)

    def keep_watching(self, watcher: Callable[[Event], None]) -> None:
        """For as long as the call lasts."""
        self._watchers.append(watcher)

    def say(self, message: Say) -> str:
        self._refuse_if_ending()
        with _as_call_error():
            return self._speaker.say(message)

    def handle(self, message: Message) -> None:
        match message:
            case Say():
                self.say(message)
            case Interrupt():
                self.agent.stop("client")
                self._speaker.cancel()
            case Configure():
                self._configure(message)
            case Talk():
                if not self.listener.turns.settings.push_to_talk:
                    raise ApiError("invalid_request", "configure push_to_talk first", "type")
                self.listener.press(message.pressed)
            case Ask() | ToolResult() if not self.agent.enabled:
                self._refuse_if_ending()
                raise ApiError("invalid_request", "configure agent first", "type")
            case Ask():
                self.agent.ask(message.text)
            case ToolResult():
                self.agent.give_result(message.id, message.output)
            case Hangup() if self.state != "ended":
                self.state = "ending"
                self.agent.retire()
                self._speaker.end_all_text()

    def count_message(self) -> bool:
        """False for a flood, which ends the call: to drop some of it would garble the rest."""
        if self._meter.count_message(time.monotonic()):
            return True
        problem = f"a call takes at most {MESSAGES_PER_S} messages a second"
        self._emit({"type": "error", "code": "rate_limited", "message": problem})
        self.end("rate_limited")
        return False

    def connected(self, **about: Any) -> None:
        if not self._is_connected and self.state != "ended":
            self._is_connected, self._about = True, about
            if self.state == "connecting":
                self.state = "active"
            logger.info("%s started", self.id, extra=self._log_ids)
            self._emit(self._started_event())
            if self.greeting:
                self.receive(Say(id="greeting", text=self.greeting).model_dump_json())

    def pull(self) -> Pcm:
        with self._guard():
            self.listener.tick()
            self.agent.tick()
            packet = self._speaker.pull(hold=self.listener.turns.holding or bool(self.agent.draft))
            self.listener.echo.sent(packet)
            for tap in self.taps:
                tap.sent(packet)
            if self.state == "ending" and self._speaker.idle:
                self._linger_packets -= 1
                if not self._linger_packets:
                    self.end("hangup")
            in_use = self.listener.turns.in_turn or not self._speaker.idle
            if reason := self._meter.count_packet(in_use=in_use):
                self.end(reason)
            return packet
        return np.zeros(round(self.leg.sample_rate * PACKET_S), np.int16)

    def hear(self, pcm: Pcm) -> None:
        with self._guard():
            for tap in self.taps:
                tap.heard(pcm)
            if self.listener.hear(pcm):  # by then, all that came at the same time has been read
                asyncio.get_running_loop().call_soon(self._judge)

    def receive(self, message: str | bytes) -> None:
        with self._guard():
            parsed = None
            try:
                if self.count_message():
                    self.handle(parsed := parse_message(message))
            except ApiError as error:
                about = {"id": parsed.id} if isinstance(parsed, Say) and parsed.id else {}
                self._emit({"type": "error", "code": error.code, "message": str(error), **about})

    def dtmf(self, digit: str) -> None:
        if self.count_message():
            self._emit({"type": "caller.dtmf", "digit": digit})

    def end(self, reason: str) -> None:
        if self.state != "ended":
            logger.info("%s ended: %s", self.id, reason, extra=self._log_ids)
            self.state = "ended"
            for notify in self.on_end:
                notify(self)
            self.agent.switch(False)
            self._speaker.cancel()
            self._emit({"type": "call.ended", "call_id": self.id, "reason": reason})
            self._ended.set()

    @property
    def interruptible(self) -> bool:
        return not self.agent.draft and (self._speaker.interruptible or bool(self.agent.writing))

    def follow(self, cue: TurnAction) -> None:
        with self._guard():
            if cue is TurnAction.INTERRUPT:
                self.agent.stop("caller")
                self._speaker.barge_in()
            else:
                self._emit(
                    {"type": "caller.started" if cue is TurnAction.STARTED else "caller.stopped"}
                )

    def tell(self, news: TurnNews) -> None:
        self._announce(news)
        self.agent.follow(news)

    def _configure(self, message: Configure) -> None:
        """A refusal changes nothing."""
        if (message.agent or message.transcripts) and not self.listener.can_transcribe:
            raise ApiError("invalid_request", "the server was started with no transcriber")
        if message.agent and not self._agent_config.chat_model:
            raise ApiError("invalid_request", "the server was started with no chat model", "agent")
        if message.voice is not None:
            with _as_call_error():
                self._speaker.voice = self._synthesizer.voices.choose(message.voice)
        if message.word_events is not None:
            self._word_events = message.word_events
        if message.transcripts is not None:
            self._transcripts = message.transcripts
        if message.instructions is not None:
            self.agent.manner = replace(self.agent.manner, instructions=message.instructions)
        if message.tools is not None:
            tools = tuple(spec.tool() for spec in message.tools)
            self.agent.manner = replace(self.agent.manner, tools=tools)
        if message.agent is not None and self.state in ("connecting", "active"):
            self.agent.switch(message.agent)
        self.listener.transcribe_turns(self._transcripts or self.agent.enabled)
        self.listener.configure(message.applied_to(self.listener.turns.settings))

    def _refuse_if_ending(self) -> None:
        if self.state in ("ending", "ended"):
            raise ApiError("call_ending", "the call is ending")

    def _started_event(self) -> Event:
        return {"type": "call.started", "call_id": self.id, **self._about}

    def _follow_speech(self, event: Event) -> None:
        draft = self.agent.draft
        if not (draft and draft.id == event.get("id")):
            self._emit(event)
        self.agent.follow_speech(event)

    def _announce(self, news: News) -> None:
        for observer in self.observers:
            observer(news)
        if event := event_for(news):
            self._emit(event)

    def _give_up(self) -> None:
        if not self._is_connected:
            self.end("connect_timeout")

    def _emit(self, event: Event) -> None:
        if not self._ended.is_set() and (self._word_events or event["type"] not in _WORD_EVENTS):
            for watcher in self._watchers:
                watcher(event)

    def _judge(self) -> None:
        with self._guard():
            self.listener.judge()

    def _fail(self, bug: BaseException) -> None:
        logger.error("%s failed", self.id, exc_info=bug, extra=self._log_ids)
        self.end("error")


@contextmanager
def _as_call_error() -> Iterator[None]:
    try:
        yield
    except InvalidRequest as error:
        raise ApiError(error.code, str(error), error.param) from None
