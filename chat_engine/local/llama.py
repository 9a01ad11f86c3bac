"""A small Llama that works in short steps. They block, so a server runs it in a worker."""

import os
from collections.abc import Iterator, Sequence

from jinja2 import TemplateError
from tokenizers.decoders import DecodeStream

from chat_engine.interface import ChatError, ChatMessage, Finish, Notice
from chat_engine.local.checkpoint import find_model
from chat_engine.local.sampling import MAX_TOKENS, has_said_enough, next_token
from chat_engine.local.shape import CONTEXT_TOKENS, Shape
from chat_engine.local.template import INSTRUCTION_TOKENS, Line, Template
from chat_engine.local.transformer import Transformer
from chat_engine.order import in_order
from sayline_core.hub import first_line, read_json, reading

_MAX_THREADS = 2
# A step cannot be stopped, so a cancel or a more urgent job waits while this many tokens are read.
# Each step reads all the weights, so smaller ones cost more in all.
_REPLY_CHUNK, _PREFILL_CHUNK = 32, 16
# It holds the place of a turn that has no words yet, so that the rest is trimmed as it will be.
_NEXT_TURN: Line = ("user", "...")
_CUT_INSTRUCTIONS = Notice(
    "instructions_truncated",
    f"the demonstration model reads only the first {INSTRUCTION_TOKENS} tokens of the "
    "instructions; shorten them, or give the server --llm-url",
)


class Llama:
    """Raises `ModelError` if the model cannot be loaded."""

    def __init__(self, model_name: str) -> None:
        checkpoint = find_model(model_name)
        self._template = template = Template(checkpoint)
        config = read_json(checkpoint.config)
        ids = config.get("eos_token_id")
        self._ends = {template.tokenizer.token_to_id(template.marks["eos_token"])}
        self._ends.update(ids if isinstance(ids, list) else [ids])
        folder = checkpoint.converted()
        self.threads = min(_MAX_THREADS, len(os.sched_getaffinity(0)))
        with reading(folder):
            self._transformer = Transformer(folder, Shape.of(config), self.threads)
            list(self.reply([("user", "Hello.")], 1))  # the first run is slow

    def reply(
        self, lines: Sequence[Line], max_tokens: int | None
    ) -> Iterator[str | Notice | Finish]:
        """Yields after each step, with empty text if it wrote none. Raises `ChatError`."""
        if not self._template.fits_instructions(lines):
            yield _CUT_INSTRUCTIONS
        prompt = self._prompt(lines, asks=True)
        decoder = DecodeStream(skip_special_tokens=True)
        text, ended = "", False
        written: list[int] = []
        while len(written) < min(max_tokens or MAX_TOKENS, MAX_TOKENS):
            while (logits := self._transformer.step(prompt + written, _REPLY_CHUNK)) is None:
                yield ""
            token = next_token(logits, written)
            piece = decoder.step(self._template.tokenizer, token) or ""
            if ended := token in self._ends or has_said_enough(text, len(written), piece):
                break
            text += piece
            written.append(token)
            yield piece
        yield Finish(len(prompt), len(written), cut_short=not ended)

    def prefill(self, lines: Sequence[Line]) -> Iterator[str]:
        """Reads what a later reply will start with, and yields empty text after each step."""
        has_words = lines and lines[-1][0] == "user"
        prompt = self._prompt(lines if has_words else [*lines, _NEXT_TURN], asks=False)
        while not self._transformer.has_read(prompt):
            self._transformer.step(prompt, _PREFILL_CHUNK)
            yield ""

    def close(self) -> None:
        """There is nothing that would outlast the process."""

    def _prompt(self, lines: Sequence[Line], *, asks: bool) -> list[int]:
        try:
            tokens = self._template.tokens(_in_order(self._template.trim(lines)), asks=asks)
        except TemplateError as error:
            raise ChatError(f"the chat model's template failed: {first_line(error)}") from None
        if not 0 < len(tokens) <= CONTEXT_TOKENS - MAX_TOKENS:
            raise ChatError(f"the chat model's template made a prompt of {len(tokens)} tokens")
        return tokens


def _in_order(lines: Sequence[Line]) -> list[Line]:
    """This follows trimming, which may leave the assistant's line first."""
    messages = in_order(ChatMessage(role, text) for role, text in lines)
    return [(message.role, message.text) for message in messages]
