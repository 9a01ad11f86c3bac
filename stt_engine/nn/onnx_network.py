"""Whisper on a CPU, at a cost that follows the length of the audio.

Whisper learned on audio that was padded to 30 s, and without the padding it never stops writing.
But what the padding contributes hardly depends on the audio. So its keys and values are computed
once, and only a clip's own positions go through the encoder.
"""

import os
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sayline_core.audio.pcm import Samples
from sayline_core.models.sessions import open_session
from stt_engine.nn.alignment import token_starts
from stt_engine.nn.batching import Batcher, Decoding
from stt_engine.nn.decoder import Audio, Cache, Decoder, Feed, softmax
from stt_engine.nn.greedy import greedy
from stt_engine.nn.interface import FRAMES_PER_POSITION, Cancellation, Generation, padded
from stt_engine.nn.vocabulary import Vocabulary

# In positions, of 20 ms each. This much of the padding is encoded with the clip.
_MARGIN = 25
# The encoder attends to all the rest, and mishears more with less. The decoder, which reads it
# again for each token, does as well with this much.
_DECODER_PADDING = 500
_MAX_THREADS = 4
# The memory that a longer clip took is given back. A shorter one's is kept, which saves time.
_LONG = 500


class OnnxNetwork:
    can_speculate = True

    def __init__(self, folder: Path) -> None:
        self.vocabulary = Vocabulary(folder)
        self.setup = "the CPU in int8"
        self.margin = _MARGIN
        cores = len(os.sched_getaffinity(0))
        threads = min(cores, _MAX_THREADS)
        # [keys and values of each layer, 1, positions, width]
        self._encoder_padding = np.load(folder / "encoder_padding.npy", mmap_mode="r")
        self._decoder_padding = np.load(folder / "decoder_padding.npy", mmap_mode="r")
        self._encoder = open_session(folder / "encoder.onnx", threads)
        # Clips that shared the cores would all be late, where one after another only the last is.
        self._encoder_slots = threading.Semaphore(cores // threads)
        self.decoder = Decoder(folder, len(self._decoder_padding), threads)
        self.batcher = Batcher(self.decoder.step)
        inputs = self._encoder.get_inputs()
        self._input_names = [each.name for each in inputs]
        self.bands = inputs[0].shape[1]

    def encode(self, spectrogram: Samples, cancellation: Cancellation) -> "_Encoding":
        frames, window = spectrogram.shape[1], self._encoder_padding.shape[2]
        length = min(frames // FRAMES_PER_POSITION + self.margin, window)
        features = padded(spectrogram, FRAMES_PER_POSITION * length)
        inputs = features, *np.asarray(self._encoder_padding[:, :, length:])
        feeds = dict(zip(self._input_names, inputs, strict=True))
        if length > _LONG:
            cancellation.shrink_arena()
        try:
            with self._encoder_slots:
                clip = self._encoder.run(None, feeds, cancellation.run_options)
        finally:
            cancellation.check()  # in place of ONNX Runtime's own error
        padding = np.asarray(self._decoder_padding[..., length : length + _DECODER_PADDING, :])
        return _Encoding(self, Audio(clip, padding), frames, cancellation)


class _Encoding:
    def __init__(
        self,
        network: OnnxNetwork,
        audio: Audio,
        frames: int,
        cancellation: Cancellation,
    ) -> None:
        self._network = network
        self._vocabulary = network.vocabulary
        self._audio = audio
        self._frames = frames
        self._cancellation = cancellation

    def languages(self) -> dict[str, float]:
        ids = self._vocabulary.languages
        [logits] = self._feed(Feed(Cache(self._audio, 1), [self._vocabulary.start], [0]))
        return dict(zip(ids, softmax(logits[list(ids.values())]).tolist(), strict=True))

    def generate(
        self, prompt: list[int], most: int, suppressed: Sequence[int], draft: Sequence[int]
    ) -> Generation:
        self._cancellation.check()
        most = min(most, self._network.decoder.max_length - len(prompt))
        cache = Cache(self._audio, len(prompt) + most)
        written = self._network.batcher.run(
            greedy(cache, self._vocabulary, prompt, most, suppressed, draft, self._cancellation)
        )
        self._cancellation.check()
        return written

    def align(self, task: list[int], ids: list[int]) -> list[int]:
        fed = [*task, self._vocabulary.no_timestamps, *ids]
        cache = Cache(self._audio, len(fed))
        heads: list[Samples] = []
        cache.attention = heads
        self._feed(Feed(cache, fed, [0]))
        # Each row is for the token after its own.
        positions = self._frames // FRAMES_PER_POSITION
        starts = token_starts([head[len(task) :, :positions] for head in heads])
        return [FRAMES_PER_POSITION * start for start in starts[:-1]]

    def _feed(self, feed: Feed) -> Samples:
        def once() -> Decoding[Samples]:
            return (yield feed)

        self._cancellation.check()
        return self._network.batcher.run(once())
