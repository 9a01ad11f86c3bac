"""Runs a converted Llama on ONNX Runtime, and reads no token again that it can remember."""

import math
import mmap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from chat_engine.local.checkpoint import EMBEDDINGS, GRAPH
from chat_engine.local.prefix_cache import PrefixCache
from chat_engine.local.shape import Shape
from sayline_core.models.sessions import open_session

Logits = NDArray[np.float32]

# This holds 2,400 tokens of SmolLM2-360M, or about six conversations.
CACHE_BYTES = 192 * 2**20


class Transformer:
    """Any sequence may follow any other. A change of sequence costs a copy from the cache."""

    def __init__(self, folder: Path, shape: Shape, threads: int) -> None:
        self._session = open_session(folder / GRAPH, threads)
        self._embeddings = np.load(folder / EMBEDDINGS, mmap_mode="r")
        _, heads, context, size = shape.cache
        # The latest sequence, and its keys and values, which the graph extends in place.
        self._tokens: list[int] = []
        self._current = _lazy_zeros(2 * shape.layers, heads, context, size)
        self._binding = self._session.io_binding()
        for index, part in enumerate(self._current):
            place = "cpu", 0, np.float32, shape.cache, part.ctypes.data
            self._binding.bind_input(f"past{index}", *place)
            self._binding.bind_output(f"present{index}", *place)
        self._logits = np.empty(len(self._embeddings), np.float32)
        row = (1, 1, len(self._logits))
        self._binding.bind_output("logits", "cpu", 0, np.float32, row, self._logits.ctypes.data)
        slots = CACHE_BYTES // self._current[:, :, 0].nbytes
        self._prefixes = PrefixCache(slots)
        self._kept = _lazy_zeros(slots, 2 * shape.layers, heads, size)

    def has_read(self, tokens: Sequence[int]) -> bool:
        return max(self._shared(tokens), len(self._prefixes.find(tokens))) == len(tokens)

    def step(self, tokens: Sequence[int], most: int) -> Logits | None:
        """Reads at `most` so many more. Returns the logits after `tokens` if it got that far."""
        start = self._recall(tokens[:-1])
        end = min(start + most, len(tokens))
        embeddings = self._embeddings[None, list(tokens[start:end])].astype(np.float32)
        length = np.array([end], np.int32)
        self._binding.bind_cpu_input("embeddings", embeddings)
        self._binding.bind_cpu_input("length", length)
        self._session.run_with_iobinding(self._binding)
        self._tokens = list(tokens[:end])
        known, slots = self._prefixes.add(self._tokens)
        for at, slot in enumerate(slots, known):
            self._kept[slot] = self._current[:, :, at]
        return self._logits.copy() if end == len(tokens) else None

    def _recall(self, tokens: Sequence[int]) -> int:
        """Makes the longest known prefix the current sequence, and returns its length."""
        shared, slots = self._shared(tokens), self._prefixes.find(tokens)
        for at, slot in enumerate(slots[shared:], shared):
            self._current[:, :, at] = self._kept[slot]
        return max(shared, len(slots))

    def _shared(self, tokens: Sequence[int]) -> int:
        pairs = enumerate(zip(tokens, self._tokens, strict=False))
        return next((at for at, (a, b) in pairs if a != b), min(len(tokens), len(self._tokens)))


def _lazy_zeros(*shape: int) -> NDArray[np.float32]:
    """It takes memory only where it is written. NumPy's own would take huge pages."""
    memory = mmap.mmap(-1, 4 * math.prod(shape), mmap.MAP_PRIVATE)
    return np.frombuffer(memory, np.float32).reshape(shape)
