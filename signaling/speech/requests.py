"""`/v1/requests`: the requests that are running, and the latest that have ended."""

import secrets
from typing import Any

from aiohttp import web

from sayline_core.errors import ApiError, Overloaded, Unavailable
from signaling.http.policy import Policy, merge_lists
from signaling.speech.job import SpeechJob, TextInput
from signaling.speech.record import RequestRecord
from signaling.speech.synthesis import Synthesis
from tts_engine.interface import Synthesizer

HISTORY = 256
# The engine refuses long before this. It bounds the requests that are queued on sockets.
_MAX_LIVE = 4096
# What the clients of other servers call the default voice.
_DEFAULT_VOICE = ("", "default", "plain")


class Requests:
    def __init__(self, synthesizer: Synthesizer) -> None:
        self.synthesizer = synthesizer
        self._live: dict[str, Synthesis] = {}
        self._ended: dict[str, RequestRecord] = {}  # the oldest first

    def open(self, job: SpeechJob, text_input: TextInput) -> Synthesis:
        voice = self._choose_voice(job.speech.voice or "")
        if job.id in self._live:
            problem = f"a request with the id {job.id!r} is still running"
            raise ApiError("request_exists", problem, "request_id")
        if len(self._live) >= _MAX_LIVE:
            raise Overloaded("too many requests are waiting; try again soon")
        record = RequestRecord(job.id or f"req_{secrets.token_hex(12)}", voice)
        job = job.in_voice(voice)
        synthesis = Synthesis(self.synthesizer, job, text_input, record, self._retire)
        self._ended.pop(record.id, None)
        self._live[record.id] = synthesis
        return synthesis

    def cancel(self, id: str) -> None:
        if synthesis := self._live.get(id):
            synthesis.cancel()

    async def close(self, _: web.Application) -> None:
        for synthesis in list(self._live.values()):
            synthesis.end(Unavailable("the server is shutting down"))

    def describe(self, id: str) -> dict[str, Any]:
        if found := self._live.get(id) or self._ended.get(id):
            return found.describe()
        raise ApiError("request_not_found", "there is no such request, or it ended too long ago")

    def describe_all(self) -> list[dict[str, Any]]:
        return [self.describe(id) for id in (*reversed(self._live), *reversed(self._ended))]

    def _choose_voice(self, wanted: str) -> str:
        voices = self.synthesizer.voices
        wanted = wanted.strip()  # SillyTavern splits its list of voices at commas, and no more
        names = (*voices.names, *voices.unlisted)
        if wanted not in names:
            wanted = next((name for name in names if name.lower() == wanted.lower()), wanted)
        return voices.choose(None if wanted in _DEFAULT_VOICE and wanted not in names else wanted)

    def _retire(self, synthesis: Synthesis) -> None:
        record = synthesis.record
        del self._live[record.id]
        self._ended[record.id] = record
        if len(self._ended) > HISTORY:
            del self._ended[next(iter(self._ended))]


def add_request_routes(routes: web.RouteTableDef, requests: Requests) -> None:
    @routes.get("/v1/requests")
    @Policy(open_in_drain=True, merge=merge_lists)
    async def index(_: web.Request) -> web.Response:
        """List the speech requests that are running, and then the latest that have ended."""
        return web.json_response({"data": requests.describe_all()})

    @routes.get("/v1/requests/{id}")
    @Policy(open_in_drain=True, process="search")
    async def show(request: web.Request) -> web.Response:
        """Show a speech request's state, time per stage and token usage."""
        return web.json_response(requests.describe(request.match_info["id"]))

    @routes.delete("/v1/requests/{id}")
    @Policy(open_in_drain=True, process="search")
    async def cancel(request: web.Request) -> web.Response:
        """Cancel a speech request, unless it has ended."""
        requests.cancel(request.match_info["id"])
        return web.json_response(requests.describe(request.match_info["id"]))
