"""What each kind of speech server is sent for a piece of text. No I/O."""

import base64
import io
import wave
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from sayline_core.audio.pcm import Pcm
from sayline_core.model_server import Json
from tts_engine.engine.backend import Job
from tts_engine.interface import REFERENCE_RATE, Reference, Sampling
from tts_engine.languages import LANGUAGE_NAMES, base_language

# The prefix of the names of the voices that are registered upstream for cloning.
CLONE_PREFIX = "sayline-clone-"

_WAV: Json = {"response_format": "wav"}
_PCM: Json = {"response_format": "pcm"}
_STREAMED_WAV, _STREAMED_PCM = _WAV | {"stream": True}, _PCM | {"stream": True}

_KOKORO_LANGUAGES = {
    "en-us": "a",
    "en-gb": "b",
    "es": "e",
    "fr": "f",
    "hi": "h",
    "it": "i",
    "ja": "j",
    "pt": "p",
    "zh": "z",
}


@dataclass(frozen=True)
class Recording:
    """A cloning prompt. The audio is kept, since the server may forget it at any time."""

    name: str
    wav_base64: str = field(repr=False)
    transcript: str
    language: str | None

    @classmethod
    def of(cls, reference: Reference, pcm: Pcm) -> "Recording":
        with wave.open(file := io.BytesIO(), "wb") as writer:
            writer.setparams((1, 2, REFERENCE_RATE, len(pcm), "NONE", ""))
            writer.writeframes(pcm.tobytes())
        encoded = base64.b64encode(file.getvalue()).decode()
        name = CLONE_PREFIX + reference.digest[:32]
        return cls(name, encoded, reference.transcript, reference.language)


class Dialect:
    """OpenAI's own fields and no others, which every compatible server takes."""

    label = "an OpenAI-compatible server"
    version, route, text_field = "/v1", "/audio/speech", "input"
    # Ways to ask for audio, best first: WAV states its rate. The last is the likeliest to say why
    # it fails.
    forms: Sequence[Json] = (_WAV, _STREAMED_WAV, _STREAMED_PCM, _PCM)
    slots = 16
    piece_limit = 300
    one_at_a_time = False
    # Whether it may know tags such as <laugh>. One that does not would read them aloud.
    takes_tags = True
    clones = False
    # The rate of the second of silence that it sends in place of an error.
    failure_rate: int | None = None

    def voice(self, name: str) -> Json:
        return {"voice": name}

    def settings(self, job: Job) -> Json:
        """The fields that this request sets. Those that are `None` are left out."""
        return {}

    def cloned(self, recording: Recording) -> Json:
        return self.voice(recording.name)

    def registration(self, recording: Recording) -> Json | None:
        """What to post to `/voices`, for a server that must have a recording beforehand."""
        return None


class Lenient(Dialect):
    """A server of no known kind that has been found to accept sampling fields."""

    def settings(self, job: Job) -> Json:
        return _sampling(job.sampling, any_top_k=None)


class Kokoro(Dialect):
    label = "Kokoro-FastAPI"
    forms = (_STREAMED_PCM, _WAV)  # its WAV writer holds audio back
    takes_tags = False

    def settings(self, job: Job) -> Json:
        codes = _KOKORO_LANGUAGES
        tag = (job.language or "").lower()
        return {"lang_code": codes.get(tag) or codes.get(base_language(tag))}


class SglangOmni(Dialect):
    label = "sglang-omni"
    forms = (_STREAMED_PCM, _WAV)
    clones = True

    def settings(self, job: Job) -> Json:
        return _sampling(job.sampling, any_top_k=-1) | {
            "max_new_tokens": job.sampling.max_tokens,
            "initial_codec_chunk_frames": job.first_chunk_frames,
            # It refuses a language that is not on its list, though the model may speak it.
            "language": LANGUAGE_NAMES.get(base_language(job.language)),
        }

    def cloned(self, recording: Recording) -> Json:
        return {
            "ref_audio": f"data:audio/wav;base64,{recording.wav_base64}",
            "ref_text": recording.transcript or None,
        }


class Sayline(Dialect):
    label = "another Sayline"
    forms = (_PCM,)
    clones = True

    def settings(self, job: Job) -> Json:
        return asdict(job.sampling) | {
            "language": job.language,
            "initial_codec_chunk_frames": job.first_chunk_frames,
            "normalize": None if job.normalize else False,
            "stop_token_ids": list(job.stop_token_ids) or None,
        }

    def registration(self, recording: Recording) -> Json:
        return {
            "voice_id": recording.name,
            "ref_audio_b64": recording.wav_base64,
            "ref_text": recording.transcript,
            "lang": recording.language,
            "mode": "icl_spk" if recording.transcript else "spk",
        }


class Maya3(Sayline):
    """Over HTTP, where hanging up cancels as promptly as a message does on its WebSocket.

    A socket would take only 8 pieces at a time, and end them all if it broke.
    """

    label = "Maya3"

    def settings(self, job: Job) -> Json:
        sampling = _sampling(job.sampling, any_top_k=2048)
        return sampling | {
            "temperature": _within(sampling["temperature"], 0.1, 1.5),
            "top_k": _within(sampling["top_k"], 1, 2048),
            "max_frames": _within(job.sampling.max_tokens, 1, 1500),
            "normalize": None if job.normalize else False,
            "language": base_language(job.language) or None,
        }

    def registration(self, recording: Recording) -> Json:
        """It can use a transcript only with its language. It takes Latin text for English too."""
        language = base_language(recording.language) or "en" * recording.transcript.isascii()
        changes = {"lang": language} if language else {"mode": "spk"}
        return super().registration(recording) | changes


class GptSovits(Dialect):
    label = "GPT-SoVITS"
    version, route, text_field = "", "/tts", "text"
    # Only WAV states the rate, which depends on the model. A whole reply is the last resort, and
    # the only form in which the server can say why it failed.
    forms = tuple({"media_type": "wav", "streaming_mode": mode} for mode in (2, False))
    slots = 2
    piece_limit = 200
    # The server keeps the reference in one place for all requests, so two would mix their voices.
    one_at_a_time = True
    takes_tags = False
    failure_rate = 16_000

    def voice(self, name: str) -> Json:
        return {"text_split_method": "cut0", "text_lang": "auto"}  # the text is already cut

    def settings(self, job: Job) -> Json:
        seed = job.sampling.seed
        return _sampling(job.sampling, any_top_k=1025) | {
            "seed": None if seed is None else seed % 2**32,  # NumPy's limit
            "text_lang": base_language(job.language) or None,
        }


# By the `owned_by` of a server's models.
BY_OWNER: dict[str, type[Dialect]] = {
    "kokoro": Kokoro,
    "maya": Maya3,
    "sayline": Sayline,
    "sglang-omni": SglangOmni,
}


def _sampling(sampling: Sampling, *, any_top_k: int | None) -> Json:
    """Servers differ on what 0 means, but all take a top-k of 1 for greedy."""
    fields = asdict(sampling)
    del fields["max_tokens"]
    if 0 in (sampling.temperature, sampling.top_p):
        return fields | {"temperature": None, "top_p": None, "top_k": 1}
    return fields | {"top_k": any_top_k if sampling.top_k == 0 else sampling.top_k}


def _within(value: float | None, low: float, high: float) -> float | None:
    return None if value is None else min(max(value, low), high)
