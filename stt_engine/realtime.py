"""A transcription server with OpenAI's Realtime API, which hears a turn while it is spoken."""

import asyncio
import base64
import re
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import aiohttp
import numpy as np

from sayline_core.audio.pcm import Pcm
from sayline_core.audio.resampling import StreamResampler
from sayline_core.errors import EngineError, Unavailable
from sayline_core.model_server import Json, Lost, retrying
from sayline_core.tasks import Tasks, background
from stt_engine.client import base_language, transcription_errors
from stt_engine.interface import SAMPLE_RATE, Hints, Transcription, TranscriptStream
from stt_engine.remote import RemoteTranscriber, TranscriptionEndpoint, log_refusal, prompt_of

_RATE = 24_000
# The server refuses to commit less than 100 ms.
_MIN_ITEM_BYTES = 2 * SAMPLE_RATE * 120 // 1000
_MAX_APPEND_BYTES = 2 * SAMPLE_RATE
# These models take `languages` and `keywords`, in place of `language` and terms in the prompt.
_KEYWORD_MODELS = ("gpt-transcribe", "gpt-live-transcribe")
# The server refuses the whole session if a keyword has one of these.
_NOT_IN_KEYWORDS = re.compile(r"[<>\r\n]+")
_PROMPTLESS_MODELS = ("gpt-realtime-whisper",)
_MAX_TEXT_CHARS = 32_000
_MAX_OPEN_ITEMS = 8
_CLOSING_TIMEOUT_S = 30.0
_TRANSCRIPTION = "conversation.item.input_audio_transcription."


class _RealtimeEndpoint(TranscriptionEndpoint):
    route = "/realtime"


class RealtimeTranscriber(RemoteTranscriber):
    """Each turn has a connection of its own, since a server takes earlier audio as context."""

    default_model = "gpt-live-transcribe"
    endpoint_type = _RealtimeEndpoint
    # The audio is cut for good at each pause, so the pause must not be one inside a phrase.
    min_pause_ms = 192

    def __init__(self, url: str, key: str | None, model: str | None) -> None:
        super().__init__("http" + url[len("ws") :], key, model)

    def stream(
        self, hints: Hints, tasks: Tasks, on_partial: Callable[[str], None]
    ) -> TranscriptStream:
        session = _Session(self._endpoint, self._settings(hints), hints, on_partial)
        tasks.start(session.run(), "transcription session")
        return session

    async def _send(self, pcm: Pcm, hints: Hints) -> Transcription:
        session = _Session(self._endpoint, self._settings(hints), hints, lambda _: None)
        async with background(session.run(), "transcription session"):
            session.add(pcm)
            return Transcription(await session.text(session.flush()), hints.language)

    def _settings(self, hints: Hints) -> Json:
        language = hints.language and base_language(hints.language)
        fields: Json
        if self.model.startswith(_KEYWORD_MODELS):
            fields = {"languages": language and [language], "prompt": hints.prompt}
            terms = (_NOT_IN_KEYWORDS.sub(" ", term).strip() for term in hints.vocabulary)
            fields["keywords"] = list(filter(None, terms))
        else:
            takes_prompt = not self.model.startswith(_PROMPTLESS_MODELS)
            fields = {"language": language, "prompt": takes_prompt and prompt_of(hints)}
        audio = {
            "format": {"type": "audio/pcm", "rate": _RATE},
            "transcription": {"model": self.model} | {k: v for k, v in fields.items() if v},
            "turn_detection": None,
        }
        return {"type": "transcription", "audio": {"input": audio}}


@dataclass
class _Item:
    """The audio between two commits. It is kept until it has its text, to be sent again."""

    audio: bytearray = field(default_factory=bytearray)
    text: str | None = None


class _Session:
    """A `TranscriptStream`. If its connection is lost, it makes one more."""

    def __init__(
        self,
        endpoint: TranscriptionEndpoint,
        settings: Json,
        hints: Hints,
        on_partial: Callable[[str], None],
    ) -> None:
        self._endpoint = endpoint
        self._settings = settings
        self._hints = hints
        self._on_partial = on_partial
        # All but the last have been committed.
        self._items = [_Item()]
        self._error: EngineError | None = None
        self._closing = asyncio.Event()
        self._has_audio = asyncio.Event()
        self._has_answer = asyncio.Event()

    def add(self, pcm: Pcm) -> None:
        self._items[-1].audio += pcm.tobytes()
        self._has_audio.set()

    def flush(self) -> int:
        """The mark is the number of items that have been committed."""
        if audio := self._items[-1].audio:
            audio += bytes(max(0, _MIN_ITEM_BYTES - len(audio)))
            self._items.append(_Item())
            self._has_audio.set()
        return len(self._items) - 1

    async def transcript(self, mark: int) -> Transcription:
        with transcription_errors(self._endpoint.peer):
            try:
                return Transcription(await self.text(mark), self._hints.language)
            except EngineError as error:
                log_refusal(error, prompt_of(self._hints))
                raise

    async def text(self, items: int) -> str:
        while any(item.text is None for item in self._items[:items]):
            if self._error:
                raise self._error
            self._has_answer.clear()
            await self._has_answer.wait()
        return _joined(item.text for item in self._items[:items])

    def close(self) -> None:
        """The items that have been committed are still answered."""
        self._closing.set()

    async def run(self) -> None:
        async with background(self._connect(), "transcription socket"):
            await self._closing.wait()
            with suppress(EngineError, TimeoutError):
                await asyncio.wait_for(self.text(len(self._items) - 1), _CLOSING_TIMEOUT_S)
        self._fail(Unavailable(f"{self._endpoint.peer} did not answer in time"))

    def _fail(self, error: EngineError) -> None:
        self._error = self._error or error
        self._has_answer.set()

    async def _connect(self) -> None:
        try:
            with suppress(Lost):
                await self._converse()
            await self._converse()
        except EngineError as error:
            self._fail(error)

    async def _converse(self) -> None:
        """Ends only by an error."""
        open_socket = partial(self._endpoint.websocket, intent="transcription")
        # The items that this connection has committed, until the server gives each an id.
        committed: deque[_Item] = deque()
        async with (
            await retrying(open_socket) as socket,
            background(self._send(socket, committed), "transcription audio"),
        ):
            await self._receive(socket, committed)

    async def _send(self, socket: aiohttp.ClientWebSocketResponse, committed: deque[_Item]) -> None:
        with suppress(aiohttp.ClientError, OSError):  # `_receive` finds the connection closed
            await socket.send_json({"type": "session.update", "session": self._settings})
            for item in self._items:  # which grows meanwhile
                if item.text is None:
                    await self._send_audio(socket, item)
                    committed.append(item)
                    await socket.send_json({"type": "input_audio_buffer.commit"})

    async def _send_audio(self, socket: aiohttp.ClientWebSocketResponse, item: _Item) -> None:
        sent, resampler = 0, StreamResampler(SAMPLE_RATE, _RATE)
        while sent < len(item.audio) or item is self._items[-1]:
            if chunk := item.audio[sent : sent + _MAX_APPEND_BYTES]:
                sent += len(chunk)
                await _append(socket, resampler.resample(np.frombuffer(chunk, np.int16)))
                await asyncio.sleep(0)  # a long recording must not hold up the calls
            else:
                self._has_audio.clear()
                await self._has_audio.wait()
        await _append(socket, resampler.finish())

    async def _receive(
        self, socket: aiohttp.ClientWebSocketResponse, committed: deque[_Item]
    ) -> None:
        items: dict[str, _Item] = {}
        # A model may write an item's text before the item is committed.
        deltas: dict[str, str] = {}
        async for event in self._endpoint.socket_events(socket):
            id, kind = str(event.get("item_id")), str(event.get("type"))
            match kind.removeprefix(_TRANSCRIPTION), event:
                case "input_audio_buffer.committed", _ if committed:
                    items[id] = committed.popleft()
                case "delta", {"delta": str(delta)} if (
                    id in deltas or len(deltas) < _MAX_OPEN_ITEMS
                ):
                    deltas[id] = (deltas.get(id, "") + delta)[:_MAX_TEXT_CHARS]
                    texts = [item.text for item in self._items]
                    self._on_partial(_joined([*texts, *deltas.values()]))
                case "completed", {"transcript": str(text)} if id in items:
                    item = items.pop(id)
                    item.text, item.audio = text[:_MAX_TEXT_CHARS], bytearray()
                    deltas.pop(id, None)
                    self._has_answer.set()


async def _append(socket: aiohttp.ClientWebSocketResponse, pcm: Pcm) -> None:
    if audio := base64.b64encode(pcm.tobytes()).decode():
        await socket.send_json({"type": "input_audio_buffer.append", "audio": audio})


def _joined(texts: Iterable[str | None]) -> str:
    """JSON can spell half of a surrogate pair, which could not be sent on."""
    text = "".join(f" {text.strip()}" for text in texts if text and text.strip())
    return text.encode(errors="replace").decode()
