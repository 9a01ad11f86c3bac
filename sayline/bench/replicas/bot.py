"""A replica: an ordinary bot that books visits, and writes what it is given into a journal."""

import asyncio
import json
import secrets
import sys
import time
from os import environ
from pathlib import Path
from typing import TextIO

import sayline

GROUP = "bench"
GREETING = "Hello."
TOOL = "book"
# Long enough that most kills find a tool call waiting.
_TOOL_S = 0.3


async def serve(journal: TextIO) -> None:
    def note(kind: str, **fields: object) -> None:
        journal.write(json.dumps({"kind": kind, "at": time.monotonic(), **fields}) + "\n")

    async def answer(call: sayline.Call) -> None:
        note("resumed" if call.resumed else "taken")
        await call.configure(agent=True, tools=[{"name": TOOL}])
        if not call.greeted:
            await call.say(GREETING)
        async for event in call:
            if event["type"] == "agent.tool_call":
                # The result names this delivery, so the chat server can tell which one counted.
                note("delivered", id=event["id"], receipt=(receipt := secrets.token_hex(8)))
                await asyncio.sleep(_TOOL_S)
                await call.tool_result(event["id"], receipt)

    async with sayline.Client(api_key=environ["SAYLINE_API_KEY"]) as client:
        await client.serve(answer, group=GROUP)


if __name__ == "__main__":
    # Each line is one write to the end of the file, so replicas can share it and be killed.
    with Path(sys.argv[1]).open("a", buffering=1) as file:
        asyncio.run(serve(file))
