"""A Llama's tensors: read from safetensors, or drawn at random for a benchmark."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from tts_engine.hub import MissingFile, ModelSource, read_json, reading
from tts_engine.interface import ModelError
from tts_engine.llm.config import LlamaConfig

_SINGLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_HEAD = "lm_head.weight"


@dataclass(frozen=True)
class Layer:
    attention_norm: Tensor
    qkv: Tensor
    attention_out: Tensor
    mlp_norm: Tensor
    gate_up: Tensor
    down: Tensor


@dataclass(frozen=True)
class Weights:
    config: LlamaConfig
    embedding: Tensor
    layers: list[Layer]
    norm: Tensor
    head: Tensor


def read_config(source: ModelSource) -> LlamaConfig:
    path = source.file("config.json")
    with reading(path):
        return LlamaConfig.from_json(read_json(path))


def weight_files(source: ModelSource) -> list[Path]:
    """Only the weights: Orpheus's repository also holds tens of gigabytes of optimiser state."""
    if single := source.cached(_SINGLE):
        return [single]
    try:
        index = source.file(_INDEX)
    except MissingFile:
        return [source.file(_SINGLE)]
    with reading(index):
        shards = sorted(set(read_json(index)["weight_map"].values()))
    return [source.file(shard) for shard in shards]


def load_weights(source: ModelSource, device: torch.device, dtype: torch.dtype) -> Weights:
    config = read_config(source)
    homes: dict[str, Path] = {}
    for path in weight_files(source):
        with reading(path), safe_open(path, "pt") as shard:
            homes |= dict.fromkeys(shard.keys(), path)

    def read(name: str, *shape: int) -> Tensor:
        if name not in homes:
            raise ModelError(f"{source.name} lacks the tensor {name}. Download it again.")
        # One tensor at a time, so that a float32 checkpoint is never in memory whole.
        with reading(homes[name]), safe_open(homes[name], "pt") as shard:
            tensor: Tensor = shard.get_tensor(name)
        if tensor.shape != shape:
            raise ModelError(
                f"{name} in {source.name} has the shape {tuple(tensor.shape)}, but its config.json "
                f"implies {shape}. Take both from the same model."
            )
        return tensor.to(device, dtype, copy=True)

    return _assemble(config, read, own_head=_HEAD in homes or not config.tied)


def random_weights(config: LlamaConfig, device: torch.device, dtype: torch.dtype) -> Weights:
    generator = torch.Generator(device).manual_seed(0)

    def draw(name: str, *shape: int) -> Tensor:
        tensor = torch.empty(shape, device=device, dtype=dtype)
        if len(shape) == 1:
            return tensor.fill_(1)
        return tensor.uniform_(-0.03, 0.03, generator=generator)

    return _assemble(config, draw, own_head=not config.tied)


def _assemble(config: LlamaConfig, get: Callable[..., Tensor], *, own_head: bool) -> Weights:
    width, mlp = config.width, config.mlp_width
    q, kv = config.heads * config.head_dim, config.kv_heads * config.head_dim

    def layer(index: int) -> Layer:
        def part(name: str, *shape: int) -> Tensor:
            return get(f"model.layers.{index}.{name}.weight", *shape)

        qkv = zip("qkv", (q, kv, kv), strict=True)
        return Layer(
            attention_norm=part("input_layernorm", width),
            qkv=torch.cat([part(f"self_attn.{name}_proj", rows, width) for name, rows in qkv]),
            attention_out=part("self_attn.o_proj", width, q),
            mlp_norm=part("post_attention_layernorm", width),
            gate_up=torch.cat([part(f"mlp.{name}_proj", mlp, width) for name in ("gate", "up")]),
            down=part("mlp.down_proj", width, mlp),
        )

    embedding = get("model.embed_tokens.weight", config.vocab_size, width)
    head = get(_HEAD, config.vocab_size, width) if own_head else embedding
    if own_head and torch.equal(head, embedding):
        head = embedding
    layers = [layer(index) for index in range(config.layers)]
    return Weights(config, embedding, layers, get("model.norm.weight", width), head)
