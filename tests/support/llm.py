"""Builds and drives our runner."""

import random

import torch

from tts_engine.hub import ModelSource
from tts_engine.llm.cache import KvCache
from tts_engine.llm.model import Llama
from tts_engine.llm.runner import TorchRunner
from tts_engine.llm.weights import load_weights
from tts_engine.orpheus.loader import Placement, load_orpheus
from tts_engine.orpheus.prompt import LAYOUT
from tts_engine.token_runner import TokenRequest

CPU = Placement(torch.device("cpu"), torch.float32)


def make_llama(model, placement=CPU, seats=4, pages=96):
    where = {"device": placement.device, "dtype": placement.dtype}
    weights = load_weights(ModelSource(str(model)), **where)
    cache = KvCache(weights.config, seats=seats, pages=pages, context=1024, **where)
    for layer in cache.layers:
        layer.fill_(torch.nan)  # reading anything that was not written must show
    return Llama(weights, cache, placement.ops)


def make_runner(model, placement=CPU, **sizes):
    return TorchRunner(make_llama(model, placement, **sizes), LAYOUT, placement.capture)


def make_orpheus(tiny, placement=CPU, seats=2):
    sources = ModelSource(str(tiny.model)), ModelSource(str(tiny.codec))
    return load_orpheus(*sources, seats, placement)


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
            if frame is None:
                ids[each].append(LAYOUT.stop_id)
            else:
                ids[each] += [LAYOUT.slot_ids(slot)[code] for slot, code in enumerate(frame)]
            if frame is None or len(ids[each]) == 7 * each.max_frames:
                running.remove(each)
                runner.abort(each)
    return list(ids.values())
