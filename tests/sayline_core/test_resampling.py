import numpy as np
import pytest

from sayline_core.audio.resampling import resample


@pytest.mark.parametrize("rates", [(22050, 16000), (16000, 8000), (22050, 48000), (16000, 16000)])
def test_a_recording_keeps_its_length_and_its_onset(rates):
    """The benchmarks time the voice's stop from the onset of a clip that they have resampled."""
    from_rate, to_rate = rates
    resampled = resample(np.repeat(np.int16([0, 8000]), from_rate // 2), *rates)
    assert len(resampled) == pytest.approx(to_rate, abs=1)
    assert np.argmax(resampled > 4000) == pytest.approx(to_rate / 2, abs=1)
