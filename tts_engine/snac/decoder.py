"""Decodes many SNAC streams together, each exactly as if it were decoded whole."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from snac import SNAC
from torch import Tensor

from tts_engine.graphs import BatchedStep, Capture, batch_sizes
from tts_engine.interface import Samples
from tts_engine.snac.layers import Builder, Cursor, Tap

SAMPLE_RATE = 24000
FRAME_SAMPLES = 2048
FRAME_CODES = 7
# A frame has four latent steps. For each codebook, the slot that holds its code at each step.
_SLOTS = ((0, 0, 0, 0), (1, 1, 4, 4), (2, 3, 5, 6))
# Noise is read from one long table, at a place given by the seed and the sample's position. So
# chunking and batching cannot change it, and a graph needs no random state. It repeats after 43 s.
_NOISE_SAMPLES = 1 << 20
_UNENDED = 1 << 40


@dataclass(eq=False)
class CodeStream:
    seat: int
    noise_offset: int
    frames: int = 0


class StreamingDecoder:
    """The decoder looks `delay` samples ahead: audio begins with the third frame, and `finish`
    gives the rest."""

    def __init__(self, model: SNAC, seats: int, capture: Capture | None = None) -> None:
        quantizers = model.quantizer.quantizers
        device = quantizers[0].codebook.weight.device
        # Each code's share of the latent, ready to be looked up: [codebook][code, channels].
        self._latents = [
            q.out_proj(q.codebook.weight.T[None])[0].T.contiguous().detach() for q in quantizers
        ]
        self._slots = torch.tensor(_SLOTS, device=device)
        table = np.random.default_rng(0).standard_normal(_NOISE_SAMPLES, np.float32)
        self._noise = torch.from_numpy(table).to(device)

        builder = Builder(
            seats + 1,  # one is scratch, for the rows that pad a batch
            len(_SLOTS[0]),
            lambda tap, cursor, at: self.noise(tap, cursor.noise_offset, at),
        )
        self._layers = builder.build(model.decoder.model)
        self.delay = builder.tap.delay
        self._tail_frames = math.ceil(self.delay / FRAME_SAMPLES)
        self._free_seats = list(range(seats))

        def batched(frames: int, most: int) -> BatchedStep:
            idle = [seats, 0, 0, 0] + [0] * FRAME_CODES * frames
            return BatchedStep(self._step, idle, batch_sizes(most), device, capture)

        # Graphs for one frame, and for a tail, of which there are few in any one step.
        self._steps = {
            1: batched(1, seats),
            self._tail_frames: batched(self._tail_frames, min(seats, 8)),
        }
        self._any_length = BatchedStep(self._step, (), [seats], device, None)

    def open(self, seed: int) -> CodeStream:
        offset = int(np.random.default_rng(seed).integers(_NOISE_SAMPLES))
        return CodeStream(self._free_seats.pop(), offset)

    def close(self, stream: CodeStream) -> None:
        self._free_seats.append(stream.seat)

    def decode(self, streams: Sequence[CodeStream], frames: ArrayLike) -> list[Samples]:
        """Feed each stream its next codes ([streams, 7 * n]); get the samples now final."""
        if not streams:
            return []
        codes = np.asarray(frames)
        audio = self._run(streams, [_UNENDED] * len(streams), codes)
        for stream in streams:
            stream.frames += codes.shape[1] // FRAME_CODES
        return audio

    def finish(self, streams: Sequence[CodeStream]) -> list[Samples]:
        """The samples that each stream still owes, now that it has no more frames."""
        if not streams:
            return []
        nothing = np.zeros((len(streams), FRAME_CODES * self._tail_frames), np.int64)
        return self._run(streams, [stream.frames for stream in streams], nothing)

    def noise(self, tap: Tap, offset: Tensor | int, positions: Tensor) -> Tensor:
        # Each layer reads its own part of the table; they differ in rate, so that tells them apart.
        return self._noise[(positions + offset + tap.rate * 389) % _NOISE_SAMPLES]

    def _run(
        self, streams: Sequence[CodeStream], ends: list[int], codes: NDArray[np.int64]
    ) -> list[Samples]:
        step = self._steps.get(codes.shape[1] // FRAME_CODES, self._any_length)
        pairs = list(zip(streams, ends, strict=True))
        cursors = [(stream.seat, stream.frames, end, stream.noise_offset) for stream, end in pairs]
        audio = step(np.hstack([np.array(cursors, np.int64), codes])).numpy()
        kept = []
        for samples, (stream, end) in zip(audio, pairs, strict=True):
            first = stream.frames * FRAME_SAMPLES - self.delay
            kept.append(samples[max(0, -first) : end * FRAME_SAMPLES - first])
        return kept

    def _step(self, rows: Tensor) -> Tensor:
        cursor = Cursor(rows[:, 0], rows[:, 1:2], rows[:, 2:3], rows[:, 3:4])
        codes = rows[:, 4:].unflatten(1, (-1, FRAME_CODES))  # [rows, frames, slots]
        coarse, middle, fine = (
            latents[codes[:, :, slots].flatten(1)]  # [rows, time, channels]
            for latents, slots in zip(self._latents, self._slots, strict=True)
        )
        return self._layers((coarse + middle + fine).transpose(1, 2), cursor)[:, 0]
