import json
from contextlib import aclosing

import pytest
from aiohttp import web
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from pydantic import TypeAdapter

from chat_engine.interface import ChatError, ChatMessage, Finish, KeepAlive, Prompt, Tool, ToolCall
from chat_engine.remote.chunks import ReplyReader
from chat_engine.remote.model import RemoteChatModel
from sayline_core.errors import ModelError
from tests.support.agent import STALL
from tests.support.chat_server import (
    DROP,
    END,
    HELLO,
    Call,
    chunk,
    in_turn,
    refusal,
    reply,
    said,
    talking_to,
)
from tests.support.doubles import until

WEATHER = Tool("weather", "Looks outside.", {"type": "object", "properties": {"city": {}}})


async def test_text_streams_over_one_connection():
    async with talking_to("Hello to you.") as (server, chat_model):
        for _ in range(2):
            assert await reply(chat_model) == ["Hello", " to", " you.", Finish(10, 5)]
    assert len(server.connections) == 1


async def test_tool_calls_come_whole_and_go_back_in_openais_form():
    script = [Call("weather", {"city": "Oslo"}), Call("weather", {"city": "Lima"})]
    async with talking_to(script) as (server, chat_model):
        *calls, _ = await reply(chat_model, Prompt(HELLO.messages, (WEATHER,)))
        assert [json.loads(call.arguments)["city"] for call in calls] == ["Oslo", "Lima"]
        asked = ChatMessage("assistant", "", (calls[0],))
        result = ChatMessage("tool", "Rain.", tool_call_id=calls[0].id)
        tools = (Tool("other"), WEATHER)
        await reply(chat_model, Prompt((*HELLO.messages, asked, result), tools, WEATHER, 20))
    body, official = server.requests[1], TypeAdapter(CompletionCreateParamsStreaming)
    checked = official.validate_python(body)
    assert [message["role"] for message in checked["messages"]] == ["user", "assistant", "tool"]
    assert list(checked["tools"]) == body["tools"]
    assert body["messages"][1]["tool_calls"][0]["id"] == body["messages"][2]["tool_call_id"]
    assert [tool["function"]["name"] for tool in body["tools"]] == ["weather"]
    assert (body["tool_choice"], body["max_tokens"]) == ("required", 20)


def test_calls_that_share_an_index_and_an_old_id_are_told_apart():
    reader = ReplyReader(["call_0"])
    for arguments in ('{"a": 1}', '{"a": 2}', '{"a": '):
        function = {"name": "f", "arguments": arguments}
        reader.feed(chunk(tool_calls=[{"index": 0, "id": "call_0", "function": function}]))
    reader.feed(chunk("length"))
    first, second, finish = reader.end()
    assert (first, second) == (
        ToolCall(first.id, "f", '{"a": 1}'),
        ToolCall(second.id, "f", '{"a": 2}'),
    )
    assert len({first.id, second.id, "call_0"}) == 3
    assert finish.cut_short


async def test_a_server_that_does_not_stream_is_understood():
    whole = {"choices": [{"message": {"content": "Hi."}, "finish_reason": "length"}]}
    async with talking_to(web.json_response(whole)) as (_, chat_model):
        assert await reply(chat_model) == ["Hi.", Finish(cut_short=True)]


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
async def test_events_may_have_any_line_ending_and_comments_between_them(end):
    lines = [": ping", "data:", f"data:{json.dumps(chunk(content='Hi.'))}", "", "data: [DONE]"]
    async with talking_to([end.join(lines).encode(), END]) as (_, chat_model):
        assert await reply(chat_model) == ["Hi.", Finish()]


async def test_leaving_hangs_up():
    async with talking_to(["Well", STALL]) as (server, chat_model):
        async with aclosing(chat_model.respond(HELLO)) as parts:
            assert await anext(parts) == "Well"
        await until(lambda: server.hung_up)


async def test_fields_that_are_refused_are_not_sent_again():
    def script(body):
        if "stream_options" in body:
            return refusal(400, "Unknown field: stream_options")
        if "max_tokens" in body:
            return refusal(400, "'max_tokens' is not supported. Use 'max_completion_tokens'.")
        return "Hi."

    async with talking_to(script) as (server, chat_model):
        for _ in range(2):
            assert await reply(chat_model, Prompt(HELLO.messages, max_tokens=9)) == [
                "Hi.",
                Finish(),
            ]
    assert [body.get("max_completion_tokens") for body in server.requests] == [None, None, 9, 9]


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        (["Well", END], "broke off"),
        (["Well", DROP], "was lost"),
        ([b"data: {\n\n"], "malformed JSON"),
        ([{"choices": 3}], "not in OpenAI's form"),
        (["Well", {"error": {"message": "Out of memory"}}], "Out of memory"),
        (lambda _: refusal(400, "No luck with sesame"), r"400 \(No luck with \*\*\*\)"),
    ],
)
async def test_a_failed_reply_is_an_error_and_is_not_asked_for_twice(script, problem):
    async with talking_to(script, "sesame") as (server, chat_model):
        with pytest.raises(ChatError, match=problem):
            await reply(chat_model)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("pieces", "text"),
    [
        (["Hi \ud83d", "\ude00!"], "Hi 😀!"),
        (["\ud83d", "", "\ude00"], "😀"),
        (["A\ud83d", "B\ude00", "C\ud83d"], "A\ufffdB\ufffdC"),
    ],
)
async def test_an_emoji_may_be_split_between_chunks(pieces, text):
    async with talking_to(pieces) as (_, chat_model):
        assert await said(chat_model) == text


@pytest.mark.parametrize(
    ("pieces", "arguments"),
    [
        (['{"a": "\ud83d', '\ude00"}'], '{"a": "😀"}'),
        (['{"a":"\\ud83d', '\\ude00"}'], '{"a":"\\ud83d\\ude00"}'),
        (['{"a": "\ud83d', '"}'], '{"a": "\ufffd"}'),
        (['{"a": "\\ud83d', '"}'], '{"a": "\ufffd"}'),
        ([{"a": "\ud83d"}], '{"a": "\ufffd"}'),
        (['{"a": "\ud83d'], '{"a": "\ufffd'),
    ],
)
async def test_a_tool_call_has_no_lone_surrogate(pieces, arguments):
    functions = [{"name": "f\ud83d"}, *({"arguments": piece} for piece in pieces)]
    script = [chunk(tool_calls=[{"id": "\ude00", "function": each}]) for each in functions]
    async with talking_to(script) as (_, chat_model):
        assert (await reply(chat_model))[0] == ToolCall("\ufffd", "f\ufffd", arguments)


async def test_a_request_has_no_lone_surrogate_and_only_objects_as_arguments():
    given = ['{"a":1}', "", '{"a": ', "[1]", '{"a": NaN}', '{"a": "\\ud83d"}']
    calls = tuple(ToolCall(str(n), "f", arguments) for n, arguments in enumerate(given))
    messages = (ChatMessage("user", "Hi \ud83d"), ChatMessage("assistant", "", calls))
    async with talking_to("Hi.") as (server, chat_model):
        await reply(chat_model, Prompt(messages))
    user, assistant, *_ = server.requests[0]["messages"]
    assert user["content"] == "Hi \ufffd"
    sent = [call["function"]["arguments"] for call in assistant["tool_calls"]]
    assert sent == ['{"a":1}', "{}", "{}", "{}", "{}", '{"a": "\ufffd"}']


@pytest.mark.parametrize(("first", "text"), [([], "Rain."), (["I see."], "I see. Rain.")])
async def test_a_model_that_may_not_call_tools_but_does_is_asked_without_them(first, text):
    script = in_turn([*first, Call("weather")], ["Rain.", Call("weather")])
    async with talking_to(script) as (server, chat_model):
        *parts, finish = await reply(chat_model, Prompt(HELLO.messages, (WEATHER,), "none"))
    assert ("".join(parts), finish) == (text, Finish(10, 5))
    with_tools, without = server.requests
    assert with_tools["tool_choice"] == "none" and not {"tools", "tool_choice"} & without.keys()
    assert [each["content"] for each in without["messages"][1:2]] == first


@pytest.mark.parametrize(
    ("extra", "limit", "fields"),
    [
        ({"top_k": 3}, None, {"top_k": 3, "reasoning_effort": "none"}),
        ({"reasoning_effort": "high"}, None, {"reasoning_effort": "high"}),
        ({"reasoning_effort": None}, 9, {"max_tokens": 9}),
        ({"thinking": {"type": "enabled"}}, None, {"thinking": {"type": "enabled"}}),
        ({"reasoning_effort": None, "max_tokens": 5}, 9, {"max_tokens": 5}),
        ({"reasoning_effort": None, "max_completion_tokens": 50}, 9, {"max_completion_tokens": 9}),
    ],
)
async def test_extra_fields_win_over_ours(extra, limit, fields):
    async with talking_to("Hi.", extra=extra | {"stream_options": None}) as (server, chat_model):
        await reply(chat_model, Prompt(HELLO.messages, max_tokens=limit))
    messages = [{"role": "user", "content": "Hello."}]
    assert server.requests == [{"model": "scripted", "messages": messages, "stream": True} | fields]


def test_extra_fields_cannot_replace_the_conversation():
    with pytest.raises(ModelError, match="--llm-extra cannot set messages, stream,"):
        RemoteChatModel("http://127.0.0.1", None, None, {"stream": False, "messages": []})


async def test_each_fragment_of_a_tool_call_shows_that_the_model_is_at_work():
    async with talking_to([Call("weather", {"city": "Oslo"})]) as (_, chat_model):
        *waits, call, _ = [part async for part in chat_model.respond(HELLO)]
    # The name, four pieces of the arguments, the finish reason and the usage.
    assert (waits, call.name) == ([KeepAlive()] * 7, "weather")
