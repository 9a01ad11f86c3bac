import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from media_server.echo.ring_buffer import RingBuffer


@settings(deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 25)), st.integers(-40, 40), st.integers(0, 40))
def test_it_gives_the_latest_audio_in_its_place_and_silence_around_it(chunks, offset, samples):
    buffer = RingBuffer(10)
    for length in chunks:
        buffer.record(np.arange(buffer.end, buffer.end + length, dtype=np.int16) + 1)
    position = buffer.end + offset
    for at, sample in enumerate(buffer.before(position, samples), position - samples):
        if not 0 <= at < buffer.end:
            assert sample == 0
        elif at >= buffer.end - 10:
            assert sample == at + 1
        else:
            assert sample in (0, at + 1)
