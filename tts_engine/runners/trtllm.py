"""Takes tokens from TensorRT-LLM's Python API, on this machine's GPU."""

import os
import re
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from sayline_core.errors import EngineError, ModelError, Unavailable
from sayline_core.hub import ModelSource, first_line
from tts_engine.runners.interface import FrameLayout, TokenRequest
from tts_engine.runners.reaper import reap_after_exit
from tts_engine.runners.source import IdStream, sampling_of, try_out
from tts_engine.runners.streamed import StreamedRunner
from tts_engine.runners.trtllm_files import BuiltEngine, Checkpoint, find_files

_OLDEST = (1, 2)
# The cache's share of the memory that the weights leave. SNAC has the rest.
_CACHE_SHARE = 0.7
# Kept out of a memory limit: for activations, graphs, CUDA contexts and SNAC.
_RESERVED_BYTES = 3 * 2**30
_SHUTDOWN_TIMEOUT_S = 1.0


def fetch(model: ModelSource) -> None:
    find_files(model)


def start(
    model: ModelSource,
    layout: FrameLayout,
    *,
    slots: int,
    context: int,
    precision: str,
    max_memory_bytes: int | None,
) -> StreamedRunner:
    """Blocks until the model has been heard to speak, or raises `ModelError`."""
    reap_after_exit()  # first, since even importing TensorRT-LLM starts a helper
    # Two processes would take the card in turns, so that every SNAC step held up the LLM.
    os.environ.setdefault("TLLM_WORKER_USE_SINGLE_PROCESS", "1")
    api = _import_api()
    files = find_files(model)
    if precision not in ("auto", files.precision):
        raise ModelError(
            f"{model.name} is in {files.precision}, and TensorRT-LLM runs a model as it is stored. "
            f"Leave the precision at auto, or give a model in {precision}."
        )
    if isinstance(files, BuiltEngine):
        context = min(context, files.context)
    cache = api.KvCacheConfig(  # it takes the lesser of the two
        max_tokens=_cache_tokens(files, slots, context, max_memory_bytes),
        free_gpu_memory_fraction=_CACHE_SHARE,
    )
    try:
        if isinstance(files, BuiltEngine):
            llm = _load_engine(files, cache)
        else:
            llm = _load_checkpoint(api, files, cache, layout, slots, context)
    except ModelError:
        raise
    except Exception as error:  # it has no error type of its own for this
        raise ModelError(
            f"TensorRT-LLM could not load {model.name} ({first_line(error)}). Its log says more."
        ) from error
    return StreamedRunner(_opened(_Llm(api, llm, layout, context)), layout, owns_engine=True)


@dataclass(frozen=True)
class _Llm:
    api: Any
    llm: Any
    layout: FrameLayout
    context: int

    async def generate(self, request: TokenRequest) -> IdStream:
        sampling = self.api.SamplingParams(
            max_tokens=request.max_frames * self.layout.frame_size,
            min_tokens=min(request.min_frames, request.max_frames) * self.layout.frame_size or None,
            end_id=self.layout.stop_id,  # the only stop that `min_tokens` holds back
            seed=request.seed,
            detokenize=False,
            **sampling_of(request),
        )
        try:
            result = self.llm.generate_async(list(request.prompt), sampling, streaming=True)
        except (ValueError, self.api.RequestError) as error:
            raise EngineError(f"TensorRT-LLM refused the request ({first_line(error)})") from error
        output, read = result.outputs[0], 0
        try:
            async for _ in result:
                # The list is cumulative and grows in place, and may lack the stop id.
                ids, read = output.token_ids[read:], len(output.token_ids)
                yield [*ids, self.layout.stop_id] if output.finish_reason == "stop" else ids
        except self.api.RequestError as error:
            raise EngineError(f"TensorRT-LLM failed ({first_line(error)})") from error
        finally:
            if not result.finished:
                result.abort()
        if output.finish_reason not in ("stop", "length"):
            raise Unavailable(f"TensorRT-LLM gave the request up ({output.finish_reason})")


@asynccontextmanager
async def _opened(source: _Llm) -> AsyncIterator[_Llm]:
    try:
        try:
            await try_out(source, source.layout)
        except EngineError as error:
            raise ModelError(f"Cannot use TensorRT-LLM: {error}. Check --model.") from error
        yield source
    finally:
        # Shutting down waits for the helpers. The reaper sees to any that do not answer.
        stopping = threading.Thread(target=source.llm.shutdown, daemon=True)
        stopping.start()
        stopping.join(_SHUTDOWN_TIMEOUT_S)


def _import_api() -> Any:
    try:
        version = import_module("tensorrt_llm").__version__
    except (ImportError, OSError, RuntimeError) as error:  # the last two for want of CUDA or MPI
        raise ModelError(
            f"TensorRT-LLM cannot be imported ({first_line(error)}). Install sayline[trtllm] in "
            "an environment of its own, and give that one's python as --worker-python."
        ) from error
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        raise ModelError(f"TensorRT-LLM {version} is too old. Install sayline[trtllm].")
    return import_module("tensorrt_llm.llmapi")


def _cache_tokens(
    files: Checkpoint | BuiltEngine, slots: int, context: int, max_memory_bytes: int | None
) -> int:
    if max_memory_bytes is None:
        return slots * context
    fixed_bytes = files.weight_bytes + _RESERVED_BYTES
    room = (max_memory_bytes - fixed_bytes) // files.token_bytes
    if room < context:
        least = (fixed_bytes + context * files.token_bytes) / 2**30
        raise ModelError(f"TensorRT-LLM needs over {least:.1f} GiB here. Raise the memory limit.")
    return min(room, slots * context)


def _load_checkpoint(
    api: Any, files: Checkpoint, cache: Any, layout: FrameLayout, slots: int, context: int
) -> Any:
    # In 1.2 the default sampler silently ignores the repetition penalty and the seed. The choice of
    # sampler was withdrawn only after it had learnt both, so the C++ one is asked for while it can.
    can_choose = "sampler_type" in api.TorchLlmArgs.model_fields
    with files.in_bfloat16() as folder:
        return api.LLM(
            str(folder),
            skip_tokenizer_init=True,
            max_batch_size=slots,
            max_seq_len=context,
            stream_interval=layout.frame_size,  # less than a frame is of no use
            kv_cache_config=cache,
            cuda_graph_config=api.CudaGraphConfig(max_batch_size=slots, enable_padding=True),
            **({"sampler_type": "TRTLLMSampler"} if can_choose else {}),
        )


def _load_engine(files: BuiltEngine, cache: Any) -> Any:
    """An engine always has the C++ sampler, and the batch size that it was built for."""
    try:
        engines = import_module("tensorrt_llm._tensorrt_engine")
    except ImportError as error:
        raise ModelError(
            "This TensorRT-LLM no longer runs built engines. Give a checkpoint, or install the "
            "version that built the engine."
        ) from error
    return engines.LLM(str(files.folder), skip_tokenizer_init=True, kv_cache_config=cache)
