"""The real server and commands, sharing one store."""

import aiohttp

from tests.support.doubles import until
from tests.support.servers import get, run, served


async def test_a_preset_made_beside_a_running_server_pins_pipers_audio(tmp_path):
    async def speech(voice):
        body = {"input": "Good morning.", "voice": voice, "response_format": "pcm"}
        async with http.post("/v1/audio/speech", json=body) as response:
            return await response.read()

    async def noticed():
        return "steady" in (await get(http, "/v1/voices"))["voices"]

    with served("--engine", "piper", "--data-dir", str(tmp_path)) as server:
        async with aiohttp.ClientSession(server.url, raise_for_status=True) as http:
            run("voices", "add", "steady", "--base", "onyx", "--seed", 7, "--data-dir", tmp_path)
            await until(noticed)
            pinned = await speech("steady")
            assert pinned == await speech("steady") != await speech("onyx")
            await http.post("/voice-seed", json={"voice": "steady", "seed": None})
            assert await speech("steady") != pinned


def test_a_store_that_cannot_be_read_stops_the_server_with_the_reason(tmp_path):
    (tmp_path / "voices.db").write_text("?" * 999)
    result = run("serve", "--engine", "piper", "--port", 0, "--data-dir", tmp_path)
    assert result.returncode == 1
    assert "voices.db is damaged" in result.stderr and "Traceback" not in result.stderr
