"""Finding the server's model, and having it loaded."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from chat_engine.interface import ChatError
from chat_engine.remote.model import RemoteChatModel
from sayline_core.errors import ModelError
from tests.support.agent import STALL
from tests.support.chat_server import in_turn, refusal, reply, said, talking_to
from tests.support.doubles import until


async def test_with_no_model_named_the_first_that_chats_is_tried():
    models = ("nomic-embed", "whisper-large-v3", "playai-tts", "qwen", "llama")
    async with talking_to("Hi.", model=None, models=models) as (server, chat_model):
        await chat_model.try_out()
    assert [body["model"] for body in server.requests] == [chat_model.model] == ["qwen"]


async def test_no_model_is_chosen_from_a_long_list():
    async with talking_to("Hi.", model=None, models=[*"abcdefghijklm"]) as (server, chat_model):
        with pytest.raises(ModelError, match="lists 13 models; give --llm-model"):
            await chat_model.try_out()
    assert not server.requests


async def test_a_model_that_the_server_lacks_is_found_out_at_the_start():
    async with talking_to(refusal(404, "No such model"), model="gone") as (_, chat_model):
        with pytest.raises(ModelError, match=r"No such model.*--llm-model\.$"):
            await chat_model.try_out()


@asynccontextmanager
async def serving_only(route):
    """Yields its URL, and the headers of each request that it has answered."""
    headers = []

    async def answer(request):
        if request.path_qs != route:
            return web.Response(status=404)
        headers.append(request.headers)
        return web.json_response({"choices": [{"message": {"content": "Hi."}}]})

    async with RawTestServer(answer) as server:
        yield f"http://127.0.0.1:{server.port}", headers


async def test_a_server_whose_routes_have_no_version_needs_the_whole_url():
    async with serving_only("/chat/completions") as (url, _):
        async with RemoteChatModel(url, None, "sonar") as chat_model:
            with pytest.raises(ModelError, match=r"added /v1.*ends in /chat/completions"):
                await chat_model.try_out()
        async with RemoteChatModel(f"{url}/chat/completions", None, "sonar") as chat_model:
            assert await said(chat_model) == "Hi."


@pytest.mark.parametrize(
    ("root", "query", "key", "sent"),
    [
        ("/openai/deployments/mine", "?api-version=1", "sesame", ("sesame", None)),
        ("/openai/deployments/mine", "?api-version=1", "eyJ.a.b", (None, "Bearer eyJ.a.b")),
        ("/openai/v1", "", "sesame", (None, "Bearer sesame")),
    ],
)
async def test_azures_urls_work_with_or_without_the_route(root, query, key, sent):
    async with serving_only(f"{root}/chat/completions{query}") as (url, headers):
        for route in ("", "/chat/completions"):
            async with RemoteChatModel(f"{url}{root}{route}{query}", key, "mine") as chat_model:
                await chat_model.try_out()
    assert [(each.get("api-key"), each.get("Authorization")) for each in headers] == [sent] * 2


async def test_a_model_that_is_slow_to_load_goes_on_loading_after_the_start(monkeypatch):
    monkeypatch.setattr("chat_engine.remote.model._START_WAIT_S", 0)
    loaded = asyncio.Event()
    async with talking_to([loaded, "OK"]) as (server, chat_model):
        with pytest.raises(ChatError, match="may be loading"):
            await chat_model.try_out()
        await until(lambda: server.open)
        loaded.set()
        await until(lambda: not server.open)
        assert (len(server.requests), server.hung_up) == (1, 0)


async def give_up_on_a_reply(server, chat_model):
    """Closes a request before its first byte, as a timeout or a dropped draft does."""
    asked, hung_up = len(server.requests), server.hung_up
    waiting = asyncio.create_task(reply(chat_model))
    await until(lambda: len(server.requests) > asked)
    waiting.cancel()
    await until(lambda: server.hung_up > hung_up)


def trials():
    return [task for task in asyncio.all_tasks() if task.get_name() == "chat trial"]


async def test_one_request_stays_open_for_a_cold_model_until_the_server_stops():
    async with talking_to([STALL]) as (server, chat_model):
        await give_up_on_a_reply(server, chat_model)
        await until(lambda: len(server.requests) == 2)
        for _ in range(2):
            await give_up_on_a_reply(server, chat_model)
        assert (len(server.requests), server.open, len(trials())) == (4, 1, 1)
    assert not trials()


async def test_a_model_that_has_just_answered_is_not_warmed(monkeypatch):
    async with talking_to(in_turn("Hi.", [STALL], [STALL], [STALL])) as (server, chat_model):
        await reply(chat_model)
        await give_up_on_a_reply(server, chat_model)
        assert not trials()
        monkeypatch.setattr("chat_engine.remote.model._WARM_S", 0)
        await give_up_on_a_reply(server, chat_model)
        assert trials()
