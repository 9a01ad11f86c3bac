import pytest
import torch
from transformers import (
    LogitsProcessorList,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from tts_engine.nn.llm.ops import sample

DRAWS = 20_000


@pytest.mark.parametrize("settings", [(0.6, 0.8, 50, 1.1), (1.5, 1.0, 5, 1.3), (1.0, 0.3, 50, 2.0)])
def test_samples_what_transformers_would(settings):
    temperature, top_p, top_k, penalty = settings
    logits = torch.randn(1, 50, generator=torch.Generator().manual_seed(0)) * 2
    history = torch.arange(0, 50, 3)[None]
    expected = LogitsProcessorList(
        [
            RepetitionPenaltyLogitsProcessor(penalty),
            TemperatureLogitsWarper(temperature),
            TopKLogitsWarper(top_k),
            TopPLogitsWarper(top_p),
        ]
    )(history, logits.clone()).softmax(-1)[0]

    seen = torch.zeros(1, 50, dtype=torch.bool).scatter(1, history, True)
    rows = [each.expand(DRAWS, -1) for each in (logits, seen, torch.tensor([settings]))]
    chosen = sample(*rows, torch.arange(DRAWS) / DRAWS)
    torch.testing.assert_close(chosen.bincount(minlength=50) / DRAWS, expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("settings", [(0, 1, 4, 1), (1, 0, 4, 1), (1, 1, 1, 1)])
def test_each_way_to_ask_for_the_best_token_gives_it(settings):
    logits = torch.tensor([[1.0, 30.0, 30.1, -5.0]]).expand(3, -1)
    draws = torch.tensor([0.0, 0.5, 0.9999999])
    chosen = sample(logits, logits > 99, torch.tensor([settings]).float().expand(3, -1), draws)
    assert chosen.tolist() == [2, 2, 2]
