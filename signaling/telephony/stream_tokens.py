"""The token that a webhook gives a carrier for its stream. No I/O, no clock.

It is signed, and holds all that the webhook learned, as the stream may reach another process or
another machine.
"""

from collections import deque
from collections.abc import Sequence

from pydantic import BaseModel, ValidationError

from sayline_core.errors import ApiError
from signaling.auth.signing import Signer

# A carrier opens its stream as soon as it has read the webhook's reply. The rest is for the clocks
# of two machines to differ by.
LIFE_S = 60
# It has to fit in a URL.
_MAX_BYTES = 2048
_MAX_REMEMBERED = 8192


class WebhookInfo(BaseModel):
    """What a webhook learned of a call."""

    caller_id: str | None = None
    called_id: str | None = None
    parameters: dict[str, str] = {}


class StreamTokens:
    """Issues and redeems the stream tokens of one carrier."""

    def __init__(self, carrier: str, known_secrets: Sequence[str]) -> None:
        self._signer = Signer(known_secrets, f"{carrier} stream")
        self._used: deque[str] = deque(maxlen=_MAX_REMEMBERED)

    def issue(self, info: WebhookInfo, now: float) -> str:
        facts = info.model_dump_json().encode()
        if len(facts) > _MAX_BYTES:
            problem = f"the caller's ids and the query take more than {_MAX_BYTES} bytes"
            raise ApiError("invalid_request", problem)
        return self._signer.sign(facts, round(now) + LIFE_S)

    def redeem(self, token: str, now: float) -> WebhookInfo:
        """A token works once in each process. A `ValueError` says what is wrong with it."""
        if (signed := self._signer.open(token)) is None:
            raise ValueError("a token that no webhook of this server gave" if token else "no token")
        if now > signed.expires_at:
            raise ValueError(f"a token that ran out {now - signed.expires_at:.0f} s ago")
        if signed.id in self._used:
            raise ValueError("a token that has been used")
        self._used.append(signed.id)
        try:
            return WebhookInfo.model_validate_json(signed.payload)
        except ValidationError:  # anyone can sign for a server that has no secrets
            raise ValueError("a token that cannot be read") from None
