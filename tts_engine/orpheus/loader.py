"""Puts a model of the Orpheus family together on the device at hand."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from snac import SNAC

from tts_engine.headroom import Headroom
from tts_engine.hub import ModelSource
from tts_engine.interface import ModelError
from tts_engine.llm.cache import page_bytes, pages_for
from tts_engine.llm.model import Llama
from tts_engine.llm.runner import TorchRunner
from tts_engine.llm.weights import Checkpoint, read_config, weight_files
from tts_engine.orpheus.backend import OrpheusBackend, longest_context
from tts_engine.orpheus.family import LAYOUT, Family
from tts_engine.orpheus.prompt import Encode, build_prompt
from tts_engine.orpheus.self_check import check_codec, check_llm, first_to_pass
from tts_engine.orpheus.sizing import PLAIN_SEATS, batch_size_for, default_seats, plan_cache
from tts_engine.orpheus.trial import measure_pace
from tts_engine.placement import Placement
from tts_engine.runners.streamed import StreamedRunner
from tts_engine.snac.decoder import StreamingDecoder
from tts_engine.token_runner import TokenRunner

logger = logging.getLogger(__name__)

_TRIAL_TEXTS = ("Hello, how can I help you today?", "Please hold while I check your order.")
# Half-way through an ordinary sentence. On a GPU, attention is then half of a stream's cost.
USUAL_CONTEXT_FRAMES = 45


def fetch_weights(model: ModelSource) -> None:
    """Make sure that the LLM's files are at hand. The small one goes first, to fail early."""
    if read_config(model).vocab_size < LAYOUT.slot_ids(LAYOUT.slots - 1).stop:
        raise ModelError(f"{model.name} has no audio tokens. Give an Orpheus model as --model.")
    weight_files(model)


@dataclass(frozen=True)
class Loader:
    """All that a back end needs but for its tokens, which come from our runner or another."""

    family: Family
    encode: Encode
    snac: SNAC
    placement: Placement
    seats: int | None

    def with_own_runner(self, checkpoint: Checkpoint) -> OrpheusBackend:
        # An id with no row would be an illegal read, after which a GPU runs nothing more.
        if max(self.encode("".join(self.family.voices.tags))) >= checkpoint.config.vocab_size:
            raise ModelError(
                "The tokenizer has ids that the weights lack. Take both from the same model."
            )
        prompts = [
            build_prompt(self.encode, self.family, self.family.voices.names[0], text)
            for text in _TRIAL_TEXTS
        ]
        with _enough_memory():
            codec = self._load_codec()
            runner, placement, failures = first_to_pass(
                "The LLM",
                ((each.llm_path, each) for each in self.placement.llm_choices()),
                lambda placement: self._runner(checkpoint, codec.seats, placement),
                lambda runner, _: check_llm(runner, checkpoint, prompts, runner.batch_size),
            )
            frames = USUAL_CONTEXT_FRAMES if placement.device.type == "cuda" else 1
            pace = measure_pace(runner, codec.decoder, prompts[0], runner.batch_size, frames)
        seats = runner.model.cache.seats
        backend = self._backend(codec, runner, pace, seats, placement.llm_path, failures)
        backend.exact_seeds = not backend.on_gpu  # where it would cost the whole card's time
        return backend

    def with_other_runner(
        self, name: str, start: Callable[[int, int], StreamedRunner]
    ) -> OrpheusBackend:
        """`start` is given the seats and the context. SNAC has its memory by then."""
        with _enough_memory():
            codec = self._load_codec()
        runner = start(codec.seats, longest_context(self.family))
        backend = self._backend(codec, runner, runner, codec.seats, name, [])
        backend.may_queue = True
        return backend

    def _load_codec(self) -> "_Codec":
        seats = self.seats or default_seats(self.placement)
        batch_size = batch_size_for(seats)
        decoder, placement, failures = first_to_pass(
            "SNAC",
            ((each.codec_path, each) for each in self.placement.codec_choices()),
            lambda placement: StreamingDecoder(self.snac, seats, batch_size, placement),
            lambda decoder, placement: check_codec(decoder, self.snac, placement, batch_size),
        )
        return _Codec(decoder, seats, placement.codec_path, failures)

    def _runner(self, checkpoint: Checkpoint, seats: int, placement: Placement) -> TorchRunner:
        weights = checkpoint.load(placement.quantization)
        context = min(longest_context(self.family), weights.config.max_positions)
        each_page = page_bytes(weights.config, weights.matrix_dtype)
        if not placement.graphed:
            seats = self.seats or PLAIN_SEATS
        seats, pages = plan_cache(placement.free_bytes(), each_page, seats, pages_for(context))
        model = Llama(weights, placement.llm_ops, seats=seats, pages=pages, context=context)
        logger.info("The KV cache has %.1f GB", pages * each_page / 1e9)
        return TorchRunner(model, LAYOUT, batch_size_for(seats), placement.capture())

    def _backend(
        self,
        codec: "_Codec",
        runner: TokenRunner,
        headroom: Headroom,
        seats: int,
        llm_path: str,
        failures: list[str],
    ) -> OrpheusBackend:
        backend = OrpheusBackend(
            self.family,
            self.encode,
            runner,
            codec.decoder,
            self.snac,
            seats=seats,
            batch_size=batch_size_for(seats),
            used_bytes=self.placement.used_bytes,
        )
        backend.headroom = headroom
        backend.on_gpu = self.placement.device.type == "cuda"
        backend.setup = f"{self.placement.device_name}; LLM: {llm_path}; SNAC: {codec.path}"
        backend.fallbacks = codec.failures + failures
        logger.info("%s has %d seats on %s", self.family.name, seats, backend.setup)
        return backend


@dataclass(frozen=True)
class _Codec:
    decoder: StreamingDecoder
    seats: int
    path: str
    failures: list[str]


@contextmanager
def _enough_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise ModelError(
            "The GPU ran out of memory while loading the model. Stop other programs that use it, "
            "lower --max-streams, raise --max-memory, or use --engine piper."
        ) from error
