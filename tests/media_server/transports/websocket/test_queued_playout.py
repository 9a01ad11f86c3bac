"""Whole calls to a simulated far end with a queue, on a simulated clock."""

import asyncio
import json
import random
from contextlib import asynccontextmanager

import pytest

from media_server.call.call import Call
from media_server.playout.queued_playout import LEAD_PACKETS, MAX_UNPLAYED_PACKETS
from media_server.transports.websocket.dialect import Audio, Mark
from media_server.turns.listener import ListenerConfig
from sayline.bench.simulators.exchange import JITTER_S, Exchange
from tests.support.audio import noise, pitch, sounds
from tests.support.pitches import GAP_S, WORD_S, Loudness, Pitches
from tests.support.sockets import CARRIERS, both_sides, played_by

VIAS = pytest.mark.parametrize("via", [*CARRIERS, "websocket"])
PITCHES = list(range(400, 1400, 100))
TEXT = " ".join(map(str, PITCHES))
TEXT_S = len(PITCHES) * (WORD_S + GAP_S)
WHOLE = [(hz, True) for hz in PITCHES]


class Rig:
    """A queueing leg with a real dialect, and no socket."""

    def __init__(self, via, **network):
        self.dialect, self.script = both_sides(via)
        self.transport, self.sample_rate = via, self.dialect.sample_rate
        self.exchange = Exchange(self.script, 0.007, **network)
        self.now, self.returned_mark, self.gets_marks, self.sent_packets = 0.0, 0, True, 0
        self.events = {}
        self.call = Call(self, Pitches(), ListenerConfig(Loudness))

    def attach(self, line):
        pass

    async def close(self):
        pass

    def send(self, event):
        self.events[event["type"]] = event | {"at": self.now}

    def play(self, pcm):
        self.sent_packets += len(pcm) / self.sample_rate / 0.02
        self.exchange.receive(self.dialect.audio(pcm), self.now)

    def mark(self, number):
        self.exchange.receive(self.dialect.mark(number), self.now)

    def clear(self):
        self.exchange.receive(self.dialect.clear(), self.now)

    def tell(self, type, **fields):
        self.call.receive(json.dumps({"type": type, **fields}))

    def sound(self, seconds):
        return self.exchange.talk(noise(seconds, -18, self.sample_rate))

    async def run(self, seconds, until=None):
        for _ in range(round(seconds / 0.02)):
            await asyncio.sleep(0)
            self.now += 0.02
            for frame in self.exchange.advance(self.now):
                match self.dialect.read(frame):
                    case Audio(data):
                        self.call.hear(self.dialect.codec.decode(data))
                    case Mark(number) if self.gets_marks:
                        self.returned_mark = number
            self.call.pull()
            if until in self.events:
                return self.events[until]
        assert until is None
        return None

    @property
    def sounds(self):
        return sounds(played_by(self.exchange, self.script), self.sample_rate)

    @property
    def words(self):
        """Each stretch of sound that was played: its pitch, and whether it is a whole word."""
        audio, rate = played_by(self.exchange, self.script), self.sample_rate
        return [
            (round(pitch(audio[round(a * rate) : round(b * rate) + 1], rate), -2), b - a > 0.29)
            for a, b in self.sounds
        ]


@asynccontextmanager
async def speaking(via, **network):
    rig = Rig(via, **network)
    running = asyncio.create_task(rig.call.run(60))
    rig.call.connected()
    await rig.run(0.7)
    rig.tell("say", text=TEXT)
    yield rig
    rig.call.end("hangup")
    await running
    assert rig.events["call.ended"]["reason"] == "hangup"


@VIAS
@pytest.mark.parametrize("delay_s", [0, 0.2])
async def test_a_small_lead_leaves_no_gap_in_the_jitter(via, delay_s):
    async with speaking(via, delay_s=delay_s, seed=len(via)) as rig:
        ended = await rig.run(5, until="speech.ended")
    assert (rig.words, rig.exchange.gaps, rig.exchange.clears) == (WHOLE, [], [])
    assert rig.exchange.max_queued_s <= LEAD_PACKETS * 0.02 + JITTER_S + 0.02
    assert (ended["reason"], ended["heard_text"]) == ("completed", TEXT)
    assert ended["played_ms"] == pytest.approx(TEXT_S * 1000, abs=20)


async def test_no_luck_with_the_jitter_leaves_a_gap_at_the_start():
    async with speaking("twilio") as rig:
        for _ in range(25):
            await rig.run(0.3)
            rig.tell("interrupt")
            rig.tell("say", text="400 500")
    assert (len(rig.exchange.clears), rig.exchange.gaps) == (24, [])


async def test_the_simulator_finds_gaps_where_there_are_some(monkeypatch):
    monkeypatch.setattr("media_server.playout.queued_playout.LEAD_PACKETS", 1)
    async with speaking("twilio", seed=1) as rig:
        await rig.run(5, until="speech.ended")
    assert rig.exchange.gaps


@VIAS
@pytest.mark.parametrize(("delay_s", "onset_s"), [(0, 1.0), (0, 1.5), (0.25, 1.2)])
async def test_barge_in_clears_the_queue_and_counts_only_what_was_played(via, delay_s, onset_s):
    async with speaking(via, delay_s=delay_s) as rig:
        await rig.run(onset_s)
        onset = rig.sound(1)
        ended = await rig.run(2, until="speech.ended")
        await rig.run(1)
    (cleared,) = rig.exchange.clears
    assert 0 < cleared - onset < 2 * (delay_s + JITTER_S) + 0.14
    (first, _), (_, last) = rig.sounds[0], rig.sounds[-1]
    assert last < cleared + 0.02
    # The lead-in is 30 ms, and the sound may have been cut between two words.
    assert ended["played_ms"] / 1000 == pytest.approx(last - first + 0.03, abs=JITTER_S + GAP_S)
    heard, whole = ended["heard_text"].split(), [f"{hz:.0f}" for hz, whole in rig.words if whole]
    assert ended["reason"] == "barge_in"
    assert heard == TEXT.split()[: len(heard)]
    assert abs(len(whole) - len(heard)) <= 1


async def test_what_a_stalled_far_end_never_played_is_not_heard():
    async with speaking("twilio") as rig:
        await rig.run(0.5)
        rig.exchange.receive = lambda frame, now: None
        await rig.run(1.5)
        rig.tell("interrupt")
    assert rig.words == [(400, True), (500, True)]
    assert rig.events["speech.ended"]["heard_text"] in ("400", "400 500")


@VIAS
@pytest.mark.parametrize("onset_s", [0.9, 1.1])
async def test_after_a_cough_the_unplayed_part_is_sent_again(via, onset_s):
    async with speaking(via) as rig:
        await rig.run(onset_s)
        rig.sound(0.12)
        ended = await rig.run(8, until="speech.ended")
    assert len(rig.exchange.clears) == 1 and "speech.resumed" in rig.events
    assert list(dict.fromkeys(word for word in rig.words if word[1])) == WHOLE
    assert len(rig.words) <= len(WHOLE) + 2
    assert (ended["reason"], rig.exchange.gaps) == ("completed", [])
    assert ended["played_ms"] == pytest.approx(TEXT_S * 1000, abs=20)


@VIAS
async def test_a_goodbye_is_played_before_the_hang_up(via):
    async with speaking(via, delay_s=0.3) as rig:
        rig.tell("say", text="2000")
        rig.tell("hangup")
        await rig.run(8, until="call.ended")
    assert rig.words == [*WHOLE, (2000, True)]


async def test_a_far_end_that_returns_no_marks_is_followed_by_the_clock():
    rig = Rig("twilio")
    rig.gets_marks = False
    rig.tell("say", text=TEXT)
    rig.tell("hangup")
    running = asyncio.create_task(rig.call.run(60))
    await rig.run(TEXT_S + 0.5, until="call.ended")
    await running
    assert (rig.words, rig.exchange.gaps) == (WHOLE, [])


async def test_when_marks_stop_the_queue_stays_bounded_and_the_speech_still_ends():
    async with speaking("twilio") as rig:
        rig.gets_marks = False
        await rig.run(2.5)
        assert rig.sent_packets <= MAX_UNPLAYED_PACKETS + 5
        assert rig.call.describe()["speech"]["played_ms"] <= 100
        ended = await rig.run(6, until="speech.ended")
        await rig.run(0.5)
    assert (ended["reason"], rig.words[-1]) == ("completed", WHOLE[-1])


@pytest.mark.parametrize("seed", range(6))
async def test_any_order_of_events_ends_in_a_whole_utterance(seed):
    chance = random.Random(seed)
    via = chance.choice([*CARRIERS])
    async with speaking(via, delay_s=chance.uniform(0, 0.3), seed=seed) as rig:
        for _ in range(30):
            match chance.randrange(6):
                case 0:
                    rig.tell("say", text=TEXT[: 4 * chance.randint(1, 6)])
                case 1:
                    rig.tell("interrupt")
                case 2:
                    rig.gets_marks = chance.random() < 0.6
                case _:
                    rig.sound(chance.choice([0.1, 0.1, 0.1, 0.5]))
            await rig.run(chance.choice([0.02, 0.1, 0.7]))
        rig.gets_marks = True
        rig.tell("interrupt")
        await rig.run(3)
        rig.exchange.played.clear()
        del rig.events["speech.ended"]
        rig.tell("say", text="2000 2100")
        await rig.run(2, until="speech.ended")
    assert rig.words == [(2000, True), (2100, True)]
    assert rig.exchange.max_queued_s <= MAX_UNPLAYED_PACKETS * 0.02


async def test_jitter_does_not_make_what_was_played_seem_less():
    errors_ms = []
    for seed in range(20):
        async with speaking("twilio", seed=seed) as rig:
            await rig.run(0.8 + 0.06 * seed)
            rig.sound(1)
            ended = await rig.run(2, until="speech.ended")
            await rig.run(0.3)
        played_s = rig.sounds[-1][1] - rig.sounds[0][0] + 0.03
        errors_ms.append(ended["played_ms"] - 1000 * played_s)
    assert abs(sum(errors_ms) / len(errors_ms)) < 25, errors_ms
