"""Has SIPp and baresip call a real server, and writes down what happened.

Both bind some ports on every address, so this runs in a network namespace with only loopback:
`python -m tests.support.sip_peers FOLDER VOICES`. FOLDER has the caller's words, in caller.wav.
"""

import asyncio
import json
import logging
import sys
import wave
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import PIPE, STDOUT

from tests.support.doubles import until
from tests.support.servers import get, tone_server
from tts_engine.models.piper.backend import PiperBackend
from tts_engine.models.piper.catalog import find_voices

SENTENCE = "The weather is fine today."
SPEECH = "There is a great deal more to tell you about the weather this week. " * 6
BARESIP = """
sip_listen 127.0.0.1:5070
net_interface 127.0.0.1
module_path /usr/lib/baresip/modules
module stdio.so
module g711.so
module aufile.so
module aubridge.so
module sndfile.so
module_app account.so
module_app menu.so
audio_source aufile,quiet.wav
audio_player aubridge,nowhere
audio_alert aubridge,nothing
snd_path .
"""


def write_wav(path, data):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(data)


@asynccontextmanager
async def running(folder, *command):
    with (folder / "log").open("a") as log:
        process = await asyncio.create_subprocess_exec(
            *command, cwd=folder, stdin=PIPE, stdout=log, stderr=STDOUT
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def sipp(folder, scenario, port, *more):
    where = ["-i", "127.0.0.1", "-p", str(port)]
    return running(folder, "sipp", "-sn", scenario, "-m", "1", "-nostdin", *where, *more)


@asynccontextmanager
async def the_call(http):
    async def listed():
        return (await get(http, "/v1/calls"))["data"]

    path = f"/v1/calls/{(await until(listed))[0]['id']}"
    async with http.ws_connect(f"{path}/events") as socket:
        socket.events = []

        async def wait_for(kind):
            while (event := await socket.receive_json(timeout=60))["type"] != kind:
                socket.events.append(event)
            socket.events.append(event)

        socket.wait_for = wait_for
        await wait_for("call.started")
        yield socket


async def sipp_calls(folder, http):
    caller = sipp(folder, "uac", 5081, "-d", "2000", "127.0.0.1:5060")
    async with caller as peer, the_call(http) as call:
        await call.wait_for("call.ended")
        return {"status": await peer.wait(), "events": call.events}


async def call_sipp(http):
    async with http.post("/v1/calls", json={"to": "sip:5550123@127.0.0.1:5080"}) as reply:
        call = await reply.json()
    await http.delete(reply.headers["Location"])
    return call


async def baresip_calls(folder, http):
    (folder / "config").write_text(BARESIP)
    (folder / "accounts").write_text("<sip:5550100@127.0.0.1>;regint=0;audio_codecs=PCMA\n")
    write_wav(folder / "quiet.wav", bytes(16000 * 120))
    baresip = ["baresip", "-s", "-f", ".", "-e", "/dial sip:desk@127.0.0.1:5060"]
    async with running(folder, *baresip) as peer, the_call(http) as call:

        def command(line):
            peer.stdin.write(f"{line}\n".encode())

        def has_acknowledged(times):
            return until(lambda: (folder / "log").read_bytes().count(b"ACK sip:") >= times)

        await call.send_json({"type": "say", "text": SENTENCE})
        await call.wait_for("speech.ended")
        command("/sndcode 7")
        await call.wait_for("caller.dtmf")
        command("/hold")
        await has_acknowledged(2)
        command("/resume")
        await has_acknowledged(3)
        await call.send_json({"type": "say", "text": SPEECH})
        await call.wait_for("speech.started")
        command("/ausrc aufile,caller.wav")
        await call.wait_for("speech.ended")
        command("/hangup")
        await call.wait_for("call.ended")
        command("/quit")
        await peer.wait()
        return {"events": call.events}


async def main(folder, voices):
    piper = PiperBackend(find_voices(voices)[:1], slots=2)
    async with sipp(folder, "uas", 5080) as callee, tone_server(piper, sip_port=5060) as http:
        dialled = await call_sipp(http)
        seen = {"sipp_calls": await sipp_calls(folder, http)}
        seen["baresip_calls"] = await baresip_calls(folder, http)
        seen["sipp_is_called"] = {"status": await callee.wait(), "call": dialled}
    print(json.dumps(seen))


if __name__ == "__main__":
    logging.basicConfig(filename=Path(sys.argv[1]) / "server.log", level=logging.INFO)
    asyncio.run(asyncio.wait_for(main(Path(sys.argv[1]), sys.argv[2]), 200))
