"""A registered voice, and all of them together."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from sayline_core.errors import ApiError
from tts_engine.interface import REFERENCE_RATE

MAX_PRESET_DEPTH = 8

Kind = Literal["clone", "described", "preset"]


def spelling(name: str) -> str:
    """The one way in which a name is stored. macOS, for one, hands accents over decomposed."""
    return unicodedata.normalize("NFC", name)


@dataclass(frozen=True)
class Voice:
    name: str
    kind: Kind
    # A clone's transcript, a described voice's description, or the name of a preset's base.
    text: str
    language: str | None = None
    # The fields of `Sampling` that it sets. A seed is pinned apart, since any voice can have one.
    sampling: Mapping[str, Any] = field(default_factory=dict)
    # Only a clone has these.
    engine: str | None = None
    digest: str | None = None
    samples: int = 0

    def describe(self) -> dict[str, Any]:
        """The voice's fields, under the names that they were registered with."""
        text = {"clone": "ref_text", "described": "description", "preset": "base"}[self.kind]
        about: dict[str, Any] = {"kind": self.kind, text: self.text, "language": self.language}
        if self.kind == "clone":
            about |= {"engine": self.engine, "duration_s": round(self.samples / REFERENCE_RATE, 2)}
        return {**about, **self.sampling}


@dataclass(frozen=True)
class VoiceSnapshot:
    """What a store held at one moment, without the recordings."""

    # The oldest comes first.
    voices: Mapping[str, Voice] = field(default_factory=dict)
    seeds: Mapping[str, int] = field(default_factory=dict)
    revision: int | None = None

    def lineage(self, name: str) -> list[str]:
        """`name`, its base if it is a preset, that one's base, and so on."""
        names = [name]
        while (voice := self.voices.get(names[-1])) and voice.kind == "preset":
            if voice.text in names:
                circle = " -> ".join([*names, voice.text])
                raise ApiError(
                    "invalid_request", f"a preset cannot be its own base: {circle}", "base"
                )
            if len(names) > MAX_PRESET_DEPTH:
                problem = f"presets may be built on presets only {MAX_PRESET_DEPTH} deep"
                raise ApiError("invalid_request", problem, "base")
            names.append(voice.text)
        return names
