"""What the worker's own Python costs under load, with the device replaced by a sleep.

    python -m tests.support.host_load STREAMS SECONDS

Scheduling, bookkeeping, trimming and sockets are real. The device is one that could bear 800
streams: it works through its queue in order, and waiting for a frame sleeps until that is done.
"""

import asyncio
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import psutil
import torch

from sayline.bench.audience import Audience
from sayline.bench.engine import summarise
from sayline.bench.figures import show
from tests.support.llm import CPU
from tts_engine.models.orpheus.backend import OrpheusBackend
from tts_engine.models.orpheus.family import LAYOUT, ORPHEUS
from tts_engine.models.orpheus.shapes import encode_roughly
from tts_engine.models.orpheus.simulated_lead_in import add_lead_in
from tts_engine.nn.llm.runner import TorchRunner
from tts_engine.nn.snac.decoder import StreamingDecoder
from tts_engine.nn.snac.weights import random_snac
from tts_engine.worker.process import run_worker, supervise

SLOTS, FIXED_S, STREAM_S = 1024, 0.015, 0.00006


class SleepingDevice:
    """Takes the place of a `FrameStep`."""

    def __init__(self, *_):
        self._busy_until = 0.0

    def launch(self, reads, writes):
        np.column_stack(reads)
        rows = len(np.column_stack(writes))
        done_at = max(self._busy_until, time.monotonic()) + FIXED_S + STREAM_S * rows
        self._busy_until = done_at

        def wait():
            time.sleep(max(0.0, done_at - time.monotonic()))
            return np.ones((rows, 7), np.int64)

        return SimpleNamespace(wait=wait)


def load():
    torch.set_num_threads(1)
    model = SimpleNamespace(cache=SimpleNamespace(context=4096, slots=SLOTS, pages=20_000))
    with patch("tts_engine.nn.llm.runner.FrameStep", SleepingDevice):
        runner = TorchRunner(model, LAYOUT, SLOTS, None, pipelined=True)
    decoder = StreamingDecoder(random_snac(), SLOTS, SLOTS, CPU)
    audio = torch.zeros(SLOTS, 2048, dtype=torch.int16)
    decoder._batched = lambda rows: audio[: len(rows)]
    sizes = {"slots": SLOTS, "batch_size": SLOTS, "used_bytes": int}
    backend = OrpheusBackend(ORPHEUS, encode_roughly, runner, decoder, None, **sizes)
    backend.pipelined = True
    add_lead_in(backend)
    return backend


async def main(streams, seconds):
    async with supervise([sys.executable, "-m", __spec__.name]) as worker:
        await worker.ready()
        with Audience(worker.client.socket_path, streams) as audience:
            await audience.listen(1, 1)
            process = psutil.Process(worker.pid)
            before = sum(process.cpu_times()[:2])
            listeners = await audience.listen(streams, seconds)
            used_s = sum(process.cpu_times()[:2]) - before
    audio_s = sum(each.samples / each.sample_rate for each in listeners)
    row = summarise(streams, listeners)
    print(f"{row['utterances']} utterances, {row['gapless']:.1%} gapless")
    for name in ("first_pcm_ms", "first_sound_ms", "cancel_ms"):
        print(name, show(row[name]))
    print(f"{used_s / audio_s * 1000:.2f} ms of the worker's CPU for a second of speech")


if __name__ == "__main__":
    if len(sys.argv) == 2:
        sys.exit(run_worker(load, Path(sys.argv[1])))
    asyncio.run(main(*map(int, sys.argv[1:])))
