"""What the worker's own Python costs under load, with the device replaced by a sleep.

    python -m tests.support.host_load STREAMS SECONDS

Scheduling, bookkeeping and sockets are real. The sleep only makes batches of a likely size.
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
from tests.support.llm import CPU
from tts_engine.llm.runner import TorchRunner
from tts_engine.orpheus.backend import OrpheusBackend
from tts_engine.orpheus.family import LAYOUT, ORPHEUS
from tts_engine.orpheus.shapes import encode_roughly
from tts_engine.snac.decoder import StreamingDecoder
from tts_engine.snac.weights import random_snac
from tts_engine.worker.process import run_worker, supervise

SEATS, BATCH, FIXED_S, STREAM_S = 1024, 512, 0.015, 0.0001


def sleep_for_a_frame(reads, writes):
    np.column_stack(reads)
    rows = np.column_stack(writes)
    time.sleep(FIXED_S + STREAM_S * len(rows))
    return np.ones((len(rows), 7), np.int64)


def load():
    torch.set_num_threads(1)
    model = SimpleNamespace(cache=SimpleNamespace(context=4096, seats=SEATS, pages=20_000))
    with patch("tts_engine.llm.runner.FrameStep", return_value=sleep_for_a_frame):
        runner = TorchRunner(model, LAYOUT, BATCH, None)
    decoder = StreamingDecoder(random_snac(), SEATS, BATCH, CPU)
    decoder._batched = lambda rows: torch.zeros(len(rows), 2048, dtype=torch.int16)
    sizes = {"seats": SEATS, "batch_size": BATCH, "used_bytes": int}
    return OrpheusBackend(ORPHEUS, encode_roughly, runner, decoder, None, **sizes)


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
    print(f"{used_s / audio_s * 1000:.2f} ms of the worker's CPU for a second of speech")


if __name__ == "__main__":
    if len(sys.argv) == 2:
        sys.exit(run_worker(load, Path(sys.argv[1])))
    asyncio.run(main(*map(int, sys.argv[1:])))
