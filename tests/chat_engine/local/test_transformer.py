"""The graph and its cache, on a tiny Llama with all that SmolLM2 lacks."""

import numpy as np
import pytest

from chat_engine.local.conversion import convert
from chat_engine.local.shape import Shape
from chat_engine.local.transformer import Transformer
from sayline_core.errors import ModelError
from sayline_core.hub import read_json

ROPE = {
    "rope_type": "llama3",
    "rope_theta": 1000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
CHUNK_TOKENS = 32
FIRST, SECOND = np.random.default_rng(0).integers(0, 99, (2, 3 * CHUNK_TOKENS)).tolist()


@pytest.fixture(scope="module")
def original():
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=99,
        hidden_size=40,
        intermediate_size=136,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=12,
        initializer_range=0.2,
        rope_parameters=ROPE,
    )
    return LlamaForCausalLM(config).requires_grad_(False)


@pytest.fixture(scope="module")
def folder(original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    original.save_pretrained(folder)
    convert(folder / "config.json", [folder / "model.safetensors"], folder)
    return folder


def load(folder):
    return Transformer(folder, Shape.of(read_json(folder / "config.json")), 1)


def read(transformer, tokens):
    """The logits, and how many steps they took."""
    for steps in range(1, 9):
        if (logits := transformer.step(tokens, CHUNK_TOKENS)) is not None:
            return logits, steps
    raise AssertionError("it makes no progress")


def error(logits, expected):
    return np.linalg.norm(logits - expected) / np.linalg.norm(expected)


def test_its_logits_are_those_of_transformers(original, folder):
    import torch

    expected, transformer = original(torch.tensor([FIRST])).logits[0].numpy(), load(folder)
    for length in (1, 2, 70, 71, 72, len(FIRST), 5):
        assert error(read(transformer, FIRST[:length])[0], expected[length - 1]) < 0.06


@pytest.mark.parametrize(("cache_bytes", "steps"), [(2**20, 1), (2**15, 2)])
def test_another_sequence_changes_nothing_but_what_must_be_read_again(
    folder, monkeypatch, cache_bytes, steps
):
    monkeypatch.setattr("chat_engine.local.transformer.CACHE_BYTES", cache_bytes)
    transformer = load(folder)
    expected, cold_steps = read(transformer, FIRST)
    assert (cold_steps, transformer.has_read(FIRST)) == (3, True)
    read(transformer, FIRST[:CHUNK_TOKENS] + SECOND)
    logits, warm_steps = read(transformer, FIRST)
    assert error(logits, expected) < 0.01
    assert warm_steps == steps


def test_a_scaling_that_it_does_not_know_is_refused(folder, tmp_path):
    config = tmp_path / "config.json"
    config.write_text((folder / "config.json").read_text().replace("llama3", "yarn"))
    with pytest.raises(ModelError, match=r"'yarn'.*--llm-url"):
        convert(config, [folder / "model.safetensors"], tmp_path)
