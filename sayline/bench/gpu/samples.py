"""The stage that writes WAVs from real weights, for a person and for Whisper to listen to."""

import wave
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import torch

from sayline.bench.figures import Figures
from sayline.bench.gpu.models import load, require_fast_path
from sayline.bench.gpu.task import Task
from sayline_core.audio.pcm import Pcm
from tts_engine.engine.backend import Backend, Job
from tts_engine.engine.lead_in import find_onset
from tts_engine.interface import Sampling
from tts_engine.models.orpheus.checks import self_check, sentence_check
from tts_engine.models.orpheus.family import Family
from tts_engine.models.orpheus.loader import Loaded
from tts_engine.models.orpheus.prompt import build_prompt
from tts_engine.nn.snac.decoder import SAMPLE_RATE, StreamingDecoder
from tts_engine.text import Piece

_MORE_ENGLISH = (
    "The train leaves from the other side of the station.",
    "We open early in the morning and close late at night.",
    "Your package should arrive before the weekend.",
)
# The value of --prompt-silence to try. It is about the length of the published model's lead-in.
SILENT_FRAMES = 6


def run(task: Task) -> None:
    """The WAVs are the back end's own audio, so they have the lead-in that calls are spared."""
    loaded = load(task, slots=1)
    # If only SNAC has fallen back, the samples are still of this precision, and worth having.
    if loaded.placement.precision != task.precision:
        require_fast_path(loaded)
    family, backend = loaded.loader.family, loaded.backend
    task.record(snac_fp16_error=_fp16_error(loaded))
    samples: list[Figures] = []
    for silence in (0, SILENT_FRAMES):
        if silence:
            backend.learn_silence(silence)
        for number, (voice, text) in enumerate(_script(family), 1):
            ending = "-prompt-silence" if silence else ""
            file = f"wav/{task.precision}-{number}-{voice}{ending}.wav"
            pcm, notice = _speak(backend, Job(Piece(text, 0), voice, Sampling(seed=number)))
            _write(task.folder / file, pcm)
            onset = find_onset(pcm, SAMPLE_RATE)
            samples.append(
                {
                    "file": file,
                    "text": text,
                    "language": family.language_of(voice),
                    "prompt_silence": silence,
                    "seconds": round(len(pcm) / SAMPLE_RATE, 2),
                    "lead_in_ms": None if onset is None else round(onset / SAMPLE_RATE * 1000),
                    "notice": notice,
                }
            )
            task.record(samples=samples)
    require_fast_path(loaded)


def _script(family: Family) -> list[tuple[str, str]]:
    """Voices and their texts. In English, a woman and a man take turns."""
    names = family.voices.names
    if family.language != "en":
        return [(voice, sentence_check.SENTENCES[family.language_of(voice)]) for voice in names]
    voices = cycle([names[0], "leo" if "leo" in names else names[-1]])
    return list(zip(voices, [sentence_check.SENTENCES["en"], *_MORE_ENGLISH], strict=False))


def _speak(backend: Backend, job: Job) -> tuple[Pcm, str | None]:
    if not backend.start(job):
        raise RuntimeError("the cache has no room for one sentence")
    progress = backend.step([job])
    while not (progress and progress[-1].done):
        progress += backend.step([job])
    notice = progress[-1].notice
    return np.concatenate([each.pcm for each in progress]), notice.message if notice else None


def _fp16_error(loaded: Loaded) -> float | None:
    """SNAC's error in fp16 over one whole sentence, or None if the model said nothing."""
    encode, family, snac = loaded.loader.encode, loaded.loader.family, loaded.loader.snac
    voice = family.voices.names[0]
    prompt = build_prompt(
        encode, family, voice, sentence_check.SENTENCES[family.language_of(voice)]
    )
    request = sentence_check.free_request(family, prompt, sentence_check.MAX_FRAMES, seed=0)
    if not (frames := sentence_check.speak(loaded.runner, request)):
        return None
    placement = replace(loaded.codec.placement, codec_dtype=torch.float16)
    decoder = StreamingDecoder(snac, 1, 1, placement)
    return self_check.codec_error(decoder, snac, placement, [frames], [1])


def _write(path: Path, pcm: Pcm) -> None:
    path.parent.mkdir(exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(pcm.tobytes())
