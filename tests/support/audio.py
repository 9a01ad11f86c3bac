"""Makes and examines test signals."""

import re

import numpy as np


def tone(seconds, rate=24000, hz=440, level=0.5):
    return (
        np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate) * level * 32767
    ).astype(np.int16)


def noise(seconds, dbfs, rate=24000):
    samples = np.random.default_rng(0).normal(0, 32768 * 10 ** (dbfs / 20), round(seconds * rate))
    return samples.astype(np.int16)


def pitch(pcm, rate=24000):
    return np.abs(np.fft.rfft(pcm)).argmax() * rate / len(pcm)


def strength(pcm, hz, rate=24000):
    """The amplitude at one frequency, as a share of full scale."""
    wave = np.exp(2j * np.pi * hz * np.arange(len(pcm)) / rate) * np.hanning(len(pcm))
    return abs(pcm @ wave) * 4 / len(pcm) / 32768


def has_click(pcm, hz=440, level=0.5, rate=24000):
    """Whether the signal ever moves faster than a tone of this pitch and level can."""
    steepest = 2 * np.pi * hz / rate * level * 32768
    return np.abs(np.diff(pcm.astype(int), prepend=0, append=0)).max() > 1.15 * steepest


def sounds(pcm, rate=24000, floor=200):
    """The stretches of sound, as (start, end) in seconds. Gaps under 10 ms do not count."""
    loud = np.flatnonzero(np.abs(pcm.astype(int)) > floor)
    runs = np.split(loud, np.flatnonzero(np.diff(loud) > rate // 100) + 1)
    return [(run[0] / rate, run[-1] / rate) for run in runs if len(run)]


def received(caller):
    return np.concatenate([packet.pcm for packet in caller.received])


def words(text):
    return re.findall(r"[a-z']+", text.lower())
