"""The token that a webhook gives a carrier for its stream. No I/O, no clock.

It is signed, and holds all that the webhook learned, as the stream may reach another process or
another machine.
"""

import hmac
import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import deque
from collections.abc import Sequence

from pydantic import BaseModel, Field

from media_server.errors import CallError
from signaling.telephony.proof import is_same

# A carrier opens its stream as soon as it has read the webhook's reply. The rest is for the clocks
# of two machines to differ by.
LIFE_S = 60
# It has to fit in a URL.
_MOST_BYTES = 2048
_MOST_REMEMBERED = 8192


class Ring(BaseModel):
    """What a webhook learned of a call."""

    caller_id: str | None = None
    called_id: str | None = None
    parameters: dict[str, str] = {}


class _Ticket(BaseModel):
    ring: Ring
    expires_at: int = Field(ge=0)
    nonce: str = Field(default_factory=lambda: secrets.token_urlsafe(9))


class Tickets:
    """For one carrier. The first of `known_secrets` signs, and any of them is accepted."""

    def __init__(self, carrier: str, known_secrets: Sequence[str]) -> None:
        purpose = f"sayline {carrier} stream".encode()
        self._keys = [hmac.digest(s.encode(), purpose, "sha256") for s in known_secrets or [""]]
        self._used: deque[str] = deque(maxlen=_MOST_REMEMBERED)

    def issue(self, ring: Ring, now: float) -> str:
        ticket = _Ticket(ring=ring, expires_at=round(now) + LIFE_S).model_dump_json().encode()
        if len(ticket) > _MOST_BYTES:
            problem = f"the caller's ids and the query take more than {_MOST_BYTES} bytes"
            raise CallError("invalid_request", problem)
        body = _encode(ticket)
        return f"{body}.{_sign(body, self._keys[0])}"

    def redeem(self, token: str, now: float) -> Ring:
        """Works once in each process. Raises `ValueError`, with what kind of token it was."""
        body, _, signature = token.partition(".")
        if not any(is_same(signature, _sign(body, key)) for key in self._keys):
            raise ValueError("a token that no webhook of this server gave" if token else "no token")
        try:
            ticket = _Ticket.model_validate_json(urlsafe_b64decode(body + "=="))
        except ValueError:  # anyone can sign for a server that has no secrets
            raise ValueError("a token that cannot be read") from None
        if now > ticket.expires_at:
            raise ValueError(f"a token that ran out {now - ticket.expires_at:.0f} s ago")
        if signature in self._used:
            raise ValueError("a token that has been used")
        self._used.append(signature)
        return ticket.ring


def _sign(body: str, key: bytes) -> str:
    return _encode(hmac.digest(key, body.encode(errors="replace"), "sha256"))


def _encode(data: bytes) -> str:
    return urlsafe_b64encode(data).decode().rstrip("=")
