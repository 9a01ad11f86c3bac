"""What `run.py` installs and what `sayline` says, on each kind of machine."""

import os
import re
import subprocess
import sys
import wave
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from sayline.app.engine_spec import EngineSpec
from sayline.cli.main import main
from sayline.preflight.extras import CannotRun, extras_for
from sayline.preflight.toolchain import Torch
from sayline_core.errors import ModelError
from tests.support.machine import ORPHEUS, ROOT, write_script, write_torch

ORPHEUS_RATE, PIPER_RATE = 24_000, 22_050
INSTEAD = "Piper speaks in place of Orpheus."


def no_compiler(machine):
    (machine.bin / "gcc").unlink()


def small_disk(machine):
    machine.setenv("FAKE_FREE_GB", "12")


def no_token(machine):
    machine.delenv("HF_TOKEN")


def driver_550(machine):
    machine.plug("4090", driver=550)


# The card, what else is done to the machine, and why `auto` takes Piper if it does.
MACHINES = {
    "T4": ("T4", None, r"Tesla T4 is too slow for calls \(320 GB/s.* Ampere or later card with"),
    "L4": ("L4", None, r"L4 is too slow for calls \(300 GB/s, an estimated 84 ms.* 380 GB/s"),
    "A10": ("A10", None, None),
    "3060": ("3060", None, r"RTX 3060 is too slow for calls \(360 GB/s, an estimated 71 ms"),
    "4090": ("4090", None, None),
    "5090": ("5090", None, None),
    "A100": ("A100", None, None),
    "H100": ("H100", None, None),
    "V100": ("V100", None, r"V100-SXM2-16GB is too slow for calls.* Ampere or later"),
    "driver 550": (
        "4090",
        driver_550,
        r"driver 550.54.15 supports CUDA 12.4.* driver 580 or later",
    ),
    "no compiler": ("H100", no_compiler, r"no C compiler.* apt install gcc"),
    "small disk": ("H100", small_disk, r"12.0 GB free at .* Make room, or set HF_HOME"),
    "gated": ("H100", no_token, rf"gated. Accept its terms at \S+/{ORPHEUS}, then set HF_TOKEN"),
}


def set_up(machine, name):
    card, change, reason = MACHINES[name]
    machine.plug(card)
    if change:
        change(machine)
    return reason


def extras(pip):
    return re.fullmatch(r".*/checkout(?:\[(.*)\])?", pip[-1])[1]


def say(machine, *flags):
    """Gives the result, and the sample rate of the file, which tells who spoke."""
    path = machine.folder / "hello.wav"
    result = machine.sayline("say", "Hello.", "-o", path, *flags)
    if not path.exists():
        return result, None
    with wave.open(str(path)) as file:
        return result, file.getframerate()


def warnings_and_errors(result):
    return [line for line in result.stderr.splitlines() if " INFO " not in line]


@pytest.fixture
def in_process(machine, monkeypatch):
    """Gives this process what the machine's sitecustomize.py gives to those that it starts."""

    def disk_usage(_):
        return SimpleNamespace(free=float(os.environ["FAKE_FREE_GB"]) * 1e9)

    def loader(name):
        return lambda *_, **__: SimpleNamespace(name=name, real_time=True)

    monkeypatch.setattr("shutil.disk_usage", disk_usage)
    monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(machine.folder / "token"))
    torch = Torch("2.13.0+cu130", (13, 0))
    monkeypatch.setattr("sayline.preflight.checks.find_torch", lambda venv: None if venv else torch)
    monkeypatch.setattr("sayline.app.engines.piper.load", loader("piper"))
    monkeypatch.setattr("sayline.app.engines.orpheus.load_after_preflight", loader("orpheus"))
    monkeypatch.setattr("sayline.app.engines.orpheus.fetch", lambda *_, **__: ORPHEUS)


@pytest.mark.parametrize("name", MACHINES)
def test_auto_loads_orpheus_or_says_in_one_line_why_not(machine, in_process, caplog, name):
    reason = set_up(machine, name)
    assert EngineSpec().load().name == ("piper" if reason else "orpheus")
    if reason:
        (line,) = caplog.messages
        assert INSTEAD in line and re.search(reason, line)
    else:
        assert caplog.messages == []


@pytest.mark.parametrize("name", ["T4", "H100"])
def test_the_engine_that_auto_has_loaded_speaks(machine, name):
    machine.setenv("REAL_PIPER", "1")
    reason = set_up(machine, name)
    result, rate = say(machine)
    if reason:
        (line,) = warnings_and_errors(result)
        assert INSTEAD in line and re.search(reason, line)
        assert (rate, machine.loads) == (PIPER_RATE, [])
    else:
        assert (rate, warnings_and_errors(result)) == (ORPHEUS_RATE, [])


def assert_doctor_says(report, reason):
    assert f"Engine    {'piper' if reason else 'orpheus'}\n" in report
    warnings = [line for line in report.splitlines() if not line.startswith(("ok", "Inst"))]
    assert re.search(reason, warnings[0]) if reason else not warnings


@pytest.mark.parametrize("name", MACHINES)
def test_torch_is_installed_only_for_orpheus_and_cublas_for_any_card(
    machine, in_process, capsys, name
):
    reason = set_up(machine, name)
    wanted = ["cuda"] if reason else ["cuda", "orpheus"]
    assert extras_for(["doctor"], os.environ, machine.venv) == wanted
    assert main(["doctor", "--port", "0", "--stt-model", "none", "--vad", "webrtc"]) == 0
    assert_doctor_says(capsys.readouterr().out, reason)


def test_run_py_installs_the_extras_and_then_runs_the_command(machine):
    reason = set_up(machine, "gated")
    result, pip = machine.run_py("doctor", "--port", 0)
    assert (result.returncode, extras(pip)) == (0, "cuda"), result.stdout + result.stderr
    assert_doctor_says(result.stdout, reason)


@pytest.mark.parametrize("name", ["V100", "driver 550", "no compiler", "small disk", "gated"])
def test_a_named_engine_that_cannot_run_is_refused_with_the_reason(machine, in_process, name):
    reason = set_up(machine, name)
    reason = "too old for torch for CUDA 13.0" if name == "V100" else reason
    with pytest.raises(CannotRun, match=f"^Orpheus cannot run here.*{reason}"):
        extras_for(["serve", "--engine", "orpheus"], os.environ, machine.venv)
    with pytest.raises(ModelError, match=f"^Orpheus cannot run here.*{reason}"):
        EngineSpec("orpheus").load()


def test_that_refusal_comes_before_anything_is_installed_or_loaded(machine):
    reason = set_up(machine, "driver 550")
    before, pip = machine.run_py("serve", "--engine", "orpheus")
    after = machine.sayline("serve", "--port", 0, "--engine", "orpheus")
    for result in (before, after):
        (line,) = warnings_and_errors(result)
        assert line.startswith("sayline: Orpheus cannot run here.") and re.search(reason, line)
        assert result.returncode == 1
    assert (pip, machine.loads) == (None, [])


def test_run_py_installs_pyyaml_alone_to_read_a_file_of_options(machine):
    reason = set_up(machine, "driver 550")
    (machine.folder / "sayline.yaml").write_text("{engine: orpheus}")
    target = machine.venv / "pyyaml"
    assert machine.run_py("serve", "--config", "sayline.yaml")[1][-3:] == [
        *("--target", str(target), "pyyaml")
    ]
    target.mkdir()  # which the machine's pip does not do
    (target / "yaml").symlink_to(Path(yaml.__file__).parent)
    result, pip = machine.run_py("serve", "--config", "sayline.yaml")
    assert re.search(f"Orpheus cannot run here.*{reason}", result.stderr) and pip is None


@pytest.mark.parametrize(
    "flags", [("--language", "de"), ("--engine", "maya1"), ("--model", "acme/tuned")]
)
def test_a_large_model_does_not_crawl_on_the_cpu_of_a_container_without_its_card(machine, flags):
    result, rate = say(machine, *flags)
    assert "cannot run here. The NVIDIA driver gives CUDA no card" in result.stderr
    assert (rate, machine.loads) == (None, [])


def test_nor_does_it_if_torch_cannot_use_a_card_that_the_driver_offers(machine):
    machine.plug("H100")
    machine.setenv("FAKE_BROKEN_TORCH", "1")
    result, rate = say(machine, "--engine", "orpheus")
    assert "torch 2.13.0+cu130 cannot use it" in result.stderr
    assert (rate, machine.loads) == (None, [])


def test_a_named_engine_runs_on_a_slow_card_with_a_warning(machine):
    machine.plug("T4")
    machine.orpheus("slow")
    result, rate = say(machine, "--engine", "orpheus")
    (line,) = warnings_and_errors(result)
    assert "WARNING The Tesla T4 is too slow" in line
    assert rate == ORPHEUS_RATE


def test_a_small_model_is_kept_off_a_card_that_torch_has_no_kernels_for(machine, tiny):
    machine.plug("V100")
    assert say(machine, *tiny.flags)[1] == ORPHEUS_RATE
    assert machine.loads == ["''"]


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        ("refuse", "it could not load: The GPU ran out of memory"),
        ("raise", "it could not load (RuntimeError: CUDA error: unknown error)"),
        ("crash", "it crashed the worker"),
        ("slow", "its measured step is too slow"),
    ],
)
def test_auto_goes_on_with_piper_if_orpheus_fails(machine, order, cause):
    machine.plug("H100")
    machine.orpheus(order)
    result, rate = say(machine)
    (line,) = warnings_and_errors(result)
    assert f"{INSTEAD} Orpheus was tried, but {cause}" in line
    assert (rate, len(machine.loads)) == (PIPER_RATE, 1)


def test_a_kernel_that_crashes_is_not_held_against_orpheus(machine):
    machine.plug("H100")
    machine.orpheus("kernel")
    assert (say(machine)[1], len(machine.loads)) == (ORPHEUS_RATE, 2)


def test_auto_says_so_if_only_the_packages_are_missing(machine):
    machine.plug("H100")
    with (machine.site / "sitecustomize.py").open("a") as site:
        site.write("sys.modules['snac'] = None\n")
    result, rate = say(machine)
    (line,) = warnings_and_errors(result)
    assert "It needs snac. Install Sayline with its extra [orpheus]" in line and rate == PIPER_RATE


def test_a_torch_for_cuda_12_is_used_with_driver_550_and_pip_is_not_made_to_replace_it(machine):
    driver_550(machine)
    write_torch(machine.site, "12.6")
    write_torch(machine.venv / "lib" / "python3.11" / "site-packages", "12.6")
    result, pip = machine.run_py("doctor", "--port", 0)
    assert extras(pip) == "cuda,orpheus" and "Engine    orpheus\n" in result.stdout
    pinned = set(re.findall(r"(?m)^([\w-]+)==", Path(pip[pip.index("-c") + 1]).read_text()))
    assert {"snac", "aiortc"} <= pinned
    assert not {"torch", "triton", "cuda-toolkit", "nvidia-cublas-cu12"} & pinned


def test_doctor_gives_each_check_a_line_and_downloads_nothing_for_a_problem(machine):
    machine.plug("4090", driver=550)
    write_script(machine.bin / "gcc", "exit 1")
    result = machine.sayline("doctor", "--port", 0, "--engine", "orpheus", "--download")
    assert [" ".join(line.split()[:2]) for line in result.stdout.splitlines()[2:12]] == [
        *("ok GPU", "ok Memory", "ok Kernels", "ok Bandwidth", "problem Driver"),
        *("problem Compiler", "ok torch", "ok Access", "ok Disk", "ok Barge-in"),
    ]
    assert "cannot compile Python.h" in result.stdout and "15.2 GB to download" in result.stdout
    assert result.returncode == 1


def test_doctor_speaks_on_the_card_that_fits_and_tells_of_a_fallback(machine):
    machine.plug("T4", "H100")
    machine.orpheus("slow")
    result = machine.sayline("doctor", "--port", 0, "--gpus", "all", "--speak")
    assert "warning  Bandwidth gpu0: The Tesla T4" in result.stdout
    assert f"problem  Fallback  {INSTEAD}" in result.stdout
    assert (result.returncode, machine.loads) == (1, ["'GPU-1'"])


def test_run_py_tells_an_old_python_what_it_needs():
    """It may import nothing of Sayline's before it has looked at the version."""
    code = "import runpy, sys; sys.version_info = (3, 8); sys.modules['sayline'] = None; "
    code += "runpy.run_path('run.py', None, '__main__')"
    result = subprocess.run(
        [sys.executable, "-c", code, "serve"], cwd=ROOT, capture_output=True, text=True, timeout=60
    )
    assert result.stderr == "Sayline needs Python 3.11 or later.\n"
