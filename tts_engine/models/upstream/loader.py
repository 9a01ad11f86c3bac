"""Finds out what a speech server is, which voices it has and how it streams."""

import json
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from sayline_core.errors import EngineError, ModelError, Overloaded, Unavailable
from sayline_core.model_server import Json, KeyRefused, Lost, once_loaded
from tts_engine.engine.backend import Backend, Job
from tts_engine.interface import Sampling
from tts_engine.models.upstream.backend import UpstreamBackend
from tts_engine.models.upstream.dialects import (
    BY_OWNER,
    CLONE_PREFIX,
    Dialect,
    GptSovits,
    Lenient,
    Maya3,
)
from tts_engine.models.upstream.endpoint import Missing, SpeechEndpoint
from tts_engine.models.upstream.server import Server, greeting
from tts_engine.runners.background import Background
from tts_engine.voices.aliases import ALIASES

logger = logging.getLogger(__name__)

KINDS: dict[str, type[Dialect]] = {"openai": Dialect, "gpt-sovits": GptSovits, "maya3": Maya3}

_OUR_FIELDS = ("input", "text", "response_format", "media_type", "stream", "stream_format")
# These stay text even if they look like a number.
_TEXT_FIELDS = ("voice", "speaker", "model", "instructions", "_text", "_path")
_EVERY_SETTING = Sampling(temperature=0.7, top_p=0.9, top_k=50, repetition_penalty=1.1, seed=1)


def connect(
    kind: str,
    url: str,
    *,
    key: str | None,
    model: str | None,
    voices: Mapping[str, Mapping[str, str]],
    slots: int | None,
) -> Backend:
    """Blocks until the server has been heard to speak, or raises `ModelError`."""
    dialect = KINDS[kind]()
    endpoint = SpeechEndpoint(url, key, version=dialect.version, route=dialect.route)
    given = {name: _typed(name, fields) for name, fields in voices.items()}
    if isinstance(dialect, GptSovits):
        _check_gpt_sovits(model, given)
    opening = _opened(f"Cannot use {kind} at {endpoint.url}", endpoint, dialect, model, given)
    return UpstreamBackend(kind, Background(opening, "speech server"), slots)


def _typed(voice: str, fields: Mapping[str, str]) -> Json:
    """YAML's text as JSON's numbers, booleans and lists, since a server may refuse "0.5"."""

    def value_of(name: str, text: str) -> Any:
        if name in _OUR_FIELDS:
            raise ModelError(f"--engine-voices: {voice!r} cannot set {name}, which Sayline does.")
        if not name.endswith(_TEXT_FIELDS):
            with suppress(ValueError):
                return json.loads(text, parse_constant=str)
        return text

    return {name: value_of(name, text) for name, text in fields.items()}


def _check_gpt_sovits(model: str | None, voices: Mapping[str, Json]) -> None:
    if model:
        raise ModelError("GPT-SoVITS speaks with the weights that it has loaded: give no --model.")
    needs = "ref_audio_path (a recording on the server), prompt_text and prompt_lang"
    if not voices:
        raise ModelError(f"GPT-SoVITS has no voices of its own. Give --engine-voices with {needs}.")
    for name, fields in voices.items():
        if not (fields.get("ref_audio_path") and fields.get("prompt_lang")):
            raise ModelError(f"--engine-voices: for GPT-SoVITS, {name!r} needs {needs}.")


@asynccontextmanager
async def _opened(
    problem: str,
    endpoint: SpeechEndpoint,
    dialect: Dialect,
    model: str | None,
    given: Mapping[str, Json],
) -> AsyncIterator[Server]:
    async with endpoint:
        with endpoint.advising(problem, "Start it, or correct --engine and --engine-url."):
            server = await once_loaded(lambda: _discover(endpoint, dialect, model, given))
        advice = "Check that it runs, and --engine, --engine-url, --model and --engine-voices."
        first, *others = server.voices
        with endpoint.advising(f"{problem} with the voice {first!r}", advice):
            await _choose_form(server, first)
            if type(server.dialect) is Dialect:
                await _offer_sampling(server, first)
        for voice in others if given else ():
            with endpoint.advising(f"{problem} with the voice {voice!r}", advice):
                await _try_out(server, greeting(voice), server.form)
        logger.info("Speech comes from %s: %s", endpoint.url, server.setup)
        try:
            yield server
        finally:
            await server.tidy_up()


async def _discover(
    endpoint: SpeechEndpoint, dialect: Dialect, model: str | None, given: Mapping[str, Json]
) -> Server:
    listing: Json = {}
    if not isinstance(dialect, GptSovits):
        models = _entries(await _listing(endpoint, "/models"), "data")
        card = _choose_model(models, model)
        if type(dialect) is Dialect:
            dialect = BY_OWNER.get(str(card.get("owned_by")), Dialect)()
        model = model or card.get("id", "tts-1")
    if not given:
        listing = await _listing(endpoint, "/voices") or await _listing(endpoint, "/audio/voices")
    server = Server(endpoint, dialect, model)
    # OpenAI has no route that lists its stock voices.
    names = list(given) or _voice_names(listing) or ALIASES
    server.voices = {name: dialect.voice(name) | given.get(name, {}) for name in names}
    return server


async def _listing(endpoint: SpeechEndpoint, route: str) -> Json:
    """Empty if the server has no such list, or refuses the key. A trial shows other faults."""
    try:
        listing: Json = await endpoint.get(route)
    except (KeyRefused, Missing):
        return {}
    except (Unavailable, Overloaded):
        raise
    except EngineError:
        return {}
    return listing


def _entries(listing: Json, key: str) -> list[Json]:
    """A list's entries, each with an `id`, whether it has names or objects."""
    found = []
    for entry in listing[key] if isinstance(listing.get(key), list) else ():
        fields = entry if isinstance(entry, dict) else {"id": entry}
        name = fields.get("id") or fields.get("voice_id") or fields.get("name")
        if name and isinstance(name, str):
            found.append(fields | {"id": name})
    return found


def _choose_model(models: list[Json], wanted: str | None) -> Json:
    """OpenAI lists its chat models too, and other servers list OpenAI's names beside their own."""

    def merit(card: Json) -> tuple[bool, ...]:
        name = card["id"]
        own = name == card.get("owned_by")
        return name == wanted, own, name == "gpt-4o-mini-tts", "tts" in name.lower()

    return max(models, key=merit, default={})


def _voice_names(listing: Json) -> list[str]:
    """The server's default comes first."""
    names = [entry["id"] for entry in _entries(listing, "voices") or _entries(listing, "data")]
    default = listing.get("default", "default")
    return sorted((n for n in names if not n.startswith(CLONE_PREFIX)), key=lambda n: n != default)


async def _choose_form(server: Server, voice: str) -> None:
    """Chooses the first form of request that streams, or else the first that works."""
    works: list[Json] = []
    for form in server.dialect.forms:
        try:
            server.rate, server.streams = await _try_out(server, greeting(voice), form)
        except EngineError as error:
            no_fault_of_the_form = isinstance(error, Unavailable | Overloaded)
            if not works and (no_fault_of_the_form or form is server.dialect.forms[-1]):
                raise
            continue
        works.append(form)
        if server.streams:
            break
    server.form = works[-1 if server.streams else 0]


async def _offer_sampling(server: Server, voice: str) -> None:
    """OpenAI refuses fields that it does not know. Most other servers use or ignore them."""
    plain, server.dialect = server.dialect, Lenient()
    try:
        await _try_out(server, greeting(voice, _EVERY_SETTING), server.form)
    except EngineError:
        server.dialect = plain


async def _try_out(server: Server, job: Job, form: Json) -> tuple[int, bool]:
    try:
        return await once_loaded(lambda: server.try_out(job, form))
    except Lost:  # a stream that fails can only break, where a whole reply can say why
        await server.try_out(job, server.dialect.forms[-1])
        raise
