"""Several engines as one `Synthesizer`. The voice chooses between them."""

import asyncio
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from sayline_core.errors import Unavailable
from tts_engine.interface import (
    NOT_READY,
    SpeechRequest,
    Status,
    Synthesizer,
    Utterance,
    Voices,
    WorkerStatus,
)


class Router:
    """A name belongs to the first engine that has it. `ENGINE/NAME` reaches any of `others`."""

    def __init__(self, main: Synthesizer, others: Mapping[str, Synthesizer]) -> None:
        self._main = main
        self._others = others
        self._engines = [main, *others.values()]
        self._catalog = _Catalog(main, others)
        # So that one that is down keeps its names.
        self._last: list[Status | None] = [None] * len(self._engines)

    @property
    def voices(self) -> Voices:
        return self._current().voices

    async def status(self) -> Status:
        """Warm once every engine has been, and then for as long as any is."""
        answers = await asyncio.gather(*map(_status_if_up, self._engines))
        statuses = [status for status in answers if status]
        if not (statuses and self.voices.known):
            raise Unavailable(NOT_READY)
        self._last = [now or last for now, last in zip(answers, self._last, strict=True)]
        names = [self._last[0].engine if self._last[0] else "main", *self._others]
        workers: list[WorkerStatus] = []
        for name, now, last in zip(names, answers, self._last, strict=True):
            known = [each.name for each in last.workers] if last else [name]
            workers += now.workers if now else [WorkerStatus(each, up=False) for each in known]
        gpu_bytes = max(each.gpu_bytes for each in statuses)  # each counts the whole card
        return Status(
            engine="+".join(names),
            voices=self.voices,
            active_requests=sum(each.active_requests for each in statuses),
            max_concurrent=sum(each.max_concurrent for each in statuses),
            setup=" | ".join(each.setup for each in statuses),
            fallbacks=[fallback for each in statuses for fallback in each.fallbacks],
            memory_bytes=gpu_bytes + sum(each.memory_bytes - each.gpu_bytes for each in statuses),
            gpu_bytes=gpu_bytes,
            waiting_requests=sum(each.waiting_requests for each in statuses),
            workers=workers,
        )

    def speak(self, request: SpeechRequest) -> AbstractAsyncContextManager[Utterance]:
        catalog = self._current()
        if reference := request.reference:
            return catalog.cloners[catalog.voices.choose_cloner(reference.engine)].speak(
                replace(request, reference=replace(reference, engine=None))
            )
        voice = catalog.voices.choose(request.voice)
        engine, voice = catalog.owners.get(voice) or (catalog.describers[0], voice)
        return engine.speak(replace(request, voice=voice))

    def _current(self) -> "_Catalog":
        if self._catalog.parts != [engine.voices for engine in self._engines]:
            self._catalog = _Catalog(self._main, self._others)
        return self._catalog


async def _status_if_up(engine: Synthesizer) -> Status | None:
    try:
        return await engine.status()
    except Unavailable:
        return None


class _Catalog:
    """Who speaks what. It offers nothing until every engine is known, so no name changes hands."""

    def __init__(self, main: Synthesizer, others: Mapping[str, Synthesizer]) -> None:
        engines = [main, *others.values()]
        self.parts = [engine.voices for engine in engines]
        self.describers = [engine for engine in engines if engine.voices.described]
        self.cloners = dict.fromkeys(main.voices.cloners, main)
        self.owners = {name: (main, name) for name in main.voices.names}
        names = list(self.owners)
        for label, engine in others.items():
            if engine.voices.cloners:
                self.cloners.setdefault(label, engine)
            for name in engine.voices.names:
                names.append(f"{label}/{name}" if name in self.owners else name)
                self.owners.setdefault(name, (engine, name))
                self.owners.setdefault(f"{label}/{name}", (engine, name))
        for engine in engines:
            for name in engine.voices.unlisted:
                self.owners.setdefault(name, (engine, name))
        merged = Voices(
            names,
            unlisted=sorted(self.owners.keys() - names),
            described=bool(self.describers),
            tags=list(dict.fromkeys(tag for part in self.parts for tag in part.tags)),
            cloners=list(self.cloners),
        )
        self.voices = merged if all(part.known for part in self.parts) else Voices()
