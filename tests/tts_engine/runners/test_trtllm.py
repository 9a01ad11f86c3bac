"""The TensorRT-LLM runner, against a double of the package."""

import json
import os
import sys
from dataclasses import asdict

import pytest
import torch
from safetensors.torch import save_file

from sayline.app.engine_spec import EngineSpec
from sayline.settings.options import EngineSettings
from sayline_core.errors import EngineError, ModelError
from sayline_core.hub import ModelSource
from tests.support.doubles import until
from tests.support.speaking import speak_whole
from tests.support.tensorrt_llm_double import RequestError, TensorrtLlm
from tests.support.token_streams import FRAMES, LAYOUT, follow, opened, request, speak
from tts_engine.engine.engine import Engine
from tts_engine.interface import SpeechRequest
from tts_engine.runners import streamed, trtllm
from tts_engine.runners.interface import NoFrame

WHOLE = [*FRAMES, NoFrame.STOPPED]
SHAPE = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
TOKEN_BYTES = 2 * 2 * 2 * 2 * 16
SINGLE_PROCESS = "TLLM_WORKER_USE_SINGLE_PROCESS"


@pytest.fixture
def install(monkeypatch):
    monkeypatch.setattr(trtllm, "reap_after_exit", lambda: None)  # this process is no worker
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if "TLLM" not in k})

    def install(version):
        package = TensorrtLlm(version)
        for name, module in package.modules.items():
            monkeypatch.setitem(sys.modules, name, module)
        return package

    return install


@pytest.fixture
def package(install):
    return install("1.2.1")


def checkpoint(folder, dtype=torch.float32):
    config = SHAPE | {"hidden_size": 64, "torch_dtype": "float32"}
    (folder / "config.json").write_text(json.dumps(config))
    save_file({"weight": torch.zeros(1000, dtype=dtype)}, folder / "model.safetensors")
    (folder / "optimizer.bin").touch()
    return ModelSource(str(folder))


def fp8_checkpoint(folder):
    (folder / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
    return checkpoint(folder, torch.float8_e4m3fn)


def built_engine(folder):
    llama = SHAPE | {"head_size": 16, "dtype": "bfloat16", "mapping": {"world_size": 1}}
    llama["quantization"] = {"quant_algo": "FP8"}
    config = {"pretrained_config": llama, "build_config": {"max_seq_len": 2048}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "rank0.engine").write_bytes(bytes(100))
    return ModelSource(str(folder))


def start(model, **changes):
    options = {"slots": 4, "context": 4096, "precision": "auto", "max_memory_bytes": None}
    return trtllm.start(model, LAYOUT, **options | changes)


@pytest.fixture
async def runner(package, tmp_path):
    async with opened(start, checkpoint(tmp_path)) as runner:
        yield runner


@pytest.mark.parametrize(
    ("version", "make", "precision", "files", "context"),
    [
        ("1.2.1", checkpoint, "bf16", {"model.safetensors"}, 4096),
        ("1.2.1", fp8_checkpoint, "fp8", {"model.safetensors", "hf_quant_config.json"}, 4096),
        ("1.2.1", built_engine, "fp8", {"rank0.engine"}, 2048),
        ("1.4.0rc1", checkpoint, "auto", {"model.safetensors"}, 4096),
    ],
)
async def test_each_kind_of_model_speaks_with_the_penalty_applied(
    install, tmp_path, caplog, version, make, precision, files, context
):
    package = install(version)
    async with opened(start, make(tmp_path), precision=precision) as runner:
        assert await speak(runner, request()) == WHOLE
    assert package.llm.applies_penalty
    assert "penalty" not in caplog.text
    assert (package.llm.files, runner.context) == ({"config.json", *files}, context)
    assert package.llm.is_shut_down
    assert not any(result.was_aborted for result in package.results)


async def test_a_float32_checkpoint_runs_in_bfloat16_and_is_left_as_it_is(
    package, runner, tmp_path
):
    assert package.llm.config["torch_dtype"] == "bfloat16"
    assert json.loads((tmp_path / "config.json").read_text())["torch_dtype"] == "float32"


@pytest.mark.parametrize(("given", "apart"), [({}, False), ({SINGLE_PROCESS: "0"}, True)])
async def test_the_engine_shares_snacs_process_unless_told_not_to(package, tmp_path, given, apart):
    os.environ.update(given)
    async with opened(start, checkpoint(tmp_path)):
        assert package.llm.in_own_process == apart


async def test_the_settings_reach_the_sampler(package, runner):
    package.script.insert(7, LAYOUT.stop_id)
    assert await speak(runner, request(min_frames=2, max_frames=9, top_k=30)) == FRAMES[:9]
    expected = {"temperature": 0.6, "top_p": 0.8, "top_k": 30, "repetition_penalty": 1.1}
    expected |= {"seed": 5, "detokenize": False}
    assert asdict(package.results[-1].sampling).items() >= expected.items()


async def test_running_out_of_tokens_is_no_stop(package, runner):
    package.script[:0] = [42] * 7
    assert await speak(runner, request(max_frames=3)) == [*FRAMES[:2], NoFrame.CUT_OFF]


async def test_an_abort_reaches_the_engine(package, runner):
    package.stall_at(14)
    runner.add(asked := request())
    assert await follow(runner, [asked], frames=2) == [FRAMES[:2]]
    assert not package.results[-1].was_aborted
    runner.abort(asked)
    await until(lambda: package.results[-1].was_aborted)


async def failing(_):
    raise RequestError("out of blocks")


async def cancelling(output):
    output.finish_reason = "cancelled"


@pytest.mark.parametrize("mishap", [failing, cancelling])
async def test_a_failed_request_gives_its_frames_and_then_an_error(package, runner, mishap):
    package.mishap_at, package.mishap = 14, mishap
    *frames, error = await speak(runner, request())
    assert frames == FRAMES[:2]
    assert isinstance(error, EngineError)
    package.mishap = None
    assert await speak(runner, request()) == WHOLE


async def test_a_refused_request_fails_alone(runner):
    (error,) = await speak(runner, request(prompt=[1] * 9000))
    assert "max_num_tokens" in str(error)
    assert await speak(runner, request()) == WHOLE


async def test_an_engine_that_has_died_fails_every_step(package, runner):
    package.llm.shutdown()
    for _ in range(2):
        with pytest.raises(ExceptionGroup) as raised:
            await speak(runner, request())
        assert raised.group_contains(RuntimeError, match="shutting down")


async def test_an_engine_that_has_hung_fails_the_step(package, runner, monkeypatch):
    monkeypatch.setattr(streamed, "_SILENCE_S", 0.2)
    package.stall_at(0)
    with pytest.raises(ExceptionGroup) as raised:
        for _ in range(2):  # the first may be told of its own silence
            await speak(runner, request())
    assert raised.group_contains(RuntimeError, match="no request a token")


@pytest.mark.parametrize(("room", "tokens"), [(None, 4 * 4096), (10**6, 4 * 4096), (5000, 5000)])
async def test_the_cache_leaves_memory_for_the_codec(package, tmp_path, room, tokens):
    limit = room and trtllm._RESERVED_BYTES + 2000 + room * TOKEN_BYTES
    async with opened(start, checkpoint(tmp_path), max_memory_bytes=limit):
        cache = package.llm.given["kv_cache_config"]
    assert cache.max_tokens == tokens
    assert cache.free_gpu_memory_fraction < 0.9


@pytest.mark.parametrize(
    ("version", "make", "changes", "advice"),
    [
        ("1.2.1", checkpoint, {"precision": "fp8"}, "give a model in fp8"),
        ("1.2.1", fp8_checkpoint, {"precision": "bf16"}, "give a model in bf16"),
        ("1.2.1", checkpoint, {"max_memory_bytes": 2**30}, "Raise the memory limit"),
        ("1.0.0", checkpoint, {}, "too old"),
        ("1.4.0", built_engine, {}, "Give a checkpoint"),
    ],
)
def test_what_cannot_run_is_explained(install, tmp_path, version, make, changes, advice):
    install(version)
    with pytest.raises(ModelError, match=advice):
        start(make(tmp_path), **changes)


def test_a_failure_to_load_is_one_line(package, tmp_path):
    package.load_error = RuntimeError("CUDA out of memory\nand a long account")
    with pytest.raises(ModelError, match=r"\(CUDA out of memory\)"):
        start(checkpoint(tmp_path))


def test_only_starting_needs_the_package(package, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt_llm", None)
    model = built_engine(tmp_path)
    with pytest.raises(ModelError, match="--worker-python"):
        start(model)
    trtllm.fetch(model)
    (tmp_path / "rank0.engine").unlink()
    with pytest.raises(ModelError, match=r"has no rank0\.engine"):
        trtllm.fetch(model)


def test_damaged_weights_are_named(tmp_path):
    model = checkpoint(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"not what it says it is")
    with pytest.raises(ModelError, match=r"model\.safetensors is damaged"):
        trtllm.fetch(model)


async def test_the_option_feeds_its_tokens_to_our_decoder(package, tiny):
    settings = EngineSettings(runner="trtllm", model=str(tiny.model), codec=str(tiny.codec))
    backend = EngineSpec.of(settings).load()
    try:
        async with Engine(backend).running() as engine:
            chunks = await speak_whole(engine, SpeechRequest(), "Of course.")
    finally:
        backend.close()
    assert "LLM: trtllm" in backend.setup
    # The double never stops on this prompt, so it speaks up to the length guard.
    assert sum(len(chunk.pcm) for chunk in chunks) == 41 * 2048
