"""A Piper voice's ONNX graph, cut in three so that audio can come before a sentence is finished.

The encoder sees the whole sentence and is quick. The flow and the vocoder, where the time goes,
are convolutions: given enough frames on each side, a part of their output is exact.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.utils import Extractor

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read at import
import onnxruntime

Floats = NDArray[np.float32]

_DURATIONS = "/Ceil_output_0"  # frames for each phoneme id
_PRIOR, _MASK = "/Add_output_0", "/Cast_2_output_0"  # the flow's inputs
_LATENT = "/Mul_7_output_0"  # the vocoder's input
# How far the flow and the vocoder look to each side.
_FLOW_REACH = 32
_VOCODER_REACH = 12
# A frame is 11.6 ms. A small first chunk is quick; larger ones waste less on their margins, but
# keep other callers waiting while they are made.
_FIRST_CHUNKS = (20, 40)
_LATER_CHUNKS = 80


@dataclass(frozen=True)
class Sentence:
    # For each phoneme id, the share of the sentence's time that has passed at its end.
    phoneme_ends: Floats
    # Audio, each chunk with the share of the sentence's time that has passed at its end.
    chunks: Iterator[tuple[Floats, float]]


def load_network(path: Path) -> "SplitNetwork | WholeNetwork":
    model = onnx.load(path)
    produced = {name for node in model.graph.node for name in node.output}
    if {_DURATIONS, _PRIOR, _MASK, _LATENT} <= produced and len(model.graph.input) == 3:
        return SplitNetwork(model)
    return WholeNetwork(model)


class SplitNetwork:
    def __init__(self, model: onnx.ModelProto) -> None:
        model.graph.value_info.extend(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
            for name in (_DURATIONS, _PRIOR, _MASK, _LATENT)
        )
        cut = Extractor(model).extract_model
        inputs = [tensor.name for tensor in model.graph.input]
        self._encoder = _session(cut(inputs, [_PRIOR, _MASK, _DURATIONS]))
        self._flow = _session(cut([_PRIOR, _MASK], [_LATENT]))
        self._vocoder = _session(cut([_LATENT], ["output"]))

    def speak(self, ids: list[int], scales: Floats) -> Sentence:
        prior, mask, durations = self._encoder.run(None, _inputs(ids, scales))
        return Sentence(durations.cumsum() / durations.sum(), self._chunks(prior, mask))

    def _chunks(self, prior: Floats, mask: Floats) -> Iterator[tuple[Floats, float]]:
        frames = prior.shape[2]
        latent = self._run_flow(prior, mask, _FIRST_CHUNKS[0] + _VOCODER_REACH + _FLOW_REACH)
        start = 0
        for size in chain(_FIRST_CHUNKS, repeat(_LATER_CHUNKS)):
            if start and latent.shape[2] < frames:
                latent = self._run_flow(prior, mask, frames)
            stop = min(start + size, frames)
            left, right = max(0, start - _VOCODER_REACH), min(frames, stop + _VOCODER_REACH)
            (audio,) = self._vocoder.run(None, {_LATENT: latent[:, :, left:right]})
            yield audio.reshape(right - left, -1)[start - left : stop - left].ravel(), stop / frames
            if stop == frames:
                return
            start = stop

    def _run_flow(self, prior: Floats, mask: Floats, frames: int) -> Floats:
        inputs = {_PRIOR: prior[:, :, :frames], _MASK: mask[:, :, :frames]}
        latent: Floats = self._flow.run(None, inputs)[0]
        return latent


class WholeNetwork:
    """For voices with several speakers, or exported another way: a sentence is one chunk."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._session = _session(model)
        several = any(tensor.name == "sid" for tensor in model.graph.input)
        self._speaker = {"sid": np.zeros(1, np.int64)} if several else {}

    def speak(self, ids: list[int], scales: Floats) -> Sentence:
        audio = self._session.run(None, _inputs(ids, scales) | self._speaker)[0]
        evenly = np.linspace(0, 1, len(ids) + 1, dtype=np.float32)[1:]
        return Sentence(evenly, iter([(audio.ravel(), 1.0)]))


def _inputs(ids: list[int], scales: Floats) -> dict[str, NDArray[Any]]:
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": scales,
    }


def _session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
