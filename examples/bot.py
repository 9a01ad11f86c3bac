"""A bot with its own logic: it repeats what each caller says, until they say goodbye."""

import asyncio

import sayline


async def answer(call: sayline.Call) -> None:
    await call.configure(transcripts=True)
    if not call.greeted:
        await call.say("Hello! Say something, and I will say it back.")
    async for event in call:
        if event["type"] == "caller.transcript":
            await call.say(f"You said: {event['text']}")
            if "bye" in event["text"].lower():
                await call.hang_up()


async def main() -> None:
    async with sayline.Client() as client:
        await client.serve(answer, group="bot")


asyncio.run(main())
