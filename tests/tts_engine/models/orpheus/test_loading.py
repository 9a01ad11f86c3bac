"""Checkpoints as they are published, and as they go wrong."""

import asyncio
import hashlib
import json
import os
import shutil
from dataclasses import replace

import pytest
import torch
from aiohttp import web
from aiohttp.test_utils import TestServer
from safetensors.torch import load_file, save_file

from sayline.preflight.hub import USER_AGENT
from sayline_core.errors import ModelError
from sayline_core.hub import ModelSource
from tests.support.llm import CPU, checkpoint, generate, make_orpheus, make_runner, request
from tests.support.servers import run
from tts_engine.nn.snac.weights import load_snac

EMBEDDING = "model.embed_tokens.weight"


@pytest.fixture
def copy(tiny, tmp_path):
    yield replace(
        tiny,
        model=shutil.copytree(tiny.model, tmp_path / "model"),
        codec=shutil.copytree(tiny.codec, tmp_path / "codec"),
    )
    shutil.rmtree(tmp_path)


def shard(folder, head=None):
    """Rewrite as Orpheus is published: float32, in several files with an index."""
    tensors = {k: v.float() for k, v in load_file(folder / "model.safetensors").items()}
    if head:
        tensors["lm_head.weight"] = head(tensors[EMBEDDING])
    homes = {name: f"model-0000{i % 3 + 1}-of-00003.safetensors" for i, name in enumerate(tensors)}
    for home in set(homes.values()):
        save_file({k: v for k, v in tensors.items() if homes[k] == home}, folder / home)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    (folder / "model.safetensors").unlink()


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("head", [None, torch.clone], ids=["without lm_head", "with lm_head"])
def test_float32_shards_speak_and_are_cast_on_load(copy, head):
    shard(copy.model, head)
    sentence = copy.sentence("Of course")
    ids = generate(make_runner(copy.model), [request(sentence["prompt_ids"])])
    assert ids == [sentence["output_ids"]]
    weights = checkpoint(copy.model, replace(CPU, dtype=torch.bfloat16)).load()
    assert weights.layers[0].qkv.weight.dtype == weights.embedding.dtype == torch.bfloat16
    assert weights.head is weights.embedding


def test_a_head_of_its_own_is_used(copy):
    shard(copy.model, torch.neg)
    edit(copy.model / "config.json", tie_word_embeddings=False)
    weights = checkpoint(copy.model).load()
    assert torch.equal(weights.head, -weights.embedding)


@pytest.mark.parametrize(
    "names",
    [("weight_g", "weight_v"), [f"parametrizations.weight.original{i}" for i in (0, 1)]],
    ids=["older", "newer"],
)
def test_snac_loads_with_either_weight_norm_naming(copy, names):
    state = load_snac(ModelSource(str(copy.codec))).state_dict()
    renamed = {}
    for key, tensor in state.items():
        stem, found, index = key.partition("parametrizations.weight.original")
        renamed[stem + names[int(index)] if found else key] = tensor
    assert any(key.endswith(names[0]) for key in renamed)
    torch.save(renamed, copy.codec / "pytorch_model.bin")
    torch.testing.assert_close(load_snac(ModelSource(str(copy.codec))).state_dict(), state)


def test_snacs_pickle_cannot_run_code(copy, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save({"weight": Trap()}, copy.codec / "pytorch_model.bin")
    with pytest.raises(ModelError, match="damaged"):
        load_snac(ModelSource(str(copy.codec)))
    assert not (tmp_path / "sprung").exists()


FAULTS = {
    "model.safetensors is damaged.*download it again": lambda m, _: truncate(
        m / "model.safetensors"
    ),
    "model.safetensors is damaged": lambda m, _: (m / "model.safetensors").write_text(
        "version lfs"
    ),
    "has no model.safetensors": lambda m, _: (m / "model.safetensors").unlink(),
    "has no model-00002": lambda m, _: (shard(m), next(m.glob("model-00002*")).unlink()),
    "config.json is damaged": lambda m, _: truncate(m / "config.json"),
    "tokenizer.json is damaged": lambda m, _: truncate(m / "tokenizer.json"),
    "lacks the tensor lm_head": lambda m, _: edit(m / "config.json", tie_word_embeddings=False),
    "has the shape.*same model": lambda m, _: edit(m / "config.json", intermediate_size=512),
    "no audio tokens": lambda m, _: edit(m / "config.json", vocab_size=128256),
    "model_type = 'qwen3'": lambda m, _: edit(m / "config.json", model_type="qwen3"),
    "rope_type = 'yarn'": lambda m, _: edit(m / "config.json", rope_scaling={"type": "yarn"}),
    "it lacks 'factor'": lambda m, _: edit(
        m / "config.json",
        rope_scaling={
            "type": "llama3",
            "low_freq_factor": 1,
            "high_freq_factor": 4,
            "original_max_position_embeddings": 8192,
        },
    ),
    "is not a folder": lambda m, _: shutil.rmtree(m),
    "pytorch_model.bin is damaged": lambda _, c: truncate(c / "pytorch_model.bin"),
    "not SNAC at 24 kHz": lambda _, c: edit(c / "config.json", sampling_rate=44100),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_checkpoint_gives_one_line_that_says_what_is_wrong(copy, message):
    FAULTS[message](copy.model, copy.codec)
    with pytest.raises(ModelError, match=message) as raised:
        make_orpheus(copy)
    assert "\n" not in str(raised.value)


@pytest.fixture
async def hub(copy, tmp_path):
    """Runs `sayline` with the real hub client against a hub on loopback."""
    repos, fetched = {"model": copy.model, "codec": copy.codec}, []

    async def resolve(request):
        repo, name = request.match_info["repo"], request.match_info["name"]
        headers = {"X-Repo-Commit": "a" * 40}
        if repo not in repos:
            code = "GatedRepo" if repo == "gated" else "RepoNotFound"
            return web.Response(status=401, headers={"X-Error-Code": code})
        if not (repos[repo] / name).exists():
            return web.Response(status=404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        if request.method == "GET" and request.headers["User-Agent"] != USER_AGENT:
            fetched.append(f"{repo}/{name}")
        headers["ETag"] = hashlib.sha1(f"{repo}{name}".encode()).hexdigest()
        return web.Response(body=(repos[repo] / name).read_bytes(), headers=headers)

    app = web.Application()
    app.router.add_get("/acme/{repo}/resolve/{revision}/{name}", resolve)
    async with TestServer(app) as server:
        env = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        env |= {"HF_HOME": str(tmp_path / "hf"), "HF_ENDPOINT": str(server.make_url(""))}
        env |= {"SAYLINE_STT_MODEL": "none", "SAYLINE_LLM_MODEL": "none"}

        async def sayline(*args, model="acme/model"):
            flags = ["--model", model, "--codec", "acme/codec"]
            return await asyncio.to_thread(run, *args, *flags, env=env)

        yield sayline, fetched, server


async def test_downloads_only_what_is_needed_then_works_offline(copy, hub, tmp_path):
    sayline, fetched, server = hub
    shard(copy.model)
    (copy.model / "optimizer.pt").write_text("huge")
    before = await sayline("doctor", "--port", 0)
    assert (before.returncode, fetched) == (1, [])
    assert "sayline doctor --download" in before.stdout

    assert (await sayline("doctor", "--download", "--port", 0)).returncode == 0
    assert sorted(fetched) == [
        "codec/config.json",
        "codec/pytorch_model.bin",
        "model/config.json",
        *(f"model/model-0000{i}-of-00003.safetensors" for i in (1, 2, 3)),
        "model/model.safetensors.index.json",
        "model/tokenizer.json",
    ]
    await server.close()
    assert "Wrote 0.85 s" in (await sayline("say", "Of course.", "-o", tmp_path / "a.wav")).stdout


@pytest.mark.parametrize(
    ("model", "advice"), [("acme/gated", "Accept its terms"), ("acme/typo", "Check the name")]
)
async def test_serve_exits_with_one_message_for_a_model_it_cannot_get(hub, model, advice):
    sayline, _, _ = hub
    result = await sayline("serve", "--port", 0, model=model)
    (message,) = [line for line in result.stderr.splitlines() if " INFO " not in line]
    assert result.returncode == 1
    assert model in message
    assert advice in message
