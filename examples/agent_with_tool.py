"""The server's agent holds the conversation, and this gives it a clock.

The server needs a chat model that can call tools: `sayline serve --llm-url URL`.
Several copies may run at once. They share the calls, and take over those of one that stops.
"""

import asyncio
import json
from datetime import datetime
from zoneinfo import ZoneInfo

import sayline

CLOCK: sayline.Tool = {
    "name": "local_time",
    "description": "Gives the day and the time in a time zone.",
    "parameters": {
        "type": "object",
        "properties": {"zone": {"type": "string", "description": "Such as Asia/Tokyo"}},
        "required": ["zone"],
    },
}


def local_time(arguments: str) -> str:
    try:
        return f"{datetime.now(ZoneInfo(json.loads(arguments)['zone'])):%A, %H:%M}"
    except (ValueError, LookupError, TypeError, OSError):
        return "Error: give a zone by its IANA name."  # the model reads this, and can try again


async def answer(call: sayline.Call) -> None:
    instructions = "You tell callers the time anywhere in the world, in one short sentence."
    await call.configure(agent=True, instructions=instructions, tools=[CLOCK])
    if not call.greeted:
        await call.say("Hello! Where would you like the time for?")
    async for event in call:
        if event["type"] == "agent.tool_call":
            await call.tool_result(event["id"], local_time(event["arguments"]))


async def main() -> None:
    async with sayline.Client() as client:
        await client.serve(answer, group="clock")


asyncio.run(main())
