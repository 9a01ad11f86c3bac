"""Has one speech server speak pieces of text. Nothing is asked for again once it has had audio."""

import asyncio
import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress

import aiohttp

from sayline_core.audio.pcm import Pcm
from sayline_core.errors import EngineError, InvalidRequest, Overloaded, Unavailable
from sayline_core.model_server import Json, Lost, NotReady
from tts_engine.engine.backend import Job
from tts_engine.interface import Sampling
from tts_engine.models.upstream.audio import AudioReader, Format
from tts_engine.models.upstream.dialects import Dialect, Recording
from tts_engine.models.upstream.endpoint import Exists, SpeechEndpoint
from tts_engine.text import Piece, tidy

# Takes audio and its rate.
Listener = Callable[[Pcm, int], None]

# Before the first audio a request may be in a queue, or the whole piece may be in the making.
_FIRST_AUDIO_S = 30.0
_STALL_S = 10.0
# A server may compile kernels for its first request, or load a model for its first recording.
_TRIAL_S = 120.0
# How long a full server is asked again, and how long if it is our own requests that fill it.
_TIMEOUT_S = 2.0
_LONG_TIMEOUT_S = 30.0
_ASK_AGAIN_S = 0.1
_TIDY_UP_S = 1.0

_BARE_TYPES = ("audio/pcm", "audio/x-pcm", "audio/l16", "audio/raw", "application/octet-stream")
_TAG = re.compile(r"<[^<>]*>|\[[^\[\]]*\]")


class _Unanswered(Lost):
    """The connection broke before there was a status, as an idle one does that is being closed."""


class Server:
    """It is used on one event loop."""

    def __init__(self, endpoint: SpeechEndpoint, dialect: Dialect, model: str | None) -> None:
        self.endpoint, self.dialect, self.model = endpoint, dialect, model
        # The fields that each voice is asked for by.
        self.voices: Mapping[str, Json] = {}
        self.form = dialect.forms[0]
        self.streams = True
        # Of audio that does not state its own. This is OpenAI's, until a trial finds another.
        self.rate = 24_000
        # The jobs that the server is thought to be working on, and those that it has turned away.
        self._taken: set[Job] = set()
        self.turned_away: set[Job] = set()
        self._registered: set[str] = set()
        self._turn = asyncio.Lock() if dialect.one_at_a_time else nullcontext()

    @property
    def setup(self) -> str:
        """Callers may read this, so it does not give the address."""
        how = "streamed" if self.streams else "a whole piece at a time"
        return ", ".join(filter(None, [self.dialect.label, self.model, f"{self.rate} Hz", how]))

    async def speak(self, job: Job, listener: Listener) -> None:
        """Returns only once all the audio has come. Cancelling hangs up, which stops the server."""
        async with self._turn:
            try:
                await self._speak_when_there_is_room(job, listener)
            except InvalidRequest as error:
                forgotten = job.prompt and error.param == "voice"
                if not (forgotten and await self._register(job.prompt)):
                    raise
                await self._speak_when_there_is_room(job, listener)

    async def try_out(self, job: Job, form: Json) -> tuple[int, bool]:
        """The rate of a job's audio, and whether that was sent as it was made."""
        reader, streamed = await self._ask(job, form, lambda pcm, rate: None, _TRIAL_S)
        return reader.rate, streamed

    async def learn(self, recording: Recording) -> None:
        """Raises if the server cannot clone this voice."""
        if not await self._register(recording):
            await self.try_out(greeting("", recording=recording), self.form)

    async def tidy_up(self) -> None:
        """Take recordings back. Another worker that uses one will register it again."""

        async def remove(name: str) -> None:
            with suppress(EngineError):
                async with self.endpoint.request("DELETE", f"/voices/{name}"):
                    pass

        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*map(remove, self._registered)), _TIDY_UP_S)

    async def _register(self, recording: Recording) -> bool:
        if body := self.dialect.registration(recording):
            with suppress(Exists):  # it is named for its content
                await self.endpoint.post("/voices", _given(body), _TRIAL_S)
            self._registered.add(recording.name)
        return bool(body)

    async def _speak_when_there_is_room(self, job: Job, listener: Listener) -> None:
        """An utterance that has begun is worth waiting for. A new one is better refused, so that
        its client can go elsewhere, unless a request of ours is about to make room."""
        clock = asyncio.get_running_loop().time
        begun = job.piece.start > 0
        at_the_latest = clock() + (_LONG_TIMEOUT_S if begun else _TIMEOUT_S)
        deadline = clock() + (_TIMEOUT_S if begun else 0.0)
        self._taken.add(job)
        try:
            while True:
                try:
                    return await self._speak(job, listener)
                except (Overloaded, NotReady):
                    self._taken.discard(job)
                    if self._taken:
                        deadline = min(clock() + _TIMEOUT_S, at_the_latest)
                    if clock() >= deadline:
                        raise
                self.turned_away.add(job)
                await asyncio.sleep(_ASK_AGAIN_S)
        finally:
            self._taken.discard(job)
            self.turned_away.discard(job)

    async def _speak(self, job: Job, listener: Listener) -> None:
        def hear(pcm: Pcm, rate: int) -> None:
            self._taken.add(job)
            self.turned_away.discard(job)
            listener(pcm, rate)

        try:
            await self._ask(job, self.form, hear, _FIRST_AUDIO_S)
        except _Unanswered:
            await self._ask(job, self.form, hear, _FIRST_AUDIO_S)

    async def _ask(
        self, job: Job, form: Json, listener: Listener, first_audio_s: float
    ) -> tuple[AudioReader, bool]:
        body, response = self._body(job, form), None
        try:
            async with (
                asyncio.timeout(first_audio_s) as deadline,
                self.endpoint.request("POST", self.dialect.route, json=body) as response,
            ):
                reader = AudioReader(response.content_type, self._bare_format(response, body))
                heard = await self._read(response, reader, listener, deadline)
        except TimeoutError:
            raise Unavailable("the speech server stalled, or did not answer in time") from None
        except Lost as error:
            raise (error if response else _Unanswered(str(error))) from error.__cause__
        # Kokoro-FastAPI answers a failure in this way. Tags alone may rightly make no sound.
        if not heard and re.search(r"\w", _TAG.sub("", job.piece.text)):
            raise EngineError(f"the speech server sent no audio for {job.quoted}")
        return reader, response.content_length is None and not reader.sized

    async def _read(
        self,
        response: aiohttp.ClientResponse,
        reader: AudioReader,
        listener: Listener,
        deadline: asyncio.Timeout,
    ) -> bool:
        """Returns whether there was any audio."""
        heard, silent_samples = False, 0
        async for data in response.content.iter_any():
            pcm = reader.feed(data)
            if not heard and reader.rate == self.dialect.failure_rate and not pcm.any():
                silent_samples += len(pcm)
                if silent_samples >= reader.rate:
                    raise EngineError("the speech server failed, and sent silence; see its log")
            elif len(pcm):
                heard = True
                deadline.reschedule(asyncio.get_running_loop().time() + _STALL_S)
                listener(pcm, reader.rate)
        reader.finish()
        return heard

    def _body(self, job: Job, form: Json) -> Json:
        dialect = self.dialect
        voice = dialect.cloned(job.prompt) if job.prompt else self.voices[job.voice]
        text = {dialect.text_field: tidy(job.piece.text)}
        return _given({"model": self.model} | form | voice | text) | _given(dialect.settings(job))

    def _bare_format(self, response: aiohttp.ClientResponse, body: Json) -> Format | None:
        if body.get("response_format") != "pcm" or response.content_type not in _BARE_TYPES:
            return None
        headers = response.headers
        stated = dict(re.findall(r";\s*(\w+)=(\d+)", headers.get("Content-Type", "").lower()))
        try:
            return Format(
                int(headers.get("X-Sample-Rate") or stated.get("rate", self.rate)),
                int(headers.get("X-Channels") or stated.get("channels", 1)),
                int(headers.get("X-Bit-Depth") or 16),
            )
        except ValueError:
            raise EngineError("the speech server's headers garble the audio's format") from None


def greeting(
    voice: str, sampling: Sampling | None = None, recording: Recording | None = None
) -> Job:
    return Job(Piece("Hello there.", 0), voice, sampling or Sampling(), recording)


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
