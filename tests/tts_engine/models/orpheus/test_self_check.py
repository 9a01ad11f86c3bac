"""A fast path that is wrong on this device must be found at start-up, and not be used."""

import asyncio
from dataclasses import replace

import pytest
import torch

from sayline_core.errors import ModelError
from tests.support.llm import CPU, checkpoint, fast, make_llama, make_loader, make_orpheus
from tests.support.replay import Replay
from tests.support.speaking import speak_whole
from tts_engine.engine.engine import Engine
from tts_engine.interface import SpeechRequest
from tts_engine.models.orpheus.checks import self_check, trial
from tts_engine.models.orpheus.family import LAYOUT, ORPHEUS
from tts_engine.nn.graphs import batch_sizes
from tts_engine.nn.llm import ops as llm_ops
from tts_engine.nn.llm.frames import PROMPT_TOKENS
from tts_engine.nn.llm.runner import TorchRunner
from tts_engine.nn.llm.scaled import FP8
from tts_engine.nn.placement import Placement
from tts_engine.nn.snac import ops as snac_ops

SLOTS = 4


def attend_to_the_first_page(queries, cache, places):
    return llm_ops.attend(queries, cache, places._replace(positions=places.positions.clamp(max=63)))


def attend_wrongly_in_fp8(queries, cache, places):
    return llm_ops.attend(-queries if cache.dtype == FP8 else queries, cache, places)


def misread_the_third_page(queries, cache, places):
    table = places.table.clone()
    table[:, 2] = table[:, 1]
    return llm_ops.attend(queries, cache, places._replace(table=table))


def swap_two_middle_rows(queries, cache, places):
    result = llm_ops.attend(queries, cache, places)
    if len(result) == SLOTS:
        result[[1, 2]] = result[[2, 1]]
    return result


def swap_two_rows_of_audio(*args):
    audio = snac_ops.emit(*args)
    if len(audio) == SLOTS:
        audio[[1, 2]] = audio[[2, 1]]
    return audio


def mix_up_slots(queries, cache, places):
    """Right for one stream alone."""
    result = llm_ops.attend(queries, cache, places)
    return result.flip(0) if len(places.slots.unique()) > 1 else result


def ignore_the_draws(logits, seen, settings, draws):
    return llm_ops.sample(logits, seen, settings, draws * 0)


def fail_to_compile(*_):
    raise RuntimeError("ptxas fatal: unsupported target\nand pages of assembly")


def forget(x, memory, cursor, snake):
    return snac_ops.pair(x, memory._replace(kept=torch.zeros_like(memory.kept)), cursor, snake)


def overflow(*args):
    return snac_ops.add_noise(*args) * torch.inf


def samples_spoken(backend):
    async def speak():
        async with Engine(backend).running() as engine:
            return await speak_whole(engine, SpeechRequest(), "Of course.")

    return sum(len(chunk.pcm) for chunk in asyncio.run(speak()))


@pytest.mark.parametrize("quantization", ["int8", "fp8"])
def test_a_sound_fast_path_is_kept(tiny, caplog, quantization):
    llm, snac = Replay(llm_ops), Replay(snac_ops)
    captures = iter([llm, snac])
    placement = Placement(
        CPU.device, CPU.dtype, quantization, llm, torch.float16, snac, captures.__next__
    )
    backend = make_orpheus(tiny, placement, must_speak=True, whole_check=True)
    assert (backend.fallbacks, caplog.records) == ([], [])
    assert backend.setup == (
        f"CPU; LLM: {quantization} with Triton kernels and CUDA graphs; "
        "SNAC: fp16 with Triton kernels and CUDA graphs"
    )
    assert samples_spoken(backend) == tiny.sentence("Of course")["samples"]


PLAIN_LLM, PLAIN_SNAC = "LLM: float32 with plain torch", "SNAC: float32 with plain torch"
FAULTS = {
    "paging": (fast({"attend": attend_to_the_first_page}), "top-p cut-off", PLAIN_LLM),
    "fp8": (
        fast({"attend": attend_wrongly_in_fp8}, quantization="fp8"),
        "The LLM in fp8 with",
        "LLM: float32 with Triton",
    ),
    "batching": (fast({"attend": mix_up_slots}), "top-p cut-off", PLAIN_LLM),
    "third page": (fast({"attend": misread_the_third_page}), "top-p cut-off", PLAIN_LLM),
    "two rows": (fast({"attend": swap_two_middle_rows}), "top-p cut-off", PLAIN_LLM),
    "SNAC's rows": (fast(snac={"emit": swap_two_rows_of_audio}), "off plain torch's", PLAIN_SNAC),
    "sampler": (fast({"sample": ignore_the_draws}), "its sampler picks", PLAIN_LLM),
    "compiler": (fast({"gate": fail_to_compile}), "unsupported target", PLAIN_LLM),
    "seams": (fast(snac={"pair": forget}, llm_ops=llm_ops), "off plain torch's", PLAIN_SNAC),
    "overflow": (
        fast(snac={"add_noise": overflow}, llm_ops=llm_ops),
        "off plain torch's",
        PLAIN_SNAC,
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_one_is_given_up_loudly_for_the_next_best(tiny, caplog, fault):
    placement, reason, used = FAULTS[fault]
    backend = make_orpheus(tiny, placement, SLOTS)
    (fallback,) = backend.fallbacks
    assert reason in fallback
    assert "\n" not in fallback
    assert used in backend.setup
    assert [record.levelname for record in caplog.records] == ["ERROR"]
    assert f"FALLING BACK TO A SLOWER PATH. {fallback}" in caplog.text
    assert samples_spoken(backend) == tiny.sentence("Of course")["samples"]


def test_running_out_of_memory_is_not_blamed_on_the_fast_path(tiny):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    with pytest.raises(ModelError, match=r"ran out of memory .* lower --max-streams"):
        make_orpheus(tiny, fast({"gate": exhausted}))


@pytest.mark.parametrize("graph", ["frame", "prompts"])
def test_a_fault_in_the_largest_graph_alone_is_found(tiny, graph):
    slots = 6
    largest = slots if graph == "frame" else slots + PROMPT_TOKENS

    def attend(queries, cache, places):
        is_faulty = len(queries) == largest
        return llm_ops.attend(-queries if is_faulty else queries, cache, places)

    placement = fast({"attend": attend}, capture=lambda: lambda run: run)
    (fallback,) = make_orpheus(tiny, placement, slots).fallbacks
    assert "top-p cut-off" in fallback


@pytest.mark.parametrize("pipelined", [False, True])
def test_rows_are_held_until_the_batch_is_full(tiny, pipelined):
    slots, passes = 30, []

    def attend(queries, cache, places):
        passes.append(len(queries))
        return llm_ops.attend(queries, cache, places)

    llama = make_llama(tiny.model, fast({"attend": attend}), slots=slots, pages=4 * slots)
    runner = TorchRunner(llama, LAYOUT, slots, None, pipelined=pipelined)
    prompts = self_check.distinct_prompts(str.encode, ORPHEUS, slots)
    requests = [trial.fixed_request(ORPHEUS, each, 5, seed) for seed, each in enumerate(prompts)]
    spoken = trial.generate(runner, requests)
    assert (
        sum(map(len, prompts)) > 5 * PROMPT_TOKENS
    )  # so the first could end before the last began
    assert slots in passes
    assert max(passes) > batch_sizes(slots + PROMPT_TOKENS)[-2]
    assert self_check.worst_shortfall(spoken, llama.weights) < 1e-4


def test_every_row_has_a_prompt_of_its_own():
    prompts = self_check.distinct_prompts(str.encode, ORPHEUS, 2500)
    assert len(set(map(tuple, prompts))) == 2500


def test_snac_is_given_the_models_own_codes_past_the_lead_in_and_no_two_rows_the_same():
    speech = [[frame] * 7 for frame in range(32)]
    codes = self_check.distinct_codes([speech, speech], 6)
    assert codes[:4] == [speech[at : at + 5] for at in (8, 13, 18, 23)]
    assert len(set(map(str, codes))) == 6


def test_a_plain_llm_that_makes_nan_is_refused(tiny):
    sound = checkpoint(tiny.model)

    def read(name, shape):
        return sound.read(name, shape) * (torch.nan if "1.mlp.down_proj" in name else 1)

    with pytest.raises(ModelError, match=r"LLM in float32 with plain torch .* not finite"):
        make_loader(tiny).with_own_runner(replace(sound, read=read))


def test_a_plain_decoder_that_makes_nan_is_refused(tiny):
    loader = make_loader(tiny)
    loader.snac.decoder.model[-2].bias.fill_(torch.nan)
    with pytest.raises(ModelError, match=r"SNAC in float32 with plain torch .* not finite"):
        loader.with_own_runner(checkpoint(tiny.model))
