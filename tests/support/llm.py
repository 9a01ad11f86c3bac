"""Builds and drives our runner."""

import random
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import torch

from sayline_core.fallbacks import Fallbacks
from sayline_core.hub import ModelSource
from tts_engine.models.orpheus.checks import self_check
from tts_engine.models.orpheus.checks.trial import Pace
from tts_engine.models.orpheus.family import LAYOUT, ORPHEUS
from tts_engine.models.orpheus.loader import Loader, fetch_weights
from tts_engine.models.orpheus.prompt import load_tokenizer
from tts_engine.nn.llm import ops as llm_ops
from tts_engine.nn.llm.model import Llama
from tts_engine.nn.llm.runner import TorchRunner
from tts_engine.nn.llm.weights import open_checkpoint
from tts_engine.nn.placement import Placement
from tts_engine.nn.snac import ops as snac_ops
from tts_engine.nn.snac.weights import load_snac
from tts_engine.runners.interface import NoFrame, TokenRequest

CPU = Placement(torch.device("cpu"), torch.float32)
# At this pace, the start-up leaves its sentence out.
TOO_SLOW = Pace(1.0, 0.0)


def fast(llm=None, snac=None, **changes):
    """Passes for a fast path. Its kernels are the plain ops, but for those that are given."""
    llm = SimpleNamespace(**vars(llm_ops) | (llm or {}))
    snac = SimpleNamespace(**vars(snac_ops) | (snac or {}))
    return replace(CPU, **{"llm_ops": llm, "codec_ops": snac} | changes)


def checkpoint(model, placement=CPU):
    return open_checkpoint(ModelSource(str(model)), placement.device, placement.dtype)


def make_llama(model, placement=CPU, slots=4, pages=96):
    weights = checkpoint(model, placement).load(placement.quantization)
    llama = Llama(weights, placement.llm_ops, slots=slots, pages=pages, context=1024)
    for layer in llama.cache.layers:
        layer.fill_(torch.nan)  # reading anything that was not written must show
    return llama


def runner_on(llama, capture=None):
    return TorchRunner(llama, LAYOUT, llama.cache.slots, capture)


def make_runner(model, placement=CPU, **sizes):
    return runner_on(make_llama(model, placement, **sizes), placement.capture())


_tokenizers = {}


def tokenizer(model, family):
    """Reading the vocabulary takes a third of a small model's start, so each is read once."""
    key = (str(model), repr(family))
    if key not in _tokenizers:
        _tokenizers[key] = load_tokenizer(ModelSource(str(model)), family)
    return _tokenizers[key]


def make_loader(tiny, placement=CPU, slots=2, family=ORPHEUS, fallbacks=None, **options):
    source = ModelSource(str(tiny.model))
    fetch_weights(source)
    encode, snac = tokenizer(tiny.model, family), load_snac(ModelSource(str(tiny.codec)))
    return Loader(family, encode, snac, placement, slots, fallbacks or Fallbacks(), **options)


def short_self_check():
    """The check's first frames alone. A fault that shows in those shows in the whole check too."""
    frames = self_check.LEAD_IN_FRAMES + self_check._CODEC_FRAMES
    return patch.multiple(self_check, _MIN_TOKENS=0, _MIN_FRAMES=frames)


def make_orpheus(
    tiny,
    placement=CPU,
    slots=2,
    family=ORPHEUS,
    fallbacks=None,
    must_speak=False,
    whole_check=False,
):
    """All its slots may be taken, however busy this machine is.

    On a CPU its self-check is short, and it is timed and says its sentence only if it `must_speak`.
    """
    loader = make_loader(tiny, placement, slots, family, fallbacks)
    with ExitStack() as patches:
        if placement.device.type == "cpu" and not whole_check:
            patches.enter_context(short_self_check())
        if placement.device.type == "cpu" and not must_speak:
            patches.enter_context(
                patch("tts_engine.models.orpheus.loader.measure_pace", lambda *_: TOO_SLOW)
            )
        loaded = loader.with_own_runner(checkpoint(tiny.model, placement), must_speak=must_speak)
    loaded.backend.headroom = None
    return loaded.backend


def request(prompt, max_frames=115, **settings):
    usual = {"temperature": 0.6, "top_p": 0.8, "top_k": 0, "repetition_penalty": 1.1, "seed": 0}
    return TokenRequest(prompt, max_frames, **usual | settings)


def generate(runner, requests, churn=None):
    """Each request's ids. With a seed for `churn`, they join and sit steps out at random."""
    chance = random.Random(churn)
    waiting, running, ids = list(requests), [], {each: [] for each in requests}
    while waiting or running:
        if waiting and (churn is None or chance.random() < 0.3) and runner.add(waiting[0]):
            running.append(waiting.pop(0))
        batch = [each for each in running if churn is None or chance.random() < 0.8]
        chance.shuffle(batch)
        for each, frame in zip(batch, runner.step(batch) if batch else [], strict=True):
            if frame is NoFrame.STOPPED:
                ids[each].append(LAYOUT.stop_id)
            elif frame is not NoFrame.NOT_YET:
                ids[each] += [
                    LAYOUT.ids_at(frame_pos)[code] for frame_pos, code in enumerate(frame)
                ]
            if frame is NoFrame.STOPPED or len(ids[each]) == 7 * each.max_frames:
                running.remove(each)
                runner.abort(each)
    return list(ids.values())
