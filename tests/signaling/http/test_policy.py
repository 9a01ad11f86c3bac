"""What holds for a route that states no policy, and for a request that may be a dial."""

import asyncio
import logging

import pytest
from aiohttp import web

from sayline.app import http_server
from signaling.ops.drain import drain
from tests.support.doubles import until
from tests.support.servers import tone_server

KEY = {"Authorization": "Bearer key"}


class NewRoute:
    def __init__(self):
        self.entered, self.released = asyncio.Event(), asyncio.Event()
        self.counters = None

    async def handle(self, _):
        self.entered.set()
        await self.released.wait()
        return web.Response()


@pytest.fixture
def route(monkeypatch):
    route, create_app = NewRoute(), http_server.create_app

    def with_route(calls, *others):
        route.counters = calls.home.counters
        app = create_app(calls, *others)
        app.router.add_get("/v1/calls/{id}/new", route.handle)
        return app

    monkeypatch.setattr(http_server, "create_app", with_route)
    return route


async def new_token(http):
    reply = await http.post("/v1/tokens", headers=KEY)
    return {"Authorization": f"Bearer {(await reply.json())['token']}"}


async def test_a_route_with_no_policy_needs_a_key_and_is_logged(route, caplog):
    caplog.set_level(logging.INFO, "signaling.ops.request_log")
    route.released.set()
    async with tone_server(api_key=("key",)) as http:
        token = await new_token(http)
        async with http.ws_connect("/v1/calls/socket", headers=token) as call:
            path = f"/v1/calls/{(await call.receive_json())['call_id']}/new"
            statuses = [(await http.get(path, headers=each)).status for each in ({}, token, KEY)]
        assert statuses == [401, 403, 200]
        await until(lambda: "GET /v1/calls/{id}/new 200" in caplog.text)


async def test_a_route_with_no_policy_refuses_other_sites_and_is_drained(route):
    async with tone_server() as http:
        foreign = {"Origin": "https://elsewhere.example"}
        assert (await http.get("/v1/calls/any/new", headers=foreign)).status == 403
        running = asyncio.ensure_future(http.get("/v1/calls/any/new"))
        await until(route.entered.is_set)
        assert not await drain(route.counters, 0)
        assert (await http.get("/v1/calls/any/new")).status == 503
        route.released.set()
        assert (await running).status == 200
        assert await drain(route.counters, 5)


async def test_the_token_check_and_the_handler_agree_on_what_a_dial_is():
    async def refusal(body, headers):
        return (await (await http.post("/v1/calls", json=body, headers=headers)).json())["error"]

    dial = {"to": "sip:100@127.0.0.1"}
    offer = dial | {"sdp": "nonsense"}
    async with tone_server(api_key=("key",)) as http:
        token = await new_token(http)
        assert (await refusal(dial, token))["code"] == "forbidden_for_token"
        assert (await refusal(dial, KEY))["param"] == "to"
        assert await refusal(offer, token) == await refusal(offer, KEY) != await refusal(dial, KEY)
