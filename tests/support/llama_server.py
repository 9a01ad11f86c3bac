"""The real llama-server, on loopback."""

import re
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

KEY = "a-key-for-tests"
SLOTS = 3
SLOT_CONTEXT = 2048


@dataclass
class LlamaServer:
    process: subprocess.Popen
    url: str

    async def busy_slots(self):
        """How many tokens each slot that is at work has made."""
        return [tokens for slot, tokens in await self._slots() if slot["is_processing"]]

    async def last_request(self):
        """Its settings as the server took them, and how many tokens it made."""
        slot, tokens = max(await self._slots(), key=lambda pair: pair[0].get("id_task", -1))
        return slot["params"], tokens

    async def _slots(self):
        async with (
            aiohttp.ClientSession(headers={"Authorization": f"Bearer {KEY}"}) as http,
            http.get(f"{self.url}/slots", raise_for_status=True) as response,
        ):
            slots = await response.json()
        return [(slot, slot.get("next_token", [{}])[0].get("n_decoded")) for slot in slots]


@contextmanager
def llama_server(model, port=0, more_flags=()):
    flags = ["--host", "127.0.0.1", "--port", port, "--api-key", KEY, "--offline", "--threads", 1]
    flags += ["--model", model, "--parallel", SLOTS, "--ctx-size", SLOTS * SLOT_CONTEXT]
    flags += more_flags
    with TemporaryDirectory() as folder, (path := Path(folder) / "log").open("w") as log:
        process = subprocess.Popen(["llama-server", *map(str, flags)], stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 60
            while not (found := re.search(r"listening on (http://[\d.:]+)", path.read_text())):
                assert process.poll() is None, path.read_text()
                assert time.monotonic() < deadline, path.read_text()
                time.sleep(0.02)
            yield LlamaServer(process, found.group(1))
        finally:
            process.kill()
            process.wait(20)
