"""Puts a model of the Orpheus family together on the device at hand."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from snac import SNAC

from sayline_core.errors import ModelError
from sayline_core.fallbacks import Fallbacks
from sayline_core.hub import ModelSource
from sayline_core.models.cache import weight_files
from tts_engine.models.orpheus import sizing
from tts_engine.models.orpheus.backend import OrpheusBackend, longest_context
from tts_engine.models.orpheus.checks import self_check, sentence_check
from tts_engine.models.orpheus.checks.attempts import Attempts, llm_name, release_memory
from tts_engine.models.orpheus.checks.trial import CROWD, FRAME_S, Frames, Pace, measure_pace
from tts_engine.models.orpheus.family import LAYOUT, Family
from tts_engine.models.orpheus.prompt import Encode, build_prompt
from tts_engine.nn.llm.cache import page_bytes, pages_for
from tts_engine.nn.llm.config import LlamaConfig
from tts_engine.nn.llm.model import Llama
from tts_engine.nn.llm.runner import TorchRunner
from tts_engine.nn.llm.weights import Checkpoint, Weights, read_config
from tts_engine.nn.placement import Placement
from tts_engine.nn.precision import choose_precision
from tts_engine.nn.snac.decoder import StreamingDecoder
from tts_engine.runners.interface import TokenRunner
from tts_engine.runners.streamed import StreamedRunner

logger = logging.getLogger(__name__)

# With a slower step than this, as a 3B model's on a CPU, the sentence would hold up the start.
_SLOWEST_SENTENCE_STEP_S = 0.5
_PRECISION_TIMING = "The timing for --precision auto"


def fetch_weights(model: ModelSource) -> None:
    """Make sure that the LLM's files are at hand. The small one goes first, to fail early."""
    if read_config(model).vocab_size < LAYOUT.ids_at(LAYOUT.frame_size - 1).stop:
        raise ModelError(f"{model.name} has no audio tokens. Give an Orpheus model as --model.")
    weight_files(model)


class Codec(NamedTuple):
    decoder: StreamingDecoder
    placement: Placement


class Loaded(NamedTuple):
    """A back end on our own runner, and the parts that it was made of."""

    backend: OrpheusBackend
    runner: TorchRunner
    placement: Placement
    codec: Codec
    pace: Pace
    checkpoint: Checkpoint
    loader: "Loader"


class Loader:
    """All that a back end needs but for its tokens, which come from our runner or another.

    Without `slots`, there are as many as the measured pace can use; or, if it is not
    `paced`, as many as memory allows.
    """

    def __init__(
        self,
        family: Family,
        encode: Encode,
        snac: SNAC,
        placement: Placement,
        slots: int | None,
        fallbacks: Fallbacks,
        *,
        paced: bool = True,
    ) -> None:
        self.family = family
        self.encode = encode
        self.snac = snac
        self._placement = placement
        self._slots = slots
        self._paced = paced
        self._attempts = Attempts(fallbacks)
        text = sentence_check.SENTENCES["en"]
        self._prompt = build_prompt(encode, family, family.voices.names[0], text)

    @property
    def failures(self) -> list[str]:
        """The paths that were given up, and why."""
        return self._attempts.failures

    def choose_precision(self, config: LlamaConfig) -> None:
        """For `--precision auto`. The timing runs kernels too; if it fails, 16 bits are kept."""
        placement, attempts = self._placement, self._attempts
        if not placement.quantizations or attempts.has_failed(_PRECISION_TIMING):
            return
        ways = [replace(placement, quantization=each) for each in (None, *placement.quantizations)]
        skip = [way.precision for way in ways if attempts.has_failed(llm_name(way))]
        with (
            attempts.falling_back(_PRECISION_TIMING),
            attempts.watching(_PRECISION_TIMING, placement),
        ):
            self._placement = choose_precision(placement, config, skip)

    def with_own_runner(self, checkpoint: Checkpoint, *, must_speak: bool = False) -> Loaded:
        """`must_speak` is for a checkpoint that is known to speak in the family's first voice.

        Any other may be a base model, or have voices of its own. If it cannot say the self-check's
        sentence, that is only a warning.
        """
        # An id with no row would be an illegal read, after which a GPU runs nothing more.
        if max(self.encode("".join(self.family.voices.tags))) >= checkpoint.config.vocab_size:
            raise ModelError(
                "The tokenizer has ids that the weights lack. Take both from the same model."
            )
        load = partial(self._load, checkpoint, must_speak)
        with _enough_memory():
            return self._attempts.first_to_pass(self._placement.llm_choices(), llm_name, load)

    def with_other_runner(
        self, name: str, start: Callable[[int, int], StreamedRunner]
    ) -> OrpheusBackend:
        """`start` is given the slots and the context. SNAC has its memory by then."""
        slots = self._slots or sizing.slots_beside_other_engine(self._placement)
        with _enough_memory():
            codec = self._load_codec(slots, speech=[])
        runner = start(slots, longest_context(self.family))
        backend = self._backend(runner, codec, slots, name)
        backend.headroom, backend.may_queue = runner, True
        logger.info("%s has %d slots on %s", backend.name, slots, backend.setup)
        return backend

    def _load(self, checkpoint: Checkpoint, must_speak: bool, placement: Placement) -> Loaded:
        weights = checkpoint.load(placement.quantization)
        slots = self._wanted_slots(weights, placement)
        # Slots that were asked for get room for long sentences, as nothing else limits them.
        each = sizing.USUAL_PAGES * (1 if self._paced and not self._slots else 2)
        with self._watching(placement):
            runner = self._runner(weights, placement, slots, each)
        speech = self._check_llm(runner, checkpoint, placement)
        codec = self._load_codec(runner.batch_size, speech)
        backend = self._backend(runner, codec, runner.batch_size, placement.llm_path)
        with self._watching(placement):
            pace = measure_pace(runner, codec.decoder, self.family, self._prompt)
            if backend.on_gpu and not pace.streams:
                pace = self._best_pace(runner, codec.decoder)
            warnings = self._check_sentence(runner, codec.decoder, pace, must_speak=must_speak)

        backend.headroom, backend.pipelined = pace.headroom(backend.slots), runner.pipelined
        backend.exact_seeds = not backend.on_gpu  # where it would cost the whole card's time
        for warning in warnings:
            logger.warning("%s.", warning)
        if backend.on_gpu and not pace.streams:  # the caller logs this, or takes another engine
            backend.real_time = False
            warnings.append(
                f"{self._placement.device_name} is too slow for {backend.name} in real time: one "
                f"stream takes {pace.alone_s * 1000:.0f} ms to make {FRAME_S * 1000:.0f} ms of "
                "speech, so calls will stutter. Use a faster card, or --engine piper"
            )
        backend.fallbacks = self.failures + warnings
        logger.info(
            "%s serves %d at once, with a KV cache of %.1f GB, on %s",
            backend.name,
            min(backend.slots, max(1, pace.streams)) if self._paced else backend.slots,
            runner.model.cache.pages * page_bytes(weights.config, weights.matrix_dtype) / 1e9,
            backend.setup,
        )
        return Loaded(backend, runner, placement, codec, pace, checkpoint, self)

    def _watching(self, placement: Placement) -> AbstractContextManager[None]:
        return self._attempts.watching(llm_name(placement), placement)

    def _wanted_slots(self, weights: Weights, placement: Placement) -> int:
        if self._slots or not placement.graphed:
            return self._slots or sizing.PLAIN_SLOTS
        if not self._paced:
            return sizing.MAX_SLOTS
        pace = self._trial_pace(weights, placement)
        release_memory()
        return sizing.slots_for(pace.streams)

    def _trial_pace(self, weights: Weights, placement: Placement) -> Pace:
        """The pace of a small runner and decoder, which are then dropped."""
        with self._watching(placement):
            runner = self._runner(weights, placement, CROWD, sizing.USUAL_PAGES)
        codec = self._load_codec(runner.batch_size, speech=None)
        with self._watching(placement):
            return self._best_pace(runner, codec.decoder)

    def _best_pace(self, runner: TorchRunner, decoder: StreamingDecoder) -> Pace:
        """Other models are loading at the same time, and one stall must not decide for good."""
        paces = (measure_pace(runner, decoder, self.family, self._prompt) for _ in range(2))
        return max(paces, key=lambda pace: pace.streams)

    def _runner(
        self, weights: Weights, placement: Placement, slots: int, pages_per_slot: int
    ) -> TorchRunner:
        context = min(longest_context(self.family), weights.config.max_positions)
        slots, pages = sizing.plan_cache(
            placement.free_bytes(),
            page_bytes(weights.config, weights.matrix_dtype),
            slots,
            pages_for(context),
            pages_per_slot,
        )
        model = Llama(weights, placement.llm_ops, slots=slots, pages=pages, context=context)
        return TorchRunner(model, LAYOUT, slots, placement.capture())

    def _check_llm(
        self, runner: TorchRunner, checkpoint: Checkpoint, placement: Placement
    ) -> list[Frames]:
        """Gives the speech that was made, for SNAC's check."""
        if placement == placement.plain:
            self_check.check_plain_llm(runner, self.family, self._prompt)
            return []
        with self._watching(placement):
            spoken = self_check.sample_llm(runner, self.encode, self.family)
        plain = self_check.unquantized(checkpoint, runner.model.weights, placement)
        self_check.check_llm(spoken, plain)
        return list(spoken.values())

    def _load_codec(self, slots: int, speech: Iterable[Frames] | None) -> Codec:
        """With None for `speech`, the decoder is only to be timed, and is not checked."""

        def attempt(placement: Placement) -> Codec:
            with self._attempts.watching(_codec_name(placement), placement):
                decoder = StreamingDecoder(self.snac, slots, slots, placement)
                if placement == placement.plain:
                    self_check.check_plain_codec(self.snac, placement)
                elif speech is not None:
                    self_check.check_codec(decoder, self.snac, placement, slots, speech)
            return Codec(decoder, placement)

        return self._attempts.first_to_pass(self._placement.codec_choices(), _codec_name, attempt)

    def _check_sentence(
        self, runner: TorchRunner, decoder: StreamingDecoder, pace: Pace, *, must_speak: bool
    ) -> list[str]:
        """Gives the warning, if there is one. Random weights may not stop, and are not tried."""
        may_stop = self.family.min_frames < sentence_check.MAX_FRAMES
        try:
            if may_stop and pace.alone_s <= _SLOWEST_SENTENCE_STEP_S:
                sentence_check.check_sentence(runner, decoder, self.encode, self.family)
        except self_check.CheckFailed as error:
            if must_speak:
                raise
            voice = self.family.voices.names[0]
            return [f"The model may not be tuned for the voice {voice}: {error}"]
        return []

    def _backend(
        self, runner: TokenRunner, codec: Codec, slots: int, llm_path: str
    ) -> OrpheusBackend:
        placement = self._placement
        backend = OrpheusBackend(
            self.family,
            self.encode,
            runner,
            codec.decoder,
            self.snac,
            slots=slots,
            batch_size=slots,
            used_bytes=placement.used_bytes,
        )
        backend.on_gpu = placement.device.type == "cuda"
        paths = f"LLM: {llm_path}; SNAC: {codec.placement.codec_path}"
        backend.setup = f"{placement.device_name}; {paths}"
        backend.fallbacks = self.failures
        return backend


def _codec_name(placement: Placement) -> str:
    return f"SNAC in {placement.codec_path}"


@contextmanager
def _enough_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise ModelError(
            "The GPU ran out of memory while loading the model. Stop other programs that use it, "
            "lower --max-streams, raise --max-memory, or use --engine piper."
        ) from error
