"""Whisper on CTranslate2. It blocks, so a server runs it in a worker."""

import logging
import re

import ctranslate2
import numpy as np
from faster_whisper.feature_extractor import FeatureExtractor
from tokenizers.decoders import ByteLevel

from stt_engine.checkpoint import find_model, read_vocabulary
from stt_engine.interface import SAMPLE_RATE
from stt_engine.windows import WINDOW_S, windows
from tts_engine.hub import reading
from tts_engine.interface import Pcm

logger = logging.getLogger(__name__)

_FRAMES_PER_S = 100
_SHORT_WINDOW_S = 15
_MAX_TOKENS = 224


class Whisper:
    """Raises `ModelError` if the model cannot be loaded."""

    def __init__(self, model_name: str) -> None:
        folder = find_model(model_name).converted()
        self.languages = {
            found[1]
            for token in read_vocabulary(folder)
            if (found := re.fullmatch(r"<\|([a-z]{2,3})\|>", token))
        }
        with reading(folder):
            self._model = ctranslate2.models.Whisper(
                str(folder), compute_type="int8", intra_threads=1
            )
        self._spectrogram = FeatureExtractor(self._model.n_mels)

    def transcribe(self, pcm: Pcm, language: str | None = None) -> str:
        """The words in mono audio at `SAMPLE_RATE`."""
        return "".join(self.hear(window, language) for window in windows(pcm)).strip()

    def hear(self, pcm: Pcm, language: str | None) -> str:
        if not pcm.any():
            return ""
        seconds = len(pcm) / SAMPLE_RATE
        encoded = self._encode(pcm, _SHORT_WINDOW_S if seconds < 10 else WINDOW_S)
        prompt = ["<|startoftranscript|>", "<|notimestamps|>"]
        if self._model.is_multilingual:
            token = f"<|{language}|>" if language else self._model.detect_language(encoded)[0][0][0]
            prompt[1:1] = [token, "<|transcribe|>"]
        tokens = min(_MAX_TOKENS, int(12 + 12 * seconds))
        [result] = self._model.generate(encoded, [prompt], beam_size=1, max_length=2 * tokens)
        return str(ByteLevel().decode(result.sequences[0]))

    def _encode(self, pcm: Pcm, window_s: int) -> ctranslate2.StorageView:
        frames = window_s * _FRAMES_PER_S
        heard = self._spectrogram(pcm / np.float32(32768), padding=800)[:, :frames]
        features = np.full((1, len(heard), frames), max(heard.max() - 2, -1.5), np.float32)
        features[0, :, : heard.shape[1]] = heard
        return self._model.encode(ctranslate2.StorageView.from_array(features))
