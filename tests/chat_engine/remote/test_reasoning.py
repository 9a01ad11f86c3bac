import pytest

from chat_engine.interface import ChatError, ChatMessage, KeepAlive, Prompt, Tool
from chat_engine.remote.thoughts import ThoughtFilter
from tests.support.chat_server import (
    HELLO,
    Call,
    chunk,
    in_turn,
    refusal,
    reply,
    said,
    talking_to,
)


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("starts_in_thought", "thought"),
    [
        (False, "<think>Is 1 <thought> 2?</think>"),
        (True, "<think>Is 1 <thought> 2?</think>"),
        (True, "Is 1 < 2?</think>"),
        (True, ""),
    ],
)
def test_thoughts_are_not_said_however_they_are_split(starts_in_thought, thought, size):
    text, thoughts = f"{thought}Yes, 1 < 2 <t", ThoughtFilter(starts_in_thought)
    pieces = [thoughts.feed(text[at : at + size]) for at in range(0, len(text), size)]
    assert "".join(pieces) + thoughts.end() == "Yes, 1 < 2 <t"


@pytest.mark.parametrize(
    "thinking",
    [
        [chunk(reasoning="Hm")] * 3,
        [chunk(reasoning_content="Hm", content="")] * 3,
        [chunk(content=[{"type": "thinking", "thinking": []}])] * 3,
        ["<think>", "Hm", "</think>"],
    ],
)
async def test_a_model_that_thinks_is_not_silent_and_is_logged_once(thinking, caplog):
    async with talking_to(in_turn("Hi.", *[[*thinking, "Yes."]] * 2)) as (_, chat_model):
        await reply(chat_model)
        assert not caplog.records
        for _ in range(2):
            parts = [part async for part in chat_model.respond(HELLO)]
            assert parts[:4] == [KeepAlive(), KeepAlive(), KeepAlive(), "Yes."]
    [warning] = caplog.messages
    assert "thinks before it answers" in warning


async def test_a_lone_closing_tag_is_expected_until_a_reply_has_none(caplog):
    thinking = ["They want", " a table.", "</think>", "For how", " many?"]
    cut_short = ["They want", chunk("length"), b"data: [DONE]\n\n"]
    script = in_turn(thinking, thinking, cut_short, thinking, "No thought.", "Nor here.")
    async with talking_to(script) as (_, chat_model):
        await chat_model.try_out()
        replies = [(await reply(chat_model))[:-1] for _ in range(5)]
    answer = ["For how", " many?"]
    assert replies == [answer, [], answer, ["No thought."], ["Nor", " here."]]
    assert caplog.text.count("--reasoning-parser") == 1


async def test_a_server_that_gains_a_reasoning_parser_streams_again():
    script = in_turn(["Hm</think>Hi."], [chunk(reasoning="Hm"), "For how", " many?"])
    async with talking_to(script) as (_, chat_model):
        assert await said(chat_model) == "Hi."
        assert (await reply(chat_model))[:-1] == ["For how", " many?"]


@pytest.mark.parametrize(
    ("complaint", "taken"),
    [
        ("Unrecognized request argument supplied: reasoning_effort", None),
        ("Model x does not support parameter reasoningEffort.", None),
        ("Reasoning is mandatory for this endpoint and cannot be disabled.", None),
        ("'reasoning_effort' does not support 'none'. Use 'minimal', 'low' or 'high'.", "minimal"),
        ("`reasoning_effort` must be one of `low`, `medium`, or `high`", "low"),
    ],
)
async def test_the_least_reasoning_that_the_server_takes_is_asked_for(complaint, taken):
    def script(body):
        return "Hi." if body.get("reasoning_effort") == taken else refusal(400, complaint)

    async with talking_to(script) as (server, chat_model):
        assert [await said(chat_model), await said(chat_model)] == ["Hi.", "Hi."]
    assert [body.get("reasoning_effort") for body in server.requests] == ["none", taken, taken]


async def test_a_complaint_about_something_else_does_not_turn_reasoning_on():
    def script(body):
        if "reasoning_effort" not in body and "tools" in body:
            return refusal(400, "Function tools need you to set reasoning_effort to 'none'.")
        text = body["messages"][-1]["content"]
        return "Hi." if text == "Hello." else refusal(400, f"Not allowed: {text}")

    async with talking_to(script) as (server, chat_model):
        with pytest.raises(ChatError, match="Not allowed"):
            await reply(chat_model, Prompt((ChatMessage("user", "I think so."),)))
        server.requests.clear()
        assert await said(chat_model, Prompt(HELLO.messages, (Tool("weather"),))) == "Hi."
    assert [body["reasoning_effort"] for body in server.requests] == ["none"]


def after(*calls):
    results = (ChatMessage("tool", "Rain.", tool_call_id=call.id) for call in calls)
    return Prompt((*HELLO.messages, ChatMessage("assistant", "", calls), *results))


def details(type, **fields):
    return {"type": f"reasoning.{type}", "index": 0, **fields}


@pytest.mark.parametrize(
    ("deltas", "returned"),
    [
        ([{"reasoning": "Look."}], {}),
        (
            [{"reasoning_content": "Look"}, {"reasoning_content": " out."}],
            {"reasoning_content": "Look out."},
        ),
        (
            [
                {"reasoning_details": [details("text", text="Look", signature="")]},
                {"reasoning_details": [details("text", text=" out.")]},
                {"reasoning_details": [details("text", signature="s")]},
                {"reasoning_details": [details("encrypted", data="d")]},
            ],
            {
                "reasoning_details": [
                    details("text", text="Look out.", signature="s"),
                    details("encrypted", data="d"),
                ]
            },
        ),
    ],
)
async def test_reasoning_goes_back_with_its_tool_calls(deltas, returned):
    script = in_turn([*(chunk(**delta) for delta in deltas), Call("a"), Call("b")], "Rain.")
    async with talking_to(script) as (server, chat_model):
        *calls, _ = await reply(chat_model)
        await reply(chat_model, after(*calls))
    message = server.requests[1]["messages"][1]
    assert {name: message[name] for name in message if "reasoning" in name} == returned


@pytest.mark.parametrize("thoughts", [("Ann's", "Bob's"), ("Ann's", None), (None, "Bob's")])
async def test_one_conversation_never_gets_anothers_reasoning(thoughts):
    call = chunk(tool_calls=[{"id": "call_0", "function": {"name": "f"}}])
    script = in_turn(*([chunk(reasoning_content=each), call] for each in thoughts), "A.", "B.")
    async with talking_to(script) as (server, chat_model):
        for each in [(await reply(chat_model))[0] for _ in thoughts]:
            await reply(chat_model, after(each))
    sent = tuple(body["messages"][1].get("reasoning_content") for body in server.requests[2:])
    assert sent == thoughts


@pytest.mark.parametrize(
    ("complaint", "taken"),
    [
        ("The reasoning_content in the thinking mode must be passed back.", ["Look.", " "]),
        ("Property 'reasoning_content' is unsupported", [None, None]),
    ],
)
async def test_a_server_may_want_reasoning_on_every_message_or_on_none(complaint, taken):
    def script(body):
        if not (answers := [each for each in body["messages"] if each["role"] == "assistant"]):
            return [chunk(reasoning_content="Look."), Call("weather")]
        sent = [each.get("reasoning_content") for each in answers]
        return "Rain." if sent == taken else refusal(400, complaint)

    async with talking_to(script) as (_, chat_model):
        call, _ = await reply(chat_model)
        assert await said(chat_model, Prompt(after(call).messages + HELLO.messages)) == "Rain."
