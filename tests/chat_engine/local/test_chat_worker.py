import asyncio
import sys
from contextlib import aclosing, suppress
from functools import partial

import pytest

from chat_engine.interface import ChatError, ChatMessage, Finish, Notice, Prompt, Tool, ToolCall
from chat_engine.local.worker import MAX_PENDING, WorkerChatModel
from sayline_core.supervisor import supervise_process
from sayline_core.tasks import background
from tests.support.doubles import until

# It says back what it is given, unless the last line is an order.
WORKER = """
import sys, time
from pathlib import Path
from chat_engine.interface import ChatError, Finish, Notice
from chat_engine.local.worker import run_chat_model

class Parrot:
    threads, read = 1, []

    def reply(self, lines, max_tokens):
        yield from (Notice("seen", text) for role, text in lines if role == "system")
        order = lines[-1][1]
        if order in ("fail", "refuse"):
            raise (ChatError if order == "refuse" else RuntimeError)("no template")
        while order in ("ramble", "lecture"):
            time.sleep(0.01)
            yield "la" if order == "ramble" else "This takes a while to say. "
        yield from self.read if order == "recall" else (f"{role}: {text}" for role, text in lines)
        yield Finish(len(lines), max_tokens or 0)

    def prefill(self, lines):
        self.read.append(lines[-1][1])
        while lines[-1][1] == "endless":
            time.sleep(0.01)
            yield ""

    def close(self):
        pass

sys.exit(run_chat_model(Parrot, Path(sys.argv[1])))
"""


@pytest.fixture
async def worker():
    command, connect = [sys.executable, "-c", WORKER], partial(WorkerChatModel, "parrot")
    async with supervise_process("The worker", command, None, connect) as worker:
        with pytest.raises(ChatError, match="not ready"):
            await reply(worker, saying("Hi."))
        await worker.client.prefill(saying("Hi."))
        await worker.ready()
        yield worker


def saying(text):
    return Prompt((ChatMessage("user", text),))


async def reply(worker, prompt):
    return [part async for part in worker.client.respond(prompt)]


async def test_tools_are_left_out_a_full_queue_refuses_and_leaving_cancels(worker):
    messages = (
        ChatMessage("assistant", "", (ToolCall("1", "weather", "{}"),)),
        ChatMessage("tool", "Rain.", tool_call_id="1"),
        ChatMessage("user", "So\n\ud800?"),
    )
    prompt = Prompt(messages, (Tool("weather"),), max_tokens=9)
    with pytest.raises(ChatError, match=r"cannot call tools.*--llm-url"):
        await reply(worker, Prompt(messages, prompt.tools, "required"))

    instructed = Prompt((ChatMessage("system", "Be brief."),))
    notice = Notice("seen", "Be brief.")
    assert await reply(worker, instructed) == [notice, "system: Be brief.", Finish(1)]

    async with aclosing(worker.client.respond(saying("ramble"))) as endless:
        assert await anext(endless) == "la"
        waiting = [asyncio.create_task(reply(worker, prompt)) for _ in range(MAX_PENDING)]
        with pytest.raises(ChatError, match="too busy"):
            await waiting.pop()
    for parts in await asyncio.gather(*waiting):
        assert parts == ["user: So\n??", Finish(1, 9)]


async def test_a_new_reply_overtakes_one_that_is_ahead_and_a_prefill(worker):
    await worker.client.prefill(saying("first"))
    async with (
        background(worker.client.prefill(saying("endless")), "prefill") as prefill,
        aclosing(worker.client.respond(saying("lecture"))) as lecture,
    ):
        await anext(lecture)
        assert (await reply(worker, saying("recall")))[0] == "first"
        assert not prefill.done()
    await worker.client.prefill(saying("last"))
    assert (await reply(worker, saying("recall")))[-2] == "last"


async def test_a_model_that_fails_is_replaced_and_one_that_refuses_is_not(worker):
    first = worker.pid
    with pytest.raises(ChatError, match="no template"):
        await reply(worker, saying("refuse"))
    with pytest.raises(ChatError, match="has failed"):
        await reply(worker, saying("fail"))

    async def answers():
        with suppress(ChatError):
            return worker.pid != first and await reply(worker, saying("Hi."))

    await until(answers)
