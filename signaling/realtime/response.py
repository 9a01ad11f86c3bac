"""One reply of the agent's, translated into a response's events."""

from base64 import b64encode

from media_server.agent.history import Item
from media_server.agent.reply import Reply
from sayline_core.audio.pcm import Pcm
from sayline_core.audio.resampling import PacketResampler
from signaling.realtime.client_events import ResponseParams
from signaling.realtime.conversation import ClientConversation, Emit
from signaling.realtime.fields import Json
from signaling.realtime.items import show
from signaling.realtime.settings import PCM_RATE

_CANCELLERS = {"caller": "turn_detected", "client": "client_cancelled"}


class Response:
    """A response remembers how much it has sent, so that it can catch up at any time."""

    def __init__(
        self, reply: Reply, params: ResponseParams, conversation: ClientConversation, emit: Emit
    ) -> None:
        self.reply = reply
        # Whether there is nothing more to come, and whether the client knows so.
        self.is_over = self.is_done = False
        # Whether its speech has ended too.
        self.has_ended = False
        self._params = params
        self._conversation = conversation
        self._emit = emit
        self._is_created = False
        self._sent_chars: int | None = None
        self._codec = params.audio.output.format.codec()
        self._resampler = PacketResampler(PCM_RATE, self._codec.rate)
        self._form, self._text_key, self._text_event = (
            ("audio", "transcript", "response.output_audio_transcript")
            if reply.options.speaks
            else ("text", "text", "response.output_text")
        )

    def catch_up(self) -> None:
        reply = self.reply
        if not self._is_created:
            self._is_created = True
            self._emit("response.created", response=self._describe("in_progress"))
        if reply.message:
            if self._sent_chars is None:
                self._open(reply.message, content=[])
                self._emit("response.content_part.added", **self._place(), part=self._part(""))
            if text := reply.text[self._sent_chars : reply.emitted_chars]:
                self._emit(f"{self._text_event}.delta", **self._place(), delta=text)
            self._sent_chars = reply.emitted_chars
        if self.is_over:
            self.is_done = True
            self._finish()

    def audio_delta(self, pcm: Pcm) -> Json:
        audio = self._codec.encode(self._resampler.resample(pcm))
        return self._place() | {"delta": b64encode(audio).decode()}

    def _finish(self) -> None:
        """Tool calls come last. A client that answers one then finds the response done."""
        status, details = self._outcome()
        output = []
        for item in self.reply.output:
            if item is self.reply.message:
                self._end_message(item)
                shown = show(item, status="completed" if status == "completed" else "incomplete")
            else:
                self._emit_tool_call(item)
                shown = show(item)
            self._conversation.done(item, shown)
            self._emit("response.output_item.done", **self._about(item), item=shown)
            output.append(shown)
        result = {"status_details": details, "output": output, "usage": self._usage()}
        self._emit("response.done", response=self._describe(status) | result)

    def _open(self, item: Item, **empty: object) -> None:
        shown = show(item, status="in_progress", **empty)
        self._emit("response.output_item.added", **self._about(item), item=shown)
        self._conversation.added(item, shown)

    def _end_message(self, message: Item) -> None:
        if self.reply.options.speaks:
            self._emit("response.output_audio.done", **self._place())
        self._emit(f"{self._text_event}.done", **self._place(), **{self._text_key: message.text})
        self._emit("response.content_part.done", **self._place(), part=self._part(message.text))

    def _emit_tool_call(self, call: Item) -> None:
        self._open(call, arguments="")
        kind = "response.function_call_arguments"
        about = self._about(call) | {"item_id": call.id, "call_id": call.tool_call_id}
        self._emit(f"{kind}.delta", **about, delta=call.text)
        self._emit(f"{kind}.done", **about, name=call.tool_name, arguments=call.text)

    def _about(self, item: Item) -> Json:
        return {"response_id": self.reply.id, "output_index": self.reply.output.index(item)}

    def _place(self) -> Json:
        message = self.reply.message
        assert message
        return self._about(message) | {"item_id": message.id, "content_index": 0}

    def _part(self, text: str) -> Json:
        return {"type": self._form, self._text_key: text}

    def _outcome(self) -> tuple[str, Json | None]:
        """A failure is no `error` event, since some clients give up at the first of those."""
        reply = self.reply
        if failure := reply.error:
            error = {"type": "server_error", "code": failure.code, "message": failure.message}
            return "failed", {"type": "failed", "error": error}
        if reply.cut_by:
            return "cancelled", {"type": "cancelled", "reason": _CANCELLERS[reply.cut_by]}
        if reply.finish.cut_short:
            return "incomplete", {"type": "incomplete", "reason": "max_output_tokens"}
        return "completed", None

    def _usage(self) -> Json:
        taken, given = self.reply.finish.input_tokens, self.reply.finish.output_tokens
        return {
            "total_tokens": taken + given,
            "input_tokens": taken,
            "output_tokens": given,
            "input_token_details": {"text_tokens": taken, "audio_tokens": 0, "cached_tokens": 0},
            "output_token_details": {"text_tokens": given, "audio_tokens": 0},
        }

    def _describe(self, status: str) -> Json:
        shown = {"audio", "max_output_tokens", "metadata", "output_modalities"}
        return {
            "id": self.reply.id,
            "object": "realtime.response",
            "conversation_id": None if self.reply.aside else self._conversation.id,
            "status": status,
            "status_details": None,
            "output": [],
            "usage": None,
            **self._params.model_dump(mode="json", include=shown),
        }
