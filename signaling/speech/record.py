"""What is kept of a speech request. It holds no text, nor error messages, which may quote text."""

import time
from dataclasses import dataclass, field
from typing import Any, Literal

Outcome = Literal["completed", "cancelled", "failed"]


@dataclass
class RequestRecord:
    id: str
    voice: str
    created: int = field(default_factory=lambda: int(time.time()))
    # When each stage started, by `time.monotonic`.
    queued_at: float = field(default_factory=time.monotonic)
    prefill_at: float | None = None
    streaming_at: float | None = None
    ended_at: float | None = None
    outcome: Outcome | None = None
    # The code of the error that cancelled it or made it fail.
    reason: str | None = None
    warnings: set[str] = field(default_factory=set)
    characters: int = 0
    audio_s: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def state(self) -> str:
        if self.outcome:
            return self.outcome
        return "streaming" if self.streaming_at else "prefill" if self.prefill_at else "queued"

    @property
    def elapsed_s(self) -> float:
        return (self.ended_at or time.monotonic()) - self.queued_at

    @property
    def first_audio_ms(self) -> float | None:
        return _ms(self.queued_at, self.streaming_at) if self.streaming_at else None

    @property
    def usage(self) -> dict[str, int]:
        return {
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "total_tokens": self.input_tokens + self.output_tokens,
        }

    def describe(self) -> dict[str, Any]:
        end = self.ended_at or time.monotonic()
        streaming = self.streaming_at or end
        prefill = self.prefill_at or streaming
        return {
            "id": self.id,
            "state": self.state,
            "reason": self.reason,
            "warnings": sorted(self.warnings),
            "voice": self.voice,
            "created": self.created,
            "characters": self.characters,
            "audio_s": round(self.audio_s, 3),
            "timings": {
                "queued_ms": _ms(self.queued_at, prefill),
                "prefill_ms": _ms(prefill, streaming),
                "streaming_ms": _ms(streaming, end),
                "total_ms": _ms(self.queued_at, end),
            },
            "usage": self.usage,
        }


def _ms(start: float, end: float) -> float:
    return round((end - start) * 1000, 1)
