"""Rewrites a graph's 1-D convolutions as 2-D ones, for which ONNX Runtime has faster kernels."""

import onnx
from onnx import helper

_AXIS = "sayline/height_axis"
# From this version of ONNX on, `Squeeze` takes its axes as an input.
_MIN_OPSET = 13


def widen_convolutions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Each convolution gets a height of one, in place. The results are the same."""
    graph = model.graph
    if not any(each.version >= _MIN_OPSET and not each.domain for each in model.opset_import):
        return model
    weights = {tensor.name: tensor for tensor in graph.initializer}
    uses = [name for node in graph.node for name in node.input]
    nodes = []
    for node in graph.node:
        weight = weights.get(node.input[1]) if node.op_type == "Conv" else None
        if weight is None or len(weight.dims) != 3 or uses.count(weight.name) > 1:
            nodes.append(node)
        else:
            weight.dims.insert(2, 1)
            nodes += _with_height(node)
    rewritten = onnx.GraphProto(node=nodes).node  # a copy, which outlives the old nodes
    del graph.node[:], graph.value_info[:]
    graph.node.extend(rewritten)
    graph.initializer.append(helper.make_tensor(_AXIS, onnx.TensorProto.INT64, [1], [2]))
    return model


def _with_height(conv: onnx.NodeProto) -> list[onnx.NodeProto]:
    for attribute in conv.attribute:
        if attribute.name in ("dilations", "kernel_shape", "strides"):
            attribute.ints.insert(0, 1)
        elif attribute.name == "pads":
            attribute.ints[:] = [0, attribute.ints[0], 0, attribute.ints[1]]
    source, result = conv.input[0], conv.output[0]
    conv.input[0], conv.output[0] = f"{result}/input_2d", f"{result}/2d"
    return [
        helper.make_node("Unsqueeze", [source, _AXIS], [conv.input[0]]),
        conv,
        helper.make_node("Squeeze", [conv.output[0], _AXIS], [result]),
    ]
