"""Finds the NVIDIA driver and its cards."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

VISIBLE = "CUDA_VISIBLE_DEVICES"
# Without persistence mode, the driver takes seconds to wake each card.
_TIMEOUT_S = 60


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    total_bytes: int
    free_bytes: int
    # The peak memory bandwidth in bytes a second, or 0 if the driver does not report it.
    bandwidth: float


@dataclass(frozen=True)
class Gpu:
    """What CUDA offers a process."""

    # The first card, which is the one that the models use.
    card: Card | None = None
    count: int = 0
    # The newest CUDA that the driver supports.
    cuda: tuple[int, int] = (0, 0)
    # Why there is no card although there is a driver, and what would help.
    fault: str = ""


def find_gpu(visible: str | None = None) -> Gpu:
    """`visible` takes the place of this process's CUDA_VISIBLE_DEVICES."""
    environ = dict(os.environ) if visible is None else os.environ | {VISIBLE: visible}
    program = [sys.executable, "-I", "-S", str(Path(__file__).with_name("libcuda.py"))]
    try:
        answer = subprocess.run(program, env=environ, capture_output=True, timeout=_TIMEOUT_S)
        found = json.loads(answer.stdout)
    except (subprocess.TimeoutExpired, ValueError):
        return Gpu(fault="The NVIDIA driver hung or crashed when it was asked. Try a reboot.")
    version, count = found.get("version", 0), found.get("count", 0)
    cuda = (version // 1000, version % 1000 // 10)
    if "card" in found:
        return Gpu(_card(found["card"]), count, cuda)
    return Gpu(None, count, cuda, _fault(found.get("error"), environ.get(VISIBLE)))


def driver_version() -> str | None:
    found = re.match(r"[\d.]+", _nvidia_smi("--query-gpu=driver_version", "--format=csv,noheader"))
    return found[0] if found else None


def chosen_cards(gpus: str) -> dict[int, str]:
    """For each card that `--gpus` names, its index and its value of CUDA_VISIBLE_DEVICES.

    Indexes count the cards that this process may see. Raises `LookupError` if one is missing.
    """
    if (visible := os.environ.get(VISIBLE)) is None:
        cards = _listed_uuids() or [str(index) for index in range(find_gpu().count)]
    else:
        cards = [card.strip() for card in visible.split(",") if card.strip()]
    if not cards:
        raise LookupError("--gpus found no card: see `sayline doctor`.")
    indexes: Sequence[int] = range(len(cards))
    if gpus != "all":
        indexes = [int(each) for each in gpus.split(",")]
    if max(indexes) >= len(cards):
        raise LookupError(f"--gpus names card {max(indexes)}, but the last is {len(cards) - 1}.")
    return {index: cards[index] for index in indexes}


def _card(fields: dict[str, Any]) -> Card:
    free_bytes, transfers_per_clock = fields["free_bytes"], 2
    if fields["integrated"]:
        # CUDA counts the page cache as taken, and gives LPDDR's data rate as its clock.
        free_bytes, transfers_per_clock = max(free_bytes, _available_system_bytes()), 1
    return Card(
        fields["name"],
        (fields["major"], fields["minor"]),
        fields["total_bytes"],
        free_bytes,
        bandwidth=fields["memory_clock_khz"] * 1000 * transfers_per_clock * fields["bus_bits"] / 8,
    )


def _available_system_bytes() -> int:
    with suppress(OSError):
        if found := re.search(r"MemAvailable: *(\d+) kB", Path("/proc/meminfo").read_text()):
            return int(found[1]) * 1024
    return 0


def _fault(error: str | None, visible: str | None) -> str:
    if error and visible is not None:
        return f"CUDA finds no card with {VISIBLE}={visible!r} ({error}). Change or unset it."
    if error:
        return (
            f"The NVIDIA driver gives CUDA no card ({error}). See what nvidia-smi says. A new "
            "driver needs a reboot, and a container needs to be started with the GPU."
        )
    if _listed_uuids():
        return (
            "nvidia-smi lists a card, but the driver's libcuda.so.1 is missing. Install the "
            "driver's compute libraries; in a container, set "
            "NVIDIA_DRIVER_CAPABILITIES=compute,utility."
        )
    return ""


def _listed_uuids() -> list[str]:
    """CUDA may number the cards in another order than nvidia-smi does, so UUIDs are used.

    A card that is divided by MIG is replaced by its instances, which follow it in the listing.
    """
    uuids: list[str] = []
    for uuid in re.findall(r"\(UUID: ([^)]+)\)", _nvidia_smi("-L")):
        if uuid.startswith("MIG-") and uuids and uuids[-1].startswith("GPU-"):
            uuids.pop()
        uuids.append(uuid)
    return uuids


def _nvidia_smi(*args: str) -> str:
    """Gives nothing if the program is missing or fails."""
    try:
        return subprocess.run(
            ["nvidia-smi", *args], capture_output=True, text=True, timeout=_TIMEOUT_S, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
