"""Writes an ONNX graph as ordinary function calls."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

# The name of a tensor in the graph, or a constant. A list holds int64s, as shapes and axes do.
Value = str | float | list[int] | NDArray[Any]

_OPSETS = {"": 21, "com.microsoft": 1}
_IR_VERSION = 10


class Graph:
    def __init__(self) -> None:
        self._model = helper.make_model(
            helper.make_graph([], "graph", [], []),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
        )
        self._graph = self._model.graph

    def input(self, name: str, shape: Sequence[int | str], dtype: DTypeLike = np.float32) -> str:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def constant(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        name = f"constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def op(self, name: str, *inputs: Value, **attributes: Any) -> str:
        """`name` may have a domain, as in "com.microsoft.BiasGelu". An absent input is ""."""
        return self.ops(name, 1, *inputs, **attributes)[0]

    def ops(self, name: str, count: int, *inputs: Value, **attributes: Any) -> list[str]:
        """The same for an operator with `count` outputs."""
        domain, _, kind = name.rpartition(".")
        outputs = [f"{kind}{len(self._graph.node)}_{index}" for index in range(count)]
        names = [self.constant(value) for value in inputs]
        self._graph.node.append(helper.make_node(kind, names, outputs, domain=domain, **attributes))
        return outputs

    def save(self, path: Path, outputs: Mapping[str, str]) -> None:
        """The weights go into a second file, since a graph's own cannot exceed 2 GB."""
        for name, value in outputs.items():
            self._graph.node.append(helper.make_node("Identity", [value], [name]))
            self._graph.output.add(name=name)
        onnx.save(self._model, path, save_as_external_data=True, location=f"{path.stem}.weights")
