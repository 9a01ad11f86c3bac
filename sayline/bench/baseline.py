"""Orpheus as it is usually run: `transformers.generate`, and SNAC on a window of four frames."""

import time
from typing import Any

import torch
import transformers
from snac import SNAC

from sayline.app.engine_spec import EngineSpec
from sayline.bench.figures import spread_ms
from tts_engine.models.orpheus.family import LAYOUT
from tts_engine.models.orpheus.shapes import ORPHEUS_3B
from tts_engine.models.orpheus.simulated_lead_in import LEAD_IN_FRAMES
from tts_engine.nn.graphs import batch_sizes
from tts_engine.nn.placement import Placement
from tts_engine.nn.snac.decoder import FRAME_SAMPLES, SAMPLE_RATE
from tts_engine.nn.snac.weights import load_snac, random_snac

_WINDOW_FRAMES = 4
_PROMPT_TOKENS = 40
_TRIES = 5


class _WindowDecoder:
    """A streamer for `generate`. Notes when each frame's audio is on the host."""

    def __init__(self, snac: SNAC, device: torch.device) -> None:
        self._snac = snac
        self._device = device
        self._tokens: list[torch.Tensor] = []
        self.times: list[float] = []

    def put(self, tokens: torch.Tensor) -> None:
        if tokens.dim() == 2:  # the prompt
            return
        self._tokens.append(tokens)
        window = _WINDOW_FRAMES * LAYOUT.frame_size
        if len(self._tokens) >= window and len(self._tokens) % LAYOUT.frame_size == 0:
            ids = torch.stack(self._tokens[-window:], dim=1).to(self._device)
            frames = ((ids - LAYOUT.first_id) % LAYOUT.codebook_size).unflatten(1, (-1, 7))
            codes = [
                frames[:, :, frame_positions].flatten(1)
                for frame_positions in ([0], [1, 4], [2, 3, 5, 6])
            ]
            self._snac.decode(codes)[:, :, FRAME_SAMPLES : 2 * FRAME_SAMPLES].cpu()
            self.times.append(time.monotonic())

    def end(self) -> None:
        pass


def bench_baseline(spec: EngineSpec, max_streams: int, seconds: int) -> dict[str, Any]:
    """A load runs as one fixed batch with short contexts, which is the best case for it."""
    placement = Placement.best()
    device = placement.device
    model, snac = _load(spec, placement)

    def speak(streams: int, frames: int) -> list[float]:
        decoder = _WindowDecoder(snac, device)
        prompts = torch.randint(100, (streams, _PROMPT_TOKENS), device=device)
        tokens = frames * LAYOUT.frame_size
        began = time.monotonic()
        model.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            streamer=decoder,
            min_new_tokens=tokens,
            max_new_tokens=tokens,
            do_sample=True,
            temperature=0.6,
            top_p=0.8,
            repetition_penalty=1.1,
            pad_token_id=0,
        )
        return [at - began for at in decoder.times]

    speak(1, _WINDOW_FRAMES)  # to warm up
    # Each window gives its second frame, so this many reach the first frame after a usual lead-in.
    frames_to_sound = LEAD_IN_FRAMES + _WINDOW_FRAMES - 1
    tries: list[list[float]] = []
    ends_at = time.monotonic() + seconds
    while len(tries) < _TRIES and time.monotonic() < ends_at:
        tries.append(speak(1, frames_to_sound))

    real_time, frame_ms = 0, {}
    for streams in batch_sizes(max_streams):
        times = speak(streams, 2 * _WINDOW_FRAMES)
        frame_s = (times[-1] - times[0]) / (len(times) - 1)
        frame_ms[streams] = round(frame_s * 1000, 1)
        if frame_s > FRAME_SAMPLES / SAMPLE_RATE:
            break
        real_time = streams
    return {
        "first_pcm_ms": spread_ms([times[0] for times in tries]),
        "first_sound_ms": spread_ms([times[-1] for times in tries]),
        "real_time_streams": real_time,
        "frame_ms": frame_ms,
    }


def _load(spec: EngineSpec, placement: Placement) -> tuple[Any, SNAC]:
    causal_lm: Any = transformers.AutoModelForCausalLM
    if spec.random_weights:
        with placement.device:
            config = transformers.AutoConfig.for_model(**ORPHEUS_3B)
            model = causal_lm.from_config(config, dtype=placement.dtype)
        snac = random_snac()
    else:
        source, codec = spec.sources()
        model = causal_lm.from_pretrained(source.file("config.json").parent, dtype=placement.dtype)
        snac = load_snac(codec)
    return model.to(placement.device).eval(), snac.to(placement.device)
