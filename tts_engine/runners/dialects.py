"""How each inference server is asked for ids, gives them, and is told to stop."""

import uuid
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import ClassVar
from urllib.parse import quote

import aiohttp

from sayline_core.errors import EngineError
from sayline_core.model_server import Endpoint, Json
from tts_engine.runners.interface import FrameLayout, TokenRequest
from tts_engine.runners.source import sampling_of

# Assumed where a server does not tell its own: the length that Orpheus was trained at.
_USUAL_CONTEXT = 8192
_ABORT_TIMEOUT_S = 1.0

# An event's new ids, or `None` from a server too old to send any; then why the request is over,
# if it is: "stop", "length", or the server's word for a failure.
Reading = tuple[list[int] | None, str | None]


class RunnerEndpoint(Endpoint):
    peer = "the inference server"
    option = "--runner"

    def _root(self, path: str) -> str:
        """Some of these servers' routes are outside the API's version."""
        return path.removesuffix(self.version)

    def _connector(self) -> aiohttp.TCPConnector:
        # Closing is how a request is aborted, so each has a connection of its own.
        return aiohttp.TCPConnector(limit=0, force_close=True)


class Dialect(ABC):
    """An instance writes one request, and reads its reply."""

    # The server's name for itself in its list of models.
    owner: ClassVar[str]
    route: ClassVar[str]

    def __init__(self, request: TokenRequest, layout: FrameLayout) -> None:
        self._request = request
        self._layout = layout
        self._max_tokens = request.max_frames * layout.frame_size
        self._min_tokens = min(request.min_frames * layout.frame_size, self._max_tokens)

    @classmethod
    async def context(cls, endpoint: RunnerEndpoint, model: Json) -> int:
        return int(model.get("max_model_len") or _USUAL_CONTEXT)

    @abstractmethod
    def body(self, model: str) -> Json:
        """It leaves no setting out, since a server's defaults are its operator's or its model's."""

    @abstractmethod
    def read(self, event: Json) -> Reading: ...

    async def abort(self, endpoint: RunnerEndpoint) -> None:
        """Called before the connection is closed, which for most servers is all that it takes."""
        return


class _Completions(Dialect):
    """OpenAI's route, with the extensions that vLLM and trtllm-serve share."""

    route = "/v1/completions"

    def body(self, model: str) -> Json:
        return {
            "model": model,
            "prompt": list(self._request.prompt),
            "add_special_tokens": False,
            "stream": True,
            "max_tokens": self._max_tokens,
            "min_tokens": self._min_tokens,
            "stop_token_ids": [self._layout.stop_id],
            "seed": self._request.seed,
            "min_p": 0.0,
            "presence_penalty": 0.0,
            "frequency_penalty": 0.0,
            **sampling_of(self._request),
        }

    def read(self, event: Json) -> Reading:
        for choice in event["choices"]:
            ids = choice.get("token_ids") or (None if choice.get("text") else [])
            return ids, choice.get("finish_reason")
        return [], None  # only usage figures


class Vllm(_Completions):
    owner = "vllm"

    def body(self, model: str) -> Json:
        # Reading costs by the event, and less than a frame is of no use.
        extras = {"return_token_ids": True, "stream_interval": self._layout.frame_size}
        return super().body(model) | extras


class TrtllmServe(_Completions):
    owner = "tensorrt_llm"

    def body(self, model: str) -> Json:
        return super().body(model) | {"detokenize": False}


class Sglang(Dialect):
    owner = "sglang"
    route = "/generate"

    def __init__(self, request: TokenRequest, layout: FrameLayout) -> None:
        super().__init__(request, layout)
        # All of one length, since an abort takes every request whose id starts with the one given.
        self._id = uuid.uuid4().hex
        self._tokens_read = 0

    def body(self, model: str) -> Json:
        sampling = sampling_of(self._request)
        return {
            "rid": self._id,
            "input_ids": list(self._request.prompt),
            "stream": True,
            "sampling_params": {
                **sampling,
                "top_k": sampling["top_k"] or -1,
                "min_p": 0.0,
                "sampling_seed": self._request.seed,
                "max_new_tokens": self._max_tokens,
                "min_new_tokens": self._min_tokens,
                "stop_token_ids": [self._layout.stop_id],
                "no_stop_trim": True,  # so that the ids agree with their count
                "stream_interval": self._layout.frame_size,  # an event may repeat the whole output
            },
        }

    def read(self, event: Json) -> Reading:
        """A server's flag makes ids cumulative or not. Either way, the new ones come last."""
        about, ids = event["meta_info"], event.get("output_ids")
        finish = about["finish_reason"] and about["finish_reason"]["type"]
        if finish == "abort" or ids is None:
            return ids, finish
        new = about["completion_tokens"] - self._tokens_read
        self._tokens_read += new
        return ids[-new:] if new > 0 else [], finish

    async def abort(self, endpoint: RunnerEndpoint) -> None:
        """SGLang acts on a closed connection two seconds late, and some builds never do."""
        with suppress(EngineError):
            await endpoint.post("/abort_request", {"rid": self._id}, _ABORT_TIMEOUT_S)


class LlamaCpp(Dialect):
    """llama.cpp takes no stop id, so the connection is closed when that id comes."""

    owner = "llamacpp"
    route = "/completion"

    @classmethod
    async def context(cls, endpoint: RunnerEndpoint, model: Json) -> int:
        """One slot's share of the context, which may be far less than the model's length."""
        properties = await endpoint.get(f"/props?model={quote(model['id'])}")
        return int(properties["default_generation_settings"]["n_ctx"])

    def body(self, model: str) -> Json:
        sampling = sampling_of(self._request)
        # It has no least length, but can be kept from stopping at all.
        banned = [self._layout.stop_id] if self._min_tokens == self._max_tokens else []
        return {
            "model": model,
            "prompt": list(self._request.prompt),
            "stream": True,
            "return_tokens": True,
            "n_predict": self._max_tokens,
            "logit_bias": [[token, False] for token in banned],
            # Its own order has the temperature last, and adds min-p.
            "samplers": ["penalties", "temperature", "top_k", "top_p"],
            "repeat_penalty": sampling.pop("repetition_penalty"),
            "repeat_last_n": len(self._request.prompt) + self._max_tokens,
            "presence_penalty": 0.0,
            "frequency_penalty": 0.0,
            "seed": self._request.seed % (2**32 - 1),  # 32 bits, of which all ones means "any"
            **sampling,
        }

    def read(self, event: Json) -> Reading:
        if not event["stop"]:
            return event.get("tokens"), None
        return [], "length" if event["stop_type"] == "limit" else "stop"


DIALECTS: dict[str, type[Dialect]] = {
    "vllm": Vllm,
    "sglang": Sglang,
    "trtllm-serve": TrtllmServe,
    "llama.cpp": LlamaCpp,
}
