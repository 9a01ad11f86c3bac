import asyncio
import json
from itertools import pairwise

import numpy as np
import pytest
from aiortc import RTCSessionDescription

from media_server.rtp.track import PacedTrack
from media_server.transports.webrtc.peer import Peer
from media_server.transports.webrtc.ports import Network, Ports
from sayline.bench.barge_in import scores
from sayline.bench.barge_in.loudspeaker import Loudspeaker
from sayline.bench.barge_in.material import Clip, audible, deal, load_clips
from sayline.bench.barge_in.parts import Bench
from sayline.bench.barge_in.timeline import Timeline
from sayline.bench.barge_in.trials import Trial, Trials
from sayline.bench.simulators.phone_caller import CLEARED
from sayline.bench.simulators.webrtc_caller import Caller, Loss, Received, dial
from sayline.cli.main import main
from sayline.settings.options import UsageError
from stt_engine.word_errors import words_reached
from tests.support.audio_files import write_audio
from tests.support.doubles import CHAR_S, until
from tests.support.servers import tone_server

TEXT = "Your order left the warehouse this morning, and it should be here by the weekend."
EVENTS = {
    "pause": {"type": "speech.paused"},
    "resume": {"type": "speech.resumed"},
    "barge": {"type": "speech.ended", "reason": "barge_in", "heard_text": "Your order left the"},
    "cancel": {"type": "speech.ended", "reason": "cancelled"},
    "clear": {"type": CLEARED},
    "turn": {"type": "caller.started"},
    "done": {"type": "caller.stopped"},
}


def timeline(script):
    """Of words and times, as in "sound 0.1 pause 0.12"."""
    steps = list(zip(script.split()[::2], map(float, script.split()[1::2]), strict=True))
    events = [(at, EVENTS[name]) for name, at in steps if name != "sound"]
    return Timeline([at for name, at in steps if name == "sound"], events)


def clip(name):
    """Its class is its name, less a digit. It sounds from 0.5 s to 1 s, and lasts 1.5 s."""
    return Clip(name, np.repeat(np.int16([100, -9000, 100]), 8000), name[:-1], 0.5)


def trial(clip, script):
    return Trial(clip, TEXT, timeline(script), np.zeros(0, np.int16))


@pytest.mark.parametrize(
    ("script", "stop_s"),
    [
        ("pause 0.09 sound 0.11 barge 0.25", 0.11),
        ("sound -0.2 pause 0.09 barge 0.25", 0.09),  # it fell in a gap between two words
        ("pause 0.09 resume 0.5 sound 0.7 pause 0.69 barge 0.9", 0.7),
        ("pause 0.09 resume 0.5 sound 0.6 barge 0.9", 0.9),
        ("sound -0.2 barge 0.25", 0.25),
        ("pause 0.09 barge 0.25 sound 0.8", 0.8),  # the server spoke on, whatever it said
        ("sound -0.3 pause -0.3 barge -0.1", -0.3),
        ("pause 0.09 resume 0.5 sound 0.6 cancel 2", None),
        ("pause 0.09 cancel 6", None),
    ],
)
def test_a_stop_counts_from_the_last_sound_but_no_sooner_than_the_servers_word(script, stop_s):
    assert timeline(script).stop_s == stop_s


@pytest.mark.parametrize(
    ("script", "settled"),
    [
        ("sound 0", True),
        ("sound 0 pause 0.1 sound 0.11", False),
        ("pause 0.1 sound 0.11 resume 0.5", False),
        ("pause 0.1 resume 0.5 sound 0.6", True),
        ("pause 0.1 turn 0.2 barge 0.2", False),
        ("pause 0.1 turn 0.2 barge 0.2 done 1", True),
    ],
)
def test_a_trial_lasts_until_the_voice_is_back_or_the_turn_is_over(script, settled):
    assert timeline(script).settled is settled


def test_each_class_of_clip_is_scored_by_what_it_did_to_the_voice():
    scripts = {
        "speech1": "pause 0.1 barge 0.3",
        "speech2": "pause -0.4 resume -0.1 sound 0.4 pause 0.4 barge 0.6",
        "speech3": "pause -0.2 barge 0.1",
        "speech4": "sound 1 cancel 2",
        "noise1": "pause 0.1 barge 0.3",
        "noise2": "pause 0.1 resume 0.2 sound 0.3 pause 0.4 resume 0.9 sound 1.2 sound 1.3",
        "noise3": "sound 1 cancel 2",
        "backchannel1": "pause 0.1 resume 0.9 cancel 6",
    }
    figures = scores.score_clips([trial(clip(name), script) for name, script in scripts.items()])
    assert figures["classes"] == {
        "speech": {"clips": 4, "ended": 3, "resumed_ms": {}},
        "noise": {"clips": 3, "ended": 1, "resumed_ms": {"noise2": 700}},
        "backchannel": {"clips": 1, "ended": 0, "resumed_ms": {"backchannel1": None}},
    }
    assert figures["stop_ms"]["p50"] == 100
    assert (figures["stopped_within_300_ms"], figures["stopped_before_onset"]) == (1, 1)
    assert figures["paused_before_onset"] == 2
    backchannel, noise, *_ = scores.tell_clips(figures)
    assert backchannel.endswith("after 1 it did not come back")
    assert "at most 700 ms" in noise


def test_a_carriers_clear_counts_if_the_voice_stopped_for_good():
    scripts = ["clear -0.5 resume 0 clear 0.15 barge 0.3", "clear 0.9 cancel 0.9", "barge 0.2"]
    figures = scores.score_clips([trial(clip("speech1"), script) for script in scripts])
    assert figures["clear_ms"]["p50"] == figures["clear_ms"]["p99"] == 150


def test_the_cost_of_loss_is_taken_clip_by_clip():
    clips = [clip(name) for name in ("speech1", "speech2", "speech3", "noise1")]
    clean = map(trial, clips, ["barge 0.1", "barge 0.5", "barge 0.1", "barge 0.1"])
    lossy = map(trial, clips, ["barge 0.12", "barge 0.56", "cancel 2", "barge 0.9"])
    figures = scores.score_loss(list(lossy)[::-1], list(clean))
    assert figures["extra_stop_ms"]["p50"] == 40
    assert figures["classes"]["speech"]["ended"] == 2


def test_self_interruptions_are_counted_by_kind():
    scripts = ["pause 1 resume 2 pause 3 turn 3 barge 3", "pause 1 cancel 4 turn 4", "cancel 4"]
    counts = scores.count_self_interruptions([timeline(script) for script in scripts])
    assert counts == {"utterances": 3, "cancels": 1, "pauses": 3, "turns": 2}


@pytest.mark.parametrize(
    ("transcript", "reached"),
    [
        ("", 0),
        ("Bye.", 0),
        ("Your order left the", 4),
        ("You're ordered left the ware house", 5),
        ("Your order left the wa-", 4),
        ("Your order left the world.", 4),
        ("Your order left the warehou", 5),
        ("Order left warehouse this morning", 7),
        ("Your order le- left the warehouse", 5),
        ("Your order left the. Thank you for watching, and have a nice weekend!", 4),
        ("Your order left" + " the order left" * 20, 4),
        (TEXT.upper(), 15),
    ],
)
def test_a_transcript_is_placed_in_its_text_despite_its_mistakes(transcript, reached):
    assert words_reached(TEXT, transcript) == reached


def test_heard_text_may_be_one_word_off_either_way():
    transcripts = [" ".join(TEXT.split()[:count]) for count in (2, 3, 4, 5, 6)]
    figures = scores.score_heard([trial(clip("speech1"), "barge 0.3")] * 5, transcripts)
    assert [cut["words_ahead"] for cut in figures["cuts"]] == [2, 1, 0, -1, -2]
    assert (figures["within_one_word"], figures["exact"]) == (3, 1)


def test_other_sounds_follow_speech_in_each_call():
    clips = [clip(name) for name in ("noise1", "noise2", "speech1", "speech2", "speech3")]
    hands = [[clip.name for clip in hand] for hand in deal(clips, 2)]
    assert hands == [["speech1", "noise1", "speech3"], ["speech2", "noise2"]]
    assert len(deal(clips, 9)) == 3


@pytest.mark.parametrize("delay_ms", [60, 300])
def test_the_echo_keeps_its_delay_through_jitter_and_a_wrap_of_rtp_time(delay_ms):
    loudspeaker, click = Loudspeaker(-10, delay_ms, seed=0), np.int16([8000] + [0] * 319)
    jitters = [0, *np.random.default_rng(0).uniform(0, 0.05, 98), 0.2]
    packets = [
        Received(0.005 + 0.02 * n + jitter, (960 * (n - 30)) % 2**32, click * (n % 20 == 0))
        for n, jitter in enumerate(jitters)
    ]
    heard = []
    for start, end in pairwise(np.arange(-1, 130) * 0.02):
        for packet in (packet for packet in packets if start < packet.at <= end):
            loudspeaker.play(packet)
        heard.append(loudspeaker.capture(end))
    clicks_ms = np.flatnonzero(np.concatenate(heard) > 1000) / 16 - 20
    assert list(clicks_ms) == [5 + delay_ms + 400 * n for n in range(5)]
    assert loudspeaker.missed == 1


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ({"class": "Speech."}, "0.class"),
        ({"speech_onset_s": float("nan")}, "0.speech_onset_s"),
        ({"speech_onset_s": 900}, "lies outside"),
        ({"file": "gone.wav"}, "gone.wav cannot be read"),
    ],
)
def test_a_bad_manifest_names_what_is_wrong(tmp_path, entry, complaint):
    write_audio(tmp_path / "a.wav", clip("speech1").pcm, 16000)
    (tmp_path / "manifest.json").write_text(json.dumps([{"file": "a.wav"} | entry]))
    with pytest.raises(UsageError, match=complaint):
        load_clips(tmp_path)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--parts", "clips,ehco"], "--parts must be one of"),
        (["--parts", "heard"], "needs speech"),
        (["--parts", "loss", "--via", "plivo"], "only with --via webrtc"),
        (["--calls", "0"], "--calls must be"),
        (["--text", "gone.txt"], "Cannot read gone.txt"),
        (["--text", "blank.txt"], "holds no words"),
        (["--json", "gone/out.json"], "Cannot write"),
    ],
)
async def test_bad_options_are_refused(tmp_path, monkeypatch, capsys, flags, complaint):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path / "a.wav", clip("noise1").pcm, 16000)
    (tmp_path / "manifest.json").write_text('[{"file": "a.wav", "class": "noise"}]')
    (tmp_path / "blank.txt").write_text("\n...\n")
    async with tone_server() as http:
        assert await bench(tmp_path, http, *flags) == 2
    assert complaint in capsys.readouterr().err


async def bench(folder, http, *flags):
    args = ["bench", "barge-in", folder, "--url", http._base_url, *flags]
    return await asyncio.to_thread(main, list(map(str, args)))


async def test_bench_barge_in_tells_speech_from_quiet(tmp_path, caller_speech, capsys):
    quiet = np.zeros(3200, np.int16)
    write_audio(tmp_path / "speech.flac", np.concatenate([quiet, caller_speech[:9600]]), 16000)
    write_audio(tmp_path / "quiet.wav", quiet, 16000)
    async with tone_server(max_calls=1) as http:
        assert await bench(tmp_path, http, "--json", tmp_path / "out.json") == 0
    assert "speech: 1 of 2 clips stopped the voice" in capsys.readouterr().out
    figures = json.loads((tmp_path / "out.json").read_text())
    assert figures["clips"]["quiet.wav"] is None
    assert figures["clips"]["speech.flac"] > 0
    assert figures["stop_ms"]["p50"] > 0
    assert figures["engine_freed_ms"]["p50"] > 0


async def test_bench_barge_in_goes_through_a_carrier(tmp_path, caller_speech, capsys):
    write_audio(tmp_path / "speech.flac", caller_speech[:9600], 16000)
    async with tone_server(max_calls=1, public_url="https://voice.example.com") as http:
        assert await bench(tmp_path, http, "--via", "telnyx", "--json", tmp_path / "out.json") == 0
    figures = json.loads((tmp_path / "out.json").read_text())
    assert f"Gaps in the voice at the carrier: {len(figures['gaps_ms'])}" in capsys.readouterr().out
    assert (figures["via"], figures["classes"]["speech"]["ended"]) == ("telnyx", 1)
    assert figures["clear_ms"]["p50"] > 0


async def test_the_echo_and_heard_parts_run_in_real_calls(caller_speech):
    text = "Melt the butter in a large pan, add the onions and stir them until they are all golden"

    def read_tone(pcm):
        return text[: round(audible(pcm).reshape(-1, 80).any(axis=1).sum() / 200 / CHAR_S)]

    clips = [Clip("speech", caller_speech[:9600], "speech", 0)]
    async with tone_server() as http:
        echo, heard = await asyncio.gather(
            Bench(http, clips, lines=[text]).echo(rooms=[(-30, 100)], listening_s=[0.3]),
            Bench(http, clips, lines=[text]).heard(read_tone),
        )
    (room,), (cut,) = echo["echo"]["rooms"], heard["heard"]["cuts"]
    assert (room["self_interruptions"]["utterances"], room["classes"]["speech"]["ended"]) == (1, 1)
    assert cut["heard_text"].startswith("Melt the butter")
    assert abs(cut["words_ahead"]) <= 1


async def test_a_voice_that_fails_is_no_missed_clip():
    async with tone_server() as http, dial(http) as caller:
        with pytest.raises(UsageError, match="The server reported"):
            await Trials(http, caller, ["This is unspeakable."]).talk_over(clip("speech1"))


async def test_a_caller_loses_packets_on_the_wire_and_its_surroundings_are_heard():
    class Hum:
        def play(self, packet):
            pass

        def capture(self, now):
            return np.tile(np.repeat(np.int16([4000, -4000]), 16), 10)

    loss, arrived = Loss(0.3, seed=1), []
    caller = Caller(loss)
    caller.surroundings = Hum()
    silence = PacedTrack(lambda: np.zeros(320, np.int16), 16000)
    far = Peer(silence, lambda *audio: arrived.append(audio), Ports(Network()))
    await far.connection.setRemoteDescription(RTCSessionDescription(await caller.offer(), "offer"))
    await far.bind()
    await far.connection.setLocalDescription()
    await caller.accept(far.connection.localDescription.sdp)
    await until(lambda: len(arrived) >= 50)
    await caller.close()
    await far.connection.close()
    numbers = [packet.sequence_number for _, packet in arrived if packet.payload]
    assert 5 <= numbers[-1] - numbers[0] + 1 - len(numbers) <= loss.dropped < loss.packets / 2
    assert audible(arrived[-1][0]).any()
