"""What the two sides say: the caller's recordings, and the voice's text."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter

from media_server.audio.files import read_audio
from media_server.call.leg import CALLER_RATE
from sayline.settings.options import UsageError
from sayline.settings.text_files import read_text_file
from sayline_core.audio.pcm import Pcm

_AUDIBLE = 32768 * 10 ** (-40 / 20)
_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a")

# The tiny Orpheus of the tests can also speak this text.
STORY = (
    "Let me tell you a long story about an old house by the river, where a family lived for many "
    "years with their dog and a garden full of flowers.",
)
# These have no numbers and no names, which a transcript could spell in another way.
SENTENCES = (
    "Your order left the warehouse this morning, and it should be at your door before the weekend.",
    "I have moved your appointment. The doctor will see you after lunch, in the room at the back.",
    "Take the second street on the left, walk past the library, and look for a small green door.",
    "There is a train in a few minutes, but you would have to change at the airport on the way.",
    "Thanks for waiting. I found the payment, and the money will be back in your account soon.",
    "Heavy rain is expected during the afternoon, so it may be a good idea to bring an umbrella.",
    "Would you like a table by the window, or would you rather sit outside in the garden?",
    "First, turn the machine off. Then hold the button on the side until the light goes out.",
    "Unfortunately, the international department is particularly busy with applications today.",
    "If it is all the same to you, I can put it in a box and have it sent out to the shop for you.",
    "Melt the butter in a large pan, add the onions, and stir them gently until they turn golden.",
    "Sorry, that room is taken. We do have a bigger one upstairs, with a lovely view of the water.",
    "Nobody answered when our driver rang, so he left the package with the people next door.",
)


class _Entry(BaseModel):
    file: str
    kind: Literal["speech", "noise", "backchannel"] = Field(default="speech", alias="class")
    speech_onset_s: FiniteFloat | None = None


@dataclass(frozen=True, eq=False)
class Clip:
    name: str
    pcm: Pcm
    kind: str
    onset_s: float

    @property
    def length_s(self) -> float:
        return len(self.pcm) / CALLER_RATE

    @property
    def sound_end_s(self) -> float:
        loud = np.flatnonzero(audible(self.pcm))
        return int(loud[-1] + 1) / CALLER_RATE if len(loud) else self.length_s

    def opening(self, before_s: float, after_s: float) -> "Clip":
        """The part of the clip around its onset."""
        start_s = max(self.onset_s - before_s, 0)
        pcm = self.pcm[round(start_s * CALLER_RATE) : round((self.onset_s + after_s) * CALLER_RATE)]
        return replace(self, pcm=pcm, onset_s=self.onset_s - start_s)


def audible(pcm: Pcm) -> np.typing.NDArray[np.bool_]:
    return np.abs(pcm.astype(np.int32)) > _AUDIBLE


def load_clips(folder: Path) -> list[Clip]:
    """Reads the folder's manifest.json. Without one, each file is speech from its first sound."""
    manifest = folder / "manifest.json"
    try:
        if manifest.exists():
            entries = TypeAdapter(list[_Entry]).validate_python(json.loads(manifest.read_bytes()))
        else:
            paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES)
            entries = [_Entry(file=str(path.relative_to(folder))) for path in paths]
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {manifest}: {error}") from error
    if not entries:
        raise UsageError(f"{folder} holds no recordings.")
    return [_load_clip(folder, entry) for entry in entries]


def _load_clip(folder: Path, entry: _Entry) -> Clip:
    try:
        pcm = read_audio(folder / entry.file, CALLER_RATE)
    except ValueError as error:
        raise UsageError(str(error)) from error
    onset_s = entry.speech_onset_s
    if onset_s is None:
        onset_s = int(np.argmax(audible(pcm))) / CALLER_RATE
    if not 0 <= onset_s < len(pcm) / CALLER_RATE:
        raise UsageError(f"The speech_onset_s of {entry.file} lies outside the recording.")
    return Clip(entry.file, pcm, entry.kind, onset_s)


def load_lines(path: Path) -> list[str]:
    lines = [line.strip() for line in read_text_file(path).splitlines()]
    if not (lines := [line for line in lines if any(map(str.isalnum, line))]):
        raise UsageError(f"{path} holds no words.")
    return lines


def deal(clips: Sequence[Clip], calls: int) -> list[list[Clip]]:
    """Each call's clips, with speech before each other sound for as long as there is any.

    A detector that has just heard speech is about twice as ready to take a noise for more of it.
    """
    speech = [clip for clip in clips if clip.kind == "speech"]
    others = [clip for clip in clips if clip.kind != "speech"]
    pairs = list(zip_longest(speech, others))
    hands = ([*filter(None, chain(*pairs[call::calls]))] for call in range(calls))
    return [hand for hand in hands if hand]
