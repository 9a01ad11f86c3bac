"""Gives stand-ins the half second of faint noise that the real Orpheus starts each sentence with.

As a module, it is a worker for tiny-orpheus on the tuned path:

    python -m tests.support.lead_in MODEL CODEC PORT SOCKET
"""

import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from tests.support.audio import noise
from tests.support.llm import CPU, make_orpheus
from tests.support.replay import Replay
from tts_engine.engine.piece_audio import PieceAudio, SpeakingRate
from tts_engine.models.orpheus.family import LAYOUT
from tts_engine.nn.llm import ops as llm_ops
from tts_engine.nn.snac import ops as snac_ops
from tts_engine.worker.process import run_worker
from tts_engine.worker.server import TcpBind

FRAMES = 6
# tiny-orpheus's codec makes silence of this frame.
QUIET_FRAME = [2789, 2766, 3662, 11, 941, 2138, 3854]
QUIET_IDS = [LAYOUT.ids_at(frame_pos)[code] for frame_pos, code in enumerate(QUIET_FRAME)]
_NOISE = noise(FRAMES * 2048 / 24000, -50)


class SlowStarter:
    """A runner that makes quiet frames first, but for those that the prompt ends with already."""

    def __init__(self, runner):
        self._runner, self.context = runner, runner.context
        self._inner, self._owed = {}, {}

    def add(self, request):
        prompt, owed = list(request.prompt), FRAMES
        while prompt[-7:] == QUIET_IDS:
            prompt, owed = prompt[:-7], owed - 1
        self._inner[request], self._owed[request] = replace(request, prompt=prompt), owed
        return self._runner.add(self._inner[request])

    def step(self, requests):
        speaking = [each for each in requests if not self._owed[each]]
        frames = self._runner.step([self._inner[each] for each in speaking]) if speaking else []
        made = dict(zip(speaking, frames, strict=True))
        for each in requests:
            self._owed[each] -= each not in made
        return [made.get(each, QUIET_FRAME) for each in requests]

    def abort(self, request):
        del self._owed[request]
        self._runner.abort(self._inner.pop(request))

    def close(self):
        self._runner.close()


class Hissing:
    """A decoder that adds faint noise to the first frames."""

    def __init__(self, decoder):
        self._decoder, self.open, self.close = decoder, decoder.open, decoder.close

    def decode(self, streams, codes):
        hisses = [_NOISE[stream.given_samples :] for stream in streams]
        audio = self._decoder.decode(streams, codes)
        for pcm, hiss in zip(audio, hisses, strict=True):
            pcm[: len(hiss)] += hiss[: len(pcm)]
        return audio


def with_lead_in(backend):
    backend._runner, backend.decoder = SlowStarter(backend._runner), Hissing(backend.decoder)
    return backend


def tuned_orpheus(tiny):
    """As on a GPU but for the kernels: int8 weights, fp16 SNAC, graphs and pipelined steps."""
    replays = {"llm_ops": Replay(llm_ops), "codec_ops": Replay(snac_ops)}
    captures = iter(replays.values())
    placement = replace(
        CPU, quantization="int8", codec_dtype=torch.float16, capture=captures.__next__, **replays
    )
    backend = make_orpheus(tiny, placement)
    backend.pipelined = backend._runner.pipelined = True
    backend.exact_seeds = False
    return with_lead_in(backend)


def spoken_chars(progress):
    """How far into its text the engine counts a piece at each step, were it loud from the start."""
    audio = PieceAudio(progress[0].job.piece, SpeakingRate())
    loud = (each._replace(pcm=np.full_like(each.pcm, 3000)) for each in progress)
    return [audio.feed(each, 24000)[1] for each in loud]


def lead_in_s(pcm, rate=24000):
    return np.argmax(np.abs(pcm) > 1000) / rate


if __name__ == "__main__":
    model, codec, port, socket = sys.argv[1:]
    tiny = SimpleNamespace(model=model, codec=codec)
    sys.exit(run_worker(lambda: tuned_orpheus(tiny), Path(socket), TcpBind("127.0.0.1", int(port))))
