"""Speaks a text for no listener, as fast as the engine can go."""

import logging

from tts_engine.interface import Chunk, SpeechRequest, Synthesizer

logger = logging.getLogger(__name__)


async def speak_whole(synthesizer: Synthesizer, request: SpeechRequest, text: str) -> list[Chunk]:
    """Each chunk counts as played as soon as it has come."""
    chunks, samples = [], 0
    async with synthesizer.speak(request) as utterance:
        utterance.add_text(text)
        utterance.end_text()
        async for item in utterance:
            if isinstance(item, Chunk):
                chunks.append(item)
                samples += len(item.pcm)
                utterance.report_played(samples)
            else:
                logger.warning("%s", item.message)
    return chunks
