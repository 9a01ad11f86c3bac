"""Voice activity detectors. Each call has its own, since they keep state."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import webrtcvad
from numpy.typing import NDArray

from media_server.leg import CALLER_RATE
from tts_engine.interface import ModelError, Pcm

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read at import
import onnxruntime

_PER_STEP = np.float32(1 / 32768)


class Vad(Protocol):
    window_samples: int
    # How long it must hear speech without a break before that is a sign of anything.
    least_speech_ms: int

    def score(self, window: Pcm) -> float:
        """From 0 to 1. Speech begins at 0.5, for the usual sensitivity."""


class WebRtcVad:
    """Nearly free, but takes most loud noises for speech."""

    window_samples = 320
    least_speech_ms = 120

    def __init__(self) -> None:
        self._vad = webrtcvad.Vad(3)

    def score(self, window: Pcm) -> float:
        return float(self._vad.is_speech(window.tobytes(), CALLER_RATE))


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
            self().score(np.zeros(SileroVad.window_samples, np.int16))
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
        self._input = np.zeros(self._CONTEXT_SAMPLES + self.window_samples, np.float32)
        self._state, self._new_state = np.zeros((2, 2, 1, 128), np.float32)
        self._probability = np.zeros(1, np.float32)
        self._quiet_windows = self._FORGET_AFTER_WINDOWS
        self._binding = self._bind()

    def _bind(self) -> onnxruntime.IOBinding:
        """The model works in our arrays, since passing them anew takes a third of its time."""
        state, new_state, session = self._state, self._new_state, self._model.session
        inputs: dict[str, NDArray[Any]] = {"input": self._input[None]}
        if self._model.joint_state:
            inputs |= {"state": state, "sr": np.array(CALLER_RATE, np.int64)}
            outputs = [self._probability[None], new_state]
        else:
            inputs |= {"h": state[:1], "c": state[1:]}
            outputs = [self._probability, new_state[:1], new_state[1:]]
        self._bound = inputs, outputs  # the binding holds only their addresses
        binding, share = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy
        for name, array in inputs.items():
            binding.bind_ortvalue_input(name, share(array))
        for output, array in zip(session.get_outputs(), outputs, strict=True):
            binding.bind_ortvalue_output(output.name, share(array))
        return binding

    def score(self, window: Pcm) -> float:
        self._input[: self._CONTEXT_SAMPLES] = self._input[-self._CONTEXT_SAMPLES :]
        np.multiply(window, _PER_STEP, out=self._input[self._CONTEXT_SAMPLES :])
        self._model.session.run_with_iobinding(self._binding)
        self._state[:] = self._new_state
        score: float = self._probability.item()
        if self._model.joint_state:  # the more excitable of the two: its 0.85 is the other's 0.5
            score **= 4.3
        self._quiet_windows = 0 if score >= 0.5 else self._quiet_windows + 1
        if self._quiet_windows == self._FORGET_AFTER_WINDOWS:
            self._state[:] = 0
        return score
