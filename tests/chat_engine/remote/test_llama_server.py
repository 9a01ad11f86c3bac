"""The real llama-server, with the real templates of models that demand alternating roles."""

import json
import shutil
from contextlib import asynccontextmanager

import aiohttp
import pytest

from chat_engine.interface import KeepAlive, Prompt, Tool
from chat_engine.remote.model import RemoteChatModel
from tests.support.chat_server import said
from tests.support.chat_templates import OK, byte_model, template_file
from tests.support.conversations import OUT_OF_TURN, SYSTEM, USER, random_conversation
from tests.support.llama_server import KEY, llama_server

pytestmark = pytest.mark.skipif(
    not shutil.which("llama-server"), reason="needs llama.cpp's llama-server on the PATH"
)

SAY_OK = {"logit_bias": [[OK, 100]], "max_tokens": 1}
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
BOOK = Tool("book", "Books a table.", {"type": "object", "properties": {"seats": {}}})


@pytest.fixture(scope="module")
def gguf(tmp_path_factory):
    return byte_model(tmp_path_factory.mktemp("gguf") / "bytes.gguf")


def serving(gguf, template):
    flags = ["--jinja", "--chat-template-file", template_file(template), "--ctx-size", 12288]
    return llama_server(gguf, more_flags=flags)


@asynccontextmanager
async def talking_to(server, extra):
    async with RemoteChatModel(server.url, KEY, None, extra) as chat_model:
        await chat_model.try_out()
        yield chat_model


async def complaint_about(server, messages):
    """What the server says of the messages, if they are sent in the order given."""
    body = {"messages": [{"role": each.role, "content": each.text} for each in messages]}
    async with (
        aiohttp.ClientSession(headers={"Authorization": f"Bearer {KEY}"}) as http,
        http.post(f"{server.url}/v1/chat/completions", json=body | SAY_OK) as response,
    ):
        return (await response.json())["error"]["message"]


@pytest.mark.parametrize(
    ("template", "refused", "complaint"),
    [
        ("gemma3", "a greeting", "roles must alternate"),
        ("mistral_nemo", "a greeting", "roles must alternate"),
        ("qwen3_5_think", "instructions alone", "No user query"),
    ],
)
async def test_a_strict_template_takes_every_conversation(gguf, template, refused, complaint):
    conversations = [*OUT_OF_TURN.values(), *map(random_conversation, range(30))]
    with serving(gguf, template) as server:
        assert complaint in await complaint_about(server, OUT_OF_TURN[refused])
        async with talking_to(server, SAY_OK | NO_THINKING) as chat_model:
            for messages in conversations:
                assert await said(chat_model, Prompt(messages, (BOOK,))) == "OK"


@pytest.mark.parametrize("reasoning_format", ["deepseek", "none"])
async def test_a_thought_that_the_template_opens_is_not_said(gguf, reasoning_format, caplog):
    reply = json.dumps("They want a table.\n</think>\n\nFor how many?")
    extra = {"grammar": f"root ::= {reply}", "reasoning_format": reasoning_format}
    with serving(gguf, "qwen3_thinking_2507") as server:
        async with talking_to(server, extra) as chat_model:
            parts = [part async for part in chat_model.respond(Prompt((SYSTEM, USER)))]
    assert "".join(part for part in parts if isinstance(part, str)).strip() == "For how many?"
    assert parts[: len("They want a table.")] == [KeepAlive()] * len("They want a table.")
    assert caplog.text.count("thinks before it answers") == 1
