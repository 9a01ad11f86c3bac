"""A Llama's shape, as its config.json gives it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sayline_core.errors import ModelError

_LLAMA3_ROPE_KEYS = (
    "factor",
    "low_freq_factor",
    "high_freq_factor",
    "original_max_position_embeddings",
)


@dataclass(frozen=True)
class LlamaConfig:
    vocab_size: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    norm_eps: float
    max_positions: int
    tied: bool
    rope: Mapping[str, Any]

    @classmethod
    def from_json(cls, raw: Mapping[str, Any]) -> "LlamaConfig":
        # transformers 5 writes `rope_parameters` where earlier versions wrote two keys.
        rope = {"rope_theta": raw.get("rope_theta", 10000.0)}
        rope |= raw.get("rope_parameters") or raw.get("rope_scaling") or {}
        rope.setdefault("rope_type", rope.get("type", "default"))
        for name, value, supported in (
            ("model_type", raw.get("model_type"), ["llama"]),
            ("rope_type", rope["rope_type"], ["default", "llama3"]),
            ("hidden_act", raw.get("hidden_act", "silu"), ["silu"]),
            ("attention_bias", raw.get("attention_bias", False), [False]),
            ("mlp_bias", raw.get("mlp_bias", False), [False]),
            ("quantization_config", raw.get("quantization_config"), [None]),
        ):
            if value not in supported:
                raise ModelError(
                    f"The model's config.json has {name} = {value!r}, which Sayline cannot run. "
                    "Give an unquantised Llama checkpoint, such as Orpheus as published."
                )
        for key in _LLAMA3_ROPE_KEYS if rope["rope_type"] == "llama3" else ():
            rope[key] = float(rope[key])
        heads = raw["num_attention_heads"]
        return cls(
            vocab_size=raw["vocab_size"],
            width=raw["hidden_size"],
            mlp_width=raw["intermediate_size"],
            layers=raw["num_hidden_layers"],
            heads=heads,
            kv_heads=raw.get("num_key_value_heads") or heads,
            head_dim=raw.get("head_dim") or raw["hidden_size"] // heads,
            norm_eps=raw["rms_norm_eps"],
            max_positions=raw["max_position_embeddings"],
            tied=raw.get("tie_word_embeddings", False),
            rope=rope,
        )

    @property
    def layer_weights(self) -> int:
        """How many numbers one layer's matrices hold."""
        attention = 2 * (self.heads + self.kv_heads) * self.head_dim
        return self.width * (attention + 3 * self.mlp_width)

    def rotations(self, positions: int) -> Tensor:
        """RoPE's cosines and sines, in float32: [positions, 2, head_dim / 2]."""
        rope = self.rope
        frequency = 1.0 / rope["rope_theta"] ** (torch.arange(0, self.head_dim, 2) / self.head_dim)
        if rope["rope_type"] == "llama3":
            # Slow dimensions are slowed by `factor`, fast ones are kept, and those between blend.
            turns = frequency * rope["original_max_position_embeddings"] / (2 * math.pi)
            low, high = rope["low_freq_factor"], rope["high_freq_factor"]
            kept = ((turns - low) / (high - low)).clamp(0, 1)
            frequency = torch.lerp(frequency / rope["factor"], frequency, kept)
        angles = torch.outer(torch.arange(positions).float(), frequency)
        return torch.stack([angles.cos(), angles.sin()], dim=1)
