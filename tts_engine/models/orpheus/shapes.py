"""Orpheus-3B without its files: random weights of its shapes make noise, at its true speed.

`simulated_lead_in.add_lead_in` makes that noise begin as the real model's speech does.
"""

from collections.abc import Sequence
from typing import Any

ORPHEUS_3B: dict[str, Any] = {
    "model_type": "llama",
    "vocab_size": 156940,
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_hidden_layers": 28,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 131072,
    "tie_word_embeddings": True,
    "rope_theta": 500000.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 32.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
}


def encode_roughly(text: str) -> Sequence[int]:
    """About as many tokens as Llama 3 makes of English, for weights that have no tokenizer."""
    return list(text.encode()[::3])
