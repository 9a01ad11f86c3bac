"""Text that a voice cannot say is never a silent success."""

import pytest

from tests.support.doubles import ToneBackend
from tests.support.servers import get
from tests.support.speech import pcm_of
from tts_engine.text import Reading

CHINESE = "我有3个苹果。"
ROUTES = [
    ("/v1/audio/speech", "input", {}),
    ("/v1/audio/speech", "input", {"stream": False}),
    ("/v1/audio/speech", "input", {"stream_format": "sse", "language": "zh"}),
    ("/predict", "prompt", {"normalize": False}),
    ("/tts", "text", {"text_lang": "zh"}),
    ("/tts_to_audio/", "text", {}),
]


class EnglishTones(ToneBackend):
    monolingual = True

    def reading(self, voice):
        return Reading("en-US")


@pytest.fixture
def backend():
    return EnglishTones()


async def warnings_of(http, text):
    await pcm_of(http, text, request_id="it")
    return (await get(http, "/v1/requests/it"))["warnings"]


@pytest.mark.parametrize(("path", "field", "options"), ROUTES)
async def test_another_script_is_refused(http, backend, path, field, options):
    response = await http.post(path, json={field: CHINESE, **options})
    assert (response.status, backend.started) == (400, [])
    assert "cannot read this script" in (await response.json())["error"]["message"]


async def test_another_script_is_an_error_on_both_sockets(http):
    async with http.ws_connect("/v1/audio/stream") as socket:
        await socket.send_json({"text": "你好，", "more": True})
        await socket.send_json({"text": "世界。"})
        assert (await socket.receive_json())["code"] == "invalid_request"
    async with http.ws_connect("/v1/tts/stream") as maya:
        await maya.receive_json()
        await maya.send_json({"type": "speak", "context_id": "a", "text": CHINESE})
        assert (await maya.receive_json())["code"] == "invalid_request"


async def test_markup_that_hides_all_the_text_is_refused(http):
    response = await http.post("/v1/audio/speech", json={"input": "<!-- Your code is 4821"})
    assert response.status == 400
    assert "never closed" in (await response.json())["error"]["message"]


@pytest.mark.parametrize(
    ("text", "warnings", "said"),
    [
        ("Hello 你好 there. Bye.", ["unreadable_script"], "Hello there. Bye."),
        ("Hello.\n<!-- and more", ["unclosed_markup"], "Hello."),
        ("🙂", ["nothing_to_say"], ""),
    ],
)
async def test_the_rest_is_said_with_a_warning(http, backend, text, warnings, said):
    assert await warnings_of(http, text) == warnings
    assert " ".join(job.piece.text for job in backend.started).split() == said.split()


async def test_a_voice_of_many_languages_is_given_any_script(http, backend):
    backend.monolingual = False
    assert await warnings_of(http, "你好。") == []
    assert [job.piece.text for job in backend.started] == ["你好。"]
