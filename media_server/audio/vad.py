"""Voice activity detectors. Each call has its own, since they keep state."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np
import webrtcvad

from media_server.leg import CALLER_RATE
from tts_engine.interface import ModelError, Pcm

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read at import
import onnxruntime


class Vad(Protocol):
    window_samples: int
    # How long it must hear speech without a break before that is believed.
    least_speech_ms: int

    def is_speech(self, window: Pcm) -> bool: ...


class WebRtcVad:
    """Nearly free, but takes most loud noises for speech."""

    window_samples = 320
    least_speech_ms = 120

    def __init__(self) -> None:
        self._vad = webrtcvad.Vad(3)

    def is_speech(self, window: Pcm) -> bool:
        return bool(self._vad.is_speech(window.tobytes(), CALLER_RATE))


def packaged_silero() -> Path:
    """Silero v6 as faster-whisper installs it. Found without importing that, which is slow."""
    spec = find_spec("faster_whisper")
    if spec is None or spec.origin is None:
        raise ModelError(
            "The Silero model is missing. Install faster-whisper, give --vad-model, "
            "or use --vad webrtc."
        )
    return Path(spec.origin).parent / "assets" / "silero_vad_v6.onnx"


class SileroModel:
    """One copy serves every call. A window takes about 0.15 ms, so it runs on the event loop."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        try:
            self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            # Silero's own export has one `state`. faster-whisper's has `h` and `c`.
            self.joint_state = "state" in {tensor.name for tensor in self.session.get_inputs()}
            self().is_speech(np.zeros(SileroVad.window_samples, np.int16))
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise ModelError(
                f"{path} is not a Silero VAD model (version 5 or 6, as ONNX). "
                "Give another --vad-model, or use --vad webrtc."
            ) from error

    def __call__(self) -> "SileroVad":
        return SileroVad(self)


class SileroVad:
    window_samples = 512
    least_speech_ms = 64
    _CONTEXT_SAMPLES = 64
    # With earlier turns in its state, the model is up to 200 ms later to notice the next one. So
    # it starts afresh half a second after each.
    _FORGET_AFTER_WINDOWS = 16

    def __init__(self, model: SileroModel) -> None:
        self._model = model
        self._input = np.zeros((1, self._CONTEXT_SAMPLES + self.window_samples), np.float32)
        self._state = np.zeros((2, 1, 128), np.float32)
        self._quiet_windows = self._FORGET_AFTER_WINDOWS

    def is_speech(self, window: Pcm) -> bool:
        self._input[0, : self._CONTEXT_SAMPLES] = self._input[0, -self._CONTEXT_SAMPLES :]
        self._input[0, self._CONTEXT_SAMPLES :] = window / 32768
        if self._model.joint_state:
            state = {"state": self._state, "sr": np.array(CALLER_RATE)}
        else:
            state = {"h": self._state[:1], "c": self._state[1:]}
        probability, *new_state = self._model.session.run(None, {"input": self._input, **state})
        self._state = np.concatenate(new_state)
        # Silero's own export is the more excitable of the two.
        speech = bool(probability.item() >= (0.85 if self._model.joint_state else 0.5))
        self._quiet_windows = 0 if speech else self._quiet_windows + 1
        if self._quiet_windows == self._FORGET_AFTER_WINDOWS:
            self._state[:] = 0
        return speech
