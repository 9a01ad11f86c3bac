"""How a call refuses."""


class CallError(Exception):
    """A message or a request was refused. The call, if there is one, goes on."""

    def __init__(self, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.param = param
