"""OpenAI's `POST /v1/audio/transcriptions`."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from typing import Any, Literal

from aiohttp import web
from pydantic import BaseModel, Field

from media_server.transcription.file_transcriber import FileTranscriber, Segment
from media_server.turns.listener import ListenerConfig
from sayline_core.errors import ApiError
from sayline_core.offload.helper_processes import HelperProcesses
from sayline_core.offload.spool import Spool, Upload
from signaling.http.bodies import EVENTS, JSON, MULTIPART, require_type, validate
from signaling.http.connections import break_off, is_lost, while_connected
from signaling.http.forms import MAX_TEXT_BYTES, Form, arriving
from signaling.http.policy import Policy
from signaling.http.streaming import STREAM_HEADERS, fail_stream, server_sent_event, write
from signaling.transcription.formats import Transcript
from stt_engine.interface import Busy, Refused, TranscriptionError

MAX_FILE_BYTES = 25 * 2**20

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


def add_transcription_routes(
    routes: web.RouteTableDef,
    listener_config: ListenerConfig,
    spool: Spool,
    helpers: HelperProcesses,
) -> None:
    file_transcriber = FileTranscriber(listener_config, helpers)

    @routes.post("/v1/audio/transcriptions")
    @Policy(
        also_takes={MULTIPART: TranscriptionRequest}, gives=[JSON, "text/plain", "text/vtt", EVENTS]
    )
    async def transcribe(request: web.Request) -> web.StreamResponse:
        """Transcribe an audio file, as OpenAI's API does."""
        require_type(request, MULTIPART)
        if not listener_config.transcriber:
            raise ApiError("invalid_request", "the server was started with no transcriber")
        async with spool.upload() as upload:
            async with arriving(_UPLOAD_TIMEOUT_S), spool.receiving(upload):
                fields = await _receive(request, spool, upload)
            asked = validate(TranscriptionRequest, fields)
            language = asked.given_language or listener_config.language
            async with AsyncExitStack() as stack:
                async with while_connected(request):
                    file = await stack.enter_async_context(file_transcriber.decoded(upload.file))
                heard = file_transcriber.segments(file, language, asked.whole_prompt)
                async with aclosing(heard), aclosing(_with_words(request, heard)) as spoken:
                    if asked.stream:
                        return await _stream(request, spoken)
                    segments = [segment async for segment in spoken]
        return _whole(Transcript(segments, file.duration_s, language), asked.response_format)


async def _receive(request: web.Request, spool: Spool, upload: Upload) -> dict[str, Any]:
    """Returns the form's fields. The content of `file` goes to `upload`."""
    too_large = ApiError(
        "request_entity_too_large", f"file is over {MAX_FILE_BYTES >> 20} MiB", "file"
    )
    fields: dict[str, Any] = {}
    async for part in (
        form := Form(request, _MAX_PARTS, MAX_FILE_BYTES + MAX_TEXT_BYTES, too_large)
    ):
        name = part.partition("[")[0]
        if name in _LISTS:
            fields.setdefault(name, []).append(await form.text("file"))
        elif name in fields:
            raise ApiError("invalid_request", f"{name}: is given twice", name)
        elif name == "file":
            fields[name] = b""
            async for chunk in form.chunks():
                await spool.write(upload, chunk)
        elif name in TranscriptionRequest.model_fields:
            fields[name] = await form.text("file")
    return fields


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
