import asyncio
import json
import os

import numpy as np
import pytest

from media_server.audio.files import write_audio
from sayline.bench.barge_in import load_clips
from sayline.bench.engine import summarise
from sayline.bench.load import Listener
from sayline.settings import UsageError
from tests.support.audio import tone
from tests.support.servers import run, tone_server
from tts_engine.interface import Chunk

# Runs in every Python process of the benchmark: a machine with no media stack, and a small "3B".
SITE = """
import sys
sys.modules.update(dict.fromkeys(
    ["aiortc", "aioice", "av", "soxr", "webrtcvad", "onnx", "onnxruntime", "piper", "pydantic"]
))
from tts_engine.orpheus.loader import ORPHEUS_3B
from tts_engine.snac.weights import SNAC_24KHZ
ORPHEUS_3B.update(
    hidden_size=48, intermediate_size=64, num_hidden_layers=1, num_attention_heads=3,
    num_key_value_heads=1, head_dim=16,
)
SNAC_24KHZ.update(encoder_dim=4, decoder_dim=64)
"""


def test_a_listener_counts_each_time_it_runs_dry():
    listener, chunk = Listener(asked_at=10.0), Chunk(tone(0.1), 24000, (0, 0))
    listener.receive(chunk, now=10.05)
    assert (listener.played(10.1), listener.played(10.16), listener.played(11)) == (0, 1200, 2400)
    listener.receive(chunk, now=10.2)
    assert summarise(1, [listener])["real_time"]
    listener.receive(chunk, now=10.32)
    assert (listener.first_audio_s, listener.underruns) == (pytest.approx(0.05), 1)
    assert not summarise(1, [listener])["real_time"]
    assert not summarise(1, [Listener(asked_at=0, refused=True)])["real_time"]


def test_bench_engine_runs_beside_transformers_with_no_download_or_media_library(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SITE)
    env = {
        **os.environ,
        "PYTHONPATH": str(tmp_path),
        "HF_HOME": str(tmp_path),
        "HF_HUB_OFFLINE": "1",
    }
    flags = ["--random-weights", "--streams", "2", "--seconds", 1, "--json", tmp_path / "out.json"]
    result = run("bench", "engine", *flags, env=env)
    assert result.returncode == 0, result.stderr
    figures = json.loads((tmp_path / "out.json").read_text())
    assert figures["first_audio_ms"]["p50"] > 0
    assert figures["baseline"]["first_audio_ms"]["p50"] > 0
    assert [(load["streams"], load["utterances"]) for load in figures["loads"]] == [(2, 2)]
    assert [line.split()[0] for line in result.stdout.splitlines()[-2:]] == [
        "Sayline",
        "transformers",
    ]


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ({"class": "Speech."}, "0.class"),
        ({"speech_onset_s": float("nan")}, "0.speech_onset_s"),
        ({"file": "gone.wav"}, "gone.wav cannot be read"),
    ],
)
def test_a_bad_manifest_names_what_is_wrong(tmp_path, entry, complaint):
    (tmp_path / "manifest.json").write_text(json.dumps([{"file": "a.wav"} | entry]))
    with pytest.raises(UsageError, match=complaint):
        load_clips(tmp_path)


async def test_bench_barge_in_tells_speech_from_quiet(tmp_path, caller_speech):
    quiet = np.zeros(8000, np.int16)
    write_audio(tmp_path / "speech.flac", np.concatenate([quiet, caller_speech[:16000]]), 16000)
    write_audio(tmp_path / "quiet.wav", quiet, 16000)
    async with tone_server() as http:
        flags = ["--url", http._base_url, "--json", tmp_path / "out.json"]
        result = await asyncio.to_thread(run, "bench", "barge-in", tmp_path, *flags)
    assert "speech: 1 of 2 clips stopped the voice" in result.stdout, result.stderr
    clips = json.loads((tmp_path / "out.json").read_text())["clips"]
    assert clips["quiet.wav"] is None
    assert clips["speech.flac"] > 0
