"""What each name means, given what the engines can do and what is stored."""

from dataclasses import dataclass, replace
from typing import Any

from sayline_core.errors import ApiError, EngineError, InvalidRequest
from tts_engine.interface import Voices
from tts_engine.voices.aliases import ALIASES, stand_in
from tts_engine.voices.voice import Voice, VoiceSnapshot


@dataclass(frozen=True)
class ResolvedVoice:
    # A clone, or what the engines are asked for: one of their names, or a description.
    source: Voice | str
    sampling: dict[str, Any]
    language: str | None


class Catalog:
    """A name is first an engine's listed voice, then a registered one, and last an alias."""

    def __init__(self, own: Voices, snapshot: VoiceSnapshot) -> None:
        self.own, self.snapshot = own, snapshot
        self._registered = VoiceSnapshot(
            {n: v for n, v in snapshot.voices.items() if n not in own.names}
        )
        registered = self._registered.voices
        # What an alias may stand for. The first is the default voice.
        self._defaults = own.names
        # The cloned voices that an engine can speak.
        self.clones = [
            v for v in registered.values() if v.kind == "clone" and self._can_speak(v.name)
        ]
        if not own.names:
            self._defaults = [voice.name for voice in self.clones[:1]]
        names = dict.fromkeys([*self._defaults, *filter(self._can_speak, registered)])
        # The other registered voices pass as unlisted, so that a request is told what is wrong.
        unlisted = dict.fromkeys([*own.unlisted, *registered, *ALIASES])
        self.voices = replace(
            own, names=tuple(names), unlisted=tuple(name for name in unlisted if name not in names)
        )

    def is_alias(self, name: str) -> bool:
        return name in ALIASES and not (self.own.has(name) or name in self._registered.voices)

    def resolve(self, name: str) -> ResolvedVoice:
        """Raises `InvalidRequest` for a voice that the engines cannot speak."""
        try:
            return self._resolve(name)
        except ApiError as error:
            raise InvalidRequest(f"the voice {name!r} cannot be spoken: {error}", "voice") from None

    def _resolve(self, name: str) -> ResolvedVoice:
        names = self._registered.lineage(name)
        if self.is_alias(names[-1]) and self._defaults:
            names.append(stand_in(names[-1], self._defaults))
        sampling: dict[str, Any] = {}
        language = None
        for each in reversed(names):
            if voice := self._registered.voices.get(each):
                sampling |= voice.sampling
                language = voice.language or language
            if each in self.snapshot.seeds:
                sampling["seed"] = self.snapshot.seeds[each]
        return ResolvedVoice(self._source(names[-1]), sampling, language)

    def _source(self, name: str) -> Voice | str:
        voice = self._registered.voices.get(name)
        if voice is None:
            return self.own.choose(name)
        if voice.kind == "clone":
            self.own.choose_cloner(voice.engine)
            return voice
        check_described(self.own)
        return voice.text

    def _can_speak(self, name: str) -> bool:
        try:
            self.resolve(name)
        except EngineError:
            return False
        return True


def check_described(own: Voices) -> None:
    if not own.described:
        problem = "this server has no engine that takes the description of a voice"
        raise InvalidRequest(problem, "description")
