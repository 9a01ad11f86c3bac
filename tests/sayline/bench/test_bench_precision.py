"""`bench precision` must judge a speech model by what the server would draw from it."""

from dataclasses import replace

import pytest
import torch

from sayline.app.engine_spec import EngineSpec
from sayline.bench import precision
from sayline.bench.speech_scores import SpeechScores
from tts_engine.models.orpheus.family import LAYOUT, ORPHEUS
from tts_engine.nn.llm import ops

SCORES, STOP = SpeechScores(ORPHEUS), LAYOUT.codebook_size


@pytest.fixture(scope="module")
def head():
    torch.manual_seed(0)
    return torch.randn(LAYOUT.ids_at(6).stop, 1) * 3


def test_the_chances_are_those_of_the_servers_sampler(head):
    ids = LAYOUT.ids_at(2)
    logits = head[ids.start : ids.stop].T
    best = int(logits.argmax())
    made = [LAYOUT.ids_at(index % 7)[best if index == 2 else 0] for index in range(9)]
    chances = SCORES.chances(SCORES.next_logits(torch.ones(1), head, made))

    draws = (torch.arange(400) + 0.5) / 400
    seen = (torch.arange(STOP) == best).expand(400, -1)
    settings = torch.tensor(
        [[ORPHEUS.temperature, ORPHEUS.top_p, 8192, ORPHEUS.repetition_penalty]]
    )
    picks = ops.sample(logits.expand(400, -1), seen, settings.expand(400, -1), draws)
    shares = picks.bincount(minlength=STOP + 1) / 400
    assert 1 < len(picks.unique()) < 100
    torch.testing.assert_close(chances.float(), shares, atol=1 / 400, rtol=0)


def test_a_stop_may_come_only_between_frames_and_after_the_least_length(head):
    scores = SpeechScores(replace(ORPHEUS, min_frames=1))
    made = [LAYOUT.ids_at(index % 7)[0] for index in range(15)]
    logits = [scores.next_logits(torch.ones(1), head, made[:count]) for count in range(16)]
    assert [count for count, each in enumerate(logits) if each[STOP].isfinite()] == [7, 14]


def test_a_change_is_put_down_to_its_own_frame_pos_or_to_the_stop_id():
    exact = torch.zeros(8, STOP + 1, dtype=torch.float64)
    exact[:, 5], exact[:7, STOP], exact[7, STOP] = 30, -torch.inf, 30
    rounded = exact.clone()
    rounded[3, 6] = 60
    figures = SCORES.compare([exact], [rounded])
    assert [frame_pos["total_variation"] for frame_pos in figures["slots"]] == [0, 0, 0, 1, 0, 0, 0]
    assert figures["kl"] == pytest.approx(30 / 8)
    assert figures["stop"] == {"places": 1, "largest_change": 0}
    rounded[7, STOP] = 0
    assert SCORES.compare([exact], [rounded])["stop"]["largest_change"] == pytest.approx(0.5)


def test_a_sentence_is_followed_to_its_stop_id_in_every_precision(tiny, monkeypatch, capsys):
    sentence = tiny.sentence("Of course")
    monkeypatch.setattr(precision, "_SENTENCES", [sentence["text"]])
    figures = precision.bench_precision(EngineSpec(model=str(tiny.model)), tokens=400)
    assert figures["tokens"] == len(sentence["output_ids"])
    for name in ("bf16", "int8", "fp8"):
        assert len(figures[name]["slots"]) == 7
        assert (figures[name]["same_top_1"], figures[name]["stop"]["places"]) == (1, 1)
    assert 0 < figures["int8"]["kl"] < figures["fp8"]["kl"]
    assert "The stop id" in capsys.readouterr().out
