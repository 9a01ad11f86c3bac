"""Runs the model at start-up, before any caller does: to check it, time it and warm it up."""

from functools import partial
from timeit import repeat

import numpy as np
from torch import Tensor

from tts_engine.engine.admission import StepPace
from tts_engine.engine.backend import Backend, Job
from tts_engine.interface import Sampling
from tts_engine.models.common import measure_pace
from tts_engine.models.higgs.codec import FRAME_SAMPLES, SAMPLE_RATE, Codec
from tts_engine.models.higgs.delay import CODEBOOKS, CODES
from tts_engine.models.higgs.llm import Llm
from tts_engine.models.higgs.prompt import Prompt
from tts_engine.models.higgs.vocoder import REACH_FRAMES, STRIDE_FRAMES
from tts_engine.models.higgs.writer import Generation, Settings, write_rows
from tts_engine.text import Piece

_FRAME_S = FRAME_SAMPLES / SAMPLE_RATE
# A stream's cost is plain to see at this many, and more would only lengthen the start.
_MAX_TIMED_STREAMS = 32
_REPEATS = 3


def trial_scores(llm: Llm, prompt: Prompt) -> Tensor:
    """The scores after a prompt and a few fixed rows, for comparing two ways to run the model."""
    rows = np.random.default_rng(0).integers(CODES, size=(_REPEATS, CODEBOOKS))
    slot = llm.open(len(prompt.ids) + len(rows))
    assert slot is not None
    scores = llm.read_prompts({slot: prompt})
    for position, row in enumerate(rows, len(prompt.ids)):
        scores = llm.read_rows([slot], [position], [row])
    llm.close(slot)
    return scores.float().clone()


def measure_headroom(llm: Llm, codec: Codec, prompt: Prompt) -> StepPace:
    time_step = partial(_time_step, llm, codec, prompt)
    alone_s, stream_s = measure_pace(time_step, min(llm.batch_size, _MAX_TIMED_STREAMS), _FRAME_S)
    return StepPace(alone_s - stream_s, stream_s, _FRAME_S, llm.batch_size)


def warm_up(backend: Backend) -> None:
    """Have each named voice say something, which also makes its reference sample."""
    for voice in backend.voices.names:
        job = Job(Piece("Hello.", 0), voice, Sampling(seed=0))
        backend.start(job)
        while not backend.step([job]):
            pass
        backend.release(job)


def _time_step(llm: Llm, codec: Codec, prompt: Prompt, wanted: int) -> tuple[int, float]:
    """How many streams there was room for, and their step with its share of the vocoder."""
    slots = (llm.open(len(prompt.ids) + _REPEATS) for _ in range(wanted))
    generations = [
        Generation(slot, prompt, Settings(), 0, _REPEATS) for slot in slots if slot is not None
    ]
    for generation in generations:
        write_rows(llm, [generation])
    windows = np.zeros((len(generations), STRIDE_FRAMES + 2 * REACH_FRAMES, CODEBOOKS), np.int64)
    llm_s = min(repeat(lambda: write_rows(llm, generations), repeat=_REPEATS, number=1))
    codec_s = min(repeat(lambda: codec.decode(windows), repeat=_REPEATS, number=1))
    for generation in generations:
        llm.close(generation.slot)
    return len(generations), llm_s + codec_s / STRIDE_FRAMES
