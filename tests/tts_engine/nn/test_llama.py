"""Our forward pass against transformers'."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import rms_norm
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from tests.support.llm import CPU, checkpoint, generate, make_runner, request
from tests.support.replay import Replay
from tts_engine.models.orpheus.shapes import ORPHEUS_3B
from tts_engine.nn.llm import ops
from tts_engine.nn.llm.config import LlamaConfig
from tts_engine.nn.llm.model import Llama, read_whole
from tts_engine.nn.llm.weights import Checkpoint

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = [
    "The river that runs through the town freezes every winter, and children skate on it. " * 5,
    "Two plus two is four, and four plus four is eight. What comes next is left to the reader.",
]


def logits(llama, rows):
    return llama(*torch.tensor(rows).unbind(1)) @ llama.weights.head.T


def test_logits_match_on_real_weights_after_prefill_and_cached_decoding():
    prompts = AutoTokenizer.from_pretrained(SMOL)(TEXTS).input_ids
    reference = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    with torch.no_grad():
        expected = [reference(torch.tensor([ids])).logits[0] for ids in prompts]
    llama = Llama.for_batch(checkpoint(SMOL).load(), ops, sequences=2, tokens=128)
    rows = [[(t, slot, at) for at, t in enumerate(ids)] for slot, ids in enumerate(prompts)]
    assert len(prompts[0]) > 64 + 10  # more than a page

    prefilled = logits(llama, rows[0][:-10] + rows[1][:-10])
    close = {"atol": 5e-4, "rtol": 0}
    torch.testing.assert_close(prefilled, torch.cat([each[:-10] for each in expected]), **close)
    for at in range(-10, 0):
        decoded = logits(llama, [rows[0][at], rows[1][at]])
        torch.testing.assert_close(decoded, torch.stack([each[at] for each in expected]), **close)


def test_fp8_stays_close_to_float32_on_real_weights_and_int8_closer():
    prompts = AutoTokenizer.from_pretrained(SMOL)(TEXTS).input_ids

    def log_chances(weights):
        return (torch.cat(read_whole(weights, ops, prompts)) @ weights.head.T).log_softmax(1)

    exact, *rounded = (log_chances(checkpoint(SMOL).load(each)) for each in (None, "int8", "fp8"))
    int8_kl, fp8_kl = ((exact.exp() * (exact - each)).sum(1).mean() for each in rounded)
    assert 1e-3 < fp8_kl < 0.05
    assert 1e-4 < int8_kl < fp8_kl / 3
    assert all((exact.argmax(1) == each.argmax(1)).float().mean() > 0.85 for each in rounded)


def test_int8_gives_the_expected_ids_from_replayed_graphs(tiny):
    replay = Replay(ops)
    placement = replace(
        CPU, dtype=torch.bfloat16, quantization="int8", llm_ops=replay, capture=lambda: replay
    )
    runner = make_runner(tiny.model, placement)
    assert {each.weight.dtype for each in runner.model.weights.layers[0].matrices} == {torch.int8}
    assert runner.model.cache.layers[0].dtype == torch.bfloat16
    sentences = [tiny.sentence("Of course", voice) for voice in ("tara", "leo")]
    ids = generate(runner, [request(s["prompt_ids"]) for s in sentences])
    assert ids == [s["output_ids"] for s in sentences]


@pytest.mark.parametrize(
    ("sign", "tied", "warns"), [(1, True, False), (-1, True, True), (-1, False, False)]
)
def test_a_stored_head_is_used_with_a_warning_if_it_should_be_tied(tiny, caplog, sign, tied, warns):
    source = checkpoint(tiny.model)

    def read(name, shape):
        if name == "lm_head.weight":
            return sign * source.read("model.embed_tokens.weight", shape)
        return source.read(name, shape)

    weights = Checkpoint(replace(source.config, tied=tied), read, has_head=True).load()
    assert torch.equal(weights.head, sign * weights.embedding)
    assert ("tie_word_embeddings" in caplog.text) == warns


def test_the_caches_scales_leave_room_for_the_largest_key_and_value_possible(tiny):
    source = checkpoint(tiny.model)
    config, layer = source.config, source.load().layers[0]
    rows = layer.qkv.weight * layer.attention_norm
    worst_inputs = rms_norm(rows, [config.width])  # each lies along a row of weights
    keys, values = (worst_inputs * rows).sum(1)[config.heads * config.head_dim :].chunk(2)
    scaled = layer.in_fp8(config)
    assert keys.max() * 2**0.5 / scaled.key_scale == pytest.approx(448, rel=1e-3)
    assert values.max() / scaled.value_scale == pytest.approx(448, rel=1e-3)


@pytest.mark.parametrize("as_saved_by_transformers", [False, True])
def test_llama3_rope_scaling_matches(as_saved_by_transformers):
    config = AutoConfig.for_model(**ORPHEUS_3B)
    cos, sin = LlamaRotaryEmbedding(config)(torch.zeros(1), torch.arange(4096)[None])
    raw = config.to_dict() if as_saved_by_transformers else ORPHEUS_3B
    expected = torch.stack([cos[0, :, :64], sin[0, :, :64]], dim=1)
    torch.testing.assert_close(
        LlamaConfig.from_json(raw).rotations(4096), expected, atol=1e-3, rtol=0
    )


def test_the_benchmarks_shapes_are_orpheus_3bs():
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**ORPHEUS_3B))
    assert model.num_parameters() == 3_300_867_072
