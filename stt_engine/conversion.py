"""Writes a Whisper checkpoint in CTranslate2's form. Its own converter would need torch."""

from itertools import product
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from ctranslate2.specs import WhisperSpec
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from sayline_core.hub import read_json, reading

_TIMESTAMP_STEP_S = 0.02


def convert(config: Path, tokenizer: Path, weights: list[Path], folder: Path) -> None:
    fields = read_json(config)
    with reading(config):
        spec = WhisperSpec(
            fields["encoder_layers"],
            fields["encoder_attention_heads"],
            fields["decoder_layers"],
            fields["decoder_attention_heads"],
        )
        size = fields["vocab_size"]
    with reading(tokenizer):
        tokens = _tokens(tokenizer, size)
    spec.register_vocabulary(tokens)
    # Whatever is not text is ruled out, as fine-tuned models often list nothing to suppress.
    end, no_timestamps = tokens.index("<|endoftext|>"), tokens.index("<|notimestamps|>")
    spec.config.suppress_ids = sorted(
        {*(fields.get("suppress_tokens") or ()), *range(end + 1, size)}
    )
    spec.config.suppress_ids_begin = [tokens.index("Ġ"), end]
    spec.config.lang_ids = list(range(end + 2, tokens.index("<|translate|>", end, no_timestamps)))
    # The later half of the decoder's attention follows the audio, and so tells when a word is said.
    layers, heads = fields["decoder_layers"], fields["decoder_attention_heads"]
    spec.config.alignment_heads = list(product(range(layers // 2, layers), range(heads)))
    tensors = _Tensors(weights)
    with reading(weights[0]):
        _fill_encoder(spec.encoder, tensors)
        _fill_decoder(spec.decoder, tensors)
        spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(folder))


def _tokens(tokenizer: Path, size: int) -> list[str]:
    ids = Tokenizer.from_file(str(tokenizer)).get_vocab()
    tokens: list[str] = sorted(ids, key=ids.__getitem__)
    if not {"Ġ", "<|endoftext|>", "<|translate|>", "<|notimestamps|>"} <= ids.keys():
        raise ValueError("it lacks Whisper's special tokens")
    # Older tokenizers leave out the timestamps.
    return tokens + [f"<|{i * _TIMESTAMP_STEP_S:.2f}|>" for i in range(size - len(tokens))]


class _Tensors:
    def __init__(self, files: list[Path]) -> None:
        self._stored: dict[str, NDArray[Any]] = {}
        for file in files:
            with reading(file):
                self._stored |= {k.removeprefix("model."): v for k, v in load_file(file).items()}

    def __contains__(self, name: str) -> bool:
        return name in self._stored

    def take(self, name: str) -> NDArray[np.float32]:
        """Each is given once, so that a large model is not held twice."""
        return self._stored.pop(name).astype(np.float32, copy=False)

    def fill_norm(self, spec: Any, name: str) -> None:
        spec.gamma, spec.beta = self.take(f"{name}.weight"), self.take(f"{name}.bias")

    def fill_linear(self, spec: Any, *names: str) -> None:
        """Several layers are stacked into one. The keys' projection has no bias of its own."""
        weights = [self.take(f"{name}.weight") for name in names]
        biases = [
            np.zeros(len(weight), np.float32) if "k_proj" in name else self.take(f"{name}.bias")
            for name, weight in zip(names, weights, strict=True)
        ]
        spec.weight, spec.bias = np.concatenate(weights), np.concatenate(biases)


def _fill_encoder(spec: Any, tensors: _Tensors) -> None:
    tensors.fill_linear(spec.conv1, "encoder.conv1")
    tensors.fill_linear(spec.conv2, "encoder.conv2")
    _fill_stack(spec, tensors, "encoder")


def _fill_decoder(spec: Any, tensors: _Tensors) -> None:
    spec.embeddings.weight = embedding = tensors.take("decoder.embed_tokens.weight")
    tied = "proj_out.weight" not in tensors
    spec.projection.weight = embedding if tied else tensors.take("proj_out.weight")
    _fill_stack(spec, tensors, "decoder")
    for index, layer in enumerate(spec.layer):
        name = f"decoder.layers.{index}.encoder_attn"
        _fill_attention(layer.attention, tensors, name, ["q", "kv"])


def _fill_stack(spec: Any, tensors: _Tensors, stack: str) -> None:
    spec.position_encodings.encodings = tensors.take(f"{stack}.embed_positions.weight")
    tensors.fill_norm(spec.layer_norm, f"{stack}.layer_norm")
    for index, layer in enumerate(spec.layer):
        name = f"{stack}.layers.{index}"
        _fill_attention(layer.self_attention, tensors, f"{name}.self_attn", ["qkv"])
        tensors.fill_norm(layer.ffn.layer_norm, f"{name}.final_layer_norm")
        tensors.fill_linear(layer.ffn.linear_0, f"{name}.fc1")
        tensors.fill_linear(layer.ffn.linear_1, f"{name}.fc2")


def _fill_attention(spec: Any, tensors: _Tensors, name: str, stacked: list[str]) -> None:
    tensors.fill_norm(spec.layer_norm, f"{name}_layer_norm")
    for linear, parts in zip(spec.linear, stacked, strict=False):
        tensors.fill_linear(linear, *(f"{name}.{part}_proj" for part in parts))
    tensors.fill_linear(spec.linear[-1], f"{name}.out_proj")
