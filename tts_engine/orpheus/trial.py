"""Runs a runner and a decoder at start-up, before any caller does: to check them and time them."""

import logging
import time
from collections.abc import Sequence

from tts_engine.headroom import StepPace
from tts_engine.llm.frames import PROMPT_TOKENS
from tts_engine.snac.decoder import FRAME_SAMPLES, SAMPLE_RATE, StreamingDecoder
from tts_engine.token_runner import TokenRequest, TokenRunner

logger = logging.getLogger(__name__)

_FRAME_S = FRAME_SAMPLES / SAMPLE_RATE
# A stream's cost is plain to see at this many, and more would only lengthen the start.
_CROWD = 128
_TIMED_STEPS = 3


def fixed_request(prompt: Sequence[int], frames: int, temperature: float) -> TokenRequest:
    """One that makes exactly this many frames."""
    return TokenRequest(
        prompt, frames, temperature, 0.8, 0, 1.0, seed=0, min_frames=frames, likely_frames=frames
    )


def generate(runner: TokenRunner, requests: Sequence[TokenRequest]) -> list[list[list[int]]]:
    """The frames of as many of these fixed requests as there is room for, made together."""
    made: dict[TokenRequest, list[list[int]]] = {each: [] for each in requests if runner.add(each)}
    while going := [each for each, frames in made.items() if len(frames) < each.max_frames]:
        for each, frame in zip(going, runner.step(going), strict=True):
            if isinstance(frame, list):
                made[each].append(frame)
    for each in made:
        runner.abort(each)
    return list(made.values())


def measure_pace(
    runner: TokenRunner,
    decoder: StreamingDecoder,
    prompt: Sequence[int],
    batch_size: int,
    context_frames: int,
) -> StepPace:
    """Time a step for one stream, and for a crowd that is `context_frames` into its speech."""
    _, alone_s = _time_step(runner, decoder, prompt, 1, 1)
    stream_s = 0.0
    if batch_size > 1 and alone_s < _FRAME_S:
        wanted = min(batch_size, _CROWD)
        crowd, crowd_s = _time_step(runner, decoder, prompt, wanted, context_frames)
        stream_s = min(alone_s, max(0.0, crowd_s - alone_s) / max(1, crowd - 1))
    logger.info("A step takes %.1f ms, and %.2f more a stream", alone_s * 1000, stream_s * 1000)
    return StepPace(alone_s - stream_s, stream_s, _FRAME_S, batch_size)


def _time_step(
    runner: TokenRunner,
    decoder: StreamingDecoder,
    prompt: Sequence[int],
    wanted: int,
    untimed_steps: int,
) -> tuple[int, float]:
    """How many streams there was room for, and their quickest step."""
    untimed_steps += wanted * len(prompt) // PROMPT_TOKENS
    steps = untimed_steps + _TIMED_STEPS
    requests = (fixed_request(prompt, steps, temperature=0.6) for _ in range(wanted))
    streams = {each: decoder.open(seed=0) for each in requests if runner.add(each)}
    times = []
    for _ in range(steps):
        began = time.perf_counter()
        results = zip(streams.values(), runner.step(list(streams)), strict=True)
        frames = {stream: frame for stream, frame in results if isinstance(frame, list)}
        decoder.decode(list(frames), list(frames.values()))
        times.append(time.perf_counter() - began)
    for each, stream in streams.items():
        runner.abort(each)
        decoder.close(stream)
    return len(streams), min(times[untimed_steps:])
