import pytest

from media_server.playout.speech import Speech
from tests.support.audio import tone
from tts_engine.interface import Chunk, SpeechRequest


@pytest.mark.parametrize(
    ("played", "rest", "heard"),
    [
        ("Hello wor", "ld.", "Hello"),
        ("Hello world", ". Bye", "Hello world"),
        ("Hello world. ", "Bye", "Hello world."),
        ("I don", "'t know", "I"),
        ("Hel", "lo", ""),
        ("你好今", "天", "你好今"),
    ],
)
def test_heard_text_ends_at_a_whole_word(played, rest, heard):
    speech = Speech("a", SpeechRequest(), interruptible=True, sample_rate=24000, now=0)
    speech.add_text(played + rest, now=0)
    speech.buffer.write(Chunk(tone(0.1 * len(speech.text)), 24000, (0, len(speech.text))))
    speech.buffer.read(2400 * len(played))
    assert speech.heard_text == heard
