"""The self-check's last part: one whole sentence, through the LLM and SNAC together.

A comparison of two paths cannot see what they share, such as a wrong prompt, RoPE or stop id.
"""

import logging
from dataclasses import replace

import numpy as np

from sayline_core.audio.pcm import Samples
from tts_engine.models.orpheus.checks.self_check import CheckFailed, decode
from tts_engine.models.orpheus.checks.trial import FRAME_S, Frames, fixed_request
from tts_engine.models.orpheus.family import Family
from tts_engine.models.orpheus.prompt import Encode, build_prompt
from tts_engine.nn.snac.decoder import FRAME_SAMPLES, StreamingDecoder
from tts_engine.runners.interface import NoFrame, TokenRequest, TokenRunner

logger = logging.getLogger(__name__)

# Each takes two or three seconds to say.
SENTENCES = {
    "en": "Hello, how can I help you today?",
    "de": "Guten Tag, wie kann ich Ihnen heute helfen?",
    "es": "Hola, ¿en qué puedo ayudarle hoy?",
    "fr": "Bonjour, comment puis-je vous aider ?",
    "hi": "नमस्ते, मैं आपकी क्या मदद कर सकती हूँ?",
    "it": "Buongiorno, come posso aiutarla oggi?",
    "ko": "안녕하세요, 오늘 무엇을 도와드릴까요?",
    "zh": "你好，今天有什么可以帮你的吗？",
}
_MIN_S = 0.8
MAX_FRAMES = round(8 / FRAME_S)
# A sound model runs on or says nothing now and then, but not with every one of these.
_SEEDS = range(3)
# The loudest frame of speech is above the first. Only noise averages more than the second.
_QUIETEST_DB, _LOUDEST_DB = -38, -6


def check_sentence(
    runner: TokenRunner, decoder: StreamingDecoder, encode: Encode, family: Family
) -> None:
    voice = family.voices.names[0]
    text = SENTENCES[family.language_of(voice)]
    prompt = build_prompt(encode, family, voice, text)
    for seed in _SEEDS:
        frames = speak(runner, free_request(family, prompt, MAX_FRAMES, seed))
        fault = _length_fault(len(frames)) or _level_fault(decode(decoder, [frames], seed)[0])
        if not fault:
            logger.info("The model said a whole sentence, in %.1f s", len(frames) * FRAME_S)
            return
    raise CheckFailed(f"it could not say {text!r} in {len(_SEEDS)} tries, and at the last {fault}")


def free_request(family: Family, prompt: list[int], max_frames: int, seed: int) -> TokenRequest:
    """One that may stop by itself."""
    return replace(fixed_request(family, prompt, max_frames, seed), min_frames=family.min_frames)


def speak(runner: TokenRunner, request: TokenRequest) -> Frames:
    """A request's frames, on an idle runner."""
    if not runner.add(request):
        raise RuntimeError("the cache has no room for one request")
    frames: Frames = []
    while len(frames) < request.max_frames:
        (frame,) = runner.step([request])
        if isinstance(frame, list):
            frames.append(frame)
        elif frame is not NoFrame.NOT_YET:
            break
    runner.abort(request)
    return frames


def _length_fault(frames: int) -> str | None:
    if frames >= MAX_FRAMES:
        return f"it had not stopped after {frames * FRAME_S:.0f} s"
    return f"it stopped after {frames * FRAME_S:.1f} s" if frames * FRAME_S < _MIN_S else None


def _level_fault(pcm: Samples) -> str | None:
    powers = np.square(pcm / 32768).reshape(-1, FRAME_SAMPLES).mean(1)
    loudest_db, mean_db = 10 * np.log10(np.maximum([powers.max(), powers.mean()], 1e-10))
    if loudest_db < _QUIETEST_DB:
        return f"it was silent, at {loudest_db:.0f} dBFS"
    return f"it was too loud for speech, at {mean_db:.0f} dBFS" if mean_db > _LOUDEST_DB else None
