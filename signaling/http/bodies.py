"""The media types of bodies, and the way from a body's bytes to text, fields and a model."""

import asyncio
import json
import re
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar, TypeVar

from aiohttp import web
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from sayline_core.errors import ApiError
from signaling.http.content import body_chunks

JSON = "application/json"
MULTIPART = "multipart/form-data"
AUDIO = "audio/*"
EVENTS = "text/event-stream"
MAX_BODY_BYTES = 256 * 1024
# Parsing and validating hold up every call. They are quick over a long text, but not over a
# multitude of small values.
MAX_JSON_VALUES = 10_000

_BODY_TIMEOUT_S = 10.0
_BODY = web.RequestKey("body", bytes)
# The closing quote is optional, so that a string without one is scanned only once.
_JSON_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)

_Model = TypeVar("_Model", bound=BaseModel)


class RequestModel(BaseModel):
    """Clients send null for what they leave out, and fields that are meant for other servers."""

    model_config = ConfigDict(extra="ignore", frozen=True)
    # Fields that null turns off.
    nullable: ClassVar[tuple[str, ...]] = ()
    # Fields that mean nothing here, in a model that refuses unknown ones.
    ignored: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _leave_out(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {
            name: value
            for name, value in given.items()
            if name not in cls.ignored and (value is not None or name in cls.nullable)
        }


def require_type(request: web.Request, *allowed: str) -> None:
    if request.content_type not in allowed:
        raise ApiError("unsupported_media_type", f"Content-Type must be {' or '.join(allowed)}")


async def read_bytes(request: web.Request) -> bytes:
    """For a body over the application's limit, give it `request.clone(client_max_size=…)`."""
    if _BODY in request:
        return request[_BODY]
    most = request.client_max_size
    chunks = body_chunks(request, most, web.HTTPRequestEntityTooLarge(most))
    try:
        async with asyncio.timeout(_BODY_TIMEOUT_S):
            body = bytearray()
            async for chunk in chunks:
                body += chunk
    except TimeoutError:
        raise ApiError("request_timeout", "the body did not arrive in time") from None
    except web.RequestPayloadError:
        raise ApiError("invalid_request", "the body could not be decoded") from None
    request[_BODY] = bytes(body)
    return request[_BODY]


def decode_text(data: bytes | bytearray, refusal: ApiError, *, from_file: bool = False) -> str:
    """UTF-8, with or without a byte order mark. An editor may save a file as UTF-16 or UTF-32."""
    try:
        return data.decode(json.detect_encoding(data[:4]) if from_file else "utf-8-sig")
    except UnicodeDecodeError:
        raise refusal from None


async def read_text(request: web.Request) -> str:
    refusal = ApiError("invalid_request", "the body must be UTF-8 text")
    return decode_text(await read_bytes(request), refusal)


async def read_fields(request: web.Request) -> dict[str, Any]:
    """The query of a GET, or else the JSON body."""
    if request.method in ("GET", "HEAD"):
        return dict(request.query)
    return parse_object(await read_text(request))


async def read_model(request: web.Request, model: type[_Model]) -> _Model:
    return validate(model, await read_fields(request))


def _load_json(text: str | bytes) -> Any:
    if not isinstance(text, str):
        text = text.decode(json.detect_encoding(text))
    # Each value follows a comma or an opening bracket, and has at most a key and itself in quotes.
    structure = _JSON_STRING.sub("", text, 2 * MAX_JSON_VALUES)
    if sum(map(structure.count, ",[{")) > MAX_JSON_VALUES:
        raise ApiError("invalid_request", f"this holds over {MAX_JSON_VALUES} JSON values")
    return json.loads(text)


def parse_object(
    text: str | bytes, code: str = "invalid_request", loads: Callable[[Any], Any] = _load_json
) -> dict[str, Any]:
    try:
        fields = loads(text)
    except (ValueError, RecursionError) as error:
        raise ApiError(code, f"this is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise ApiError(code, "this must be a JSON object")
    return fields


def validate(model: type[_Model], fields: dict[str, Any]) -> _Model:
    """Names the first bad field, with its range if `model` declares one."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        first = error.errors(include_url=False, include_context=False, include_input=False)[0]
    param = str(first["loc"][0])[:128] if first["loc"] else None
    problem = first["msg"].removeprefix("Value error, ")
    if first["type"] == "extra_forbidden":
        problem = "unknown field"
    elif first["type"] != "missing" and (span := _range_of(model, param)):
        problem = f"must be {span}"
    elif first["type"] == "string_unicode":
        problem = "is not valid Unicode"
    raise ApiError("invalid_request", f"{param}: {problem}" if param else problem, param)


@cache
def _properties(model: type[BaseModel]) -> Any:
    return model.model_json_schema()["properties"]


def _range_of(model: type[BaseModel], param: str | None) -> str | None:
    schema = _properties(model).get(param, {})
    for option in schema.get("anyOf", [schema]):
        if "minimum" in option and "maximum" in option:
            kind = "an integer" if option["type"] == "integer" else "a number"
            return f"{kind} from {option['minimum']} to {option['maximum']}"
    return None
