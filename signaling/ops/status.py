"""What the server can do, and how busy it is."""

from dataclasses import asdict
from typing import Literal, Protocol

from aiohttp import web

from media_server.call.registry import Calls
from sayline_core.errors import Unavailable
from signaling.http.policy import Policy
from tts_engine.interface import Status


class Models(Protocol):
    """The state of the agent's transcriber and chat model."""

    def has_loaded(self) -> bool: ...

    def agent_state(self) -> Literal["loading", "ready", "failed"]: ...


def status_routes(calls: Calls, models: Models) -> web.RouteTableDef:
    routes = web.RouteTableDef()

    @routes.get("/health")
    @Policy(auth="public", open_in_drain=True, log="none", has_usual_errors=False)
    async def health(_: web.Request) -> web.Response:
        """Answer 200 once the models are warm, and 503 until then and while draining."""
        try:
            status = await calls.synthesizer.status()
        except Unavailable:
            status = None
        if calls.draining or not (status and models.has_loaded()):
            return web.json_response(_health(None), status=503, headers={"Retry-After": "1"})
        return web.json_response(_health(status))

    @routes.get("/v1/stats")
    @Policy(open_in_drain=True, log="failures")
    async def stats(_: web.Request) -> web.Response:
        """Show how busy the server is."""
        # Calls outlive a worker, so their figures are still given while it is down.
        try:
            status = await calls.synthesizer.status()
        except Unavailable:
            status = None
        return web.json_response(
            {
                "engine": status.engine if status else None,
                "active_requests": status.active_requests if status else 0,
                "max_concurrent": status.max_concurrent if status else 0,
                "queued_requests": status.waiting_requests if status else 0,
                "workers": [asdict(each) for each in status.workers] if status else [],
                "active_calls": calls.on_node,
                "max_calls": calls.limit,
                "draining": calls.draining,
            }
        )

    @routes.get("/v1/agent")
    @Policy(token="read", open_in_drain=True)
    async def agent(_: web.Request) -> web.Response:
        """Show what a call's agent would be."""
        agent_config, chat_model = calls.agent_config, calls.agent_config.chat_model
        return web.json_response(
            {
                "available": models.agent_state() != "failed",
                "ready": models.agent_state() == "ready",
                "default": agent_config.enabled,
                "model": chat_model and chat_model.model,
                "demo": bool(chat_model and chat_model.is_demo),
                "instructions": agent_config.reply_options.instructions,
            }
        )

    return routes


def _health(status: Status | None) -> dict[str, object]:
    """The names are those of Orpheus servers. A model and its codec become ready together."""
    return {
        "status": "ok" if status else "unavailable",
        "llm_ready": bool(status),
        "snac_ready": bool(status),
        "active_requests": status.active_requests if status else 0,
        "gpu_memory_used_gb": round(status.gpu_bytes / 1e9, 2) if status else 0.0,
    }
