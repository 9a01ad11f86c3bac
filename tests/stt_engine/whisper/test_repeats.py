import re

import numpy as np
import pytest

from stt_engine.whisper.repeats import MAX_REPEATS, recounted, without_loop
from tests.support.speaking import say

JOHN, LINDA = "en_US-john-medium", "en_US-ljspeech-medium"


@pytest.mark.parametrize(
    ("voice", "text", "times", "word", "count"),
    [
        (JOHN, "no no no no no no no.", 1, "no", 7),
        (LINDA, "wait wait wait wait wait wait wait wait.", 1, "wait", 8),
        (JOHN, "five five five five five.", 1, "5|five", 5),
        (JOHN, "7777777.", 1, "7|seven", 7),
        (LINDA, "Zero.", 7, "0|zero", 7),
        (LINDA, "The code is four two zero zero zero zero zero.", 1, "0|zero", 5),
        (JOHN, "It costs ten thousand dollars.", 1, "0", 4),
    ],
)
async def test_as_many_are_written_as_were_said(piper, ear, voice, text, times, word, count):
    heard = ear.transcribe(np.tile(await say(piper, voice, text), times), "en")
    assert len(re.findall(word, heard.lower())) == count, heard


@pytest.mark.parametrize("times", [1, 3])
async def test_a_loop_is_as_long_as_what_was_said(piper, ear, scripted, times):
    pcm = np.tile(await say(piper, JOHN, "No."), times)
    scripted(lambda **_: ["Ġno", ","] * 100)
    assert ear.transcribe(pcm, "en") == ", ".join(["no"] * times)


def bursts(count):
    """A spectrogram."""
    return np.tile(np.pad(np.hanning(20), 10), (80, count))


@pytest.mark.parametrize(
    ("written", "said", "looped", "text"),
    [
        ("No, no, no, no, no.", 4, False, "No, no, no, no."),
        ("77777", 7, False, "7777777"),
        ("10000", 2, False, "10000"),
        ("1,000", 4, False, "1,000"),
        ("hold on. hold on. hold on. hold on. hold", 2, True, "hold on. hold on"),
        ("0" * 60, 6, False, "000000"),
        ("tick " * 100, 60, True, " ".join(["tick"] * MAX_REPEATS)),
        ("[beep] " * 9, 4, True, "[beep]"),
    ],
)
def test_the_sound_corrects_a_count_only_within_reason(written, said, looped, text):
    tokens = [f"Ġ{word}" for word in written.split()]
    assert recounted(tokens, lambda *_: bursts(said), looped=looped).strip() == text


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("hold on . hold on . hold on . hold", "hold on ."),
        ("so m m m m m", "so m"),
        ("well no no", "well no no"),
        ("a b a c a d", "a b a c a d"),
        ("", ""),
    ],
)
def test_a_loop_is_cut_to_one_round(written, kept):
    assert without_loop(written.split()) == kept.split()
