"""A transcription server with OpenAI's API."""

import io
import wave

import aiohttp
import numpy as np

from sayline_core.audio.pcm import Pcm
from sayline_core.errors import EngineError, InvalidRequest, ModelError
from sayline_core.model_server import Endpoint, Lost, json_object, once_loaded
from stt_engine.client import HttpTranscriber
from stt_engine.interface import SAMPLE_RATE, Busy, Transcription, TranscriptionError

DEFAULT_MODEL = "whisper-1"


class _TranscriptionEndpoint(Endpoint):
    peer = "the transcription server"
    option = "--stt"
    route = "/audio/transcriptions"
    takes_query = True  # Azure's URLs give the API's version there

    def _refusal(self, status: int | None, body: bytes) -> EngineError:
        error = super()._refusal(status, body)
        return InvalidRequest(str(error)) if status == 400 else error


class RemoteTranscriber(HttpTranscriber):
    peer = _TranscriptionEndpoint.peer
    max_pending = 64
    max_passages = 4

    def __init__(self, url: str, key: str | None, model: str | None) -> None:
        self.model = model or DEFAULT_MODEL
        self._endpoint = _TranscriptionEndpoint(url, key)
        super().__init__(self._endpoint.open())

    async def try_out(self, language: str | None) -> None:
        """Has it transcribe a moment's silence, which tests every option and warms its model."""
        silence = np.zeros(SAMPLE_RATE // 2, np.int16)
        try:
            await once_loaded(lambda: self.transcribe(silence, language), busy=(Busy,))
        except TranscriptionError as error:
            raise ModelError(
                f"Cannot transcribe: {error}. Check --stt-url, --stt-key and --stt-model."
            ) from error

    async def _ask(self, pcm: Pcm, language: str | None, prompt: str | None) -> Transcription:
        try:
            body = await self._post(pcm, language, prompt)
        except Lost:  # a server may close an idle connection just as it is used
            body = await self._post(pcm, language, prompt)
        text = (json_object(body) or {}).get("text")
        if not isinstance(text, str):
            raise TranscriptionError(f"{self.peer} sent no transcript")
        return Transcription(f" {text.strip()}".rstrip(), language)

    async def _post(self, pcm: Pcm, language: str | None, prompt: str | None) -> bytes:
        form = aiohttp.FormData({"model": self.model, "response_format": "json"})
        if language:
            form.add_field("language", language)
        if prompt:
            form.add_field("prompt", prompt)
        form.add_field("file", _wav(pcm), filename="audio.wav", content_type="audio/wav")
        return await self._endpoint.fetch("POST", self._endpoint.route, data=form)


def _wav(pcm: Pcm) -> io.BytesIO:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, len(pcm), "NONE", ""))
        writer.writeframes(pcm.tobytes())
    file.seek(0)
    return file
