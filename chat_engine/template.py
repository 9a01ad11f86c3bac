"""Turns a conversation into a small model's prompt, short enough to be read quickly."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from chat_engine.checkpoint import Checkpoint
from chat_engine.interface import Role
from sayline_core.hub import read_json, reading

Line = tuple[Role, str]

# The first word waits while the whole prompt is read, and a cancel has to as well.
INSTRUCTION_TOKENS = 256
HISTORY_TOKENS = 192
# The caller's latest turn is read whole all the same, up to more than four minutes of speech.
TURN_TOKENS = 1024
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

    def tokens(self, lines: Sequence[Line]) -> list[str]:
        """Up to where the model's answer starts. Raises `TemplateError`."""
        messages = [{"role": role, "content": text} for role, text in lines]
        text = self._template.render(messages=messages, add_generation_prompt=True, **self.marks)
        return list(self.tokenizer.encode(text, add_special_tokens=False).tokens)

    def trim(self, lines: Sequence[Line]) -> list[Line]:
        """Keeps the start of the instructions, the caller's latest turn, and the latest lines."""
        instructions, _ = self._cut(_instructions(lines), INSTRUCTION_TOKENS, keep_end=False)
        latest_first = [at for at in reversed(range(len(lines))) if lines[at][0] != "system"]
        turn = [at for at in latest_first if lines[at][0] == "user"][:1]
        kept: dict[int, Line] = {}
        room = HISTORY_TOKENS
        for at in dict.fromkeys(turn + latest_first):
            most = TURN_TOKENS if at in turn else HISTORY_TOKENS
            text, length = self._cut(lines[at][1], most, keep_end=True)
            room -= length + _TOKENS_AROUND_A_LINE
            if kept and room < 0:
                break
            kept[at] = (lines[at][0], text)
        talk = [kept[at] for at in sorted(kept)]
        return [("system", instructions), *talk] if instructions else talk

    def fits_instructions(self, lines: Sequence[Line]) -> bool:
        """Whether `trim` keeps all of them."""
        whole = _instructions(lines)
        kept, _ = self._cut(whole, INSTRUCTION_TOKENS, keep_end=False)
        return kept == self._special.sub(" ", whole)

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
