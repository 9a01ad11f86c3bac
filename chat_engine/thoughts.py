"""Takes a model's reasoning out of its text, for servers that leave it in. No I/O."""

import re

_PAIRS = {f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought")}
_PAIRS["[THINK]"] = "[/THINK]"
_TAGS = (*_PAIRS, *_PAIRS.values())
_TAG = re.compile("|".join(map(re.escape, _TAGS)))
_MAX_TAG = max(map(len, _TAGS))


class ThoughtFilter:
    """Text may be split anywhere. Only what could be the start of a tag is held back."""

    def __init__(self) -> None:
        self._held = ""
        self._awaited_tag: str | None = None

    def feed(self, text: str) -> str:
        text, said, start = self._held + text, "", 0
        for tag in _TAG.finditer(text):
            if self._awaited_tag is None:
                said += text[start : tag.start()]
                self._awaited_tag = _PAIRS.get(tag[0])
            elif tag[0] == self._awaited_tag:
                self._awaited_tag = None
            start = tag.end()
        end = max(start, len(text) - _MAX_TAG)
        while not any(tag.startswith(text[end:]) for tag in _TAGS):
            end += 1
        self._held = text[end:]
        return said if self._awaited_tag else said + text[start:end]

    def end(self) -> str:
        return "" if self._awaited_tag else self._held
