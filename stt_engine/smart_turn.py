"""Smart Turn v3, which hears whether a pause ends a turn. It blocks, so it runs in a worker."""

import os

import numpy as np
from faster_whisper.feature_extractor import FeatureExtractor

from sayline_core.audio.pcm import Pcm, Samples
from sayline_core.errors import ModelError
from stt_engine.end_of_turn import JUDGED_SAMPLES, find_model
from stt_engine.interface import SAMPLE_RATE

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read at import
import onnxruntime

_BANDS = 80


class SmartTurn:
    """Raises `ModelError` if the model cannot be loaded. With no file, it is the published one."""

    def __init__(self, file: str | None) -> None:
        path = find_model(file)
        self._spectrogram = FeatureExtractor(_BANDS)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            self.finished(np.zeros(SAMPLE_RATE, np.int16))
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise ModelError(
                f"{path} is not a Smart Turn v3 model, as ONNX. Give one as --turn-model."
            ) from error

    def finished(self, pcm: Pcm) -> float:
        # The output is named "logits", but has been through a sigmoid.
        outputs = self._session.run(None, {"input_features": self.features(pcm)[None]})
        probability = float(outputs[0].item())
        if not 0 <= probability <= 1:
            raise ValueError(f"{probability} is not a probability")
        return probability

    def features(self, pcm: Pcm) -> Samples:
        """[80, 800]: Whisper's, of the last 8 s. Less is padded at the start, and then scaled."""
        last = pcm[-JUDGED_SAMPLES:] / np.float32(32768)
        audio = np.pad(last, (JUDGED_SAMPLES - len(last), 0))
        audio = (audio - audio.mean()) / np.sqrt(audio.var() + 1e-7)
        return np.asarray(self._spectrogram(audio, padding=0), np.float32)

    def close(self) -> None:
        """There is nothing that would outlast the process."""
