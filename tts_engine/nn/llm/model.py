"""Llama's forward pass."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding

from tts_engine.nn.llm.cache import KvCache, pages_for
from tts_engine.nn.llm.ops import Ops, Places
from tts_engine.nn.llm.scaled import Scaled
from tts_engine.nn.llm.weights import Weights


class Llama:
    """Prefill and decoding are one path: each row is a token, with its slot and its position.

    A layer stores every row's keys before any row attends, so a batch may hold whole prompts,
    parts of prompts and single new tokens, of any number of sequences.
    """

    def __init__(self, weights: Weights, ops: Ops, *, slots: int, pages: int, context: int) -> None:
        config, device = weights.config, weights.embedding.device
        self.weights = weights
        self.ops = ops
        self.cache = KvCache(
            config,
            slots=slots,
            pages=pages,
            context=context,
            device=device,
            dtype=weights.matrix_dtype,
        )
        self._rotations = config.rotations(self.cache.context).to(device)

    @classmethod
    def for_batch(cls, weights: Weights, ops: Ops, sequences: int, tokens: int) -> "Llama":
        """With a slot for each of a fixed number of sequences, and its pages already in place."""
        pages = sequences * pages_for(tokens)
        llama = cls(weights, ops, slots=sequences, pages=pages, context=tokens)
        llama.cache.table[:sequences] = torch.arange(pages).view(sequences, -1)
        return llama

    def __call__(self, tokens: Tensor, slots: Tensor, positions: Tensor) -> Tensor:
        """The final hidden state of each row, ready for the head: [rows, width]."""
        ops, weights = self.ops, self.weights
        eps, dtype = weights.config.norm_eps, weights.matrix_dtype
        places = Places(slots.contiguous(), positions.contiguous(), self.cache.table)
        update = Scaled(embedding(tokens, weights.embedding))
        residual = torch.zeros_like(update.values)
        for layer, cache in zip(weights.layers, self.cache.layers, strict=True):
            normed = ops.add_norm(residual, update, layer.attention_norm, eps, dtype)
            qkv = layer.qkv(normed, ops)
            queries = ops.rotate_and_store(
                qkv, self._rotations, cache, places, layer.key_scale, layer.value_scale
            )
            update = layer.attention_out(Scaled(ops.attend(queries, cache, places).flatten(1)), ops)
            normed = ops.add_norm(residual, update, layer.mlp_norm, eps, dtype)
            update = layer.down(ops.gate(layer.gate_up(normed, ops), dtype), ops)
        return ops.add_norm(residual, update, weights.norm, eps, residual.dtype).values


def read_whole(weights: Weights, ops: Ops, sequences: Sequence[Sequence[int]]) -> Sequence[Tensor]:
    """Each sequence's hidden states [tokens, width], from a single pass."""
    lengths = list(map(len, sequences))
    llama = Llama.for_batch(weights, ops, len(sequences), max(lengths))
    rows = [(token, slot, at) for slot, ids in enumerate(sequences) for at, token in enumerate(ids)]
    return torch.split(llama(*torch.tensor(rows, device=weights.norm.device).unbind(1)), lengths)
