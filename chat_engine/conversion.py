"""Writes a Llama checkpoint in CTranslate2's form. Its own converter would need torch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from ctranslate2.specs import Activation, RotaryScalingType, TransformerDecoderModelSpec
from numpy.typing import NDArray
from safetensors import safe_open
from tokenizers import Tokenizer

from sayline_core.errors import ModelError
from sayline_core.hub import read_json, reading

_Read = Callable[[str], NDArray[np.float32]]


def convert(config: Path, tokenizer: Path, weights: list[Path], folder: Path) -> None:
    fields = read_json(config)
    with reading(config):
        spec, size = _empty_spec(fields), fields["vocab_size"]
    with reading(tokenizer):
        names = Tokenizer.from_file(str(tokenizer))
        tokens = [names.id_to_token(id) or f"<unused {id}>" for id in range(size)]
    spec.register_vocabulary(tokens)
    # It must know these, but the generator is given its prompt and its ends in full.
    spec.config.unk_token = spec.config.bos_token = spec.config.eos_token = tokens[0]
    with reading(weights[0]):
        _fill(spec.decoder, _reader(weights), tied=fields.get("tie_word_embeddings", False))
        spec.validate()
    spec.optimize()
    spec.save(str(folder))


def _empty_spec(fields: dict[str, Any]) -> Any:
    rope = fields.get("rope_parameters") or fields.get("rope_scaling") or {}
    scaling = rope.get("rope_type") or rope.get("type") or "default"
    if scaling not in ("default", "llama3"):
        raise ModelError(f"RoPE scaling by {scaling!r} is not supported. Use --llm-url.")
    heads = fields["num_attention_heads"]
    spec = TransformerDecoderModelSpec.from_config(
        fields["num_hidden_layers"],
        heads,
        num_heads_kv=fields.get("num_key_value_heads", heads),
        head_dim=fields.get("head_dim"),
        activation=Activation.SWISH,
        ffn_glu=True,
        rms_norm=True,
        rotary_dim=0,
        rotary_interleave=False,
        rotary_base=rope.get("rope_theta") or fields.get("rope_theta", 10_000),
        rotary_scaling_type=RotaryScalingType.Llama3 if scaling == "llama3" else None,
        rotary_scaling_factor=rope.get("factor", 1),
        original_max_position_embeddings=rope.get("original_max_position_embeddings", 0),
    )
    if scaling == "llama3":
        for layer in spec.decoder.layer:
            layer.self_attention.rotary_low_freq_factor = float(rope["low_freq_factor"])
            layer.self_attention.rotary_high_freq_factor = float(rope["high_freq_factor"])
    spec.config.layer_norm_epsilon = fields["rms_norm_eps"]
    return spec


def _reader(files: list[Path]) -> _Read:
    homes: dict[str, Any] = {}
    for path in files:
        with reading(path):
            file: Any = safe_open(path, "numpy")
            homes |= dict.fromkeys(file.keys(), file)
    return lambda name: homes[f"{name}.weight"].get_tensor(f"{name}.weight").astype(np.float32)


def _fill(decoder: Any, read: _Read, *, tied: bool) -> None:
    decoder.scale_embeddings = False
    decoder.layer_norm.gamma = read("model.norm")
    _quantize(decoder.embeddings, read("model.embed_tokens"))
    _quantize(decoder.projection, read("model.embed_tokens" if tied else "lm_head"))
    for index, layer in enumerate(decoder.layer):
        name, attention, ffn = f"model.layers.{index}", layer.self_attention, layer.ffn
        attention.layer_norm.gamma = read(f"{name}.input_layernorm")
        stacked = [read(f"{name}.self_attn.{part}_proj") for part in "qkv"]
        _quantize(attention.linear[0], np.concatenate(stacked))
        _quantize(attention.linear[1], read(f"{name}.self_attn.o_proj"))
        ffn.layer_norm.gamma = read(f"{name}.post_attention_layernorm")
        _quantize(ffn.linear_0, read(f"{name}.mlp.gate_proj"))
        _quantize(ffn.linear_0_noact, read(f"{name}.mlp.up_proj"))
        _quantize(ffn.linear_1, read(f"{name}.mlp.down_proj"))


def _quantize(spec: Any, weight: NDArray[np.float32]) -> None:
    """As each is read, since a whole model in float32 may not fit in memory."""
    peaks = np.abs(weight).max(axis=1)
    spec.weight_scale = scale = 127 / np.where(peaks > 0, peaks, np.float32(127))
    spec.weight = np.rint(weight * scale[:, None]).astype(np.int8)
