"""A LiveKit agent, with no room, whose user speaks and then speaks over the answer.

Arguments: the server's URL, and a file of 16-bit speech at 24 kHz. Prints what the agent saw.
"""

import asyncio
import json
import sys
import time
from pathlib import Path

import aiohttp
from livekit import rtc
from livekit.agents import Agent, AgentSession, function_tool
from livekit.agents.voice import io
from livekit.plugins import openai

URL, SPEECH = sys.argv[1], Path(sys.argv[2]).read_bytes()
seen = {"cities": [], "errors": [], "said": "", "audio_bytes": 0}


class Microphone(io.AudioInput):
    def __init__(self):
        super().__init__(label="microphone")
        self._frames = asyncio.Queue()

    def talk(self):
        self._frames.put_nowait(rtc.AudioFrame(SPEECH, 24000, 1, len(SPEECH) // 2))

    async def __anext__(self):
        return await self._frames.get()


class Loudspeaker(io.AudioOutput):
    """Plays each frame as it comes."""

    def __init__(self):
        super().__init__(label="loudspeaker", capabilities=io.AudioOutputCapabilities(pause=False))
        self._played_s = 0

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if not self._played_s:
            self.on_playback_started(created_at=time.time())
        self._played_s += frame.duration
        seen["audio_bytes"] += frame.data.nbytes

    def flush(self):
        super().flush()
        asyncio.get_running_loop().call_later(0.1, self._finish, False)

    def clear_buffer(self):
        self._finish(True)

    def _finish(self, interrupted):
        if played_s := self._played_s:
            self._played_s = 0
            self.on_playback_finished(playback_position=played_s, interrupted=interrupted)


@function_tool
async def weather(city: str):
    """The weather."""
    seen["cities"].append(city)
    return "sunny"


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.01)


def note(event):
    if getattr(event.item, "role", None) == "assistant":
        seen["said"] += event.item.text_content


async def main():
    async with aiohttp.ClientSession() as http:
        model = openai.realtime.RealtimeModel(
            base_url=f"{URL}/v1", api_key="key", http_session=http
        )
        session = AgentSession(llm=model, vad=None, aec_warmup_duration=None)
        session.input.audio, session.output.audio = Microphone(), Loudspeaker()
        session.on("conversation_item_added", note)
        session.on("error", lambda event: seen["errors"].append(str(event.error)))
        await session.start(Agent(instructions="Be brief.", tools=[weather]), record=False)
        await session.generate_reply(user_input="Greet me.")
        session.input.audio.talk()
        await until(lambda: seen["audio_bytes"] > 60_000)
        session.input.audio.talk()
        await until(lambda: seen["said"].endswith("sunny."))
        await session.aclose()
    print(json.dumps(seen))


asyncio.run(main())
