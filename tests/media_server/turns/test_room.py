"""The caller and a television, both spoken by Piper, through Silero and the listener."""

from dataclasses import dataclass, field

import numpy as np
import pytest

from media_server.audio.vad import SileroModel, packaged_silero
from media_server.call.events import CallerStarted, CallerStopped
from media_server.turns.detector import TurnAction
from media_server.turns.listener import Listener, ListenerConfig
from media_server.turns.near_talker import FORGET_MS, MAX_KEPT_MS
from media_server.turns.settings import TurnSettings
from media_server.turns.transcriber import BEFORE_ONSET_MS, InputOptions
from sayline_core.audio.resampling import resample
from sayline_core.tasks import Tasks
from tests.support.echo import spoken

RATE = 16000
CALLER_DB, ROOM_DB = -23, -41
NEWS = "Heavy rain is expected in the north this afternoon and many roads may have to be closed"
ORDER = "Six small sandwiches and some fresh fruit for us please"


@pytest.fixture(scope="module")
def silero():
    return SileroModel(packaged_silero())


@pytest.fixture(scope="module")
def talk(piper):
    def trimmed(text, voice):
        pcm = spoken(piper, text, voice)
        return pcm[: np.flatnonzero(np.abs(pcm) > 300)[-1]] / pcm.std()

    return trimmed(ORDER, "en_US-john-medium"), trimmed(NEWS, "en_US-ljspeech-medium")


@pytest.fixture
def line(silero, talk):
    return Line(silero, *talk)


@dataclass
class Line:
    """Put sounds on it, `play` it, and ask what came of them. Times are in seconds."""

    silero: SileroModel
    order: np.ndarray
    news: np.ndarray
    sounds: list = field(default_factory=list)
    # For each turn that kept any audio: when it ended, and which samples of the call it had.
    turns: list = field(default_factory=list)

    def add(self, wave, at, db):
        self.sounds.append((round(at * RATE), wave * 32768 * 10 ** (db / 20)))
        return self.sounds[-1]

    def say(self, at, db=CALLER_DB, times=1):
        return self.add(np.tile(self.order, times), at, db)

    def television(self, start, end, db=ROOM_DB):
        self.add(np.resize(self.news, round((end - start) * RATE)), start, db)

    def play(self, seconds, voice=(), rate=RATE, settings=None):
        """The voice could be interrupted during each (start, end) of `voice`."""
        mix = np.random.default_rng(0).normal(0, 3, round(seconds * RATE))
        for start, wave in self.sounds:
            mix[start : start + len(wave)] += wave[: len(mix) - start]
        self.pcm = mix.clip(-32768, 32767).astype(np.int16)
        if rate != RATE:
            self.pcm = resample(resample(self.pcm, RATE, rate), rate, RATE)
        self.position, self.actions, self.marks = 0, [], ""

        def is_speaking():
            return any(start <= self.position / RATE < end for start, end in voice)

        self.listener = Listener(
            ListenerConfig(self.silero, settings=settings or TurnSettings()),
            RATE,
            Tasks(print),
            emit=self._note,
            act=lambda action: self.actions.append(action) if is_speaking() else None,
            is_interruptible=is_speaking,
            voice_position=lambda: None,
        )
        self.listener.turn_transcriber.options = InputOptions(manual=True)  # it keeps all audio
        for end in range(512, len(self.pcm), 512):
            self.position = end
            self.listener.hear(self.pcm[end - 512 : end])
            self.listener.score_window()

    def _note(self, event):
        self.marks += {CallerStarted: "<", CallerStopped: ">"}[type(event)]
        audio, turn = self.listener.turn_transcriber.audio, self.listener.detector.turn
        if (
            isinstance(event, CallerStopped)
            and (pcm := audio.last(turn.age_ms + BEFORE_ONSET_MS)).any()
        ):
            heard, end = np.zeros(len(self.pcm), bool), audio.end_ms * 16
            heard[end - len(pcm) : end] = pcm == self.pcm[end - len(pcm) : end]
            self.turns.append((self.position / RATE, heard))

    def share_heard(self, sound):
        """Of its samples that are within 30 dB of its mean level."""
        start, wave = sound
        heard = np.any([heard for _, heard in self.turns], axis=0)[start : start + len(wave)]
        return heard[np.abs(wave) > wave.std() / 32].mean()

    def assert_turns(self, *sounds, within=0.9):
        """Each was one turn that ended in time, with all of the sound and only its edges more."""
        assert self.marks == "<>" * (len(self.marks) // 2)
        assert len(self.turns) == len(sounds)
        for (ended, heard), (start, wave) in zip(self.turns, sounds, strict=True):
            end = start + len(wave)
            assert 0 < ended - end / RATE < within
            assert self.share_heard((start, wave)) > 0.99
            assert heard[: max(start - RATE // 2, 0)].sum() + heard[end + RATE :].sum() < RATE / 10


@pytest.mark.parametrize(("room_db", "rate"), [(ROOM_DB, RATE), (ROOM_DB, 8000), (-47, RATE)])
def test_a_television_that_is_on_from_the_start_is_never_heard(line, room_db, rate):
    line.television(0, 17, room_db)
    said = line.say(3), line.say(11)
    line.play(17, voice=[(0, 3), (8, 11)], rate=rate)
    line.assert_turns(*said)
    assert not line.actions


def test_a_television_only_12_db_down_is_known_from_the_second_turn(line):
    line.television(0, 18, CALLER_DB - 12)
    said = line.say(3), line.say(12)
    line.play(18)
    assert line.share_heard(said[0]) > 0.95
    del line.turns[:-1]
    line.assert_turns(said[1])


def test_the_caller_barges_in_over_a_television(line):
    line.television(0, 4)
    line.say(3)
    line.play(3.6, voice=[(0, 4)])
    assert line.actions[:2] == [TurnAction.PAUSE, TurnAction.INTERRUPT]


def test_a_television_that_was_taken_for_the_caller_leaves_the_turn_when_they_speak(line):
    line.television(1, 10)
    said = line.say(4)
    line.play(10)
    line.assert_turns(said)


def test_a_television_that_has_stopped_the_greeting_does_not_keep_the_voice_silent(line):
    line.television(1, 16)
    line.play(16, voice=[(0, 1.4), (11, 16)])
    assert (line.marks, line.turns, line.listener.busy) == ("<>", [], False)
    assert line.actions.count(TurnAction.PAUSE) == 1
    assert 0 < line.actions.count(TurnAction.INTERRUPT) < 10  # those of the first 1.4 s


def test_a_television_that_starts_in_mid_call_only_pauses_the_voice_once(line):
    said = line.say(1), line.say(11)
    line.television(6, 17)
    line.play(17, voice=[(5.5, 11)])
    line.assert_turns(*said)
    assert line.actions == [TurnAction.PAUSE, TurnAction.RESUME]


def test_a_television_that_starts_during_a_turn_holds_it_only_briefly(line):
    said = line.say(1)
    line.television(2, 10)
    line.play(10)
    line.assert_turns(said, within=2.5)


def test_a_television_that_stops_is_no_turn_and_is_forgotten(line):
    line.television(0, 10)
    said = line.say(2), line.say(10.5 + FORGET_MS / 1000, ROOM_DB)
    line.play(22)
    line.assert_turns(*said, within=1.3)


@pytest.mark.parametrize(("first_s", "within"), [(1, 0.9), (0, 1.3)])
def test_a_whole_call_at_minus_50_dbfs_is_heard(line, first_s, within):
    said = line.say(first_s, -50), line.say(7, -50)
    line.play(12, voice=[(6.5, 7.6)])
    line.assert_turns(*said, within=within)
    assert TurnAction.INTERRUPT in line.actions


def test_a_quiet_monologue_from_the_first_moment_is_heard(line):
    said = line.say(0, -50, times=MAX_KEPT_MS * 16 // len(line.order) + 2)
    line.play(len(said[1]) / RATE + 1)
    line.assert_turns(said)


@pytest.mark.parametrize("drop_db", [15, 20])
def test_a_caller_who_moves_away_is_heard_late_once(line, drop_db):
    said = line.say(1), line.say(7, CALLER_DB - drop_db), line.say(13, CALLER_DB - drop_db)
    line.play(18, voice=[(6.5, 8.5)])
    line.assert_turns(*said, within=1.3)
    assert line.turns[2][0] - 13 < line.turns[1][0] - 7 - 0.3


@pytest.mark.parametrize("levels_db", [(-23, -41), (-41, -23)])
def test_a_caller_who_moves_in_mid_turn_loses_no_word(line, levels_db):
    said = line.say(1, levels_db[0]), line.say(1 + len(line.order) / RATE, levels_db[1])
    line.play(11)
    assert min(map(line.share_heard, said)) > 0.99


def test_a_caller_who_moves_late_in_a_long_turn_loses_no_word(line):
    times = MAX_KEPT_MS * 16 // len(line.order) + 1
    moves_at = 1 + times * len(line.order) / RATE
    said = line.say(1, times=times), line.say(moves_at, ROOM_DB)
    line.play(moves_at + 8, settings=TurnSettings(end_of_turn_ms=3000))
    assert min(map(line.share_heard, said)) > 0.99


def test_talk_that_is_in_doubt_when_the_call_ends_is_heard(line):
    said = line.say(1), line.say(7, ROOM_DB)
    line.play(7.2 + len(line.order) / RATE)
    line.listener.finish()
    line.assert_turns(*said)


@pytest.mark.parametrize("kind", ["shout", "slam"])
def test_one_loud_sound_does_not_deafen_the_call(line, kind):
    slam = np.random.default_rng(0).normal(size=6000) * np.linspace(1, 0, 6000)
    said = line.say(1, -45), line.say(6, -45), line.say(12, -45)
    line.add(line.order[:6000] if kind == "shout" else slam, 7, -15)
    line.play(17)
    line.assert_turns(*said)


def test_a_long_shout_in_a_quiet_turn_loses_no_word(line):
    said = line.say(1, -45), line.say(6, -45, times=2)
    line.add(line.order[:RATE], 6.5, -15)
    line.play(14)
    assert min(map(line.share_heard, said)) > 0.99


def test_steady_noise_is_no_room(line):
    line.add(np.random.default_rng(1).normal(size=12 * RATE), 0, ROOM_DB)
    line.say(1), line.say(7)
    line.play(12)
    assert line.marks == "<><>"
    assert np.array_equal(
        line.listener.turn_transcriber.audio.last(10_000), line.pcm[: line.position][-10 * RATE :]
    )


def test_push_to_talk_is_not_gated(line):
    line.television(0, 6)
    line.say(2)
    line.play(6, settings=TurnSettings(push_to_talk=True))
    assert np.array_equal(
        line.listener.turn_transcriber.audio.last(6000), line.pcm[: line.position]
    )
