"""Smart Turn v3, which hears whether a pause ends a turn. It blocks, so it runs in a worker."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sayline_core.audio.pcm import Pcm, Samples
from sayline_core.errors import ModelError
from sayline_core.models.sessions import open_session
from stt_engine.end_of_turn import JUDGED_SAMPLES, find_model
from stt_engine.interface import SAMPLE_RATE

_BANDS, _FRAME_SAMPLES, _HOP_SAMPLES = 80, 400, 160


class SmartTurn:
    """Raises `ModelError` if the model cannot be loaded. With no file, it is the published one."""

    def __init__(self, file: str | None) -> None:
        path = find_model(file)
        self._taper = np.hanning(_FRAME_SAMPLES + 1)[:-1].astype(np.float32)
        self._filters = _mel_filters()
        try:
            self._session = open_session(path)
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
        padding = JUDGED_SAMPLES - len(last)
        audio = np.pad(last, (padding, 0))
        audio = (audio - audio.mean()) / np.sqrt(audio.var() + 1e-7)
        centered = np.pad(audio, _FRAME_SAMPLES // 2, "reflect")
        frames = sliding_window_view(centered, _FRAME_SAMPLES)[:-1:_HOP_SAMPLES]
        # The frames that hold only padding are all alike, so only the last of them is worked out.
        alike = max(0, (padding - _FRAME_SAMPLES // 2) // _HOP_SAMPLES)
        power = np.abs(np.fft.rfft(frames[alike:] * self._taper)) ** 2
        bands = np.log10(np.maximum(self._filters @ power.T, 1e-10))
        scaled = (np.maximum(bands, bands.max() - 8) + 4) / 4
        return np.pad(scaled, ((0, 0), (alike, 0)), "edge").astype(np.float32, copy=False)

    def close(self) -> None:
        """There is nothing that would outlast the process."""


def _mel_filters() -> Samples:
    """[80, 201]: triangles of equal area on Slaney's scale, linear up to 15 mel (1 kHz)."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2 / 1000) / step, _BANDS + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(step * (mels - 15)))
    hz = np.fft.rfftfreq(_FRAME_SAMPLES, 1 / SAMPLE_RATE)
    corners = sliding_window_view(edges, 3)
    triangles = [np.interp(hz, each, [0, 2 / (each[2] - each[0]), 0]) for each in corners]
    return np.array(triangles, np.float32)
