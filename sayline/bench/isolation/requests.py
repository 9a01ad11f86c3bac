"""The heavy requests. They are made and sent in a process that does not time the call."""

import asyncio
import base64
import gzip
import io
import json
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection

import aiohttp
import numpy as np
from yarl import URL

from media_server.call.leg import CALLER_RATE
from sayline.bench.isolation.files import encode, many_channels, sparse_speech
from sayline_core.audio.pcm import Pcm

_TRANSCRIPTIONS = "/v1/audio/transcriptions"
_SPEECH = "/v1/audio/speech"
_VOICES = "/v1/voices"
_MIB = 2**20
_STALLED = 8
_AT_ONCE = 30
_TIMEOUT_S = 60

# It gives an outcome for each request: a status, or the type of a Realtime event.
Send = Callable[[aiohttp.ClientSession], Awaitable[list[str]]]


@dataclass(frozen=True)
class Case:
    name: str
    expected: str
    send: Send


def send_all(url: str, key: str, speech: Pcm, minutes: int, parent: Connection) -> None:
    """For each case, gives its name, waits for a go-ahead, and gives its outcomes. Then None."""

    async def run(case: Case) -> list[str]:
        headers = {"Authorization": f"Bearer {key}"}
        async with aiohttp.ClientSession(url, headers=headers) as http:
            try:
                return await case.send(http)
            except (aiohttp.ClientError, OSError) as error:
                return [type(error).__name__]

    for case in heavy_cases(URL(url), speech, minutes):
        parent.send((case.name, case.expected))
        parent.recv()
        parent.send(Counter(asyncio.run(run(case))))
    parent.send(None)


def heavy_cases(url: URL, speech: Pcm, minutes: int) -> Iterator[Case]:
    yield Case("Nothing", "none", _nothing)

    bomb = gzip.compress(bytes(64 * _MIB)) * 16
    zipped = {"Content-Encoding": "gzip"}
    no_key = zipped | {"Authorization": "Bearer wrong"}
    yield Case("1 GiB in 1 MB of gzip, with a wrong key", "401", _post(_SPEECH, bomb, no_key))
    yield Case("The same with the key", "413", _post(_SPEECH, bomb, zipped))
    yield Case("The same as a new voice", "400", _post(_VOICES, bomb, zipped))
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    yield Case("A form of 1 MiB of blank lines", "400", _post(_VOICES, b"\n" * _MIB, form))

    crumbs = b"Transfer-Encoding: chunked\r\n\r\n" + b"1\r\n \r\n" * 250_000 + b"0\r\n\r\n"
    yield Case("A body in 250,000 chunks", "400", partial(_raw, url, _SPEECH, crumbs))
    yield Case("The same, which no route reads", "404", partial(_raw, url, "/nowhere", crumbs))

    for name, value in (
        ("an array of 590,000 numbers", "[" + "0," * 590_000 + "0]"),
        ("590,000 nested arrays", "[" * 590_000 + "]" * 590_000),
        ("numbers of 4,000 digits", "[" + ",".join(["9" * 4000] * 290) + "]"),
    ):
        body = f'{{"input": "Hello.", "stop_token_ids": {value}}}'.encode()
        yield Case(f"Speech, with {name}", "400", _post(_SPEECH, body))

    audio = base64.b64encode(bytes(15_000_000)).decode()
    event = json.dumps({"type": "input_audio_buffer.append", "audio": audio})
    yield Case("A Realtime event of 20 MB", "input_audio_buffer.cleared", partial(_realtime, event))

    short = encode([speech], CALLER_RATE, "wav", "pcm_s16le")
    yield Case("A short file, the first", "200", partial(_transcribe, short))
    yield Case("A short file, the second", "200", partial(_transcribe, short))
    yield Case(
        f"The same beside {_STALLED} stalled uploads", "200", partial(_beside_stalled, url, short)
    )
    yield Case("Opus with 64 channels", "200", partial(_transcribe, many_channels(2 * minutes)))
    long = sparse_speech(speech, CALLER_RATE, minutes)
    yield Case(f"{minutes} minutes of audio", "200", partial(_transcribe, long))

    # Piper cannot clone, and says so once the recording has been decoded.
    stereo = np.resize(speech, 2 * 30 * 96_000).reshape(-1, 2)
    wav = base64.b64encode(encode([stereo], 96_000, "wav", "pcm_s16le", "stereo")).decode()
    voice = json.dumps({"name": "ada", "mode": "spk", "ref_audio": wav}).encode()
    yield Case("A new voice, as 15 MB of base64", "400", _post(_VOICES, voice))

    yield Case(
        f"{_AT_ONCE} short files at once", "200", partial(_transcribe, short, count=_AT_ONCE)
    )


async def _nothing(_: aiohttp.ClientSession) -> list[str]:
    await asyncio.sleep(2)
    return ["none"]


def _post(path: str, body: bytes, headers: dict[str, str] | None = None) -> Send:
    async def send(http: aiohttp.ClientSession) -> list[str]:
        async with http.post(path, data=io.BytesIO(body), headers=headers) as response:
            await response.read()
            return [str(response.status)]

    return send


async def _transcribe(file: bytes, http: aiohttp.ClientSession, count: int = 1) -> list[str]:
    async def send() -> str:
        form = aiohttp.FormData({"file": io.BytesIO(file), "language": "en"})
        async with http.post(_TRANSCRIPTIONS, data=form) as response:
            await response.read()
            return str(response.status)

    return await asyncio.gather(*(send() for _ in range(count)))


@asynccontextmanager
async def _begun(
    url: URL, path: str, rest: bytes, http: aiohttp.ClientSession
) -> AsyncIterator[asyncio.StreamReader]:
    """For what no HTTP client would send. `rest` is the last of the headers, and the body."""
    key = http.headers["Authorization"]
    start = f"POST {path} HTTP/1.1\r\nHost: {url.authority}\r\nAuthorization: {key}\r\n"
    reader, writer = await asyncio.open_connection(url.host, url.port)
    with closing(writer):
        writer.write(start.encode() + rest)
        await writer.drain()
        yield reader


async def _raw(url: URL, path: str, rest: bytes, http: aiohttp.ClientSession) -> list[str]:
    async with asyncio.timeout(_TIMEOUT_S), _begun(url, path, rest, http) as reader:
        return (await reader.readline()).decode().split()[1:2]


async def _beside_stalled(url: URL, file: bytes, http: aiohttp.ClientSession) -> list[str]:
    start = (
        b"Content-Length: 1000000\r\nContent-Type: multipart/form-data; boundary=b\r\n\r\n"
        b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\nRIFF'
    )
    async with AsyncExitStack() as stack:
        for _ in range(_STALLED):
            await stack.enter_async_context(_begun(url, _TRANSCRIPTIONS, start, http))
        return await _transcribe(file, http)


async def _realtime(event: str, http: aiohttp.ClientSession) -> list[str]:
    """The reply to a second event shows that the first has been dealt with."""
    async with http.ws_connect("/v1/realtime") as socket:
        manual = {"type": "realtime", "audio": {"input": {"turn_detection": None}}}
        await socket.send_json({"type": "session.update", "session": manual})
        await socket.send_str(event)
        await socket.send_json({"type": "input_audio_buffer.clear"})
        with suppress(TypeError):  # the socket was closed
            while True:
                kind = (await socket.receive_json(timeout=_TIMEOUT_S))["type"]
                if kind in ("error", "input_audio_buffer.cleared"):
                    return [kind]
    return ["closed"]
