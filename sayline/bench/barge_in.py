"""`sayline bench barge-in`: plays recordings over the voice, in one real WebRTC call."""

import asyncio
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import aiohttp
import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter

from media_server.audio.files import read_audio
from media_server.leg import CALLER_RATE
from media_server.webrtc.caller import Caller, dial
from sayline.bench.figures import show, spread_ms
from sayline.settings import UsageError
from tts_engine.interface import Pcm

_AUDIBLE = 32768 * 10 ** (-40 / 20)
_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a")
_STORY = (
    "Let me tell you a long story about an old house by the river, where a family lived for many "
    "years with their dog and a garden full of flowers. "
) * 4


class _Entry(BaseModel):
    file: str
    kind: Literal["speech", "noise", "backchannel"] = Field(default="speech", alias="class")
    speech_onset_s: FiniteFloat | None = None


@dataclass(frozen=True)
class Clip:
    name: str
    pcm: Pcm
    kind: str
    onset_s: float


@dataclass(frozen=True)
class Trial:
    # From the clip's onset until the voice had stopped. None if it went on.
    stop_s: float | None
    # From then until the engine had no request left.
    freed_s: float | None


def bench_barge_in(folder: Path, url: str, api_keys: Sequence[str]) -> dict[str, Any]:
    clips = load_clips(folder)
    headers = {"Authorization": f"Bearer {api_keys[0]}"} if api_keys else {}

    async def run() -> list[Trial]:
        async with aiohttp.ClientSession(url, headers=headers) as session, dial(session) as caller:
            return [await try_clip(session, caller, clip) for clip in clips]

    try:
        trials = dict(zip((clip.name for clip in clips), asyncio.run(run()), strict=True))
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise UsageError(f"The call to {url} failed ({error!r}). Is the server ready?") from error

    stops = [stop for c in clips if c.kind == "speech" and (stop := trials[c.name].stop_s)]
    figures: dict[str, Any] = {
        "stop_ms": spread_ms(stops),
        "engine_freed_ms": spread_ms([t.freed_s for t in trials.values() if t.freed_s is not None]),
        "stopped_within_300_ms": sum(0 < stop <= 0.3 for stop in stops),
        "stopped_before_onset": sum(stop < 0 for stop in stops),
        "clips": {name: trial.stop_s for name, trial in trials.items()},
    }
    for kind in sorted({clip.kind for clip in clips}):
        stopped = [trials[clip.name].stop_s is not None for clip in clips if clip.kind == kind]
        print(f"{kind}: {sum(stopped)} of {len(stopped)} clips stopped the voice")
    print(f"Speech onset to silence (p50 / p95 / p99): {show(figures['stop_ms'])}")
    print(
        f"Within 300 ms: {figures['stopped_within_300_ms']}; "
        f"before the onset: {figures['stopped_before_onset']}"
    )
    print(f"Then until the engine was idle: {show(figures['engine_freed_ms'])}")
    return figures


def load_clips(folder: Path) -> list[Clip]:
    """By the folder's manifest.json. Without one, each file is speech from its first sound on."""
    manifest = folder / "manifest.json"
    try:
        if manifest.exists():
            entries = TypeAdapter(list[_Entry]).validate_python(json.loads(manifest.read_bytes()))
        else:
            paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES)
            entries = [_Entry(file=str(path.relative_to(folder))) for path in paths]
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {manifest}: {error}") from error
    clips = []
    for entry in entries:
        try:
            pcm = read_audio(folder / entry.file, CALLER_RATE)
        except ValueError as error:
            raise UsageError(str(error)) from error
        onset_s = first_sound_s(pcm) if entry.speech_onset_s is None else entry.speech_onset_s
        clips.append(Clip(entry.file, pcm, entry.kind, onset_s))
    if not clips:
        raise UsageError(f"{folder} holds no recordings.")
    return clips


def first_sound_s(pcm: Pcm) -> float:
    return int(np.argmax(np.abs(pcm.astype(np.int32)) > _AUDIBLE)) / CALLER_RATE


async def try_clip(session: aiohttp.ClientSession, caller: Caller, clip: Clip) -> Trial:
    caller.events.clear()
    caller.send("say", text=_STORY)
    await caller.expect("speech.started")
    await asyncio.sleep(0.3)
    length_s = len(clip.pcm) / CALLER_RATE + 0.2
    began = await caller.talk(clip.pcm)
    try:
        await caller.expect("speech.ended", timeout=length_s, reason="barge_in")
    except TimeoutError:
        caller.send("interrupt")
        await caller.expect("speech.ended")
        await asyncio.sleep(1)
        return Trial(None, None)
    ended = time.monotonic()
    async with asyncio.timeout(10):
        while await _active_requests(session):  # noqa: ASYNC110
            await asyncio.sleep(0.005)
    freed = time.monotonic()
    await asyncio.sleep(max(began + length_s - freed, 0) + 0.6)
    last_sound = max(packet.at for packet in caller.received if packet.pcm.max() > _AUDIBLE)
    # The event too, or a pause between two words would pass for an early stop.
    return Trial(max(last_sound, ended) - began - clip.onset_s, freed - ended)


async def _active_requests(session: aiohttp.ClientSession) -> int:
    async with session.get("/v1/stats", raise_for_status=True) as response:
        return int((await response.json())["active_requests"])
