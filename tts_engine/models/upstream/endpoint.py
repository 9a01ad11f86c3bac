"""HTTP to one speech server, and what its refusals mean to whoever asked for the speech."""

import re

import aiohttp

from sayline_core.errors import EngineError, InvalidRequest, Overloaded, Unavailable
from sayline_core.model_server import Endpoint, error_fields

# Longer than most pauses in a call, and shorter than a firewall's memory.
_KEEP_ALIVE_S = 60.0
_OUR_NAMES = {"input": "text", "max_new_tokens": "max_tokens", "max_frames": "max_tokens"}


class Exists(EngineError):
    """Status 409."""


class Missing(Unavailable):
    """Status 404, or a redirect."""


class SpeechEndpoint(Endpoint):
    """The URL may stop at the host or at the API's version, or go on to the speech route."""

    peer = "the speech server"
    option = "--engine"

    def __init__(self, url: str, key: str | None, *, version: str, route: str) -> None:
        self._version, self._route = version, route
        super().__init__(url, key)

    def _root(self, path: str) -> str:
        if path.endswith(self._route) or re.search(r"/v\d", path):
            return path.removesuffix(self._route)
        return path + self._version

    def _connector(self) -> aiohttp.TCPConnector:
        return aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S)

    def _refusal(self, status: object, body: bytes) -> EngineError:
        error, fields = super()._refusal(status, body), error_fields(body)
        said, code, param = str(error), fields.get("code"), fields.get("param")
        param = _OUR_NAMES.get(param, param) if isinstance(param, str) else None
        match status:
            case 400 if "Exception" in fields:  # how GPT-SoVITS reports a failure of its own
                return error
            case 400 | 413 | 422:
                return InvalidRequest(said, param)
            case 404:
                return InvalidRequest(said, param) if param == "voice" else Missing(said)
            case 409:
                return Exists(said)
            case 429 if code == "insufficient_quota":  # waiting will not help
                return Unavailable(said)
            case 503 if code == "overloaded" or "queue is full" in said:
                return Overloaded(said)
            case 301 | 302 | 303 | 307 | 308:
                return Missing(f"{self.peer} answered with a redirect, which is not followed")
        return error
