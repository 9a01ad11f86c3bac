"""GPT-SoVITS's dialect, and the XTTS one that SillyTavern also speaks."""

from itertools import pairwise
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from signaling.speech import job as order
from signaling.speech.dialects.sovits_cuts import Method, cut
from signaling.speech.fields import voice_for_path
from tests.support.audio import pitch, sounds
from tests.support.doubles import PAUSE_S
from tests.support.servers import get
from tests.support.speech import THREE, decode, pcm_of, samples, speak
from tts_engine.interface import Voices

CLAUSES = "First of all, the second part. Then a third"
NINE = "".join(f"clause {letter}, " for letter in "abcdefghi")


@pytest.mark.parametrize(
    ("method", "fragments"),
    [
        ("cut0", ["One thing, and another. More.\n\n", "A new line."]),
        ("cut1", [NINE[:39], NINE[39:]]),
        ("cut1", [NINE[:70]]),
        ("cut2", [NINE[:59], NINE[59:] + NINE[:40]]),
        ("cut2", [NINE]),
        ("cut3", ["你好，世界。", "今天怎么样？很好。"]),
        ("cut4", ["It is 3.5, or so.", " Is it? Yes."]),
        ("cut5", ["Hello,", " world!", "你好，世界。", " The end"]),
        ("cut5", ["Oh, well...", ' "Really?!"', " Quite so. Ok"]),
        ("cut5", ["Ask Dr. Lee for $1,000.50,", " e.g. at example.com."]),
        ("cut5", ["Hello,\n...\n", "world."]),
    ],
)
def test_cuts(method, fragments):
    assert cut("".join(fragments), method) == fragments


@settings(deadline=None, max_examples=200)
@given(st.text('ab1 ,.。\n"', min_size=1, max_size=80), st.sampled_from(get_args(Method)))
def test_cutting_loses_nothing_and_leaves_no_fragment_without_words(text, method):
    fragments = cut(text, method)
    assert "".join(fragments) == text
    assert len(fragments) == 1 or all(any(map(str.isalnum, each)) for each in fragments)


@pytest.mark.parametrize("speed", [1, 2])
@pytest.mark.parametrize("streaming_mode", [False, True, 2])
async def test_each_fragment_is_followed_by_the_interval(http, streaming_mode, speed):
    fields = {"streaming_mode": streaming_mode, "fragment_interval": 0.5, "speed_factor": speed}
    response = await http.post("/tts", json={"text": CLAUSES} | fields)
    assert (response.content_length is None) == bool(streaming_mode)
    pcm = decode(await response.read())
    spoken = sounds(pcm)
    pauses = [after[0] - before[1] for before, after in pairwise([*spoken, (len(pcm) / 24000,)])]
    assert pauses == pytest.approx([0.5] * 3, abs=0.025)
    lengths = [(end - start) * speed for start, end in spoken]
    assert lengths == pytest.approx([0.65, 0.85, 0.65], abs=0.1)


async def test_a_text_of_many_fragments_is_spoken_to_its_end(http, backend, monkeypatch):
    monkeypatch.setattr(order, "_PARTS_AT_ONCE", 4)
    assert len(sounds(decode(await speak(http, "/tts", text=NINE)))) == 9
    spoken = sorted(job.piece.text.strip(" ,.") for job in backend.started)
    assert spoken == NINE.split(", ")[:9]


async def test_sentences_within_a_fragment_have_the_usual_pause_and_not_its_interval(http):
    audio = await speak(http, "/tts", text=THREE, text_split_method="cut0", fragment_interval=1)
    (_, end), (start, _), _ = sounds(decode(audio))
    assert start - end == pytest.approx(PAUSE_S, abs=0.002)


async def test_a_query_says_the_same_as_a_body(http, backend):
    fields = {
        "text": CLAUSES,
        "text_lang": "ALL_zh",
        "ref_audio_path": "C:\\voices\\1000.wav",
        "prompt_text": "Unused.",
        "prompt_lang": "zh",
        "seed": -1,
        "top_k": 15,
        "media_type": "raw",
        "streaming_mode": "False",
    }
    response = await http.get("/tts", params=fields)
    assert (response.content_type, response.headers["X-Sample-Rate"]) == ("audio/raw", "32000")
    raw = await response.read()
    assert raw == await speak(http, "/tts", **fields)
    assert pitch(samples(raw), 32000) == pytest.approx(1000, abs=2)
    job = backend.started[0]
    assert (job.language, job.sampling.top_k) == ("zh", 15)


@pytest.mark.parametrize("media_type", ["wav", "ogg", "aac", "mp3", "flac"])
async def test_what_sillytavern_sends_gets_one_continuous_file(http, media_type):
    fields = {"text": CLAUSES, "media_type": media_type, "streaming_mode": "true", "batch_size": 1}
    for voice in ({"ref_audio_path": "./参考音频/1000.wav"}, {"target_voice": "1000"}):
        response = await http.post("/", json=fields | voice)
        assert response.content_type == f"audio/{media_type}".replace("mp3", "mpeg")
        pcm = decode(await response.read())
        assert len(sounds(pcm, floor=4000)) == 3 and pitch(pcm) == pytest.approx(1000, abs=2)


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"text": ""}, "text: must not be empty"),
        ({"ref_audio_path": __file__}, "no voice 'test_sovits'"),
        ({"ref_audio_path": "http://localhost/440.wav"}, "POST /v1/voices"),
        ({"ref_audio_path": "data:audio/wav;base64,AAAA/440"}, "POST /v1/voices"),
        ({"text_split_method": "cut6"}, "'cut5'"),
        ({"media_type": "silk"}, "media_type"),
        ({"streaming_mode": 4}, "streaming_mode: must be an integer from 0 to 3"),
        ({"speed_factor": 0}, "speed_factor: must be a number from 0.25 to 4"),
        ({"fragment_interval": -1}, "fragment_interval: must be a number from 0 to 5"),
    ],
)
async def test_refusals_have_a_message(http, fields, says):
    response = await http.post("/tts", json={"text": "Hi"} | fields)
    assert response.status == 400 and says in (await response.json())["message"]


async def test_a_failure_has_a_message_too(http):
    response = await http.post("/tts", json={"text": "It breaks"})
    assert response.status == 500 and "broke" in (await response.json())["message"]


async def test_sillytaverns_xtts_provider(http):
    usual = await pcm_of(http, THREE, voice="1000")
    speaker = (await get(http, "/speakers"))[1]
    assert (speaker["name"], speaker["voice_id"]) == ("1000", "1000")
    preview = await http.get(URL(speaker["preview_url"]).relative())
    assert pitch(decode(await preview.read())) == pytest.approx(1000, abs=2)

    fields = {"text": THREE, "speaker_wav": "1000", "language": "en"}
    assert np.array_equal(decode(await speak(http, "/tts_to_audio/", **fields)), usual)
    await speak(http, "/set_tts_settings", speed="1", repetition_penalty="5")
    refused = await http.post("/set_tts_settings", json={"speed": "2"})
    assert (refused.status, (await refused.json())["error"]["param"]) == (400, "speed")
    assert np.array_equal(decode(await speak(http, "/tts_to_audio/", **fields)), usual)
    streamed = await http.get("/tts_stream/", params=fields | {"speed": "2"})
    assert len(decode(await streamed.read())) == pytest.approx(len(usual) / 2, abs=480)
    assert (await http.post("/tts_to_audio/", json=fields | {"speaker_wav": "x"})).status == 400


@pytest.mark.parametrize(
    ("text_lang", "text", "language"),
    [
        ("zh", "It costs $3", None),
        ("zh", "It is 三", "zh"),
        ("ja", "はい", "ja"),
        ("all_zh", "OK", "zh"),
        ("en", "OK", "en"),
        ("auto", "你好", None),
    ],
)
async def test_a_mixed_language_counts_only_for_a_text_that_has_some(
    http, backend, text_lang, text, language
):
    await speak(http, "/tts", text=text, text_lang=text_lang)
    assert backend.started[0].language == language


async def test_the_fields_of_every_dialect_are_not_ignored(http, backend):
    fast = await speak(http, "/tts", text="Hello", speed=2, language="de")
    assert backend.started[0].language == "de"
    assert fast == await speak(http, "/tts", text="Hello", speed_factor=2)
    assert len(fast) < len(await speak(http, "/tts", text="Hello"))


def test_a_path_can_name_a_voice_that_two_engines_have():
    voices = Voices(["ada", "other/ada"])
    assert voice_for_path("./voices/other/ada.wav", voices, "ref_audio_path") == "other/ada"
    assert voice_for_path("./voices/ada.wav", voices, "ref_audio_path") == "ada"
