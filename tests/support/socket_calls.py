"""The cheapest real call: one plain WebSocket, with nobody speaking."""

import asyncio
import json

import aiohttp


def bearing(key):
    return {"Authorization": f"Bearer {key}"}


async def socket_call(http, **options):
    socket = await http.ws_connect("/v1/calls/socket?format=mulaw", **options)
    return socket, (await next_event(socket, "call.started"))["call_id"]


async def next_event(socket, kind):
    """Says that all audio has been played, meanwhile."""
    async with asyncio.timeout(30):
        async for message in socket:
            if message.type is aiohttp.WSMsgType.TEXT:
                event = json.loads(message.data)
                if event["type"] == kind:
                    return event
                if event["type"] == "audio.mark":
                    await socket.send_json(event | {"type": "audio.played"})
    raise AssertionError(f"the socket closed before {kind}")


async def refusal(response):
    return response.status, (await response.json())["error"]["code"]
