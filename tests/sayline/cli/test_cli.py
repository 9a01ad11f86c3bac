import asyncio
import re
import socket
import subprocess
import sys
import wave

import pytest

from media_server.audio.files import read_audio
from sayline.cli.main import main
from tests.support.audio import words
from tests.support.doubles import ToneBackend
from tests.support.workers import tcp_worker


def test_say_writes_every_sample_that_orpheus_makes(tiny, tmp_path):
    sentence = tiny.sentence("Hello", "leo")
    path = tmp_path / "hello.wav"
    assert main(["say", sentence["text"], "-o", str(path), "--voice", "leo", *tiny.flags]) == 0
    with wave.open(str(path)) as file:
        assert file.getparams()[:4] == (1, 2, 24000, sentence["samples"])


def test_say_with_piper_is_understood(tmp_path, steady_voices, whisper):
    text, path = "Good morning. How are you today?", tmp_path / "morning.mp3"
    (source := tmp_path / "text").write_bytes(text.replace(". ", ".\r\n").encode("utf-16"))
    assert main(["say", "--file", str(source), "-o", str(path), "--model", steady_voices]) == 0
    assert whisper(read_audio(path, 16000)) == words(text)


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["say", "Hi.", "-o", "out.txt"], "must end in one of .wav"),
        (["say", "Hi.", "-o", "/no/such/folder/out.wav"], "Cannot write"),
        (["say", "...", "-o", "out.wav"], "no words"),
        (["say", "Hi.", "-o", "out.wav", "--seed", "-1"], "seed must be"),
        (["say", "--file", "none.txt", "-o", "out.wav"], "Cannot read none.txt"),
        (["serve", "--engine", "maya3"], "--engine maya3 needs --engine-url"),
        (["serve", "--engine-key", "k"], "need one of --engine openai"),
        (["serve", "--engine", "higgs", "--runner", "trtllm"], "--runner is for Orpheus"),
        (["serve", "--extra-engine", "openai"], "The extra engine openai: --engine openai needs"),
        (["serve", "--host", "0.0.0.0"], "Give --api-key, or --no-auth"),
        (["serve", "--vad", "best"], "--vad must be one of silero, webrtc"),
        (["serve", "--config", "missing.yaml"], "Cannot read missing.yaml"),
        (["bench", "engine", "--streams", "many"], "whole number"),
        (["bench", "engine", "--plot", "out.bmp"], "must end in one of .png"),
        (["bench", "engine", "--json", "/no/such/folder/out.json"], "Cannot write"),
        (["bench", "engine", "--random-weights", "--engine", "piper"], "stands in for Orpheus"),
        (["bench", "precision", "--tokens", "0"], "--tokens must be a whole number"),
        (["serve", "--precision", "int4"], "must be one of auto, bf16, int8, fp8"),
        (["serve", "--max-memory", "lots"], "must be a number of gigabytes"),
        (["serve", "--runner", "vllm"], "--runner vllm needs --runner-url"),
        (["serve", "--runner-url", "http://127.0.0.1:1"], "needs one of --runner vllm"),
        (["serve", "--runner", "vllm", "--runner-url", "localhost:1"], "must be a URL"),
        (["serve", "--engine", "piper", "--runner", "trtllm"], "Piper has no LLM"),
        (["serve", "--engine", "maya1", "--language", "de"], "--language is for Orpheus"),
        (["serve", "--worker-python", "/no/python"], "is not a program"),
        (["bench", "barge-in", "."], "holds no recordings"),
    ],
)
def test_a_mistake_gets_one_clear_line(args, complaint, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(args) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert complaint in line
    assert list(tmp_path.iterdir()) == []


def test_starting_the_server_imports_no_benchmark():
    # The command imports all that it needs before it refuses this host.
    code = "import sys; from sayline.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, "serve", "--host", "0.0.0.0"]
    modules = subprocess.check_output(command, text=True, timeout=100).split()
    assert "sayline.app.http_server" in modules
    assert [name for name in modules if name.startswith("sayline.bench")] == []


def test_a_failed_say_leaves_the_old_file(tmp_path, capsys):
    path = tmp_path / "kept.wav"
    path.write_text("old")
    flags = ["--voice", "nobody", "--model", "en_US-john-medium"]
    assert main(["say", "Of course.", "-o", str(path), *flags]) == 1
    assert "choose from en_US-john-medium" in capsys.readouterr().err
    assert path.read_text() == "old"


def test_doctor_reports_what_is_there_and_what_is_not(steady_voices, capsys, monkeypatch):
    monkeypatch.setenv("SAYLINE_STT_MODEL", "none")  # the next test loads Whisper
    assert main(["doctor", "--engine", "piper", "--port", "0"]) == 0
    assert "en_US-ljspeech-medium" in capsys.readouterr().out
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert main(["doctor", "--model", "/no/model", "--vad-model", "x", "--port", port]) == 1
    lines = [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    assert [name for verdict, name in lines if verdict == "problem"] == [
        "Model",
        "Barge-in",
        "Port",
    ]


def test_doctor_speaks_in_another_python_and_gives_its_timing(tiny, tmp_path, capsys):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/runs\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    flags = ["--port", "0", "--worker-python", str(python), "--runner-key", "secret"]
    main(["doctor", "--speak", *tiny.flags, *flags])  # a busy machine may be too slow for a call
    report = capsys.readouterr().out
    seconds = tiny.sentence("Hello")["samples"] / 24000
    timing = r"Speech +first PCM after \d+ ms, first sound after \d+ ms"
    assert re.search(rf"{timing}; {seconds:.2f} s of speech in", report)
    assert re.search(r'ok +Words +the transcriber heard "Hello, how can I help you', report)
    assert re.search(r"ok +Listening +openai/whisper-base loads on the [CG]PU in ", report)
    assert "CPU; LLM: float32 with plain torch" in report
    commands = (tmp_path / "runs").read_text()
    assert "sayline.app.engine_worker" in commands and "sayline.preflight" in commands
    assert "secret" not in commands


async def test_doctor_asks_the_workers_that_stand_in_for_a_local_engine(capsys):
    async with tcp_worker(ToneBackend(), secret="right") as worker:
        flags = ["doctor", "--speak", "--port", "0", "--model", "/no/model", "--worker", worker.url]
        flags += ["--stt-model", "none"]
        await asyncio.to_thread(main, [*flags, "--worker-secret", "right"])
        report = capsys.readouterr().out
        assert re.search(r"ok +Worker +127.0.0.1:\d+: 0 of \d+ slots in use", report)
        assert "first sound after" in report and "/no/model" not in report
        assert await asyncio.to_thread(main, [*flags, "--worker-secret", "wrong"]) == 1
        assert re.search(r"problem +Worker .*secret", capsys.readouterr().out)


def test_doctor_says_when_the_other_python_lacks_sayline(capsys):
    flags = ["--port", "0", "--stt-model", "none", "--worker-python", "false"]
    assert main(["doctor", "--speak", *flags]) == 1
    assert "problem  Worker    false cannot run Sayline" in capsys.readouterr().out


def test_orpheus_without_its_extra_says_how_to_get_it(tiny, monkeypatch, tmp_path, capsys):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['snac'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert main(["say", "Hi.", "-o", str(tmp_path / "a.wav"), *tiny.flags]) == 1
    assert "needs snac. Install Sayline with its extra [orpheus]" in capsys.readouterr().err
