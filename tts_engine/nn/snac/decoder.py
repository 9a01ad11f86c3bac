"""Decodes many SNAC streams together, each exactly as if it were decoded whole."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from snac import SNAC
from torch import Tensor

from tts_engine.nn.graphs import BatchedStep, Download, columns
from tts_engine.nn.placement import Placement
from tts_engine.nn.snac.network import NOISE_SAMPLES, Network
from tts_engine.nn.snac.ops import Cursor

SAMPLE_RATE = 24000
FRAME_SAMPLES = 2048
FRAME_CODES = 7


@dataclass(eq=False, slots=True)
class CodeStream:
    slot: int
    noise_offset: int
    frames: int = 0
    # The frames that the network has had: those, and then the silence that flushes their end.
    fed_frames: int = 0
    side: int = 0
    given_samples: int = 0

    @property
    def owed_samples(self) -> int:
        return self.frames * FRAME_SAMPLES - self.given_samples


class Decoder(Protocol):
    def open(self, seed: int) -> CodeStream: ...

    def close(self, stream: CodeStream) -> None: ...

    def decode(
        self, streams: Sequence[CodeStream], codes: Sequence[Sequence[int] | None]
    ) -> list[NDArray[Any]]:
        """Feed each stream its next frame, or None once it has ended; get the samples now final."""


class StreamingDecoder:
    """The decoder looks 4,757 samples ahead, so audio begins with the third frame, and the last
    of it takes three more steps. Audio is 16-bit PCM, or float32 with `exact`."""

    def __init__(
        self, model: SNAC, slots: int, batch_size: int, placement: Placement, *, exact: bool = False
    ) -> None:
        device, idle_slot = placement.device, slots
        self.network = Network(model, slots + 1, placement.codec_ops, device, placement.codec_dtype)
        self._exact = exact
        self._free_slots = list(range(slots))
        idle = np.array([idle_slot, 0, 0, 0, 0, *[0] * FRAME_CODES])
        # On a stream of its own, a frame's audio need not wait for the LLM's next step to end.
        self._cuda_stream = None
        if device.type == "cuda":
            torch.cuda.synchronize()
            self._cuda_stream = torch.cuda.Stream(priority=-1)
        with self._on_own_stream():
            self._batched = BatchedStep(self._step, idle, batch_size, device, placement.capture())

    def open(self, seed: int) -> CodeStream:
        offset = int(np.random.default_rng(seed).integers(NOISE_SAMPLES))
        return CodeStream(self._free_slots.pop(), offset)

    def close(self, stream: CodeStream) -> None:
        self._free_slots.append(stream.slot)

    def decode(
        self, streams: Sequence[CodeStream], codes: Sequence[Sequence[int] | None]
    ) -> list[NDArray[Any]]:
        """Without graphs, all the streams may be fed the same number of frames instead of one."""
        if not streams:
            return []
        width = len(next(filter(None, codes), ())) or FRAME_CODES
        count, nothing = width // FRAME_CODES, [0] * width
        numbers: list[int] = []
        for s, each in zip(streams, codes, strict=True):
            end = s.frames + count if each else s.frames
            numbers += (s.slot, s.side, s.fed_frames, end, s.noise_offset, *(each or nothing))
        rows = np.array(numbers).reshape(len(streams), -1)
        with self._on_own_stream():
            audio = Download(self._batched(rows)).wait()

        # Only now do the streams change, so that a step that ran out of memory left no trace.
        firsts = rows[:, 2] * FRAME_SAMPLES - self.network.delay
        starts, stops = np.maximum(0, [-firsts, rows[:, 3] * FRAME_SAMPLES - firsts]).tolist()
        kept = [audio[row, starts[row] : stops[row]] for row in range(len(streams))]
        for stream, end, samples in zip(streams, rows[:, 3].tolist(), kept, strict=True):
            stream.frames = end
            stream.fed_frames += count
            stream.side ^= 1
            stream.given_samples += len(samples)
        return kept

    def _on_own_stream(self) -> AbstractContextManager[None]:
        return torch.cuda.stream(self._cuda_stream) if self._cuda_stream else nullcontext()

    def _step(self, rows: Tensor) -> Tensor:
        *cursor, noise_offsets = columns(rows[:, :5])
        codes = rows[:, 5:].unflatten(1, (-1, FRAME_CODES))
        audio = self.network(codes, Cursor(*cursor), noise_offsets)
        return audio if self._exact else audio.mul(32767).round_().short()
