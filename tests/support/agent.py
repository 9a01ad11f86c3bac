"""Stand-ins for the models that an agent listens and thinks with."""

import asyncio

from chat_engine.interface import Finish
from stt_engine.clips import ClipTranscriber
from stt_engine.interface import Transcription

# In a script: wait until cancelled.
STALL = object()


class Ear(ClipTranscriber):
    """A transcriber that is made of its own `transcribe`."""

    async def recognize(self, pcm, options):
        language = options.hints.language
        return Transcription(f" {await self.transcribe(pcm, language)}", language)


class ScriptedEar(Ear):
    """Hears `words` in anything. An exception is raised."""

    def __init__(self, words="Hello there."):
        self.words, self.heard = words, []

    async def transcribe(self, pcm, language=None):
        self.heard.append(pcm)
        (text,) = [part async for part in _play([self.words])]
        return text


class ScriptedResponder:
    """`script` is a reply's parts, or a function from the prompt to them."""

    model, is_demo = "scripted", False

    def __init__(self, script=("Hello ", "to you.")):
        self.script, self.prompts, self.open = script, [], 0

    async def respond(self, prompt):
        self.prompts.append(prompt)
        self.open += 1
        try:
            async for part in _play(self.script(prompt) if callable(self.script) else self.script):
                yield part
            yield Finish(10, 5)
        finally:
            self.open -= 1


async def _play(parts):
    for part in parts:
        await asyncio.sleep(0)
        if isinstance(part, Exception):
            raise part
        if part is STALL:
            await asyncio.Future()
        elif isinstance(part, asyncio.Event):
            await part.wait()
        else:
            yield part
