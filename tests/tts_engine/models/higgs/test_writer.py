"""Prompts and rows, against transformers' own `generate`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

from tests.support.higgs import CONTROLS, CPU, FRAMES, random_frames
from tests.support.replay import Replay
from tts_engine.models.higgs import checkpoint
from tts_engine.models.higgs.delay import BEGIN, CANDIDATES, CODEBOOKS, END
from tts_engine.models.higgs.llm import Llm
from tts_engine.models.higgs.prompt import Speaker
from tts_engine.models.higgs.trial import trial_scores
from tts_engine.models.higgs.writer import Generation, Settings, write_rows
from tts_engine.nn.llm import ops

GREEDY = Settings(temperature=0, ras_win_max_num_repeat=99)
RECORDED = Speaker(frames=random_frames(12), transcript="As I said")
OPENING = (
    "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\n"
    "Generate audio following instruction.\n\n"
    "<|scene_desc_start|>\nAudio is recorded from a quiet room."
)
CLOSING = (
    "<|start_header_id|>user<|end_header_id|>\n\nHi.<|eot_id|>"
    "<|start_header_id|>assistant<|end_header_id|>\n\n<|audio_out_bos|><|AUDIO_OUT|>"
)


@pytest.fixture(scope="module")
def tokenizer(tiny_higgs):
    return Tokenizer.from_file(str(tiny_higgs.model / "tokenizer.json"))


@pytest.fixture(scope="module")
def network(tiny_higgs):
    return checkpoint.load_llm(tiny_higgs.sources[0], CPU.device, CPU.dtype)


@pytest.fixture(scope="module")
def prompts(prompter):
    speakers = [Speaker(), RECORDED, Speaker("an old man"), Speaker(frames=random_frames(3))]
    return [prompter.build(each, "Hello" + " there" * index) for index, each in enumerate(speakers)]


@pytest.fixture(scope="module")
def expected(prompts, generate):
    return [generate(prompt)[1:] for prompt in prompts]


def make_llm(network, placement=CPU):
    return Llm(network, placement, slots=3, pages=20, batch_size=3)


def open_generation(llm, prompt, settings=GREEDY, seed=0):
    return Generation(llm.open(len(prompt.ids) + 60), prompt, settings, seed, 50)


def write_all(llm, generation):
    rows = []
    while not (generation.ended or generation.cut_off):
        write_rows(llm, [generation])
        rows.append(generation.last_row)
    llm.close(generation.slot)
    return np.array(rows)


def test_prompts_follow_the_chat_template(prompter, tokenizer, processor):
    audio = f"<|audio_out_bos|>{processor.get_audio_tokens(12 + 9)}<|audio_eos|>"
    end = "\n<|scene_desc_end|><|eot_id|>"
    example = (
        "<|start_header_id|>user<|end_header_id|>\n\nAs I said.<|eot_id|>"
        f"<|start_header_id|>assistant<|end_header_id|>\n\n{audio}<|eot_id|>"
    )
    for speaker, middle in [
        (Speaker("an old\nman"), f"\n\nSPEAKER0: an old man{end}"),
        (RECORDED, end + example),
        (replace(RECORDED, transcript=" "), f"\n\nSPEAKER0: {audio}{end}"),
    ]:
        assert (
            prompter.build(speaker, " Hi").ids == tokenizer.encode(OPENING + middle + CLOSING).ids
        )


def test_tags_and_punctuation_are_put_in_the_models_terms(prompter, tokenizer):
    text = tokenizer.decode(prompter.build(Speaker(), "你好，「朋友」。<laugh>").ids)
    assert '你好,"朋友".<SE>[Laughter]</SE>' in text


def test_text_cannot_become_control_tokens(prompter, tokenizer):
    def controls(text):
        ids = prompter.build(Speaker(text, RECORDED.frames, text), text).ids
        return [each for each in ids if each in tokenizer.get_added_tokens_decoder()]

    assert controls(CONTROLS) == controls("\0<|eot_id|>\0") == controls("Hello")


def test_greedy_rows_are_those_of_generate(network, prompts, expected):
    llm = make_llm(network)
    for prompt, rows in zip(prompts, expected, strict=True):
        assert np.array_equal(write_all(llm, open_generation(llm, prompt)), rows)
    assert len({rows.tobytes() for rows in expected}) == len(prompts)
    assert len(expected[0]) == FRAMES + CODEBOOKS


@pytest.mark.parametrize("graphed", [False, True])
def test_and_so_they_are_in_a_changing_batch(network, prompts, expected, graphed):
    replay = Replay(ops)
    llm = make_llm(
        network, replace(CPU, llm_ops=replay, capture=lambda: replay) if graphed else CPU
    )
    chance, waiting, live, written = np.random.default_rng(0), [1, 0, 1, 2, 3], {}, []
    for step in range(1000):
        while waiting and len(live) < (2 if step < 5 else 3):
            index = waiting.pop(0)
            live[open_generation(llm, prompts[index])] = index, []
        for generation in write_rows(
            llm, [generation for generation in live if not step or chance.random() < 0.8]
        ):
            live[generation][1].append(generation.last_row)
        cancelled = [next(iter(live))] if step == 9 else []
        for generation in cancelled + [generation for generation in live if generation.ended]:
            llm.close(generation.slot)
            written.append(live.pop(generation))
        if not live:
            break
    assert len(written) == 5 and bool(replay.replays) == graphed
    for index, rows in written[1:]:
        assert np.array_equal(rows, expected[index])


def test_a_model_that_does_not_end_by_itself_is_made_to(tiny_higgs, prompts, generate):
    stubborn = checkpoint.load_llm(tiny_higgs.sources[0], CPU.device, CPU.dtype)
    stubborn.audio_lm_head.weight.view(CODEBOOKS, CANDIDATES, -1)[1:, END] = 0
    wanted = generate(prompts[0], stubborn)[1:]
    llm = make_llm(stubborn)
    assert np.array_equal(write_all(llm, open_generation(llm, prompts[0])), wanted)
    assert (wanted[-1] == END).all()


def test_the_gpus_attention_kernel_gives_the_same_scores(network, prompter):
    kernels = pytest.importorskip("tts_engine.nn.llm.kernels")
    if torch.cuda.is_available():
        pytest.skip("it is checked as the model is loaded")
    prompt = prompter.build(Speaker(), "Hi")
    prompt = replace(prompt, ids=prompt.ids[-4:])  # Triton's interpreter is slow
    fused = trial_scores(make_llm(network, replace(CPU, llm_ops=kernels)), prompt)
    torch.testing.assert_close(fused, trial_scores(make_llm(network), prompt), atol=1e-3, rtol=1e-4)


def test_each_take_has_its_own_settings_and_seed(network, prompts, expected):
    llm = make_llm(network)

    def opening(*wanted):
        generations = [open_generation(llm, prompts[0], *each) for each in wanted]
        for _ in range(10):
            write_rows(llm, generations)
        for generation in generations:
            llm.close(generation.slot)
        return [generation.last_row.tolist() for generation in generations]

    hot = replace(GREEDY, temperature=2.0)
    narrowed = opening((GREEDY, 1), (replace(hot, top_k=1), 2), (replace(hot, top_p=0.0), 3))
    assert narrowed == [expected[0][9].tolist()] * 3
    one, same, other = opening((hot, 1), (hot, 1), (hot, 2))
    assert one == same != other


def test_a_code_that_keeps_coming_is_drawn_again(prompts):
    generation, rows = Generation(0, prompts[0], Settings(), 0, 50), []
    for code in [5, 5, 5, 1, 2, 3, 4, 5, 5, 5, 5, BEGIN, BEGIN, BEGIN]:
        generation.add(np.full(CODEBOOKS, code), np.full(CODEBOOKS, 900 + generation.rows))
        rows.append(generation.last_row[0])
    assert rows == [5, 5, 902, 1, 2, 3, 4, 907, 5, 5, 910, BEGIN, BEGIN, BEGIN]
