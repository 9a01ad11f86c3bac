"""`sayline say`: speaks a text into a file."""

import asyncio
from pathlib import Path

import numpy as np

from media_server.audio.files import WRITABLE, write_audio
from sayline.engines import EngineSpec
from sayline.output import check_writable, writing
from sayline.settings import UsageError
from sayline.worker import supervised_worker
from tts_engine.interface import Chunk, SpeechRequest, check_text_length
from tts_engine.whole import speak_whole


def say(spec: EngineSpec, request: SpeechRequest, text: str, output: Path) -> None:
    if output.suffix.lower() not in WRITABLE:
        raise UsageError(f"The output file must end in one of {', '.join(WRITABLE)}.")
    check_writable(output)
    if not any(map(str.isalnum, text)):
        raise UsageError("The text has no words to say.")
    check_text_length(len(text))

    async def run() -> list[Chunk]:
        async with supervised_worker(spec) as worker:
            await worker.ready()
            return await speak_whole(worker.client, request, text)

    chunks = asyncio.run(run())
    pcm, rate = np.concatenate([chunk.pcm for chunk in chunks]), chunks[0].sample_rate
    if not len(pcm):
        raise UsageError("The model made no sound for this text.")
    with writing(output):
        write_audio(output, pcm, rate)
    print(f"Wrote {len(pcm) / rate:.2f} s to {output}")
