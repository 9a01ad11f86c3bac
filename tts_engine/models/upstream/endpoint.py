"""HTTP to one speech server, and what its refusals mean to whoever asked for the speech."""

from sayline_core.errors import EngineError, InvalidRequest, Overloaded, Unavailable
from sayline_core.model_server import Endpoint, error_fields

_OUR_NAMES = {"input": "text", "max_new_tokens": "max_tokens", "max_frames": "max_tokens"}


class Exists(EngineError):
    """Status 409."""


class Missing(Unavailable):
    """Status 404, or a redirect."""


class SpeechEndpoint(Endpoint):
    peer = "the speech server"
    option = "--engine"

    def __init__(self, url: str, key: str | None, *, version: str, route: str) -> None:
        self.version, self.route = version, route
        super().__init__(url, key)

    def _refusal(self, status: int | None, body: bytes) -> EngineError:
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
            case 503 if code == "overloaded" or "queue is full" in said:
                return Overloaded(said)
            case 301 | 302 | 303 | 307 | 308:
                return Missing(f"{self.peer} answered with a redirect, which is not followed")
        return error
