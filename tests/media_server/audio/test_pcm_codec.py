"""G.711 against FFmpeg's, and the caller's stream through the resampler."""

from itertools import pairwise
from pathlib import Path

import av
import numpy as np
import pytest

from media_server.audio.g711 import ALAW, MULAW
from media_server.audio.pcm_codec import PcmCodec
from sayline_core.audio.resampling import CubicResampler
from tests.support.audio import pitch, strength, tone

LAWS = pytest.mark.parametrize(("law", "codec"), [(MULAW, "pcm_mulaw"), (ALAW, "pcm_alaw")])
FORMATS = [("mulaw", 8000), ("alaw", 8000), *(("pcm", r) for r in (8000, 16000, 24000, 44100))]


def ffmpeg_decode(codec, data):
    decoder = av.CodecContext.create(codec, "r")
    decoder.sample_rate, decoder.layout = 8000, "mono"
    return decoder.decode(av.Packet(data))[0].to_ndarray()[0]


@LAWS
def test_every_code_means_what_it_does_to_ffmpeg(law, codec):
    codes = bytes(range(256))
    assert np.array_equal(law.decode(codes), ffmpeg_decode(codec, codes))
    assert np.array_equal(law.decode(law.encode(law.decode(codes))), law.decode(codes))


@LAWS
def test_every_sample_gets_a_level_beside_it(law, codec):
    samples = np.arange(-32768, 32768).astype(np.int16)
    levels = np.unique(law.decode(bytes(range(256))))
    coded = ffmpeg_decode(codec, law.encode(samples))
    above = np.searchsorted(levels, samples)
    assert np.isin(np.searchsorted(levels, coded) - above, (-1, 0)).all()
    assert (np.diff(coded.astype(int)) >= 0).all()


def test_silence_has_its_usual_code():
    assert (MULAW.encode(np.zeros(1, np.int16)), ALAW.encode(np.zeros(1, np.int16))) == (
        b"\xff",
        b"\xd5",
    )


@pytest.mark.parametrize(("encoding", "rate"), FORMATS)
def test_any_split_gives_the_same_sound(encoding, rate):
    data = PcmCodec(encoding, rate).encode(tone(1, rate, hz=700))
    cuts = [0, 0, 1, *sorted(np.random.default_rng(0).integers(1, len(data), 200)), len(data)]
    wire = PcmCodec(encoding, rate)
    heard = np.concatenate([wire.decode(data[a:b]) for a, b in pairwise(cuts)])
    assert np.array_equal(heard, PcmCodec(encoding, rate).decode(data))
    assert pitch(heard, 16000) == pytest.approx(700, abs=1)
    assert strength(heard, 700, 16000) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(("encoding", "rate"), FORMATS)
def test_holds_back_no_more_than_3_ms(encoding, rate):
    wire, samples = PcmCodec(encoding, rate), 0
    for count in range(1, 50):
        samples += len(wire.decode(wire.encode(tone(0.02, rate))))
        assert 0 <= count * 320 - samples <= 48


@pytest.mark.parametrize(("rate", "hz", "ghost_hz"), [(8000, 3000, 5000), (48000, 10000, 6000)])
def test_makes_no_false_tones(rate, hz, ghost_hz):
    heard = PcmCodec("pcm", rate).decode(tone(1, rate, hz=hz).tobytes())
    assert strength(heard, ghost_hz, 16000) < 0.5 * 10 ** (-60 / 20)


def test_starts_no_threads():
    threads = Path("/proc/self/task")
    before, wires = len(list(threads.glob("*"))), [PcmCodec("mulaw", 8000) for _ in range(50)]
    for wire in wires:
        wire.decode(bytes(160))
    assert len(list(threads.glob("*"))) < before + len(wires)


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 24000, 48000])
def test_cubic_resampling_keeps_a_tone_in_its_place_however_its_packets_come(rate):
    resampler, size = CubicResampler(rate // 50, 320), rate // 50
    parts = np.split(tone(1, rate, hz=200), [size, 2 * size, 27 * size])
    pcm = np.concatenate([resampler.resample(part) for part in parts])
    assert 16000 - 4 <= len(pcm) <= 16000
    assert np.abs(pcm - tone(1, 16000, hz=200)[: len(pcm)])[2:].max() <= 2
