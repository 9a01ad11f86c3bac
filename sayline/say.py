"""`sayline say`: speaks a text into a file."""

import asyncio
import os
from pathlib import Path

import numpy as np

from media_server.audio.files import WRITABLE, write_audio
from sayline.engines import EngineSpec
from sayline.settings import UsageError
from tts_engine.engine import Engine
from tts_engine.interface import Chunk, SpeechRequest, check_text_length
from tts_engine.whole import speak_whole


def say(spec: EngineSpec, request: SpeechRequest, text: str, output: Path) -> None:
    if output.suffix.lower() not in WRITABLE:
        raise UsageError(f"The output file must end in one of {', '.join(WRITABLE)}.")
    if output.is_dir() or not os.access(output.parent, os.W_OK):
        raise UsageError(f"Cannot write {output}: give a file in a folder that you may write to.")
    if not any(map(str.isalnum, text)):
        raise UsageError("The text has no words to say.")
    check_text_length(len(text))
    backend = spec.load()

    async def run() -> list[Chunk]:
        async with Engine(backend).running() as engine:
            return await speak_whole(engine, request, text)

    chunks = asyncio.run(run())
    pcm, rate = np.concatenate([chunk.pcm for chunk in chunks]), chunks[0].sample_rate
    if not len(pcm):
        raise UsageError("The model made no sound for this text.")
    try:
        write_audio(output, pcm, rate)
    except OSError as error:
        raise UsageError(f"Cannot write {output}: {error.strerror}.") from error
    print(f"Wrote {len(pcm) / rate:.2f} s to {output}")
