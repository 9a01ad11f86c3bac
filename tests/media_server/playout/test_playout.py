"""The jitter buffer, in simulated time."""

from itertools import cycle

import numpy as np
import pytest

from media_server.playout.playout import Playout
from media_server.playout.speech_buffer import SpeechBuffer
from tests.support.audio import has_click, noise, pitch, sounds, tone
from tts_engine.interface import LEAD_S, MIN_FIRST_SOUND_S, Chunk


def play(pcm, rate=24000, speed=50.0, sizes=(2048,), stall=None, playout=None):
    """Deliver `pcm` at `speed` times real time, within the engine's lead, and pull it all."""
    playout, buffer, packets = playout or Playout(24000), SpeechBuffer(24000), []
    sizes, sent, credit = cycle(sizes), 0, 0.0
    size = next(sizes)
    while not buffer.exhausted:
        now = len(packets) * 0.02
        assert now < 60, "stuck"
        if not (stall and stall[0] <= now < stall[1]):
            credit = min(credit, size) + 0.02 * speed * rate
        while (
            credit >= size and not buffer.closed and sent - buffer.source_position < LEAD_S * rate
        ):
            buffer.write(Chunk(pcm[sent : sent + size], rate, (0, 0)))
            sent, credit, size = sent + size, credit - size, next(sizes)
            if sent >= len(pcm):
                buffer.close()
        packets.append(playout.pull(buffer))
    assert {len(packet) for packet in packets} == {480}
    return np.concatenate(packets), playout, buffer


def sounding_s(audio):
    return sum(end - start for start, end in sounds(audio))


@pytest.mark.parametrize("rate", [16000, 22050, 24000])
def test_a_tone_in_odd_chunks_keeps_its_pitch_and_length(rate):
    audio, playout, buffer = play(tone(5, rate), rate, sizes=(1, 333, 4097, 77, 1001))
    ((start, end),) = sounds(audio)
    assert end - start == pytest.approx(5, abs=0.003)
    assert pitch(audio) == pytest.approx(440, abs=0.3)
    assert not has_click(audio)
    assert (playout.underruns, buffer.source_position) == (0, 5 * rate)


@pytest.mark.parametrize("extra", [0, 1, 50, 119, 120, 121, 479])
def test_an_abrupt_end_never_clicks_wherever_it_falls_in_a_packet(extra):
    audio, _, _ = play(tone(1)[13 : 13 + 4800 + extra])
    assert not has_click(audio)
    assert sounding_s(audio) == pytest.approx((4800 + extra) / 24000, abs=0.007)


def test_a_slow_engine_gives_a_few_faded_pauses_and_loses_nothing():
    audio, playout, buffer = play(tone(5), speed=0.8)
    assert 1 <= playout.underruns <= 3
    assert len(sounds(audio)) == playout.underruns + 1
    assert buffer.played_samples == 5 * 24000
    assert sounding_s(audio) == pytest.approx(5, abs=0.01)
    assert not has_click(audio)


def test_one_stall_gives_one_pause():
    audio, playout, buffer = play(tone(5), speed=1.05, stall=(1.0, 1.4))
    assert (playout.underruns, len(sounds(audio)), buffer.played_samples) == (1, 2, 5 * 24000)
    assert not has_click(audio)


def test_the_threshold_carries_over_and_then_relaxes():
    _, playout, _ = play(tone(20), speed=0.5)
    assert 0.5 < playout.threshold_s < LEAD_S
    counted = playout.underruns
    play(tone(2), speed=0.8, playout=playout)
    assert playout.underruns == counted
    for _ in range(5):
        play(tone(1), playout=playout)
    assert playout.threshold_s == pytest.approx(0.045)


def test_waiting_for_text_is_no_underrun_and_holds_nothing_back():
    playout, buffer = Playout(24000), SpeechBuffer(24000)
    packets = []
    for _ in range(2):
        buffer.write(Chunk(tone(0.05, 22050), 22050, (0, 1), drained=True))
        packets += [playout.pull(buffer) for _ in range(20)]
    lengths = [end - start for start, end in sounds(np.concatenate(packets))]
    assert lengths == pytest.approx([0.05, 0.05], abs=0.003)
    assert playout.underruns == 0


@pytest.mark.parametrize("line_rate", [8000, 16000, 24000, 48000])
@pytest.mark.parametrize("rate", [22050, 24000])
def test_playing_starts_on_the_engines_shortest_first_chunk(rate, line_rate):
    playout, buffer = Playout(line_rate), SpeechBuffer(line_rate)
    buffer.write(Chunk(tone(MIN_FIRST_SOUND_S, rate), rate, (0, 1)))
    assert playout.pull(buffer).any()


@pytest.mark.parametrize(("margin_s", "level", "silent_packets"), [(0.03, 0.5, 1), (0, 0.004, 12)])
def test_speech_counts_as_audible_from_its_first_sound(margin_s, level, silent_packets):
    playout, buffer = Playout(24000), SpeechBuffer(24000)
    buffer.write(Chunk(np.concatenate([noise(margin_s, -50), tone(1, level=level)]), 24000, (0, 9)))
    for _ in range(silent_packets):
        playout.pull(buffer)
    assert not buffer.audible
    playout.pull(buffer)
    assert buffer.audible


def test_a_cut_fades_within_one_packet():
    playout, buffer = Playout(24000), SpeechBuffer(24000)
    buffer.write(Chunk(tone(1), 24000, (0, 100)))
    packets = [playout.pull(buffer) for _ in range(24)]
    playout.cut(buffer)
    packets += [playout.pull(None) for _ in range(3)]
    audio = np.concatenate(packets)
    assert sounds(audio)[0][1] == pytest.approx(0.5, abs=0.003)
    assert not has_click(audio)
    assert buffer.heard_chars == 50
