"""A Llama's tensors: read from safetensors, or drawn at random for a benchmark."""

import logging
import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import torch
from safetensors import safe_open
from torch import Tensor

from sayline_core.errors import ModelError
from sayline_core.hub import ModelSource, read_json, reading
from sayline_core.models.cache import weight_files
from tts_engine.nn.llm.config import LlamaConfig
from tts_engine.nn.llm.matrices import Fp8Matrix, Int8Matrix, Matrix
from tts_engine.nn.llm.scaled import FP8, FP8_MAX, MIN_PEAK

logger = logging.getLogger(__name__)

Quantization = Literal["int8", "fp8"]

_HEAD = "lm_head.weight"


@dataclass(frozen=True)
class Layer:
    attention_norm: Tensor
    qkv: Matrix
    attention_out: Matrix
    mlp_norm: Tensor
    gate_up: Matrix
    down: Matrix
    # The cache holds keys and values divided by these.
    key_scale: float = 1.0
    value_scale: float = 1.0

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        return self.qkv, self.attention_out, self.gate_up, self.down

    def quantized(self, quantization: Quantization | None, config: LlamaConfig) -> "Layer":
        if quantization == "int8":
            qkv, attention_out, gate_up, down = map(Int8Matrix.of, self.matrices)
            return replace(self, qkv=qkv, attention_out=attention_out, gate_up=gate_up, down=down)
        return self.in_fp8(config) if quantization else self

    def in_fp8(self, config: LlamaConfig) -> "Layer":
        """The cache's scales need no calibration, since the weights bound what they can make.

        A normalised input has the length sqrt(width), so no output exceeds that times the length
        of its row of weights. RoPE adds at most sqrt(2), and attention only averages values.
        """
        rows = (self.qkv.weight.float() * self.attention_norm).norm(dim=1).clamp(min=MIN_PEAK)
        scales = rows * math.sqrt(config.width) / FP8_MAX
        keys, values = scales[config.heads * config.head_dim :].chunk(2)
        value_scale = float(values.max())
        return replace(
            self,
            qkv=Fp8Matrix.of(self.qkv),
            attention_out=Fp8Matrix.of(self.attention_out, input_scale=value_scale),
            gate_up=Fp8Matrix.of(self.gate_up),
            down=Fp8Matrix.of(self.down),
            key_scale=float(keys.max()) * math.sqrt(2),
            value_scale=value_scale,
        )


@dataclass(frozen=True)
class Weights:
    config: LlamaConfig
    embedding: Tensor
    layers: Iterable[Layer]
    norm: Tensor
    head: Tensor
    # The type that the matrices take their inputs in, which is also the cache's. Beside int8
    # weights it is the model's own.
    matrix_dtype: torch.dtype


@dataclass(frozen=True)
class Checkpoint:
    """Gives one tensor at a time, so that it is never in memory in more bits than it is run in."""

    config: LlamaConfig
    # Takes a tensor's name and shape.
    read: Callable[[str, tuple[int, ...]], Tensor]
    has_head: bool

    def load(self, quantization: Quantization | None = None) -> Weights:
        config = self.config
        embedding = self.read("model.embed_tokens.weight", (config.vocab_size, config.width))
        head = self.read(_HEAD, embedding.shape) if self.has_head else embedding
        if self.has_head and torch.equal(head, embedding):
            head = embedding
        elif self.has_head and config.tied:
            logger.warning(
                "The model's config.json ties %s to the embedding, but the one that is stored "
                "differs. Sayline uses the stored one, as transformers does; vLLM would use the "
                "embedding. If that is intended, set tie_word_embeddings to false.",
                _HEAD,
            )
        layers = [layer.quantized(quantization, config) for layer in self._layers()]
        norm = self.read("model.norm.weight", (config.width,))
        return Weights(config, embedding, layers, norm, head, input_dtype(quantization, norm.dtype))

    def for_one_pass(self, loaded: Weights) -> Weights:
        """Unquantised weights that fit beside `loaded`: each layer is read when it is reached."""
        return replace(loaded, layers=self._layers(), matrix_dtype=loaded.norm.dtype)

    def _layers(self) -> Iterator[Layer]:
        return map(self._layer, range(self.config.layers))

    def _layer(self, index: int) -> Layer:
        config = self.config
        width, mlp = config.width, config.mlp_width
        q, kv = config.heads * config.head_dim, config.kv_heads * config.head_dim

        def part(name: str, *shape: int) -> Tensor:
            return self.read(f"model.layers.{index}.{name}.weight", shape)

        def stacked(block: str, columns: int, **rows: int) -> Matrix:
            parts = [part(f"{block}.{name}_proj", count, columns) for name, count in rows.items()]
            return Matrix(torch.cat(parts))

        return Layer(
            attention_norm=part("input_layernorm", width),
            qkv=stacked("self_attn", width, q=q, k=kv, v=kv),
            attention_out=stacked("self_attn", q, o=width),
            mlp_norm=part("post_attention_layernorm", width),
            gate_up=stacked("mlp", width, gate=mlp, up=mlp),
            down=stacked("mlp", mlp, down=width),
        )


def input_dtype(quantization: Quantization | None, dtype: torch.dtype) -> torch.dtype:
    """The `matrix_dtype` of a model of type `dtype`, once it is quantised."""
    return FP8 if quantization == "fp8" else dtype


def read_config(source: ModelSource) -> LlamaConfig:
    path = source.file("config.json")
    with reading(path):
        return LlamaConfig.from_json(read_json(path))


def open_checkpoint(source: ModelSource, device: torch.device, dtype: torch.dtype) -> Checkpoint:
    config = read_config(source)
    homes: dict[str, Path] = {}
    for path in weight_files(source):
        with reading(path), safe_open(path, "pt") as shard:
            homes |= dict.fromkeys(shard.keys(), path)

    def read(name: str, shape: tuple[int, ...]) -> Tensor:
        if name not in homes:
            raise ModelError(f"{source.name} lacks the tensor {name}. Download it again.")
        with reading(homes[name]), safe_open(homes[name], "pt") as shard:
            tensor: Tensor = shard.get_tensor(name)
        if tensor.shape != shape:
            raise ModelError(
                f"{name} in {source.name} has the shape {tuple(tensor.shape)}, but its config.json "
                f"implies {tuple(shape)}. Take both from the same model."
            )
        return tensor.to(device, dtype, copy=True)

    return Checkpoint(config, read, has_head=_HEAD in homes or not config.tied)


def random_checkpoint(config: LlamaConfig, device: torch.device, dtype: torch.dtype) -> Checkpoint:
    def draw(name: str, shape: tuple[int, ...]) -> Tensor:
        tensor = torch.empty(shape, device=device, dtype=dtype)
        if len(shape) == 1:
            return tensor.fill_(1)
        generator = torch.Generator(device).manual_seed(zlib.crc32(name.encode()))
        # Larger weights would magnify rounding as no trained model does, and fail the self-check.
        return tensor.uniform_(-0.01, 0.01, generator=generator)

    return Checkpoint(config, draw, has_head=not config.tied)
