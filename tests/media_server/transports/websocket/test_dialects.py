"""The frames themselves, and the parsers under seeded damage."""

import json
import random
from base64 import b64encode
from contextlib import suppress

import numpy as np
import pytest

from media_server.transports.websocket.carriers import Telnyx, read_opening
from media_server.transports.websocket.dialect import (
    Audio,
    BadFrame,
    Digit,
    Ignored,
    Mark,
    Message,
    Stop,
)
from sayline.bench.simulators.carrier_scripts import STREAM_ID, TelnyxScript, TwilioScript
from tests.support.sockets import CARRIERS, both_sides

SILENCE = b64encode(b"\xff" * 160).decode()
SENT = {
    "twilio": [
        {"event": "media", "streamSid": STREAM_ID, "media": {"payload": SILENCE}},
        {"event": "mark", "streamSid": STREAM_ID, "mark": {"name": "7"}},
        {"event": "clear", "streamSid": STREAM_ID},
    ],
    "telnyx": [
        {"event": "media", "media": {"payload": SILENCE}},
        {"event": "mark", "mark": {"name": "7"}},
        {"event": "clear"},
    ],
    "plivo": [
        {
            "event": "playAudio",
            "streamId": STREAM_ID,
            "media": {"contentType": "audio/x-mulaw", "sampleRate": 8000, "payload": SILENCE},
        },
        {"event": "checkpoint", "streamId": STREAM_ID, "name": "7"},
        {"event": "clearAudio", "streamId": STREAM_ID},
    ],
}
ODDITIES = [None, True, -1, 10**40, 1e308, "", "٣", "²", "\ud800", "\n", "9" * 5000, [], {}, [[]]]


@pytest.mark.parametrize("via", CARRIERS)
def test_sends_what_each_carrier_documents(via):
    dialect, _ = both_sides(via)
    frames = [dialect.audio(np.zeros(160, np.int16)), dialect.mark(7), dialect.clear()]
    assert [json.loads(frame) for frame in frames] == SENT[via]


@pytest.mark.parametrize(
    ("frame", "meaning"),
    [
        ({"event": "media", "media": {"payload": "AAE="}}, Audio(b"\0\1")),
        ({"event": "media", "media": {"payload": "AAE=", "track": "outbound"}}, None),
        ({"event": "mark", "mark": {"name": "12"}}, Mark(12)),
        ({"event": "mark", "mark": {"name": "someone else's"}}, None),
        ({"event": "dtmf", "dtmf": {"digit": "a"}}, Digit("A")),
        ({"event": "dtmf", "dtmf": {"digit": "12"}}, Ignored("the key '12'")),
        ({"event": "stop"}, Stop()),
        ({"event": "new\nthing"}, Ignored(r"the event 'new\nthing'")),
    ],
)
def test_reads_a_carriers_frames(frame, meaning):
    assert both_sides("twilio")[0].read(json.dumps(frame)) == meaning


@pytest.mark.parametrize(
    ("chunks", "heard"),
    [("1324", "1234"), ("12245", "12"), ("13456", "13456"), ("134526", "13456")],
)
def test_telnyx_chunks_are_put_in_order_and_a_lost_one_is_given_up(chunks, heard):
    dialect, _ = both_sides("telnyx")
    media = ({"chunk": chunk, "payload": b64encode(chunk.encode()).decode()} for chunk in chunks)
    frames = (json.dumps({"event": "media", "media": each}) for each in media)
    assert b"".join(dialect.read(frame).data for frame in frames) == heard.encode()


def test_a_law_is_heard_when_the_start_says_so():
    dialect = Telnyx(read_opening(TelnyxScript().opening({})[-1].replace("PCMU", "PCMA")))
    assert np.abs(dialect.codec.decode(b"\xd5" * 160)).max() < 16


@pytest.mark.parametrize(
    ("old", "new"), [("x-mulaw", "x-l16"), ("8000", "16000"), (": 1}", ": 2}")]
)
def test_other_audio_is_refused_at_the_start(old, new):
    with pytest.raises(BadFrame, match="audio that is not mono"):
        read_opening(TwilioScript().opening({})[-1].replace(old, new))


@pytest.mark.parametrize("text", ['{"type": "say", "id": "a"}', '{"type": "audio.pl', "[]"])
def test_the_plain_dialect_leaves_other_text_to_the_call(text):
    assert both_sides("websocket")[0].read(text) == Message(text)


def damage(value, chance):
    if isinstance(value, dict) and value and chance.random() < 0.85:
        name = chance.choice([*value])
        if chance.random() < 0.2:
            return {key: item for key, item in value.items() if key != name}
        return value | {name: damage(value[name], chance)}
    return chance.choice(ODDITIES)


def damaged(frame, chance):
    at = chance.randrange(len(frame))
    match chance.randrange(4):
        case 0:
            return frame[:at]
        case 1:
            return frame[:at].encode() + chance.randbytes(2) + frame[at + 2 :].encode()
    return json.dumps(damage(json.loads(frame), chance))


@pytest.mark.parametrize("via", [*CARRIERS, "websocket"])
def test_damaged_frames_are_read_or_refused_in_one_short_line(via):
    chance, (dialect, script) = random.Random(via), both_sides(via)
    frames = [script.played("3"), '{"event": "error", "payload": {}}', '{"type": "hangup"}']
    if via in CARRIERS:
        frames += [*script.opening({"a": "b"}), script.media(bytes(20)), script.digit("1")]
    throttled_log = []
    for _ in range(3000):
        frame = damaged(chance.choice(frames), chance)
        with suppress(BadFrame):
            if via in CARRIERS and (start := read_opening(frame)):
                CARRIERS[via](start).clear().encode()
        try:
            meaning = dialect.read(frame)
        except BadFrame as problem:
            meaning = Ignored(str(problem))
        if isinstance(meaning, Audio):
            dialect.codec.decode(meaning.data)
        elif isinstance(meaning, Ignored):
            throttled_log.append(meaning.what)
    assert 50 < len(throttled_log) < 3000
    assert all(len(line) < 300 and line.isprintable() for line in throttled_log)
