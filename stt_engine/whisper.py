"""Whisper on CTranslate2. It blocks, so a server runs it in a worker."""

import ctypes
import logging
import re
import sys
from bisect import bisect
from functools import partial
from pathlib import Path

import ctranslate2
import numpy as np
from faster_whisper.feature_extractor import FeatureExtractor

from sayline_core.audio.pcm import Pcm, Samples
from sayline_core.errors import ModelError
from sayline_core.fallbacks import Fallbacks
from sayline_core.hub import first_line, read_json, reading
from stt_engine.checkpoint import find_model, read_vocabulary
from stt_engine.client import base_language
from stt_engine.interface import SAMPLE_RATE, Transcription, TranscriptionError, describes_noise
from stt_engine.prompts import Prompter
from stt_engine.repeats import RUN, recounted, text_of
from stt_engine.silence import is_silent
from stt_engine.windows import WINDOW_S, windows

logger = logging.getLogger(__name__)

_CUBLAS = "nvidia/cublas/lib/libcublas.so.12"
_ON_GPU = "cuda"
_FRAMES_PER_S = 100
# Whisper learned on audio that was padded to 30 s, and the padding is what tells it to stop.
# Half of that costs half as much and is as accurate. For a word or two, `base` can do with a
# third, where `tiny` cannot. With less still it mishears, and repeats itself.
_WINDOWS_S = (15,)
_BASE_WINDOWS_S = (10, 15)
_BASE_WIDTH = 512
_MIN_PADDING_S = 8
# Twice what a fast speaker needs. Some scripts take a token for each byte.
_ENGLISH_TOKENS_PER_S = 10
_OTHER_TOKENS_PER_S = 40
_MAX_TOKENS = 224
# A word or two says little of its language: Whisper has taken "yeah" for Korean. Where it is in
# doubt about so short a clip, English is the better guess.
_DOUBTFUL_S = 3.0
_SURE_OF_LANGUAGE = 0.5
# Whisper finds words in any noise, but seldom believes them. Its own decoder gives up at -1, which
# some lone words fall just short of.
_MIN_LOG_PROBABILITY = -1.5
# Left to itself it writes "[coughs]" for a cough. Its usual settings forbid brackets, and then it
# makes up words. So for a call's sound of up to this length, it is first left to itself.
_DESCRIBED_S = 5.0
_SAID_TWICE = re.compile(r"\W*(\w.*?)(\W+\1)+\W*", re.IGNORECASE)


class Whisper:
    """Raises `ModelError` if the model cannot be loaded."""

    def __init__(self, model_name: str, fallbacks: Fallbacks | None = None) -> None:
        checkpoint = find_model(model_name)
        folder = checkpoint.converted()
        self._prompter = Prompter(checkpoint.tokenizer)
        self._ids = {token: id for id, token in enumerate(read_vocabulary(folder))}
        config = read_json(folder / "config.json")
        self._can_align = bool(config.get("alignment_heads"))
        forbidden = config.get("suppress_ids") or ()
        # The model suppresses control tokens, and symbols such as brackets and quotes.
        self._control_ids = [id for id in forbidden if id > self._ids["<|endoftext|>"]]
        self._symbol_ids = {*forbidden} - {*self._control_ids}
        marks = (re.fullmatch(r"<\|([a-z]{2,3})\|>", token) for token in self._ids)
        self._languages = {mark[1] for mark in marks if mark}
        fallbacks = fallbacks or Fallbacks()
        if _ON_GPU in fallbacks.failed or not self._load_on_gpu(folder, fallbacks):
            with reading(folder):
                self._load(folder, "cpu", "int8")
        # Where it runs, for people to read.
        self.setup = (
            f"the {'GPU' if self.device == 'cuda' else 'CPU'} in {self._model.compute_type}"
        )
        if failure := fallbacks.failed.get(_ON_GPU):
            self.setup += f", as the GPU failed ({failure})"
            logger.warning("Whisper runs on %s", self.setup)
        if not self._model.is_multilingual:
            self._languages = {"en"}

    def require(self, language: str) -> None:
        """Raises `ModelError` unless the model knows the language."""
        try:
            self._known(language)
        except TranscriptionError as error:
            raise ModelError(f"{error}. Change --stt-language or --stt-model.") from None

    def transcribe(self, pcm: Pcm, language: str | None = None) -> str:
        """The words in mono audio at `SAMPLE_RATE`. With no language, it is detected."""
        return "".join(self.read(window, language, None).text for window in windows(pcm)).strip()

    def read(self, window: Pcm, language: str | None, prompt: str | None) -> Transcription:
        """Transcribes at most `WINDOW_S` of audio.

        With a prompt, even an empty one, it also works out the chance that nobody spoke.
        """
        language = language and self._known(language)
        if is_silent(window):
            return Transcription("")
        seconds = len(window) / SAMPLE_RATE
        fitting = [length for length in self._windows_s if seconds + _MIN_PADDING_S <= length]
        heard = self._read(window, [*fitting, WINDOW_S][0], language, prompt)
        if len(fitting) > 1 and _SAID_TWICE.fullmatch(heard.text):  # as "9 9", for a lone "nine"
            heard = self._read(window, fitting[1], language, prompt)
        return heard

    def close(self) -> None:
        """There is nothing that would outlast the process."""

    def _read(
        self, window: Pcm, window_s: int, language: str | None, before: str | None
    ) -> Transcription:
        encoded, seconds = self._encode(window, window_s), len(window) / SAMPLE_RATE
        language = language or self._detect_language(encoded, seconds)
        describes = before is None and seconds <= _DESCRIBED_S
        heard = self._decode(encoded, window, language, before, describes=describes)
        # It also puts a chant in brackets, as in "(five, five, five)".
        if describes and describes_noise(heard.text) and not RUN.search(heard.text):
            return heard
        if describes and not self._symbol_ids.isdisjoint(heard.tokens):
            heard = self._decode(encoded, window, language, before, describes=False)
        is_doubted = (heard.mean_log_probability or 0) < _MIN_LOG_PROBABILITY
        return Transcription("") if seconds < _DOUBTFUL_S and is_doubted else heard

    def _decode(
        self,
        encoded: ctranslate2.StorageView,
        window: Pcm,
        language: str,
        before: str | None,
        *,
        describes: bool,
    ) -> Transcription:
        task = [f"<|{language}|>", "<|transcribe|>"] if self._model.is_multilingual else []
        start = ["<|startoftranscript|>", *task]
        prompt = [*self._prompter.tokens(before), *start, "<|notimestamps|>"]
        rate = _ENGLISH_TOKENS_PER_S if language == "en" else _OTHER_TOKENS_PER_S
        most = min(_MAX_TOKENS, round(rate * (len(window) / SAMPLE_RATE + 0.5)))
        # CTranslate2 keeps half of the length for a prompt, and counts ours against the rest.
        length = most + max(most, len(prompt))
        [result] = self._model.generate(
            encoded,
            [prompt],
            beam_size=1,
            max_length=length,
            return_scores=True,
            return_no_speech_prob=before is not None,
            suppress_tokens=self._control_ids if describes else [-1],  # -1 is the model's own list
        )
        [tokens], [score] = result.sequences, result.scores
        # The score includes the closing token, but is divided by the length without it.
        mean = score * len(tokens) / (len(tokens) + 1)
        sound_of = partial(self._sound_of, encoded, window, start, tokens)
        text = recounted(tokens, sound_of, looped=len(tokens) >= most)
        ids = [self._ids[token] for token in tokens]
        return Transcription(
            text, language, ids, mean, None if before is None else result.no_speech_prob
        )

    def _sound_of(
        self,
        encoded: ctranslate2.StorageView,
        window: Pcm,
        prompt: list[str],
        tokens: list[str],
        start: int | None,
        end: int | None,
    ) -> Samples | None:
        """The spectrogram between two places in the tokens' text, by where the decoder attends."""
        sound = self._spectrogram(window)
        if start is None and end is None:
            return sound
        if not self._can_align:
            return None
        ids: list[int] = []
        ends: list[int] = []
        for at, token in enumerate(tokens):
            # A number is spelled out, since a run may begin inside a token such as "420".
            digits = re.fullmatch("Ġ?([0-9]+)", token)
            pieces = [f"Ġ{digit}" for digit in digits[1]] if digits else [token]
            ids += [self._ids[piece] for piece in pieces]
            length = len(text_of(tokens[: at + 1]))
            ends += range(length - len(pieces) + 1, length + 1)
        del ids[_MAX_TOKENS:]
        prompt_ids = [self._ids[token] for token in prompt]
        [result] = self._model.align(encoded, prompt_ids, [ids], sound.shape[1])

        def frame(place: int) -> int:
            steps = (step for at, step in result.alignments if at >= bisect(ends, place))
            return 2 * int(next(steps, sound.shape[1]))  # the encoder halves the frames

        span = sound[:, start and frame(start) : end and frame(end)]
        return span if span.size else None

    def _load_on_gpu(self, folder: Path, fallbacks: Fallbacks) -> bool:
        """A supervised worker exits if the GPU fails, which gives the card's memory back."""
        if not ctranslate2.get_cuda_device_count():
            return False
        try:
            with fallbacks.trying(_ON_GPU):
                _preload_cublas()
                self._load(folder, "cuda", "auto")
        except (RuntimeError, ValueError, OSError) as error:  # no room, or no cuBLAS
            advice = "; install Sayline with its extra [cuda]" * ("libcublas" in str(error))
            fallbacks.give_up(_ON_GPU, first_line(error) + advice)
            return False
        return True

    def _load(self, folder: Path, device: str, compute_type: str) -> None:
        self._model = ctranslate2.models.Whisper(
            str(folder), device, compute_type=compute_type, intra_threads=1
        )
        self._extractor = FeatureExtractor(self._model.n_mels)
        self.device = device
        # The first run is slow, and is when CUDA's libraries are looked for. The decoder has
        # kernels and shapes of its own, which may fail where the encoder's do not.
        silence = np.zeros(1, np.int16)
        encoded = self._encode(silence, 1)
        self._windows_s = _BASE_WINDOWS_S if encoded.shape[-1] == _BASE_WIDTH else _WINDOWS_S
        self._decode(encoded, silence, self._detect_language(encoded, 0), None, describes=False)

    def _known(self, language: str) -> str:
        code = base_language(language)
        if code and code not in self._languages:
            known = ", ".join(sorted(self._languages))
            raise TranscriptionError(f"Whisper has no language {code[:16]!r}; it has {known}")
        return code

    def _spectrogram(self, pcm: Pcm) -> Samples:
        return np.asarray(self._extractor(pcm / np.float32(32768), padding=SAMPLE_RATE // 20))

    def _encode(self, pcm: Pcm, window_s: int) -> ctranslate2.StorageView:
        """The padding's spectrum is not worked out, as it is the floor: 80 dB below the peak."""
        frames = window_s * _FRAMES_PER_S
        sound = self._spectrogram(pcm)[:, :frames]
        features = np.full((1, len(sound), frames), max(sound.max() - 2, -1.5), np.float32)
        features[0, :, : sound.shape[1]] = sound
        return self._model.encode(ctranslate2.StorageView.from_array(features))

    def _detect_language(self, encoded: ctranslate2.StorageView, seconds: float) -> str:
        if not self._model.is_multilingual:
            return "en"
        [[(mark, probability), *_]] = self._model.detect_language(encoded)
        doubtful = seconds < _DOUBTFUL_S and probability < _SURE_OF_LANGUAGE
        return "en" if doubtful else str(mark.strip("<|>"))


def _preload_cublas() -> None:
    """CTranslate2 asks for cuBLAS by name, and pip puts it where the loader does not look."""
    for folder in sys.path:
        if (library := Path(folder, _CUBLAS)).is_file():
            ctypes.CDLL(str(library))
            return
