"""One Piper voice: text to chunks of audio, cut where words end."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tts_engine.hub import read_json, reading
from tts_engine.interface import Pcm, to_pcm
from tts_engine.piper.catalog import VoiceFiles
from tts_engine.piper.network import Sentence, load_network
from tts_engine.text import tidy

# isort: split
# After `network`, which turns ONNX Runtime's telemetry off before this imports it.
from piper import PiperConfig, PiperVoice

# Stock Piper scales each sentence to full peak, which a stream cannot. Voices peak near 0.5.
_GAIN = 1.4

# Audio, and how many characters of the text have been spoken at its end.
Part = tuple[Pcm, int]


class Voice:
    def __init__(self, files: VoiceFiles) -> None:
        with reading(files.config):
            config = PiperConfig.from_dict(read_json(files.config))
        with reading(files.model):
            self._network = load_network(files.model)
        self.sample_rate = config.sample_rate
        self._phonemizer = PiperVoice(session=None, config=config)
        self._scales = np.array(
            [config.noise_scale, config.length_scale, config.noise_w_scale], np.float32
        )

    def speak(self, text: str) -> Iterator[tuple[list[Part], bool]]:
        """Each chunk in parts, and whether it is the last.

        The text is read at once; the audio is made as it is asked for.
        """
        ids = self._phonemizer.phonemes_to_ids(self._phonemes(text))
        return self._by_words(text, self._network.speak(ids, self._scales))

    def _phonemes(self, text: str) -> list[str]:
        # Piper takes what stands in [[double brackets]] for phonemes. Text must stay text.
        sentences = self._phonemizer.phonemize(tidy(re.sub(r"\[(?=\[)", "", text)))
        return [phoneme for sentence in sentences for phoneme in (*sentence, " ")][:-1]

    def _by_words(self, text: str, sentence: Sentence) -> Iterator[tuple[list[Part], bool]]:
        word_chars, word_times = self._time_words(text, sentence)
        began = 0.0
        for audio, ended in sentence.chunks:
            first, last = np.searchsorted(word_times, [began, ended])
            cuts = ((word_times[first:last] - began) / (ended - began) * len(audio)).astype(int)
            spoken = [*word_chars[first + 1 : last + 1], word_chars[last]]
            yield list(zip(np.split(to_pcm(audio * _GAIN), cuts), spoken, strict=True)), ended == 1
            began = ended

    def _time_words(self, text: str, sentence: Sentence) -> tuple[list[int], NDArray[np.float32]]:
        """0 and the character at which each word ends; and when each ends, as a share of the time.

        espeak joins some words and expands others, so the sentence's phonemes do not divide into
        words. Each word is given a share of them by how many it has when read alone.
        """
        words = list(re.finditer(r"\S+", text))
        shares = np.cumsum([len(self._phonemes(word.group())) + 1 for word in words])
        ends = sentence.phoneme_ends
        last_ids = ((shares - 1) / shares[-1] * (len(ends) - 1)).astype(int)
        return [0, *(word.end() for word in words)], ends[last_ids]
