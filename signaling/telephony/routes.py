"""`/v1/telephony` and `/v1/calls/socket`."""

from aiohttp import web

from media_server.call.registry import Calls
from media_server.transports.websocket.carriers import Plivo, Telnyx, Twilio
from signaling.auth.access import Access, own_proof
from signaling.calls.websocket import serve_plain
from signaling.telephony.proof import CarrierProof
from signaling.telephony.streams import Streams
from signaling.telephony.webhooks import Webhook


def add_telephony_routes(
    app: web.Application, calls: Calls, proof: CarrierProof, access: Access
) -> None:
    async def plain(request: web.Request) -> web.WebSocketResponse:
        """A WebSocket that is a whole call: its audio, messages and events."""
        return await serve_plain(calls, request)

    app.router.add_get("/v1/calls/socket", plain, allow_head=False)
    streams = Streams(calls)
    app.on_shutdown.append(streams.close)
    for carrier in (Twilio, Telnyx, Plivo):
        _add_carrier(app, Webhook(carrier, calls, proof, access), streams)


def _add_carrier(app: web.Application, webhook: Webhook, streams: Streams) -> None:
    @own_proof
    async def answer(request: web.Request) -> web.Response:
        """Answer a carrier's call with the XML that starts its stream."""
        return await webhook.answer(request)

    @own_proof
    async def stream(request: web.Request) -> web.WebSocketResponse:
        """The WebSocket on which a carrier streams a call."""
        return await streams.serve(webhook, request)

    app.router.add_get(webhook.path, stream, allow_head=False)
    app.router.add_post(webhook.path, answer)
    if webhook.carrier is not Twilio:
        app.router.add_post(webhook.path + "/{secret:.+}", answer)
