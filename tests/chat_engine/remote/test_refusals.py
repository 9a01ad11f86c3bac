"""Which refusals are retried, and what the log says of the rest."""

import asyncio
import json
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from chat_engine.interface import ChatError, ChatMessage, Prompt, ToolCall
from sayline_core.logs.setup import TextLines
from tests.support.chat_server import DROP, in_turn, refusal, reply, said, talking_to

KEY = "sk-proj-0123456789abcdefWXYZ"
WORDS = "I am Zoë Rumpelstiltskin,\nand my card is 4111 1111. It is for you. 我叫张三"
PROMPT = Prompt(
    (
        ChatMessage("system", "Take the bookings for Luigi's."),
        ChatMessage("user", WORDS),
        ChatMessage("assistant", "", (ToolCall("1", "book", json.dumps({"at": "Café\nRouge"})),)),
        ChatMessage("tool", "That.", tool_call_id="1"),
    )
)


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The pauses between retries, which move a clock of their own and take no time."""
    taken = []

    async def sleep(seconds):
        taken.append(seconds)

    loop = SimpleNamespace(time=lambda: sum(taken))
    stand_in = SimpleNamespace(**vars(asyncio) | {"sleep": sleep, "get_running_loop": lambda: loop})
    monkeypatch.setattr("sayline_core.model_server.asyncio", stand_in)
    return taken


@pytest.mark.parametrize("status", [408, 409, 429, 500, 503, 529])
async def test_a_transient_refusal_is_retried_twice(status, pauses):
    script = in_turn(*(refusal(status, "Later") for _ in range(5)), "Hi.")
    async with talking_to(script) as (server, chat_model):
        with pytest.raises(ChatError, match=rf"{status} \(Later\)"):
            await reply(chat_model)
        assert len(server.requests) == 3
        assert await said(chat_model) == "Hi."
    assert pauses == pytest.approx([0.25, 0.75] * 2, rel=0.25)


async def test_a_failure_before_the_first_chunk_is_retried(pauses):
    overloaded = {"error": {"message": "Overloaded", "code": 502}}
    async with talking_to(in_turn([DROP], [overloaded], "Hi.")) as (_, chat_model):
        assert await said(chat_model) == "Hi."
    assert pauses[0] == 0


@pytest.mark.parametrize(
    "script",
    [
        lambda _: refusal(429, "Pay up", code="insufficient_quota"),
        lambda _: refusal(429, "Later", {"Retry-After": "20"}),
        lambda _: refusal(503, "Later", {"Retry-After": formatdate(time.time() + 60, usegmt=True)}),
        lambda _: refusal(401, "Who?"),
        lambda _: refusal(413, "Too long"),
        ["Well", {"error": {"message": "Overloaded", "code": 502}}],
    ],
)
async def test_nothing_is_retried_in_vain_or_after_a_word(script):
    async with talking_to(script) as (server, chat_model):
        with pytest.raises(ChatError):
            await reply(chat_model)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Retry-After": "1"}, [1, 1]),
        ({"Retry-After": "2"}, [2]),
        ({"Retry-After": "2", "retry-after-ms": "1200"}, [1.2, 1.2]),
        *(({"Retry-After": junk}, [0.25, 0.75]) for junk in ("soon", "nan", "-1")),
    ],
)
async def test_retry_after_is_heeded_for_three_seconds_in_all(headers, expected, pauses):
    async with talking_to(lambda _: refusal(429, "Later", headers)) as (_, chat_model):
        with pytest.raises(ChatError):
            await reply(chat_model)
    assert pauses == pytest.approx(expected, rel=0.25)


RATE_LIMIT = "Rate limit reached for gpt-4o in organization org-x9Qz. Please try again in 20s."


@pytest.mark.parametrize(
    ("status", "complaint", "logged"),
    [
        (429, RATE_LIMIT, RATE_LIMIT),
        (403, "Region not supported", "Region not supported"),
        (401, f"Wrong key {KEY}", "Wrong key ***"),
        (401, "Wrong keys: sk-pr****YZ, ...WXYZ, sk-proj-01...", "Wrong keys: *** *** ***"),
        (400, f"Flagged: {WORDS}", "Flagged: [withheld]"),
        (400, f"Flagged: {json.dumps(WORDS)}", 'Flagged: "[withheld]"'),
        (400, f"Flagged: {WORDS.encode()}", "Flagged: b'[withheld]'"),
        (400, "Flagged: 'RUMPELST...tskin', 4111", "Flagged: '[withheld]"),
        (400, "Flagged: that", "Flagged: [withheld]"),
        (400, "Flagged: 无效张三", "Flagged: [withheld]"),
        (400, "Flagged: Rouge, Café, Luigi", "Flagged: [withheld]"),
        (500, 'Bad call: raw=\'{"who": "Zed"\', err=EOF', "Bad call: raw=[withheld]"),
        (400, "Flagged: \ud83d", "Flagged: ?"),
    ],
)
async def test_the_log_has_the_complaint_but_no_key_and_no_ones_words(
    status, complaint, logged, caplog
):
    async with talking_to(lambda _: refusal(status, complaint), KEY) as (_, chat_model):
        with pytest.raises(ChatError) as raised:
            await reply(chat_model, PROMPT)
    [record] = caplog.records
    line = TextLines(allows_text=False).format(record)
    assert line.endswith(f" WARNING The chat server answered {status}: {logged}")
    if status not in (401, 403):
        assert complaint[:8] in str(raised.value)
