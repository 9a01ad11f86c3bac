"""run.py reads the options without Sayline's libraries, and must read them as Sayline does."""

import os
import shlex
from types import SimpleNamespace

import pytest

from sayline.app.engine_spec import EngineSpec
from sayline.cli.main import parse_arguments
from sayline.preflight.extras import CannotRun, extras_for
from sayline.preflight.options import Options
from sayline.settings.sources import load_settings
from tts_engine.models.orpheus.family import ORPHEUS_VOICES


def assert_read_alike(args, environ):
    flags = vars(parse_arguments(args))
    random_weights = flags.get("random_weights", False)
    spec = EngineSpec.of(load_settings(flags, environ), random_weights=random_weights)
    options = Options.read(args, environ)
    assert options.engine == (spec.named or "auto")
    if spec.named in (None, "orpheus", "maya1"):
        assert options.workload == spec.workload


@pytest.mark.parametrize(
    "line",
    [
        "serve",
        "serve --agent --engine=maya1 --max-memory 12.5GB --precision bf16",
        "serve --engine piper --engine auto",
        "serve --model acme/Maya1-tuned",
        "serve --model acme/3b-de-ft --codec acme/snac",
        "serve --model 'en_GB-cori-high, en_US-john-medium'",
        "serve --model voices",
        "serve --model voices/own.onnx",
        "serve --runner vllm --runner-url http://127.0.0.1:1",
        "serve --runner trtllm",
        "serve --greeting 'I am not Orpheus' --stt-language de",
        "say -o out.wav -- --language",
        "bench engine --random-weights --seconds 1",
        *(f"serve --language {language}" for language in ORPHEUS_VOICES),
    ],
)
def test_flags_are_read_alike(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "voices").mkdir()
    (tmp_path / "voices" / "own.onnx").touch()
    assert_read_alike(shlex.split(line), {})


@pytest.mark.parametrize(
    "text",
    [
        "# engine: piper\r\nengine: 'orpheus'  # mine\r\nmax-memory: 9\r\nmodel:\r\n",
        "---\n  extra_engine:\n  - engine: piper\n    model: x\n  language: de\n",
        "instructions: |\n  engine: piper\n  Be brief.\nmodel: >-\n  acme/tuned\ncodec: ~",
        '{"greeting": "a, engine: piper", "extra_engine": [{"engine": "piper"}],\n"codec": "b"}',
        "{precision: bf16, runner: trtllm}",
        "",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_are_read_alike_and_give_way_to_variables_and_flags(text, encoding, tmp_path):
    (config := tmp_path / "sayline.yaml").write_bytes(text.encode(encoding))
    assert_read_alike(["serve", "--config", str(config)], {})
    environ = {"SAYLINE_CONFIG": str(config), "SAYLINE_MAX_MEMORY": "20", "SAYLINE_ENGINE": ""}
    assert_read_alike(["serve"], environ)
    assert_read_alike(["serve", "--max-memory", "30"], environ)


@pytest.fixture
def extras(machine, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**12))
    return lambda line: " ".join(extras_for(shlex.split(line), os.environ, machine.venv))


@pytest.mark.parametrize(
    ("cards", "line", "wanted"),
    [
        ("", "serve", ""),
        ("", "serve --sip-port 5060 --extra-engine higgs", "higgs sip"),
        ("", "serve --runner vllm --runner-url http://127.0.0.1:1", "orpheus"),
        ("", "doctor --engine orpheus", ""),
        ("", "serve --engine orpheus --help", ""),
        ("", "bench engine --random-weights", "bench"),
        ("H100", "test", "dev"),
        ("H100", "voices list", ""),
        ("H100", "worker", "orpheus"),
        ("H100", "bench gpu --out results", "bench cuda"),
        ("H100", "serve --engine piper", "cuda"),
        ("H100", "serve --stt-model none", "orpheus"),
        ("H100", "serve --engine higgs --stt-url http://127.0.0.1:1", "higgs"),
        ("H100", "serve --worker http://127.0.0.1:1", "cuda"),
        ("H100", "serve --runner trtllm --worker-python /opt/python", "cuda"),
        ("H100", "serve --max-memory 4", "cuda"),
        ("T4", "serve --engine orpheus", "cuda orpheus"),
        ("T4 H100", "serve", "cuda"),
        ("T4 H100", "serve --gpus all", "cuda orpheus"),
        ("T4 H100", "serve --gpus 7", "cuda"),
    ],
)
def test_only_what_will_be_used_is_installed(machine, extras, cards, line, wanted):
    machine.plug(*cards.split())
    assert extras(line) == wanted


def test_cublas_is_not_installed_for_a_driver_that_cannot_run_it(machine, extras):
    machine.plug("T4", driver=470)
    assert extras("serve") == ""


def test_an_engine_named_in_a_file_must_fit_on_every_card(machine, extras):
    machine.plug("H100", "V100")
    (config := machine.folder / "sayline.yaml").write_text("engine: orpheus\ngpus: 0, 1\n")
    with pytest.raises(CannotRun, match="V100"):
        extras(f"serve --config {config}")
