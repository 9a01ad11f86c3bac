from itertools import pairwise

import numpy as np
import pytest

from tts_engine.models.piper.alignment import word_ends


@pytest.mark.parametrize(
    ("alone", "together"),
    [
        ("ˈɒn|ðə|lˈɛft,|lˈʊk|fɔː|ˈeɪ|dˈɔː.", "ɒn|ðə| lˈɛft|, lˈʊk| fəɹ|ə| dˈɔː|."),
        ("juː|wˈʊd|hˈav|tuː|tʃˈeɪndʒ", "juː| wʊd|hˌav|tə| tʃˈeɪndʒ|"),
        ("ɪn|fˈɔːti tˈuː||dˈeɪz", "ɪn| fˈɔːti tˈuː|| dˈeɪz|"),
        ("ˈeɪ|ˈeɪ|ˈeɪ", "ɐ| ɐ| ɐ|"),
        ("|", "||"),
    ],
)
def test_words_are_found_though_espeak_joins_weakens_and_expands_them(alone, together):
    sentence = together.replace("|", "")
    ends = word_ends([list(word) for word in alone.split("|")], list(sentence))
    assert "|".join(sentence[a:b] for a, b in pairwise([0, *ends, None])) == together


def test_a_word_counts_as_spoken_before_the_pause_that_follows_it(piper):
    text, voice = "Well, the bus is late.", piper._voices["en_US-ljspeech-medium"]
    parts = [part for chunk, _ in voice.speak(text) for part in chunk]
    assert sorted({chars for _, chars in parts} - {0}) == [5, 9, 13, 16, 22]
    last = next(index for index, (_, chars) in enumerate(parts) if chars == len(text))
    spoken, rest = (
        np.concatenate([pcm for pcm, _ in p]) for p in (parts[: last + 1], parts[last + 1 :])
    )
    assert len(rest) > 0.05 * voice.sample_rate
    assert rest.std() < spoken.std() / 4
