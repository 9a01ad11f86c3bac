"""Runs a runner and a decoder at start-up, before any caller does: to check them and time them."""

import statistics
import time
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tts_engine.engine.admission import StepPace
from tts_engine.models import common
from tts_engine.models.orpheus.family import Family
from tts_engine.nn.llm.frames import PROMPT_TOKENS
from tts_engine.nn.llm.runner import TorchRunner
from tts_engine.nn.snac.decoder import FRAME_SAMPLES, SAMPLE_RATE, StreamingDecoder
from tts_engine.runners.interface import TokenRequest, TokenRunner

Frames = list[list[int]]

FRAME_S = FRAME_SAMPLES / SAMPLE_RATE
# A stream's cost is plain to see at this many, and more would only lengthen the start.
CROWD = 128
# Half-way through an ordinary sentence. On a GPU, attention is then half of a stream's cost.
USUAL_CONTEXT_FRAMES = 45
_TIMED_STEPS = 3
_MAX_STREAMS = 2048


@dataclass(frozen=True)
class Pace:
    """A step's time for one stream, and what each further stream adds to it."""

    alone_s: float
    stream_s: float

    @property
    def streams(self) -> int:
        """How many streams admission would allow at this pace."""
        headroom = self.headroom(_MAX_STREAMS)
        counts = range(1, _MAX_STREAMS + 1)
        return bisect_left(counts, True, key=lambda count: not headroom.allows(count, now=0))

    def headroom(self, batch_size: int) -> StepPace:
        return StepPace(self.alone_s - self.stream_s, self.stream_s, FRAME_S, batch_size)


def fixed_request(family: Family, prompt: Sequence[int], frames: int, seed: int) -> TokenRequest:
    """One that makes exactly this many frames, at the serving settings."""
    return TokenRequest(
        prompt,
        frames,
        family.temperature,
        family.top_p,
        top_k=0,
        repetition_penalty=family.repetition_penalty,
        seed=seed,
        min_frames=frames,
        likely_frames=frames,
    )


def generate(runner: TokenRunner, requests: Sequence[TokenRequest]) -> dict[TokenRequest, Frames]:
    """The frames of these fixed requests, made in one full batch.

    Prompts are read over many steps, so each request is held at its first frame until the others
    have theirs. The last few join the rest instead, which makes the largest pass that there is.
    """
    made: dict[TokenRequest, Frames] = {each: [] for each in requests}
    if not all(map(runner.add, requests)):
        raise RuntimeError(f"the cache has no room for {len(requests)} requests")

    def step(going: list[TokenRequest]) -> None:
        for each, frame in zip(going, runner.step(going), strict=True):
            if isinstance(frame, list):
                made[each].append(frame)
                if len(made[each]) == each.max_frames:
                    runner.abort(each)

    early, late_tokens = list(requests), 0
    while early and late_tokens < PROMPT_TOKENS:
        late_tokens += len(early.pop().prompt)
    while going := [each for each in early if not made[each]]:
        step(going)
    while going := [each for each in requests if len(made[each]) < each.max_frames]:
        step(going)
    return made


def measure_pace(
    runner: TorchRunner, decoder: StreamingDecoder, family: Family, prompt: Sequence[int]
) -> Pace:
    """Time a step for one stream, and for a crowd. On a GPU, the crowd is in mid-sentence."""
    time_step = partial(_time_step, runner, decoder, family, prompt)
    return Pace(*common.measure_pace(time_step, min(runner.batch_size, CROWD), FRAME_S))


def _time_step(
    runner: TorchRunner,
    decoder: StreamingDecoder,
    family: Family,
    prompt: Sequence[int],
    wanted: int,
) -> tuple[int, float]:
    """How many streams there was room for, and the time of their step."""
    untimed_steps = USUAL_CONTEXT_FRAMES if wanted > 1 and runner.model.weights.head.is_cuda else 1
    untimed_steps += wanted * len(prompt) // PROMPT_TOKENS + runner.pipelined
    steps = untimed_steps + _TIMED_STEPS * (3 if runner.pipelined else 1)  # a median needs more
    requests = (fixed_request(family, prompt, steps, seed) for seed in range(wanted))
    streams = {each: decoder.open(each.seed) for each in requests if runner.add(each)}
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
    # After a pause of the host, a pipelined step finds its frame ready and takes no time at all.
    typical = statistics.median if runner.pipelined else min
    return len(streams), typical(times[untimed_steps:])
