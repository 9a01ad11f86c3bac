"""Smart Turn v3, and a stand-in with its inputs and outputs."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from stt_engine.end_of_turn import FILE
from tests.support.environments import python_with


def write_turn_model(path, frames=800, squash="Sigmoid"):
    """It takes a turn for finished if its last 0.1 s are quieter than the second before."""
    weights = np.zeros((80, frames), np.float32)
    weights[:, -110:-10], weights[:, -10:] = 1 / 800, -1 / 80
    graph = helper.make_graph(
        [
            helper.make_node("Flatten", ["input_features"], ["flat"]),
            helper.make_node("Gemm", ["flat", "weights", "bias"], ["drop"]),
            helper.make_node(squash, ["drop"], ["logits"]),
        ],
        "turn",
        [helper.make_tensor_value_info("input_features", TensorProto.FLOAT, ["n", 80, frames])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["n", 1])],
        [
            numpy_helper.from_array(weights.reshape(-1, 1), "weights"),
            numpy_helper.from_array(np.float32([-2]), "bias"),
        ],
    )
    opsets = [helper.make_opsetid("", 18)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return path


def published_turn_model():
    """Smart Turn v3.2 itself, which its makers also ship in Pipecat's wheel."""
    environment = python_with("pipecat").parents[1]
    [path] = environment.glob(f"lib/*/site-packages/pipecat/audio/turn/smart_turn/data/{FILE}")
    return path
