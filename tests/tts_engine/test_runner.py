from dataclasses import replace

import pytest
import torch

from tests.support.llm import CPU, generate, make_llama, make_runner, request
from tests.support.replay import Replay
from tts_engine.graphs import batch_sizes
from tts_engine.llm import ops
from tts_engine.llm.runner import TorchRunner
from tts_engine.orpheus.prompt import LAYOUT

UNKNOWN = [128259, 128000, *b"tara: Zebras vex.", 128009, 128260, 128261, 128257]


@pytest.fixture(scope="module")
def runner(tiny):
    return make_runner(tiny.model)


def test_gives_the_expected_ids_alone(tiny, runner):
    for sentence in tiny.sentences:
        assert generate(runner, [request(sentence["prompt_ids"])]) == [sentence["output_ids"]]


def test_gives_the_expected_ids_in_a_changing_batch(tiny, runner):
    requests = [request(s["prompt_ids"], seed=seed) for seed, s in enumerate(tiny.sentences)]
    assert generate(runner, requests, churn=1) == [s["output_ids"] for s in tiny.sentences]


def test_gives_the_expected_ids_from_replayed_graphs(tiny):
    replay = Replay(ops)
    runner = make_runner(tiny.model, replace(CPU, ops=replay, capture=replay))
    sentences = sorted(tiny.sentences, key=lambda s: len(s["output_ids"]))[:6]
    ids = generate(runner, [request(s["prompt_ids"]) for s in sentences], churn=2)
    assert ids == [s["output_ids"] for s in sentences]
    assert replay.replays > 30


@pytest.mark.parametrize("step", [lambda x: x[x > 0], lambda x: x * int(x[0]), lambda x: x[[0]]])
def test_the_replay_double_refuses_what_a_graph_would(step):
    x = torch.ones(2)
    with pytest.raises(RuntimeError, match="cannot be captured"):
        Replay()(lambda: step(x))


def test_prompts_longer_than_a_prefill_pass(tiny, runner):
    story = tiny.sentence("Let me")
    requests = [request(story["prompt_ids"], max_frames=2) for _ in range(4)]
    assert all(map(runner.add, requests))
    expected = [(token - LAYOUT.first_id) % 4096 for token in story["output_ids"][:7]]
    assert runner.step(requests) == [expected] * 4
    for each in requests:
        runner.abort(each)


def test_a_seed_gives_the_same_ids_in_any_company(tiny):
    llama = make_llama(tiny.model)
    llama.weights.norm.mul_(0.1)  # so that the model is no longer sure of anything
    runner = TorchRunner(llama, LAYOUT, None)
    prompt = tiny.sentence("Hello")["prompt_ids"]

    def wild(seed):
        return request(prompt, max_frames=6, temperature=1.0, top_p=1.0, seed=seed)

    (alone,) = generate(runner, [wild(7)])
    other, same, greedy, narrow = generate(
        runner,
        [wild(8), wild(7), replace(wild(1), temperature=0.0), replace(wild(2), top_k=1)],
        churn=3,
    )
    assert same == alone != other
    assert greedy == narrow != alone


def test_the_penalty_follows_each_requests_own_history(tiny):
    llama = make_llama(tiny.model, seats=1)
    # With no attention and no MLP, the model would say one frame over and over.
    for layer in llama.weights.layers:
        layer.attention_out.zero_()
        layer.down.zero_()
    runner = TorchRunner(llama, LAYOUT, None)
    settings = {"max_frames": 30, "temperature": 0.0}
    plain, penalised, again = (
        generate(runner, [request(UNKNOWN, repetition_penalty=penalty, **settings)])[0]
        for penalty in (1.0, 2.0, 2.0)
    )
    assert len(set(penalised)) > len(set(plain))
    assert again == penalised


def test_waits_for_pages_and_gets_them_back(tiny):
    llama = make_llama(tiny.model, pages=16)
    runner = TorchRunner(llama, LAYOUT, None)
    first, second = request(UNKNOWN), request(UNKNOWN)
    assert (runner.add(first), runner.add(second)) == (True, False)
    runner.abort(first)
    assert llama.cache.free_pages == 16
    assert runner.add(second)
    with pytest.raises(ValueError, match="at most 1024"):
        runner.add(request(UNKNOWN, max_frames=200))


def test_graph_sizes_waste_little():
    assert batch_sizes(1) == [1]
    assert batch_sizes(160) == [1, 2, 4, 8, 16, 32, 48, 64, 80, 96, 112, 128, 160]
