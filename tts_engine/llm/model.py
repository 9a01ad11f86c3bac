"""Llama's forward pass."""

import torch
from torch import Tensor
from torch.nn.functional import embedding, linear

from tts_engine.llm.cache import KvCache
from tts_engine.llm.ops import Ops, Places
from tts_engine.llm.weights import Weights


class Llama:
    """Prefill and decoding are one path: each row is a token, with its seat and its position.

    A layer stores every row's keys before any row attends, so a batch may hold whole prompts,
    parts of prompts and single new tokens, of any number of sequences.
    """

    def __init__(self, weights: Weights, cache: KvCache, ops: Ops) -> None:
        self.weights = weights
        self.cache = cache
        self._ops = ops
        self._rotations = weights.config.rotations(cache.context).to(weights.embedding.device)

    def __call__(self, tokens: Tensor, seats: Tensor, positions: Tensor) -> Tensor:
        """The final hidden state of each row, ready for the head: [rows, width]."""
        ops, weights, eps = self._ops, self.weights, self.weights.config.norm_eps
        places = Places(seats.contiguous(), positions.contiguous(), self.cache.table)
        update = embedding(tokens, weights.embedding)
        residual = torch.zeros_like(update)
        for layer, cache in zip(weights.layers, self.cache.layers, strict=True):
            x = ops.add_norm(residual, update, layer.attention_norm, eps)
            queries = ops.rotate_and_store(linear(x, layer.qkv), self._rotations, cache, places)
            update = linear(ops.attend(queries, cache, places).flatten(1), layer.attention_out)
            x = ops.add_norm(residual, update, layer.mlp_norm, eps)
            update = linear(ops.gate(linear(x, layer.gate_up)), layer.down)
        return ops.add_norm(residual, update, weights.norm, eps)
