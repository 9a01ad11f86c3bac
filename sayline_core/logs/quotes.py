"""Takes what people said out of a model server's complaint, so that it can be logged. No I/O.

A server may quote any part of a request, cut short or escaped. So every word of the conversation
is withheld wherever it stands, and not only whole messages.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from sayline_core.logs.redaction import WITHHELD

_WORD = re.compile(r"(?:\\+[uUx]|[\w\x80-\U0010ffff])+")
_ESCAPED_SPACE = re.compile(r"\\+[nrt]")
# Ollama quotes a tool call that it cannot parse, which is in no message.
_MODEL_OUTPUT = re.compile(r"(?<=\braw=).*")
_WITHHELD_RUN = re.compile(r"\0(?:\W*\0)*")
# The fields of a message that hold no one's words.
_IMPERSONAL = ("role", "type", "id", "tool_call_id", "name")
# A complaint is hard to read without these words, and each of them tells nothing by itself.
_COMMON = re.compile(
    "a|again|an|and|are|at|be|by|for|from|has|have|in|is|it|not|of|on|or|please|that|the|this|to"
    "|try|was|with|you|your|account|content|error|key|limit|messages?|model|rate|requests?|roles?"
    "|assistant|system|tokens?|tools?|user|calls?|org"
)
# Common words are withheld too if this many in a row are a quotation.
_RUN = 3
# A word as long as this may be part of a longer one, which the server has cut short.
_FRAGMENT = 3
_MAX_LOGGED_CHARS = 500


def without_quotes(complaint: str, sent: object) -> str:
    """`sent` is the part of the request that holds people's words: a text, or chat messages."""
    texts = [" ".join(_WORD.findall(text.casefold())) for text in _texts(sent)]
    said = f" {' '.join(texts)} "
    complaint = _MODEL_OUTPUT.sub("\0", _ESCAPED_SPACE.sub(" ", complaint))
    words = [word.casefold() for word in _WORD.findall(complaint)]
    hidden = [_is_said(word, said) for word in words]
    for start in range(len(words)):
        for length in range(1, _RUN + 1):
            run = words[start : start + length]
            if " ".join(run) in texts or (len(run) == _RUN and f" {' '.join(run)} " in said):
                hidden[start : start + length] = [True] * len(run)
    verdicts = iter(hidden)
    marked = _WORD.sub(lambda word: "\0" if next(verdicts) else word[0], complaint)
    return _WITHHELD_RUN.sub(WITHHELD, marked)[:_MAX_LOGGED_CHARS]


def _is_said(word: str, said: str) -> bool:
    if "\\" in word:
        return True
    # Some scripts put no space between the server's own words and those that it quotes.
    if any(char in said for char in word if not char.isascii()):
        return True
    return not _COMMON.fullmatch(word) and (word if len(word) >= _FRAGMENT else f" {word} ") in said


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
        with suppress(ValueError, RecursionError):  # arguments and results are JSON, with escapes
            yield _ESCAPED_SPACE.sub(" ", json.dumps(json.loads(value), ensure_ascii=False))
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each)
    elif isinstance(value, dict):
        yield from _texts([each for name, each in value.items() if name not in _IMPERSONAL])
