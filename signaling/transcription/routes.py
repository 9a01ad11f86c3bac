"""OpenAI's `POST /v1/audio/transcriptions`."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Literal

from aiohttp import web
from pydantic import BaseModel, Field

from media_server.call.leg import CALLER_RATE
from media_server.transcription.file_transcriber import FileTranscriber, Segment
from media_server.turns.listener import ListenerConfig
from sayline_core.audio.decoding import BadAudio
from sayline_core.errors import ApiError
from signaling.http.bodies import EVENTS, JSON, MULTIPART, require_type, validate
from signaling.http.connections import break_off, is_lost
from signaling.http.forms import MAX_TEXT_BYTES, arriving, read_parts
from signaling.http.policy import Policy
from signaling.http.streaming import STREAM_HEADERS, fail_stream, server_sent_event, write
from signaling.transcription.formats import Transcript
from stt_engine.interface import Busy, Refused, TranscriptionError

MAX_FILE_BYTES = 25 * 2**20
MAX_AT_ONCE = 8

_MAX_PARTS = 256
_UPLOAD_TIMEOUT_S = 120.0
_WRITE_TIMEOUT_S = 30.0
_LISTS = ("keywords", "languages", "include", "timestamp_granularities")


class TranscriptionRequest(BaseModel):
    """OpenAI's other fields are taken and ignored."""

    file: bytes = Field(json_schema_extra={"format": "binary"})
    model: str | None = Field(None, description="Ignored: the server has one transcriber.")
    language: str | None = Field(None, max_length=35)
    languages: list[str] = Field([], description="One alone is taken as `language`.")
    prompt: str = ""
    keywords: list[str] = Field([], description="They are added to the prompt.")
    response_format: Literal["json", "text", "verbose_json", "srt", "vtt"] = "json"
    timestamp_granularities: list[Literal["segment"]] = []
    stream: bool = False

    @property
    def given_language(self) -> str | None:
        return self.language or (self.languages[0] if len(self.languages) == 1 else None)

    @property
    def whole_prompt(self) -> str:
        """Whisper reads only the end of a long one."""
        return f"{self.prompt} {', '.join(self.keywords)}".strip()[-4096:]


def add_transcription_routes(routes: web.RouteTableDef, listener_config: ListenerConfig) -> None:
    file_transcriber = FileTranscriber(listener_config)
    slots = asyncio.Semaphore(MAX_AT_ONCE)

    @routes.post("/v1/audio/transcriptions")
    @Policy(
        also_takes={MULTIPART: TranscriptionRequest}, gives=[JSON, "text/plain", "text/vtt", EVENTS]
    )
    async def transcribe(request: web.Request) -> web.StreamResponse:
        """Transcribe an audio file, as OpenAI's API does."""
        require_type(request, MULTIPART)
        if not listener_config.transcriber:
            raise ApiError("invalid_request", "the server was started with no transcriber")
        if slots.locked():
            raise ApiError("overloaded", f"{MAX_AT_ONCE} files are being transcribed already")
        async with slots:
            asked = await _read_request(request)
            try:
                pcm = await file_transcriber.decode(asked.file)
            except BadAudio as error:
                raise ApiError("invalid_request", f"file {error}", "file") from None
            language = asked.given_language or listener_config.language
            heard = file_transcriber.segments(pcm, language, asked.whole_prompt)
            async with aclosing(heard), aclosing(_with_words(request, heard)) as spoken:
                if asked.stream:
                    return await _stream(request, spoken)
                segments = [segment async for segment in spoken]
        return _whole(Transcript(segments, len(pcm) / CALLER_RATE, language), asked.response_format)


async def _read_request(request: web.Request) -> TranscriptionRequest:
    too_large = ApiError(
        "request_entity_too_large", f"file is over {MAX_FILE_BYTES >> 20} MiB", "file"
    )
    async with arriving(_UPLOAD_TIMEOUT_S):
        parts = await read_parts(request, _MAX_PARTS, MAX_FILE_BYTES + MAX_TEXT_BYTES, too_large)
    fields: dict[str, Any] = {}
    for part in parts:
        name = part.name.partition("[")[0]
        if name in _LISTS:
            fields.setdefault(name, []).append(part.text("file"))
        elif name in fields:
            raise ApiError("invalid_request", f"{name}: is given twice", name)
        elif name == "file":
            fields[name] = bytes(part.data)
        elif name in TranscriptionRequest.model_fields:
            fields[name] = part.text("file")
    return validate(TranscriptionRequest, fields)


async def _with_words(
    request: web.Request, segments: AsyncGenerator[Segment, None]
) -> AsyncGenerator[Segment, None]:
    """The segments that have words, for as long as the client waits for them."""
    try:
        async for segment in segments:
            if is_lost(request):
                raise ConnectionResetError
            if segment.result.text.strip():
                yield segment
    except Refused as error:
        raise ApiError("invalid_request", str(error)) from None
    except Busy as error:
        raise ApiError("unavailable", str(error)) from None
    except TranscriptionError as error:
        raise ApiError("transcription_failed", str(error)) from None


def _whole(transcript: Transcript, format: str) -> web.Response:
    match format:
        case "text":
            return web.Response(text=transcript.text + "\n")
        case "srt":
            return web.Response(text=transcript.srt())
        case "vtt":
            return web.Response(text=transcript.vtt(), content_type="text/vtt")
    return web.json_response(transcript.json() if format == "json" else transcript.verbose_json())


async def _stream(
    request: web.Request, spoken: AsyncGenerator[Segment, None]
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": EVENTS, **STREAM_HEADERS})

    async def send(kind: str, **fields: object) -> None:
        async with asyncio.timeout(_WRITE_TIMEOUT_S):
            await write(request, response, server_sent_event(kind, **fields))

    text = ""
    try:
        async for segment in spoken:
            delta = segment.result.text if text else segment.result.text.lstrip()
            text += delta
            await send("transcript.text.delta", delta=delta)
        await send("transcript.text.done", text=text)
    except ApiError as error:
        if not response.prepared:
            raise
        await fail_stream(request, response, error)
    except OSError:  # which includes a timeout
        break_off(request)
    return response
