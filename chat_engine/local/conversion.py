"""Writes a Llama checkpoint as an ONNX graph in int8. The usual exporters would need torch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from chat_engine.local.checkpoint import EMBEDDINGS, GRAPH
from chat_engine.local.shape import CONTEXT_TOKENS, Shape
from sayline_core.errors import ModelError
from sayline_core.hub import read_json, reading
from sayline_core.models.graph import Graph

_Floats = NDArray[np.float32]
_Read = Callable[[str], _Floats]

# Weights and activations have a scale for each block of a row. With one scale for the row, a
# Llama's few huge activations would leave the others no precision.
_BLOCK = 64
# The `accuracy_level` at which MatMulNBits multiplies in int8.
_INT8 = 4


def convert(config: Path, weights: list[Path], folder: Path) -> None:
    fields = read_json(config)
    with reading(config):
        shape, epsilon = Shape.of(fields), fields["rms_norm_eps"]
        frequencies = _rope_frequencies(fields, shape.head_size)
    with reading(weights[0]):
        read = _reader(weights)
        embeddings = read("model.embed_tokens").astype(np.float16)
        writer = _Writer(shape, epsilon, frequencies, read)
        outputs = writer.write(
            "model.embed_tokens" if fields.get("tie_word_embeddings") else "lm_head"
        )
    np.save(folder / EMBEDDINGS, embeddings)
    writer.graph.save(folder / GRAPH, outputs)


class _Writer:
    """The graph takes new tokens' embeddings, and gives the logits that follow the last of them.

    `length` counts those tokens and the earlier ones, whose keys and values are in `past0`,
    `past1` and so on. `present0` and the others are the same with the new tokens added.
    """

    def __init__(
        self, shape: Shape, epsilon: float, frequencies: NDArray[np.float64], read: _Read
    ) -> None:
        self.graph = graph = Graph()
        self._shape, self._epsilon, self._read = shape, epsilon, read
        padding = (shape.padded_head_size - shape.head_size) // 2
        angles = np.outer(np.arange(CONTEXT_TOKENS), np.pad(frequencies, (0, padding)))
        self._rope = [graph.constant(wave(angles).astype(np.float32)) for wave in (np.cos, np.sin)]
        length = graph.input("length", [1], np.int32)
        self._lengths = graph.op("Sub", length, np.ones(1, np.int32)), length
        self._outputs: dict[str, str] = {}

    def write(self, head: str) -> dict[str, str]:
        """Returns the graph's outputs."""
        op = self.graph.op
        hidden = self.graph.input("embeddings", [1, "tokens", self._shape.width])
        for layer in range(self._shape.layers):
            name = f"model.layers.{layer}"
            hidden = op("Add", hidden, self._attention(hidden, name, layer))
            hidden = op("Add", hidden, self._feed_forward(hidden, name))
        last = self._norm(op("Gather", hidden, [-1], axis=1), "model.norm")
        return self._outputs | {"logits": self._linear(last, self._read(head))}

    def _attention(self, hidden: str, name: str, layer: int) -> str:
        shape, slots = self._shape, (2 * layer, 2 * layer + 1)
        stacked = np.concatenate([self._read(f"{name}.self_attn.{part}_proj") for part in "qkv"])
        attended, *present = self.graph.ops(
            "com.microsoft.GroupQueryAttention",
            3,
            self._linear(self._norm(hidden, f"{name}.input_layernorm"), self._pad_heads(stacked)),
            "",  # the keys and the values are packed with the queries
            "",
            *(self.graph.input(f"past{slot}", shape.cache) for slot in slots),
            *self._lengths,
            *self._rope,
            num_heads=shape.heads,
            kv_num_heads=shape.kv_heads,
            scale=shape.head_size**-0.5,
            do_rotary=1,
        )
        self._outputs |= {f"present{slot}": each for slot, each in zip(slots, present, strict=True)}
        return self._linear(attended, self._pad_heads(self._read(f"{name}.self_attn.o_proj").T).T)

    def _feed_forward(self, hidden: str, name: str) -> str:
        op = self.graph.op
        normed = self._norm(hidden, f"{name}.post_attention_layernorm")
        stacked = np.concatenate([self._read(f"{name}.mlp.{part}_proj") for part in ("gate", "up")])
        gate, up = self.graph.ops("Split", 2, self._linear(normed, stacked), axis=2, num_outputs=2)
        gated = op("Mul", op("Mul", gate, op("Sigmoid", gate)), up)
        return self._linear(gated, self._read(f"{name}.mlp.down_proj"))

    def _norm(self, hidden: str, name: str) -> str:
        scale = self._read(name)
        return self.graph.op("SimplifiedLayerNormalization", hidden, scale, epsilon=self._epsilon)

    def _linear(self, hidden: str, weight: _Floats) -> str:
        rows, columns = weight.shape
        blocks = np.pad(weight, ((0, 0), (0, -columns % _BLOCK))).reshape(rows, -1, _BLOCK)
        peaks = np.abs(blocks).max(axis=2)
        scales = np.where(peaks > 0, peaks / 127, np.float32(1))
        blocks /= scales[..., None]
        blocks += 128
        return self.graph.op(
            "com.microsoft.MatMulNBits",
            hidden,
            np.rint(blocks, out=blocks).astype(np.uint8),
            scales,
            K=columns,
            N=rows,
            bits=8,
            block_size=_BLOCK,
            accuracy_level=_INT8,
        )

    def _pad_heads(self, weight: _Floats) -> _Floats:
        """Pads each half of each head's rows, since RoPE pairs one half with the other."""
        size, columns = self._shape.head_size, weight.shape[1]
        padding = (self._shape.padded_head_size - size) // 2
        halves = weight.reshape(-1, size // 2, columns)
        return np.pad(halves, ((0, 0), (0, padding), (0, 0))).reshape(-1, columns)


def _rope_frequencies(fields: dict[str, Any], head_size: int) -> NDArray[np.float64]:
    """In radians a token."""
    rope = fields.get("rope_parameters") or fields.get("rope_scaling") or {}
    scaling = rope.get("rope_type") or rope.get("type") or "default"
    if scaling not in ("default", "llama3"):
        raise ModelError(f"RoPE scaling by {scaling!r} is not supported. Use --llm-url.")
    base = rope.get("rope_theta") or fields.get("rope_theta", 10_000)
    frequencies: NDArray[np.float64] = base ** -(np.arange(0, head_size, 2) / head_size)
    if scaling == "llama3":
        # Those that turn only a few times in the original context are slowed by the whole factor.
        turns = frequencies * rope["original_max_position_embeddings"] / (2 * np.pi)
        bounds = rope["low_freq_factor"], rope["high_freq_factor"]
        frequencies *= np.interp(turns, bounds, (1 / rope["factor"], 1))
    return frequencies


def _reader(files: list[Path]) -> _Read:
    """Reads one tensor at a time, since a whole model in float32 may not fit in memory."""
    homes: dict[str, Any] = {}
    for path in files:
        with reading(path):
            file: Any = safe_open(path, "numpy")
            homes |= dict.fromkeys(file.keys(), file)
    return lambda name: homes[f"{name}.weight"].get_tensor(f"{name}.weight").astype(np.float32)
