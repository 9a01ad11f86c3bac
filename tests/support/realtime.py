"""For the tests of the Realtime API: a server, a bare client, and the SDK's types as a judge."""

import asyncio
import base64
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache

import aiohttp
from openai.types.realtime import RealtimeServerEvent, RealtimeSessionCreateResponse
from pydantic import BaseModel, TypeAdapter

from media_server.agent.reply import FALLBACK
from media_server.playout.phrase_cache import WAIT_TEXT
from sayline.app.agent_models import AgentModels
from sayline_core.audio.resampling import resample
from tests.support.agent import ScriptedEar, ScriptedResponder
from tests.support.doubles import ToneBackend, until
from tests.support.servers import tone_server

# Twenty seconds of tones.
COUNT = " ".join(f"Number {n:02}." for n in range(1, 37))
WEATHER = {
    "type": "function",
    "name": "weather",
    "description": "The weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
}
MANUAL = {"input": {"turn_detection": None, "transcription": {"model": "whisper-1"}}}


@cache
def _server_events():
    return TypeAdapter(RealtimeServerEvent)


def check_standard(event):
    """No type is converted, and no field may be unknown to the SDK."""
    if "session" in event:  # the SDK's type for these events leaves out the id that OpenAI sends
        session = json.dumps(event["session"])
        _check_known(RealtimeSessionCreateResponse.model_validate_json(session, strict=True))
        bare = {k: v for k, v in event["session"].items() if k not in ("id", "object")}
        event = event | {"session": bare}
    _check_known(_server_events().validate_json(json.dumps(event, allow_nan=False), strict=True))


def _check_known(value):
    if isinstance(value, BaseModel):
        assert not value.model_extra, f"{type(value).__name__} has no {value.model_extra}"
        value = [field for _, field in value]
    for each in value if isinstance(value, list) else ():
        _check_known(each)


@dataclass
class Server:
    http: aiohttp.ClientSession
    ear: ScriptedEar
    mind: ScriptedResponder
    backend: ToneBackend
    phrases: list[str]

    @property
    def url(self):
        return str(self.http._base_url).rstrip("/")

    def asked(self, index=-1):
        """What the chat model was given, without its instructions."""
        return [(m.role, m.text) for m in self.mind.prompts[index].messages if m.role != "system"]

    def spoken(self):
        """What the engine was asked to say, besides the phrases that every server prepares."""
        texts = [job.piece.text for job in self.backend.started]
        return [text for text in texts if not any(text in phrase for phrase in self.phrases)]

    @asynccontextmanager
    async def connect(self, path="/v1/realtime", session=None, **options):
        async with self.http.ws_connect(path, **options) as socket:
            client = SocketClient(socket)
            reader = asyncio.create_task(client.read())
            try:
                client.session = (await client.next("session.created"))["session"]
                if session:
                    await client.update(**session)
                yield client
            finally:
                reader.cancel()


@asynccontextmanager
async def realtime_server(script=("Hi ", "you."), judge=None, **settings):
    ear, mind, backend = ScriptedEar(), ScriptedResponder(script), ToneBackend()
    async with tone_server(backend, AgentModels(ear, mind, judge), **settings) as http:
        phrases = [settings.get("greeting", ""), WAIT_TEXT, FALLBACK]
        yield Server(http, ear, mind, backend, phrases)


class Client:
    def __init__(self, events):
        self.events = events
        self._taken = set()

    def of(self, type):
        return [event for event in self.events if event["type"] == type]

    def types(self, since=None):
        """With each run of one type given once."""
        events = list(self.events)
        types = [event["type"] for event in events[events.index(since) if since else 0 :]]
        return [now for before, now in zip([None, *types], types, strict=False) if now != before]

    async def next(self, type):
        """The first of this type that has not been asked for yet."""
        try:
            found = await until(lambda: [e for e in self.of(type) if id(e) not in self._taken])
        except TimeoutError:
            raise AssertionError(f"no {type} in {self.types()}: {self.of('error')}") from None
        self._taken.add(id(found[0]))
        return found[0]

    async def update(self, **session):
        await self.send("session.update", session={"type": "realtime", **session})
        self.session = (await self.next("session.updated"))["session"]

    async def write(self, text, role="user", **fields):
        await self.send("conversation.item.create", item=message(text, role), **fields)

    async def respond(self, **response):
        await self.send("response.create", response=response)
        return (await self.next("response.done"))["response"]

    async def retrieve(self, item_id):
        await self.send("conversation.item.retrieve", item_id=item_id)
        return (await self.next("conversation.item.retrieved"))["item"]

    async def refusal(self, type, **fields):
        await self.send(type, event_id="mine", **fields)
        error = (await self.next("error"))["error"]
        assert error["event_id"] == "mine"
        return error


class SocketClient(Client):
    def __init__(self, socket):
        super().__init__([])
        self.socket = socket

    async def read(self):
        async for frame in self.socket:
            self.events.append(frame.json())

    async def send(self, type, **fields):
        await self.socket.send_json({"type": type, **fields})

    async def append(self, data, size=4800):
        for start in range(0, len(data), size):
            await self.send("input_audio_buffer.append", audio=encoded(data[start : start + size]))

    async def talk(self, speech, quiet_s=0.7):
        """`speech` is at 16 kHz."""
        await self.append(at_24k(speech) + bytes(round(quiet_s * 48000)))

    def audio(self, response_id=None):
        deltas = self.of("response.output_audio.delta")
        wanted = [each["delta"] for each in deltas if response_id in (None, each["response_id"])]
        return b"".join(map(base64.b64decode, wanted))

    async def hear(self, seconds):
        await until(lambda: len(self.audio()) >= seconds * 48000)


def message(text, role="user", **fields):
    content = {"type": "output_text" if role == "assistant" else "input_text", "text": text}
    return {"type": "message", "role": role, "content": [content], **fields}


def encoded(data):
    return base64.b64encode(data).decode()


def at_24k(speech):
    return resample(speech, 16000, 24000).tobytes()
