"""What a call lets the holder of a token do and see."""

from contextlib import asynccontextmanager

import pytest

from chat_engine.interface import ChatError, ToolCall
from media_server.agent.agent import AgentConfig
from media_server.agent.limits import MAX_REPLY_TOKENS, REPLIES_PER_MINUTE, ReplyLimits
from media_server.agent.reply import ReplyOptions
from media_server.call.messages import Say
from media_server.call.visitors import MAX_ASK_CHARS
from tests.support.agent import ScriptedEar, ScriptedResponder
from tests.support.pitches import rigged, whole


@asynccontextmanager
async def visited(script=("400",)):
    model = ScriptedResponder(script)
    options = ReplyOptions("The secret is tea.", fallback="2000")
    async with rigged(ScriptedEar(), AgentConfig(model, False, options)) as rig:
        rig.model, rig.back_end = model, []
        rig.call.has_visitor = True
        rig.call.limit_replies(ReplyLimits())
        rig.call.events.watch(rig.back_end.append)
        rig.tell("configure", agent=True, voice="any", end_of_turn_ms=400, word_events=True)
        yield rig


@pytest.mark.parametrize(
    "message",
    [
        {"type": "say", "text": "900"},
        {"type": "tool_result", "id": "c1", "output": "paid"},
        {"type": "configure", "instructions": ""},
        {"type": "configure", "tools": [], "barge_in": False},
        {"type": "ask", "text": "x" * (MAX_ASK_CHARS + 1)},
    ],
    ids=lambda message: "-".join(message),
)
async def test_a_visitor_is_refused_what_belongs_to_the_operator_and_can_still_talk(message):
    async with visited() as rig:
        rig.tell(**message)
        [error] = rig.of("error")
        assert (error["code"], '"control"' in error["message"]) == ("forbidden_for_token", True)
        await rig.sound(0.8)
        await rig.run(2)
        assert rig.words == whole(400)
        assert rig.model.prompts[0].messages[0].text == "The secret is tea."
        assert rig.model.prompts[0].max_tokens == MAX_REPLY_TOKENS
        assert rig.of("caller.transcript") and rig.of("agent.text") and rig.of("speech.word")


@pytest.mark.parametrize(
    ("part", "secret", "codes"),
    [
        (ToolCall("c1", "refund", "{}"), "refund", []),
        (ChatError("429: the account org-77 is over its limit"), "org-77", ["reply_failed"]),
    ],
)
async def test_a_visitor_sees_no_tool_and_no_other_servers_words(part, secret, codes):
    async with visited([part]) as rig:
        rig.tell("ask", text="Well?")
        await rig.run(16)
        assert secret in str(rig.back_end)
        assert secret not in str(rig.events)
        assert [event["code"] for event in rig.of("error")] == codes


async def test_a_visitor_cannot_cut_off_a_notice():
    async with visited() as rig:
        rig.call.say(Say(text="900", interruptible=False))
        rig.call.say(Say(text="1000"))
        rig.tell("interrupt")
        await rig.run(1.5)
        assert rig.words == whole(900)


async def test_turns_in_a_loop_are_limited_and_a_spoken_one_only_waits():
    async with visited() as rig:
        for _ in range(250):
            rig.tell("ask", text="Again.")
            await rig.run(0.02)
        assert 20 <= len(rig.model.prompts) < REPLIES_PER_MINUTE
        assert {event["code"] for event in rig.of("error")} == {"rate_limited"}
        rig.model.script = ["500"]
        await rig.sound(0.8)
        await rig.run(4)
        assert rig.words[-1:] == whole(500)
