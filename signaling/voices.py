"""`/v1/voices`."""

from aiohttp import web

from media_server.voices.library import Library


def voice_routes(library: Library) -> web.RouteTableDef:
    routes = web.RouteTableDef()

    @routes.get("/v1/voices")
    async def voices(_: web.Request) -> web.Response:
        known = (await library.status()).voices
        return web.json_response(
            {
                "voices": known.names,
                "default": known.names[0],
                "described": known.described,
                "tags": known.tags,
            }
        )

    return routes
