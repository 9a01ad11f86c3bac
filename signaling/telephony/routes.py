"""`/v1/telephony`."""

from aiohttp import web

from media_server.calls import Calls
from signaling.access import Access
from signaling.telephony.proof import CarrierProof


def add_telephony_routes(
    app: web.Application, calls: Calls, proof: CarrierProof, access: Access
) -> None:
    pass
