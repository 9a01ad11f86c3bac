"""Writes a file's transcript in each of OpenAI's formats. No I/O."""

import html
import math
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from media_server.transcription.file_transcriber import Segment


@dataclass(frozen=True)
class Transcript:
    segments: Sequence[Segment]
    duration_s: float
    # If it was given.
    language: str | None

    @property
    def text(self) -> str:
        return "".join(segment.result.text for segment in self.segments).strip()

    def json(self) -> dict[str, Any]:
        usage = {"type": "duration", "seconds": math.ceil(self.duration_s)}
        return {"text": self.text, "usage": usage}

    def verbose_json(self) -> dict[str, Any]:
        heard = Counter(each.result.language for each in self.segments if each.result.language)
        return self.json() | {
            "task": "transcribe",
            "language": max(heard, key=heard.__getitem__, default=self.language or ""),
            "duration": round(self.duration_s, 3),
            "segments": [_describe(id, segment) for id, segment in enumerate(self.segments)],
        }

    def srt(self) -> str:
        return "".join(
            f"{number}\n{_times(segment, ',')}\n{_one_line(segment)}\n\n"
            for number, segment in enumerate(self.segments, 1)
        )

    def vtt(self) -> str:
        return "WEBVTT\n\n" + "".join(
            f"{_times(segment, '.')}\n{html.escape(_one_line(segment), quote=False)}\n\n"
            for segment in self.segments
        )


def _describe(id: int, segment: Segment) -> dict[str, Any]:
    """What the transcriber does not tell is left out."""
    result, text = segment.result, segment.result.text.encode()
    fields = {
        "id": id,
        "seek": round(segment.start_s * 100),
        "start": round(segment.start_s, 3),
        "end": round(segment.end_s, 3),
        "text": result.text,
        "tokens": result.tokens,
        "temperature": 0.0,
        "avg_logprob": result.mean_log_probability,
        "compression_ratio": len(text) / len(zlib.compress(text)),
        "no_speech_prob": result.no_speech_probability,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _one_line(segment: Segment) -> str:
    return " ".join(segment.result.text.split())


def _times(segment: Segment, point: str) -> str:
    def clock(seconds: float) -> str:
        whole, ms = divmod(round(seconds * 1000), 1000)
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{ms:03}"

    return f"{clock(segment.start_s)} --> {clock(segment.end_s)}"
