"""What SillyTavern's XTTS provider calls."""

from dataclasses import replace
from urllib.parse import urlencode

from aiohttp import web
from pydantic import Field

from signaling.http.bodies import AUDIO, RequestModel, validate
from signaling.http.policy import Policy
from signaling.speech.dialects.discovery import listed_voices
from signaling.speech.fields import SpeechOptions, Speed, Text, read_speech_fields, voice_for_path
from signaling.speech.job import TextInput
from signaling.speech.replies import reply
from signaling.speech.requests import Requests

_PREVIEW = "This is how I sound."


class XttsSpeech(SpeechOptions):
    text: Text
    speaker_wav: str = Field(
        "", description="A voice's name, or a path whose stem is one. Never a file."
    )


class XttsSettings(RequestModel):
    # The rest are on XTTS's own scales: its usual repetition penalty of 5 would ruin other models.
    speed: Speed = 1


def add_xtts_routes(routes: web.RouteTableDef, requests: Requests) -> None:
    settings = XttsSettings()

    @routes.get("/speakers")
    @Policy(open_in_drain=True)
    async def speakers(request: web.Request) -> web.Response:
        """List the voices, as SillyTavern reads them."""
        names = (await listed_voices(requests.synthesizer)).names
        preview = f"{request.scheme}://{request.host}/tts_stream/?"
        return web.json_response(
            [
                {
                    "name": name,
                    "voice_id": name,
                    "preview_url": preview + urlencode({"text": _PREVIEW, "speaker_wav": name}),
                }
                for name in names
            ]
        )

    # Every process must take the setting. Their replies are the same, or empty if one is down.
    @routes.post("/set_tts_settings")
    @Policy(open_in_drain=True, merge=max, takes=[XttsSettings])
    async def set_settings(request: web.Request) -> web.Response:
        """Set the speed of /tts_to_audio/ and /tts_stream/, until the server restarts."""
        nonlocal settings
        settings = validate(XttsSettings, await read_speech_fields(request))
        return web.json_response({"message": "Settings successfully applied"})

    @routes.post("/tts_to_audio/")
    @routes.post("/tts_to_audio")
    @routes.get("/tts_stream/", allow_head=False)
    @routes.get("/tts_stream", allow_head=False)
    @Policy(takes=[XttsSpeech], gives=[AUDIO])
    async def speak(request: web.Request) -> web.StreamResponse:
        """Speak a text as WAV, as an XTTS server does."""
        body = validate(XttsSpeech, await read_speech_fields(request))
        job = body.to_job("wav", streamed=request.method == "GET")
        if body.speaker_wav:
            voices = requests.synthesizer.voices
            job = job.in_voice(voice_for_path(body.speaker_wav, voices, "speaker_wav"))
        if "speed" not in body.model_fields_set:
            job = replace(job, speed=settings.speed)
        return await reply(request, requests.open(job, TextInput(body.text)))
