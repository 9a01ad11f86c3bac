"""`sayline bench transcriber`: Whisper as it is served on a CPU, beside Whisper on all of 30 s."""

import time
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from media_server.turns.noises import spoken_words
from sayline.bench.barge_in.material import load_clips
from sayline.bench.conversation.material import Turn, load_turns
from sayline.bench.conversation.words import digits_in, has_phrase
from sayline.bench.figures import Figures, listing, save
from sayline.settings.options import Settings, UsageError
from stt_engine.nn.checkpoint import DEFAULT_SIZE
from stt_engine.nn.interface import FRAMES_PER_S
from stt_engine.nn.onnx_network import OnnxNetwork
from stt_engine.whisper.model import Whisper
from stt_engine.windows import WINDOW_S
from stt_engine.word_errors import word_error_rate, words

# About as much as a call gives the transcriber around a turn.
_BEFORE_S, _AFTER_S = 0.3, 0.15


def main(settings: Settings, args: Namespace) -> None:
    turns = load_turns(args.turns) if args.turns else []
    for clip in load_clips(args.clips) if args.clips else []:
        turns.append(Turn(clip.name, clip.pcm, clip.onset_s, clip.sound_end_s, clip.kind))
    if not turns:
        raise UsageError("Give a folder of recordings as --turns or --clips.")
    whisper = Whisper(settings.stt_model or DEFAULT_SIZE)
    whisper.require(settings.stt_language or "")
    if not isinstance(network := whisper.network, OnnxNetwork):
        raise UsageError(
            "This benchmark needs a safetensors model, and CUDA_VISIBLE_DEVICES empty."
        )
    margins = {"whole window": WINDOW_S * FRAMES_PER_S, "as served": network.margin}
    figures: Figures = {}
    for line, heard in (("16 kHz", turns), ("8 kHz", [turn.by_phone() for turn in turns])):
        reference = None
        for name, network.margin in margins.items():
            began = time.process_time()
            texts = [_transcribe(whisper, turn, settings.stt_language) for turn in heard]
            cpu_ms = round(1000 * (time.process_time() - began) / len(heard))
            reference = reference or texts
            found = {"cpu_ms_a_clip": cpu_ms} | _scores(heard, texts, reference)
            print(f"{line}, {name}: {listing(found)}", flush=True)
            figures[f"{line}, {name}"] = found | {"transcripts": texts}
    save(figures, args.json)


def _transcribe(whisper: Whisper, turn: Turn, language: str | None) -> str:
    around = replace(turn, start_s=max(0, turn.start_s - _BEFORE_S), end_s=turn.end_s + _AFTER_S)
    return spoken_words(whisper.transcribe(around.speech, language))


def _scores(turns: Sequence[Turn], texts: Sequence[str], reference: Sequence[str]) -> Figures:
    def share(outcomes: Sequence[bool]) -> str:
        return f"{sum(outcomes)} of {len(outcomes)}"

    pairs = list(zip(turns, texts, strict=True))
    # A number may be written in many ways, so it is judged by its digits alone.
    spoken = [at for at, turn in enumerate(turns) if turn.kind != "noise" and not turn.digits]
    counts = [len(words(reference[at])) for at in spoken]
    rates = [word_error_rate(reference[at], texts[at]) for at in spoken]
    return {
        "phrases": share([has_phrase(text, each) for turn, text in pairs for each in turn.phrases]),
        "numbers": share([digits_in(text) == turn.digits for turn, text in pairs if turn.digits]),
        "noises_with_words": share([bool(text) for turn, text in pairs if turn.kind == "noise"]),
        "words_that_differ": f"{round(np.dot(counts, rates))} of {sum(counts)}",
    }
