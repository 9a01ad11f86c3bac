"""Puts Higgs together on the device at hand."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from sayline_core.errors import ModelError
from sayline_core.fallbacks import Fallbacks
from sayline_core.hub import ModelSource, reading
from sayline_core.models.cache import weight_files
from tts_engine.models.higgs import DEFAULT_CODEC, checkpoint
from tts_engine.models.higgs.backend import HiggsBackend
from tts_engine.models.higgs.codec import Codec
from tts_engine.models.higgs.delay import CODEBOOKS
from tts_engine.models.higgs.llm import CONTEXT, Llm, backbone
from tts_engine.models.higgs.prompt import Prompter, Speaker
from tts_engine.models.higgs.speaker_cache import SAMPLE_TEXT
from tts_engine.models.higgs.trial import measure_headroom, trial_scores, warm_up
from tts_engine.models.higgs.writer import Settings
from tts_engine.models.orpheus.checks.attempts import Attempts, llm_name
from tts_engine.models.orpheus.checks.self_check import CheckFailed
from tts_engine.models.orpheus.sizing import PLAIN_SLOTS, plan_cache
from tts_engine.nn.llm.cache import page_bytes, pages_for
from tts_engine.nn.placement import Placement

logger = logging.getLogger(__name__)

_GRAPHED_SLOTS = 64
# How far the fast path's scores may be from the plain one's, as a share of their spread. Rounding
# in 16 bits makes a few hundredths.
_MAX_ERROR = 0.15
# A usual prompt has a recording of this many frames, and so runs over several pages.
_TRIAL_FRAMES = 100


def fetch(model: ModelSource, codec: ModelSource | None = None) -> str:
    """Make sure that the files are here, and name the model. Small ones go first, to fail early."""
    codec = _or_default(codec, model)
    checkpoint.llm_config(model)
    checkpoint.codec_config(codec)
    model.file("tokenizer.json")
    model.file("generation_config.json")
    weight_files(codec)
    weight_files(model)
    return f"{model.name} with {codec.name}"


def load(
    model: ModelSource,
    codec: ModelSource | None = None,
    slots: int | None = None,
    max_bytes: int | None = None,
) -> HiggsBackend:
    fetch(model, codec)
    placement = Placement.best(max_bytes=max_bytes)  # unquantised: transformers runs its matrices
    # A CPU rounds differently at each batch size, and there a seed must always give the same audio.
    batched = placement.device.type != "cpu"
    try:
        return assemble(model, _or_default(codec, model), slots, placement, batched=batched)
    except torch.OutOfMemoryError as error:
        raise ModelError(
            "The GPU ran out of memory while loading Higgs, which needs about 15 GB. Stop other "
            "programs that use it, lower --max-streams, or raise --max-memory."
        ) from error


def assemble(
    model: ModelSource,
    codec_source: ModelSource,
    slots: int | None,
    placement: Placement,
    *,
    batched: bool,
) -> HiggsBackend:
    prompter = Prompter(model)
    with reading(model.file("generation_config.json")):
        settings = Settings().overridden(model.json("generation_config.json"))
    speaker = Speaker("", np.zeros((_TRIAL_FRAMES, CODEBOOKS), np.int64), SAMPLE_TEXT)
    prompt = prompter.build(speaker, SAMPLE_TEXT)
    config = checkpoint.llm_config(model)
    # An id with no row would be an illegal read, after which a GPU runs nothing more.
    if prompter.highest_id >= config.vocab_size or prompt.ids[-1] != config.audio_token_id:
        raise ModelError("The tokenizer does not fit the weights. Take both from the same model.")

    codec = Codec(checkpoint.load_codec(codec_source, placement.device))
    network = checkpoint.load_llm(model, placement.device, placement.dtype)

    def attempt(path: Placement) -> tuple[Llm, Placement]:
        """A fast path must agree with the plain one, on the user's own weights and card."""
        if path == path.plain:
            return _sized_llm(network, path, slots, batched=batched), path
        pages = pages_for(len(prompt.ids)) + 1
        wanted = trial_scores(Llm(network, path.plain, slots=1, pages=pages, batch_size=1), prompt)
        llm = _sized_llm(network, path, slots, batched=batched)
        error = float((trial_scores(llm, prompt) - wanted).std() / wanted.std())
        if not error <= _MAX_ERROR:
            raise CheckFailed(f"its scores are off by {error:.0%}")
        return llm, path

    attempts = Attempts(Fallbacks())
    llm, placement = attempts.first_to_pass([placement, placement.plain], llm_name, attempt)

    backend = HiggsBackend(llm, codec, prompter, settings, placement.used_bytes)
    backend.headroom = measure_headroom(llm, codec, prompt)
    backend.setup = f"{placement.device_name}; LLM: {placement.llm_path}; codec: float32"
    backend.fallbacks, backend.on_gpu = attempts.failures, placement.device.type == "cuda"
    warm_up(backend)
    logger.info("higgs has %d slots on %s", backend.slots, backend.setup)
    return backend


def _or_default(codec: ModelSource | None, model: ModelSource) -> ModelSource:
    return codec or replace(model, name=DEFAULT_CODEC)


def _sized_llm(network: Any, placement: Placement, slots: int | None, *, batched: bool) -> Llm:
    slots, pages = plan_cache(
        placement.free_bytes(),
        page_bytes(backbone(network), placement.dtype),
        slots or (_GRAPHED_SLOTS if placement.graphed else PLAIN_SLOTS),
        pages_for(CONTEXT),
    )
    return Llm(network, placement, slots=slots, pages=pages, batch_size=slots if batched else 1)
