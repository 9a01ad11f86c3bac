"""The preflight's checks. They block, and each runs only when its finding is asked for."""

import math
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from sayline.preflight import hub
from sayline.preflight.cards import Card, Gpu, driver_version, find_gpu
from sayline.preflight.model import PUBLISHED_SIZE, Model, Size
from sayline.preflight.toolchain import (
    LOCKED_CUDA,
    compiles_against_python,
    find_compiler,
    find_torch,
)

NO_GPU = "There is no NVIDIA GPU, which a model of Orpheus's size needs to keep real time."

# A step writes one frame of SNAC codes.
_TOKENS_PER_STEP = 7
_FRAME_MS = 2048 / 24
# What admission allows. The loader holds the measured step to the same limit, so a card that was
# let through with a longer one would download the model only to give it up.
MAX_STEP_MS = 0.8 * _FRAME_MS
# The estimate is the time to read the weights at this share of the peak bandwidth, and a fixed time
# for the small kernels and SNAC. Plain torch also launches each kernel from Python.
_BANDWIDTH_SHARE = 0.85
_FIXED_MS = 7
_PLAIN_FIXED_MS = 45
_AMPERE = (8, 0)

# The memory for SNAC, the CUDA graphs, and the KV cache of one long utterance.
_WORKING_BYTES = 3_000_000_000
# The memory of a process's CUDA context, which counts against --max-memory.
_CONTEXT_BYTES = 800_000_000
# torch's wheels are 2.7 GB, and are on the disk beside the 5 GB that they unpack to.
_TORCH_BYTES = 8_000_000_000
# A CPU takes tens of seconds to the first sound of a model that is much larger.
_MAX_CPU_PARAMETERS = 500_000_000
# The oldest driver for each major version of CUDA.
_DRIVERS = {11: 450, 12: 525, 13: 580}


@dataclass(frozen=True)
class Workload:
    """What is to be run: a model of the Orpheus family, and how."""

    # A folder or a Hugging Face id. It is None for random weights.
    model: str | None
    # Whether it is a default model, whose size is known without its files.
    published: bool = True
    # Whether `auto` is choosing, and so may take Piper instead.
    optional: bool = False
    # "torch", "trtllm", or "remote" for any inference server.
    runner: str = "torch"
    precision: str = "auto"
    max_bytes: int | None = None


@dataclass(frozen=True)
class Finding:
    check: str
    # What was found. Unless that is "ok", it is whole sentences that also say what would help.
    text: str
    verdict: Literal["ok", "warning", "problem"] = "ok"

    def refusal(self, engine: str) -> str:
        """The error message for an engine that was asked for by name and has this problem."""
        return f"{engine.capitalize()} cannot run here. {self.text} --engine piper needs no GPU."


class Preflight:
    """`visible` picks a card as CUDA_VISIBLE_DEVICES does. `venv` is where torch is, or will be."""

    def __init__(
        self, workload: Workload, visible: str | None = None, venv: Path | None = None
    ) -> None:
        self._workload = workload
        self._visible = visible
        self._venv = venv
        self._torch = find_torch(venv)
        self._model = None
        if workload.model:
            self._model = Model(workload.model, needs_weights=workload.runner != "remote")

    def findings(self) -> Iterator[Finding]:
        """Hardware is checked before software, so that the first problem's advice is useful."""
        try:
            needs_gpu = self.needs_gpu
        except hub.NoAccess as error:
            yield Finding("Access", str(error), "problem")
            return
        if self._torch and self._torch.rocm and not self._workload.optional:
            yield Finding(
                "GPU", "torch is built for ROCm, on which Sayline has not run.", "warning"
            )
        elif card := self.gpu.card:
            for finding in (*self._hardware(card), *self._software(card)):
                yield finding if needs_gpu else _tolerated(finding)
        elif needs_gpu:
            yield Finding("GPU", self.gpu.fault or NO_GPU, "problem")
            return
        elif self.gpu.fault:
            yield Finding("GPU", self.gpu.fault, "warning")
        else:
            yield Finding("GPU", "none, so this runs on the CPU")
        yield from self._files()

    def first_problem(self) -> Finding | None:
        return _first_problem(self.findings())

    def card_problem(self) -> Finding | None:
        """Leaves out the checks that are the same for all the cards of a machine."""
        if not self.gpu.card:
            return Finding("GPU", self.gpu.fault or NO_GPU, "problem")
        return _first_problem(self._hardware(self.gpu.card))

    @cached_property
    def gpu(self) -> Gpu:
        return find_gpu(self._visible)

    @property
    def needs_gpu(self) -> bool:
        """Raises `hub.NoAccess` if the model's config.json is needed and cannot be fetched."""
        if self._workload.runner == "remote" or not self._model:
            return False
        return bool(self._size and self._size.layer_parameters > _MAX_CPU_PARAMETERS)

    @property
    def torch_lacks_kernels(self) -> bool:
        """Whether torch would take the card, and then fail at its first kernel."""
        return bool(self.gpu.card and self._architecture(self.gpu.card).verdict == "problem")

    @property
    def _size(self) -> Size | None:
        return self._model.size if self._model and not self._workload.published else PUBLISHED_SIZE

    @property
    def _cuda(self) -> tuple[int, int]:
        return (self._torch and self._torch.cuda) or LOCKED_CUDA

    def _hardware(self, card: Card) -> Iterator[Finding]:
        major, minor = card.capability
        yield Finding("GPU", f"{card.name}, compute capability {major}.{minor}")
        if self._workload.runner != "remote" and (size := self._size):
            if self._workload.optional:
                yield self._bandwidth(card, size)
            yield self._memory(card, size)
        yield self._architecture(card)
        if self._workload.runner != "remote" and self._size and not self._workload.optional:
            yield _tolerated(self._bandwidth(card, self._size))

    def _bytes_per_weight(self, card: Card) -> int:
        """The fewest bytes for each weight that the card and the options allow."""
        if self._workload.runner == "trtllm":  # it runs a model as it is stored
            return 1 if self._workload.precision == "fp8" else 2
        return 1 if card.capability >= _AMPERE and self._workload.precision != "bf16" else 2

    def _or_eight_bits(self, card: Card) -> str:
        could = card.capability >= _AMPERE and self._workload.runner == "torch"
        return (
            ", or leave out --precision bf16" if could and self._bytes_per_weight(card) > 1 else ""
        )

    def _bandwidth(self, card: Card, size: Size) -> Finding:
        if not card.bandwidth:
            return Finding("Bandwidth", "the driver does not tell; a step is timed at start-up")
        read_ms = 1000 * _TOKENS_PER_STEP * size.layer_parameters / _BANDWIDTH_SHARE
        fixed_ms = _FIXED_MS if card.capability >= _AMPERE else _PLAIN_FIXED_MS
        step_ms = read_ms * self._bytes_per_weight(card) / card.bandwidth + fixed_ms
        estimate = (
            f"{card.bandwidth / 1e9:.0f} GB/s, an estimated {step_ms:.0f} ms for each "
            f"{_FRAME_MS:.0f} ms of speech"
        )
        if step_ms <= MAX_STEP_MS:
            return Finding("Bandwidth", estimate)
        enough = math.ceil(read_ms / (MAX_STEP_MS - _FIXED_MS) / 1e10) * 10
        return Finding(
            "Bandwidth",
            f"The {card.name} is too slow for calls ({estimate}). Use an Ampere or later card "
            f"with {enough} GB/s or more{self._or_eight_bits(card)}.",
            "problem",
        )

    def _memory(self, card: Card, size: Size) -> Finding:
        needed = size.loaded_bytes(self._bytes_per_weight(card)) + _WORKING_BYTES
        limit, alternative = self._workload.max_bytes, self._or_eight_bits(card)
        free = f"{_gb(card.free_bytes)} free of {_gb(card.total_bytes)}"
        if card.free_bytes < needed:
            fits_alone = card.total_bytes - _CONTEXT_BYTES >= needed
            advice = "Stop other programs that use it" if fits_alone else "Use a larger card"
            text = f"The {card.name} has {free}, and the model needs {_gb(needed)}. {advice}"
        elif limit and limit < needed + _CONTEXT_BYTES:
            enough = math.ceil((needed + _CONTEXT_BYTES) / 1e8) / 10
            text = f"--max-memory {limit / 1e9:g} is too little for the model. Give it {enough}"
        else:
            return Finding("Memory", f"{free}; the model needs {_gb(needed)}")
        return Finding("Memory", f"{text}{alternative}.", "problem")

    def _architecture(self, card: Card) -> Finding:
        build = f"torch for CUDA {self._cuda[0]}.{self._cuda[1]}"
        oldest = (7, 5) if self._cuda >= (12, 9) else (7, 0) if self._cuda >= (12, 8) else (5, 0)
        if card.capability < oldest:
            text = f"The {card.name} is too old for {build}. Use an Ampere or later card."
        elif card.capability >= (10, 0) and self._cuda < (12, 8):
            text = f"The {card.name} is too new for {build}. Install one for CUDA 12.8 or later."
        else:
            return Finding("Kernels", f"{build} has them for this card")
        return Finding("Kernels", text, "problem")

    def _software(self, card: Card) -> Iterator[Finding]:
        yield self._driver()
        if card.capability >= _AMPERE and self._workload.runner != "remote":
            # Under TensorRT-LLM only SNAC has Triton kernels, and it can do without them.
            yield _compiler() if self._workload.runner == "torch" else _tolerated(_compiler())
        if self._torch and not self._torch.cuda:
            text = f"torch {self._torch.version} is a CPU build. Install one for CUDA in its place."
            yield Finding("torch", text, "problem")
        elif self._torch:
            yield Finding("torch", self._torch.version)

    def _driver(self) -> Finding:
        """A driver runs whatever is built for its own major version of CUDA, or an older one."""
        (major, minor), needed = self.gpu.cuda, self._cuda[0]
        name = " ".join(filter(None, ["NVIDIA driver", driver_version()]))
        if major >= needed:
            return Finding("Driver", f"{name}, for CUDA {major}.{minor}")
        wanted = f"driver {_DRIVERS[needed]} or later" if needed in _DRIVERS else "a newer driver"
        alternative = f", or install a torch that is built for CUDA {major}" if major >= 12 else ""
        return Finding(
            "Driver",
            f"The {name} supports CUDA {major}.{minor}, and torch needs CUDA {needed}. "
            f"Install {wanted}{alternative}.",
            "problem",
        )

    def _files(self) -> Iterator[Finding]:
        needs = {} if self._torch else {self._venv or Path(sys.prefix): ("torch", _TORCH_BYTES)}
        if self._model and self._model.needs_download:
            try:
                download_bytes = self._model.download_bytes()
            except hub.NoAccess as error:
                yield Finding("Access", str(error), "problem")
                return
            yield Finding("Access", f"{self._model.name} has {_gb(download_bytes)} to download")
            needs[hub.cache_folder()] = ("the model", download_bytes)
        yield from _disks(needs)


def _compiler() -> Finding:
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    if not (compiler := find_compiler()):
        lack = "There is no C compiler, which Triton needs."
    elif not compiles_against_python(compiler):
        lack = f"{compiler} cannot compile Python.h, which Triton needs."
    else:
        return Finding("Compiler", f"{compiler}, with Python.h")
    advice = f"On Debian or Ubuntu: `sudo apt install gcc libc6-dev python{version}-dev`."
    return Finding("Compiler", f"{lack} {advice}", "problem")


def _disks(needs: dict[Path, tuple[str, int]]) -> Iterator[Finding]:
    """`needs` has what goes into each folder, and its size. Folders may share a file system."""
    by_device: dict[int, list[Path]] = {}
    for folder in needs:
        by_device.setdefault(_nearest(folder).stat().st_dev, []).append(folder)
    for folders in by_device.values():
        free = shutil.disk_usage(_nearest(folders[0])).free
        needed = sum(needs[folder][1] for folder in folders)
        what = " and ".join(needs[folder][0] for folder in folders)
        text = f"{_gb(free)} free at {folders[-1]}, and {_gb(needed)} is needed for {what}"
        if free >= needed:
            yield Finding("Disk", text)
        else:
            move = ", or set HF_HOME to a larger disk" if hub.cache_folder() in folders else ""
            yield Finding("Disk", f"There is {text}. Make room{move}.", "problem")


def _nearest(folder: Path) -> Path:
    """The folder, or the nearest one above it that exists and may be looked at."""
    for each in (folder.absolute(), *folder.absolute().parents):
        try:
            each.stat()
        except OSError:
            continue
        return each
    raise AssertionError("the root is always there")


def _first_problem(findings: Iterator[Finding]) -> Finding | None:
    return next((each for each in findings if each.verdict == "problem"), None)


def _tolerated(finding: Finding) -> Finding:
    return replace(finding, verdict="warning") if finding.verdict == "problem" else finding


def _gb(size: float) -> str:
    return f"{size / 1e9:.1f} GB"
