"""Orpheus's vocabulary, and the prompt that it was trained on."""

import json
from collections.abc import Callable, Sequence

from tokenizers import Tokenizer

from tts_engine.hub import ModelSource, read_json, reading
from tts_engine.text import tidy
from tts_engine.token_runner import FrameLayout

VOICES = ("tara", "leah", "jess", "leo", "dan", "mia", "zac", "zoe")
LAYOUT = FrameLayout(first_id=128266, slots=7, codebook_size=4096, stop_id=128258)

_OPENING = (128259, 128000)  # start of the human turn, start of text
_CLOSING = (128009, 128260, 128261, 128257)  # end of text and turn; start of AI turn and speech

Encode = Callable[[str], Sequence[int]]


def load_tokenizer(source: ModelSource) -> Encode:
    """A tokenizer without its added tokens, so that `<custom_token_2>` in a text stays text.

    Asking it to split special tokens would not do: Orpheus's are not marked as special.
    """
    path = source.file("tokenizer.json")
    with reading(path):
        tokenizer = Tokenizer.from_str(json.dumps(read_json(path) | {"added_tokens": []}))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids


def build_prompt(encode: Encode, voice: str, text: str) -> list[int]:
    text = tidy(text)
    if text[-1].isalnum():
        text += "."  # without a stop, the model tends to say a short text twice
    return [*_OPENING, *encode(f"{voice}: {text}"), *_CLOSING]
