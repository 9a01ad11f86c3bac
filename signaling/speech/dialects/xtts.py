"""What SillyTavern's XTTS provider calls."""

from urllib.parse import urlencode

from aiohttp import web
from pydantic import Field

from sayline_core.errors import InvalidRequest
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

    # Nothing in SillyTavern's requests tells one user from another, so no setting can be kept.
    @routes.post("/set_tts_settings")
    @Policy(open_in_drain=True, takes=[XttsSettings])
    async def set_settings(request: web.Request) -> web.Response:
        """Accept XTTS's settings and keep none. A speed other than 1 is refused."""
        if validate(XttsSettings, await read_speech_fields(request)).speed != 1:
            problem = "speed would apply to every client; give it with each request for speech"
            raise InvalidRequest(problem, "speed")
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
        return await reply(request, requests.open(job, TextInput(body.text)))
