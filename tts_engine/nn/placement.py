"""Where and how the models run, and how much memory they may have."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import get_args

import torch

from sayline_core.errors import ModelError
from sayline_core.hub import first_line
from tts_engine.engine.backend import peak_resident_bytes, spare_cores
from tts_engine.nn.graphs import Capture, CudaCapture
from tts_engine.nn.llm import ops as plain_llm
from tts_engine.nn.llm.scaled import Scaled
from tts_engine.nn.llm.weights import Quantization
from tts_engine.nn.snac import ops as plain_codec

logger = logging.getLogger(__name__)

# What CUDA takes of a card for a process, outside torch's allocator.
_CONTEXT_BYTES = 768 << 20
_NAMES = {torch.float32: "float32", torch.float16: "fp16", torch.bfloat16: "bf16"}


def _no_capture() -> None:
    return None


@dataclass(frozen=True)
class Placement:
    """The defaults are the plain path, which the others are checked against."""

    device: torch.device
    dtype: torch.dtype
    quantization: Quantization | None = None
    llm_ops: plain_llm.Ops = plain_llm
    codec_dtype: torch.dtype = torch.float32
    codec_ops: plain_codec.Ops = plain_codec
    # Gives each model a capture of its own, so that one that is dropped takes its memory along.
    capture: Callable[[], Capture | None] = _no_capture
    max_bytes: int | None = None
    # All that this device can run through the kernels, the most accurate first.
    quantizations: tuple[Quantization, ...] = ()

    @classmethod
    def best(
        cls, precision: str = "auto", max_bytes: int | None = None, *, codec_only: bool = False
    ) -> "Placement":
        """`precision` is `auto`, `bf16`, `int8` or `fp8`. A device that lacks it gets the nearest.

        `auto` is never quantised here; `choose_precision` does that where it is needed. With
        `codec_only`, a machine on which Triton cannot run gets plain torch, and not an error.
        """
        # torch's threads slow to a crawl when one has to share its core.
        torch.set_num_threads(min(torch.get_num_threads(), spare_cores()))
        best = replace(cls._fastest(codec_only=codec_only), max_bytes=max_bytes)
        if precision in get_args(Quantization) and best.quantizations:
            # A card without FP8 gets int8, which takes as little memory for its weights.
            nearest = next((each for each in best.quantizations if each == precision), None)
            best = replace(best, quantization=nearest or best.quantizations[0])
        if precision not in ("auto", best.precision):
            logger.warning("This device cannot run %s: using %s", precision, best.precision)
        if max_bytes and best.device.type == "cuda":
            share = (max_bytes - _CONTEXT_BYTES) / torch.cuda.mem_get_info()[1]
            torch.cuda.set_per_process_memory_fraction(min(max(share, 0.0), 1.0))
        return best

    @classmethod
    def _fastest(cls, *, codec_only: bool) -> "Placement":
        if not torch.cuda.is_available():
            return cls(torch.device("cpu"), torch.float32)
        device, capability = torch.device("cuda"), torch.cuda.get_device_capability()
        # The plain path is the reference, so it must be exact. cuDNN's attention would also build a
        # plan for every new length.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.enable_cudnn_sdp(False)
        if capability < (8, 0):
            logger.warning("This GPU is older than Ampere: running in plain torch, which is slow")
            return cls(device, torch.float16)
        if not find_spec("triton"):
            logger.warning("Triton is not installed: running in plain torch, which is slow")
            return cls(device, torch.bfloat16)
        from tts_engine.nn.llm import kernels as llm_kernels
        from tts_engine.nn.snac import kernels as codec_kernels

        try:
            _try_triton(device)
        except ModelError as error:
            if not codec_only:
                raise
            logger.warning("SNAC runs in plain torch, which is slower. %s", error)
            return cls(device, torch.bfloat16, capture=CudaCapture)
        return cls(
            device,
            torch.bfloat16,
            llm_ops=llm_kernels,
            codec_dtype=torch.float16,
            codec_ops=codec_kernels,
            capture=CudaCapture,
            quantizations=quantizations_for(capability),
        )

    @property
    def plain(self) -> "Placement":
        return Placement(self.device, self.dtype, max_bytes=self.max_bytes)

    @property
    def graphed(self) -> bool:
        return self.capture is not _no_capture

    @property
    def precision(self) -> str:
        return self.quantization or _NAMES[self.dtype]

    @property
    def llm_path(self) -> str:
        return self._path(self.precision, fused=self.llm_ops is not plain_llm)

    @property
    def codec_path(self) -> str:
        return self._path(_NAMES[self.codec_dtype], fused=self.codec_ops is not plain_codec)

    @property
    def device_name(self) -> str:
        return torch.cuda.get_device_name() if self.device.type == "cuda" else "CPU"

    def llm_choices(self) -> Iterator["Placement"]:
        """This, and then each other way to run the LLM, down to the slowest and surest.

        A card that needs one 8-bit format may be too slow or too small for 16 bits, so the other
        8-bit format comes first.
        """
        yield self
        if self.quantization:
            for other in self.quantizations:
                if other != self.quantization:
                    yield replace(self, quantization=other)
            yield replace(self, quantization=None)
        yield self.plain

    def codec_choices(self) -> Iterator["Placement"]:
        yield self
        yield replace(self, codec_dtype=torch.float32)
        yield replace(self.plain, capture=self.capture)
        yield self.plain

    def free_bytes(self) -> int:
        if self.device.type == "cuda":
            torch.cuda.empty_cache()
            free, held = torch.cuda.mem_get_info()[0], torch.cuda.memory_reserved() + _CONTEXT_BYTES
        else:
            import psutil

            free = int(psutil.virtual_memory().available) // 2  # leave the system its share
            held = psutil.Process().memory_info().rss
        return max(0, min(free, self.max_bytes - held)) if self.max_bytes else free

    def used_bytes(self) -> int:
        """On a GPU this is the whole card's, whoever holds it."""
        if self.device.type != "cuda":
            return peak_resident_bytes()
        free, total = torch.cuda.mem_get_info()
        return total - free

    def _path(self, precision: str, *, fused: bool) -> str:
        how = "Triton kernels" if fused else "plain torch"
        return f"{precision} with {how}{' and CUDA graphs' * self.graphed}"


def quantizations_for(capability: tuple[int, int]) -> tuple[Quantization, ...]:
    """Of a card that runs the kernels, which is Ampere or later. FP8 came with Ada."""
    return ("int8", "fp8") if capability >= (8, 9) else ("int8",)


def _try_triton(device: torch.device) -> None:
    from tts_engine.nn.llm import kernels

    try:
        kernels.gate(Scaled(torch.zeros(1, 32, device=device)), torch.float32)
    except Exception as error:  # from the compiler, the linker or the driver
        raise ModelError(
            f"Triton cannot run on this GPU ({first_line(error)}). It needs a C compiler and "
            "Python's headers; on Debian or Ubuntu: sudo apt install gcc python3-dev"
        ) from error
