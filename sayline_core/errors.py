"""The errors that cross from one package to another."""


class ApiError(Exception):
    """A message or a request was refused. The call, if there is one, goes on."""

    def __init__(self, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.param = param


class ModelError(Exception):
    """A model cannot be loaded. The message says what to do about it."""


class EngineError(ApiError):
    """An utterance was refused, or failed on the way. Each subclass has a fixed code."""

    code = "synthesis_failed"

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(self.code, message, param)


class InvalidRequest(EngineError):
    code = "invalid_request"


class Overloaded(EngineError):
    code = "overloaded"


class Unavailable(EngineError):
    code = "unavailable"


class WorkerLost(Unavailable):
    """The engine's process died, hung or cannot be reached. Another may take the utterance on."""
