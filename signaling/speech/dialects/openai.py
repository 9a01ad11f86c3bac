"""OpenAI's speech API, and the shape of it that Orpheus servers have."""

from typing import Annotated, Literal

from aiohttp import web
from pydantic import Field

from media_server.audio.encoding import Format
from signaling.http.bodies import AUDIO, EVENTS, validate
from signaling.http.policy import Policy
from signaling.speech.fields import SpeechOptions, Text, either, read_speech_fields
from signaling.speech.job import TextInput
from signaling.speech.replies import reply
from signaling.speech.requests import Requests


class _HttpSpeech(SpeechOptions):
    stream: Annotated[bool, either("stream", "streaming")] = Field(
        True, description="With false, the reply is a whole file with its length in its header."
    )
    stream_format: Literal["audio", "sse"] = Field(
        "audio", description="With sse, the file comes as base64 in server-sent events."
    )


class OpenAiSpeech(_HttpSpeech):
    input: Text
    model: str | None = Field(None, description="Anything: the voice chooses the engine.")
    response_format: Format = Field("mp3", description="pcm is 16-bit little-endian.")


class OrpheusSpeech(_HttpSpeech):
    prompt: Annotated[Text, either("prompt", "input", "text")]
    response_format: Format = Field("wav", description="pcm is 16-bit little-endian.")


def add_openai_routes(routes: web.RouteTableDef, requests: Requests) -> None:
    @routes.post("/v1/audio/speech")
    @Policy(takes=[OpenAiSpeech, OrpheusSpeech], gives=[AUDIO, EVENTS])
    async def speech(request: web.Request) -> web.StreamResponse:
        """Speak a text, as OpenAI's API does. With `prompt` for `input`, this is /predict."""
        fields = await read_speech_fields(request)
        orpheus = fields.get("input") is None and fields.get("prompt") is not None
        body = validate(OrpheusSpeech, fields) if orpheus else validate(OpenAiSpeech, fields)
        return await answer(request, body)

    @routes.post("/predict")
    @Policy(takes=[OrpheusSpeech], gives=[AUDIO, EVENTS])
    async def predict(request: web.Request) -> web.StreamResponse:
        """Speak a text, as Orpheus servers do."""
        return await answer(request, validate(OrpheusSpeech, await read_speech_fields(request)))

    async def answer(
        request: web.Request, body: OpenAiSpeech | OrpheusSpeech
    ) -> web.StreamResponse:
        events = body.stream_format == "sse"
        job = body.to_job(body.response_format, streamed=body.stream or events)
        text_input = TextInput(body.input if isinstance(body, OpenAiSpeech) else body.prompt)
        return await reply(request, requests.open(job, text_input), EVENTS if events else None)
