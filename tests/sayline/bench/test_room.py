import numpy as np
import pytest

from sayline.bench.simulators.room import Room
from tests.support.audio import noise


@pytest.mark.parametrize("rate", [8000, 16000])
def test_the_echo_has_the_level_and_the_delay_asked_for(rate):
    played = noise(2, -25, rate)
    heard = Room(-15, 150, rate).reflect(played)
    assert np.flatnonzero(heard)[0] == 0.15 * rate
    assert 20 * np.log10(heard[rate:].std() / played.std()) == pytest.approx(-15, abs=0.5)


def test_chunks_give_the_same_echo_as_the_whole():
    played, room = noise(1, -20, 16000), Room(-10, 60, 16000)
    chunks = [room.reflect(chunk) for chunk in np.split(played, [0, 5, 325, 9000])]
    assert np.abs(np.concatenate(chunks) - Room(-10, 60, 16000).reflect(played)).max() <= 1
