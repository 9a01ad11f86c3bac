"""A machine with the cards, driver, disk and hub that a test chooses, for real processes to run on.

The driver is libcuda.c and a script for nvidia-smi. torch is a few lines, and engines speak tones.
"""

import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.servers import run
from tts_engine.models.orpheus.shapes import ORPHEUS_3B

ROOT = Path(__file__).parents[2]
ORPHEUS = "canopylabs/orpheus-3b-0.1-ft"
TOKEN = "hf_accepted"
INDEX = "model.safetensors.index.json"
_CUDA_OF_DRIVER = {470: 11040, 550: 12040, 580: 13000}


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    total_mib: int
    memory_mhz: int
    bus_bits: int
    used_mib: int = 400
    integrated: bool = False

    def using(self, mib):
        return replace(self, used_mib=mib)


CARDS = {
    "T4": Card("Tesla T4", (7, 5), 14_930, 5001, 256),
    "L4": Card("NVIDIA L4", (8, 9), 22_518, 6251, 192),
    "A10": Card("NVIDIA A10", (8, 6), 22_590, 6251, 384),
    "3060": Card("NVIDIA GeForce RTX 3060", (8, 6), 12_040, 7501, 192),
    "4090": Card("NVIDIA GeForce RTX 4090", (8, 9), 24_081, 10_501, 384),
    "5090": Card("NVIDIA GeForce RTX 5090", (12, 0), 32_109, 14_001, 512),
    "A100": Card("NVIDIA A100-SXM4-40GB", (8, 0), 40_440, 1215, 5120),
    "H100": Card("NVIDIA H100 80GB HBM3", (9, 0), 81_090, 2619, 5120),
    "V100": Card("Tesla V100-SXM2-16GB", (7, 0), 16_150, 877, 4096),
    "1g.10gb": Card("NVIDIA A100 80GB PCIe MIG 1g.10gb", (8, 0), 9728, 1512, 640),
    "3g.40gb": Card("NVIDIA A100 80GB PCIe MIG 3g.40gb", (8, 0), 40_192, 1512, 2560),
    "GB10": Card("NVIDIA GB10", (12, 1), 122_570, 8533, 256, integrated=True),
}

# The file `orpheus` beside it says how the next load goes, on every card or on one.
_SITE = """
import os, shutil, sys, types
from pathlib import Path

shutil.disk_usage = lambda _: types.SimpleNamespace(free=float(os.environ["FAKE_FREE_GB"]) * 1e9)

def load(spec, fallbacks):
    from tests.support.doubles import ToneBackend
    from sayline_core.errors import ModelError

    card, here = os.environ.get("CUDA_VISIBLE_DEVICES"), Path(__file__).parent
    with (here / "loads").open("a") as loads:
        print(repr(card), file=loads)
    order = next(f.read_text() for f in (here / f"orpheus-{card}", here / "orpheus") if f.exists())
    if "kernel" in order and "kernel" not in fallbacks.failed:
        with fallbacks.trying("kernel"):
            os._exit(139)
    with fallbacks.trying("plain"):
        pass
    if "crash" in order:
        os._exit(139)
    if "refuse" in order:
        raise ModelError("The GPU ran out of memory while loading the model.")
    if "raise" in order:
        raise RuntimeError("CUDA error: unknown error\\nA second line")
    backend = ToneBackend()
    backend.name, backend.real_time = "orpheus", "slow" not in order
    return backend

double = sys.modules["sayline.app.engines.codec_llm"] = types.ModuleType("codec_llm")
double.load, double.fetch = load, lambda spec, download: spec.sources()

def piper(voices, slots):
    from tests.support.doubles import ToneBackend

    backend = ToneBackend()
    backend.name, backend.sample_rate = "piper", lambda voice: 22050
    return backend

if "REAL_PIPER" not in os.environ:
    double = sys.modules["tts_engine.models.piper.backend"] = types.ModuleType("backend")
    double.PiperBackend = piper
"""
_TORCH = """
import os, types
from torch.version import __version__
cuda = types.SimpleNamespace(is_available=lambda: "FAKE_BROKEN_TORCH" not in os.environ)
"""


def build_driver(folder):
    source = Path(__file__).with_name("libcuda.c")
    command = ["gcc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", source]
    subprocess.run(command, check=True, timeout=120)


def write_torch(site, cuda):
    (site / "torch").mkdir(parents=True, exist_ok=True)
    build = f"cu{cuda.replace('.', '')}" if cuda else "cpu"
    (site / "torch" / "__init__.py").write_text(_TORCH)
    (site / "torch" / "version.py").write_text(
        f"from typing import Optional\n__version__ = '2.13.0+{build}'\n"
        f"cuda: Optional[str] = {cuda!r}\nhip: Optional[str] = None\n"
    )


def write_script(path, body):
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


class Hub(ThreadingHTTPServer):
    """Every model is Orpheus, and gated. As on the real hub, a small file is behind a redirect."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _HubHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {
            "config.json": ORPHEUS_3B,
            INDEX: {"metadata": {"total_size": 15_131_947_008}},
        }
        self.redirect_to = ""
        self.status = None
        # The path and the Authorization header of each request.
        self.requests = []


class _HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, token = self.server, self.headers["Authorization"]
        hub.requests.append((self.path, token))
        name = self.path.rpartition("/")[2]
        if hub.status:
            self._reply(hub.status)
        elif token != f"Bearer {TOKEN}":
            self._reply(403 if token else 401, {"X-Error-Code": "GatedRepo"})
        elif name not in hub.files:
            self._reply(404, {"X-Error-Code": "EntryNotFound"})
        elif "/resolve/" in self.path:
            self._reply(307, {"Location": f"{hub.redirect_to}/api/resolve-cache/{name}"})
        else:
            self._reply(200, body=json.dumps(hub.files[name]).encode())

    def _reply(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def running_hub():
    with Hub() as hub:
        thread = threading.Thread(target=hub.serve_forever, args=[0.01])
        thread.start()
        try:
            yield hub
        finally:
            hub.shutdown()
            thread.join(30)


class Machine:
    """It starts with all that Orpheus needs but a card. Its variables are this process's."""

    def __init__(self, folder, driver, hub, monkeypatch):
        self.folder, self.hub = folder, hub
        self.bin, self.site, self.cache = folder / "bin", folder / "site", folder / "hf" / "hub"
        self.venv = folder / "checkout" / ".venv"
        self.setenv, self.delenv = monkeypatch.setenv, monkeypatch.delenv
        for each in (self.bin, self.site, self.cache, self.venv / "bin"):
            each.mkdir(parents=True)
        for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
            self.delenv(name)
        for name in ("CUDA_VISIBLE_DEVICES", "CC", "TRANSFORMERS_OFFLINE"):
            self.delenv(name, raising=False)
        libraries = filter(None, [str(driver), os.environ.get("LD_LIBRARY_PATH")])
        (self.bin / "gcc").symlink_to(shutil.which("gcc"))
        for name, value in {
            "PATH": self.bin,
            "LD_LIBRARY_PATH": os.pathsep.join(libraries),
            "PYTHONPATH": f"{self.site}{os.pathsep}{ROOT}",
            "HF_HOME": folder / "hf",
            "HF_ENDPOINT": hub.url,
            "HF_TOKEN": TOKEN,
            "no_proxy": "127.0.0.1",
            "FAKE_FREE_GB": 500,
            "SAYLINE_LLM_MODEL": "none",
        }.items():
            self.setenv(name, str(value))
        (self.site / "sitecustomize.py").write_text(_SITE)
        write_torch(self.site, "13.0")
        self.orpheus("works")
        self.plug()

    def plug(self, *cards, driver=580):
        """A card may be given by its key in CARDS. Those of MIG are instances of one card."""
        listing, table = [], ""
        for index, card in enumerate(CARDS.get(each, each) for each in cards):
            if " MIG " in card.name:
                uuid = f"MIG-{index}"
                listing = listing or ["GPU 0: NVIDIA A100 80GB PCIe (UUID: GPU-whole)"]
                listing.append(f"  MIG {card.name.split()[-1]}  Device  {index}: (UUID: {uuid})")
            else:
                uuid = f"GPU-{index}"
                listing.append(f"GPU {index}: {card.name} (UUID: {uuid})")
            memory = (
                card.total_mib,
                card.total_mib - card.used_mib,
                card.memory_mhz,
                card.bus_bits,
            )
            fields = (uuid, *card.capability, *memory, int(card.integrated), card.name)
            table += " ".join(map(str, fields)) + "\n"
        self.setenv("FAKE_CARDS", table)
        self.setenv("FAKE_CUDA_VERSION", str(_CUDA_OF_DRIVER[driver]))
        text = "\n".join(listing)
        write_script(
            self.bin / "nvidia-smi",
            f'case "$1" in -L) echo "{text}";; --query-gpu=driver_version) echo {driver}.54.15;; '
            "*) echo '[N/A]';; esac",
        )

    def orpheus(self, order, card=None):
        (self.site / (f"orpheus-{card}" if card else "orpheus")).write_text(order)

    @property
    def loads(self):
        """The CUDA_VISIBLE_DEVICES of each try at loading Orpheus, as Python writes it."""
        file = self.site / "loads"
        return file.read_text().split() if file.exists() else []

    def sayline(self, *args):
        return run(*args, env=os.environ | {"SAYLINE_STT_MODEL": "none"}, cwd=self.folder)

    def run_py(self, *args):
        """Runs it with the standard library alone. Gives its result, and pip's arguments if it ran.

        pip installs nothing, and `sayline` then runs in this environment.
        """
        checkout, log = self.venv.parent, self.folder / "pip"
        for name in ("run.py", "constraints.txt", "pyproject.toml"):
            shutil.copy(ROOT / name, checkout)
        log.unlink(missing_ok=True)
        (self.venv / "bin" / "pip").touch()
        write_script(
            self.venv / "bin" / "python",
            f'[ "$2" = pip ] && echo "$@" > {log} && exit\n'
            f'SAYLINE_STT_MODEL=none exec {sys.executable} "$@"',
        )
        code = f"import runpy, sitecustomize; runpy.run_path('{checkout}/run.py', None, '__main__')"
        result = run(*args, command=[sys.executable, "-S", "-c", code], cwd=self.folder)
        return result, log.read_text().split() if log.exists() else None
