"""What a streamed runner takes its ids from, and how one is tried out before use."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Protocol

from sayline_core.errors import EngineError, Unavailable
from tts_engine.runners.interface import FrameLayout, TokenRequest

logger = logging.getLogger(__name__)

IdStream = AsyncGenerator[Sequence[int], None]

# Orpheus's prompt for "tara: Hello.", in ids because there is no tokenizer here.
_GREETING = (128259, 128000, 83, 5169, 25, 22691, 13, 128009, 128260, 128261, 128257)
# An engine may compile kernels for its first request.
_TRIAL_TIMEOUT_S = 120.0
# Below this, dividing by a temperature can overflow, and the best token all but always wins.
_GREEDY_BELOW = 0.01


class TokenSource(Protocol):
    @property
    def context(self) -> int:
        """The most tokens that one request may hold, prompt included."""

    def generate(self, request: TokenRequest) -> IdStream:
        """New ids as they come, with the stop id if the model stops. Closing it aborts.

        It ends quietly only once the engine has said that the request is over, and otherwise
        raises `EngineError`. Any other exception means that the source is broken for good.
        """


def sampling_of(request: TokenRequest) -> dict[str, float]:
    """A request's settings, by the names and within the ranges that most engines share.

    They refuse a top-p of 0 or take it for "off", and differ on a temperature of 0, but all take a
    top-k of 1 for greedy.
    """
    greedy = request.temperature < _GREEDY_BELOW or request.top_p == 0
    return {
        "temperature": 1.0 if greedy else request.temperature,
        "top_p": 1.0 if greedy else request.top_p,
        "top_k": 1 if greedy else request.top_k,
        "repetition_penalty": request.repetition_penalty,
    }


async def try_out(source: TokenSource, layout: FrameLayout) -> None:
    """Raise `EngineError` unless a source speaks, and warn if it ignores the penalty.

    No engine says either of itself, so two frames are generated, twice.
    """
    plain = TokenRequest(
        _GREETING,
        max_frames=2,
        min_frames=2,
        temperature=0.0,
        top_p=1.0,
        top_k=0,
        repetition_penalty=1.0,
        seed=0,
    )
    ids = await _collect(source, plain)
    audio = range(layout.first_id, layout.ids_at(layout.frame_size - 1).stop)
    if not any(token in audio for token in ids):
        raise EngineError("the model gives no audio ids")
    # A penalty this far below 1 forces a repeat, if it is applied at all.
    if await _collect(source, replace(plain, repetition_penalty=0.01)) == ids:
        logger.warning(
            "The runner ignores the repetition penalty, without which Orpheus may run on or "
            "repeat itself. Upgrade it, or give trtllm-serve `sampler_type: TRTLLMSampler`."
        )


async def _collect(source: TokenSource, request: TokenRequest) -> list[int]:
    try:
        async with asyncio.timeout(_TRIAL_TIMEOUT_S), aclosing(source.generate(request)) as stream:
            return [token async for ids in stream for token in ids]
    except TimeoutError:
        raise Unavailable(f"the model made no speech in {_TRIAL_TIMEOUT_S:g} s") from None
