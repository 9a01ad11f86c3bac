"""Doubles of vLLM, SGLang and trtllm-serve on loopback, with the defaults and traps of each."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from itertools import pairwise, starmap

from aiohttp import web

from tests.support.token_streams import FRAMES, LAYOUT, ids_of, recite

MODEL = "acme/orpheus"


def event(data):
    return f"data: {json.dumps(data)}\n\n".encode()


def _spans(tokens, interval):
    """The first token is sent at once, and the rest by the interval."""
    return pairwise([0, *range(1, tokens, interval), tokens])


class _Double:
    context = 4096

    def __init__(self, *, key=None, prefix="", gives_ids=True, applies_penalty=True):
        self.key, self.prefix = key, prefix
        self.gives_ids, self.applies_penalty = gives_ids, applies_penalty
        self.script = [*ids_of(FRAMES), LAYOUT.stop_id]
        self.statuses = []  # to answer the next requests with
        # After this many tokens, `mishap(request, response)` is awaited and the reply ends.
        self.mishap_at, self.mishap = None, None
        self.sampling = None  # the last request's, as the server understood it
        self.log = []

    @asynccontextmanager
    async def serving(self, port=0):
        app = web.Application(middlewares=[self._guard])
        app.router.add_get(f"{self.prefix}/v1/models", self._models)
        for route, handler in self.routes().items():
            app.router.add_post(self.prefix + route, handler)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, backlog=512).start()
        self.port = runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}{self.prefix}"
        try:
            yield self
        finally:
            await runner.cleanup()

    def stall_at(self, tokens):
        self.mishap_at, self.mishap = tokens, lambda *_: asyncio.sleep(60)

    @web.middleware
    async def _guard(self, request, handler):
        given = request.headers.get("Authorization")
        if self.key and given != self.key:
            return web.json_response({"error": "Unauthorized"}, status=401)
        if self.statuses:
            error = {"message": f"not now,\n{given}"}
            return web.json_response({"error": error}, status=self.statuses.pop(0))
        try:
            return await handler(request)
        except ValueError as error:
            return web.json_response({"object": "error", "message": str(error)}, status=400)

    async def _models(self, _):
        card = {"owned_by": self.owner} | ({"max_model_len": self.context} if self.context else {})
        return web.json_response({"data": [card | {"id": "acme/chat"}, card | {"id": MODEL}]})

    def _recite(self, prompt, sampling, **limits):
        if not 0 < sampling["top_p"] <= 1:
            raise ValueError("top_p must be in (0, 1]")
        if limits["least"] > limits["most"]:
            raise ValueError("the least length is over the most")
        self.sampling = sampling
        penalty = sampling["repetition_penalty"] if self.applies_penalty else 1
        return recite(self.script, prompt, penalty=penalty, **limits)

    async def _stream(self, request, events):
        """`events` gives each with the number of tokens before it."""
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        try:
            await response.write(b": a comment\n\n")
            for before, data in events:
                if self.mishap and before >= self.mishap_at:
                    await self.mishap(request, response)
                    return response
                await response.write(event(data))
            with suppress(ConnectionError):
                await response.write(b"data: [DONE]\n\n")
        except (asyncio.CancelledError, ConnectionError):
            self.log.append("hung up")
        return response


class Vllm(_Double):
    owner = "vllm"
    trims_stop = False

    def routes(self):
        return {"/v1/completions": self._complete}

    async def _complete(self, request):
        body = await request.json()
        if body["model"] != MODEL:
            raise ValueError("no such model")
        ids, finish = self.generate(body)
        with_ids = self.gives_ids and self.wants_ids(body)

        def output(start, end):
            reason = finish if end == len(ids) else None
            new = ids[start : end - (reason == "stop" and self.trims_stop)]
            fields = {"text": "<x>" * len(new), "token_ids": new if with_ids else None}
            return start, {"choices": [fields | {"finish_reason": reason}]}

        events = starmap(output, _spans(len(ids), body.get("stream_interval", 1)))
        return await self._stream(request, [(0, {"choices": []}), *events])

    def generate(self, body):
        # What is left out comes from the model's generation_config.json.
        defaults = {"temperature": 0.6, "top_p": 0.9, "top_k": 50, "min_p": 0.1}
        defaults |= {"repetition_penalty": 1, "seed": None}
        stops = body.get("stop_token_ids", [])
        return self._recite(
            body["prompt"],
            {name: body.get(name, value) for name, value in defaults.items()},
            most=body.get("max_tokens", 16),
            least=body.get("min_tokens", 0),
            stops=stops,
            held_back=stops,
        )

    def wants_ids(self, body):
        return body.get("return_token_ids")


class TrtllmServe(Vllm):
    owner = "tensorrt_llm"
    context = None
    trims_stop = True
    fields = frozenset(
        {"model", "prompt", "stream", "max_tokens", "min_tokens", "stop_token_ids", "seed"}
        | {"temperature", "top_p", "top_k", "min_p", "detokenize", "add_special_tokens"}
        | {"repetition_penalty", "presence_penalty", "frequency_penalty"}
    )

    def generate(self, body):
        if unknown := body.keys() - self.fields:
            raise ValueError(f"extra inputs are not permitted: {unknown}")
        if body["top_k"] < 0:
            raise ValueError("top_k must not be negative")
        return super().generate(body)

    def wants_ids(self, body):
        return body.get("detokenize") is False


class Sglang(_Double):
    """It goes on generating for a client that has hung up, and can then no longer be aborted."""

    owner = "sglang"
    cumulative = True
    defaults = (
        {"temperature": 1, "top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}
        | {"sampling_seed": None, "max_new_tokens": 128, "min_new_tokens": 0}
        | {"stop_token_ids": [], "no_stop_trim": False, "stream_interval": 1}
    )

    def routes(self):
        self.connected = set()
        return {"/generate": self._generate, "/abort_request": self._abort}

    async def _generate(self, request):
        body = await request.json()
        given = self.defaults | body["sampling_params"]
        if given.keys() != self.defaults.keys() or given["top_k"] == 0:
            raise ValueError("an unknown keyword, or a top_k that is neither -1 nor positive")
        sampling = {name: given[name] for name in ("temperature", "top_p", "min_p")}
        sampling |= {"top_k": max(given["top_k"], 0), "seed": given["sampling_seed"]}
        ids, finish = self._recite(
            body["input_ids"],
            sampling | {"repetition_penalty": given["repetition_penalty"]},
            most=given["max_new_tokens"],
            least=given["min_new_tokens"],
            stops=given["stop_token_ids"],
            held_back=given["stop_token_ids"],
        )

        def output(start, end):
            reason = {"type": finish} if end == len(ids) else None
            fields = {"meta_info": {"completion_tokens": end, "finish_reason": reason}}
            fields["text"] = "<custom_token_12345>" * (end if self.cumulative else end - start)
            if self.gives_ids:
                fields["output_ids"] = ids[0 if self.cumulative else start : end]
            return start, fields

        events = starmap(output, _spans(len(ids), given["stream_interval"]))
        self.connected.add(body.get("rid"))
        try:
            return await self._stream(request, events)
        finally:
            self.connected.discard(body.get("rid"))

    async def _abort(self, request):
        if (await request.json())["rid"] in self.connected:
            self.log.append("aborted")
        return web.Response()


class IncrementalSglang(Sglang):
    cumulative = False
