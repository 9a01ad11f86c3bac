"""`sayline doctor --speak`: times a sentence through a real worker, and has it transcribed."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import numpy as np

from sayline.app.agent_models import remote_transcriber
from sayline.app.local_models import local_models, running_model
from sayline.preflight.checks import Finding
from sayline.settings.options import Settings, UsageError
from sayline_core.audio.pcm import Pcm
from sayline_core.audio.resampling import resample
from sayline_core.errors import EngineError, ModelError
from stt_engine.client import HttpTranscriber
from stt_engine.interface import SAMPLE_RATE, TranscriptionError
from stt_engine.word_errors import word_error_rate, words
from stt_engine.worker import WorkerTranscriber
from tts_engine.client.worker_client import WorkerClient
from tts_engine.interface import Chunk, SpeechRequest
from tts_engine.models.orpheus.family import ORPHEUS_VOICES

SENTENCE = "Hello, how can I help you today?"
# Long enough for a large model on a CPU.
_SPEECH_TIMEOUT_S = 600
# A listener plays from the first sound, so the time before it is not held against the engine, up to
# this much. The lead-in takes time to make, and is not in the audio.
_MAX_WAIT_S = 1.0
_PIPER_LANGUAGE = re.compile(r"([a-z]{2,3})_[A-Z]{2}-")

Reach = Callable[[], AbstractAsyncContextManager[WorkerClient]]


@dataclass(frozen=True)
class _Speech:
    pcm: Pcm
    sample_rate: int
    # Times run from the request. The first PCM may be all lead-in, which the engine trims.
    first_pcm_s: float
    first_sound_s: float
    end_s: float


async def check_speech(reach: Reach, settings: Settings) -> list[Finding]:
    try:
        async with reach() as client:
            voices = (await client.status()).voices.names
            speech = await _speak(client) if voices else None
            status = await client.status()
    except (ModelError, EngineError) as error:
        return [Finding("Speech", str(error), "problem")]
    findings = [Finding("Runs on", f"{status.setup}; {status.memory_bytes / 1e9:.1f} GB in use")]
    findings += [Finding("Fallback", fallback, "problem") for fallback in status.fallbacks]
    if not speech:
        return [
            *findings,
            Finding("Speech", "it is warm, and speaks in voices that are registered"),
        ]
    return [*findings, _timing(speech), await _words(speech, voices[0], settings)]


async def _speak(client: WorkerClient) -> _Speech:
    arrivals: list[tuple[float, Chunk]] = []
    began, samples = time.monotonic(), 0
    try:
        async with asyncio.timeout(_SPEECH_TIMEOUT_S), client.speak(SpeechRequest()) as utterance:
            utterance.add_text(SENTENCE)
            utterance.end_text()
            async for item in utterance:
                if not isinstance(item, Chunk):
                    raise EngineError(item.message)
                arrivals.append((time.monotonic() - began, item))
                samples += len(item.pcm)
                utterance.report_played(samples)
    except TimeoutError:
        raise EngineError(f"the sentence did not end in {_SPEECH_TIMEOUT_S} s") from None
    if not (sounds := [(at, chunk) for at, chunk in arrivals if len(chunk.pcm)]):
        raise EngineError("the model made no sound")
    return _Speech(
        np.concatenate([chunk.pcm for _, chunk in sounds]),
        sounds[0][1].sample_rate,
        first_pcm_s=arrivals[0][0],
        first_sound_s=sounds[0][0],
        end_s=arrivals[-1][0],
    )


def _timing(speech: _Speech) -> Finding:
    audio_s = len(speech.pcm) / speech.sample_rate
    speed = audio_s / speech.end_s
    text = (
        f"first PCM after {speech.first_pcm_s * 1000:.0f} ms, first sound after "
        f"{speech.first_sound_s * 1000:.0f} ms; {audio_s:.2f} s of speech in {speech.end_s:.2f} s, "
        f"{speed:.1f} times real time"
    )
    if speech.end_s > audio_s + min(speech.first_sound_s, _MAX_WAIT_S):
        return Finding("Speech", f"{text}: too slow for a call", "problem")
    return Finding("Speech", text)


async def _words(speech: _Speech, voice: str, settings: Settings) -> Finding:
    if not _is_english(voice):
        return Finding("Words", f"not checked, as the voice {voice} is not English", "warning")
    pcm = resample(speech.pcm, speech.sample_rate, SAMPLE_RATE)
    try:
        async with _transcriber(settings) as transcriber:
            transcript = await transcriber.transcribe(pcm, "en")
    except (ModelError, TranscriptionError, UsageError) as error:
        return Finding("Words", f"not checked: {error}", "warning")
    # A transcriber may join or split words, as in "to day".
    if "".join(words(transcript)) == "".join(words(SENTENCE)):
        return Finding("Words", f'the transcriber heard "{transcript}"')
    rate = word_error_rate(SENTENCE, transcript)
    text = f'the transcriber heard "{transcript}" for "{SENTENCE}", a word error rate of {rate:.0%}'
    return Finding("Words", text, "problem")


def _is_english(voice: str) -> bool:
    """A voice is assumed to be English unless its name shows another language."""
    piper = _PIPER_LANGUAGE.match(voice)
    if piper:
        return piper[1] == "en"
    return all(voice not in names for code, names in ORPHEUS_VOICES.items() if code != "en")


@asynccontextmanager
async def _transcriber(settings: Settings) -> AsyncIterator[HttpTranscriber]:
    """The transcriber that the server would use. This downloads Whisper if it is missing."""
    async with AsyncExitStack() as stack:
        transcriber: HttpTranscriber | None = remote_transcriber(settings)
        if model := local_models(settings).get("transcriber"):
            worker = await stack.enter_async_context(running_model(model))
            transcriber = WorkerTranscriber(worker.socket_path)
        if not transcriber:
            raise UsageError("there is no transcriber with --stt-model none")
        stack.push_async_callback(transcriber.close)
        yield transcriber
