"""What is said about checkpoints that cannot be run, and the check of the fast path."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from sayline_core.errors import ModelError
from sayline_core.hub import ModelSource
from sayline_core.models.cache import weight_files
from tests.support.higgs import CPU, TinyHiggs
from tests.support.replay import Replay
from tts_engine.models.higgs import DEFAULT_CODEC, checkpoint
from tts_engine.models.higgs.loader import assemble, fetch, load
from tts_engine.nn.llm import ops
from tts_engine.nn.placement import Placement


@pytest.fixture
def copy(tiny_higgs, tmp_path):
    model = shutil.copytree(tiny_higgs.model, tmp_path / "model")
    return TinyHiggs(model, shutil.copytree(tiny_higgs.codec, tmp_path / "codec"))


def test_the_defaults_can_be_read_without_torch():
    code = "import sys, tts_engine.models.higgs; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


def test_fetching_names_the_model(tiny_higgs, monkeypatch, tmp_path):
    assert fetch(*tiny_higgs.sources) == f"{tiny_higgs.model} with {tiny_higgs.codec}"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ModelError, match=f"{DEFAULT_CODEC} is not here yet"):
        fetch(ModelSource(str(tiny_higgs.model), download=False), None)


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("model", {"model_type": "higgs_multimodal_qwen3"}, "v3.*OpenAI-compatible upstream"),
        ("model", {"model_type": "higgs_audio"}, "first format"),
        ("model", {"model_type": "llama"}, "is not Higgs Audio v2"),
        ("model", {"codebook_size": 1024}, "codebook_size = 1024"),
        ("model", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("model", {"hidden_size": "wide"}, "config.json is damaged"),
        ("model", {"audio_token_id": 3}, "tokenizer does not fit"),
        ("model", {"num_hidden_layers": 3}, r"lacks \d+ tensors"),
        ("model", {"intermediate_size": 32}, "model.safetensors is damaged or of the wrong kind"),
        ("codec", {"model_type": "dac"}, "is not Higgs's codec"),
        ("codec", {"sample_rate": 16000}, "sample_rate = 16000"),
        ("codec", {"target_bandwidths": [1]}, "fewer than the 8 codebooks"),
    ],
)
def test_a_wrong_checkpoint_is_named(copy, part, change, message):
    path = getattr(copy, part) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ModelError, match=message):
        load(*copy.sources, 2)


@pytest.mark.parametrize("name", ["tokenizer.json", "generation_config.json", "model.safetensors"])
def test_a_missing_or_damaged_file_is_named(copy, name):
    path = copy.model / name
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(ModelError, match=f"{name} is damaged"):
        load(*copy.sources, 2)
    path.unlink()
    with pytest.raises(ModelError, match=f"has no {name}"):
        fetch(*copy.sources)


def test_a_codec_with_another_models_weights_is_refused(copy):
    shutil.copy(copy.model / "model.safetensors", copy.codec)
    with pytest.raises(ModelError, match="not those of the model in its config"):
        load(*copy.sources, 2)


def test_shards_are_read_unless_there_is_a_single_file(copy, tmp_path):
    whole = checkpoint.load_llm(copy.sources[0], CPU.device, CPU.dtype)
    whole.save_pretrained(tmp_path / "shards", max_shard_size="4MB")
    source = ModelSource(str(tmp_path / "shards"))
    assert len(weight_files(source)) > 1
    joined = checkpoint.load_llm(source, CPU.device, CPU.dtype)
    assert torch.equal(joined.audio_lm_head.weight, whole.audio_lm_head.weight)
    shutil.copy(copy.model / "model.safetensors", source.name)
    assert [path.name for path in weight_files(source)] == ["model.safetensors"]


def test_a_fast_path_that_agrees_is_used_in_16_bits(tiny_higgs):
    replay = Replay(ops)
    fast = Placement(CPU.device, torch.bfloat16, llm_ops=replay, capture=lambda: replay)
    backend = assemble(*tiny_higgs.sources, 2, fast, batched=True)
    assert "bf16 with Triton kernels and CUDA graphs" in backend.setup
    assert replay.replays and not backend.fallbacks
    assert not backend.headroom.allows(100_000, now=0)


def test_one_that_does_not_is_given_up(tiny_higgs):
    faulty = SimpleNamespace(attend=lambda *args: ops.attend(*args).flip(1))
    backend = assemble(*tiny_higgs.sources, 2, replace(CPU, llm_ops=faulty), batched=True)
    assert "plain torch" in backend.setup
    assert "its scores are off by" in backend.fallbacks[0]
