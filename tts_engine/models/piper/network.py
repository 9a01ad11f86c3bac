"""A Piper voice's ONNX graph, cut into parts so that audio can come before a sentence is finished.

The encoder attends to the whole sentence. The flow and the vocoder, where most of the time goes,
are convolutions: given enough frames on each side, a part of their output is exact.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise, repeat
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.utils import Extractor

from sayline_core.models.sessions import InferenceSession, open_session
from tts_engine.models.piper import noise
from tts_engine.models.piper.convolutions import widen_convolutions

Floats = NDArray[np.float32]
# The encoder's prior [1, channels, frames], and the frame at which each phoneme id ends.
Encoded = tuple[Floats, NDArray[np.int64]]

_DURATIONS = "/Ceil_output_0"  # frames for each phoneme id
_PRIOR, _MASK = "/Add_output_0", "/Cast_2_output_0"  # the flow's inputs
_LATENT = "/Mul_7_output_0"  # the vocoder's input
_COARSE = "/dec/Div_output_0"  # the result of the vocoder's first stage
# What goes into each of the flow's coupling layers, and what comes out of the last.
_COUPLINGS = (_PRIOR, *(f"/flow/flows.{layer}/Concat_output_0" for layer in (6, 4, 2)), _LATENT)
_CUTS = (_DURATIONS, _MASK, *_COUPLINGS, _COARSE)
# How far the flow and the vocoder look to each side. A coupling layer that is run by itself needs
# only its own margin. So do the vocoder's later stages, which do most of its work.
_COUPLING_REACH = 8
_FLOW_REACH = _COUPLING_REACH * (len(_COUPLINGS) - 1)
_VOCODER_REACH = 12
_FINE_REACH = 2
# A frame is 11.6 ms. A small first chunk is quick; larger ones waste less on their margins, but
# keep other callers waiting while they are made.
# The short ones add up to just over the engine's lead, so that little more than that is made of a
# reply which is held and then dropped.
FIRST_CHUNKS = (12, 28, 52)
_LATER_CHUNKS = 80
# A sentence's last frames join the chunk before them, if they are too few to pay for their margins.
_MIN_LAST_CHUNK = 12
# The encoder's time grows with the sentence. So a long one's first four or five words are encoded
# from a short stand-in, its head and its very end, and the whole only once they are on their way.
# That moves their sounds and lengths less than the voice's own randomness does.
_LONG_IDS = 128
_HEAD_IDS, _TAIL_IDS, _OPENING_IDS = 76, 9, 56


@dataclass(frozen=True)
class Stretch:
    audio: Floats
    # For each phoneme id encoded so far, the sample at which it ends, counted from this stretch.
    id_ends: NDArray[np.int64]
    last: bool


@dataclass(frozen=True)
class SynthesisOptions:
    """How one piece is spoken."""

    # Of the noise in its sound, of its length, and of the noise in its phonemes' lengths.
    scales: Floats
    chance: np.random.Generator
    # The frames in each of the short chunks that start it. With none, its first audio can wait.
    first_chunks: tuple[int, ...] = FIRST_CHUNKS


def load_network(path: Path) -> "SplitNetwork | WholeNetwork":
    model = onnx.load(path)
    produced = {name for node in model.graph.node for name in node.output}
    can_split = produced.issuperset(_CUTS) and len(model.graph.input) == 3
    noise.expose_noise(model)
    return SplitNetwork(model) if can_split else WholeNetwork(model)


class SplitNetwork:
    def __init__(self, model: onnx.ModelProto) -> None:
        model.graph.value_info.extend(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in _CUTS
        )
        cut = Extractor(model).extract_model
        inputs = [tensor.name for tensor in model.graph.input]
        self._encoder = _session(widen_convolutions(cut(inputs, [_PRIOR, _DURATIONS])))
        self._couplings = [
            partial(_run_coupling, _session(widen_convolutions(cut([x, _MASK], [y]))), x)
            for x, y in pairwise(_COUPLINGS)
        ]
        self._coarse = _session(widen_convolutions(cut([_LATENT], [_COARSE])))
        self._fine = _session(widen_convolutions(cut([_COARSE], ["output"])))

    def speak(self, ids: list[int], options: SynthesisOptions) -> Iterator[Stretch]:
        encode = self._encode_opening if options.first_chunks else self._encode
        prior, ends = encode(ids, options)
        flowed = [prior[:, :, :0]] * len(self._couplings)
        start = 0
        for size in chain(options.first_chunks, repeat(_LATER_CHUNKS)):
            if len(ends) < len(ids) and start + size + _VOCODER_REACH + _FLOW_REACH > ends[-1]:
                prior, ends = self._encode_rest(ids, options, prior, ends)
            stop = start + size if start + size + _MIN_LAST_CHUNK <= ends[-1] else ends[-1]
            flowed = self._run_flow(prior, flowed, stop + _VOCODER_REACH)
            audio = self._run_vocoder(flowed[-1], start, stop)
            yield Stretch(audio, (ends - start) * (len(audio) // (stop - start)), stop == ends[-1])
            if stop == ends[-1]:
                return
            start = stop

    def _encode(self, ids: list[int], options: SynthesisOptions) -> Encoded:
        prior, durations = self._encoder.run(None, _inputs(ids, options))
        return prior, durations.cumsum().astype(np.int64)

    def _encode_opening(self, ids: list[int], options: SynthesisOptions) -> Encoded:
        if len(ids) <= _LONG_IDS:
            return self._encode(ids, options)
        prior, ends = self._encode(ids[:_HEAD_IDS] + ids[-_TAIL_IDS:], options)
        return prior[:, :, : ends[_OPENING_IDS - 1]], ends[:_OPENING_IDS]

    def _encode_rest(
        self,
        ids: list[int],
        options: SynthesisOptions,
        opening: Floats,
        opening_ends: NDArray[np.int64],
    ) -> Encoded:
        # The prior is each phoneme's mean plus fresh noise, so a join between two leaves no seam.
        prior, ends = self._encode(ids, options)
        join = ends[_OPENING_IDS - 1]
        return (
            np.concatenate([opening, prior[:, :, join:]], axis=2),
            np.concatenate([opening_ends, ends[_OPENING_IDS:] - join + opening_ends[-1]]),
        )

    def _run_flow(self, prior: Floats, flowed: list[Floats], frames: int) -> list[Floats]:
        """Extends what each coupling layer has given so far, until the last has given `frames`."""
        results, stop = [prior], frames + _FLOW_REACH
        for run, done in zip(self._couplings, flowed, strict=True):
            stop -= _COUPLING_REACH
            if (start := done.shape[2]) < min(stop, prior.shape[2]):
                more = _part(run, results[-1], start, stop, _COUPLING_REACH)
                done = np.concatenate([done, more], axis=2)
            results.append(done)
        return results[1:]

    def _run_vocoder(self, latent: Floats, start: int, stop: int) -> Floats:
        left, coarse_reach = max(0, start - _FINE_REACH), _VOCODER_REACH - _FINE_REACH
        coarse = _part(self._run_coarse, latent, left, stop + _FINE_REACH, coarse_reach)
        return _part(self._run_fine, coarse, start - left, stop - left, _FINE_REACH).ravel()

    def _run_coarse(self, latent: Floats) -> Floats:
        coarse: Floats = self._coarse.run(None, {_LATENT: latent})[0]
        return coarse.reshape(1, coarse.shape[1], latent.shape[2], -1)  # samples by frame

    def _run_fine(self, coarse: Floats) -> Floats:
        audio: Floats = self._fine.run(None, {_COARSE: coarse.reshape(1, coarse.shape[1], -1)})[0]
        return audio.reshape(1, 1, coarse.shape[2], -1)


def _run_coupling(session: InferenceSession, name: str, x: Floats) -> Floats:
    y: Floats = session.run(None, {name: x, _MASK: np.ones_like(x[:, :1])})[0]
    return y


def _part(run: Callable[[Floats], Floats], x: Floats, start: int, stop: int, reach: int) -> Floats:
    """Frames `start` to `stop` of `run(x)`, from only the frames that they depend on."""
    left = max(0, start - reach)
    return run(x[:, :, left : stop + reach])[:, :, start - left : stop - left]


class WholeNetwork:
    """For voices with several speakers, or exported another way: a sentence is one chunk."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._session = _session(model)
        several = any(tensor.name == "sid" for tensor in model.graph.input)
        self._speaker = {"sid": np.zeros(1, np.int64)} if several else {}

    def speak(self, ids: list[int], options: SynthesisOptions) -> Iterator[Stretch]:
        audio = self._session.run(None, _inputs(ids, options) | self._speaker)[0].ravel()
        yield Stretch(audio, np.arange(1, len(ids) + 1) * len(audio) // len(ids), last=True)


def _inputs(ids: list[int], options: SynthesisOptions) -> dict[str, NDArray[Any]]:
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": options.scales,
        **noise.draw(options.chance),
    }


def _session(model: onnx.ModelProto) -> InferenceSession:
    return open_session(model.SerializeToString())
