"""A Pipecat bot whose user speaks, then speaks over the answer. Prints what the bot saw.

Arguments: the server's URL, and a file of 16-bit speech at 24 kHz.
"""

import asyncio
import json
import sys
from pathlib import Path

from pipecat.adapters.schemas.function_schema import FunctionSchema
from pipecat.adapters.schemas.tools_schema import ToolsSchema
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.workers.runner import WorkerRunner

URL, SPEECH = sys.argv[1], Path(sys.argv[2]).read_bytes()
seen = {"cities": [], "errors": [], "said": "", "audio_bytes": 0}


class Loudspeaker(FrameProcessor):
    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, frames.TTSAudioRawFrame):
            seen["audio_bytes"] += len(frame.audio)
        elif isinstance(frame, frames.TTSTextFrame):
            seen["said"] += frame.text
        elif isinstance(frame, frames.LLMFullResponseEndFrame):
            seen["finished"] = seen["said"]
        await self.push_frame(frame, direction)


async def weather(params):
    seen["cities"].append(params.arguments["city"])
    await params.result_callback("sunny")


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.01)


async def main():
    llm = OpenAIRealtimeLLMService(api_key="key", base_url=f"ws{URL[4:]}/v1/realtime")
    llm.register_function("weather", weather)
    tool = FunctionSchema("weather", "The weather.", {"city": {"type": "string"}}, ["city"])
    context = LLMContext([{"role": "user", "content": "Greet me."}], ToolsSchema([tool]))
    user, assistant = LLMContextAggregatorPair(context, realtime_service_mode=True)
    worker = PipelineWorker(Pipeline([user, llm, Loudspeaker(), assistant]), enable_rtvi=False)

    @worker.event_handler("on_pipeline_error")
    async def note(_, frame):
        seen["errors"].append(frame.error)

    async def talk():
        await worker.queue_frame(frames.InputAudioRawFrame(SPEECH, 24000, num_channels=1))

    async def converse():
        await worker.queue_frame(frames.LLMRunFrame())
        await until(lambda: "finished" in seen)
        await talk()
        await until(lambda: seen["audio_bytes"] > 60_000)
        await talk()
        await until(lambda: seen["finished"].endswith("sunny."))
        await worker.stop_when_done()

    runner = WorkerRunner()
    await runner.add_workers(worker)
    await asyncio.gather(runner.run(), converse())
    print(json.dumps(seen))


asyncio.run(main())
