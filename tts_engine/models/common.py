"""What the back ends of models that generate codec frames have in common."""

import logging
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tts_engine.engine.backend import Progress
from tts_engine.interface import Notice
from tts_engine.text import speech_length

logger = logging.getLogger(__name__)

# A laugh takes longer than its tag would to read out: about this many characters longer.
_TAG_CHARS = 12


class LengthGuard(NamedTuple):
    """A model may fail to stop, so a piece gets only as many frames as a slow voice would need."""

    frames_per_char: int
    extra_frames: int

    def max_frames(self, chars: int) -> int:
        return chars * self.frames_per_char + self.extra_frames


def length_with_tags(text: str, tags: Iterable[str]) -> int:
    return speech_length(text) + _TAG_CHARS * sum(map(text.count, tags))


def conclude(last: Progress, *, cut_off: bool, silent: bool) -> Progress:
    """A piece's last progress: all its text was spoken, or else a notice says what went wrong."""
    job = last.job
    if cut_off:
        notice = Notice("length_guard", f"the model ran on after {job.quoted}, and was cut off")
    elif silent:
        notice = Notice("no_audio", f"the model made no sound for {job.quoted}")
    else:
        return last._replace(done=True, spoken_chars=len(job.piece.text))
    return last._replace(done=True, notice=notice)


def measure_pace(
    time_step: Callable[[int], tuple[int, float]], max_streams: int, frame_s: float
) -> tuple[float, float]:
    """The seconds that a step takes for one stream, and those that each further stream adds.

    `time_step` times a step for a number of streams, and also returns how many there was room for.
    """
    _, alone_s = time_step(1)
    stream_s = 0.0
    if max_streams > 1 and alone_s < frame_s:
        streams, batch_s = time_step(max_streams)
        stream_s = min(alone_s, max(0.0, batch_s - alone_s) / max(1, streams - 1))
    logger.info("A step takes %.1f ms, and %.2f more a stream", alone_s * 1000, stream_s * 1000)
    return alone_s, stream_s
