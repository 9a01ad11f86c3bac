import jsonschema
import pytest
from openapi_spec_validator import validate

from tests.support.servers import get, tone_server

CARRIERS = ("twilio", "telnyx", "plivo")
# The routes that take a body, or give something other than JSON.
WITH_DETAILS = [
    *("POST /v1/calls", "PATCH /v1/calls/{id}", "POST /v1/calls/{id}/say", "POST /v1/tokens"),
    *("GET /v1/calls/{id}/events", "GET /v1/calls/socket", "GET /v1/events", "GET /metrics"),
    *("GET /v1/realtime", "POST /v1/realtime/calls", "POST /v1/realtime/client_secrets"),
    *(f"{method} /v1/telephony/{carrier}" for method in ("GET", "POST") for carrier in CARRIERS),
    *(f"POST /v1/telephony/{carrier}/{{secret}}" for carrier in CARRIERS[1:]),
    *("POST /v1/voices", "POST /voice-seed", "POST /v1/audio/transcriptions"),
    *("POST /v1/audio/speech", "POST /predict", "GET /v1/audio/stream", "GET /v1/tts/stream"),
    *("GET /tts", "POST /tts", "POST /"),
    *("POST /tts_to_audio/", "GET /tts_stream/", "POST /set_tts_settings"),
]


@pytest.fixture
async def http():
    async with tone_server(api_key=("key",)) as http:
        yield http


@pytest.fixture
async def document(http):
    return await get(http, "/openapi.json")


def operations(document):
    return {
        f"{method.upper()} {path}": operation
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }


def conforms(document, content, value):
    schema = content["application/json"]["schema"] | {"components": document["components"]}
    return jsonschema.Draft202012Validator(schema).is_valid(value)


async def test_it_is_valid_and_explains_every_route(document):
    validate(document)
    described = operations(document)
    assert set(WITH_DETAILS) <= described.keys()
    assert [name for name, each in described.items() if not each["summary"]] == []
    bodiless = [name for name, each in described.items() if "requestBody" not in each]
    assert [name for name in bodiless if name.startswith("POST")] == [
        "POST /v1/calls/{id}/interrupt",
        "POST /v1/realtime/calls/{id}/hangup",
    ]


async def test_it_is_right_about_which_routes_need_a_key_and_how_they_refuse(http, document):
    for name, operation in operations(document).items():
        async with http.request(*name.split()) as response:
            assert (response.status == 401) == bool(operation["security"]), name
            if not response.ok:
                refusal = operation["responses"]["default"]["content"]
                assert conforms(document, refusal, await response.json())


@pytest.mark.parametrize(
    ("path", "body", "valid"),
    [
        ("/v1/audio/speech", {"input": "Hi.", "response_format": "flac", "speed": 4}, True),
        ("/v1/audio/speech", {"prompt": "Hi.", "stop_token_ids": [128258]}, True),
        ("/v1/audio/speech", {"input": "Hi.", "speed": 5}, False),
        ("/predict", {"prompt": "Hi.", "top_p": 2}, False),
        ("/tts", {"text": "Hi.", "text_split_method": "cut6"}, False),
        ("/tts", {"text": "Hi.", "speed_factor": 2}, True),
        ("/voice-seed", {"voice": "440", "seed": None}, True),
        ("/voice-seed", {"voice": "440", "seed": -1}, False),
        ("/voice-seed", {"voice": "440"}, False),
    ],
)
async def test_its_schemas_accept_what_the_server_does(http, document, path, body, valid):
    content = document["paths"][path]["post"]["requestBody"]["content"]
    async with http.post(path, json=body, headers={"Authorization": "Bearer key"}) as response:
        assert (response.ok, conforms(document, content, body)) == (valid, valid)
