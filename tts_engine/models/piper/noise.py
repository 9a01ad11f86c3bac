"""Makes a Piper graph's randomness an input. ONNX Runtime can seed only a whole session."""

from functools import cache
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

# More than the longest piece uses, at 192 numbers for each frame.
_POOL = 1 << 20
# A voice has two sources: one for its phonemes' lengths, and one for their sound.
_MAX_SOURCES = 8


def expose_noise(model: onnx.ModelProto) -> None:
    """Each source of noise then reads on from its own start in a pool of random numbers."""
    graph = model.graph
    graph.input.extend(
        [
            helper.make_tensor_value_info("noise", TensorProto.FLOAT, [_POOL]),
            helper.make_tensor_value_info("noise_starts", TensorProto.INT64, [_MAX_SOURCES]),
        ]
    )
    nodes, sources = [], 0
    for node in graph.node:
        if node.op_type == "RandomNormalLike" and sources < _MAX_SOURCES:
            nodes += _read_pool(node.input[0], node.output[0], sources)
            sources += 1
        else:
            nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def draw(chance: np.random.Generator) -> dict[str, NDArray[Any]]:
    """The inputs for one run."""
    return {"noise": _pool(), "noise_starts": chance.integers(_POOL, size=_MAX_SOURCES)}


@cache
def _pool() -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(_POOL, np.float32)


def _read_pool(like: str, output: str, source: int) -> list[onnx.NodeProto]:
    nodes: list[onnx.NodeProto] = []

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [f"{output}/{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def number(value: int) -> str:
        return add("Constant", value=numpy_helper.from_array(np.array(value, np.int64)))

    start = add("Gather", "noise_starts", number(source))
    places = add("Range", start, add("Add", start, add("Size", like)), number(1))
    noise = add("Gather", "noise", add("Mod", places, number(_POOL)))
    shape = add("Shape", like)
    return [*nodes, helper.make_node("Reshape", [noise, shape], [output])]
