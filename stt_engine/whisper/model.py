"""The rules by which Whisper is decoded. It blocks, so a server runs it in a worker."""

import re
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from faster_whisper.feature_extractor import FeatureExtractor

from sayline_core.audio.pcm import Pcm, Samples
from sayline_core.errors import ModelError
from sayline_core.fallbacks import Fallbacks
from stt_engine.client import base_language
from stt_engine.clips import ClipOptions
from stt_engine.interface import (
    SAMPLE_RATE,
    Hints,
    Transcription,
    TranscriptionError,
    describes_noise,
)
from stt_engine.nn.checkpoint import find_model
from stt_engine.nn.interface import FRAMES_PER_S, Cancellation, Encoding
from stt_engine.nn.loader import load_network
from stt_engine.silence import is_silent
from stt_engine.whisper.digit_groups import with_groups_checked
from stt_engine.whisper.language import choose_language
from stt_engine.whisper.prompts import Prompter, glossary, is_respelling
from stt_engine.whisper.repeats import RUN, recounted, text_of
from stt_engine.windows import WINDOW_S, windows

# Whisper takes speech at the very start for the end of a sentence that it has written already, and
# may skip seconds of it. So it is given this much silence first.
_LEAD_IN_SAMPLES = SAMPLE_RATE // 5
# Twice what a fast speaker needs. Some scripts take a token for each byte.
_ENGLISH_TOKENS_PER_S = 10
_OTHER_TOKENS_PER_S = 40
_MAX_TOKENS = 224
# Whisper finds words in any short noise, but seldom believes them. Its own decoder gives up at -1,
# which some lone words fall just short of.
_DOUBTFUL_S, _MIN_LOG_PROBABILITY = 3.0, -1.5
# Left to itself it writes "[coughs]" for a cough. Its usual settings forbid brackets, and then it
# makes up words. So for a call's sound of up to this length, it is first left to itself.
_DESCRIBED_S = 5.0


@dataclass(frozen=True)
class _Clip:
    encoding: Encoding
    spectrogram: Samples
    seconds: float
    language: str


class Whisper:
    """Raises `ModelError` if the model cannot be loaded. Threads may use it side by side."""

    def __init__(self, model_name: str, fallbacks: Fallbacks | None = None) -> None:
        checkpoint = find_model(model_name)
        self.network = network = load_network(checkpoint, fallbacks or Fallbacks())
        self._vocabulary = network.vocabulary
        self._prompter = Prompter(checkpoint.tokenizer)
        self._takes_prompts = checkpoint.tokenizer is not None
        self._extractor = FeatureExtractor(network.bands)
        self.setup = network.setup
        self.can_speculate = network.can_speculate

    def require(self, language: str) -> None:
        """Raises `ModelError` unless the model knows the language."""
        try:
            self._known(language)
        except TranscriptionError as error:
            raise ModelError(f"{error}. Change --stt-language or --stt-model.") from None

    def transcribe(self, pcm: Pcm, language: str | None = None) -> str:
        """The words in mono audio at `SAMPLE_RATE`. With no language, it is detected."""
        options = ClipOptions(Hints(language))
        return "".join(
            self.read(part, options, Cancellation()).text for part in windows(pcm)
        ).strip()

    def read(self, window: Pcm, options: ClipOptions, cancellation: Cancellation) -> Transcription:
        """Transcribes at most `WINDOW_S` of audio. Raises `Cancelled` soon after it is told to."""
        hints, seconds = options.hints, len(window) / SAMPLE_RATE
        language, is_established = self._known(hints.language or ""), False
        if is_silent(window):
            return Transcription("")
        lead_in = min(_LEAD_IN_SAMPLES, WINDOW_S * SAMPLE_RATE - len(window))
        audio = np.pad(window, (lead_in, 0)) / np.float32(32768)
        spectrogram = np.asarray(self._extractor(audio, padding=SAMPLE_RATE // 20))
        encoding = self.network.encode(spectrogram, cancellation)
        if not language and self._vocabulary.is_multilingual:
            probabilities = encoding.languages()
            language, is_established = choose_language(probabilities, seconds, hints.usual_language)
        clip = _Clip(encoding, spectrogram, seconds, language or "en")
        if options.kind == "file":
            heard = self._decode(clip, hints.prompt)
        else:
            heard = self._read_turn(clip, options.draft)
        if describes_noise(heard.text):
            return heard
        if seconds < _DOUBTFUL_S and (heard.mean_log_probability or 0) < _MIN_LOG_PROBABILITY:
            return Transcription("")
        if options.kind != "file" and (hints.vocabulary or hints.prompt) and self._takes_prompts:
            heard = self._guided(clip, heard, hints)
        if options.kind == "turn":
            read_group = partial(self._read_group, clip.language, cancellation)
            text = with_groups_checked(heard.text, spectrogram, clip.language, read_group)
            heard = replace(heard, text=text)
        return replace(heard, establishes_language=is_established)

    def close(self) -> None:
        """There is nothing that would outlast the process."""

    def _read_turn(self, clip: _Clip, draft: Sequence[int]) -> Transcription:
        if clip.seconds > _DESCRIBED_S:
            return self._decode(clip, draft=draft)
        heard = self._decode(clip, draft=draft, describes=True)
        # It also puts a chant in brackets, as in "(five, five, five)".
        is_noise = describes_noise(heard.text) and not RUN.search(heard.text)
        if is_noise or {*heard.tokens}.isdisjoint(self._vocabulary.symbols):
            return heard
        return self._decode(clip, draft=heard.tokens)

    def _read_group(
        self, language: str, cancellation: Cancellation, spectrogram: Samples, prompt: str
    ) -> str:
        encoding = self.network.encode(spectrogram, cancellation)
        clip = _Clip(encoding, spectrogram, spectrogram.shape[1] / FRAMES_PER_S, language)
        return self._decode(clip, prompt if self._takes_prompts else "").text

    def _guided(self, clip: _Clip, plain: Transcription, hints: Hints) -> Transcription:
        """The prompt comes second, since with one Whisper would hear its terms in any noise."""
        prompt = f"{hints.prompt} {glossary(hints.vocabulary, plain.text)}"
        guided = self._decode(clip, prompt, plain.tokens)
        return guided if is_respelling(plain.text, guided.text) else plain

    def _decode(
        self, clip: _Clip, before: str = "", draft: Sequence[int] = (), *, describes: bool = False
    ) -> Transcription:
        vocabulary = self._vocabulary
        task = vocabulary.task(clip.language)
        prompt = [*self._prompter.ids(before), *task, vocabulary.no_timestamps]
        rate = _ENGLISH_TOKENS_PER_S if clip.language == "en" else _OTHER_TOKENS_PER_S
        most = min(_MAX_TOKENS, round(rate * (clip.seconds + 0.5)))
        suppressed = vocabulary.controls + ([] if describes else vocabulary.symbols)
        written = clip.encoding.generate(prompt, most, suppressed, draft)
        tokens = [vocabulary.tokens[id] for id in written.ids]
        sound_of = partial(self._sound_of, clip, tokens)
        return Transcription(
            recounted(tokens, sound_of, looped=len(tokens) >= most),
            clip.language,
            written.ids,
            written.mean_log_probability,
            written.no_speech_probability,
        )

    def _sound_of(
        self, clip: _Clip, tokens: list[str], start: int | None, end: int | None
    ) -> Samples | None:
        """The spectrogram between two places in the tokens' text, by where the decoder attends."""
        sound = clip.spectrogram
        if start is None and end is None:
            return sound
        ids: list[int] = []
        ends: list[int] = []
        for at, token in enumerate(tokens):
            # A number is spelled out, since a run may begin inside a token such as "420".
            digits = re.fullmatch("Ġ?([0-9]+)", token)
            pieces = [f"Ġ{digit}" for digit in digits[1]] if digits else [token]
            ids += [self._vocabulary.ids[piece] for piece in pieces]
            length = len(text_of(tokens[: at + 1]))
            ends += range(length - len(pieces) + 1, length + 1)
        frames = clip.encoding.align(self._vocabulary.task(clip.language), ids[:_MAX_TOKENS])
        if frames is None:
            return None

        def frame(place: int) -> int:
            return [*frames[bisect(ends, place) :], int(sound.shape[1])][0]

        span = sound[:, start and frame(start) : end and frame(end)]
        return span if span.size else None

    def _known(self, language: str) -> str:
        code, known = base_language(language), self._vocabulary.languages
        if code and code not in known:
            choices = ", ".join(sorted(known))
            raise TranscriptionError(f"Whisper has no language {code[:16]!r}; it has {choices}")
        return code
