"""A double of the `tensorrt_llm` package, with the documented traps of 1.2 and later versions."""

import asyncio
import json
import os
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from tests.support.token_streams import FRAMES, LAYOUT, ids_of, recite

_SHARED_ARGUMENTS = {"max_batch_size", "max_seq_len", "kv_cache_config"}


class RequestError(RuntimeError):
    pass


@dataclass(kw_only=True)
class SamplingParams:
    max_tokens: int = 32
    min_tokens: int | None = None
    end_id: int | None = None
    stop_token_ids: list[int] | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    repetition_penalty: float | None = None
    seed: int | None = None
    detokenize: bool = True


@dataclass(kw_only=True)
class KvCacheConfig:
    max_tokens: int | None = None
    free_gpu_memory_fraction: float = 0.9


@dataclass(kw_only=True)
class CudaGraphConfig:
    max_batch_size: int = 0
    enable_padding: bool = False


class TensorrtLlm:
    """`modules` go into `sys.modules`. The rest is what a test may set and look at."""

    def __init__(self, version):
        self.is_later = version >= "1.4"  # with one sampler, and no built engines
        self.script = [*ids_of(FRAMES), LAYOUT.stop_id]
        # After this many tokens, `mishap(output)` is awaited and the request ends.
        self.mishap_at, self.mishap = None, None
        self.load_error = None
        self.llm = None
        self.results = []

        arguments = _SHARED_ARGUMENTS | {"cuda_graph_config", "stream_interval"}
        arguments |= set() if self.is_later else {"sampler_type"}
        api = SimpleNamespace(
            LLM=lambda model, **given: _Llm(self, model, arguments, built=False, **given),
            TorchLlmArgs=SimpleNamespace(model_fields=dict.fromkeys(arguments)),
            SamplingParams=SamplingParams,
            KvCacheConfig=KvCacheConfig,
            CudaGraphConfig=CudaGraphConfig,
            RequestError=RequestError,
        )
        engines = SimpleNamespace(
            LLM=lambda model, **given: _Llm(self, model, _SHARED_ARGUMENTS, built=True, **given)
        )
        self.modules = {
            "tensorrt_llm": SimpleNamespace(__version__=version),
            "tensorrt_llm.llmapi": api,
            "tensorrt_llm._tensorrt_engine": None if self.is_later else engines,
        }

    def stall_at(self, tokens):
        self.mishap_at, self.mishap = tokens, lambda _: asyncio.sleep(60)


class _Llm:
    def __init__(self, package, model, arguments, built, skip_tokenizer_init=False, **given):
        if unknown := given.keys() - arguments:
            raise ValueError(f"LLM got invalid argument: {unknown}")
        if package.load_error:
            raise package.load_error
        self.config = json.loads((Path(model) / "config.json").read_text())
        if built != ("build_config" in self.config):
            raise ValueError("the model is for the other back end")
        self.files = {path.name for path in Path(model).iterdir() if path.is_file()}
        if not skip_tokenizer_init and "tokenizer_config.json" not in self.files:
            raise OSError("no tokenizer")
        chosen = given.get("sampler_type") == "TRTLLMSampler"
        self.applies_penalty = built or chosen or package.is_later
        self.package, self.given, self.is_shut_down = package, given, False
        self.in_own_process = os.environ.get("TLLM_WORKER_USE_SINGLE_PROCESS", "0") != "1"
        package.llm = self

    def generate_async(self, inputs, sampling_params, streaming=False):
        asyncio.get_running_loop()  # a result made off the loop cannot be iterated on it
        if self.is_shut_down:
            raise RuntimeError("LLM is shutting down")
        if sampling_params.end_id is None:
            raise ValueError("end_id is required without a tokenizer")
        if len(inputs) > 8192:
            raise ValueError("the prompt should not exceed max_num_tokens")
        ids, finish = recite(
            self.package.script,
            inputs,
            most=sampling_params.max_tokens,
            penalty=sampling_params.repetition_penalty if self.applies_penalty else 1,
            least=sampling_params.min_tokens or 0,
            stops=[sampling_params.end_id, *(sampling_params.stop_token_ids or [])],
            held_back=[sampling_params.end_id],
        )
        result = _Result(self.package, sampling_params, ids, finish, 3 if streaming else len(ids))
        self.package.results.append(result)
        return result

    def shutdown(self):
        self.is_shut_down = True


class _Result:
    """Leaving its loop stops nothing. Its ids are one list that grows, less the stop id."""

    def __init__(self, package, sampling, ids, finish, stride):
        self._package, self._finish, self._stride = package, finish, stride
        self._ids = ids[:-1] if finish == "stop" else ids
        self.sampling = sampling
        self.outputs = [SimpleNamespace(token_ids=[], finish_reason=None)]
        self.finished = self.was_aborted = False

    def abort(self):
        self.was_aborted = True

    def __aiter__(self):
        return self

    async def __anext__(self):
        if self.finished:
            raise StopAsyncIteration
        await asyncio.sleep(0)
        output, made = self.outputs[0], len(self.outputs[0].token_ids)
        if self._package.mishap and made >= self._package.mishap_at:
            await self._package.mishap(output)
            self.finished = True
        else:
            output.token_ids += self._ids[made : made + self._stride]
            if len(output.token_ids) == len(self._ids):
                output.finish_reason, self.finished = self._finish, True
        return self
