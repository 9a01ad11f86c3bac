import json
from contextlib import aclosing, asynccontextmanager

import pytest
from aiohttp import web
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from pydantic import TypeAdapter

from chat_engine.chunks import ReplyReader
from chat_engine.interface import ChatError, ChatMessage, Finish, Prompt, Tool, ToolCall
from chat_engine.remote import RemoteChatModel
from chat_engine.thoughts import ThoughtFilter
from sayline_core.errors import ModelError
from tests.support.agent import STALL
from tests.support.chat_server import DROP, END, Call, chat_server, chunk
from tests.support.doubles import until

HELLO = Prompt((ChatMessage("user", "Hello."),))
WEATHER = Tool("weather", "Looks outside.", {"type": "object", "properties": {"city": {}}})


@asynccontextmanager
async def talking_to(script, key=None, model="scripted", **options):
    async with (
        chat_server(script, **options) as server,
        RemoteChatModel(server.url, key, model) as chat_model,
    ):
        yield server, chat_model


async def reply(chat_model, prompt=HELLO):
    return [part async for part in chat_model.respond(prompt)]


def refusal(status, message):
    return web.json_response({"error": {"message": message}}, status=status)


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


@pytest.mark.parametrize("size", [1, 3, 100])
def test_thoughts_are_not_said_however_they_are_split(size):
    text, thoughts = "<think>Is 1 <thought> 2?</think>Yes, 1 < 2 <t", ThoughtFilter()
    said = [thoughts.feed(text[at : at + size]) for at in range(0, len(text), size)]
    assert "".join(said) + thoughts.end() == "Yes, 1 < 2 <t"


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
    ("script", "said"),
    [
        (["Well", END], "broke off"),
        (["Well", DROP], "was lost"),
        ([b"data: {\n\n"], "malformed JSON"),
        ([{"choices": 3}], "not in OpenAI's form"),
        (["Well", {"error": {"message": "Out of memory"}}], "Out of memory"),
        (lambda _: refusal(500, "No luck with sesame"), r"500 \(No luck with \*\*\*\)"),
    ],
)
async def test_a_failed_reply_is_an_error_and_is_not_asked_for_twice(script, said):
    async with talking_to(script, "sesame") as (server, chat_model):
        with pytest.raises(ChatError, match=said):
            await reply(chat_model)
    assert len(server.requests) == 1


async def test_with_no_model_named_it_is_the_first_that_chats():
    async with talking_to("Hi.", model=None, models=("nomic-embed", "qwen")) as (_, chat_model):
        await chat_model.try_out()
        assert chat_model.model == "qwen"


async def test_a_model_that_the_server_lacks_is_found_out_at_the_start():
    async with talking_to(refusal(404, "No such model"), model="gone") as (_, chat_model):
        with pytest.raises(ModelError, match=r"No such model.*--llm-model"):
            await chat_model.try_out()
