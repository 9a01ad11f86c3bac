"""The receive buffer, with real Opus, on a network and a clock that the test makes up."""

import random

import numpy as np
import pytest
from aiortc.rtp import RtpPacket

from media_server.audio.opus import OpusEncoder
from media_server.rtp.jitter_buffer import REORDER_S, JitterBuffer
from tests.support.audio import strength, tone
from tests.support.rtp import encode_like_a_browser

TONE = encode_like_a_browser(tone(4, 16000))


def packets(payloads=TONE, packet_ms=20, ssrc=1, number=0, timestamp=0):
    return [
        RtpPacket(0, 0, (number + i) % 2**16, (timestamp + i * 48 * packet_ms) % 2**32, ssrc, each)
        for i, each in enumerate(payloads)
    ]


class Receiver:
    def __init__(self):
        self.given = []
        self.now = 0.0
        self.inbound = JitterBuffer(lambda pcm, packet: self.given.append((pcm, packet)))

    def take(self, arriving, every_s=0.02):
        for packet in arriving:
            self.wait(every_s)
            if packet:
                self.inbound.push(packet, self.now)
        return self

    def wait(self, seconds):
        self.now += seconds
        self.inbound.expire(self.now)
        return self

    @property
    def audio(self):
        return np.concatenate([pcm for pcm, _ in self.given])

    @property
    def decoded(self):
        return [packet for _, packet in self.given if packet.payload]


def without(sent, lost):
    return [None if index in lost else packet for index, packet in enumerate(sent)]


@pytest.mark.parametrize("packet_ms", [2.5, 10, 20, 40, 60, 120])
def test_a_packet_in_its_turn_is_given_at_once(packet_ms):
    receiver = Receiver()
    payloads = encode_like_a_browser(tone(0.6, 16000), packet_ms)
    for count, packet in enumerate(packets(payloads, packet_ms), 1):
        packet.timestamp = int(packet.timestamp)
        assert len(receiver.take([packet], packet_ms / 1000).audio) == count * packet_ms * 16
        assert receiver.inbound.deadline is None
    assert strength(receiver.audio[3000:], 440, 16000) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("start", [{}, {"number": 2**16 - 3, "timestamp": 2**32 - 2000}])
def test_swapped_and_repeated_packets_give_exactly_the_same_audio(start):
    sent = packets(TONE[:8], **start)
    shuffled = [sent[index] for index in (0, 1, 1, 3, 3, 2, 0, 6, 5, 4, 7, 2)]
    np.testing.assert_array_equal(
        Receiver().take(shuffled, 0.01).audio, Receiver().take(sent).audio
    )


def test_a_loss_holds_up_the_next_packet_only_for_the_window():
    sent = packets()
    receiver = Receiver().take([*sent[:20], None, sent[21]])
    assert len(receiver.wait(REORDER_S - 0.001).audio) == 20 * 320
    assert len(receiver.wait(0.002).audio) == 22 * 320
    assert len(receiver.take([sent[20], sent[22]]).audio) == 23 * 320  # too late to be of use
    assert REORDER_S + 0.02 <= 0.05  # the most by which a loss may delay a barge-in


def test_a_line_that_only_loses_is_not_waited_for_until_it_reorders():
    sent = packets()
    receiver = Receiver().take(without(sent[:32], range(5, 31, 5)))
    assert (len(receiver.audio), receiver.inbound.deadline) == (32 * 320, None)
    receiver.take([sent[index] for index in (33, 32, 34, 36, 35, 37)])
    assert receiver.decoded[-6:] == [sent[31], *sent[33:38]]  # only the first swap costs a packet


def test_a_line_that_loses_and_reorders_is_always_waited_for():
    sent, lost = packets(TONE[:200]), range(5, 200, 5)
    arriving = without(sent, lost)
    for index in range(2, 200, 100):
        arriving[index : index + 2] = sent[index + 1], sent[index]
    assert Receiver().take(arriving).decoded == [each for each in without(sent, lost) if each]


@pytest.mark.parametrize("packet_ms", [10, 20, 40, 60])
def test_a_loss_is_concealed_in_step_with_the_sound(packet_ms):
    sent = packets(encode_like_a_browser(tone(1.2, 16000), packet_ms), packet_ms)
    whole = Receiver().take(sent).audio
    audio = Receiver().take(without(sent, {10})).audio
    assert len(audio) == len(whole)
    start = slice(160 * packet_ms, 160 * packet_ms + 160)
    assert np.corrcoef(audio[start], whole[start])[0, 1] > 0.8
    assert np.corrcoef(audio[-1600:], whole[-1600:])[0, 1] > 0.99


def our_packets(pcm, loss_percent):
    encoder = OpusEncoder(16000)
    encoder.expect_loss(loss_percent)
    return [encoder.encode(packet) for packet in pcm.reshape(-1, 320)]


@pytest.mark.parametrize(
    ("protected", "bare"),
    [
        (lambda pcm: our_packets(pcm, 10), lambda pcm: our_packets(pcm, 0)),
        (lambda pcm: encode_like_a_browser(pcm, fec="1", packet_loss="10"), encode_like_a_browser),
    ],
    ids=["ours", "a browser's"],
)
def test_fec_recovers_speech_that_concealment_can_only_guess(protected, bare, caller_speech):
    def similarity_db(encode):
        sent, lost = packets(encode(caller_speech[: 320 * 100])), range(5, 95, 6)
        whole, patched = (
            Receiver().take(each).audio.reshape(-1, 320)[lost].astype(float)
            for each in (sent, without(sent, lost))
        )
        return 10 * np.log10(np.sum(whole**2) / np.sum((whole - patched) ** 2))

    assert similarity_db(protected) > max(similarity_db(bare) + 4, 6)


@pytest.mark.parametrize("payload", [b"", b"\xff\xff\xff", b"\x01\x00", b"\x03"])
def test_a_packet_that_is_not_opus_is_concealed_like_a_lost_one(payload):
    sent = packets(TONE[:30])
    lost = Receiver().take(without(sent, {20})).audio
    sent[20].payload = payload
    np.testing.assert_array_equal(Receiver().take(sent).audio, lost)


def test_a_gap_from_dtx_fades_into_silence_and_keeps_its_length():
    after = packets(TONE[20:30], number=20, timestamp=40 * 960)
    receiver = Receiver().take(packets(TONE[:20])).wait(0.4).take(after[:1])
    assert len(receiver.audio) == 41 * 320
    assert np.abs(receiver.audio[24 * 320 - 10 : 39 * 320]).max() < 200
    assert [packet.timestamp for _, packet in receiver.given] == list(range(0, 41 * 960, 960))


@pytest.mark.parametrize(
    "change",
    [
        {"number": 3010, "timestamp": 3010 * 960},
        {"number": 10, "timestamp": 2**31 + 12345},
        {"ssrc": 2, "number": 7, "timestamp": 15 * 960},
        {"number": 60_000, "timestamp": 5},
    ],
    ids=["an outage", "a new clock", "a new source", "a new count"],
)
def test_a_stream_that_starts_afresh_is_followed_with_nothing_lost_or_made_up(change):
    sent = packets(TONE[:10]) + packets(TONE[10:20], **change)
    receiver = Receiver().take(sent)
    assert (receiver.decoded, len(receiver.audio)) == (sent, 20 * 320)


def test_a_second_source_or_a_very_late_packet_does_not_break_in():
    sent, others = packets(), packets(ssrc=2)
    mixed = [packet for pair in zip(sent, others, strict=True) for packet in pair]
    mixed.insert(350, sent[3])
    assert Receiver().take(mixed, 0.01).decoded == sent


def test_packets_that_share_a_timestamp_leave_no_gap():
    sent = packets(TONE[:12])
    for packet in sent:
        packet.timestamp -= packet.timestamp % 2880
    assert len(Receiver().take(sent).audio) == 12 * 320


def test_a_backlog_after_a_stall_is_heard_in_full():
    sent = packets()
    assert Receiver().take(sent[:50]).wait(2).take(sent[50:150], 0).take(sent[150:]).decoded == sent


@pytest.mark.parametrize("packet_ms", [20, 1000], ids=["of packets", "of gaps"])
def test_a_flood_is_decoded_only_at_about_real_time_and_the_call_recovers(packet_ms):
    sent = packets(TONE * 25, packet_ms)
    receiver = Receiver().take(sent, 0.0002)
    assert len(receiver.audio) / 16000 <= 4.5
    later = packets(TONE[:50], number=5000, timestamp=sent[-1].timestamp + 960)
    assert receiver.take(later).decoded[-50:] == later


@pytest.mark.parametrize("seed", range(10))
def test_whatever_the_network_does_each_sample_is_given_once_and_in_order(seed):
    chance = random.Random(seed)
    sent = packets(number=2**16 - 100, timestamp=2**32 - 50 * 960)
    arrivals = sorted(
        (0.02 * index + chance.expovariate(1 / 0.015), index)
        for index in range(1, 199)
        for _ in range(chance.choices([0, 1, 2], [15, 80, 5])[0])
    )
    receiver = Receiver().take(sent[:1], 0)
    for at, index in [*arrivals, (4.2, 199)]:
        receiver.take([sent[index]], at - receiver.now)
    receiver.wait(1)
    assert [packet.timestamp for _, packet in receiver.given] == [p.timestamp for p in sent]
    assert len(receiver.audio) == 200 * 320


@pytest.mark.parametrize("seed", range(5))
def test_nonsense_raises_nothing_and_holds_little(seed):
    chance, receiver = random.Random(seed), Receiver()
    for index in range(500):
        number = index + chance.choice([0, 0, 0, chance.randrange(-200, 200)])
        payload = chance.choice([TONE[5], chance.randbytes(chance.randrange(200))])
        timestamp = index * 960 + chance.choice([0, chance.randrange(-3000, 3000)])
        receiver.take([RtpPacket(0, 0, number % 2**16, timestamp % 2**32, 1, payload)], 0.02)
    assert all(0 < len(pcm) <= 1920 and pcm.dtype == np.int16 for pcm, _ in receiver.given)
    scattered = [RtpPacket(0, 0, 1000 + 2 * index, 0, 1, TONE[5]) for index in range(100)]
    assert len(receiver.take(scattered, 0).inbound._held) <= 16
