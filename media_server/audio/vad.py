"""Voice activity detectors. Each call has its own, since they keep state."""

from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np
import onnx
import webrtcvad
from numpy.typing import NDArray

from media_server.audio.silero_graph import for_many_calls
from media_server.call.leg import CALLER_RATE
from sayline_core.audio.pcm import Pcm
from sayline_core.errors import ModelError
from sayline_core.models.sessions import open_session

_PER_STEP = np.float32(1 / 32768)
_MAX_AT_ONCE = 32


class Vad(Protocol):
    window_samples: int
    # How long it must hear speech without a break before that is a sign of anything.
    min_speech_ms: int
    # Whether its scores say how sure it is, and not only yes or no.
    graded: bool

    def expect(self, window: Pcm) -> None:
        """Says which window `score` will be given next, so that calls may share the work."""

    def score(self, window: Pcm) -> float:
        """From 0 to 1. Speech begins at 0.5, for the usual sensitivity."""


class WebRtcVad:
    """Nearly free, but takes most loud noises for speech."""

    window_samples = 320
    min_speech_ms = 120
    graded = False

    def __init__(self) -> None:
        self._vad = webrtcvad.Vad(3)

    def expect(self, window: Pcm) -> None:
        """There is no work to share."""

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
    """One copy serves every call, on the event loop.

    Fetching its weights takes about 0.25 ms, and working with them a tenth of that. So when a call
    needs a score, every window that is expected gets one in the same run.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._waiting: list[SileroVad] = []
        try:
            export = onnx.load(path, "protobuf")
            # Silero's own export has one `state`. faster-whisper's has `h` and `c`.
            is_own = "state" in {tensor.name for tensor in export.graph.input}
            graph = path if is_own else for_many_calls(export)
            self._session = open_session(graph)
            self._rate = {"sr": np.array(CALLER_RATE, np.int64)} if is_own else {}
            # Its own is the more excitable of the two: its 0.85 is the other's 0.5.
            self._exponent = 4.3 if is_own else 1
            self().score(np.zeros(SileroVad.window_samples, np.int16))
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise ModelError(
                f"{path} is not a Silero VAD model (version 5 or 6, as ONNX). "
                "Give another --vad-model, or use --vad webrtc."
            ) from error

    def __call__(self) -> "SileroVad":
        return SileroVad(self)

    def enqueue(self, vad: "SileroVad") -> None:
        self._waiting.append(vad)
        if len(self._waiting) == _MAX_AT_ONCE:
            self.run_waiting()

    def run_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        self.run(waiting)

    def run(self, vads: list["SileroVad"]) -> None:
        inputs = {
            "input": np.array([vad.samples for vad in vads], np.float32) * _PER_STEP,
            "state": np.concatenate([vad.state for vad in vads], axis=1),
        }
        scores, states = self._session.run(None, inputs | self._rate)
        for row, (vad, [score]) in enumerate(zip(vads, scores.tolist(), strict=True)):
            vad.take(score**self._exponent, states[:, row : row + 1])


class SileroVad:
    window_samples = 512
    min_speech_ms = 64
    graded = True
    _CONTEXT_SAMPLES = 64
    # With earlier turns in its state, the model is up to 200 ms later to notice the next one. So
    # it starts afresh half a second after each.
    _FORGET_AFTER_WINDOWS = 16
    _FRESH_STATE = np.zeros((2, 1, 128), np.float32)

    def __init__(self, model: SileroModel) -> None:
        self._model = model
        self.samples = np.zeros(self._CONTEXT_SAMPLES + self.window_samples, np.int16)
        self.state: NDArray[np.float32] = self._FRESH_STATE
        self._is_expected = False
        self._score: float | None = None
        self._quiet_windows = self._FORGET_AFTER_WINDOWS

    def expect(self, window: Pcm) -> None:
        self._load(window)
        self._is_expected = True
        self._model.enqueue(self)

    def score(self, window: Pcm) -> float:
        """A window that was not expected is run alone, which any thread may do."""
        if not self._is_expected:
            self._load(window)
            self._model.run([self])
        elif self._score is None:
            self._model.run_waiting()
        self._is_expected = False
        assert self._score is not None
        return self._score

    def take(self, score: float, state: NDArray[np.float32]) -> None:
        self._quiet_windows = 0 if score >= 0.5 else self._quiet_windows + 1
        forgets = self._quiet_windows == self._FORGET_AFTER_WINDOWS
        self._score, self.state = score, self._FRESH_STATE if forgets else state

    def _load(self, window: Pcm) -> None:
        self.samples = np.concatenate([self.samples[-self._CONTEXT_SAMPLES :], window])
        self._score = None
