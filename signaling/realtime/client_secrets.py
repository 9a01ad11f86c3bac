"""Short-lived keys for browsers. Each carries its session, so that any process can honour it."""

import zlib
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from sayline_core.errors import ApiError
from signaling.auth.signing import Signer, Token
from signaling.realtime.fields import RealtimeModel, read
from signaling.realtime.parsing import parse_json
from signaling.realtime.settings import RealtimeSession

# OpenAI's SDK for browsers refuses a key that starts otherwise.
_PREFIX = "ek_"
# It travels in a header, and servers and proxies commonly stop at 8 KiB a line.
MAX_SECRET_CHARS = 7500
_MAX_BYTES = 256 * 1024


class Expiry(RealtimeModel):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(default=600, ge=10, le=7200)


class NewClientSecret(RealtimeModel):
    expires_after: Expiry = Expiry()
    session: RealtimeSession = RealtimeSession()


class ClientSecrets:
    def __init__(self, api_keys: Sequence[str]) -> None:
        self.signer = Signer(api_keys, "encrypted client secret", _PREFIX, encrypts=True)

    def issue(self, session: RealtimeSession, expires_at: int, key: str) -> str:
        """It lasts no longer than `key` does."""
        packed = zlib.compress(session.model_dump_json(exclude_unset=True).encode(), 9)
        secret = self.signer.sign(packed, expires_at, key)
        if len(secret) > MAX_SECRET_CHARS:
            problem = (
                f"this session would make a secret of {len(secret)} characters, and the most is "
                f"{MAX_SECRET_CHARS}; send its instructions or tools with session.update instead"
            )
            raise ApiError("invalid_value", problem, "session")
        return secret


async def session_in(secret: Token, now: float) -> RealtimeSession:
    if now >= secret.expires_at:
        raise ApiError("invalid_api_key", "this client secret has expired; get another")
    try:  # on a server without keys anyone can sign, so even this is not taken on trust
        session = zlib.decompressobj().decompress(secret.payload, _MAX_BYTES)
    except zlib.error:
        raise ApiError("invalid_api_key", "this is not a client secret") from None
    return read(RealtimeSession, await parse_json(session))
