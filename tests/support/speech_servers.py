"""Doubles of speech servers on loopback, with the defaults and traps of each.

They say each character as 50 ms of a tone.
"""

import asyncio
import base64
import io
import struct
import wave
from contextlib import asynccontextmanager

from aiohttp import web

from tests.support.audio import tone
from tests.support.doubles import CHAR_S
from tts_engine.engine.engine import Engine
from tts_engine.models.upstream.loader import connect

ENDLESS = 0xFFFFFFFF


def wav_header(rate, size=ENDLESS, channels=1, bits=16, encoding=1):
    frame = channels * bits // 8
    form = struct.pack("<IHHIIHH", 16, encoding, channels, rate, rate * frame, frame, bits)
    riff = struct.pack("<I", min(size + 36, ENDLESS))
    return b"RIFF" + riff + b"WAVEfmt " + form + b"data" + struct.pack("<I", size)


def read_wav(encoded):
    with wave.open(io.BytesIO(base64.b64decode(encoded, validate=True))) as file:
        return file.getframerate(), file.readframes(file.getnframes())


def refusal(status, message, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status)


class _Double:
    kind = "openai"
    rate = 24000
    route = "/v1/audio/speech"
    # What `connected` is given, unless a test says otherwise.
    given_voices = ()

    def __init__(self, *, key=None, slots=None):
        self.key, self.slots = key, slots
        self.bodies = []  # of the speech requests
        self.ports = []  # that they came from
        # Awaited with the next speech requests. One that returns nothing lets its request go on.
        self.replies = []
        # After this many bytes, `mishap(request)` is awaited and the reply ends.
        self.mishap_at, self.mishap = None, None
        # Speech that has begun waits for this.
        self.gate = asyncio.Event()
        self.gate.set()
        self.speaking = self.hung_up = self.turned_away = 0

    @asynccontextmanager
    async def serving(self, port=0):
        app = web.Application(middlewares=[self._guard], client_max_size=2**24)
        app.add_routes([web.post(self.route, self._answer), *self.routes()])
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        self.port = runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}"
        try:
            yield self
        finally:
            await runner.cleanup()

    def routes(self):
        return []

    def speech(self, text):
        return tone(len(text) * CHAR_S, self.rate).tobytes()

    @web.middleware
    async def _guard(self, request, handler):
        given = request.headers.get("Authorization")
        if self.key and given != f"Bearer {self.key}":
            return refusal(401, f"Incorrect API key provided: {given}")
        return await handler(request)

    async def _answer(self, request):
        self.bodies.append(body := await request.json())
        self.ports.append(request.transport.get_extra_info("peername")[1])
        if self.replies and (reply := await self.replies.pop(0)(request)) is not None:
            return reply
        if self.speaking == self.slots:
            self.turned_away += 1
            return refusal(503, "all slots are taken", code="overloaded")
        self.speaking += 1
        try:
            return await self.speak(request, body)
        except (asyncio.CancelledError, ConnectionError):
            self.hung_up += 1
            return web.Response()
        finally:
            self.speaking -= 1

    async def stream(self, request, data, content_type, **headers):
        response = web.StreamResponse(headers={"Content-Type": content_type, **headers})
        await response.prepare(request)
        for at in range(0, len(data), 4801):  # odd, so that samples are split
            if self.mishap and at >= self.mishap_at:
                await self.mishap(request)
                break
            await response.write(data[at : at + 4801])
            await self.gate.wait()
        return response

    def whole(self, pcm):
        return web.Response(body=wav_header(self.rate, len(pcm)) + pcm, content_type="audio/wav")


def _listing(route, reply):
    async def handler(_):
        return web.json_response(reply() if callable(reply) else reply)

    return web.get(route, handler)


def _models(owner, *names):
    return _listing("/v1/models", {"data": [{"id": name, "owned_by": owner} for name in names]})


class OpenAi(_Double):
    def routes(self):
        return [_models("system", "gpt-4o", "tts-1", "gpt-4o-mini-tts")]

    async def speak(self, request, body):
        known = {"model", "input", "voice", "response_format", "speed", "instructions"}
        for name in body.keys() - known:
            return refusal(400, f"Unknown parameter: {name!r}.", param=name)
        if "tts" not in body["model"]:
            return refusal(404, f"The model {body['model']} does not exist", code="model_not_found")
        if body["voice"] not in ("alloy", "nova"):
            return refusal(400, "Invalid voice", param="voice")
        header = wav_header(self.rate) * (body["response_format"] == "wav")
        return await self.stream(request, header + self.speech(body["input"]), "audio/wav")


class FasterQwen(_Double):
    """It has no lists, and ignores what it does not know."""

    async def speak(self, request, body):
        data = wav_header(self.rate) + self.speech(body["input"])
        return await self.stream(request, data, "audio/wav")


class Kokoro(_Double):
    def routes(self):
        voices = [{"id": name, "name": name} for name in ("af_heart", "bm_george")]
        return [
            _models("kokoro", "tts-1", "kokoro"),
            _listing("/v1/audio/voices", {"voices": voices}),
        ]

    async def speak(self, request, body):
        if body["voice"] == "nobody":
            detail = {"error": "validation_error", "message": "Voice 'nobody' not found."}
            return web.json_response({"detail": detail}, status=400)
        return await self.stream(request, self.speech(body["input"]), "audio/pcm")


class SglangOmni(_Double):
    rate = 44100
    owner = "sglang-omni"
    takes_references = True

    def routes(self):
        voices = _listing("/v1/audio/voices", {"voices": ["belinda", "default"]})
        return [_models(self.owner, "bosonai/higgs"), voices]

    async def speak(self, request, body):
        if isinstance(body.get("speed"), str):
            return refusal(400, "speed must be a number", param="speed")
        if "ref_audio" in body and not self.takes_references:
            return refusal(400, "ref_audio is not supported by this model", param="ref_audio")
        pcm = self.speech(body["input"])
        if not body.get("stream"):
            return self.whole(pcm)
        if body["response_format"] != "pcm":
            return refusal(400, "stream=true requires response_format='pcm'")
        return await self.stream(request, pcm, "audio/pcm", **{"X-Sample-Rate": str(self.rate)})


class Maya3(_Double):
    kind = "maya3"

    def __init__(self, **options):
        super().__init__(**options)
        self.voices = {"plain": None, "Asha": None}

    def routes(self):
        return [
            _models("maya", "maya3"),
            _listing("/v1/voices", lambda: {"voices": [{"id": name} for name in self.voices]}),
            web.post("/v1/voices", self._register),
            web.delete("/v1/voices/{name}", self._remove),
        ]

    async def _register(self, request):
        body = await request.json()
        if body["voice_id"] in self.voices:
            return refusal(409, "it already exists", code="voice_exists")
        if body["mode"] != "spk" and not (body.get("ref_text") and body.get("lang")):
            return refusal(400, "mode icl_spk needs ref_text and lang", param="ref_text")
        self.voices[body["voice_id"]] = body
        return web.json_response({"id": body["voice_id"]}, status=201)

    async def _remove(self, request):
        del self.voices[request.match_info["name"]]
        return web.json_response({"deleted": True})

    async def speak(self, request, body):
        if body["voice"] not in self.voices:
            return refusal(400, f"unknown voice {body['voice']!r}", param="voice")
        if body.get("language", "en") not in ("en", "hi"):
            return refusal(400, "unsupported language", param="language")
        pcm = self.speech(body["input"])
        return await self.stream(request, pcm, "audio/pcm", **{"X-Sample-Rate": "24000"})


class GptSovits(_Double):
    kind = "gpt-sovits"
    rate = 32000
    route = "/tts"
    given_voices = (
        ("mei", {"ref_audio_path": "mei.wav", "prompt_lang": "zh", "prompt_text": "7"}),
    )
    modes = (0, 1, 2, 3)
    failing = False

    async def speak(self, request, body):
        mode, path = body["streaming_mode"], body["ref_audio_path"]
        if mode not in self.modes:
            return web.json_response({"detail": [{"type": "bool_parsing"}]}, status=422)
        if path == "missing.wav" and not mode:
            failure = {"message": "tts failed", "Exception": f"{path} not exists"}
            return web.json_response(failure, status=400)
        if path == "missing.wav":  # by now the status has been sent
            response = await self.stream(request, b"", "audio/wav")
            request.transport.close()
            return response
        if self.failing:
            silence = wav_header(16000, 0 if mode else 32000) + bytes(32000)
            return await self.stream(request, silence, "audio/wav")
        pcm = self.speech(body["text"])
        if not mode:
            return self.whole(pcm)
        return await self.stream(request, wav_header(self.rate, 0) + pcm, "audio/wav")


@asynccontextmanager
async def connected(server, **options):
    """The back end for a server that is on this event loop."""
    usual = {"kind": server.kind, "url": server.url, "voices": dict(server.given_voices)}
    options = usual | {"key": server.key, "model": None, "slots": None} | options
    backend = await asyncio.to_thread(connect, **options)
    try:
        yield backend
    finally:
        await asyncio.to_thread(backend.close)


@asynccontextmanager
async def engine_for(server, **options):
    """It forgets the requests of the start-up."""
    async with connected(server, **options) as backend, Engine(backend).running() as engine:
        server.bodies.clear()
        yield engine
