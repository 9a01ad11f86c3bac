"""The models that write SNAC codes as Orpheus does. They differ in voices, tags and defaults."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tts_engine.interface import Voices
from tts_engine.runners.interface import FrameLayout

LAYOUT = FrameLayout(first_id=128266, frame_size=7, codebook_size=4096, stop_id=128258)

ORPHEUS_VOICES = {
    "en": ("tara", "leah", "jess", "leo", "dan", "mia", "zac", "zoe"),
    "de": ("jana", "thomas", "max"),
    "es": ("javi", "sergio", "maria"),
    "fr": ("pierre", "amelie", "marie"),
    "hi": ("ऋतिका",),
    "it": ("pietro", "giulia", "carlo"),
    "ko": ("유나", "준서"),
    "zh": ("长乐", "白芷"),
}
_ORPHEUS_TAGS = "laugh chuckle sigh cough sniffle groan yawn gasp"
# The multilingual release has a model for each language, but one for Spanish and Italian.
_RELEASE_NAME = re.compile(r"3b-(de|es_it|fr|hi|ko|zh)-")

_MAYA_TAGS = (
    "angry appalled chuckle cry curious disappointed excited exhale gasp giggle gulp laugh "
    "laugh_harder mischievous sarcastic scream sigh sing snort whisper"
)
_MAYA_VOICES = {
    "woman": "Realistic female voice in the 30s, with an American accent. "
    "Normal pitch, warm timbre, conversational pacing, neutral tone.",
    "man": "Realistic male voice in the 40s, with a British accent. "
    "Low pitch, smooth timbre, conversational pacing, neutral tone.",
}


@dataclass(frozen=True)
class Family:
    name: str
    default_model: str
    voices: Voices
    # What goes before the text, with `{}` for the voice or its description.
    lead_in: str
    temperature: float
    top_p: float
    repetition_penalty: float = 1.1
    min_frames: int = 0
    descriptions: Mapping[str, str] = field(default_factory=dict)
    # Whether each tag is one token. To Orpheus they are ordinary text.
    tags_are_tokens: bool = False
    # Of a voice whose name does not tell.
    language: str = "en"

    def language_of(self, voice: str) -> str:
        if voice not in self.voices.names:
            return self.language
        return next(
            (code for code, names in ORPHEUS_VOICES.items() if voice in names), self.language
        )


def _tags(names: str) -> tuple[str, ...]:
    return tuple(f"<{name}>" for name in names.split())


ORPHEUS = Family(
    "orpheus",
    "canopylabs/orpheus-3b-0.1-ft",
    Voices(ORPHEUS_VOICES["en"], tags=_tags(_ORPHEUS_TAGS), cloners=("orpheus",)),
    lead_in="{}: ",
    temperature=0.6,
    top_p=0.8,
)
MAYA1 = Family(
    "maya1",
    "maya-research/maya1",
    Voices(tuple(_MAYA_VOICES), described=True, tags=_tags(_MAYA_TAGS)),
    lead_in='<description="{}"> ',
    temperature=0.4,
    top_p=0.9,
    min_frames=4,
    descriptions=_MAYA_VOICES,
    tags_are_tokens=True,
)


def orpheus_for(language: str | None, model: str | None) -> Family:
    """Orpheus in a language: the one given, or else the one in the model's name."""
    named = _RELEASE_NAME.search(model or "")
    release = language or (named.group(1) if named else "en")
    if release == "en":
        return ORPHEUS
    names = tuple(name for each in release.split("_") for name in ORPHEUS_VOICES[each])
    # Any of these models can be prompted with any name, so none is refused.
    others = tuple(name for each in ORPHEUS_VOICES.values() for name in each if name not in names)
    first_language = release.partition("_")[0]
    release = "es_it" if release in ("es", "it") else release
    return replace(
        ORPHEUS,
        default_model=f"canopylabs/3b-{release}-ft-research_release",
        voices=replace(ORPHEUS.voices, names=names, unlisted=others),
        language=first_language,
    )
