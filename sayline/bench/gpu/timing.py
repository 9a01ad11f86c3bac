"""Times one part of a step by itself."""

import statistics
import time
from collections.abc import Callable

from torch import Tensor

from tts_engine.models.orpheus.checks.self_check import distinct_codes
from tts_engine.nn.placement import Placement
from tts_engine.nn.snac.decoder import StreamingDecoder

_RUNS = 15


def median_ms(run: Callable[[], object]) -> float:
    times = []
    for _ in range(_RUNS):
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000


def graph_ms(placement: Placement, run: Callable[[], Tensor]) -> float:
    """Times the work in a CUDA graph where there is one, to leave out the cost of launches."""
    capture = placement.capture()
    replay = capture(run) if capture else run
    return median_ms(lambda: replay().flatten()[0].float().item())  # which waits for the device


def decode_ms(decoder: StreamingDecoder, rows: int) -> float:
    """Times decoding one frame for each row, including the copy of the audio to the host."""
    streams = [decoder.open(seed) for seed in range(rows)]
    frames = [each[0] for each in distinct_codes([], rows)]
    taken_ms = median_ms(lambda: decoder.decode(streams, frames))
    for stream in streams:
        decoder.close(stream)
    return taken_ms
