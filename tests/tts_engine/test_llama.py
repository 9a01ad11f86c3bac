"""Our forward pass against transformers'."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from tests.support.llm import make_llama
from tts_engine.llm.config import LlamaConfig
from tts_engine.orpheus.loader import ORPHEUS_3B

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
    llama = make_llama(SMOL, seats=2, pages=4)
    seats = [llama.cache.reserve(len(ids)) for ids in prompts]
    rows = [
        [(t, seat, at) for at, t in enumerate(ids)]
        for ids, seat in zip(prompts, seats, strict=True)
    ]
    assert len(prompts[0]) > 64 + 10  # more than a page

    prefilled = logits(llama, rows[0][:-10] + rows[1][:-10])
    close = {"atol": 5e-4, "rtol": 0}
    torch.testing.assert_close(prefilled, torch.cat([each[:-10] for each in expected]), **close)
    for at in range(-10, 0):
        decoded = logits(llama, [rows[0][at], rows[1][at]])
        torch.testing.assert_close(decoded, torch.stack([each[at] for each in expected]), **close)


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
