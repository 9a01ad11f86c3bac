"""Turns every failure into the one JSON shape."""

import logging

from aiohttp import web
from aiohttp.typedefs import Handler

from media_server.errors import CallError
from tts_engine.interface import InvalidRequest, SpeechError

logger = logging.getLogger(__name__)

_STATUSES = {
    "invalid_api_key": 401,
    "forbidden_origin": 403,
    "call_not_found": 404,
    "request_not_found": 404,
    "voice_not_found": 404,
    "request_timeout": 408,
    "call_ending": 409,
    "voice_exists": 409,
    "voice_in_use": 409,
    "unsupported_media_type": 415,
    "unsupported_offer": 422,
    "queue_full": 429,
    "storage_failed": 500,
    "synthesis_failed": 500,
    "no_free_port": 503,
    "overloaded": 503,
    "too_many_calls": 503,
    "unavailable": 503,
}


@web.middleware
async def error_replies(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except CallError as error:
        return _reply(_STATUSES.get(error.code, 400), error.code, str(error), error.param)
    except SpeechError as error:
        param = error.param if isinstance(error, InvalidRequest) else None
        return _reply(_STATUSES.get(error.code, 400), error.code, str(error), param)
    except web.HTTPError as error:
        code = error.reason.lower().replace(" ", "_")
        reply = _reply(error.status, code, error.text or error.reason)
        if allowed := error.headers.get("Allow"):
            reply.headers["Allow"] = allowed
        return reply
    except ConnectionError:
        return _reply(400, "invalid_request", "the connection was lost")  # nobody reads this
    except Exception:
        logger.exception("%s %r failed", request.method, request.path)
        return _reply(500, "internal_error", "the server failed; its log has the cause")


def _reply(status: int, code: str, message: str, param: str | None = None) -> web.Response:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    headers = {503: {"Retry-After": "1"}, 401: {"WWW-Authenticate": "Bearer"}}.get(status)
    body = {"error": {"message": message, "type": kind, "param": param, "code": code}}
    return web.json_response(body, status=status, headers=headers)
