"""`/v1/telephony`: each carrier's webhook and stream."""

from aiohttp import web

from media_server.call.registry import Calls
from media_server.transports.websocket.carriers import Plivo, Telnyx, Twilio
from signaling.auth.keys import ApiKeys
from signaling.http.policy import Policy
from signaling.telephony.proof import CarrierProof
from signaling.telephony.streams import Streams
from signaling.telephony.webhooks import FORM, Webhook


def add_telephony_routes(
    app: web.Application, calls: Calls, proof: CarrierProof, keys: ApiKeys
) -> None:
    streams = Streams(calls)
    app.on_shutdown.append(streams.close)
    for carrier in (Twilio, Telnyx, Plivo):
        _add_carrier(app, Webhook(carrier, calls, proof, keys), streams)


def _add_carrier(app: web.Application, webhook: Webhook, streams: Streams) -> None:
    @Policy(auth="carrier", open_in_drain=True, also_takes={FORM: None}, gives=["text/xml"])
    async def answer(request: web.Request) -> web.Response:
        """Answer a carrier's call with the XML that starts its stream."""
        return await webhook.answer(request)

    @Policy(auth="carrier", open_in_drain=True, max_message_bytes=64 * 1024, status=101)
    async def stream(request: web.Request) -> web.WebSocketResponse:
        """The WebSocket on which a carrier streams a call."""
        return await streams.serve(webhook, request)

    app.router.add_get(webhook.path, stream, allow_head=False)
    app.router.add_post(webhook.path, answer)
    if webhook.carrier is not Twilio:
        app.router.add_post(webhook.path + "/{secret:.+}", answer)
