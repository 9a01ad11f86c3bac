import numpy as np

from media_server.playout.phrase_cache import PhraseCache
from sayline.bench.calls.server import Reciter
from sayline_core.tasks import background
from tests.support.doubles import until
from tts_engine.interface import SpeechRequest


async def test_a_phrase_that_never_ends_is_given_up(caplog):
    caplog.set_level("INFO")
    phrases = PhraseCache(Reciter(np.ones(24000, np.int16), 1), wait_text="a", fallback_text="b")
    async with background(phrases.run(), "phrases"):
        await until(lambda: caplog.text.count("too long") == 2)
    assert not phrases.find(SpeechRequest(), "a")
