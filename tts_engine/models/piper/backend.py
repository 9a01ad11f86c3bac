"""Piper under the engine's scheduler: each step is one chunk for each core."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from tts_engine.engine.backend import Backend, Job, Progress, spare_cores
from tts_engine.interface import Voices
from tts_engine.models.piper.catalog import VoiceFiles
from tts_engine.models.piper.voice import Part, Voice
from tts_engine.text import Reading

# A medium voice takes up to a seventh of a slow core for each real-time stream.
_SLOTS_PER_CORE = 4
_MAX_CORES = 8


class PiperBackend(Backend):
    name = "piper"
    # The encoder takes a whole piece in one step, for which other callers wait.
    piece_limit = 300

    def __init__(self, files: Sequence[VoiceFiles], slots: int | None = None) -> None:
        self._voices = {voice.name: Voice(voice) for voice in files}
        self.voices = Voices(list(self._voices))
        self.batch_size = min(spare_cores(), _MAX_CORES)
        self.slots = slots or _SLOTS_PER_CORE * self.batch_size
        self._threads = ThreadPoolExecutor(self.batch_size, "piper")  # ONNX Runtime frees the GIL
        self._work: dict[Job, Iterator[tuple[list[Part], bool]]] = {}
        for voice in self._voices.values():  # a session's first run is slow
            list(voice.speak("Warming up takes about one sentence of this length."))

    def sample_rate(self, voice: str) -> int:
        return self._voices[voice].sample_rate

    def reading(self, voice: str) -> Reading:
        return Reading(self._voices[voice].language)

    def start(self, job: Job) -> bool:
        self._work[job] = self._voices[job.voice].speak(job.piece.text, job.sampling.seed)
        return True

    def step(self, jobs: Sequence[Job]) -> list[Progress]:
        progress = []
        chunks = self._threads.map(next, [self._work[job] for job in jobs])
        for job, ((*parts, (pcm, chars)), done) in zip(jobs, chunks, strict=True):
            progress += [Progress(job, *part) for part in parts]
            progress.append(Progress(job, pcm, len(job.piece.text) if done else chars, done))
            if done:
                self.release(job)
        return progress

    def release(self, job: Job) -> None:
        self._work.pop(job, None)
