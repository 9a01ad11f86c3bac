"""SIPp and baresip, each in a real call with the server and Piper."""

import json
import shutil
import sys
import wave
from pathlib import Path

import numpy as np
import pytest

from sayline_core.audio.resampling import resample
from tests.support.audio import words
from tests.support.servers import run
from tests.support.sip_peers import SENTENCE, SPEECH, write_wav

ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "-"]


@pytest.fixture(scope="module")
def seen(tmp_path_factory, steady_voices, caller_speech):
    if not all(map(shutil.which, ["sipp", "baresip", "unshare", "ip"])):
        pytest.skip("needs sipp, baresip, unshare and ip")
    if run("true", command=ISOLATED).returncode:
        pytest.skip("needs leave to make a network namespace")
    folder = tmp_path_factory.mktemp("sip")
    # baresip hangs up at the end of its recording.
    recording = resample(caller_speech, 16000, 8000).tobytes() + bytes(16000 * 60)
    write_wav(folder / "caller.wav", recording)
    script = [sys.executable, "-m", "tests.support.sip_peers", folder, steady_voices]
    result = run(*script, command=ISOLATED, cwd=Path(__file__).parents[2])
    logs = "".join(path.read_text(errors="replace") for path in folder.glob("*log"))
    assert result.returncode == 0, result.stderr + logs
    assert "Traceback" not in logs, logs
    return json.loads(result.stdout) | {"folder": folder}


def of(kind, call):
    return [event for event in call["events"] if event["type"] == kind]


def test_sipp_completes_a_call_each_way(seen):
    inbound, outbound = seen["sipp_calls"], seen["sipp_is_called"]
    assert (inbound["status"], outbound["status"]) == (0, 0)
    assert of("call.started", inbound)[0]["caller_id"] == "sipp"
    assert of("call.ended", inbound)[0]["reason"] == "disconnected"
    assert (outbound["call"]["state"], outbound["call"]["transport"]) == ("active", "sip")


def test_baresip_hears_the_voice_presses_a_key_and_interrupts(seen, whisper):
    call = seen["baresip_calls"]
    assert of("call.started", call)[0]["caller_id"] == "5550100"
    assert [event["digit"] for event in of("caller.dtmf", call)] == ["7"]
    log = (seen["folder"] / "server.log").read_text()
    assert log.index("is on hold") < log.index("is off hold")
    sentence, speech = of("speech.ended", call)
    assert (sentence["reason"], speech["reason"]) == ("completed", "barge_in")
    assert len(speech["heard_text"]) < len(SPEECH) / 2
    assert of("call.ended", call)[0]["reason"] == "disconnected"
    with wave.open(str(min(seen["folder"].glob("dump-*-dec.wav")))) as file:
        heard = np.frombuffer(file.readframes(file.getnframes()), np.int16)
    assert whisper(heard, 8000)[: len(words(SENTENCE))] == words(SENTENCE)
