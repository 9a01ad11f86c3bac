"""Collects what a synthesizer says."""

from tts_engine.client.whole import speak_through


async def speak_whole(synthesizer, request, text):
    return [chunk async for chunk in speak_through(synthesizer, request, text)]
