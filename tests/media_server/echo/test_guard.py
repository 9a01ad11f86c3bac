import numpy as np
import pytest

from media_server.audio.vad import SileroModel, packaged_silero
from media_server.echo.guard import EchoGuard
from media_server.turns.detector import TurnAction
from sayline.bench.simulators.room import Room
from tests.support.audio import noise, tone
from tests.support.echo import Conversation, packets, spoken

OURS, THEIRS = "en_US-ljspeech-medium", "en_US-john-medium"
GREETING = "Hello, and thanks for calling. Our office is open from nine in the morning until five."


@pytest.fixture(scope="module")
def silero():
    return SileroModel(packaged_silero())


@pytest.fixture(scope="module")
def voice(piper):
    return spoken(piper, GREETING, OURS)


def room(gain_db=-15, delay_ms=150):
    return Room(gain_db, delay_ms, 16000, seed=1)


def cleaned(sent, heard, chunk=320):
    """Asks about every chunk. Gives the output, the answers, and whether echo was ever found."""
    guard, output, answers, found = EchoGuard(16000), [], [], False
    for ours, theirs in zip(packets(sent), packets(heard), strict=False):
        guard.sent(ours)
        output += [guard.clean(theirs[start : start + chunk]) for start in range(0, 320, chunk)]
        answers.append(guard.explains_sound())
        found |= guard.found
    return np.concatenate(output), answers, found


def test_without_the_guard_this_echo_would_interrupt(silero, voice, monkeypatch):
    monkeypatch.setattr(EchoGuard, "clean", lambda self, pcm: pcm)
    monkeypatch.setattr(EchoGuard, "explains_sound", lambda self: False)
    call = Conversation(silero, np.pad(voice, (16000, 0)), room(-30))
    call.wait(2.5)
    assert TurnAction.INTERRUPT in call.actions


@pytest.mark.parametrize(
    ("gain_db", "delay_ms", "line"),
    [
        (-10, 60, {}),
        (-10, 300, {}),
        (-30, 60, {}),
        (-30, 300, {}),
        (-20, 600, {"jitter_packets": 3}),
        (-20, 150, {"rate": 8000}),
    ],
)
def test_echo_is_not_taken_for_the_caller_even_at_the_first_word(
    silero, voice, gain_db, delay_ms, line
):
    call = Conversation(silero, voice, room(gain_db, delay_ms), **line)
    call.wait(2.5)
    assert call.undisturbed
    assert call.guard.found


@pytest.mark.parametrize("dtx", [False, True])
def test_nor_is_its_tail_when_the_voice_breaks_off_and_says_a_word_again(silero, voice, dtx):
    halting = np.concatenate([voice[:20000], np.zeros(24000, np.int16), voice[16000:36000]])
    call = Conversation(silero, halting, room(), dtx=dtx)
    call.wait(5.2)
    assert call.undisturbed
    assert call.guard.found


@pytest.mark.parametrize("after_s", [0.3, 2.5])
@pytest.mark.parametrize("gain_db", [-10, -15, -30])
def test_speech_over_echo_stops_the_voice(silero, voice, caller_speech, gain_db, after_s):
    call = Conversation(silero, voice, room(gain_db))
    call.wait(after_s)
    assert call.undisturbed
    assert call.talk(caller_speech[:20000]) <= 400
    assert TurnAction.INTERRUPT in call.actions


def test_a_caller_who_is_quieter_than_the_echo_is_heard(silero, voice, piper):
    call = Conversation(silero, voice, room(-10))
    call.wait(2)
    assert call.talk(spoken(piper, "Wait, I have a question about that.", THEIRS) // 5) <= 400


@pytest.mark.parametrize("after_s", [0.1, 0.5, 1.5, 3])
def test_a_caller_with_no_echo_stops_the_voice_as_soon_as_with_no_guard(
    silero, voice, caller_speech, monkeypatch, after_s
):
    def stop_ms():
        call = Conversation(silero, voice)
        call.wait(after_s)
        return call.talk(caller_speech[:10000]), call.actions

    guarded = stop_ms()
    monkeypatch.setattr(EchoGuard, "explains_sound", lambda self: False)
    assert guarded == stop_ms()
    assert TurnAction.INTERRUPT in guarded[1]


@pytest.mark.parametrize(
    ("text", "speaker"),
    [
        (GREETING, THEIRS),
        ("Well, maybe we were wrong all along, but the weather tomorrow will be mild.", OURS),
    ],
    ids=["our words", "our voice"],
)
def test_a_caller_who_sounds_like_us_is_left_untouched(piper, voice, text, speaker):
    heard = np.pad(spoken(piper, text, speaker) // 2, (3200, 0))[:64000]
    output, answers, found = cleaned(voice, heard)
    assert np.array_equal(output, heard[: len(output)])
    assert not found
    assert np.mean(answers) < 0.1


def test_a_steady_tone_on_both_sides_is_no_echo():
    hum = tone(3, 16000, hz=220, level=0.1)
    _, _, found = cleaned(np.pad(hum, (8000, 0)), hum + noise(3, -70, 16000))
    assert not found


@pytest.mark.parametrize("chunk", [320, 77])
def test_echo_is_taken_out_of_what_the_transcriber_gets(voice, chunk):
    heard = -room(-10).reflect(voice[:64000])
    output, _, _ = cleaned(voice[:64000], heard, chunk)
    assert len(output) == len(heard)
    assert output[32000:].std() < heard[32000:].std() / 10


@pytest.mark.parametrize("changed", [(-15, 110), (-15, 190), (-5, 150)])
def test_a_jump_in_delay_or_volume_is_followed(silero, voice, changed):
    call = Conversation(silero, voice, room())
    call.wait(2.3)
    call.room = room(*changed)
    call.room.reflect(voice[: round(2.3 * 16000)])
    call.wait(1.5)
    assert call.undisturbed
    assert call.guard.found


def test_a_headset_ends_the_cancelling(silero, voice):
    call = Conversation(silero, voice, room())
    call.wait(2)
    assert call.guard.found
    call.room = None
    call.wait(1.5)
    assert not call.guard.found
    packet = voice[8000:8320]
    assert call.guard.clean(packet) is packet


@pytest.mark.parametrize(
    ("after_s", "gain_db", "delay_ms"),
    [(3, -15, 150), (2.6, -10, 60), (4.2, -20, 60), (4.2, -30, 150), (5, -30, 300)],
)
def test_echo_that_starts_in_mid_call_does_not_end_the_utterance(
    silero, voice, after_s, gain_db, delay_ms
):
    call = Conversation(silero, np.tile(voice, 2))
    call.wait(after_s)
    call.room = room(gain_db, delay_ms)
    call.wait(3)
    assert not call.events and TurnAction.INTERRUPT not in call.actions
    assert call.guard.found


def test_empty_and_long_chunks_come_back_at_their_length(silero, voice):
    call = Conversation(silero, voice, room())
    call.wait(1.5)
    assert call.guard.found
    for samples in (0, 1, 48000, 0, 320):
        assert len(call.guard.clean(voice[:samples])) == samples


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(3))
def test_wild_audio_and_stalls_on_a_line_with_echo_raise_nothing(voice, seed):
    chance, guard = np.random.default_rng(seed), EchoGuard(16000)
    ours, echo = packets(voice[:64000]), packets(room(-10).reflect(voice[:64000]))
    for index, (sent, heard) in enumerate(zip(ours, echo, strict=True)):
        if index == 75:
            assert guard.found
        if index > 75 and chance.random() < 0.2:
            size = chance.choice([0, 1, 161, 512, 20000])
            wild = [np.zeros(size), np.full(size, -32768), chance.choice([-32768, 32767], size)]
            heard = wild[chance.integers(3)].astype(np.int16)
            for _ in range(chance.choice([0, 0, 100])):
                guard.sent(np.full(320, 32767, np.int16))
        guard.sent(sent)
        output = guard.clean(heard)
        assert (len(output), output.dtype) == (len(heard), np.int16)
        guard.explains_sound()
