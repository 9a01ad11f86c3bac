"""Callers who say a turn, listen to the answer, and say the next."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import cycle

import aiohttp

from media_server.call.leg import JsonEvent
from sayline.bench.barge_in.material import audible
from sayline.bench.conversation.material import BackgroundTalk, Turn
from sayline.bench.conversation.scores import REPLY_GAP_S, Outcome, new_words, reply_onset
from sayline.bench.conversation.servers import Server
from sayline.bench.simulators.chat_server import ChatRequest
from sayline.bench.simulators.webrtc_caller import Caller, dial
from sayline_core.audio.pcm import Pcm
from sayline_core.tasks import background

# A turn that has had no answer by then is unanswered. A noise is expected to get none.
ANSWER_TIMEOUT_S, _NOISE_TIMEOUT_S = 8.0, 2.0
# The caller hears this much of a reply, which is all of the instant chat server's.
_LONGEST_REPLY_S = 4.0
# From a call's start to its first turn.
_OPENING_S = 1.5
# About as long as a turn and its answer, so that callers who start over this time are out of step.
_STAGGER_S = 7.0
# Few enough that a server drops nothing from the history, in which `new_words` finds each turn.
_TURNS_PER_CALL = 30
# This delays only the next turn. Packets are timed as they arrive.
_POLL_S = 0.1
_DIAL_TIMEOUT_S = 30.0

OnOutcome = Callable[[Outcome], None]


async def talk_alone(
    server: Server, turns: Sequence[Turn], on_outcome: OnOutcome, talk: Pcm | None = None
) -> None:
    """`talk` plays in the background of the whole call."""
    for first in range(0, len(turns), _TURNS_PER_CALL):
        async with _calling(server, talk) as conversation:
            await asyncio.sleep(_OPENING_S)
            for turn in turns[first : first + _TURNS_PER_CALL]:
                on_outcome(await conversation.take(turn))


async def talk_together(
    server: Server, hands: Sequence[Sequence[Turn]], on_outcome: OnOutcome
) -> None:
    """A caller who has finished talks on uncounted, so the last turns meet the full load too."""

    async def converse(conversation: _Conversation, hand: Sequence[Turn], delay_s: float) -> None:
        async def keep_talking() -> None:
            for turn in cycle(hand):
                await conversation.take(turn)

        await asyncio.sleep(_OPENING_S + delay_s)
        for turn in hand:
            on_outcome(await conversation.take(turn))
        async with background(keep_talking(), "caller"):
            await finished.wait()

    async with AsyncExitStack() as calls:
        connected = []
        for hand in hands:
            try:
                connected.append((await calls.enter_async_context(_calling(server)), hand))
            except (aiohttp.ClientError, TimeoutError):  # an overloaded server is a result too
                for turn in hand:
                    on_outcome(Outcome(turn, errors=["call_failed"]))
        finished = asyncio.Barrier(max(len(connected), 1))
        async with asyncio.TaskGroup() as tasks:
            for index, (conversation, hand) in enumerate(connected):
                tasks.create_task(converse(conversation, hand, _STAGGER_S * index / len(hands)))


class _Conversation:
    def __init__(self, server: Server, caller: Caller) -> None:
        self._server, self._caller = server, caller
        # This must match pipecat_server.py.
        self._instructions = f"You answer the telephone. This is call {caller.id}."
        # When each audible packet of this turn came.
        self._sounds: list[float] = []
        if server.is_ours and server.chat:
            caller.send("configure", instructions=self._instructions)

    async def take(self, turn: Turn) -> Outcome:
        self._caller.arrivals.clear()
        self._sounds.clear()
        said_before = self._request.said
        try:
            last_sound_at = await self._caller.talk(turn.pcm) + turn.end_s
        except TimeoutError:
            return Outcome(turn, errors=["call_dropped"])
        await asyncio.sleep(turn.end_s)
        timeout_s = _NOISE_TIMEOUT_S if turn.kind == "noise" else ANSWER_TIMEOUT_S
        await self._hear_answer(last_sound_at, timeout_s)
        heard_turns = [event["text"] for event in self._events("caller.transcript")]
        told = new_words(said_before, self._request.said)
        timing = next(iter(self._events("agent.timing", last_sound_at)), {})
        return Outcome(
            turn,
            [at - last_sound_at for at in self._sounds],
            told if self._server.chat else " ".join(heard_turns),
            heard_turns,
            {name[:-3]: ms / 1000 for name, ms in timing.items() if name.endswith("_ms")},
            [event["code"] for event in self._events("error")],
        )

    async def _hear_answer(self, last_sound_at: float, timeout_s: float) -> None:
        def has_begun() -> bool:
            return reply_onset(self._sounds, last_sound_at) is not None

        def is_over() -> bool:
            # A server that took the turn for two may still owe its reply to the second.
            return self._sounds[-1] > self._request.at and not self._is_speaking()

        if await self._listen(has_begun, last_sound_at + timeout_s):
            await self._listen(is_over, time.monotonic() + _LONGEST_REPLY_S)
        if self._open_speeches() and self._caller.channel.readyState == "open":
            self._caller.send("interrupt")
            await self._listen(lambda: not self._is_speaking(), time.monotonic() + 2 * REPLY_GAP_S)

    async def _listen(self, condition: Callable[[], bool], deadline: float) -> bool:
        """Notes the audible packets until the condition holds. Returns False at the deadline."""
        while True:
            received = self._caller.received
            self._sounds += [each.at for each in received if audible(each.pcm).any()]
            received.clear()
            if (holds := condition()) or time.monotonic() >= deadline:
                return holds
            await asyncio.sleep(min(_POLL_S, deadline - time.monotonic()))

    def _is_speaking(self) -> bool:
        """A slow model leaves long gaps in a reply, so Sayline's events are heeded too."""
        is_audible = bool(self._sounds) and time.monotonic() - self._sounds[-1] < REPLY_GAP_S
        return is_audible or bool(self._open_speeches())

    def _open_speeches(self) -> set[str]:
        started = {event["id"] for event in self._events("speech.started")}
        return started - {event["id"] for event in self._events("speech.ended")}

    def _events(self, type: str, since: float = 0.0) -> list[JsonEvent]:
        arrivals = self._caller.arrivals if self._server.is_ours else ()
        return [event for at, event in arrivals if event["type"] == type and at >= since]

    @property
    def _request(self) -> ChatRequest:
        chat = self._server.chat
        return chat.latest.get(self._instructions, ChatRequest()) if chat else ChatRequest()


@asynccontextmanager
async def _calling(server: Server, talk: Pcm | None = None) -> AsyncIterator[_Conversation]:
    async with AsyncExitStack() as stack:
        async with asyncio.timeout(_DIAL_TIMEOUT_S):
            caller = await stack.enter_async_context(dial(server.http, timeout=_DIAL_TIMEOUT_S))
        caller.surroundings = None if talk is None else BackgroundTalk(talk)
        yield _Conversation(server, caller)
