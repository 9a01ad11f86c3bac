"""Reads the fields and the recording of a new voice, from a form or from JSON."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from aiohttp import web

from sayline_core.audio.pcm import Pcm
from sayline_core.errors import ApiError
from sayline_core.offload.helper_processes import HelperProcesses
from sayline_core.offload.spool import Spool, Upload, read_range, temporary_file
from signaling.http.bodies import MULTIPART, parse_object
from signaling.http.connections import while_connected
from signaling.http.content import body_chunks
from signaling.http.forms import MAX_TEXT_BYTES, Form, arriving
from signaling.voices.decoding import AUDIO_FIELDS, decode_json, decode_part, not_one_file
from tts_engine.interface import MAX_REFERENCE_S, REFERENCE_RATE
from tts_engine.voices.recording import MAX_FILE_BYTES, too_large

# Room for the largest file in base64, with escapes and line breaks.
_MAX_BODY_BYTES = MAX_FILE_BYTES * 5 // 3
_MAX_PCM_BYTES = 2 * MAX_REFERENCE_S * REFERENCE_RATE
_MAX_PARTS = 32
_UPLOAD_TIMEOUT_S = 60.0
_DECODE_TIMEOUT_S = 60.0

# The fields that are known so far, and the job that reads the upload, if that holds any more.
_Received = tuple[dict[str, Any], Callable[..., str | None] | None]


async def read_upload(
    request: web.Request, spool: Spool, helpers: HelperProcesses
) -> tuple[dict[str, Any], Pcm | None]:
    receive = _receive_form if request.content_type == MULTIPART else _receive_json
    async with spool.upload() as upload:
        async with arriving(_UPLOAD_TIMEOUT_S), spool.receiving(upload):
            fields, job = await receive(request, spool, upload)
        if not job:
            return fields, None
        async with temporary_file() as recording, while_connected(request):
            others = await helpers.run(job, [upload.file, recording], _DECODE_TIMEOUT_S)
            pcm = await read_range(recording, 0, _MAX_PCM_BYTES)
    return parse_object(others) if others else fields, np.frombuffer(pcm, np.int16) if pcm else None


async def _receive_json(request: web.Request, spool: Spool, upload: Upload) -> _Received:
    async for chunk in body_chunks(request, _MAX_BODY_BYTES, too_large()):
        await spool.write(upload, chunk)
    if upload.size <= MAX_TEXT_BYTES:  # a preset or a description needs no helper process
        fields = parse_object(await read_range(upload.file, 0, upload.size))
        if fields.keys().isdisjoint(AUDIO_FIELDS):
            return fields, None
    return {}, decode_json


async def _receive_form(request: web.Request, spool: Spool, upload: Upload) -> _Received:
    fields: dict[str, Any] = {}
    job = None
    async for name in (form := Form(request, _MAX_PARTS, _MAX_BODY_BYTES, too_large())):
        if name in fields:
            raise ApiError("invalid_request", f"{name}: is given twice", name)
        if name not in AUDIO_FIELDS:
            fields[name] = await form.text("ref_audio")
        elif job:
            raise not_one_file()
        else:
            job = partial(decode_part, name=name, is_file=form.is_file)
            async for chunk in form.chunks():
                await spool.write(upload, chunk)
    return fields, job
