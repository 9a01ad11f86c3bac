"""Puts a Whisper model on the GPU if that works, and otherwise on the CPU."""

import logging

import numpy as np

from sayline_core.fallbacks import Fallbacks
from sayline_core.hub import first_line, reading
from stt_engine.nn.checkpoint import Checkpoint, ReadyModel
from stt_engine.nn.ct2_network import Ct2Network, has_gpu
from stt_engine.nn.interface import FRAMES_PER_S, Cancellation, Network
from stt_engine.nn.onnx_network import OnnxNetwork

logger = logging.getLogger(__name__)

_ON_GPU = "cuda"


def load_network(model: Checkpoint | ReadyModel, fallbacks: Fallbacks) -> Network:
    """A supervised worker exits if the GPU fails, which gives the card's memory back."""
    if _ON_GPU not in fallbacks.failed and has_gpu():
        folder = model.converted()
        try:
            with fallbacks.trying(_ON_GPU):
                return _tried_out(Ct2Network(folder, on_gpu=True))
        except (RuntimeError, ValueError, OSError) as error:  # no room, or no cuBLAS
            advice = "; install Sayline with its extra [cuda]" * ("libcublas" in str(error))
            fallbacks.give_up(_ON_GPU, first_line(error) + advice)
    if isinstance(model, ReadyModel):
        with reading(model.folder):
            network = _tried_out(Ct2Network(model.folder, on_gpu=False))
    else:
        with reading(folder := model.converted_to_onnx()):
            network = _tried_out(OnnxNetwork(folder))
    if failure := fallbacks.failed.get(_ON_GPU):
        network.setup += f", as the GPU failed ({failure})"
        logger.warning("Whisper runs on %s", network.setup)
    return network


def _tried_out(network: Network) -> Network:
    """The first run is slow, and is when CUDA's libraries are looked for. The decoder has kernels
    and shapes of its own, which may fail where the encoder's do not."""
    vocabulary = network.vocabulary
    encoding = network.encode(np.zeros((network.bands, FRAMES_PER_S), np.float32), Cancellation())
    if vocabulary.is_multilingual:
        encoding.languages()
    encoding.generate([*vocabulary.task("en"), vocabulary.no_timestamps], 4, [], ())
    return network
