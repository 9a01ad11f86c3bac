import pytest

from tests.support.servers import tone_server

ELSEWHERE = "https://elsewhere.example"


async def status(http, path="/v1/calls", method="GET", **headers):
    async with http.request(method, path, headers=headers) as response:
        return response.status


async def test_with_keys_every_api_route_needs_one():
    async with tone_server(api_key=("first", "second")) as http:
        for path in ("/v1/calls", "/v1/stats", "/v1/voices", "/v1/calls/x/events", "/%761/calls"):
            assert await status(http, path) == 401
        for wrong in ("Bearer firs", "Bearer ", "Basic first", "first", "Bearer é"):
            assert await status(http, Authorization=wrong) == 401
        for right in ("Bearer first", "bearer second"):
            assert (
                await status(http, Authorization=right, Origin=ELSEWHERE, Host="a.example") == 200
            )
        assert [await status(http, path) for path in ("/", "/app.js", "/health")] == [200] * 3
        assert await status(http, method="OPTIONS", Origin=ELSEWHERE) == 200


@pytest.mark.parametrize(
    ("settings", "headers", "expected"),
    [
        ({}, {"Origin": "http://localhost:5173"}, 200),
        ({}, {"Origin": ELSEWHERE}, 403),
        ({}, {"Origin": "null"}, 403),
        ({}, {"Origin": "http://localhost.elsewhere.example"}, 403),
        ({}, {"Origin": "http://rebound.example", "Host": "rebound.example"}, 403),
        ({"cors_origin": (ELSEWHERE,)}, {"Origin": ELSEWHERE}, 200),
        ({"no_auth": True}, {"Origin": "http://box.example:80", "Host": "box.example:80"}, 200),
        ({"no_auth": True}, {"Origin": ELSEWHERE}, 403),
    ],
)
async def test_without_keys_other_sites_are_kept_out(settings, headers, expected):
    async with tone_server(**settings) as http:
        assert await status(http, **headers) == expected


async def test_preflight_and_errors_carry_cors_headers():
    async with tone_server(api_key=("key",)) as http:
        origin, key = {"Origin": ELSEWHERE}, {"Authorization": "Bearer key"}
        preflight = await http.options("/v1/calls", headers=origin)
        assert "application/sdp" in preflight.headers["Accept-Post"]
        assert "PATCH" in preflight.headers["Access-Control-Allow-Methods"]
        errors = [
            await http.get("/v1/calls", headers=origin),
            await http.patch("/v1/calls/gone", headers=origin | key),
            await http.post("/v1/calls", headers=origin | key),
        ]
        assert [response.status for response in errors] == [401, 404, 415]
        for response in (preflight, *errors):
            assert response.headers["Access-Control-Allow-Origin"] == ELSEWHERE
            assert "Location" in response.headers["Access-Control-Expose-Headers"]
