"""The stage in which Whisper listens to the samples. It shares none of the engine's assumptions."""

import wave

import numpy as np

from sayline.bench.figures import Figures
from sayline.bench.gpu.task import Task
from sayline_core.errors import ModelError
from sayline_core.hub import first_line
from stt_engine.interface import SAMPLE_RATE
from stt_engine.word_errors import word_error_rate


def run(task: Task) -> None:
    try:
        from sayline_core.audio.resampling import resample
        from stt_engine.nn.checkpoint import DEFAULT_SIZE
        from stt_engine.whisper.model import Whisper

        if task.stt_model == "none":
            raise ModelError("--stt-model is none")
        whisper = Whisper(task.stt_model or DEFAULT_SIZE)
    except (ImportError, ModelError) as error:
        task.record(note=f"not measured, as Whisper is absent: {first_line(error)}")
        return
    heard: dict[str, Figures] = {}
    for stage in task.read("summary").values():
        for sample in stage.get("samples", ()):
            with wave.open(str(task.folder / sample["file"])) as file:
                pcm = np.frombuffer(file.readframes(file.getnframes()), np.int16)
                pcm = resample(pcm, file.getframerate(), SAMPLE_RATE)
            transcript = whisper.transcribe(pcm, sample["language"])
            rate = word_error_rate(sample["text"], transcript)
            heard[sample["file"]] = {"transcript": transcript, "word_error_rate": rate}
            task.record(heard=heard)
