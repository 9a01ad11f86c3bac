"""A real server with two engines."""

import asyncio
import json

import aiohttp
import pytest

from tests.support.audio import pitch
from tests.support.servers import get, served, tone_server
from tests.support.speech import pcm_of


async def test_the_voice_chooses_the_engine(steady_voices, tmp_path):
    model = steady_voices.split(",")[0]
    async with tone_server() as upstream:
        extra = {"engine": "openai", "name": "tones", "engine_url": f"{upstream._base_url}/v1"}
        flags = ["--engine", "piper", "--model", model, "--extra-engine", json.dumps(extra)]
        with served(*flags, "--data-dir", str(tmp_path), ready=False) as server:
            await asyncio.to_thread(server.wait_for, "Ready")  # the upstream needs this loop
            async with aiohttp.ClientSession(server.url, raise_for_status=True) as http:
                assert (await get(http, "/v1/stats"))["engine"] == "piper+tones"
                own, *others = (await get(http, "/v1/voices"))["voices"]
                assert own in model and others == ["440", "1000"]

                await http.post("/v1/voices", json={"name": "high", "base": "tones/1000"})
                for voice, hz in (("440", 440), ("tones/440", 440), ("high", 1000)):
                    tone = await pcm_of(http, "Hello.", voice=voice)
                    assert pitch(tone) == pytest.approx(hz, abs=5)

                asked = await get(upstream, "/v1/requests")
                speech = [await pcm_of(http, "Hello.", voice=v) for v in (None, own, "alloy")]
                assert speech[0].any() and len({each.tobytes() for each in speech}) == 1
                assert len((await get(upstream, "/v1/requests"))["data"]) == len(asked["data"])
