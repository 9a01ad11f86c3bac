"""Puts Orpheus or Maya1 together with the runner that was asked for. This needs torch."""

import sys
from dataclasses import replace
from pathlib import Path

from sayline.app.engine_spec import EngineSpec
from sayline_core.fallbacks import Fallbacks
from sayline_core.hub import ModelSource
from tts_engine.engine.backend import Backend
from tts_engine.models.orpheus.backend import OrpheusBackend
from tts_engine.models.orpheus.family import LAYOUT, ORPHEUS
from tts_engine.models.orpheus.loader import Loaded, Loader, fetch_weights
from tts_engine.models.orpheus.prompt import Encode, load_tokenizer
from tts_engine.models.orpheus.shapes import ORPHEUS_3B, encode_roughly
from tts_engine.models.orpheus.simulated_lead_in import add_lead_in
from tts_engine.nn.llm.config import LlamaConfig
from tts_engine.nn.llm.weights import Checkpoint, open_checkpoint, random_checkpoint
from tts_engine.nn.placement import Placement
from tts_engine.nn.snac import weights as snac_weights
from tts_engine.runners import remote, trtllm
from tts_engine.runners.streamed import StreamedRunner


def fetch(spec: EngineSpec, *, download: bool) -> tuple[ModelSource, ModelSource]:
    """The small files go first, to fail early. A remote runner needs no weights here."""
    model, codec = spec.sources(download=download)
    model.file("tokenizer.json")
    for filename in snac_weights.FILES:
        codec.file(filename)
    if spec.runner == "torch":
        fetch_weights(model)
    elif spec.runner == "trtllm":
        trtllm.fetch(model)
    return model, codec


def load(spec: EngineSpec, fallbacks: Fallbacks) -> Backend:
    if spec.runner == "torch":
        backend = load_with_own_runner(spec, fallbacks).backend
    else:
        backend = _load_with_other_runner(spec, fallbacks)
    if spec.random_weights:
        add_lead_in(backend)
    if spec.prompt_silence:
        backend.learn_silence(spec.prompt_silence)
    return backend


def _load_with_other_runner(spec: EngineSpec, fallbacks: Fallbacks) -> OrpheusBackend:
    def start(slots: int, context: int) -> StreamedRunner:
        if spec.runner_url:
            return remote.connect(spec.runner, spec.runner_url, LAYOUT, key=spec.runner_key)
        return trtllm.start(
            spec.sources()[0],
            LAYOUT,
            slots=slots,
            context=context,
            precision=spec.precision,
            max_memory_bytes=spec.max_bytes,
        )

    placement = Placement.best(max_bytes=spec.max_bytes, codec_only=True)
    return _loader(spec, placement, fallbacks).with_other_runner(spec.runner, start)


def load_with_own_runner(spec: EngineSpec, fallbacks: Fallbacks) -> Loaded:
    placement = Placement.best(spec.precision, spec.max_bytes)
    loader = _loader(spec, placement, fallbacks)
    checkpoint = _checkpoint(spec, placement)
    if spec.precision == "auto":
        loader.choose_precision(checkpoint.config)
    # A mirror or a local copy of the published model goes by the same name.
    published = Path(spec.sources()[0].name).name == Path(ORPHEUS.default_model).name
    return loader.with_own_runner(checkpoint, must_speak=published and spec.family == ORPHEUS)


def _checkpoint(spec: EngineSpec, placement: Placement) -> Checkpoint:
    if spec.random_weights:
        config = LlamaConfig.from_json(ORPHEUS_3B)
        return random_checkpoint(config, placement.device, placement.dtype)
    return open_checkpoint(spec.sources()[0], placement.device, placement.dtype)


def _loader(spec: EngineSpec, placement: Placement, fallbacks: Fallbacks) -> Loader:
    family = spec.family
    encode: Encode
    if spec.random_weights:
        family = replace(family, min_frames=sys.maxsize)  # or it would stop now and then, by chance
        encode, snac = encode_roughly, snac_weights.random_snac()
    else:
        model, codec = fetch(spec, download=True)
        encode, snac = load_tokenizer(model, family), snac_weights.load_snac(codec)
    paced = spec.admission != "seats"
    return Loader(family, encode, snac, placement, spec.max_streams, fallbacks, paced=paced)
