"""A transcription server with OpenAI's API."""

import asyncio
import io
import logging
import re
import wave
from dataclasses import replace

import aiohttp
import numpy as np

from sayline_core.audio.pcm import Pcm
from sayline_core.errors import EngineError, InvalidRequest, ModelError
from sayline_core.logs.quotes import without_quotes
from sayline_core.logs.redaction import WITHHELD
from sayline_core.model_server import Endpoint, json_object, once_loaded, refusal_behind, retrying
from stt_engine.client import HttpTranscriber, answer_timeout, base_language, transcription_errors
from stt_engine.clips import ClipOptions
from stt_engine.interface import SAMPLE_RATE, Hints, Transcription, TranscriptionError
from stt_engine.silence import is_silent
from stt_engine.waiting_line import WaitingLine

logger = logging.getLogger(__name__)

# What has been sent can no longer be put in order, so the rest waits here. A server may run
# requests side by side, or may make a call's clip wait for all of these.
MAX_SENT = 32
MAX_SENT_FOR_FILES = 4
# A server gives these before it has listened. With any other, it may quote words that it heard.
_UNHEARD_STATUSES = (401, 402, 403, 404, 413, 429)
# A quotation may hold quotation marks of its own, and may have been cut short.
_QUOTATION = re.compile(
    r"""(?<![a-z0-9]{2})'.*|["`\u2018\u201c\u201e\xab\u300c].*""", re.IGNORECASE
)


class TranscriptionEndpoint(Endpoint):
    peer = "the transcription server"
    option = "--stt"
    route = "/audio/transcriptions"
    takes_query = True  # Azure's URLs give the API's version there

    def _refusal(self, status: int | None, body: bytes) -> EngineError:
        error = super()._refusal(status, body)
        return InvalidRequest(str(error)) if status == 400 else error


class RemoteTranscriber(HttpTranscriber):
    peer = TranscriptionEndpoint.peer
    default_model = "whisper-1"
    endpoint_type = TranscriptionEndpoint

    def __init__(self, url: str, key: str | None, model: str | None) -> None:
        self.model = model or self.default_model
        self._endpoint = self.endpoint_type(url, key)
        self._line = WaitingLine(MAX_SENT, MAX_SENT_FOR_FILES)
        super().__init__(self._endpoint.open())

    async def try_out(self, language: str | None) -> None:
        """Has it transcribe a moment's silence, which tests every option and warms its model."""
        silence = np.zeros(SAMPLE_RATE // 2, np.int16)
        try:
            with transcription_errors(self.peer):
                await once_loaded(lambda: self._send_in_time(silence, Hints(language)))
        except TranscriptionError as error:
            raise ModelError(
                f"Cannot transcribe: {error}. Check --stt-url, --stt-key and --stt-model."
            ) from error

    async def _ask(self, pcm: Pcm, options: ClipOptions) -> Transcription:
        if await asyncio.to_thread(is_silent, pcm):
            return Transcription("")
        async with self._line.slot(len(pcm) / SAMPLE_RATE, options.kind):
            try:
                return await self._send_in_time(pcm, options.hints)
            except EngineError as error:
                log_refusal(error, prompt_of(options.hints))
                raise

    async def _send_in_time(self, pcm: Pcm, hints: Hints) -> Transcription:
        language = hints.language and base_language(hints.language)
        async with answer_timeout(pcm):
            return await self._send(pcm, replace(hints, language=language))

    async def _send(self, pcm: Pcm, hints: Hints) -> Transcription:
        body = await retrying(lambda: self._post(pcm, hints))
        text = (json_object(body) or {}).get("text")
        if not isinstance(text, str):
            raise TranscriptionError(f"{self.peer} sent no transcript")
        return Transcription(f" {text.strip()}".rstrip(), hints.language)

    async def _post(self, pcm: Pcm, hints: Hints) -> bytes:
        form = aiohttp.FormData({"model": self.model, "response_format": "json"})
        if hints.language:
            form.add_field("language", hints.language)
        if prompt := prompt_of(hints):
            form.add_field("prompt", prompt)
        form.add_field("file", _wav(pcm), filename="audio.wav", content_type="audio/wav")
        return await self._endpoint.fetch("POST", self._endpoint.route, data=form)


def prompt_of(hints: Hints) -> str:
    return " ".join(filter(None, [hints.prompt, ", ".join(hints.vocabulary)]))


def log_refusal(error: EngineError, prompt: str) -> None:
    """The complaint is passed as text, so that the log does not withhold all of it."""
    if refusal := refusal_behind(error):
        complaint = without_quotes(refusal.complaint, prompt)
        if refusal.status not in _UNHEARD_STATUSES:
            complaint = _QUOTATION.sub(WITHHELD, complaint)
        logger.warning("The transcription server answered %s: %s", refusal.status, complaint)


def _wav(pcm: Pcm) -> io.BytesIO:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, len(pcm), "NONE", ""))
        writer.writeframes(pcm.tobytes())
    file.seek(0)
    return file
