"""What the server can do, and how busy it is."""

from aiohttp import web

from media_server.calls import Calls
from tts_engine.interface import Unavailable


def status_routes(calls: Calls) -> web.RouteTableDef:
    routes = web.RouteTableDef()

    @routes.get("/health")
    async def health(_: web.Request) -> web.Response:
        try:
            await calls.synthesizer.status()
        except Unavailable:
            body = {"status": "unavailable"}
            return web.json_response(body, status=503, headers={"Retry-After": "1"})
        return web.json_response({"status": "ok"})

    @routes.get("/v1/stats")
    async def stats(_: web.Request) -> web.Response:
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
                "active_calls": len(calls.live),
                "max_calls": calls.limit,
            }
        )

    return routes
