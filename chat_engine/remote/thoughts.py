"""Keeps a model's reasoning apart from what it says. No I/O."""

import json
import re
from typing import Any

from chat_engine.remote.surrogates import well_formed

_PAIRS = {f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought")}
_PAIRS["[THINK]"] = "[/THINK]"
_CLOSING_TAGS = tuple(_PAIRS.values())
_TAGS = (*_PAIRS, *_CLOSING_TAGS)
_TAG = re.compile("|".join(map(re.escape, _TAGS)))
_MAX_TAG = max(map(len, _TAGS))
# Far more than a model can write while a caller waits.
_MAX_KEPT_CHARS = 2**17


class ThoughtFilter:
    """Takes reasoning out of a reply's text, for servers that leave it in.

    Text may be split anywhere. Only what could be the start of a tag is held back, unless the
    reply is expected to start in a thought, as it does when the template writes the opening tag.
    """

    def __init__(self, starts_in_thought: bool = False) -> None:
        # It is corrected as soon as the reply shows otherwise.
        self.starts_in_thought = starts_in_thought
        self.has_thought = False
        self._held = ""
        self._awaited_tags = _CLOSING_TAGS if starts_in_thought else ()
        # The text of the expected thought. If no tag closes it, it was the answer after all.
        self._presumed: str | None = "" if starts_in_thought else None

    def note_separate_reasoning(self) -> None:
        """The server has sent reasoning in a field of its own, so the text is the answer."""
        self.has_thought = True
        if self._presumed is not None:
            self._held, self._presumed, self._awaited_tags = self._presumed + self._held, None, ()
            self.starts_in_thought = False

    def feed(self, text: str) -> str:
        text, said, start = self._held + text, "", 0
        for tag in _TAG.finditer(text):
            if tag[0] in self._awaited_tags:
                self._awaited_tags, self._presumed = (), None
            elif self._awaited_tags:
                pass
            elif tag[0] in _PAIRS:
                said += text[start : tag.start()]
                self._awaited_tags = (_PAIRS[tag[0]],)
            elif self.has_thought:
                said += text[start : tag.start()]
            else:
                self.starts_in_thought = True
            self.has_thought, start = True, tag.end()
        end = max(start, len(text) - _MAX_TAG)
        while not any(tag.startswith(text[end:]) for tag in _TAGS):
            end += 1
        self._held = text[end:]
        if self._presumed is not None and len(self._presumed) < _MAX_KEPT_CHARS:
            self._presumed += text[start:end]
        return said if self._awaited_tags else said + text[start:end]

    def end(self, *, cut_short: bool = False) -> str:
        if self._presumed is not None and not (cut_short or self.has_thought):
            self.starts_in_thought = False
            return self._presumed + self._held
        return "" if self._awaited_tags else self._held


class Reasoning:
    """Collects the reasoning that a server wants back with the reply's tool calls."""

    def __init__(self) -> None:
        self._content = ""
        self._details: list[dict[str, Any]] = []
        self._chars = 0

    def add(self, content: object, details: object) -> None:
        """Takes a chunk's `reasoning_content` (DeepSeek) and `reasoning_details` (OpenRouter)."""
        if self._chars > _MAX_KEPT_CHARS:
            return
        if isinstance(content, str):
            self._content += content
            self._chars += len(content)
        for detail in details if isinstance(details, list) else ():
            if isinstance(detail, dict):
                self._add_detail(detail)

    def fields(self) -> dict[str, Any]:
        """Those of the assistant's message."""
        fields = {
            "reasoning_content": well_formed(self._content),
            "reasoning_details": self._details,
        }
        return {name: value for name, value in fields.items() if value}

    def _add_detail(self, detail: dict[str, Any]) -> None:
        """A block's text comes in pieces and its signature last, but it must go back whole."""
        last = self._details[-1] if self._details else {}
        name = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(str(last.get("type")))
        if name and all(last.get(each) == detail.get(each) for each in ("type", "index")):
            more = str(detail.get(name) or "")
            text = f"{last.get(name) or ''}{more}"
            last |= {key: value for key, value in detail.items() if value} | {name: text}
            self._chars += len(more)
        else:
            self._details.append(dict(detail))
            self._chars += len(json.dumps(detail))
