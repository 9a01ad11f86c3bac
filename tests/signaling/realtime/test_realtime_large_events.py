"""Large events, which are taken in pieces."""

import json
import random
import tracemalloc
from collections import deque

import numpy as np
import pytest
from websockets.asyncio.client import connect
from websockets.frames import Frame, Opcode

from sayline_core.errors import ApiError
from signaling.realtime.large_messages import Collector, _Splitter
from signaling.realtime.parsing import LongAudio, parse_json
from tests.support.audio import pitch, tone
from tests.support.doubles import until
from tests.support.realtime import MANUAL, encoded


def in_pieces(data, size):
    return deque(data[start : start + size] for start in range(0, len(data), size))


def joined(value):
    if isinstance(value, dict):
        return {name: joined(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(joined, value))
    return "".join(value.slices) if isinstance(value, LongAudio) else value


@pytest.mark.parametrize("size", [1, 7, 4099, 2**16])
async def test_an_event_means_the_same_wherever_it_is_cut(size):
    audio = encoded(random.Random(0).randbytes(6000))
    content = [
        {"audio": audio, "type": "input_audio"},
        {"type": "input_text", "text": 'é😀 \\ "audio": "' + audio, "audio": "short"},
    ]
    event = {"type": "audio", "item": {"content": content}, "audio": audio}
    text = json.dumps(event, indent=1).replace("/", "\\/").replace("+", "\\u002B")
    parsed = await parse_json(in_pieces(text.encode(), size))
    assert isinstance(parsed["item"]["content"][0]["audio"], LongAudio)
    assert joined(parsed) == event


@pytest.mark.parametrize(
    ("start", "filler", "code"),
    [
        (b'{"text": "', b"a", "invalid_value"),
        (b'{"audio": "', b"\xff", "invalid_value"),
        (b'{"audio": "', b"A", "invalid_json"),
        (b"[", b"{},", "invalid_json"),
        (b"[", b'"",', "invalid_json"),
        (b"", b" ", "invalid_json"),
    ],
)
async def test_a_large_event_that_is_refused_is_never_copied_whole(start, filler, code):
    tracemalloc.start()
    try:
        pieces = in_pieces(start + filler * (6 * 2**20 // len(filler)), 2**16)
        tracemalloc.reset_peak()
        with pytest.raises(ApiError) as refused:
            await parse_json(pieces)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert refused.value.code == code
    assert peak < 7 * 2**20


@pytest.mark.parametrize("seed", range(5))
def test_frames_give_the_same_messages_however_they_arrive(seed):
    class Inner:
        data = b""

        def data_received(self, data):
            self.data += data

    chance, inner = random.Random(seed), Inner()
    large, part = chance.randbytes(200_001), chance.randbytes(70_003)
    small, ping = Frame(Opcode.TEXT, b"{}"), Frame(Opcode.PING, b"?")
    frames = [
        *(small, Frame(Opcode.BINARY, large), Frame(Opcode.TEXT, b"", fin=False)),
        *(Frame(Opcode.CONT, part, fin=False), ping, Frame(Opcode.CONT, b"abc", fin=False)),
        Frame(Opcode.CONT, b""),
    ]
    data = b"".join(frame.serialize(mask=True) for frame in frames)
    splitter = _Splitter(inner)
    while data:
        buffer = splitter.get_buffer(-1)
        count = min(len(buffer), len(data), chance.choice([1, 3, 999, 10**6]))
        buffer[:count], data = data[:count], data[count:]
        splitter.buffer_updated(count)

    collector, messages, output = Collector(), [], inner.data
    while output:
        if output[1] == 127:
            end = 10 + int.from_bytes(output[2:10])
            assert end <= 11 + 2**16
            if pieces := collector.add(output[10:end]):
                messages.append(b"".join(pieces))
        else:
            end = 6 + (output[1] & 0x7F)
            messages.append(Opcode(output[0] & 0xF))
        output = output[end:]
    assert messages == [Opcode.TEXT, large, Opcode.PING, part + b"abc"]


async def test_long_audio_is_heard_whole_from_a_caller_and_in_fragments_from_a_sideband(server):
    audio = encoded(tone(5).tobytes())
    async with server.connect(session={"audio": MANUAL}) as client:
        await client.send("input_audio_buffer.append", audio=audio)
        await client.send("input_audio_buffer.commit")
        await until(lambda: server.ear.heard)
        content = [{"type": "input_audio", "audio": audio}]
        item = {"type": "message", "role": "user", "content": content}
        text = json.dumps({"type": "conversation.item.create", "item": item})
        url = f"{server.url.replace('http', 'ws')}/v1/realtime?call_id={client.session['id']}"
        async with connect(url, proxy=None) as sideband:
            await sideband.send(in_pieces(text, 4001))
            await until(lambda: len(server.ear.heard) == 2)
    appended, created = server.ear.heard
    assert np.array_equal(appended, created)
    assert (len(created) / 16000, pitch(created, 16000)) == pytest.approx((5, 440), rel=0.01)
