"""`doctor --speak`, against a worker and a transcriber that follow a script."""

from contextlib import asynccontextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock, MagicMock

import numpy as np
import pytest

from sayline.cli.doctor import speech as doctor_speech
from sayline.cli.doctor.speech import SENTENCE, check_speech
from sayline.settings.options import Settings
from tests.support.audio import tone
from tts_engine.interface import Chunk, Status, Voices

NO_TRANSCRIBER = Settings(stt_model="none")
SECOND, LEAD_IN = tone(1), np.zeros(0, np.int16)


@pytest.fixture
def check(monkeypatch):
    """Each arrival is the time on the clock, and the chunk's audio."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(doctor_speech, "time", SimpleNamespace(monotonic=lambda: clock.now))

    async def run(arrivals=((0.1, SECOND),), voice="tara", settings=NO_TRANSCRIBER):
        async def chunks(_):
            for clock.now, pcm in arrivals:
                yield Chunk(pcm, 24000, (0, 0))

        utterance = MagicMock()
        utterance.__aiter__ = chunks
        status = Status("orpheus", Voices([voice]), 0, 1, "CPU", (), 0)
        client = SimpleNamespace(
            status=AsyncMock(return_value=status), speak=lambda _: nullcontext(utterance)
        )
        findings = await check_speech(lambda: nullcontext(client), settings)
        return {each.check: f"{each.verdict}: {each.text}" for each in findings}

    return run


async def test_an_empty_first_chunk_is_the_first_pcm_and_not_the_first_sound(check):
    found = await check([(0.045, LEAD_IN), (0.13, SECOND), (0.5, SECOND)])
    assert found["Speech"].startswith("ok: first PCM after 45 ms, first sound after 130 ms; 2.00 s")


@pytest.mark.parametrize(
    ("times", "too_slow"), [((0.7, 2.4), False), ((0.1, 2.4), True), ((20, 20), True)]
)
async def test_speech_is_too_slow_if_a_listener_would_run_dry_or_give_up(check, times, too_slow):
    found = await check([(at, SECOND) for at in times])
    assert found["Speech"].startswith("problem") == ("too slow" in found["Speech"]) == too_slow


async def test_a_model_that_makes_only_its_lead_in_is_a_problem(check):
    assert await check([(0.1, LEAD_IN)]) == {"Speech": "problem: the model made no sound"}


@pytest.mark.parametrize(
    ("transcript", "verdict", "ending"),
    [
        ("hello how can I help you to day", "ok", 'to day"'),
        ("How can I help you today?", "problem", "a word error rate of 14%"),
        ("", "problem", "a word error rate of 100%"),
    ],
)
async def test_the_words_must_be_the_sentence(check, monkeypatch, transcript, verdict, ending):
    @asynccontextmanager
    async def transcriber(_):
        yield SimpleNamespace(transcribe=AsyncMock(return_value=transcript))

    monkeypatch.setattr(doctor_speech, "_transcriber", transcriber)
    words = (await check(voice="en_GB-cori-high"))["Words"]
    assert words.startswith(verdict) and words.endswith(ending)


async def test_whisper_does_not_take_a_tone_for_the_sentence(check):
    words = (await check(settings=Settings()))["Words"]
    assert words.startswith("problem") and f'for "{SENTENCE}"' in words


@pytest.mark.parametrize(
    ("voice", "settings", "reason"),
    [
        ("tara", NO_TRANSCRIBER, "there is no transcriber"),
        ("tara", Settings(stt_model="/no/model"), "/no/model is not a folder"),
        ("jana", Settings(), "jana is not English"),
        ("de_DE-thorsten-high", Settings(), "thorsten-high is not English"),
    ],
)
async def test_it_says_when_the_words_are_not_checked(check, voice, settings, reason):
    words = (await check(voice=voice, settings=settings))["Words"]
    assert words.startswith("warning: not checked") and reason in words
