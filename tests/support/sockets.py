"""The far ends of calls that come over a WebSocket."""

import asyncio
import json
import time
from contextlib import asynccontextmanager

import numpy as np

from media_server.audio.g711 import MULAW
from media_server.transports.websocket.carriers import Plivo, Telnyx, Twilio, read_opening
from media_server.transports.websocket.plain import Plain
from sayline.bench.simulators.carrier_scripts import SCRIPTS, Clear
from sayline.bench.simulators.exchange import Exchange
from sayline.bench.simulators.phone_caller import carry, send_frame

CARRIERS = {"twilio": Twilio, "telnyx": Telnyx, "plivo": Plivo}


class PlainScript:
    def __init__(self, encoding="pcm", rate=24000):
        self.encoding, self.rate, self.events = encoding, rate, []

    def read(self, frame):
        match frame if isinstance(frame, bytes) else json.loads(frame):
            case bytes():
                return frame
            case {"type": "audio.mark", "id": int(number)}:
                return str(number)
            case {"type": "audio.clear"}:
                return Clear()
            case event:
                self.events.append(event)
        return None

    def media(self, data):
        return data

    def played(self, mark):
        return json.dumps({"type": "audio.played", "id": int(mark)})

    def cleared(self, marks):
        return []

    def closing(self):
        return []


def both_sides(via):
    """The server's dialect, and the far end's script, of a stream that has started."""
    if via == "websocket":
        return Plain("pcm", 24000), PlainScript()
    script = SCRIPTS[via]()
    return CARRIERS[via](read_opening(script.opening({})[-1])), script


def played_by(exchange, script):
    data = b"".join(packet.data for packet in exchange.played)
    return MULAW.decode(data) if script.encoding == "mulaw" else np.frombuffer(data, np.int16)


class FarEnd:
    """As the legs' contract wants one."""

    def __init__(self, script, socket):
        self.script, self.socket, self.rate = script, socket, script.rate
        self.exchange = Exchange(script, time.monotonic())
        self.carrying = asyncio.create_task(carry(self.exchange, socket, lambda: None))

    @property
    def audio(self):
        return played_by(self.exchange, self.script)

    @property
    def events(self):
        return self.script.events

    async def talk(self, pcm):
        self.exchange.talk(pcm)

    def send(self, type, **fields):
        self.exchange.send(json.dumps({"type": type, **fields}), time.monotonic())

    async def press(self, digit):
        self.exchange.send(self.script.digit(digit), time.monotonic())

    async def close(self):
        for frame in [] if self.socket.closed else self.script.closing():
            await send_frame(self.socket, frame)
        await self.socket.close()
        await self.carrying


@asynccontextmanager
async def far_end_on(socket, script):
    far_end = FarEnd(script, socket)
    try:
        yield far_end
    finally:
        await far_end.close()


async def farewell(socket):
    """Read a socket to its end. Gives the code that it was closed with, and the reason."""
    async with asyncio.timeout(20):
        while not socket.closed:
            message = await socket.receive()
    return socket.close_code, message.extra or ""
