"""Scores sampled frames with the plain model: no kernels, graphs, pages or quantisation."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from tts_engine.models.orpheus.checks.trial import Frames
from tts_engine.models.orpheus.family import LAYOUT
from tts_engine.nn.llm.config import LlamaConfig
from tts_engine.nn.llm.weights import Layer, Weights
from tts_engine.runners.interface import TokenRequest

# A layer takes this many tokens at once. More would need memory that a small card lacks.
_CHUNK_TOKENS = 2048


def shortfalls(weights: Weights, spoken: dict[TokenRequest, Frames]) -> list[Tensor]:
    """For each request, how far each of its tokens is below the plain model's top-p cut-off.

    The unit is the standard deviation of the logits, and the shape is [frames, frame positions]. An
    exact path has no shortfall, whatever it draws. `weights` must not be quantised.
    """
    sequences = [[*request.prompt, *LAYOUT.token_ids(frames)] for request, frames in spoken.items()]
    audio_ids = LAYOUT.frame_size * LAYOUT.codebook_size
    heads = weights.head[LAYOUT.first_id :][:audio_ids].unflatten(0, (LAYOUT.frame_size, -1))
    results = []
    for (request, frames), hidden in zip(
        spoken.items(), read_plainly(weights, sequences), strict=True
    ):
        codes = torch.tensor(frames, device=hidden.device).T
        before = hidden[len(request.prompt) - 1 : -1].unflatten(0, (-1, LAYOUT.frame_size))
        logits = (before.transpose(0, 1) @ heads.mT).float()  # [frame positions, frames, codes]
        results.append(_shortfall(logits, codes, request).T)
    return results


def read_plainly(weights: Weights, sequences: Sequence[Sequence[int]]) -> list[Tensor]:
    """Each sequence's hidden states [tokens, width].

    All of them pass through a layer before the next is read, so a thousand sequences need neither
    a cache nor a second copy of the weights.
    """
    config, device = weights.config, weights.embedding.device
    tokens = pad_sequence([torch.tensor(ids) for ids in sequences], batch_first=True).to(device)
    rotations = config.rotations(tokens.shape[1]).to(device)
    hidden = functional.embedding(tokens, weights.embedding)
    chunks = hidden.split(max(1, _CHUNK_TOKENS // tokens.shape[1]))
    for layer in weights.layers:
        for chunk in chunks:
            chunk += _attention(chunk, layer, config, rotations)
            chunk += _mlp(chunk, layer, config)
    for chunk in chunks:
        chunk.copy_(_norm(chunk, weights.norm, config))
    return [row[: len(ids)] for row, ids in zip(hidden, sequences, strict=True)]


def _attention(x: Tensor, layer: Layer, config: LlamaConfig, rotations: Tensor) -> Tensor:
    qkv = functional.linear(_norm(x, layer.attention_norm, config), layer.qkv.weight)
    heads = qkv.unflatten(2, (-1, config.head_dim)).transpose(1, 2)  # [rows, heads, tokens, dim]
    cos, sin = rotations.unbind(1)
    low, high = heads[:, : -config.kv_heads].chunk(2, dim=-1)
    rotated = torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1).to(x.dtype)
    queries, keys = rotated.split([config.heads, config.kv_heads], dim=1)
    mixed = functional.scaled_dot_product_attention(
        queries, keys, heads[:, -config.kv_heads :], is_causal=True, enable_gqa=True
    )
    return functional.linear(mixed.transpose(1, 2).flatten(2), layer.attention_out.weight)


def _mlp(x: Tensor, layer: Layer, config: LlamaConfig) -> Tensor:
    gate_up = functional.linear(_norm(x, layer.mlp_norm, config), layer.gate_up.weight)
    gates, values = gate_up.chunk(2, dim=-1)
    return functional.linear(functional.silu(gates) * values, layer.down.weight)


def _norm(x: Tensor, weight: Tensor, config: LlamaConfig) -> Tensor:
    normed = functional.rms_norm(x.float(), weight.shape, weight.float(), config.norm_eps)
    return normed.to(x.dtype)


def _shortfall(logits: Tensor, codes: Tensor, request: TokenRequest) -> Tensor:
    """`logits` is [frame positions, frames, codes], and `codes` is [frame positions, frames]."""
    picked = torch.zeros_like(logits).scatter_(2, codes[:, :, None], 1)
    seen = picked.cumsum(1) > picked
    penalty = request.repetition_penalty
    logits = logits.where(~seen, torch.where(logits > 0, logits / penalty, logits * penalty))
    ranked = logits.sort(descending=True).values
    mass = (ranked / request.temperature).softmax(2).cumsum(2)
    cut_off = ranked.gather(2, (mass[:, :, :-1] < request.top_p).sum(2, keepdim=True))
    below = (cut_off - logits.gather(2, codes[:, :, None]))[:, :, 0]
    return below.clamp(min=0) / logits.std(2)
