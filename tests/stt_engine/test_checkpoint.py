import json
import shutil

import ctranslate2
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from sayline_core.errors import ModelError
from stt_engine.nn.checkpoint import find_model
from stt_engine.nn.ct2_network import Ct2Network
from stt_engine.nn.interface import Cancellation
from stt_engine.whisper.model import Whisper
from tests.support.audio import words


@pytest.fixture(scope="module")
def miniature(tmp_path_factory):
    """A Whisper with random weights, as transformers saves it."""
    import torch
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
    stacks = {f"{s}_{name}": size for s in ("encoder", "decoder") for name, size in sizes.items()}
    torch.manual_seed(0)
    model = WhisperForConditionalGeneration(WhisperConfig(d_model=32, num_mel_bins=128, **stacks))
    folder = tmp_path_factory.mktemp("miniature")
    model.save_pretrained(folder)
    shutil.copy(find_model("base").tokenizer, folder)
    return folder


@pytest.fixture
def folder(miniature, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return shutil.copytree(miniature, tmp_path / "model")


def test_both_converted_models_score_as_transformers_does_on_the_whole_window(ear, caller_speech):
    import torch
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    processor = WhisperProcessor.from_pretrained("openai/whisper-base")
    original = WhisperForConditionalGeneration.from_pretrained("openai/whisper-base")
    features = processor(caller_speech / 32768, sampling_rate=16000, return_tensors="pt")
    marks = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    prompt = processor.tokenizer.convert_tokens_to_ids(marks)
    spectrogram = features.input_features[0, :, : len(caller_speech) // 160].numpy()
    with torch.no_grad():
        encoded = original.model.encoder(features.input_features)

    starts = []
    for network in (ear.network, Ct2Network(find_model("base").converted(), on_gpu=False)):
        encoding = network.encode(spectrogram, Cancellation())
        assert encoding.languages()["en"] > 0.9
        ours = encoding.generate(prompt, 40, network.vocabulary.controls, ()).ids
        with torch.no_grad():
            theirs = original(
                encoder_outputs=encoded, decoder_input_ids=torch.tensor([prompt + ours])
            )
        # Rounding to int8 may tip a close choice, such as that of a comma, and no other.
        scores = theirs.logits[0, len(prompt) - 1 :]
        chosen = scores[range(len(ours) + 1), [*ours, processor.tokenizer.eos_token_id]]
        assert len(ours) > 8
        assert (scores.max(1).values - chosen).max() < 0.7
        said = processor.tokenizer.encode(" All right wait a moment I have a question")[2:-1]
        starts.append(encoding.align(prompt[:-1], said))
    assert np.median(np.abs(np.subtract(*starts))) <= 4


def test_takes_a_model_that_is_already_converted(ear, caller_speech, tmp_path):
    """Laid out as Systran's are, with a token to a line."""
    ours = find_model("base").converted()
    for name in ("config.json", "model.bin"):
        (tmp_path / name).symlink_to(ours / name)
    tokens = json.loads((ours / "vocabulary.json").read_bytes())
    (tmp_path / "vocabulary.txt").write_text("\n".join(tokens) + "\n", encoding="utf-8")
    assert words(Whisper(str(tmp_path)).transcribe(caller_speech, "en"))[-1] == "question"


def test_converts_once_and_again_when_the_weights_change(folder):
    first = find_model(str(folder)).converted()
    written = (first / "model.bin").stat().st_mtime_ns
    assert find_model(str(folder)).converted() == first
    assert (first / "model.bin").stat().st_mtime_ns == written

    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    shards = {name: f"{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(shards.values()):
        part = {k: v.astype(ml_dtypes.bfloat16) for k, v in tensors.items() if shards[k] == shard}
        save_file(part, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    second = find_model(str(folder)).converted()
    assert second != first
    assert ctranslate2.models.Whisper(str(second)).n_mels == 128
    assert Whisper(str(folder)).network.bands == 128


def test_a_conversion_that_fails_leaves_no_model_behind(folder, tmp_path, monkeypatch):
    def fill_the_disk(*paths):
        (paths[-1] / "model.bin").write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr("stt_engine.nn.ct2_conversion.convert", fill_the_disk)
    with pytest.raises(ModelError, match=r"No space left.*XDG_CACHE_HOME"):
        find_model(str(folder)).converted()
    assert not list(tmp_path.glob("cache/**/model.bin"))


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        ("config.json", '{"model_type": "llama"}', "is not a Whisper model"),
        ("config.json", '{"model_type": "whisper"}', "lacks 'encoder_layers'"),
        ("config.json", '{"suppress_ids": []}', "has no vocabulary.json"),
        ("tokenizer.json", "{", "tokenizer.json is damaged"),
        ("model.safetensors", "cut short", "model.safetensors is damaged"),
        ("model.safetensors", None, "has no model.safetensors. Give"),
    ],
)
def test_a_wrong_file_is_named(folder, file, content, said):
    (folder / file).unlink()
    if content:
        (folder / file).write_text(content)
    with pytest.raises(ModelError, match=said):
        Whisper(str(folder))


def test_a_size_is_one_of_openais_and_is_not_fetched_unasked(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ModelError, match="openai/whisper-large-v3-turbo is not here yet"):
        find_model("large-v3-turbo", download=False)
