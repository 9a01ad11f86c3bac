"""Writes a Whisper checkpoint as ONNX graphs with 8-bit weights.

The encoder is one graph. The decoder is cut at each attention, so that the rows of several clips
can share one pass over the weights while each attends to its own cache.
"""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from sayline_core.audio.pcm import Samples
from sayline_core.models.graph import Graph
from sayline_core.models.sessions import open_session
from stt_engine.nn.interface import FRAMES_PER_POSITION
from stt_engine.nn.source import Source

_BLOCK = 128
_ROWS_AT_ONCE = 4096
# The padding's keys are computed with this for its spectrum, which is that of a typical clip's.
_FLOOR = -0.8


def convert(source: Source, folder: Path) -> None:
    _write_decoder(source, folder)
    embedding = source.tensor("decoder.embed_tokens.weight").astype(np.float16)
    np.save(folder / "embedding.npy", embedding)
    np.save(folder / "positions.npy", source.tensor("decoder.embed_positions.weight"))
    keys_and_values = _write_encoder(source, folder / "encoder.onnx")
    _write_padding(
        folder, keys_and_values, positions=len(source.tensor("encoder.embed_positions.weight"))
    )
    (folder / "config.json").write_text(json.dumps({"suppress_ids": source.suppress_ids}))
    (folder / "vocabulary.json").write_text(json.dumps(source.tokens))


def _product_for_many_rows(graph: Graph, x: str, weight: Samples, bias: Samples | str) -> str:
    """Twice as fast as the other for a whole clip. Each row has a scale, since a few are huge.

    The weights have seven bits, because with eight a CPU without VNNI would overflow their sums.
    """
    scales = np.abs(weight).max(axis=1) / 63 + 1e-12
    quantized = np.round(weight.T / scales).astype(np.int8, order="C")
    peaks = graph.op("Add", graph.op("ReduceMax", graph.op("Abs", x), [-1]), 1e-12)
    scaled = graph.op("Mul", x, graph.op("Reciprocal", peaks))
    product = graph.op("com.microsoft.DynamicQuantizeMatMul", scaled, quantized, scales)
    return graph.op("Add", graph.op("Mul", product, peaks), bias)


def _product_for_few_rows(graph: Graph, x: str, weight: Samples, bias: Samples | str) -> str:
    """Each block of a row has its own scale, so no row's result depends on its batch."""
    (rows, columns), blocks = weight.shape, -(-weight.shape[1] // _BLOCK)
    quantized = np.empty((rows, blocks, _BLOCK), np.uint8)
    scales = np.empty((rows, blocks), np.float32)
    for start in range(0, rows, _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        padded = np.pad(weight[part], ((0, 0), (0, -columns % _BLOCK))).reshape(-1, blocks, _BLOCK)
        scales[part] = np.abs(padded).max(axis=2) / 127 + 1e-12
        quantized[part] = np.round(padded / scales[part, :, None]) + 128
    form = {"N": rows, "K": columns, "block_size": _BLOCK, "bits": 8, "accuracy_level": 4}
    return graph.op("com.microsoft.MatMulNBits", x, quantized, scales, "", "", bias, **form)


class _Layers(Graph):
    def __init__(
        self, source: Source, product: Callable[[Graph, str, Samples, Samples], str]
    ) -> None:
        super().__init__()
        self._source = source
        self._product = product

    def norm(self, x: str, name: str) -> str:
        return self.op("LayerNormalization", x, *self._source.norm(name))

    def linear(self, x: str, *names: str) -> str:
        return self._product(self, x, *self._source.linear(*names))

    def projections(self, x: str, name: str, parts: str) -> list[str]:
        stacked = self.linear(x, *(f"{name}.{part}_proj" for part in parts))
        return self.ops("Split", len(parts), stacked, axis=-1, num_outputs=len(parts))

    def add_attention(self, x: str, attended: str, name: str) -> str:
        return self.op("Add", x, self.linear(attended, f"{name}.out_proj"))

    def add_feed_forward(self, x: str, layer: str) -> str:
        hidden = self.linear(self.norm(x, f"{layer}.final_layer_norm"), f"{layer}.fc1")
        return self.op("Add", x, self.linear(self.op("Gelu", hidden), f"{layer}.fc2"))


def _write_encoder(source: Source, path: Path) -> list[str]:
    """Each layer attends to the clip, and to the keys and values that are given for the padding.

    Returns the names of the clip's own keys and values. As outputs, they would all be held at once.
    """
    graph, keys_and_values = _Layers(source, _product_for_many_rows), []
    positions = source.tensor("encoder.embed_positions.weight")
    x = graph.input("features", [1, source.tensor("encoder.conv1.weight").shape[1], "frames"])
    for stride in (1, 2):
        weights = source.linear(f"encoder.conv{stride}")
        x = graph.op("Gelu", graph.op("Conv", x, *weights, pads=[1, 1], strides=[stride]))
    x = graph.op("Transpose", x, perm=[0, 2, 1])
    x = graph.op("Add", x, graph.op("Slice", positions, [0], graph.op("Shape", x, start=1, end=2)))
    for index in range(source.encoder.layers):
        layer = f"encoder.layers.{index}"
        normed = graph.norm(x, f"{layer}.self_attn_layer_norm")
        queries, *own = graph.projections(normed, f"{layer}.self_attn", "qkv")
        joined = []
        for kind, tensor in zip(("keys", "values"), own, strict=True):
            padding = graph.input(f"padding_{kind}{index}", [1, "padding", positions.shape[1]])
            joined.append(graph.op("Concat", tensor, padding, axis=1))
            keys_and_values.append(tensor)
        attended = graph.op(
            "com.microsoft.MultiHeadAttention", queries, *joined, num_heads=source.encoder.heads
        )
        x = graph.add_feed_forward(graph.add_attention(x, attended, f"{layer}.self_attn"), layer)
    x = graph.norm(x, "encoder.layer_norm")
    heads, outputs = source.decoder.heads, {}
    for index in range(source.decoder.layers):
        name = f"decoder.layers.{index}.encoder_attn"
        cross = graph.linear(x, f"{name}.k_proj", f"{name}.v_proj")
        cross = graph.op("Reshape", cross, [-1, 2, heads, positions.shape[1] // heads])
        outputs[f"cross{index}"] = graph.op("Transpose", cross, perm=[1, 2, 0, 3])
    graph.save(path, outputs)
    return keys_and_values


def _write_padding(folder: Path, keys_and_values: list[str], positions: int) -> None:
    """Keeps the keys and values of a whole window of silence."""
    model = onnx.load(folder / "encoder.onnx", load_external_data=False)
    layers = len(model.graph.output)
    for name in keys_and_values:
        model.graph.output.add(name=name)
    onnx.save(model, path := folder / "padding.onnx")
    encoder = open_session(path, uses_arena=False)
    path.unlink()
    features, *paddings = encoder.get_inputs()
    feeds = {each.name: np.zeros((1, 0, each.shape[2]), np.float32) for each in paddings}
    shape = 1, features.shape[1], FRAMES_PER_POSITION * positions
    outputs = encoder.run(None, feeds | {features.name: np.full(shape, _FLOOR, np.float32)})
    np.save(folder / "encoder_padding.npy", outputs[layers:])
    np.save(folder / "decoder_padding.npy", outputs[:layers])


def _write_decoder(source: Source, folder: Path) -> None:
    """Each part takes the residual and the last attention's result, and prepares the next one."""
    width = source.tensor("decoder.embed_positions.weight").shape[1]

    def begin(after: str | None) -> tuple[_Layers, str]:
        graph = _Layers(source, _product_for_few_rows)
        x = graph.input("x", ["rows", width])
        if after:
            x = graph.add_attention(x, graph.input("attended", ["rows", width]), after)
        return graph, x

    graph, x = begin(None)
    for index in range(source.decoder.layers):
        layer = f"decoder.layers.{index}"
        for kind, parts in (("self", "qkv"), ("encoder", "q")):
            name = f"{layer}.{kind}_attn"
            normed = graph.norm(x, f"{name}_layer_norm")
            projected = graph.linear(normed, *(f"{name}.{part}_proj" for part in parts))
            graph.save(folder / f"before_{kind}{index}.onnx", {"y": x, "projected": projected})
            graph, x = begin(name)
        x = graph.add_feed_forward(x, layer)
    graph.save(folder / "last.onnx", {"y": graph.norm(x, "decoder.layer_norm")})
    graph, x = begin(None)
    logits = _product_for_few_rows(graph, x, source.output_projection(), "")
    graph.save(folder / "head.onnx", {"logits": logits})
