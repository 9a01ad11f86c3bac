"""Serves the demo page."""

from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def page_routes(folder: Path) -> list[web.RouteDef]:
    """A route for each file, so that no request ever names a path."""
    files = {f"/{path.name}": path for path in folder.iterdir() if path.is_file()}
    files["/"] = files["/index.html"]
    return [web.get(route, _sender(path)) for route, path in files.items()]


def _sender(path: Path) -> Handler:
    async def send(_: web.Request) -> web.FileResponse:
        return web.FileResponse(path, headers=_HEADERS)

    return send
