"""`sayline say`: speaks a text into a file."""

import asyncio
import shutil
from collections.abc import AsyncIterator
from contextlib import ExitStack, aclosing, closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from media_server.audio.encoding import Format, open_encoder
from media_server.audio.files import WRITABLE
from sayline.app.speech_engines import running_engines
from sayline.cli.output import check_writable, writing
from sayline.settings.options import Settings, UsageError
from tts_engine.client.whole import speak_through
from tts_engine.interface import Chunk, SpeechRequest, check_text_length
from tts_engine.voices.registry import open_voice_registry

# A shorter text has too few pieces to be worth the time that more slots take to set up.
_SHORT_CHARS = 500


def say(settings: Settings, request: SpeechRequest, text: str, output: Path) -> None:
    if output.suffix.lower() not in WRITABLE:
        raise UsageError(f"The output file must end in one of {', '.join(WRITABLE)}.")
    check_writable(output)
    if not any(map(str.isalnum, text)):
        raise UsageError("The text has no words to say.")
    check_text_length(len(text))
    settings = replace(settings, worker=(), gpus=None, fallback_voice=None)  # a server's options
    if len(text) < _SHORT_CHARS:
        settings = replace(settings, max_streams=1)

    async def run(draft: IO[bytes]) -> float:
        async with running_engines(settings) as engines:
            await engines.ready()
            async with (
                open_voice_registry(
                    engines.synthesizer, settings.data_folder, once=True
                ) as registry,
                aclosing(speak_through(registry, request, text)) as chunks,
            ):
                return await _encode(chunks, draft, WRITABLE[output.suffix.lower()])

    with writing(output), TemporaryFile() as draft:  # so that a failure leaves the old file
        seconds = asyncio.run(run(draft))
        draft.seek(0)
        with output.open("wb") as file:
            shutil.copyfileobj(draft, file)
    print(f"Wrote {seconds:.2f} s to {output}")


async def _encode(chunks: AsyncIterator[Chunk], file: IO[bytes], format: Format) -> float:
    """Returns how long the speech is."""
    encoder, seconds = None, 0.0
    with ExitStack() as stack:
        async for chunk in chunks:
            if len(chunk.pcm):
                encoder = encoder or stack.enter_context(
                    closing(open_encoder(file, format, chunk.sample_rate))
                )
                encoder.write(chunk.pcm)
                seconds += len(chunk.pcm) / chunk.sample_rate
        if not encoder:
            raise UsageError("The model made no sound for this text.")
        encoder.finish()
    return seconds
