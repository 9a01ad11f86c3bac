"""`sayline say`: speaks a text into a file."""

import asyncio
from dataclasses import replace
from pathlib import Path

import numpy as np

from media_server.audio.files import WRITABLE, write_audio
from media_server.voices.library import open_library
from sayline.assembly import running_engines
from sayline.engines import EngineSpec
from sayline.output import check_writable, writing
from sayline.settings import Settings, UsageError
from tts_engine.interface import Chunk, SpeechRequest, check_text_length
from tts_engine.whole import speak_whole

# A shorter text has too few pieces to be worth the time that more seats take to set up.
_SHORT_CHARS = 500


def say(settings: Settings, request: SpeechRequest, text: str, output: Path) -> None:
    if output.suffix.lower() not in WRITABLE:
        raise UsageError(f"The output file must end in one of {', '.join(WRITABLE)}.")
    check_writable(output)
    if not any(map(str.isalnum, text)):
        raise UsageError("The text has no words to say.")
    check_text_length(len(text))
    spec, extras = EngineSpec.of(settings), EngineSpec.extras(settings)
    if len(text) < _SHORT_CHARS:
        spec = replace(spec, max_streams=1)

    async def run() -> list[Chunk]:
        async with running_engines(spec, extras) as engines:
            await engines.ready()
            async with open_library(engines.synthesizer, settings.data_folder) as library:
                return await speak_whole(library, request, text)

    chunks = asyncio.run(run())
    pcm, rate = np.concatenate([chunk.pcm for chunk in chunks]), chunks[0].sample_rate
    if not len(pcm):
        raise UsageError("The model made no sound for this text.")
    with writing(output):
        write_audio(output, pcm, rate)
    print(f"Wrote {len(pcm) / rate:.2f} s to {output}")
