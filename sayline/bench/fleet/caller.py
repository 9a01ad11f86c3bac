"""A caller on the plain WebSocket, who plays its audio in real time and notes the words."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import numpy as np

from sayline.bench.fleet import tones

_WINDOW_BYTES = 2 * round(tones.WINDOW_S * tones.RATE)
_TIMEOUT_S = 120.0


@dataclass
class Hearing:
    """What the caller heard of one utterance."""

    said: list[str]
    windows: list[str | None] = field(default_factory=list)
    longest_gap_s: float = 0.0
    # The utterance's `speech.ended` event, unless the call was dropped first.
    ended: dict[str, Any] | None = None

    @property
    def completed(self) -> bool:
        about = self.ended and (self.ended["reason"], self.ended["heard_text"])
        return about == ("completed", tones.text_of(self.said))

    @property
    def skipped(self) -> int:
        """The words that were not heard whole and in order."""
        rest, missing = tones.whole_words(self.windows), 0
        for word in self.said:
            if word in rest:
                rest = rest[rest.index(word) + 1 :]
            else:
                missing += 1
        return missing

    @property
    def repeated(self) -> int:
        return len(tones.whole_words(self.windows)) - len(self.said) + self.skipped


class Caller:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse[Any], id: str) -> None:
        self.id = id
        self.hearing = Hearing([])
        self._socket = socket
        self._plays_until = 0.0
        self._sounded_until: float | None = None

    async def listen_to(self, words: list[str], *, more: bool = False) -> Hearing:
        """With `more`, the utterance keeps its slot until `end_text`."""
        hearing = self.hearing = Hearing(words)
        self._sounded_until = None
        await self._say(tones.text_of(words), more)
        marks: asyncio.Queue[tuple[float, int]] = asyncio.Queue()  # the server limits how many
        answering = asyncio.create_task(self._answer(marks))
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                async for message in self._socket:
                    if message.type is aiohttp.WSMsgType.BINARY:
                        self._play(message.data)
                    elif message.type is not aiohttp.WSMsgType.TEXT:
                        break
                    elif (event := message.json())["type"] == "audio.mark":
                        marks.put_nowait((self._plays_until, event["id"]))
                    elif event["type"] == "speech.ended":
                        hearing.ended = event
                        break
        finally:
            answering.cancel()
            await asyncio.gather(answering, return_exceptions=True)
        return hearing

    async def end_text(self) -> None:
        await self._say("", more=False)

    async def _say(self, text: str, more: bool) -> None:
        with suppress(ConnectionError):  # the utterance then has no end, and counts as failed
            await self._socket.send_json({"type": "say", "id": "words", "text": text, "more": more})

    def _play(self, audio: bytes) -> None:
        self._plays_until = max(self._plays_until, time.monotonic())
        for at in range(0, len(audio), _WINDOW_BYTES):
            word = tones.word_in(np.frombuffer(audio[at : at + _WINDOW_BYTES], np.int16))
            self.hearing.windows.append(word)
            if word:
                gap_s = self._plays_until - (self._sounded_until or self._plays_until)
                self.hearing.longest_gap_s = max(self.hearing.longest_gap_s, gap_s)
                self._sounded_until = self._plays_until + tones.WINDOW_S
            self._plays_until += tones.WINDOW_S

    async def _answer(self, marks: asyncio.Queue[tuple[float, int]]) -> None:
        while True:
            due, number = await marks.get()
            await asyncio.sleep(due - time.monotonic())
            await self._socket.send_json({"type": "audio.played", "id": number})


@asynccontextmanager
async def calling(http: aiohttp.ClientSession) -> AsyncIterator[Caller]:
    async with http.ws_connect("/v1/calls/socket") as socket:
        while (event := await socket.receive_json(timeout=_TIMEOUT_S))["type"] != "call.started":
            pass
        yield Caller(socket, event["call_id"])
