import itertools
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from sayline_core.errors import ModelError
from tests.support import qwen3_double
from tests.support.contract import SECOND, seconds
from tests.support.qwen3_voice import reference
from tests.support.speaking import speak_whole
from tts_engine.interface import SpeechRequest
from tts_engine.models.qwen3.loader import DEFAULT_MODEL, fetch, load
from tts_engine.worker.process import supervise

WORKER = """
import sys
from pathlib import Path
from tts_engine.models.qwen3.loader import fetch, load
from tts_engine.worker.process import run_worker

fetch(sys.argv[1], download=False)
assert "torch" not in sys.modules
run_worker(lambda: load(sys.argv[1], 2), Path(sys.argv[2]))
"""


async def test_speaks_from_a_worker_process(tmp_path):
    model = qwen3_double.write_model(tmp_path / "model")
    environ = os.environ | qwen3_double.write_modules(tmp_path)
    async with supervise([sys.executable, "-c", WORKER, model], environ) as worker:
        await worker.ready()
        chunks = await speak_whole(worker.client, SpeechRequest(reference=reference()), SECOND)
    assert seconds(chunks) == pytest.approx(2.4)


def test_warms_up_by_cloning_and_speaking_at_full_length(model, monkeypatch):
    monkeypatch.setattr(qwen3_double, "FRAMES_PER_CHAR", 0)
    load(model, None)
    package = qwen3_double.FasterQwen3TTS.latest
    assert len(package.cloned) == 1
    assert [(each.frames, each.is_open) for each in package.generations] == [(32, False)] * 4


@pytest.mark.parametrize(
    ("speed", "asked", "slots", "admitted"),
    [(0.5, None, 1, 0), (4.2, None, 3, 3), (21, None, 8, 16), (4.2, 6, 6, 3)],
)
def test_slots_follow_the_measured_speed(model, monkeypatch, speed, asked, slots, admitted):
    clock = itertools.count(0, 32 * 0.08 / speed)
    monkeypatch.setattr(
        "tts_engine.models.qwen3.backend.time", SimpleNamespace(perf_counter=clock.__next__)
    )
    backend = load(model, asked)
    assert backend.slots == slots
    assert sum(backend.headroom.allows(n, 0) for n in range(1, 30)) == admitted


def test_a_gpu_without_bf16_gets_float32(model, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 5))
    assert "float32" in load(model, 1).setup
    assert qwen3_double.FasterQwen3TTS.latest.dtype is torch.float32


def test_a_missing_package_is_named(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "faster_qwen3_tts", None)
    with pytest.raises(ModelError, match=r"needs faster_qwen3_tts\. .*\[qwen3\].*--worker-python"):
        load(model, None)


def test_a_package_that_fails_to_import_gives_its_reason(model, monkeypatch, tmp_path):
    (tmp_path / "qwen_tts.py").write_text("raise OSError('Could not load _torchaudio.so')")
    monkeypatch.delitem(sys.modules, "qwen_tts")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModelError, match=r"do not go together \(Could not load _torchaudio"):
        load(model, None)


def test_a_later_transformers_is_not_taken_for_a_damaged_model(model, monkeypatch):
    def from_pretrained(*_, **__):
        raise AttributeError("'MimiConfig' object has no attribute 'rope_theta'")

    monkeypatch.setattr(qwen3_double.FasterQwen3TTS, "from_pretrained", from_pretrained)
    with pytest.raises(ModelError, match=r"rope_theta.*\[qwen3\]"):
        load(model, None)


def test_another_release_is_refused(model):
    sys.modules["faster_qwen3_tts"].__version__ = "0.3.2"
    with pytest.raises(ModelError, match=r"0\.5\.4, not 0\.3\.2"):
        load(model, None)


def test_no_gpu_is_told_before_the_model_is_looked_for(model, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ModelError, match="needs an NVIDIA GPU"):
        load(model + "/nowhere", None)


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"model_type": "llama"}, "is not a Qwen3-TTS model"),
        ({"tts_model_type": "custom_voice"}, "cannot clone a voice. Give a Base model"),
    ],
)
def test_another_kind_of_model_is_refused(tmp_path, config, problem):
    with pytest.raises(ModelError, match=problem):
        fetch(qwen3_double.write_model(tmp_path, **config), download=False)


def test_a_damaged_or_missing_file_is_reported(model):
    weights = Path(model) / "speech_tokenizer" / "model.safetensors"
    weights.write_bytes(b"")
    with pytest.raises(ModelError, match=r"header too small.*files are whole"):
        load(model, None)
    weights.unlink()
    with pytest.raises(ModelError, match=r"has no speech_tokenizer/model\.safetensors"):
        load(model, None)


def test_a_downloaded_model_is_loaded_from_its_folder(model, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ModelError, match="is not here yet"):
        fetch(DEFAULT_MODEL, download=False)
    repository = tmp_path / f"models--{DEFAULT_MODEL.replace('/', '--')}"
    qwen3_double.write_model(repository / "snapshots" / "abc")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("abc")
    assert fetch(DEFAULT_MODEL, download=False) == DEFAULT_MODEL
    assert load(DEFAULT_MODEL, 1).slots == 1
