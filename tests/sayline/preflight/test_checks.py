import json
import os
import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, try_to_load_from_cache

from sayline.preflight import cards, hub
from sayline.preflight.cards import chosen_cards, find_gpu
from sayline.preflight.checks import MAX_STEP_MS, NO_GPU, Preflight, Workload
from sayline.preflight.model import PUBLISHED_SIZE
from sayline.preflight.toolchain import find_torch
from tests.support.machine import (
    CARDS,
    INDEX,
    ORPHEUS,
    TOKEN,
    running_hub,
    write_script,
    write_torch,
)
from tts_engine.models.orpheus.checks.trial import Pace
from tts_engine.models.orpheus.shapes import ORPHEUS_3B

AUTO, NAMED = Workload(ORPHEUS, optional=True), Workload(ORPHEUS)


@pytest.fixture
def throttled_log(machine, monkeypatch):
    """Runs the preflight in this process, and gives each finding that is not "ok"."""
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(machine.folder / "hf" / "token"))
    monkeypatch.setattr(
        shutil,
        "disk_usage",
        lambda _: SimpleNamespace(free=float(os.environ["FAKE_FREE_GB"]) * 1e9),
    )
    machine.plug("H100")

    def check(workload=AUTO, **changes):
        found = Preflight(replace(workload, **changes), venv=machine.venv).findings()
        return "\n".join(f"{f.verdict} {f.check}: {f.text}" for f in found if f.verdict != "ok")

    return check


def install_torch(machine, cuda):
    write_torch(machine.venv / "lib" / "python3.12" / "site-packages", cuda)


def write_model(folder, shards):
    """A model of two shards, of which these are here. Each is 6 GB, and sparse."""
    folder.mkdir(parents=True)
    index = {"metadata": {"total_size": 12 * 10**9}, "weight_map": {"a": "one", "b": "two"}}
    for name, content in {"config.json": ORPHEUS_3B, "tokenizer.json": {}, INDEX: index}.items():
        (folder / name).write_text(json.dumps(content))
    for shard in shards:
        with (folder / shard).open("wb") as file:
            file.truncate(6 * 10**9)


def cache_model(machine, *shards):
    repository = machine.cache / f"models--{ORPHEUS.replace('/', '--')}"
    write_model(repository / "snapshots" / ("a" * 40), shards)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    assert try_to_load_from_cache(ORPHEUS, INDEX, machine.cache)


@pytest.mark.parametrize(
    ("card", "gb_per_s"),
    [("T4", 320), ("4090", 1008), ("5090", 1792), ("A100", 1555), ("H100", 3352), ("GB10", 273)],
)
def test_the_bandwidth_is_that_of_the_data_sheet(machine, card, gb_per_s):
    machine.plug(card)
    assert round(find_gpu().card.bandwidth / 1e9) == gb_per_s


def test_a_token_reads_the_layers_of_orpheus():
    assert round(PUBLISHED_SIZE.layer_parameters / 1e9, 2) == 2.82


def test_the_estimate_is_held_to_the_limit_of_the_measured_step():
    under, over = (Pace((MAX_STEP_MS + ms) / 1000, 0.001) for ms in (-0.5, 0.5))
    assert (under.streams, over.streams) == (1, 0)


def test_a_card_that_hides_its_bandwidth_is_tried(machine, throttled_log):
    machine.plug(replace(CARDS["4090"], memory_mhz=0))
    assert throttled_log() == ""


def test_unified_memory_counts_what_the_system_can_free(machine):
    full = CARDS["GB10"].using(CARDS["GB10"].total_mib - 1)
    machine.plug(full, replace(full, integrated=False))
    assert find_gpu("0").card.free_bytes > find_gpu("1").card.free_bytes == 2**20


def test_only_a_visible_card_counts(machine, throttled_log):
    machine.plug("T4", "H100")
    assert "T4 is too slow" in throttled_log()
    machine.setenv("CUDA_VISIBLE_DEVICES", "1,0")
    assert throttled_log() == ""
    machine.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "no card with CUDA_VISIBLE_DEVICES=''" in throttled_log()


@pytest.mark.parametrize("script", [None, "echo Failed to initialize NVML; exit 255"])
def test_nvidia_smi_is_not_needed(machine, throttled_log, script):
    machine.plug("H100", "A10")
    (machine.bin / "nvidia-smi").unlink()
    if script:
        write_script(machine.bin / "nvidia-smi", script)
    assert throttled_log() == ""
    assert chosen_cards("all") == {0: "0", 1: "1"}


def test_each_mig_instance_is_a_card(machine):
    machine.plug("3g.40gb", "1g.10gb")
    assert chosen_cards("all") == {0: "MIG-0", 1: "MIG-1"}


def test_a_driver_without_its_library_is_told_from_no_driver(machine, throttled_log):
    (machine.folder / "libcuda.so.1").write_text("not a library")
    machine.setenv("LD_LIBRARY_PATH", f"{machine.folder}:{os.environ['LD_LIBRARY_PATH']}")
    assert "NVIDIA_DRIVER_CAPABILITIES=compute,utility" in throttled_log()
    (machine.bin / "nvidia-smi").unlink()
    assert throttled_log() == f"problem GPU: {NO_GPU}"
    assert machine.hub.requests == []


def test_a_driver_that_hangs_is_given_up(machine, monkeypatch):
    write_script(python := machine.bin / "python", "while :; do :; done")
    monkeypatch.setattr("sys.executable", str(python))
    monkeypatch.setattr(cards, "_TIMEOUT_S", 0.05)
    assert "hung or crashed" in find_gpu().fault


@pytest.mark.parametrize(
    ("card", "changes", "complaint"),
    [
        (CARDS["4090"].using(20_000), {}, r"4.3 GB free of 25.3 GB.* needs 6.8 GB. Stop other"),
        (CARDS["4090"].using(24_081), {}, r"has 0.0 GB free"),
        (replace(CARDS["4090"], total_mib=6000), {}, r"needs 6.8 GB. Use a larger card\.$"),
        (replace(CARDS["4090"], total_mib=7900), {}, "^$"),
        (
            replace(CARDS["4090"], total_mib=7900),
            {"precision": "bf16"},
            r"needs 9.6 GB. Use a larger card, or leave out --precision bf16",
        ),
        (CARDS["H100"], {"max_bytes": 7 * 10**9}, r"--max-memory 7 is too little.* Give it 7.6"),
        (CARDS["H100"], {"max_bytes": 76 * 10**8}, "^$"),
        (CARDS["A10"], {"precision": "bf16"}, r"warning Bandwidth.* leave out --precision bf16"),
    ],
)
def test_the_model_must_fit_in_the_smallest_format_allowed(
    machine, throttled_log, card, changes, complaint
):
    machine.plug(card)
    assert re.search(complaint, throttled_log(NAMED, **changes))


@pytest.mark.parametrize(
    ("card", "version", "cuda", "complaint"),
    [
        ("4090", 550, "12.6", "^$"),
        ("4090", 580, "12.6", "^$"),
        ("4090", 550, "13.0", "driver 580 or later, or install a torch that is built for CUDA 12"),
        ("4090", 470, "12.6", r"Install driver 525 or later\.$"),
        ("V100", 550, "12.6", "^warning Bandwidth[^\n]*$"),
        ("5090", 580, "12.6", "problem Kernels: .* too new for torch for CUDA 12.6"),
        ("4090", 580, None, r"problem torch: torch 2.13.0\+cpu is a CPU build"),
    ],
)
def test_the_installed_torch_decides_what_is_needed(
    machine, throttled_log, card, version, cuda, complaint
):
    machine.plug(card, driver=version)
    install_torch(machine, cuda)
    assert re.search(complaint, throttled_log(NAMED))


def test_the_real_torch_is_read_without_importing_it():
    import torch

    found = find_torch()
    assert found.version == torch.__version__
    assert (found.cuda and "{}.{}".format(*found.cuda)) == torch.version.cuda


def test_the_compiler_is_the_one_that_triton_would_take(machine, throttled_log):
    machine.setenv("CC", "missing-cc")
    assert "There is no C compiler" in throttled_log()
    machine.plug("T4")  # which does not run Triton's kernels
    assert "compiler" not in throttled_log()


def test_a_remote_runner_needs_no_large_card_no_compiler_and_no_weights(machine, throttled_log):
    (machine.bin / "gcc").unlink()
    install_torch(machine, "13.0")
    machine.setenv("FAKE_FREE_GB", "1")
    machine.plug(replace(CARDS["L4"], total_mib=2000))
    assert throttled_log(NAMED, runner="remote") == ""
    machine.plug()
    assert throttled_log(NAMED, runner="remote").startswith("warning GPU")
    machine.delenv("HF_TOKEN")
    assert "problem Access" in throttled_log(NAMED, runner="remote")


def test_small_and_random_weights_need_no_card(machine, throttled_log, tiny):
    machine.plug()
    machine.hub.files["config.json"] = json.loads((tiny.model / "config.json").read_bytes())
    for model in (None, str(tiny.model), "acme/tiny"):
        assert "problem" not in throttled_log(Workload(model, published=not model))
    write_model(machine.folder / "large", ["one", "two"])
    assert "problem GPU" in throttled_log(Workload(str(machine.folder / "large"), published=False))


def test_a_model_that_is_here_needs_no_network_and_no_disk(machine, throttled_log):
    install_torch(machine, "13.0")
    machine.setenv("FAKE_FREE_GB", "0")
    cache_model(machine, "one", "two")
    write_model(machine.folder / "own", ["one", "two"])
    assert (
        throttled_log()
        == throttled_log(Workload(str(machine.folder / "own"), published=False))
        == ""
    )
    assert machine.hub.requests == []


def test_the_disk_must_hold_the_missing_shards_and_torch(machine, throttled_log):
    machine.setenv("FAKE_FREE_GB", "10")
    cache_model(machine, "one")
    assert "14.1 GB is needed for torch and the model" in throttled_log()
    install_torch(machine, "13.0")
    assert throttled_log() == ""
    machine.delenv("HF_TOKEN")
    assert "is gated" in throttled_log()


@pytest.mark.parametrize("with_client", [True, False])
def test_a_saved_login_is_used(machine, throttled_log, monkeypatch, with_client):
    if not with_client:
        monkeypatch.setattr(hub, "find_spec", lambda _: None)
    machine.delenv("HF_TOKEN")
    (machine.folder / "hf" / "token").write_text(f"{TOKEN}\r\n")
    assert throttled_log() == ""
    machine.setenv("HF_TOKEN", "hf_other")
    assert "with the account that your token is from" in throttled_log()


def test_the_token_is_not_redirected_to_another_host(machine, throttled_log):
    with running_hub() as other:
        machine.hub.redirect_to = other.url
        throttled_log()
    assert [token for _, token in other.requests] == [None]


def test_a_hub_in_trouble_is_left_to_the_download_but_one_out_of_reach_is_not(
    machine, throttled_log
):
    machine.hub.status = 503
    assert throttled_log() == ""
    with running_hub() as gone:
        machine.setenv("HF_ENDPOINT", gone.url)
    assert re.search("problem Access: Could not download .*refused", throttled_log())
    machine.setenv("HF_HUB_OFFLINE", "1")
    assert "HF_HUB_OFFLINE is set" in throttled_log()
