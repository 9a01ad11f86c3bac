"""`sayline doctor`: what was found, what is missing, and what to do about it."""

import platform
import socket
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import version

from sayline.engines import EngineSpec, cuda_gpu, has_nvidia_driver, missing_orpheus_packages
from sayline.settings import Settings, UsageError
from tts_engine.interface import ModelError


def doctor(settings: Settings, *, download: bool) -> bool:
    """Print a line for each check. Returns whether `sayline serve` has all that it needs."""
    spec = EngineSpec.of(settings)
    checks: dict[str, Callable[[], str]] = {
        "Python": lambda: f"{platform.python_version()} on {platform.system()}",
        "WebRTC": _webrtc,
        "GPU": _gpu,
        "Engine": spec.choose,
        "Model": lambda: spec.fetch(download=download),
        "Barge-in": lambda: _vad(settings),
        "Port": lambda: _port(settings),
    }
    well = True
    for name, check in checks.items():
        try:
            verdict, finding = "ok", check()
        except (ModelError, UsageError) as error:
            verdict, finding = "problem", str(error)
        except ImportError as error:
            verdict, finding = "problem", f"{error}. Install Sayline again."
        well &= verdict == "ok"
        print(f"{verdict:<8} {name:<9} {finding}")
    return well


def _webrtc() -> str:
    import_module("media_server.webrtc.leg")
    return f"aiortc {version('aiortc')}, PyAV {version('av')}"


def _gpu() -> str:
    if card := cuda_gpu():
        from tts_engine.orpheus.loader import Placement

        path = "Triton and CUDA graphs" if Placement.best().capture else "plain torch (slow)"
        return f"{card}, torch {version('torch')}, {path}"
    if not has_nvidia_driver():
        return "no NVIDIA GPU; Orpheus needs one to speak in real time"
    if missing_orpheus_packages():
        return "there is an NVIDIA driver; to use it, install Sayline with its extra [orpheus]"
    return (
        f"torch {version('torch')} finds no GPU; it may be a CPU build, or too new for the driver"
    )


def _vad(settings: Settings) -> str:
    from sayline.serve import load_vad

    load_vad(settings)()
    return settings.vad


def _port(settings: Settings) -> str:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        socket.create_server((settings.host, settings.port), family=family).close()
    except OSError as error:
        raise UsageError(f"{error.strerror}. Give another --host or --port.") from error
    return f"{settings.port} is free on {settings.host}"
