"""Starts the models that listen and answer, beside the one that speaks."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from chat_engine.interface import ChatError, ChatModel
from chat_engine.remote import RemoteChatModel
from chat_engine.worker import WorkerChatModel
from sayline.app.local_models import (
    LocalModel,
    Role,
    State,
    WorkerAddress,
    local_models,
    running_model,
)
from sayline.settings.options import Settings, UsageError
from sayline_core.errors import ModelError
from stt_engine.end_of_turn import WorkerEndOfTurnDetector
from stt_engine.interface import EndOfTurnDetector, Transcriber
from stt_engine.remote import RemoteTranscriber
from stt_engine.worker import WorkerTranscriber

logger = logging.getLogger(__name__)

_WITHOUT: dict[Role, str] = {
    "transcriber": "Going on without a transcriber, so the agent cannot listen",
    "chat model": "Going on without a chat model, so the agent cannot answer",
    "turn model": "Going on without Smart Turn, so silence ends turns under semantic_vad too",
}


@dataclass
class AgentModels:
    transcriber: Transcriber | None = None
    chat_model: ChatModel | None = None
    judge: EndOfTurnDetector | None = None
    _folder: Path = Path()
    _models: dict[Role, LocalModel] = field(default_factory=dict)
    # This process's part in starting those that were asked for.
    _starts: list[asyncio.Task[None]] = field(default_factory=list)

    def has_loaded(self) -> bool:
        """Whether all that were asked for have. The defaults may come later, or never."""
        asked = [role for role, model in self._models.items() if model.required]
        return self._states(asked) <= {"ready"} and all(task.done() for task in self._starts)

    def agent_state(self) -> State:
        """It has also "failed" if one of its two models is turned off."""
        states = self._states(self._models.keys() - {"turn model"})
        if not (self.transcriber and self.chat_model) or "failed" in states:
            return "failed"
        return "ready" if "loading" not in states and self.has_loaded() else "loading"

    async def ready(self) -> None:
        """Raises `ModelError` if one that was asked for cannot start."""
        await asyncio.gather(*self._starts)

    def addresses(self) -> dict[str, str]:
        """What `connected_agent_models` needs, in another process."""
        return {"folder": str(self._folder)}

    def _states(self, roles: Iterable[Role]) -> set[State]:
        return {WorkerAddress(self._folder, role).state for role in roles}


@asynccontextmanager
async def running_agent_models(settings: Settings) -> AsyncIterator[AgentModels]:
    async with AsyncExitStack() as stack:
        # The folder is private to this user, and so the sockets are.
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="sayline-")))
        agent_models = await _connect(stack, folder, settings)
        workers = await stack.enter_async_context(AsyncExitStack())
        if isinstance(remote := agent_models.transcriber, RemoteTranscriber):
            agent_models._starts.append(_begin(stack, remote.try_out(settings.stt_language)))
        if isinstance(agent_models.chat_model, RemoteChatModel):
            agent_models._starts.append(_begin(stack, _try_out(agent_models.chat_model)))
        for model in agent_models._models.values():
            waits = not wanted_at_once(model, settings)
            task = _begin(
                stack, _start(model, WorkerAddress(folder, model.role), workers, waits=waits)
            )
            if model.required:
                agent_models._starts.append(task)
        yield agent_models


@asynccontextmanager
async def connected_agent_models(
    addresses: Mapping[str, str], settings: Settings
) -> AsyncIterator[AgentModels]:
    """The companions that another process runs, given its `addresses()` and its settings."""
    async with AsyncExitStack() as stack:
        agent_models = await _connect(stack, Path(addresses["folder"]), settings)
        if isinstance(remote := agent_models.chat_model, RemoteChatModel) and not remote.model:
            _begin(stack, remote.try_out())  # to learn its name; the other process reports faults
        yield agent_models


def wanted_at_once(model: LocalModel, settings: Settings) -> bool:
    """Smart Turn is otherwise left until a call asks for it."""
    return model.role != "turn model" or model.required or settings.turn_detection == "semantic_vad"


def remote_transcriber(settings: Settings) -> RemoteTranscriber | None:
    if settings.stt_url:
        return RemoteTranscriber(settings.stt_url, settings.stt_key, _named(settings.stt_model))
    if settings.stt_key:
        raise UsageError("--stt-key needs --stt-url.")
    return None


def remote_chat_model(settings: Settings) -> RemoteChatModel | None:
    if settings.llm_url:
        return RemoteChatModel(settings.llm_url, settings.llm_key, _named(settings.llm_model))
    if settings.llm_key:
        raise UsageError("--llm-key needs --llm-url.")
    return None


def _named(model: str | None) -> str | None:
    """Beside a URL, "none" says only that there is no local model."""
    return None if model == "none" else model


async def _connect(stack: AsyncExitStack, folder: Path, settings: Settings) -> AgentModels:
    models = local_models(settings)
    agent_models = AgentModels(_folder=folder, _models=models)

    ear: RemoteTranscriber | WorkerTranscriber | None = remote_transcriber(settings)
    if "transcriber" in models:
        ear = WorkerTranscriber(WorkerAddress(folder, "transcriber").socket)
    if ear:
        stack.push_async_callback(ear.close)
        agent_models.transcriber = ear

    if remote := remote_chat_model(settings):
        agent_models.chat_model = await stack.enter_async_context(remote)
    elif model := models.get("chat model"):
        agent_models.chat_model = local = WorkerChatModel(
            model.name, WorkerAddress(folder, model.role).socket
        )
        stack.push_async_callback(local.close)

    address = WorkerAddress(folder, "turn model")
    agent_models.judge = judge = WorkerEndOfTurnDetector(address.socket, address.request_start)
    stack.push_async_callback(judge.close)
    return agent_models


def _begin(stack: AsyncExitStack, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
    task = asyncio.create_task(work, name="companion")

    async def end() -> None:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    stack.push_async_callback(end)
    return task


async def _start(
    model: LocalModel, address: WorkerAddress, workers: AsyncExitStack, *, waits: bool
) -> None:
    try:
        if waits:
            await address.wait_for_start_request()
        await workers.enter_async_context(running_model(model, address))
        logger.info("The %s has loaded", model.role)
    except (ModelError, OSError) as error:
        if model.required:
            raise ModelError(str(error)) from error
        address.mark_failed()
        # As text, so that its cause and its advice are logged: it can hold no caller's words.
        logger.warning("%s: %s", _WITHOUT[model.role], str(error))


async def _try_out(chat_model: RemoteChatModel) -> None:
    """Wrong options are fatal. A server that is down may be starting, and costs only replies."""
    try:
        await chat_model.try_out()
    except ChatError as error:
        logger.warning("The agent cannot answer yet: %s. Check --llm-url.", str(error))
