"""All that the rest of Sayline may know about speech synthesis."""

import unicodedata
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol, runtime_checkable

from sayline_core.audio.pcm import Pcm
from sayline_core.errors import InvalidRequest, Unavailable
from tts_engine.lexicon import Pronunciations, used_in

# A synthesizer stops this far ahead of what has been played. More would be thrown away by a
# barge-in. A listener must start playing before it holds this much, or both wait for ever.
LEAD_S = 1.0
# The first chunk that has sound lasts this long at least, and until the model's next step is due. A
# listener can therefore start to play as soon as it comes.
MIN_FIRST_SOUND_S = 0.05

MAX_TEXT_CHARS = 100_000
MAX_VOICE_CHARS = 500
MAX_LANGUAGE_CHARS = 35
MAX_FIRST_CHUNK_FRAMES = 1000
MAX_STOP_TOKENS = 64
MAX_TERMS, MAX_TERM_CHARS, MAX_RESPELLING_CHARS = 200, 64, 128

REFERENCE_RATE = 24_000
MAX_REFERENCE_S = 30
MAX_TRANSCRIPT_CHARS = 1000
# How many cloning prompts an engine keeps.
CACHED_PROMPTS = 64

NOT_READY = "the speech engine is not ready; try again soon"

# Who is waiting for the audio.
#   call    A listener who reports what has been played.
#   stream  A client that reports what it has taken, and is assumed to play it as it comes. Once it
#           is `LEAD_S` ahead of that, the rest is made like a file.
#   file    Nobody. Its pieces are made side by side, with the slots and the time that are left.
#   prompt  Nobody, and no audio is made. The utterance takes no slot, and ends once the cloning
#           prompt for its reference is cached.
Delivery = Literal["call", "stream", "file", "prompt"]


SAMPLING_RANGES: dict[str, tuple[float, float]] = {
    "temperature": (0.0, 2.0),
    "top_p": (0.0, 1.0),
    "top_k": (0, 1_000_000),
    "repetition_penalty": (0.5, 2.0),
    "max_tokens": (7, 1_000_000),
    "seed": (0, 2**63 - 1),
}


@dataclass(frozen=True)
class Sampling:
    """How a codec LLM picks its tokens. `None` leaves a setting to the model."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    repetition_penalty: float | None = None
    max_tokens: int | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        for name, (low, high) in SAMPLING_RANGES.items():
            value = getattr(self, name)
            if value is not None and not (type(value) in (int, type(low)) and low <= value <= high):
                kind = "an integer" if isinstance(low, int) else "a number"
                raise InvalidRequest(f"{name} must be {kind} from {low} to {high}", name)


@dataclass(frozen=True)
class Reference:
    """A recording whose voice is to be cloned."""

    # The same for the same audio, transcript and language. Cloning prompts are cached under it.
    digest: str
    transcript: str
    # Gives mono audio at `REFERENCE_RATE`, or raises `EngineError`. Not called on a cache hit.
    load: Callable[[], Awaitable[Pcm]] = field(compare=False, repr=False)
    language: str | None = None
    # One of `Voices.cloners`, if not the first.
    engine: str | None = None


@dataclass(frozen=True)
class SpeechRequest:
    voice: str | None = None
    sampling: Sampling = field(default_factory=Sampling)
    delivery: Delivery = "call"
    # A recording to clone, which takes the place of `voice`.
    reference: Reference | None = None
    # The text's language, if not the voice's own: a code such as "en" or "pt-BR".
    language: str | None = None
    # Whether numbers, Markdown and the like are turned into what a person would say.
    normalize: bool = True
    # How many of its codec's frames the model puts in the first chunk; 0 for a chunk like the rest.
    first_chunk_frames: int | None = None
    # Tokens that end a piece, besides the model's own.
    stop_token_ids: Sequence[int] = ()
    # What is said in place of some terms. Spans still count the text as it was written.
    pronounce: Pronunciations = ()

    def narrowed_to(self, text: str) -> "SpeechRequest":
        """The same request, without the pronunciations that this text has no use for."""
        return replace(self, pronounce=used_in(text, self.pronounce))


@dataclass(frozen=True)
class Chunk:
    """Mono audio, with the characters of the utterance's text that it speaks.

    It may be empty. All of an utterance's chunks have one sample rate. The first comes when the
    model has made its first PCM, and is empty if that was all lead-in. The pause between two pieces
    is a chunk of zeros, which belongs to the later one.
    """

    pcm: Pcm
    sample_rate: int
    span: tuple[int, int]
    # All the text that can be spoken has been, so a silence after this chunk is no underrun.
    drained: bool = False
    # The character at which the piece starts that this audio is from.
    piece_start: int = 0
    # What the model has read and written since the last chunk.
    input_tokens: int = 0
    output_tokens: int = 0
    # The piece has no more audio after this, and has not failed.
    ends_piece: bool = False


@dataclass(frozen=True)
class Notice:
    """Something went wrong that the utterance survives."""

    code: str
    message: str


@dataclass(frozen=True)
class Voices:
    """What a request may give as its voice, and the tags that its text may hold."""

    # The default comes first.
    names: Sequence[str] = ()
    unlisted: Sequence[str] = ()
    # Whether a description will do too. It is told from a mistyped name by having several words.
    described: bool = False
    tags: Sequence[str] = ()
    # The engines that take a `Reference`.
    cloners: Sequence[str] = ()

    @property
    def known(self) -> bool:
        """False until the engine has first been warm."""
        return bool(self.names or self.cloners)

    def has(self, name: str) -> bool:
        return name in self.names or name in self.unlisted

    def choose(self, wanted: str | None) -> str:
        if not self.known:
            raise Unavailable(NOT_READY)
        if not self.names:
            raise InvalidRequest("there is no voice yet; register one from a recording", "voice")
        if wanted is None:
            return self.names[0]
        for spelling in (wanted, unicodedata.normalize("NFC", wanted)):
            if self.has(spelling):
                return spelling
        if len(wanted) > MAX_VOICE_CHARS:
            raise InvalidRequest(f"a voice takes at most {MAX_VOICE_CHARS} characters", "voice")
        if self.described and len(wanted.split()) > 1:
            return wanted
        choices = ", ".join(self.names) + ", or describe one in a few words" * self.described
        raise InvalidRequest(f"unknown voice {wanted!r}; choose from {choices}", "voice")

    def choose_cloner(self, wanted: str | None) -> str:
        if not self.known:
            raise Unavailable(NOT_READY)
        if not self.cloners:
            raise InvalidRequest("this server has no engine that can clone a voice", "voice")
        if wanted is not None and wanted not in self.cloners:
            problem = f"the engine {wanted!r} cannot clone a voice; {', '.join(self.cloners)} can"
            raise InvalidRequest(problem, "engine")
        return wanted or self.cloners[0]


@dataclass(frozen=True)
class WorkerStatus:
    """A worker, or a load balancer in front of several. Its figures are 0 while it is down."""

    name: str
    up: bool
    active_requests: int = 0
    max_concurrent: int = 0


@dataclass(frozen=True)
class Status:
    engine: str
    voices: Voices
    active_requests: int
    max_concurrent: int
    # The device and the code path that the engine runs on, for people to read.
    setup: str
    # Each fast path that failed its self-check, and why.
    fallbacks: Sequence[str]
    memory_bytes: int
    # The part of `memory_bytes` that is on a GPU.
    gpu_bytes: int = 0
    # The requests that are in the waiting line, and the active ones that have had no audio yet.
    waiting_requests: int = 0
    workers: Sequence[WorkerStatus] = ()
    # As `Paced` gives it.
    real_time_streams: int | None = None


class Utterance(Protocol):
    """One stretch of speech. Iterating ends once `end_text` was called and all is spoken."""

    # When the model started on the utterance, by `time.monotonic`. It is set during iteration.
    began_at: float | None

    def add_text(self, text: str) -> None: ...

    def end_piece(self) -> None:
        """Speak the text so far without waiting for more, and start a new piece after it."""

    def end_text(self) -> None: ...

    def report_played(self, samples: int) -> None:
        """Report the total played, which sets how far and how soon the engine must go on."""

    def __aiter__(self) -> AsyncIterator[Chunk | Notice]: ...


class Synthesizer(Protocol):
    @property
    def voices(self) -> Voices: ...

    async def status(self) -> Status:
        """Raises `Unavailable` unless an engine is warm."""

    def speak(self, request: SpeechRequest) -> AbstractAsyncContextManager[Utterance]:
        """Entering takes the request or raises `EngineError`; leaving cancels what is left.

        An utterance may have to wait its turn. If it waits too long, iterating raises `Overloaded`.
        """


@runtime_checkable
class Paced(Protocol):
    """A `Synthesizer` whose speed sets a limit to its listeners."""

    def real_time_streams(self) -> int | None:
        """How many it could serve at once: 0 while it is down, and `None` if it is not measured."""


def real_time_streams(synthesizer: Synthesizer) -> int | None:
    return synthesizer.real_time_streams() if isinstance(synthesizer, Paced) else None


def check_text_length(chars: int) -> None:
    if chars > MAX_TEXT_CHARS:
        raise InvalidRequest(f"an utterance takes at most {MAX_TEXT_CHARS} characters", "text")
