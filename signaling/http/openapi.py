"""`/openapi.json`, made from the routes themselves, their docstrings and their request models."""

import asyncio
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from aiohttp import web
from pydantic import BaseModel, Field

from media_server.call.messages import Say
from signaling.auth.access import KEYLESS, PUBLIC
from signaling.auth.tokens import TokenRequest
from signaling.calls.events import Attachment
from signaling.calls.routes import FRAGMENT, JSON, SDP, JsonDial, JsonOffer
from signaling.calls.websocket import SocketAudio
from signaling.http import page
from signaling.realtime.client_secrets import NewClientSecret
from signaling.realtime.offers import RealtimeOffer
from signaling.speech.dialects.openai import OpenAiSpeech, OrpheusSpeech
from signaling.speech.dialects.sovits import SovitsSpeech
from signaling.speech.dialects.xtts import XttsSettings, XttsSpeech
from signaling.speech.replies import EVENTS
from signaling.telephony.webhooks import FORM
from signaling.transcription.routes import TranscriptionRequest
from signaling.voices.routes import NewVoice, VoiceSeed

Json = dict[str, Any]

_AUDIO = "audio/*"
_PARTS = "multipart/form-data"
_PARAMETER = re.compile(r"\{(\w+)\}")


class Problem(BaseModel):
    message: str
    type: str
    param: str | None = Field(description="The field that is wrong.")
    code: str


class Refusal(BaseModel):
    error: Problem


@dataclass(frozen=True)
class _Operation:
    # Any one of these: as JSON, or for a GET as the query.
    takes: Sequence[type[BaseModel]] = ()
    # Bodies of other types, with the model of their fields if they have any.
    also_takes: Mapping[str, type[BaseModel] | None] = field(default_factory=dict)
    status: int = 200
    gives: Sequence[str] = (JSON,)


_SOCKET = _Operation(status=101, gives=())
_WEBHOOK = _Operation([], {FORM: None}, gives=["text/xml"])
_CARRIERS = ("twilio", "telnyx", "plivo")
_SOVITS = _Operation([SovitsSpeech], gives=[_AUDIO])
_XTTS = _Operation([XttsSpeech], gives=[_AUDIO])
# A route that is not here takes no body, and gives JSON.
OPERATIONS = {
    "POST /v1/calls": _Operation([JsonOffer, JsonDial], {SDP: None}, 201, [JSON, SDP]),
    "PATCH /v1/calls/{id}": _Operation([], {FRAGMENT: None}, 204, []),
    "POST /v1/calls/{id}/say": _Operation([Say], status=202),
    "GET /v1/calls/{id}/events": _Operation([Attachment], status=101, gives=()),
    "GET /v1/calls/socket": _Operation([SocketAudio], status=101, gives=()),
    "GET /v1/events": _SOCKET,
    "GET /v1/realtime": _SOCKET,
    "POST /v1/realtime/calls": _Operation([], {SDP: None, _PARTS: RealtimeOffer}, 201, [SDP]),
    "POST /v1/realtime/client_secrets": _Operation([NewClientSecret]),
    "POST /v1/tokens": _Operation([TokenRequest], status=201),
    **{f"GET /v1/telephony/{carrier}": _SOCKET for carrier in _CARRIERS},
    **{f"POST /v1/telephony/{carrier}": _WEBHOOK for carrier in _CARRIERS},
    **{f"POST /v1/telephony/{carrier}/{{secret}}": _WEBHOOK for carrier in _CARRIERS[1:]},
    "GET /metrics": _Operation(gives=["text/plain"]),
    "POST /v1/voices": _Operation([NewVoice], {_PARTS: NewVoice}, 201),
    "POST /voice-seed": _Operation([VoiceSeed]),
    "POST /v1/audio/speech": _Operation([OpenAiSpeech, OrpheusSpeech], gives=[_AUDIO, EVENTS]),
    "POST /v1/audio/transcriptions": _Operation(
        [], {_PARTS: TranscriptionRequest}, gives=[JSON, "text/plain", "text/vtt", EVENTS]
    ),
    "POST /predict": _Operation([OrpheusSpeech], gives=[_AUDIO, EVENTS]),
    "GET /v1/audio/stream": _SOCKET,
    "GET /v1/tts/stream": _SOCKET,
    "GET /tts": _SOVITS,
    "POST /tts": _SOVITS,
    "POST /": _SOVITS,
    "POST /tts_to_audio/": _XTTS,
    "GET /tts_stream/": _XTTS,
    "POST /set_tts_settings": _Operation([XttsSettings]),
}


def openapi_route() -> web.RouteDef:
    document = ""

    async def send(request: web.Request) -> web.Response:
        nonlocal document
        document = document or json.dumps(await asyncio.to_thread(_document, request.app))
        return web.json_response(text=document)

    return web.get("/openapi.json", send)


def _document(app: web.Application) -> Json:
    routes = {
        (route.resource.canonical, route.method): route.handler.__doc__
        for route in app.router.routes()
        if route.resource and route.method != "HEAD"
        if route.handler.__module__ not in (__name__, page.__name__)
    }
    paths: dict[str, Json] = {}
    schemas: Json = {}
    for (path, method), summary in routes.items():
        if (f"{path}/", method) not in routes:  # else it is only another spelling
            operation = {"summary": summary, **_describe(method, path, schemas)}
            paths.setdefault(path, {})[method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "Sayline", "version": version("sayline")},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe(method: str, path: str, schemas: Json) -> Json:
    operation = OPERATIONS.get(f"{method} {path}", _Operation())
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in _PARAMETER.findall(path)
    ]
    bodies = {
        kind: {"schema": _refer(model, schemas) if model else {"type": "string"}}
        for kind, model in operation.also_takes.items()
    }
    if method == "GET":
        parameters += [each for model in operation.takes for each in _query(model)]
    elif choices := [_refer(model, schemas) for model in operation.takes]:
        bodies[JSON] = {"schema": {"anyOf": choices} if len(choices) > 1 else choices[0]}
    success = "A WebSocket." if operation.status == 101 else "Done."
    needs_no_key = path in (*PUBLIC, *KEYLESS) or path.startswith("/v1/telephony/")
    described = {
        "parameters": parameters,
        # A server without keys needs none.
        "security": [] if needs_no_key else [{"key": []}, {}],
        "responses": {
            str(operation.status): {
                "description": success,
                "content": {kind: {} for kind in operation.gives},
            },
            "default": {
                "description": "Refused, or failed. A 503 has Retry-After.",
                "content": {
                    JSON: {} if path == "/health" else {"schema": _refer(Refusal, schemas)}
                },
            },
        },
    }
    return described | ({"requestBody": {"required": True, "content": bodies}} if bodies else {})


def _refer(model: type[BaseModel], schemas: Json) -> Json:
    if model.__name__ not in schemas:
        schema = model.model_json_schema(ref_template="#/components/schemas/{model}")
        schemas.update(schema.pop("$defs", {}))
        schemas[model.__name__] = schema
    return {"$ref": f"#/components/schemas/{model.__name__}"}


def _query(model: type[BaseModel]) -> list[Json]:
    schema = model.model_json_schema()
    required = schema.get("required", ())
    return [
        {"name": name, "in": "query", "required": name in required, "schema": about}
        for name, about in schema["properties"].items()
        if about.get("type") != "array"  # a query holds one text for each name
    ]
