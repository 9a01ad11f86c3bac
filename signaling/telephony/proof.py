"""How a carrier shows that a request is its own."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CarrierProof:
    public_url: str | None
    twilio_auth_token: str | None
    secret: str | None
