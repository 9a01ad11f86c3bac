"""One pass of Whisper's decoder, over the next tokens of several clips at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sayline_core.audio.pcm import Samples
from sayline_core.models.sessions import open_session


class Audio(NamedTuple):
    """What the decoder attends to. Each layer has [keys or values, heads, positions, width]."""

    clip: Sequence[Samples]
    padding: Samples


class Cache:
    """What the decoder keeps of one sequence. To take tokens back, lower `length`."""

    def __init__(self, audio: Audio, capacity: int) -> None:
        self.audio = audio
        self.length = 0
        _, heads, _, width = audio.clip[0].shape
        self.text = np.empty((len(audio.clip), 2, heads, capacity, width), np.float32)
        # If this is a list, it is given each head's attention to the clip: [tokens, positions].
        # Only the later half of the layers add theirs, since those follow the audio.
        self.attention: list[Samples] | None = None


@dataclass(frozen=True)
class Feed:
    cache: Cache
    ids: Sequence[int]
    # The tokens, by their index in `ids`, after which logits are wanted.
    scored: Sequence[int]


class Decoder:
    def __init__(self, folder: Path, layers: int, threads: int) -> None:
        self._embedding = np.load(folder / "embedding.npy", mmap_mode="r")
        self._positions = np.load(folder / "positions.npy")
        self.max_length = len(self._positions)
        self._layers = [
            [open_session(folder / f"before_{kind}{index}.onnx") for kind in ("self", "encoder")]
            for index in range(layers)
        ]
        self._last = open_session(folder / "last.onnx")
        # Only the head is large enough for a second thread to earn its waking.
        self._head = open_session(folder / "head.onnx", threads)

    def step(self, feeds: Sequence[Feed]) -> list[Samples]:
        """Adds each feed's tokens to its cache, and returns its logits."""
        starts = np.cumsum([0, *(len(feed.ids) for feed in feeds)])
        rows = [(feed.cache, slice(*starts[at : at + 2])) for at, feed in enumerate(feeds)]
        inputs = {"x": np.concatenate([self._embed(feed) for feed in feeds])}
        for layer, sessions in enumerate(self._layers):
            for session, attend in zip(sessions, (_to_text, _to_audio), strict=True):
                x, projected = session.run(None, inputs)
                attended = [attend(cache, layer, projected[own]) for cache, own in rows]
                inputs = {"x": x, "attended": np.concatenate(attended)}
        for feed in feeds:
            feed.cache.length += len(feed.ids)
        [x] = self._last.run(None, inputs)
        scored = [starts[at] + index for at, feed in enumerate(feeds) for index in feed.scored]
        [logits] = self._head.run(None, {"x": x[scored]})
        return np.split(logits, np.cumsum([len(feed.scored) for feed in feeds[:-1]], dtype=int))

    def _embed(self, feed: Feed) -> Samples:
        positions = self._positions[feed.cache.length :][: len(feed.ids)]
        return np.asarray(positions + self._embedding[list(feed.ids)])


def _to_text(cache: Cache, layer: int, projected: Samples) -> Samples:
    count = len(projected)
    keys, values = text = cache.text[layer, :, :, : cache.length + count]
    parts = projected.reshape(count, 3, len(keys), -1).transpose(1, 2, 0, 3)
    text[:, :, -count:] = parts[1:]
    scores = _scores(parts[0], keys)
    if count > 1:
        scores[:, :, -count:] += np.triu(np.full((count, count), -np.inf, np.float32), 1)
    return _as_rows(softmax(scores) @ values)


def _to_audio(cache: Cache, layer: int, projected: Samples) -> Samples:
    (keys, values), (padding_keys, padding_values) = (part[layer] for part in cache.audio)
    queries = projected.reshape(len(projected), len(keys), -1).swapaxes(0, 1)
    weights = softmax(np.concatenate([_scores(queries, keys), _scores(queries, padding_keys)], 2))
    to_clip, to_padding = weights[:, :, : keys.shape[1]], weights[:, :, keys.shape[1] :]
    if cache.attention is not None and layer >= len(cache.text) // 2:
        cache.attention.extend(to_clip)
    return _as_rows(to_clip @ values + to_padding @ padding_values)


def _scores(queries: Samples, keys: Samples) -> Samples:
    return (queries * np.float32(queries.shape[2] ** -0.5)) @ keys.swapaxes(1, 2)


def _as_rows(heads: Samples) -> Samples:
    return heads.swapaxes(0, 1).reshape(heads.shape[1], -1)


def softmax(scores: Samples) -> Samples:
    """Along the last axis, and in place."""
    scores -= scores.max(axis=-1, keepdims=True)
    np.exp(scores, out=scores)
    scores /= scores.sum(axis=-1, keepdims=True)
    return scores
