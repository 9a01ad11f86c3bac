"""Every use of `faster_qwen3_tts`.

Its `generate_voice_clone_streaming` has one size for all chunks, and decodes the whole reference
again for each early one. So the parts that it is made of are called here, a frame at a time.
"""

import re
import secrets
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from faster_qwen3_tts import FasterQwen3TTS  # type: ignore[import-not-found]
from faster_qwen3_tts.streaming import fast_generate_streaming  # type: ignore[import-not-found]

from sayline_core.audio.pcm import Pcm, to_pcm
from tts_engine.interface import REFERENCE_RATE, Sampling
from tts_engine.languages import LANGUAGE_NAMES, base_language
from tts_engine.text import tidy

SAMPLE_RATE = 24_000
FRAME_SAMPLES = 1920

# The longest reference takes under 400 positions. Each step attends to all, used or not.
_CONTEXT = 1024
# What the codec hears before each chunk, as when it decodes a long recording in parts.
_LEAD_IN_FRAMES = 25
# Without this much silence after it, a reference's last sound carries over into the speech.
_PAUSE_SAMPLES = REFERENCE_RATE // 2
# Dividing by less can overflow, which on a GPU ends the process.
_MIN_TEMPERATURE = 0.01
# The tokenizer would turn <|im_end|> or <tts_pad> into a control token.
_CONTROL = re.compile(r"<[|/]?(\w+)\|?>")


@dataclass(eq=False)
class Generation:
    """One piece of text being spoken."""

    frames: Generator[tuple[torch.Tensor, Any], None, None]
    # [frames, codebooks] each: the end of the reference, and then every frame so far.
    codes: list[torch.Tensor]
    seed: int
    prompt_tokens: int
    max_frames: int
    # Its cache and the state of its random numbers, while another generation has the model.
    parked: tuple[SimpleNamespace, torch.Tensor] | None = None


class Model:
    """The package has one KV cache and draws from the GPU's one random generator. To share them, a
    generation is parked: its state is copied aside, and put back when its turn comes again.
    """

    def __init__(self, folder: Path) -> None:
        dtype = torch.bfloat16 if torch.cuda.get_device_capability() >= (8, 0) else torch.float32
        self._tts = FasterQwen3TTS.from_pretrained(str(folder), dtype=dtype, max_seq_len=_CONTEXT)
        self._tts.warmup()  # now, since another thread's work would spoil a graph's capture
        # For what runs outside the graphs, cuDNN would build a plan for every new length.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self._languages = set(self._tts.model.get_supported_languages())
        self._current: Generation | None = None
        precision = "bf16" if dtype is torch.bfloat16 else "float32"
        self.setup = f"{torch.cuda.get_device_name()}, {precision} with CUDA graphs"

    def clone(self, pcm: Pcm, transcript: str) -> Any:
        """Safe beside speech: it runs only the two encoders, which have no state or randomness."""
        transcript = _plain(transcript)
        audio = np.pad(pcm / np.float32(32768), (0, _PAUSE_SAMPLES))
        (speaker,) = self._tts.model.create_voice_clone_prompt(
            (audio, REFERENCE_RATE), transcript, x_vector_only_mode=not transcript
        )
        return replace(
            speaker,
            ref_code=speaker.ref_code.cpu() if transcript else None,
            ref_spk_embedding=speaker.ref_spk_embedding.cpu(),
        )

    @torch.inference_mode()
    def begin(
        self,
        text: str,
        speaker: Any,
        language: str | None,
        sampling: Sampling,
        min_frames: int,
        max_frames: int,
    ) -> Generation:
        """Touches no shared state, since the prompt is read along with the first frame."""
        tts = self._tts
        _, talker, config, prompt, mask, later_text, padding, reference = tts._prepare_generation(
            _plain(text), language=self._name_of(language), voice_clone_prompt=[speaker]
        )
        max_frames = min(max_frames, _CONTEXT - 1 - prompt.shape[1])
        frames = fast_generate_streaming(
            talker,
            prompt,
            mask,
            later_text,
            padding,
            config,
            tts.predictor_graph,
            tts.talker_graph,
            max_new_tokens=max_frames,
            min_new_tokens=min_frames,
            chunk_size=1,
            **_options(sampling),
        )
        codes = [] if reference is None else [reference[-_LEAD_IN_FRAMES:].to(prompt.device)]
        seed = secrets.randbits(63) if sampling.seed is None else sampling.seed
        return Generation(frames, codes, seed, prompt.shape[1], max_frames)

    @torch.inference_mode()
    def advance(self, generation: Generation, stop_ids: Sequence[int]) -> bool:
        """Make one more frame, unless the generation has ended."""
        if generation is not self._current:
            self._switch_to(generation)
        frame, _ = next(generation.frames, (None, None))
        if frame is None or int(frame[0, 0]) in stop_ids:
            return False
        generation.codes.append(frame)
        return True

    def decode(self, generation: Generation, frames: int) -> Pcm:
        """The audio of the generation's last `frames` frames. The codec never looks ahead."""
        window = frames + _LEAD_IN_FRAMES
        codes = torch.cat(generation.codes[-window:])[-window:]
        (audio,), _ = self._tts.speech_tokenizer.decode({"audio_codes": codes[None]})
        return to_pcm(audio[-frames * FRAME_SAMPLES :])

    def end(self, generation: Generation) -> None:
        generation.frames.close()
        if generation is self._current:
            self._current = None

    def used_bytes(self) -> int:
        """The whole card's, whoever holds it."""
        free, total = torch.cuda.mem_get_info()
        return total - free

    def _switch_to(self, generation: Generation) -> None:
        # The graph's mask and position offset depend only on padding, and no prompt has any.
        graph = self._tts.talker_graph
        if self._current:
            self._current.parked = _copy_of(graph.static_cache), torch.cuda.get_rng_state()
        self._current = generation
        if generation.parked:
            (cache, random_state), generation.parked = generation.parked, None
            graph.prefill_kv(cache)
            torch.cuda.set_rng_state(random_state)
        else:
            torch.cuda.manual_seed(generation.seed)

    def _name_of(self, language: str | None) -> str:
        code = base_language(language)
        name = LANGUAGE_NAMES.get(code, code).lower()
        return name if name in self._languages else "auto"


def _copy_of(cache: Any) -> SimpleNamespace:
    """The part that is in use, in the form that `prefill_kv` reads."""
    used = int(cache.get_seq_length())
    layers = [
        # [1, heads, positions, head size]
        SimpleNamespace(keys=own.keys[:, :, :used].clone(), values=own.values[:, :, :used].clone())
        for own in cache.layers
    ]
    return SimpleNamespace(layers=layers)


def _options(sampling: Sampling) -> dict[str, float]:
    """What is left out stays at the package's default."""
    names = ("temperature", "top_p", "top_k", "repetition_penalty")
    given = {name: value for name in names if (value := getattr(sampling, name)) is not None}
    return given | {"do_sample": given.get("temperature", 1) >= _MIN_TEMPERATURE}


def _plain(text: str) -> str:
    return tidy(_CONTROL.sub(r" \1 ", text))
