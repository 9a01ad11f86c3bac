"""Which engine speaks each voice."""

from collections.abc import Mapping
from dataclasses import replace

from tts_engine.interface import SpeechRequest, Voices


class VoiceRoutes:
    """Merges the voices of several engines, which are given by name with the main one first.

    A voice belongs to the first engine that has it, and `ENGINE/VOICE` reaches any extra engine.
    No voice is offered until every engine has answered, so that none moves to another engine later.
    """

    def __init__(self, engines: Mapping[str, Voices]) -> None:
        self.engines = engines
        (main, main_voices), *extras = engines.items()
        self._describers = [engine for engine, voices in engines.items() if voices.described]
        self._cloners = dict.fromkeys(main_voices.cloners, main)
        self._owners = {name: (main, name) for name in main_voices.names}
        names = list(self._owners)
        for engine, voices in extras:
            if voices.cloners:
                self._cloners.setdefault(engine, engine)
            for name in voices.names:
                names.append(f"{engine}/{name}" if name in self._owners else name)
                self._owners.setdefault(name, (engine, name))
                self._owners.setdefault(f"{engine}/{name}", (engine, name))
        for engine, voices in engines.items():
            for name in voices.unlisted:
                self._owners.setdefault(name, (engine, name))
        merged = Voices(
            names,
            unlisted=sorted(self._owners.keys() - names),
            described=bool(self._describers),
            tags=list(dict.fromkeys(tag for voices in engines.values() for tag in voices.tags)),
            cloners=list(self._cloners),
        )
        self.voices = merged if all(voices.known for voices in engines.values()) else Voices()

    def route(self, request: SpeechRequest) -> tuple[str, SpeechRequest]:
        """The engine for a request, and the request with that engine's own name for the voice."""
        if reference := request.reference:
            engine = self._cloners[self.voices.choose_cloner(reference.engine)]
            return engine, replace(request, reference=replace(reference, engine=None))
        voice = self.voices.choose(request.voice)
        engine, voice = self._owners.get(voice) or (self._describers[0], voice)
        return engine, replace(request, voice=voice)
