"""A chat server with OpenAI's API."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Self

from chat_engine.chunks import ReplyReader
from chat_engine.dialect import Dialect, Json
from chat_engine.endpoint import ChatEndpoint
from chat_engine.interface import ChatError, ChatMessage, Finish, Prompt, ToolCall
from sayline_core.errors import EngineError, InvalidRequest, ModelError
from sayline_core.model_server import KeyRefused, Lost

_TRIAL = Prompt((ChatMessage("user", "Hello."),), max_tokens=16)
_TRIAL_TIMEOUT_S = 20.0


class RemoteChatModel:
    """Enter it on the event loop that will use it."""

    is_demo = False

    def __init__(self, url: str, key: str | None, model: str | None) -> None:
        # With none given, it is empty until the server has listed its models.
        self.model = model or ""
        self._endpoint = ChatEndpoint(url, key)
        self._dialect = Dialect()

    async def __aenter__(self) -> Self:
        await self._endpoint.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._endpoint.__aexit__()

    async def try_out(self, *, thoroughly: bool = False) -> None:
        """Raises `ModelError` if the options are wrong, and `ChatError` if the server is down.

        Some servers list their models for any key, so a thorough trial always asks for a reply.
        """
        try:
            if named := self.model:
                thoroughly = thoroughly or not await self._lists(named)
            else:
                await self._choose_model()
            if thoroughly:
                async with (
                    asyncio.timeout(_TRIAL_TIMEOUT_S),
                    aclosing(self._chunks(_TRIAL)) as trial,
                ):
                    await anext(trial, None)
        except (KeyRefused, InvalidRequest) as error:
            advice = "Check --llm-url, --llm-key and --llm-model."
            raise ModelError(f"Cannot chat: {error}. {advice}") from None
        except TimeoutError:
            raise ChatError("the chat server did not answer in time") from None
        except EngineError as error:
            raise ChatError(str(error)) from None

    async def respond(self, prompt: Prompt) -> AsyncGenerator[str | ToolCall | Finish, None]:
        reader = ReplyReader(call.id for each in prompt.messages for call in each.tool_calls)
        done = False
        try:
            if not self.model:
                await self._choose_model()
            async with aclosing(self._chunks(prompt)) as chunks:
                async for chunk in chunks:
                    if chunk is None:
                        done = True
                    elif text := reader.feed(chunk):
                        yield text
        except EngineError as error:
            if not (isinstance(error, Lost) and reader.finish_reason):
                raise ChatError(str(error)) from None  # its cause names the address
        if not (done or reader.finish_reason):
            raise ChatError("the chat server's reply broke off")
        parts = reader.end()
        self._dialect.remember(reader.extra_content)
        for part in parts:
            yield part

    async def _chunks(self, prompt: Prompt) -> AsyncGenerator[Json | None, None]:
        """Asks again only while nothing has come, so that no word is said twice."""
        begun = reconnected = False
        while True:
            body = self._dialect.request(self.model, prompt)
            try:
                async with aclosing(self._endpoint.complete(body)) as chunks:
                    async for chunk in chunks:
                        begun = True
                        yield chunk
                return
            except InvalidRequest as error:
                if begun or not self._dialect.learn(body, str(error)):
                    raise
            except Lost:  # a server may close an idle connection just as it is used
                if begun or reconnected:
                    raise
                reconnected = True

    async def _lists(self, model: str) -> bool:
        # The list may be missing or closed to this key, and may leave out other names for a model.
        with suppress(EngineError):
            return model in await self._listed_models()
        return False

    async def _choose_model(self) -> None:
        # Ollama and LM Studio list all that has been downloaded.
        names = [name for name in await self._listed_models() if "embed" not in name.lower()]
        if not names:
            raise EngineError("the chat server lists no models; give --llm-model")
        self.model = names[0]

    async def _listed_models(self) -> list[str]:
        match await self._endpoint.get("/models"):
            case {"data": [*models]}:
                return [
                    str(each["id"]) for each in models if isinstance(each, dict) and "id" in each
                ]
        return []
