"""Speaks a text for no listener, as fast as the engine can go."""

import logging
from collections.abc import AsyncGenerator

from tts_engine.interface import Chunk, SpeechRequest, Synthesizer

logger = logging.getLogger(__name__)


async def speak_through(
    synthesizer: Synthesizer, request: SpeechRequest, text: str
) -> AsyncGenerator[Chunk, None]:
    """Each chunk counts as played as soon as it has been taken."""
    samples = 0
    async with synthesizer.speak(request) as utterance:
        utterance.add_text(text)
        utterance.end_text()
        async for item in utterance:
            if isinstance(item, Chunk):
                samples += len(item.pcm)
                utterance.report_played(samples)
                yield item
            else:
                logger.warning("%s", item.message)
