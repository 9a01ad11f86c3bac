"""Puts Orpheus together on the device at hand."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import torch
from snac import SNAC

from tts_engine.graphs import Capture, CudaCapture
from tts_engine.hub import ModelSource, first_line
from tts_engine.interface import ModelError
from tts_engine.llm import ops as plain_ops
from tts_engine.llm.cache import KvCache, page_bytes, pages_for
from tts_engine.llm.config import LlamaConfig
from tts_engine.llm.model import Llama
from tts_engine.llm.ops import Ops
from tts_engine.llm.runner import TorchRunner
from tts_engine.llm.weights import Weights, load_weights, random_weights, read_config, weight_files
from tts_engine.orpheus.backend import PIECE_LIMIT, OrpheusBackend, guard_tokens
from tts_engine.orpheus.prompt import LAYOUT, Encode, load_tokenizer
from tts_engine.snac import weights as snac_weights
from tts_engine.snac.decoder import StreamingDecoder

logger = logging.getLogger(__name__)

ORPHEUS_3B: dict[str, Any] = {
    "model_type": "llama",
    "vocab_size": 156940,
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_hidden_layers": 28,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 131072,
    "tie_word_embeddings": True,
    "rope_theta": 500000.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 32.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
}

# The longest piece's guard, and its prompt at the worst rate of a token a byte.
_CONTEXT = guard_tokens(PIECE_LIMIT) + 4 * PIECE_LIMIT
# What an ordinary sentence reserves. A seat is offered only if the cache can back it with this.
_USUAL_PAGES = pages_for(guard_tokens(80))
# Memory kept out of the cache: for the graphs and the libraries (this, or an eighth if that is
# more), and for each seat's codec state and activations.
_SPARE_BYTES = 2 << 30
_SPARE_BYTES_PER_SEAT = 12 << 20


@dataclass(frozen=True)
class Placement:
    """Where and how the models run."""

    device: torch.device
    dtype: torch.dtype
    ops: Ops = plain_ops
    capture: Capture | None = None

    @classmethod
    def best(cls) -> "Placement":
        if not torch.cuda.is_available():
            return cls(torch.device("cpu"), torch.float32)
        device = torch.device("cuda")
        if torch.cuda.get_device_capability() < (8, 0):
            logger.warning("This GPU is older than Ampere: running in plain torch, which is slow")
            return cls(device, torch.float16)
        if not find_spec("triton"):
            logger.warning("Triton is not installed: running in plain torch, which is slow")
            return cls(device, torch.bfloat16)
        from tts_engine.llm import kernels

        try:
            kernels.gate(torch.zeros(1, 32, device=device))
        except Exception as error:  # from the compiler, the linker or the driver
            raise ModelError(
                f"Triton cannot run on this GPU ({first_line(error)}). It needs a C compiler and "
                "Python's headers; on Debian or Ubuntu: sudo apt install gcc python3-dev"
            ) from error
        return cls(device, torch.bfloat16, kernels, CudaCapture())

    def free_bytes(self) -> int:
        if self.device.type != "cuda":
            import psutil

            return int(psutil.virtual_memory().available) // 2  # leave the system its share
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info()[0]


def fetch_orpheus(model: ModelSource, codec: ModelSource) -> None:
    """Make sure that every file is at hand. The small ones go first, to fail early."""
    if read_config(model).vocab_size < LAYOUT.slot_ids(LAYOUT.slots - 1).stop:
        raise ModelError(f"{model.name} has no audio tokens. Give an Orpheus model as --model.")
    model.file("tokenizer.json")
    for filename in snac_weights.FILES:
        codec.file(filename)
    weight_files(model)


def load_orpheus(
    model: ModelSource, codec: ModelSource, seats: int | None, placement: Placement
) -> OrpheusBackend:
    fetch_orpheus(model, codec)
    encode, snac = load_tokenizer(model), snac_weights.load_snac(codec)
    with _enough_memory():
        weights = load_weights(model, placement.device, placement.dtype)
        return _assemble(encode, weights, snac, seats, placement)


def random_orpheus(seats: int | None, placement: Placement) -> OrpheusBackend:
    """Orpheus-3B's and SNAC's true shapes: it makes noise, at the real model's speed."""
    with _enough_memory():
        config = LlamaConfig.from_json(ORPHEUS_3B)
        weights = random_weights(config, placement.device, placement.dtype)
        return _assemble(encode_roughly, weights, snac_weights.random_snac(), seats, placement)


def encode_roughly(text: str) -> list[int]:
    """As many tokens as Llama 3 would make of English, for weights that have no tokenizer."""
    return list(text.encode()[::3])


def plan_cache(free_bytes: int, bytes_per_page: int, wanted_seats: int) -> tuple[int, int]:
    """How many seats and pages to have, given the memory that the weights have left."""
    room = free_bytes - max(_SPARE_BYTES, free_bytes // 8)
    seats = min(wanted_seats, room // (_USUAL_PAGES * bytes_per_page + _SPARE_BYTES_PER_SEAT))
    pages = min(
        (room - seats * _SPARE_BYTES_PER_SEAT) // bytes_per_page, seats * pages_for(_CONTEXT)
    )
    if seats < 1 or pages < pages_for(_CONTEXT):
        raise ModelError(
            f"Only {free_bytes / 2**30:.1f} GiB of memory is left beside the weights, too little "
            "for the cache. Stop other programs that use it, or use --engine piper."
        )
    return seats, pages


def _assemble(
    encode: Encode, weights: Weights, snac: SNAC, seats: int | None, placement: Placement
) -> OrpheusBackend:
    config, device, dtype = weights.config, placement.device, placement.dtype
    seats, pages = plan_cache(
        placement.free_bytes(),
        page_bytes(config, dtype),
        seats or (160 if placement.capture else 4),
    )
    context = min(_CONTEXT, config.max_positions)
    cache = KvCache(config, seats=seats, pages=pages, context=context, device=device, dtype=dtype)
    runner = TorchRunner(Llama(weights, cache, placement.ops), LAYOUT, placement.capture)
    decoder = StreamingDecoder(snac.to(device), seats, placement.capture)
    backend = OrpheusBackend(encode, runner, decoder, seats)
    backend.warm_up()
    logger.info(
        "Orpheus is on %s in %s, %s, with %d seats and %.1f GiB of cache",
        device,
        dtype,
        "graph-captured" if placement.capture else "in plain torch",
        seats,
        pages * page_bytes(config, dtype) / 2**30,
    )
    return backend


@contextmanager
def _enough_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise ModelError(
            "The GPU ran out of memory while loading Orpheus, which needs about 10 GiB. "
            "Stop other programs that use it, lower --max-streams, or use --engine piper."
        ) from error
