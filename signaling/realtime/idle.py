"""`idle_timeout_ms`: a caller who stays silent is prompted."""

from media_server.agent.history import Item
from media_server.call.call import Call
from media_server.call.leg import PACKET_S
from signaling.realtime.conversation import Emit

# What the chat model is told, in place of the empty audio that OpenAI's would be given.
SILENCE = "[The user has said nothing for a while.]"


class IdleTimer:
    """Runs on the call's clock, from the end of each reply until the next sound or reply."""

    def __init__(self, call: Call, emit: Emit) -> None:
        self.timeout_ms: int | None = None
        self._call = call
        self._emit = emit
        self._idle_ms: int | None = None

    def restart(self) -> None:
        self._idle_ms = 0

    def tick(self) -> None:
        if self.timeout_ms is None or self._idle_ms is None:
            return
        listener, agent = self._call.listener, self._call.agent
        last = agent.history.items[-1:]
        awaits_tool = any(item.kind == "tool_call" for item in last)
        busy = (
            listener.turns.in_turn or listener.turn_transcriber.busy or not agent.replies.is_silent
        )
        self._idle_ms = 0 if busy or awaits_tool else self._idle_ms + round(PACKET_S * 1000)
        if self._idle_ms < self.timeout_ms or not agent.enabled:
            return
        self._idle_ms, item = None, Item("user", SILENCE, spoken=True)
        end_ms = listener.turn_transcriber.recording.end_ms
        span = {"audio_start_ms": max(0, end_ms - self.timeout_ms), "audio_end_ms": end_ms}
        self._emit("input_audio_buffer.timeout_triggered", item_id=item.id, **span)
        agent.replies.remember(item)
        if agent.answers_turns:
            agent.respond()
