"""Turns a conversation into a small model's prompt, short enough to be read quickly."""

import re
import zlib
from collections.abc import Sequence
from datetime import datetime
from typing import NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from chat_engine.interface import Role
from chat_engine.local.checkpoint import Checkpoint
from sayline_core.hub import read_json, reading

Line = tuple[Role, str]

# The first word waits for whatever part of the prompt has not been read beforehand.
INSTRUCTION_TOKENS = 256
# The wider this range, the longer a conversation's prompts keep the same start.
MIN_HISTORY_TOKENS, MAX_HISTORY_TOKENS = 128, 448
# The caller's latest turn is read whole beside that, up to more than four minutes of speech.
TURN_TOKENS = 1024
_LINE_TOKENS = 256
_TOKENS_AROUND_A_LINE = 5
_MAX_CHARS_PER_TOKEN = 16


class Template:
    def __init__(self, checkpoint: Checkpoint) -> None:
        with reading(checkpoint.tokenizer):
            self.tokenizer = Tokenizer.from_file(str(checkpoint.tokenizer))
        fields, file = read_json(checkpoint.tokenizer_config), checkpoint.chat_template
        self.marks = {
            name: mark["content"] if isinstance(mark := fields.get(name), dict) else mark or ""
            for name in ("bos_token", "eos_token")
        }
        added = self.tokenizer.get_added_tokens_decoder().values()
        specials = [re.escape(token.content) for token in added if token.special]
        self._special = re.compile("|".join(specials) or "(?!)")
        # A template is code that came with a download.
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.globals |= {"raise_exception": _refuse, "strftime_now": _now}
        with reading(file or checkpoint.tokenizer_config):
            source = file.read_text(encoding="utf-8") if file else fields["chat_template"]
            self._template = jinja.from_string(source)
            self.tokens([("user", "Hello.")])

    def tokens(self, lines: Sequence[Line], *, asks: bool = True) -> list[int]:
        """If it `asks`, they go on to where the model's answer starts. Raises `TemplateError`."""
        messages = [{"role": role, "content": text} for role, text in lines]
        text = self._template.render(messages=messages, add_generation_prompt=asks, **self.marks)
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def trim(self, lines: Sequence[Line]) -> list[Line]:
        """Keeps the start of the instructions, the caller's latest turn, and the latest lines."""
        instructions, _ = self._cut(_instructions(lines), INSTRUCTION_TOKENS, keep_end=False)
        talk = [line for line in lines if line[0] != "system"]
        turn = [at for at, (role, _) in enumerate(talk) if role == "user"][-1:]
        kept = self._history({at: line for at, line in enumerate(talk) if at not in turn})
        for at in turn:
            kept[at] = ("user", self._cut(talk[at][1], TURN_TOKENS, keep_end=True)[0])
        talk = [kept[at] for at in sorted(kept)]
        return [("system", instructions), *talk] if instructions else talk

    def fits_instructions(self, lines: Sequence[Line]) -> bool:
        """Whether `trim` keeps all of them."""
        whole = _instructions(lines)
        kept, _ = self._cut(whole, INSTRUCTION_TOKENS, keep_end=False)
        return kept == self._special.sub(" ", whole)

    def _history(self, lines: dict[int, Line]) -> dict[int, Line]:
        """The latest of these numbered lines.

        A new first line means reading them all again. So of the caller's lines that could come
        first, the one with the least checksum does. It stays the least for some turns, whatever
        has been forgotten before it.
        """
        kept: dict[int, Line] = {}
        starts: list[tuple[int, int]] = []
        total = 0
        for at, (role, whole) in reversed(lines.items()):
            text, length = self._cut(whole, _LINE_TOKENS, keep_end=True)
            total += length + _TOKENS_AROUND_A_LINE
            if total > MAX_HISTORY_TOKENS:
                _, first = min(starts, default=(0, 0))
                return {at: line for at, line in kept.items() if at >= first}
            kept[at] = (role, text)
            if role == "user" and total >= MIN_HISTORY_TOKENS:
                starts.append((zlib.crc32(text.encode()), at))
        return kept

    def _cut(self, text: str, most: int, *, keep_end: bool) -> tuple[str, int]:
        part = slice(-most, None) if keep_end else slice(most)
        chars = most * _MAX_CHARS_PER_TOKEN
        # What a caller types must not pass for the end of their turn.
        text = self._special.sub(" ", text[-chars:] if keep_end else text[:chars])
        ids = self.tokenizer.encode(text, add_special_tokens=False).ids
        return (self.tokenizer.decode(ids[part]), most) if len(ids) > most else (text, len(ids))


def _instructions(lines: Sequence[Line]) -> str:
    return "\n\n".join(text for role, text in lines if role == "system")


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _now(form: str) -> str:
    return datetime.now().strftime(form)
