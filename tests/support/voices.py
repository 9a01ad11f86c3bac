"""An engine that clones tones, and audio files to give it."""

import io
import threading

import av
import numpy as np

from sayline_core.errors import EngineError
from tests.support.audio import pitch, tone
from tests.support.doubles import ToneBackend
from tts_engine.engine.backend import Progress
from tts_engine.interface import Voices
from tts_engine.voices.registration import Registration


class ToneCloner(ToneBackend):
    """A cloned voice has its recording's pitch, and a described one is at 300 Hz."""

    def __init__(self, names=("440", "1000"), described=True, slots=4):
        super().__init__(slots)
        self.voices = Voices(names, described=described, cloners=["tone"])
        self.cloned = []
        self.is_cloning = threading.Event()
        self.may_clone = threading.Event()
        self.may_clone.set()

    def clone(self, reference, pcm):
        self.is_cloning.set()
        assert self.may_clone.wait(30)
        if "mumble" in reference.transcript:
            raise EngineError("nobody could make that out")
        self.cloned.append(reference)
        return round(pitch(pcm))

    def step(self, jobs):
        progress = []
        for job in jobs:
            hz = job.prompt or (int(job.voice) if job.voice.isdigit() else 300)
            progress.append(Progress(job, tone(0.1, hz=hz), len(job.piece.text), done=True))
            self.release(job)
        return progress


def audio_file(pcm, rate=24000, container="wav", codec="pcm_s16le", layout="mono", **options):
    """`pcm` is [samples] or [samples, channels], of 16-bit integers or of floats."""
    file = io.BytesIO()
    kind = "s16" if pcm.dtype == np.int16 else "flt"
    frame = av.AudioFrame.from_ndarray(pcm.reshape(1, -1), kind, layout)
    frame.sample_rate, frame.pts = rate, 0
    with av.open(file, "w", container, container_options=options) as output:
        stream = output.add_stream(codec, rate, layout=layout)
        output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def add(store, name, hz=None, **fields):
    """With `hz`, a clone of half a second of that tone."""
    recording = tone(0.5, hz=hz) if hz else None
    new = Registration(name=name, **({"ref_text": "A tone."} if hz else {}) | fields)
    store.add(new.voice(recording), recording, seed=new.seed, replace=new.replace)
