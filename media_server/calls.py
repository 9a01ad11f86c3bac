"""The calls of one process: admits them, finds them, and owns their tasks."""

import asyncio
from collections.abc import Callable

from media_server.agent.agent import Thinking
from media_server.call import CONNECT_TIMEOUT_S, Call
from media_server.errors import CallError
from media_server.leg import CallLeg
from media_server.listener import Hearing
from tts_engine.interface import Synthesizer


class Calls:
    def __init__(
        self,
        synthesizer: Synthesizer,
        hearing: Hearing,
        limit: int,
        connect_timeout_s: float = CONNECT_TIMEOUT_S,
        thinking: Thinking | None = None,
    ) -> None:
        self.synthesizer = synthesizer
        self.limit = limit
        self.hearing = hearing
        self.thinking = thinking or Thinking()
        # Each is given every call as it opens, before that has any event. None may raise.
        self.on_open: list[Callable[[Call], None]] = []
        self._connect_timeout_s = connect_timeout_s
        self._calls: dict[str, Call] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = False

    @property
    def live(self) -> list[Call]:
        """A call leaves this, and frees its slot, the moment it ends."""
        return [call for call in self._calls.values() if call.state != "ended"]

    def open(
        self,
        leg: CallLeg,
        synthesizer: Synthesizer | None = None,
        connect_timeout_s: float | None = None,
    ) -> Call:
        if self._closed or not self.synthesizer.voices.known:
            raise CallError("unavailable", "the server is not ready; try again soon")
        if len(self.live) >= self.limit:
            raise CallError("too_many_calls", f"the server is at its limit of {self.limit} calls")
        call = Call(leg, synthesizer or self.synthesizer, self.hearing, self.thinking)
        self._calls[call.id] = call
        running = call.run(connect_timeout_s or self._connect_timeout_s)
        task = asyncio.create_task(running, name=call.id)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.remove)
        task.add_done_callback(lambda _: self._calls.pop(call.id))
        for notify in self.on_open:
            notify(call)
        return call

    def find(self, call_id: str) -> Call:
        call = self._calls.get(call_id)
        if call is None or call.state == "ended":
            raise CallError("call_not_found", "there is no such call; it may have ended")
        return call

    async def close(self) -> None:
        self._closed = True
        for call in self.live:
            call.end("shutdown")
        if self._tasks:
            await asyncio.wait(self._tasks)
