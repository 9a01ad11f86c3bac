"""The order of messages, judged by Mistral's own validator."""

import pytest
from aiohttp import web

from chat_engine.interface import ChatMessage, Prompt
from chat_engine.order import GO_ON, HOLD_ON, OPENING, in_order, tools_as_text
from chat_engine.remote.model import RemoteChatModel
from tests.support.chat_server import chat_server, said
from tests.support.chat_templates import packages
from tests.support.conversations import (
    ASSISTANT,
    CALL,
    NOTE,
    OUT_OF_TURN,
    RESULT,
    SYSTEM,
    USER,
    random_conversation,
)

NOTED = ChatMessage("user", f"[System: {NOTE.text}]\n\n{USER.text}")


@pytest.mark.parametrize(
    ("case", "ordered"),
    [
        ("a greeting", [SYSTEM, OPENING, ASSISTANT, USER]),
        ("instructions alone", [SYSTEM, OPENING]),
        ("nothing", [OPENING]),
        ("a reply after a reply", [SYSTEM, USER, ASSISTANT, GO_ON]),
        ("a later system message", [SYSTEM, USER, ASSISTANT, NOTED]),
        ("talk while a tool runs", [SYSTEM, USER, CALL, RESULT, HOLD_ON, USER]),
    ],
)
def test_the_missing_turns_are_filled_in(case, ordered):
    assert in_order(OUT_OF_TURN[case]) == ordered


def test_a_template_without_tools_is_told_of_them_as_text():
    told = f'{USER.text}\n\n[The tool book was called with {{"seats": 2}}: Booked.]'
    assert in_order(tools_as_text([USER, CALL, RESULT])) == [ChatMessage("user", told)]


def test_no_text_is_lost_and_what_is_in_order_stays_as_it_is():
    for seed in range(2000):
        messages = random_conversation(seed)
        ordered = in_order(messages)
        text = " ".join(each.text for each in ordered)
        assert all(text.count(each.text) == 1 for each in messages if each.text.strip())
        assert in_order(ordered) == ordered


@pytest.mark.parametrize("version", ["v3", "v7", "v13"])
async def test_mistral_takes_every_conversation(version, monkeypatch):
    monkeypatch.syspath_prepend(packages())
    from mistral_common.exceptions import MistralCommonException
    from mistral_common.protocol.instruct.request import ChatCompletionRequest
    from mistral_common.protocol.instruct.validator import ValidationMode, get_validator
    from mistral_common.tokens.tokenizers.base import TokenizerVersion

    validator = get_validator(TokenizerVersion(version), ValidationMode.serving)

    def mistral(body):
        try:
            request = ChatCompletionRequest.from_openai(body["messages"], model=body["model"])
            validator.validate_request(request)
        except MistralCommonException as error:
            return web.json_response({"object": "error", "message": str(error)}, status=400)
        return "Hi."

    as_given = [{"role": each.role, "content": each.text} for each in (SYSTEM, USER, ASSISTANT)]
    assert "Expected last role" in mistral({"model": "m", "messages": as_given}).text

    async with chat_server(mistral) as server, RemoteChatModel(server.url, None, "m") as model:
        for messages in (*OUT_OF_TURN.values(), *map(random_conversation, range(150))):
            assert await said(model, Prompt(messages)) == "Hi."
