"""A chat server with OpenAI's API."""

import asyncio
import logging
import math
import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from contextvars import Context
from dataclasses import replace
from typing import Any, Self

from chat_engine.interface import (
    ChatError,
    ChatMessage,
    Finish,
    KeepAlive,
    Prompt,
    ReplyPart,
    ToolCall,
)
from chat_engine.remote.chunks import ReplyReader
from chat_engine.remote.dialect import Dialect, Json
from chat_engine.remote.endpoint import ChatEndpoint
from sayline_core.errors import EngineError, InvalidRequest, ModelError
from sayline_core.logs.quotes import without_quotes
from sayline_core.model_server import KeyRefused, Lost, refusal_behind, retrying

logger = logging.getLogger(__name__)

_Chunks = AsyncGenerator[Json | None, None]

# The limit lets a model finish a thought, which shows where its reasoning ends before anyone calls.
_TRIAL = Prompt((ChatMessage("user", "Reply with one word: OK."),), max_tokens=512)
_START_WAIT_S = 20.0
_THOROUGH_WAIT_S = 60.0
# As long as Ollama itself lets a model's loading stall.
_TRIAL_TIMEOUT_S = 300.0
# A model that has answered this recently is still loaded.
_WARM_S = 30.0
_MAX_STYLES = 6
# llama.cpp has answered with 500 when a template refuses a request.
_STYLE_STATUSES = (400, 422, 500)
_NOT_FOR_CHAT = re.compile("embed|rerank|whisper|transcribe|tts|dall-e|image|moderation|guard")
# A longer list is a provider's catalogue, whose first model may be any at any price.
_MAX_MODELS_TO_CHOOSE_FROM = 12

_THINKS = (
    "The chat model thinks before it answers, and callers wait while it does. "
    "To turn that off in llama.cpp or vLLM, give "
    """--llm-extra '{"chat_template_kwargs": {"enable_thinking": false}}'."""
)
_OPENS_THOUGHT = (
    "The chat model's reasoning comes with no opening tag, so each reply is now held back until "
    "its closing tag. Start the chat server with a reasoning parser (vLLM's --reasoning-parser)."
)


class RemoteChatModel:
    """Enter it on the event loop that will use it.

    `extra` is merged into each request's body. Raises `ModelError` if an argument is unusable.
    """

    is_demo = False

    def __init__(
        self, url: str, key: str | None, model: str | None, extra: Mapping[str, Any] | None = None
    ) -> None:
        # With none given, it is empty until the server has listed its models.
        self.model = model or ""
        self._endpoint = ChatEndpoint(url, key)
        self._dialect = Dialect(extra or {})
        self._starts_in_thought = False
        self._warnings: set[str] = set()
        self._trial: asyncio.Task[Exception | None] | None = None
        # When the server last began a reply, or a trial last failed.
        self._tried_at = -math.inf
        self._is_open = False

    async def __aenter__(self) -> Self:
        await self._endpoint.__aenter__()
        self._is_open = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_open = False
        try:
            if self._trial:
                self._trial.cancel()
                await asyncio.wait([self._trial])
        finally:
            await self._endpoint.__aexit__()

    async def try_out(self, *, thoroughly: bool = False) -> None:
        """Asks for a short reply, which tests every option and makes the server load the model.

        Raises `ModelError` if the options are wrong, and `ChatError` if the server is down or
        slow. The trial goes on after that. A thorough one waits longer for a model to load.
        """
        started_at, trial = _now(), self._start_trial()
        await asyncio.wait([trial], timeout=_THOROUGH_WAIT_S if thoroughly else _START_WAIT_S)
        if not trial.done():
            if self._tried_at < started_at:
                raise ChatError("the chat server did not answer in time, and may be loading")
        elif isinstance(error := trial.result(), KeyRefused | InvalidRequest):
            raise ModelError(f"Cannot chat: {error}. {self._advice(error)}")
        elif error:
            raise ChatError(str(error))

    async def respond(self, prompt: Prompt) -> AsyncGenerator[ReplyPart, None]:
        try:
            async with aclosing(self._reply_as_chosen(prompt)) as parts:
                async for part in parts:
                    yield part
        except EngineError as error:
            self._log_refusal(error, prompt)
            raise ChatError(str(error)) from None  # its cause names the address

    async def _reply_as_chosen(self, prompt: Prompt) -> AsyncGenerator[ReplyPart, None]:
        """Ollama ignores `tool_choice`. A model that calls a tool in spite of "none" gets none."""
        may_call, has_called, said = prompt.tool_choice != "none", False, ""
        async with aclosing(self._reply(prompt)) as parts:
            async for part in parts:
                if isinstance(part, ToolCall) and not may_call:
                    has_called = True
                elif not (has_called and isinstance(part, Finish)):
                    said += part if isinstance(part, str) else ""
                    yield part
        if not has_called:
            return
        if said.strip():
            yield " "
        again = replace(
            prompt, messages=(*prompt.messages, ChatMessage("assistant", said)), tools=()
        )
        async with aclosing(self._reply(again)) as parts:
            async for part in parts:
                if not isinstance(part, ToolCall):
                    yield part

    async def _reply(self, prompt: Prompt) -> AsyncGenerator[ReplyPart, None]:
        used_ids = (call.id for each in prompt.messages for call in each.tool_calls)
        reader, done = ReplyReader(used_ids, starts_in_thought=self._starts_in_thought), False
        try:
            async with aclosing(self._chunks(prompt)) as chunks:
                async for chunk in chunks:
                    if chunk is None:
                        done = True
                    else:
                        text = reader.feed(chunk)
                        self._learn_thinking(reader)
                        yield text or KeepAlive()
        except Lost:
            if not reader.finish_reason:
                raise
        if not (done or reader.finish_reason):
            raise ChatError("the chat server's reply broke off")
        parts = reader.end()
        self._starts_in_thought = reader.thoughts.starts_in_thought
        for part in parts:
            if isinstance(part, ToolCall):
                extra_content = reader.extra_content.get(part.id)
                part = self._dialect.remember(part, reader.reasoning.fields(), extra_content)
            yield part

    async def _chunks(self, prompt: Prompt) -> _Chunks:
        """Asks again only while nothing has come, so that no word is said twice."""
        try:
            first, rest = await retrying(lambda: self._begin(prompt))
        except asyncio.CancelledError:
            # Ollama stops loading a model when the request that wanted it is closed. Without a
            # request that stays, a model that loads for longer than a caller waits never would.
            if self._is_open and _now() - self._tried_at > _WARM_S:
                self._start_trial()
            raise
        self._tried_at = _now()
        async with aclosing(rest):
            yield first
            async for chunk in rest:
                yield chunk

    async def _begin(self, prompt: Prompt) -> tuple[Json | None, _Chunks]:
        """The first chunk and the rest. A request that is refused for its style is reworded."""
        if not self.model:
            await self._choose_model()
        style = usual = self._dialect.style
        bodies = [self._dialect.request(self.model, prompt, style)]
        while True:
            chunks = self._endpoint.complete(bodies[-1])
            try:
                first: Json | None = await anext(chunks, {})
            except EngineError as error:
                refusal = refusal_behind(error)
                if not refusal or refusal.status not in _STYLE_STATUSES:
                    raise
                for other in style.alternatives(refusal.complaint):
                    body = self._dialect.request(self.model, prompt, other)
                    if body not in bodies and len(bodies) < _MAX_STYLES:
                        style, bodies = other, [*bodies, body]
                        break
                else:
                    raise
            else:
                # Only a style that has worked is kept, as a complaint may be about something else.
                if style != usual:
                    self._dialect.style = style
                return first, chunks

    def _start_trial(self) -> asyncio.Task[Exception | None]:
        """There is one at a time. It belongs to no call, so it takes no call's ids for its log."""
        if not self._trial or self._trial.done():
            self._trial = asyncio.create_task(self._try(), name="chat trial", context=Context())
        return self._trial

    async def _try(self) -> Exception | None:
        """Returns its error, since there may be nobody waiting to catch it."""
        try:
            async with asyncio.timeout(_TRIAL_TIMEOUT_S), aclosing(self._reply(_TRIAL)) as parts:
                async for _ in parts:
                    pass
        except TimeoutError:
            return ChatError("the chat server did not answer in time")
        except (ChatError, EngineError) as error:
            self._tried_at = _now()
            return error
        return None

    async def _choose_model(self) -> None:
        listed = (await self._endpoint.get("/models")).get("data")
        models = listed if isinstance(listed, list) else []
        names = [str(each["id"]) for each in models if isinstance(each, dict) and "id" in each]
        names = [name for name in names if not _NOT_FOR_CHAT.search(name.lower())]
        if not names:
            raise EngineError("the chat server lists no models; give --llm-model")
        if len(names) > _MAX_MODELS_TO_CHOOSE_FROM:
            raise InvalidRequest(f"the chat server lists {len(names)} models; give --llm-model")
        self.model = names[0]

    def _advice(self, error: EngineError) -> str:
        extra = " --llm-extra," if self._dialect.extra else ""
        advice = f"Check --llm-url,{extra} --llm-key and --llm-model."
        refusal = refusal_behind(error)
        if refusal and refusal.status == 404 and self._endpoint.has_added_version:
            advice += (
                f" Sayline added {self._endpoint.version} to the URL. If the server's routes have"
                f" no version, give the whole URL, which ends in {self._endpoint.route}."
            )
        return advice

    def _learn_thinking(self, reader: ReplyReader) -> None:
        if reader.thoughts.has_thought:
            self._warn_once(_THINKS)
            self._starts_in_thought = reader.thoughts.starts_in_thought
            if self._starts_in_thought:
                self._warn_once(_OPENS_THOUGHT)

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            logger.warning(warning)

    def _log_refusal(self, error: EngineError, prompt: Prompt) -> None:
        """The complaint is passed as text, so that the log does not withhold all of it."""
        if refusal := refusal_behind(error):
            messages = self._dialect.request(self.model, prompt, self._dialect.style)["messages"]
            complaint = without_quotes(refusal.complaint, messages)
            status = refusal.status or "with an error"
            logger.warning("The chat server answered %s: %s", status, complaint)


def _now() -> float:
    return asyncio.get_running_loop().time()
