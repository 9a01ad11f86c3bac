"""The delay pattern, the codec and its stream, against transformers' whole decode."""

import sys
from itertools import pairwise

import numpy as np
import pytest
import torch

from tests.support.higgs import random_frames, seam_errors_db, stream_chunks
from tts_engine.engine.scheduler import WELL_FED_S
from tts_engine.interface import LEAD_S
from tts_engine.models.higgs import vocoder
from tts_engine.models.higgs.codec import FRAME_SAMPLES, resample
from tts_engine.models.higgs.delay import BEGIN, END, Pattern, to_rows
from tts_engine.models.higgs.vocoder import REACH_FRAMES, STRIDE_FRAMES, FrameStream, vocode

FRAME_S = 0.04


class Echo:
    """A codec whose samples are their frame's first code."""

    def __init__(self):
        self.shapes = []

    def decode(self, frames):
        self.shapes.append(frames.shape[:2])
        return frames[..., 0].repeat(FRAME_SAMPLES, 1).astype(np.float32)


def schedule(count, first_chunk_frames=None):
    """For each chunk, how many frames had been added and how many it has."""
    stream, chunks = FrameStream(first_chunk_frames), []
    for frame in random_frames(count):
        stream.add(frame)
        for chunk in vocode(Echo(), [stream]).values():
            chunks.append((stream.added_frames, len(chunk) // FRAME_SAMPLES))
    return chunks


@pytest.mark.parametrize("count", [1, 5, 20])
def test_the_delay_pattern_is_that_of_transformers(processor, count):
    frames = random_frames(count)
    marked = np.pad(frames, ((1, 1), (0, 0)), constant_values=((BEGIN, END), (0, 0)))
    rows = to_rows(frames)
    assert (rows == processor.build_delay_pattern(torch.tensor(marked).T[None])[0].T.numpy()).all()
    pattern = Pattern()
    undone = [frame for row in rows[1:] if (frame := pattern.add(row)) is not None]
    assert np.array_equal(undone, frames) and pattern.ended


@pytest.mark.parametrize("first", [None, 0, 1, 20, 1000])
def test_every_frame_is_given_once_and_in_order(first):
    for count in (1, 6, 7, 8, 19, 90):
        frames = random_frames(count)
        streamed = np.concatenate(stream_chunks(Echo(), frames, first))
        assert np.array_equal(streamed, Echo().decode(frames[None])[0])


def test_the_decoder_looks_as_far_as_is_assumed(codec):
    frames = random_frames(25)[None].repeat(2, 0)
    frames[1, 12] = 0
    one, other = (codec.decode(each[None])[0] for each in frames)
    changed = np.flatnonzero(one != other) // FRAME_SAMPLES
    assert (changed[0], changed[-1]) == (12 - REACH_FRAMES, 12 + REACH_FRAMES)


@pytest.mark.parametrize("count", [1, 9, 45])
def test_the_stream_is_as_long_as_the_whole_decode(codec, processor, count):
    frames = random_frames(count)
    whole = processor.decode(torch.from_numpy(to_rows(frames))[None]).numpy()
    exact = np.concatenate(stream_chunks(codec, frames, first_chunk_frames=0))
    assert len(np.concatenate(stream_chunks(codec, frames))) == len(exact) == len(whole)
    assert np.abs(exact - whole).max() < 0.01 * whole.std()
    assert whole.std() > 0.01


def test_seams_start_close_and_become_exact(codec, monkeypatch):
    errors = seam_errors_db(codec, random_frames(60))
    assert errors.max() < -8
    assert errors[7:].max() < -60
    monkeypatch.setattr(vocoder, "REACH_FRAMES", 0)
    assert seam_errors_db(codec, random_frames(60)).min() > -8


def test_a_chunk_starts_where_the_last_was_heading(codec):
    frames = random_frames(12)
    first, second, _ = stream_chunks(codec, frames)
    assert second[0] == pytest.approx(codec.decode(frames[None, :7])[0, len(first)], abs=1e-6)


def test_strides_start_small_and_grow():
    strides = [frames for _, frames in schedule(100)]
    assert strides == sorted(strides) and (strides[0], strides[-1]) == (4, STRIDE_FRAMES)
    assert [frames for _, frames in schedule(60, 20)][:2] == [20, STRIDE_FRAMES]
    assert schedule(60, 1)[0][1] == 1
    assert {frames for _, frames in schedule(60, 0)} == {STRIDE_FRAMES}


@pytest.mark.parametrize("first", [None, 0, 1, 3, 20])
def test_playback_never_stalls_at_the_slowest_pace_that_is_admitted(first):
    row_s = 0.8 * FRAME_S
    chunks = schedule(300, first)
    given = 0
    for added, frames in chunks:
        assert (added - chunks[0][0]) * row_s <= given * FRAME_S + 1e-9
        given += frames
    assert max(b[0] - a[0] for a, b in pairwise(chunks)) * row_s < WELL_FED_S
    assert STRIDE_FRAMES * FRAME_S < LEAD_S


def test_streams_share_a_decode_and_keep_only_a_window():
    echo, streams = Echo(), [FrameStream(), FrameStream(), FrameStream(0)]
    for frame in random_frames(400):
        for stream in streams:
            stream.add(frame)
        vocode(echo, streams)
    assert max(frames for _, frames in echo.shapes) == STRIDE_FRAMES + 2 * REACH_FRAMES
    assert max(batch for batch, _ in echo.shapes) >= 2


def test_a_batch_sounds_as_its_streams_do_alone(codec):
    frames = [random_frames(count, seed=count) for count in (20, 14, 9)]
    heard = {FrameStream(): [] for _ in frames}
    for index in range(21):
        for stream, own in zip(heard, frames, strict=True):
            stream.add(own[index]) if index < len(own) else stream.close()
        for stream, chunk in vocode(codec, list(heard)).items():
            heard[stream].append(chunk)
    for chunks, own in zip(heard.values(), frames, strict=True):
        alone = np.concatenate(stream_chunks(codec, own))
        np.testing.assert_allclose(np.concatenate(chunks), alone, atol=1e-3)


@pytest.mark.parametrize(("hertz", "gain"), [(440, 1), (3000, 1), (11000, 0)])
def test_resampling_keeps_speech_and_drops_what_would_alias(hertz, gain):
    def tone(rate):
        return torch.sin(2 * torch.pi * hertz * torch.arange(rate // 10) / rate)[None, None]

    error = resample(tone(24000), 24000, 16000) - gain * tone(16000)
    assert error[..., 20:-20].abs().max() < 0.01


@pytest.mark.parametrize("samples", [960, 961, 1439, 1441, 4799])
def test_any_length_is_encoded(codec, samples):
    frames = codec.encode(np.random.default_rng(0).normal(0, 0.1, samples).astype(np.float32))
    assert frames.shape == (-(-samples // FRAME_SAMPLES), 8)


def test_nothing_is_left_in_torchaudios_place(codec):
    assert isinstance(sys.modules.get("torchaudio", sys), type(sys))
