"""A speech server that says each word as a pitch of its own, so that what was heard is exact."""

import io
import re
import wave
from contextlib import AbstractAsyncContextManager
from itertools import groupby

import numpy as np
from aiohttp import web

from sayline.bench.programs import serving
from sayline_core.audio.pcm import Pcm

RATE = 24000
WINDOW_S = 0.02
WORDS = (  # noqa: SIM905
    "alfa bravo charlie delta echo foxtrot golf hotel india juliett kilo lima mike november "
    "oscar papa quebec romeo sierra tango uniform victor whiskey xray"
).split()
WORD_S = 0.24
SENTENCE_WORDS = 6

# A word counts as heard if no more is missing than the windows at its two ends.
_MIN_WINDOWS = round(WORD_S / WINDOW_S) - 2
# Whole periods fit in a window, so no pitch leaks into another's.
_LOWEST_HZ, _STEP_HZ = 300, 100


def text_of(words: list[str]) -> str:
    starts = range(0, len(words), SENTENCE_WORDS)
    return " ".join(" ".join(words[at : at + SENTENCE_WORDS]).capitalize() + "." for at in starts)


def speak(text: str) -> Pcm:
    """Any other word is a pitch below them all."""
    times = np.arange(round(WORD_S * RATE)) / RATE
    steps = [WORDS.index(w) if w in WORDS else -1 for w in re.findall(r"\w+", text.lower())]
    tones = [np.sin(2 * np.pi * (_LOWEST_HZ + _STEP_HZ * step) * times) for step in steps]
    pcm: Pcm = (8000 * np.ravel(tones)).astype(np.int16)
    return pcm


def word_in(window: Pcm) -> str | None:
    """The word whose pitch is in the window, or None for silence."""
    spectrum = np.abs(np.fft.rfft(window)) / len(window)
    step = round((int(spectrum.argmax()) / WINDOW_S - _LOWEST_HZ) / _STEP_HZ)
    return WORDS[step] if spectrum.max() > 500 and 0 <= step < len(WORDS) else None


def whole_words(windows: list[str | None]) -> list[str]:
    runs = groupby(word for word in windows if word)
    return [word for word, run in runs if len(list(run)) >= _MIN_WINDOWS]


def tone_server() -> AbstractAsyncContextManager[str]:
    """Runs a server with OpenAI's speech API, and gives its URL."""

    async def speech(request: web.Request) -> web.Response:
        with wave.open(file := io.BytesIO(), "wb") as writer:
            writer.setparams((1, 2, RATE, 0, "NONE", ""))
            writer.writeframes(speak((await request.json())["input"]).tobytes())
        return web.Response(body=file.getvalue(), content_type="audio/wav")

    return serving("/v1/audio/speech", speech)
