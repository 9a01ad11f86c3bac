"""From a voice and a text to the prompt that the model was trained on."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from sayline_core.hub import ModelSource
from tts_engine.models.orpheus.family import Family
from tts_engine.models.tokenizer import read_tokenizer
from tts_engine.text import tidy

_OPENING = (128259, 128000)  # start of the human turn, start of text
_CLOSING = (128009, 128260, 128261, 128257)  # end of text and turn; start of AI turn and speech
# The full stop of each script that has its own, by how Unicode names its letters.
_STOPS = {"CJK": "。", "DEVANAGARI": "।"}
# What would end a description early.
_QUOTES = str.maketrans('"<>', "'()")

Encode = Callable[[str], Sequence[int]]


def load_tokenizer(source: ModelSource, family: Family) -> Encode:
    """Of the added tokens it knows only tags, so that `<custom_token_2>` stays text."""
    tokenizer, added = read_tokenizer(source)
    wanted = family.voices.tags if family.tags_are_tokens else ()
    tags = {tag: added[tag] for tag in wanted if tag in added}
    any_tag = re.compile(f"({'|'.join(map(re.escape, tags))})")

    def encode(text: str) -> list[int]:
        ids = []
        for part in any_tag.split(text) if tags else [text]:
            if part in tags:
                ids.append(tags[part])
            else:
                ids += tokenizer.encode(part, add_special_tokens=False).ids
        return ids

    return encode


def build_prompt(encode: Encode, family: Family, voice: str, text: str) -> list[int]:
    speaker = tidy(family.descriptions.get(voice, voice)).translate(_QUOTES)
    return build_turn(encode, text, family.lead_in.format(speaker))


def build_turn(encode: Encode, text: str, lead_in: str = "") -> list[int]:
    text = tidy(text)
    # Without a stop, the model tends to say a short text twice.
    if unicodedata.category(text[-1])[0] in "LMN":
        text += _STOPS.get(unicodedata.name(text[-1], "").partition(" ")[0], ".")
    return [*_OPENING, *encode(lead_in + text), *_CLOSING]
