"""One Piper voice: text to chunks of audio, cut where words end."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from sayline_core.audio.pcm import Pcm, to_pcm
from sayline_core.hub import read_json, reading
from tts_engine.models.piper.alignment import word_ends
from tts_engine.models.piper.catalog import VoiceFiles
from tts_engine.models.piper.network import FIRST_CHUNKS, Stretch, SynthesisOptions, load_network
from tts_engine.text import tidy

# isort: split
# After `network`, which turns ONNX Runtime's telemetry off before this imports it.
from piper import PiperConfig, PiperVoice

# Stock Piper scales each sentence to full peak, which a stream cannot. Voices peak near 0.5.
_GAIN = 1.4
# A little more than the longest piece of English. espeak spells out emoji and foreign letters, to
# ten times their length, and encoding all that at once would hold up every other call for seconds.
_MAX_PHONEMES = 360

# Audio, and how many characters of the text have been spoken at its end.
Part = tuple[Pcm, int]


class Voice:
    def __init__(self, files: VoiceFiles) -> None:
        with reading(files.config):
            config = PiperConfig.from_dict(fields := read_json(files.config))
            # espeak has names of its own, such as "cmn" and "en-gb-x-rp". Old voices have no other.
            self.language: str = fields.get("language", {}).get("code") or config.espeak_voice
        with reading(files.model):
            self._network = load_network(files.model)
        self.sample_rate = config.sample_rate
        self._phonemizer = PiperVoice(session=None, config=config)
        self._scales = np.array(
            [config.noise_scale, config.length_scale, config.noise_w_scale], np.float32
        )

    def speak(
        self, text: str, seed: int | None = None, first_chunks: tuple[int, ...] = FIRST_CHUNKS
    ) -> Iterator[tuple[list[Part], bool]]:
        """Each chunk in parts, and whether it is the last.

        The text is read at once; the audio is made as it is asked for.
        """
        phonemes = self._phonemes(text)
        runs = list(_in_runs(phonemes))
        ids = [self._phonemizer.phonemes_to_ids(run) for run in runs]
        stretches = self._speak_runs(
            ids, SynthesisOptions(self._scales, np.random.default_rng(seed), first_chunks)
        )
        words = list(re.finditer(r"\S+", text))
        ends = word_ends([self._phonemes(word.group()) for word in words], phonemes)
        return _by_words(stretches, [0, *(word.end() for word in words)], _id_at(runs, ids)[ends])

    def _speak_runs(self, runs: list[list[int]], options: SynthesisOptions) -> Iterator[Stretch]:
        passed = np.zeros(0, np.int64)
        for ids in runs:
            for stretch in self._network.speak(ids, options):
                id_ends = np.concatenate([passed, stretch.id_ends])
                yield Stretch(stretch.audio, id_ends, stretch.last and ids is runs[-1])
            passed = np.full(len(passed) + len(ids), -1)

    def _phonemes(self, text: str) -> list[str]:
        # Piper takes what stands in [[double brackets]] for phonemes. Text must stay text.
        sentences = self._phonemizer.phonemize(tidy(re.sub(r"\[(?=\[)", "", text)))
        return [phoneme for sentence in sentences for phoneme in (*sentence, " ")][:-1]


def _in_runs(phonemes: list[str]) -> Iterator[list[str]]:
    while len(phonemes) > _MAX_PHONEMES:
        spaces = (at for at in range(_MAX_PHONEMES, 0, -1) if phonemes[at - 1] == " ")
        cut = next(spaces, _MAX_PHONEMES)
        yield phonemes[:cut]
        phonemes = phonemes[cut:]
    yield phonemes


def _id_at(runs: list[list[str]], ids: list[list[int]]) -> NDArray[np.int64]:
    """For each count of phonemes, from 0, the place of the last id that belongs to them."""
    places, passed = [np.zeros(1)], 0
    for run, run_ids in zip(runs, ids, strict=True):
        # Two ids open a run and one closes it. A phoneme has two, unless the voice lacks it.
        places.append(passed + np.linspace(1, len(run_ids) - 2, len(run) + 1)[1:])
        passed += len(run_ids)
    return np.concatenate(places).round().astype(np.int64)


def _by_words(
    stretches: Iterator[Stretch], word_chars: list[int], last_ids: NDArray[np.int64]
) -> Iterator[tuple[list[Part], bool]]:
    """`word_chars` is 0, and then the character at which each word ends."""
    for stretch in stretches:
        cuts = stretch.id_ends[last_ids[last_ids < len(stretch.id_ends)]]
        first, last = np.searchsorted(cuts, [0, len(stretch.audio)])
        parts = np.split(to_pcm(stretch.audio * _GAIN), cuts[first:last])
        spoken = [*word_chars[first + 1 : last + 1], word_chars[last]]
        yield list(zip(parts, spoken, strict=True)), stretch.last
