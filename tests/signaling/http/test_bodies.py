import asyncio
import gzip
import io
import json
import zlib

import aiohttp
import pytest

from sayline_core.errors import ApiError
from signaling.http.bodies import MAX_JSON_VALUES, parse_object
from signaling.http.content import STEP_BYTES
from tests.support.audio import noise
from tests.support.servers import tone_server
from tests.support.voices import ToneCloner, audio_file

BOMB = gzip.compress(bytes(2**22)) * 64
FORM = {"Content-Type": "multipart/form-data; boundary=b"}
COMPRESSORS = [
    ("gzip", gzip.compress),
    ("GZIP", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ("identity", bytes),
]


async def post(http, path, body, encoding, headers=None):
    headers = {"Content-Encoding": encoding, **(headers or {})}
    async with http.post(path, data=io.BytesIO(body), headers=headers) as response:
        return response.status, await response.json()


@pytest.fixture
def inflated(monkeypatch):
    """The size of each step, whether aiohttp or Sayline takes it."""
    steps, real = [], aiohttp.compression_utils.ZLibDecompressor.decompress_sync

    def counted(*args, **options):
        steps.append(len(data := real(*args, **options)))
        return data

    monkeypatch.setattr("aiohttp.compression_utils.ZLibDecompressor.decompress_sync", counted)
    return steps


async def test_compressed_json_and_forms_are_read():
    form = (
        b'--b\r\nContent-Disposition: form-data; name="name"\r\n\r\nada\r\n'
        b'--b\r\nContent-Disposition: form-data; name="mode"\r\n\r\nspk\r\n'
        b'--b\r\nContent-Disposition: form-data; name="ref_audio"; filename="a"\r\n\r\n'
        + audio_file(noise(5, -20))
        + b"\r\n--b--\r\n"
    )
    seed = b'{"voice": "440",' + b" " * 200_000 + b'"seed": 7}'
    async with tone_server(ToneCloner()) as http:
        for encoding, compress in COMPRESSORS:
            assert (await post(http, "/voice-seed", compress(seed), encoding))[1]["seed"] == 7
            status, voice = await post(http, "/v1/voices", compress(form), encoding, FORM)
            assert (status, voice["duration_s"]) == (201, 5)
            (await http.delete("/v1/voices/ada", raise_for_status=True)).release()
        status, reply = await post(http, "/voice-seed", seed, "gzip")
        assert (status, reply["error"]["message"]) == (400, "the body could not be decoded")


async def test_a_body_is_inflated_only_as_far_as_its_route_reads_it(inflated):
    key = {"Authorization": "Bearer key"}
    async with tone_server(api_key=("key",)) as http:
        for encoding in ("gzip", "deflate", "br", "zstd"):
            assert (await post(http, "/v1/audio/speech", BOMB, encoding))[0] == 401
            assert (await post(http, "/nowhere", BOMB, encoding, key))[0] == 404
        assert not inflated
        assert (await post(http, "/voice-seed", BOMB, "gzip", key))[0] == 413
        assert max(inflated) == STEP_BYTES and sum(inflated) <= 256 * 1024 + STEP_BYTES
        nothing = gzip.compress(b"") * 20_000
        assert (await post(http, "/voice-seed", nothing, "gzip", key))[0] == 413


async def test_a_chunked_body_is_refused_before_its_end_and_its_connection_goes_on():
    head = b"%b HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    crumbs = b"1\r\n \r\n" * 10_000
    async with tone_server() as http, asyncio.timeout(20):
        reader, writer = await asyncio.open_connection(http._base_url.host, http._base_url.port)
        writer.write(head % b"POST /nowhere" + crumbs)
        assert b" 404 " in await reader.readuntil(b"}}")
        writer.write(crumbs + b"0\r\n\r\n" + head % b"POST /voice-seed" + crumbs)
        writer.write(b'18\r\n{"voice":"440","seed":7}\r\n0\r\n\r\n')
        assert (await reader.readuntil(b"}")).endswith(b'"seed": 7}')
        writer.close()


async def test_a_form_has_only_so_many_lines_and_so_much_text():
    text = b'--b\r\nContent-Disposition: form-data; name="f%d"\r\n\r\n' + b"x" * 60_000 + b"\r\n"
    async with tone_server() as http:
        for body, problem in [
            (b"\n" * 10_000, "headers are too long"),
            (b"x" * 10_000, "headers are too long"),
            (b"".join(text % n for n in range(5)) + b"--b--", "f4: must be a short text"),
        ]:
            status, reply = await post(http, "/v1/voices", body, "identity", FORM)
            assert status == 400 and problem in reply["error"]["message"]


@pytest.mark.parametrize("value", ["0", "[]", '""', '"\\\\"', '{"a": "\\""}'])
def test_json_with_a_multitude_of_values_is_not_parsed(value):
    for count in (MAX_JSON_VALUES, 5 * MAX_JSON_VALUES):
        with pytest.raises(ApiError, match="over 10000 JSON values"):
            parse_object(f'{{"a": [{",".join([value] * count)}]}}')


def test_punctuation_in_a_text_is_not_counted_as_values():
    fields = {"input": '",[{\\' * 20_000, "more": [0] * (MAX_JSON_VALUES - 2)}
    assert parse_object(json.dumps(fields)) == parse_object(json.dumps(fields).encode()) == fields
    with pytest.raises(ApiError, match="not valid JSON"):
        parse_object('"' + '\\"' * 500_000)
