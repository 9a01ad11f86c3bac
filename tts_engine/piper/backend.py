"""Piper under the engine's scheduler: each step is one chunk of one job."""

from collections.abc import Iterator, Mapping, Sequence

from tts_engine.backend import Job, Progress
from tts_engine.piper.catalog import VoiceFiles
from tts_engine.piper.voice import Part, Voice

# A medium voice takes under a tenth of a core for each real-time stream, and has one core.
_DEFAULT_SEATS = 8


class PiperBackend:
    name = "piper"
    batch_size = 1
    # The encoder reads a whole piece before any of it is heard, so a longer one starts later.
    piece_limit = 300

    def __init__(self, files: Sequence[VoiceFiles], seats: int | None = None) -> None:
        self._voices = {voice.name: Voice(voice) for voice in files}
        self.voices: Mapping[str, int] = {n: v.sample_rate for n, v in self._voices.items()}
        self.seats = seats or _DEFAULT_SEATS
        self._work: dict[Job, Iterator[tuple[list[Part], bool]]] = {}
        for voice in self._voices.values():  # a session's first run is slow
            list(voice.speak("Warming up takes about one sentence of this length."))

    def start(self, job: Job) -> bool:
        self._work[job] = self._voices[job.voice].speak(job.piece.text)
        return True

    def step(self, jobs: Sequence[Job]) -> list[Progress]:
        progress = []
        for job in jobs:
            (*parts, (pcm, chars)), done = next(self._work[job])
            progress += [Progress(job, *part) for part in parts]
            progress.append(Progress(job, pcm, len(job.piece.text) if done else chars, done))
            if done:
                self.release(job)
        return progress

    def release(self, job: Job) -> None:
        self._work.pop(job, None)
