"""The sizes of a Llama, as its graph has them."""

from dataclasses import dataclass
from typing import Any, Self

# The longest prompt and reply together, in tokens.
CONTEXT_TOKENS = 2048
# ONNX Runtime rotates only heads of a multiple of this size. Others are padded with zeros.
_HEAD_MULTIPLE = 16


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        width, heads = config["hidden_size"], config["num_attention_heads"]
        kv_heads = config.get("num_key_value_heads") or heads
        head_size = config.get("head_dim") or width // heads
        return cls(config["num_hidden_layers"], width, heads, kv_heads, head_size)

    @property
    def padded_head_size(self) -> int:
        return self.head_size + -self.head_size % _HEAD_MULTIPLE

    @property
    def cache(self) -> tuple[int, int, int, int]:
        """The shape of one layer's keys, or of its values."""
        return 1, self.kv_heads, CONTEXT_TOKENS, self.padded_head_size
