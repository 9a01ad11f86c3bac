import pytest

from media_server.transports.webrtc.leg import WebRtcLeg
from media_server.transports.websocket.leg import SocketLeg
from signaling.realtime import connections
from tests.support.realtime import check_standard, realtime_server


@pytest.fixture(autouse=True)
def sent(monkeypatch, caplog):
    """Every event that the server sends in any of these tests must be one of OpenAI's."""
    events = []

    def tap(send):
        def note(leg, event):
            if event["type"] != "call.ended":  # a socket's leg is told why it closes
                events.append(event)
            send(leg, event)

        return note

    for leg in (SocketLeg, WebRtcLeg):
        monkeypatch.setattr(leg, "send", tap(leg.send))
    # A sideband has no leg.
    dump = connections.dump_event
    monkeypatch.setattr(
        connections, "dump_event", lambda event: events.append(event) or dump(event)
    )
    yield events
    for event in events:
        check_standard(event)
    bugs = [record for record in caplog.get_records("call") if record.levelname == "ERROR"]
    assert [bug for bug in bugs if not bug.name.startswith("tts_engine")] == []


@pytest.fixture
async def server():
    async with realtime_server() as server:
        yield server


@pytest.fixture
async def client(server):
    async with server.connect() as client:
        yield client


@pytest.fixture(scope="session")
def speech(caller_speech):
    """The last few words."""
    return caller_speech[-24000:]
