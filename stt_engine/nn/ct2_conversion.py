"""Writes a Whisper checkpoint in CTranslate2's form. Its own converter would need torch."""

from pathlib import Path
from typing import Any

from ctranslate2.specs import WhisperSpec

from stt_engine.nn.source import Source


def convert(source: Source, folder: Path) -> None:
    encoder, decoder, tokens = source.encoder, source.decoder, source.tokens
    spec = WhisperSpec(encoder.layers, encoder.heads, decoder.layers, decoder.heads)
    spec.register_vocabulary(tokens)
    end = tokens.index("<|endoftext|>")
    spec.config.suppress_ids = source.suppress_ids
    spec.config.suppress_ids_begin = [tokens.index("Ġ"), end]
    spec.config.lang_ids = list(range(end + 2, tokens.index("<|translate|>")))
    spec.config.alignment_heads = source.alignment_heads
    _fill_linear(spec.encoder.conv1, source, "encoder.conv1")
    _fill_linear(spec.encoder.conv2, source, "encoder.conv2")
    _fill_stack(spec.encoder, source, "encoder")
    _fill_decoder(spec.decoder, source)
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(folder))


def _fill_decoder(spec: Any, source: Source) -> None:
    spec.embeddings.weight = source.tensor("decoder.embed_tokens.weight")
    spec.projection.weight = source.output_projection()
    _fill_stack(spec, source, "decoder")
    for index, layer in enumerate(spec.layer):
        name = f"decoder.layers.{index}.encoder_attn"
        _fill_attention(layer.attention, source, name, ["q", "kv"])


def _fill_stack(spec: Any, source: Source, stack: str) -> None:
    spec.position_encodings.encodings = source.tensor(f"{stack}.embed_positions.weight")
    _fill_norm(spec.layer_norm, source, f"{stack}.layer_norm")
    for index, layer in enumerate(spec.layer):
        name = f"{stack}.layers.{index}"
        _fill_attention(layer.self_attention, source, f"{name}.self_attn", ["qkv"])
        _fill_norm(layer.ffn.layer_norm, source, f"{name}.final_layer_norm")
        _fill_linear(layer.ffn.linear_0, source, f"{name}.fc1")
        _fill_linear(layer.ffn.linear_1, source, f"{name}.fc2")


def _fill_attention(spec: Any, source: Source, name: str, stacked: list[str]) -> None:
    _fill_norm(spec.layer_norm, source, f"{name}_layer_norm")
    for linear, parts in zip(spec.linear, stacked, strict=False):
        _fill_linear(linear, source, *(f"{name}.{part}_proj" for part in parts))
    _fill_linear(spec.linear[-1], source, f"{name}.out_proj")


def _fill_norm(spec: Any, source: Source, name: str) -> None:
    spec.gamma, spec.beta = source.norm(name)


def _fill_linear(spec: Any, source: Source, *names: str) -> None:
    spec.weight, spec.bias = source.linear(*names)
