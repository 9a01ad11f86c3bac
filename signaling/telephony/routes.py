"""`/v1/telephony`: each carrier's webhook and stream."""

from aiohttp import web

from media_server.call.registry import Calls
from media_server.transports.websocket.carriers import Plivo, Telnyx, Twilio
from signaling.auth.keys import ApiKeys
from signaling.telephony.auth import WebhookAuth
from signaling.telephony.streams import add_stream_route
from signaling.telephony.webhooks import Webhook


def add_telephony_routes(
    routes: web.RouteTableDef, calls: Calls, auth: WebhookAuth, keys: ApiKeys
) -> None:
    waiting: list[web.Request] = []
    for carrier in (Twilio, Telnyx, Plivo):
        webhook = Webhook(carrier, calls, auth, keys)
        add_stream_route(routes, calls, webhook, waiting)
        routes.post(webhook.path)(webhook.answer)
        if carrier is not Twilio:
            routes.post(webhook.path + "/{secret:.+}")(webhook.answer)
